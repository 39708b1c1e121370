//! Replacement, placement, volumes, traffic and budgets.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{CERTAIN, answer, play};

/// Two zones of two nodes, and `objects`.
fn cluster<const N: usize>(objects: [Vec<Value>; N]) -> Vec<Value> {
    [zone("a", 2), zone("b", 2)].into_iter().chain(objects).flatten().collect()
}

fn with_volume(kind: &str, mode: &str, spec: Value) -> Vec<Value> {
    cluster([
        pods(kind, "db", &["a-1"], claiming("data").with(spec)),
        volume("data", mode, json!({})),
    ])
}

const FENCED: &str = "steps: [{at: 0, action: silence, nodes: [a-1]}, {at: 400, action: out-of-service, nodes: [a-1]}]";

#[test]
fn a_terminating_pod_holds_its_volume_until_the_node_is_fenced() {
    let cluster = with_volume("ReplicaSet", "ReadWriteOnce", json!({}));
    answer(&cluster, "--node a-1").expect("db", "never-recovers", "volume stays attached");
    assert_eq!(
        play(&cluster, FENCED).expect("db", "down", "waits for its volume")["backAfter"],
        json!([410, 430])
    );
}

#[test]
fn a_volume_that_needs_no_attachment_follows_its_pod() {
    let driver = json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": "disk.example.com"}, "spec": {"attachRequired": false}});
    let unattached = [with_volume("ReplicaSet", "ReadWriteOnce", json!({})), vec![driver]].concat();
    for cluster in [with_volume("ReplicaSet", "ReadWriteMany", json!({})), unattached] {
        assert_eq!(
            answer(&cluster, "--node a-1").expect("db", "down", "300s")["backAfter"],
            json!([350, 365])
        );
    }
    answer(&with_volume("ReplicaSet", "ReadWriteOncePod", json!({})), "--node a-1").expect(
        "db",
        "never-recovers",
        "ReadWriteOncePod",
    );
}

#[test]
fn a_forced_detach_comes_six_minutes_after_the_pod_is_gone() {
    let cluster =
        with_volume("StatefulSet", "ReadWriteOnce", json!({"terminationGracePeriodSeconds": 0}));
    assert_eq!(
        answer(&cluster, "--node a-1").expect("db", "down", "detach")["backAfter"],
        json!([710, 725])
    );
    answer(&cluster, "--node a-1 --disable-force-detach-on-timeout").expect(
        "db",
        "never-recovers",
        "attached",
    );
}

#[test]
fn on_a_cloud_never_says_what_termination_would_change() {
    let workloads = || {
        [pods("StatefulSet", "db", &["a-1"], json!({})), pods("", "bare", &["a-1"], json!({}))]
            .concat()
    };
    let on = |provider: &str| {
        answer(
            &cluster([
                workloads(),
                vec![node("a-1").with(json!({"spec": {"providerID": provider}}))],
            ]),
            "--node a-1",
        )
    };
    assert_eq!(
        on("gce://p/z/a-1").expect("db", "never-recovers", "StatefulSet")["ifTerminated"],
        json!([90, 150])
    );
    assert_eq!(
        on("gce://p/z/a-1").expect("bare-0", "never-recovers", "bare pod")["ifTerminated"],
        json!([null, null])
    );
    assert_eq!(
        on("k3s://a-1").expect("db", "never-recovers", "StatefulSet")["ifTerminated"],
        Value::Null
    );
    let terminated = answer(&cluster([workloads()]), "--node a-1 --failure terminated");
    assert_eq!(terminated.windows("node-deleted", "a-1"), [(40, 60, CERTAIN)]);
}

#[test]
fn an_ordered_stateful_set_waits_for_its_lower_ordinals() {
    let scenario = "steps: [{at: 0, action: silence, nodes: [a-1, b-1]}, {at: 400, action: out-of-service, nodes: [b-1]}]";
    for (policy, ready) in [("OrderedReady", 0), ("Parallel", 1)] {
        let set = object("apps/v1", "StatefulSet", "db", json!({"podManagementPolicy": policy}));
        let answer = play(
            &cluster([pods("StatefulSet", "db", &["a-1", "b-1"], json!({})), vec![set]]),
            scenario,
        );
        assert_eq!(answer.0["outcome"]["prod/db"]["ready"], json!([ready, ready]), "{policy}");
    }
}

#[test]
fn what_cannot_be_judged_is_unknown() {
    let cases = [
        (pods("Cluster", "app", &["a-1"], json!({})), "its owner (Cluster)"),
        (replicas("app", &["a-1"], json!({"schedulerName": "volcano"})), "volcano"),
        (replicas("app", &["a-1"], json!({"resourceClaims": [{"name": "gpu"}]})), "devices"),
        (replicas("app", &["a-1"], claiming("missing")), "claim missing is not in the input"),
    ];
    for (pods, why) in cases {
        let answer = answer(&cluster([pods]), "--node a-1");
        answer.expect("app", "unknown", why);
        assert_eq!(answer.0["outcome"]["prod/app"]["ready"], json!([0, 1]), "{why}");
    }
}

