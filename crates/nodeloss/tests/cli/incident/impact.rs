//! `explain`: what is down, when it is back, and what each step would gain.

use nodeloss_incident::{History, changes};
use serde_json::{Value, json};

use super::nodeloss;
use super::watch::look_after;
use super::world::*;
use crate::build::*;

const DIAGNOSE: &str = "sudo nodeloss triage";

fn web(spec: Value) -> Value {
    lost("ReplicaSet", "web", spec)
}

fn row<'a>(answer: &'a Explained, list: &str, name: &str) -> &'a Value {
    let mut rows = answer.json[list].as_array().unwrap().iter();
    rows.find(|row| row["name"] == format!("prod/{name}"))
        .unwrap_or_else(|| panic!("{}", answer.json[list]))
}

#[test]
fn it_opens_with_what_is_down_counted_from_now() {
    let shop = |now| {
        World::one_lost(now)
            .and([web(json!({})), service("web", json!({})), lost("ReplicaSet", "api", json!({}))])
            .and([replicas("api", &["", "a-2"], json!({})).remove(1), service("api", json!({}))])
    };
    let answer = shop(100).explain("");
    assert!(answer.text.starts_with("Down: prod/web. Short of pods: prod/api."), "{}", answer.text);
    answer.says("prod/web down 0 of 1 4m20").says("prod/web down 4m20 no endpoint for 4m20");
    assert_eq!(row(&answer, "workloads", "web")["backAfter"], json!([260, 260]));
    assert_eq!(row(&answer, "services", "web")["emptyFor"], json!([260, 260]));
    // The forecast alone knows nothing of the restart, after which the countdown began again.
    let restarted = shop(300).and([leader(240, 299)]).explain("");
    assert_eq!(row(&restarted, "workloads", "web")["backAfter"], json!([250, 250]));
    let stalled = shop(900).explain("");
    assert_eq!(row(&stalled, "workloads", "web")["verdict"], "unknown");

    let asked = shop(100).explain("svc/web");
    assert_eq!(
        (asked.json["workloads"].as_array().unwrap().len(), asked.pod("api-0")),
        (1, &Value::Null)
    );
    assert_eq!(asked.json["services"][0]["name"], "prod/web");
}

#[test]
fn a_workload_is_still_down_once_its_old_pod_is_gone() {
    let fresh = json!({"metadata": {"creationTimestamp": at(350)}, "status": {"phase": "Pending", "conditions": []}});
    let evicted =
        event("Pod/web-0", "TaintManagerEviction", 350, json!({"message": "Marking for deletion"}));
    let answer = World::one_lost(400)
        .and([
            replicas("web", &["", ""], cpu("90")).remove(1).with(fresh),
            service("web", json!({})),
        ])
        .and([event("Pod/web-0", "NodeNotReady", 50, json!({})), evicted])
        .explain("");
    answer.says("Down: prod/web.").says("see its waiting-for-room finding");
    assert_eq!(row(&answer, "services", "web")["emptyFor"], json!([0, null]));
}

#[test]
fn a_watch_logs_a_workload_as_back_only_once_it_serves() {
    let shop = [owner("ReplicaSet", "web", 1, json!({})), service("web", json!({}))];
    let fresh = replicas("web", &["", "a-2"], json!({})).remove(1);
    let starting = fresh.clone().with(json!({"status": {"phase": "Pending", "conditions": []}}));
    let worlds = [
        World::one_lost(100).and([web(json!({}))]),
        World::one_lost(101),
        World::new(102, 4).and([starting]),
        World::new(103, 4).and([fresh]),
    ];
    let (mut history, mut last, mut log) = (History::default(), None, Vec::new());
    for (second, world) in (100..).zip(worlds) {
        let report = look_after(&mut history, &world.and(shop.clone()), second, last.as_ref());
        assert_eq!(report.down_services.contains("prod/web"), second < 103);
        let changes = changes::states(last.as_ref(), &report).into_iter();
        log.extend(
            changes
                .filter(|it| it.object == "workload/prod/web")
                .map(|it| format!("{} {}", it.at, it.text)),
        );
        last = Some(report);
    }
    let down = "10:01:40 down, with 0 of 1 pod serving; back in 4m20s";
    assert_eq!(log, [down, "10:01:43 back, with 1 pod serving"]);
}

