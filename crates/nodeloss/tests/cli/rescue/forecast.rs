//! `forecast --rescue` and `sweep --rescue`.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{Answer, CERTAIN, answer, command, forecast, list, play, run};

fn nodes() -> Vec<Value> {
    [zone("a", 4), zone("b", 4), zone("c", 4)].concat()
}

fn lose(pods: Vec<Value>, arguments: &str) -> Answer {
    answer(&[nodes(), pods].concat(), &format!("--rescue --startup-time 10s {arguments}"))
}

fn is_rescued(answer: &Answer, pod: &str) -> bool {
    answer.windows("pod-evicted", pod).first().is_some_and(|(_, latest, _)| *latest < 100)
}

#[test]
fn a_dead_nodes_pods_leave_their_services_in_15s_and_are_replaced_in_20s() {
    let web =
        [replicas("web", &["a-1", "b-1"], json!({})), vec![service("web", json!({}))]].concat();
    let rescued = lose(web.clone(), "--node a-1");
    // The last heartbeat was up to 10 s before the loss.
    assert_eq!(rescued.windows("node-rescued", "a-1"), [(3, 15, CERTAIN)]);
    assert_eq!(rescued.windows("endpoint-removed", "prod/web-0"), [(3, 16, CERTAIN)]);
    assert_eq!(rescued.windows("pod-evicted", "prod/web-0"), [(6, 21, CERTAIN)]);
    assert_eq!(rescued.expect("web", "degraded", "rescued")["backAfter"], json!([16, 31]));
    assert!(rescued.named("before", "prod/web")["backAfter"][0].as_i64() > Some(300));

    let cluster = list(&[nodes(), web].concat());
    let text = forecast("-f - --node a-1 --rescue", &cluster).text();
    assert!(text.contains("a-1 found unreachable") && text.contains("still answers"), "{text}");
    let sweep = |flags: &[&str]| {
        let arguments = ["sweep", "-f", "-", "--only", "node", "--max-recovery", "1m"];
        run(command().args(arguments).args(flags), &cluster).code
    };
    assert_eq!([sweep(&[]), sweep(&["--rescue"])], [Some(1), Some(0)]);
}

#[test]
fn only_pods_that_can_safely_run_twice_are_taken() {
    let on = |app, spec| replicas(app, &["a-1"], spec);
    let changed = |app, metadata: Value| {
        vec![on(app, json!({})).remove(0).with(json!({"metadata": metadata}))]
    };
    let out = json!({"nodeloss.io/rescue": "false"});
    let below = |app: &'static str, strategy| {
        let owners = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": app, "controller": true}]);
        let set = owner("ReplicaSet", app, 1, json!({}))
            .with(json!({"metadata": {"ownerReferences": owners}}));
        let deployment = owner("Deployment", app, 1, json!({}))
            .with(json!({"spec": {"strategy": {"type": strategy}}}));
        [on(app, json!({})), vec![set, deployment]].concat()
    };
    let inline = |kind: &str| json!({"volumes": [{"name": "data", kind: {}}]});
    let taken = [
        ("rolling", below("rolling", "RollingUpdate")),
        ("hasty", on("hasty", tolerating(120))),
        (
            "shared",
            [on("shared", claiming("many")), volume("many", "ReadWriteMany", json!({}))].concat(),
        ),
        ("nfs", on("nfs", inline("nfs"))),
        ("clone", operated("apps.kruise.io/v1alpha1", "CloneSet", "clone", &["a-1"], json!({}))),
    ];
    let left = [
        ("recreated", below("recreated", "Recreate")),
        ("patient", on("patient", tolerating(301))),
        ("disk", [on("disk", claiming("one")), volume("one", "ReadWriteOnce", json!({}))].concat()),
        ("unseen", on("unseen", claiming("missing"))),
        ("iscsi", on("iscsi", inline("iscsi"))),
        ("labelled", changed("labelled", json!({"labels": out}))),
        ("annotated", changed("annotated", json!({"annotations": out}))),
        ("db", pods("StatefulSet", "db", &["a-1"], json!({}))),
        ("job", operated("batch/v1", "Job", "job", &["a-1"], json!({}))),
        ("bare", pods("", "bare", &["a-1"], json!({}))),
        ("lookalike", operated("example.com/v1", "ReplicaSet", "lookalike", &["a-1"], json!({}))),
    ];
    let agent = pods("DaemonSet", "agent", &["a-1"], json!({}));
    let all: Vec<Value> =
        taken.iter().chain(&left).flat_map(|(_, it)| it.clone()).chain(agent).collect();
    let answer = lose(all.clone(), "--node a-1");
    let marked = |app: &str| answer.windows("pod-not-ready", &format!("prod/{app}-0"))[0].0;
    for (app, _) in &taken {
        assert!(is_rescued(&answer, &format!("prod/{app}-0")) && marked(app) == 3, "{app}");
    }
    for (app, _) in &left {
        assert!(!is_rescued(&answer, &format!("prod/{app}-0")) && marked(app) == 40, "{app}");
    }
    assert_eq!((marked("agent"), answer.windows("pod-evicted", "prod/agent-0")), (3, vec![]));

    for field in ["labels", "annotations"] {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "prod", field: out}});
        let answer = lose([all.clone(), vec![namespace]].concat(), "--node a-1");
        assert!(!is_rescued(&answer, "prod/rolling-0"), "{field}");
    }
}

#[test]
fn the_zones_rate_and_the_brakes_apply() {
    let web = replicas("web", &["a-1", "a-2", "a-3", "a-4", "b-1"], json!({}));
    let pods = [web, replicas("zonal", &["a-1", "a-2"], json!({}))].concat();
    let whole = lose(pods.clone(), "--zone a");
    let [(earliest, latest, CERTAIN)] = whole.windows("pod-evicted", "prod/web-0")[..] else {
        panic!()
    };
    assert!(earliest == 14 && (54..70).contains(&latest), "{earliest} {latest}");
    assert!(!is_rescued(&whole, "prod/zonal-0"));
    whole.mentions("notes", "no Ready pod elsewhere: prod/zonal");

    let halted = lose(pods.clone(), "--node a-1 --node a-2 --node a-3");
    halted.mentions("notes", "No node is rescued: so many nodes are down");
    let unwitnessed = answer(&[zone("a", 2), pods].concat(), "--rescue --node a-1");
    unwitnessed.mentions("notes", "No node is rescued: fewer than two other nodes");
}

#[test]
fn a_node_that_reports_or_returns_in_time_is_not_rescued() {
    let cluster = [nodes(), replicas("web", &["a-1", "b-1"], json!({}))].concat();
    let played = |steps: &str| {
        play(
            &cluster,
            &format!(
                "version: 1\nheartbeats: exact\nsettings: {{rescue: 'true'}}\nsteps:\n{steps}"
            ),
        )
    };
    let back = |at| {
        format!(
            "- {{at: 0, action: silence, nodes: [a-1]}}\n- {{at: {at}, action: recover, nodes: [a-1]}}"
        )
    };
    assert_eq!(
        played("- {at: 0, action: not-ready, nodes: [a-1]}").windows("node-rescued", "a-1"),
        []
    );
    assert_eq!(played(&back(12)).windows("node-rescued", "a-1"), []);
    let undone = played(&back(15));
    assert_eq!(undone.windows("node-rescued", "a-1").len(), 1);
    assert_eq!(undone.windows("pod-evicted", "prod/web-0"), []);
}