#[test]
fn a_pending_pod_says_why_and_what_could_change_that() {
    let full = |priority: i32| {
        let filler = replicas("filler", &["a-2", "b-1", "b-2"], cpu("3"));
        cluster([filler, replicas("big", &["a-1"], cpu("2").with(json!({"priority": priority})))])
    };
    answer(&full(0), "--node a-1").expect("big", "never-recovers", "3 nodes short of cpu");
    answer(&full(10), "--node a-1").expect("big", "down", "preempts pods");
    answer(&[full(0), replicas("karpenter", &["b-1"], json!({}))].concat(), "--node a-1").expect(
        "big",
        "unknown",
        "an autoscaler may add a node, but the input has no NodePools",
    );
}

#[test]
fn two_workloads_that_want_the_same_capacity_may_each_miss_it() {
    let filler = replicas("filler", &["b-1", "b-2"], cpu("3"));
    let answer = answer(
        &cluster([
            filler,
            replicas("one", &["a-1"], cpu("2100m")),
            replicas("two", &["a-1"], cpu("2100m")),
        ]),
        "--node a-1",
    );
    for workload in ["one", "two"] {
        answer.expect(workload, "may-not-recover", "short of cpu");
    }
    answer.mentions("notes", "lack the capacity for about 1 pod");
}

#[test]
fn pods_that_exceed_the_capacity_are_never_promised_recovery() {
    let many = |count: usize| {
        let (lost, spare) = (names("a", 10), zone("b", count));
        let apps = (0..45).flat_map(|app| replicas(&format!("app{app}"), &lost, cpu("80m")));
        answer(&[zone("a", 10), spare, apps.collect()].concat(), "--zone a")
    };
    let verdicts = |answer: &crate::run::Answer| {
        answer
            .all("workloads")
            .iter()
            .map(|workload| workload["verdict"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(verdicts(&many(10)), vec![json!("down"); 45]);
    let short = many(8);
    assert_eq!(verdicts(&short), vec![json!("may-not-recover"); 45]);
    short.mentions("notes", "lack the capacity for about 50 pods");
}

#[test]
fn a_spread_over_zones_blocks_the_replacement_unless_it_honours_taints() {
    let spread_with =
        |options| cluster([replicas("web", &["a-1", "b-1"], spread("web", ZONE, options))]);
    answer(&spread_with(json!({})), "--zone a").expect("web", "never-recovers", "spread over zone");
    answer(&spread_with(json!({"nodeTaintsPolicy": "Honor"})), "--zone a")
        .expect("web", "degraded", "300s");
    answer(&spread_with(json!({"nodeTaintsPolicy": "Honor", "minDomains": 2})), "--zone a").expect(
        "web",
        "never-recovers",
        "spread",
    );
}

#[test]
fn a_catch_all_toleration_pins_a_pod_or_lets_its_replacement_land_on_the_dead_node() {
    let timed = json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30});
    let tolerating = |tolerations| {
        cluster([replicas("web", &["a-1", "b-1"], json!({"tolerations": tolerations}))])
    };
    answer(&tolerating(json!([{"operator": "Exists"}])), "--node a-1").expect(
        "web",
        "never-recovers",
        "tolerates unreachable for ever",
    );
    answer(&tolerating(json!([timed, {"operator": "Exists"}])), "--node a-1").expect(
        "web",
        "may-not-recover",
        "land there again",
    );
}

#[test]
fn workloads_go_by_their_top_owner_and_namesakes_by_kind() {
    let mut deployed = replicas("web-5d9c7", &["a-1"], json!({}));
    deployed[0]["metadata"]["labels"]["pod-template-hash"] = json!("5d9c7");
    let mirror = pods("Node", "proxy", &["a-1"], json!({}));
    let answer = answer(
        &cluster([deployed, pods("StatefulSet", "web", &["a-1"], json!({})), mirror]),
        "--node a-1",
    );
    let names: Vec<&String> = answer.0["outcome"].as_object().unwrap().keys().collect();
    assert_eq!(names, ["prod/proxy-0", "prod/web#Deployment", "prod/web#StatefulSet"]);
    answer.expect("proxy-0", "per-node", "static pod");
    assert_eq!(answer.windows("pod-evicted", "prod/proxy-0"), []);
}

#[test]
fn services_send_to_dead_pods_until_the_node_is_marked_unknown_or_for_ever() {
    let served = |spec| {
        cluster([
            replicas("web", &["a-1", "a-1", "b-1", "b-2"], json!({})),
            vec![service("web", spec)],
        ])
    };
    let fields = |answer: crate::run::Answer| {
        ["deadShare", "deadFor", "emptyFor"]
            .map(|field| answer.named("services", "prod/web")[field].clone())
    };
    let (half, never_empty, for_ever) = (json!(0.5), json!([0, 0]), json!([null, null]));
    assert_eq!(
        fields(answer(&served(json!({})), "--node a-1")),
        [half.clone(), json!([40, 55]), never_empty.clone()]
    );
    let published = served(json!({"publishNotReadyAddresses": true}));
    assert_eq!(
        fields(answer(&published, "--node a-1")),
        [half.clone(), for_ever, never_empty.clone()]
    );
    // From False to Unknown no pod is marked, so they get traffic until they are deleted.
    let sick_first = "steps: [{at: 0, action: not-ready, nodes: [a-1]}, {at: 100, action: silence, nodes: [a-1]}]";
    assert_eq!(
        fields(play(&served(json!({})), sick_first)),
        [half, json!([200, 205]), never_empty]
    );
}

#[test]
fn external_backends_depend_on_the_traffic_policy() {
    let left_out = node("b-2").with(json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}}));
    for (kind, policy, backends) in
        [("NodePort", "Cluster", 4), ("LoadBalancer", "Cluster", 3), ("LoadBalancer", "Local", 2)]
    {
        let objects = vec![
            service("web", json!({"type": kind, "externalTrafficPolicy": policy})),
            left_out.clone(),
        ];
        let answer =
            answer(&cluster([replicas("web", &["a-1", "b-1"], json!({})), objects]), "--node a-1");
        let external = &answer.named("services", "prod/web")["external"];
        assert_eq!(
            [&external["lostBackends"], &external["backends"]],
            [1, backends],
            "{kind} {policy}"
        );
    }
}