#[test]
fn a_step_says_what_it_gains_and_one_that_gains_nothing_is_not_offered() {
    let tied = json!({"nodeSelector": {HOST: "a-1"}});
    let answer = World::one_lost(100)
        .and([
            web(json!({})),
            lost("StatefulSet", "db", json!({})),
            lost("ReplicaSet", "big", cpu("90")),
        ])
        .and([lost("StatefulSet", "local", tied.clone())])
        .explain("");
    assert_eq!(
        answer.pod("web-0")["next"]["gain"],
        "prod/web is back within 10s, instead of 4m20s."
    );
    answer.says("Gain: prod/db is back within").says("instead of never");
    assert_eq!([answer.next("big-0"), answer.next("local-0")], [DIAGNOSE; 2]);
    let hopeless = World::one_lost(100).and([lost("StatefulSet", "local", tied)]).explain("");
    assert!(hopeless.steps().iter().all(|step| step["stage"] != "fence"));

    // With no taint to come, or nothing to act on it, a deletion still works.
    let halted =
        World::new(900, 4).lost("a-1", 0).lost("a-2", 0).lost("a-3", 0).and([web(json!({}))]);
    let disabled = World::one_lost(900).and([web(json!({}))]);
    for answer in
        [halted.explain(""), disabled.explain("--controllers=*,-taint-eviction-controller")]
    {
        assert_eq!(
            answer.pod("web-0")["next"]["gain"],
            "prod/web is back within 10s, instead of never."
        );
    }

    let recorded = nodeloss("explain -f tests/traces/whole-zone/during.json.gz", b"").stdout;
    assert!(recorded.contains("delete pod/web-") && !recorded.contains("delete pod/zoned-"));
}

#[test]
fn a_lost_webhook_or_operator_is_named_as_the_reason() {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let hook = json!({"name": "guard.example.com", "rules": [rule], "clientConfig": {"service": {"namespace": "prod", "name": "guard"}}});
    let config = object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "guard",
        json!({}),
    );
    let world = |now| {
        World::one_lost(now)
            .and([config.clone().with(json!({"webhooks": [hook]})), service("guard", json!({}))])
    };
    let pods = || [web(json!({})), lost("ReplicaSet", "guard", json!({}))];
    let owners = ["web", "guard"].map(|name| owner("ReplicaSet", name, 1, json!({})));
    for world in
        [world(100).and(pods()), world(900).and(pods().map(|pod| deleted(pod, 350))).and(owners)]
    {
        let answer = world.explain("rs/web");
        answer.finds(&["dependency-lost"]).says("webhook guard.example.com (prod/guard)");
        assert_eq!(row(&answer, "workloads", "web")["verdict"], "never-recovers");
        assert!(!answer.text.contains("kubectl delete"), "{}", answer.text);
    }

    let labels = json!({"metadata": {"labels": {"app.kubernetes.io/name": "cloudnative-pg"}}});
    let database =
        operated("postgresql.cnpg.io/v1", "Cluster", "pg", &["a-1"], json!({})).remove(0);
    World::one_lost(100)
        .and([marked(database, 50), lost("ReplicaSet", "cnpg", json!({})).with(labels)])
        .explain("")
        .finds(&["dependency-lost"])
        .says("it replaces and promotes no pod");
}

#[test]
fn any_owner_can_be_asked_about() {
    let above = json!({"metadata": {"ownerReferences": [{"apiVersion": "kafka.strimzi.io/v1", "kind": "Kafka", "name": "bus", "controller": true}]}});
    let pod =
        operated("core.strimzi.io/v1", "StrimziPodSet", "brokers", &["a-1"], json!({})).remove(0);
    let set = object("core.strimzi.io/v1", "StrimziPodSet", "brokers", json!({})).with(above);
    let world = World::one_lost(100).and([marked(pod, 50), set, web(json!({}))]);
    for subject in ["kafka/bus", "kafkas.kafka.strimzi.io/bus", "sps/brokers"] {
        let answer = world.explain(subject);
        assert_eq!(
            Vec::from_iter(answer.json["pods"].as_object().unwrap().keys()),
            ["prod/brokers-0"]
        );
    }
}

#[test]
fn a_fenced_node_is_to_be_unfenced() {
    let fence = json!({"key": "node.kubernetes.io/out-of-service", "value": "nodeloss", "effect": "NoExecute"});
    let taints = json!({"spec": {"taints": [taint("unreachable", "NoExecute", 50), fence]}});
    let answer = World::one_lost(900).patch("Node", "a-1", taints).explain("");
    answer.says("Once the machine is repaired").says("nodeloss unfence a-1");
}

#[test]
fn a_taint_that_lets_replacements_back_is_a_loop() {
    let tolerating = |more: &[Value]| {
        let timed = json!({"key": "upkeep", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60});
        json!({"tolerations": ([&[timed], more].concat())})
    };
    let explain = |effects: &[&str], spec| {
        let taint = |effect| json!({"key": "upkeep", "value": "now", "effect": effect, "timeAdded": at(90)});
        let taints = json!({"spec": {"taints": Vec::from_iter(effects.iter().map(taint))}});
        World::new(100, 2)
            .patch("Node", "a-1", taints)
            .and(replicas("web", &["a-1"], spec))
            .explain("")
    };
    explain(&["NoExecute"], tolerating(&[]))
        .finds(&["evicted-in-a-loop"])
        .says("upkeep=now:NoSchedule");
    explain(&["NoExecute", "NoSchedule"], tolerating(&[])).finds(&[]);
    let any_effect = json!({"key": "upkeep", "operator": "Exists"});
    explain(&["NoExecute"], tolerating(&[any_effect])).says("kubectl cordon node/a-1");
}