#[test]
fn a_budget_is_broken_once_the_node_is_marked_unknown_and_stops_nothing() {
    let broken = |limit: Value| {
        let budget = object(
            "policy/v1",
            "PodDisruptionBudget",
            "web",
            limit.with(json!({"selector": selecting("web")})),
        );
        let answer = answer(
            &cluster([replicas("web", &["a-1", "b-1", "b-2"], json!({})), vec![budget]]),
            "--node a-1",
        );
        assert_eq!(answer.windows("pod-evicted", "prod/web-0"), [(340, 355, CERTAIN)]);
        answer.0["budgets"][0]["brokenFor"].clone()
    };
    assert_eq!(
        [json!({"minAvailable": "70%"}), json!({"maxUnavailable": 0})].map(broken),
        [json!([310, 310]), json!([310, 310])]
    );
    assert_eq!(
        [json!({"minAvailable": 2}), json!({"maxUnavailable": "10%"})].map(broken),
        [Value::Null, Value::Null]
    );
}

#[test]
fn a_partition_runs_deleted_pods_twice_and_kills_them_on_return() {
    let workloads = [
        replicas("quick", &["a-1"], tolerating(10)),
        pods("StatefulSet", "db", &["a-1"], tolerating(10)),
        replicas("patient", &["a-1"], json!({})),
    ];
    let answer = answer(&cluster(workloads), "--node a-1 --for 2m");
    let partition =
        |killed, twice| json!({"killedOnReturn": [killed, killed], "ranTwice": [twice, twice]});
    assert_eq!(answer.expect("quick", "down", "10s")["partition"], partition(1, 1));
    assert_eq!(answer.expect("db", "down", "10s")["partition"], partition(1, 0));
    assert_eq!(answer.expect("patient", "down", "returns before")["backAfter"], json!([120, 190]));
}

#[test]
fn a_kubelet_that_was_cut_off_hears_of_its_pods_late() {
    let cluster = cluster([pods("StatefulSet", "db", &["a-1"], tolerating(0))]);
    let gone = |arguments: &str| {
        let answer = answer(&cluster, arguments);
        let mut events = answer.0["events"].as_array().unwrap().iter();
        let gone = events.find(|event| event["kind"] == "pod-gone").unwrap();
        json!([gone["earliest"], gone["latest"]])
    };
    // The grace period is 30 s. A kubelet that was only NotReady has kept its watch.
    assert_eq!(gone("--node a-1 --for 2m"), json!([120, 220]));
    assert_eq!(gone("--node a-1 --for 2m --failure not-ready"), json!([120, 150]));
}

#[test]
fn a_namespace_filters_the_report_and_not_the_capacity() {
    let elsewhere = |pod: Value| pod.with(json!({"metadata": {"namespace": "other"}}));
    let filler = replicas("filler", &["a-1", "a-2", "b-1", "b-2"], cpu("3"))
        .into_iter()
        .map(elsewhere)
        .collect();
    let answer =
        answer(&cluster([filler, replicas("big", &["a-1"], cpu("2"))]), "--node a-1 -n prod");
    answer.expect("big", "never-recovers", "short of cpu");
    assert!(
        ["events", "outcome", "workloads"]
            .iter()
            .all(|field| !answer.0[field].to_string().contains("other/"))
    );
}

#[test]
fn a_cloneset_replaces_its_pods_at_once_and_with_claims_is_unknown_without_its_object() {
    let kruise = json!([{"apiVersion": "apps.kruise.io/v1alpha1", "kind": "CloneSet", "name": "web", "controller": true}]);
    let cluster = |spec| {
        let pod = replicas("web", &["a-1"], spec)
            .remove(0)
            .with(json!({"metadata": {"ownerReferences": kruise}}));
        [zone("a", 3), volume("data", "ReadWriteOnce", json!({})), vec![pod]].concat()
    };
    answer(&cluster(json!({})), "--node a-1").expect("web", "down", "300s toleration");
    answer(&cluster(claiming("data")), "--node a-1").expect("web", "unknown", "CloneSet");
}
