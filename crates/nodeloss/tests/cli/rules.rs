//! The timeline for nodes and zones, and where the settings come from.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{Answer, CERTAIN, POSSIBLE, answer, play};

/// A pod of `web` on each node, behind a Service.
fn cluster(zones: &[(&str, usize)], spec: Value) -> Vec<Value> {
    let all: Vec<String> = zones.iter().flat_map(|(name, count)| names(name, *count)).collect();
    [
        all.iter().map(|name| node(name)).collect(),
        replicas("web", &all, spec),
        vec![service("web", json!({}))],
    ]
    .concat()
}

/// Counted from the last heartbeat.
fn silence(cluster: &[Value], nodes: &[String]) -> Answer {
    play(
        cluster,
        &json!({"heartbeats": "exact", "steps": [{"at": 0, "action": "silence", "nodes": nodes}]})
            .to_string(),
    )
}

fn on_release(mut cluster: Vec<Value>, version: &str) -> Vec<Value> {
    for node in cluster.iter_mut().filter(|object| object["kind"] == "Node") {
        node["status"]["nodeInfo"]["kubeletVersion"] = json!(version);
    }
    cluster
}

#[test]
fn deletion_comes_when_each_release_has_it() {
    let cases = [
        ("v1.31.2", json!({}), 345),
        ("v1.33.0", json!({}), 355),
        ("v1.34.3", json!({}), 350),
        ("v1.34.3", tolerating(60), 110),
    ];
    for (version, spec, earliest) in cases {
        let answer = silence(&on_release(cluster(&[("a", 3)], spec), version), &names("a", 1));
        assert_eq!(
            answer.windows("pod-evicted", "prod/web-0"),
            [(earliest, earliest + 5, CERTAIN)],
            "{version}"
        );
    }
}

#[test]
fn the_last_heartbeat_may_be_an_interval_before_the_loss() {
    let answer = answer(&cluster(&[("a", 3)], json!({})), "--node a-1");
    assert_eq!(answer.windows("node-unknown", "a-1"), [(40, 55, CERTAIN)]);
}

#[test]
fn either_of_two_nodes_may_be_tainted_ten_seconds_after_the_other() {
    let answer = silence(&cluster(&[("a", 3)], json!({})), &names("a", 2));
    // The tainter's tick can add a tenth of a second, and windows are rounded outwards.
    assert_eq!(
        ["a-1", "a-2"].map(|node| answer.windows("node-tainted", node)),
        [[(50, 66, CERTAIN)]; 2]
    );
}

#[test]
fn three_of_four_halt_the_zone_and_one_may_slip_through() {
    let answer = silence(&cluster(&[("a", 4)], json!({})), &names("a", 3));
    assert_eq!(answer.windows("zone-halted", "a"), [(50, 55, CERTAIN)]);
    assert_eq!(answer.windows("node-tainted", "a-2"), [(50, 55, POSSIBLE)]);
    assert_eq!(answer.0["outcome"]["prod/web"]["terminating"], json!([0, 1]));
    answer.expect("web", "never-recovers", "eviction halts");
}

#[test]
fn sixty_of_a_hundred_take_a_hundred_seconds_each() {
    let answer = silence(&cluster(&[("a", 100)], json!({})), &names("a", 60));
    let [(50, last, CERTAIN)] = answer.windows("node-tainted", "a-7")[..] else { panic!() };
    assert!((5955..5985).contains(&last), "{last}");
    answer.mentions("events", "one taint every 1m40s");
}

#[test]
fn a_lost_zone_beside_a_healthy_one_goes_at_the_normal_rate() {
    let answer = silence(&cluster(&[("a", 4), ("b", 1)], json!({})), &names("a", 4));
    assert_eq!(answer.windows("node-tainted", "a-4"), [(50, 86, CERTAIN)]);
}

#[test]
fn with_every_zone_lost_services_are_empty_and_only_new_releases_leak_a_node() {
    for (version, leak) in [("v1.33.0", vec![]), ("v1.34.3", vec![(350, 355, POSSIBLE)])] {
        let answer = silence(&on_release(cluster(&[("a", 3)], json!({})), version), &names("a", 3));
        assert_eq!(answer.windows("all-zones-down", "a"), [(50, 55, CERTAIN)]);
        assert_eq!(answer.named("services", "prod/web")["emptyFor"], json!([null, null]));
        assert_eq!(answer.windows("pod-evicted", "prod/web-0"), leak, "{version}");
    }
}

fn lease(node: &str, renewed: &str) -> Value {
    let spec =
        json!({"renewTime": format!("2026-01-05T09:{renewed}Z"), "leaseDurationSeconds": 40});
    object("coordination.k8s.io/v1", "Lease", node, spec)
        .with(json!({"metadata": {"namespace": "kube-node-lease"}}))
}

fn down(name: &str, tainted: &str) -> Value {
    let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "timeAdded": format!("2026-01-05T09:{tainted}Z")});
    node(name).with(json!({"spec": {"taints": [taint]}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}))
}

#[test]
fn nodes_that_are_already_down_count_and_their_countdowns_go_on() {
    let mut cluster = cluster(&[("a", 4)], json!({}));
    cluster.extend([down("a-1", "08:00"), down("a-2", "08:10"), lease("a-4", "10:00")]);
    let answer = answer(&cluster, "--node a-3");
    assert_eq!(answer.windows("pod-evicted", "prod/web-0"), [(180, 180, CERTAIN)]);
    assert_eq!(answer.windows("zone-halted", "a"), [(40, 55, CERTAIN)]);
    answer.mentions("notes", "included in this forecast: a-1 and a-2");
}

#[test]
fn a_stale_lease_is_a_loss_under_way_or_a_warning() {
    let with_leases = |renewed| {
        [cluster(&[("a", 5)], json!({})), vec![lease("a-1", renewed), lease("a-2", "10:00")]]
            .concat()
    };
    assert_eq!(
        answer(&with_leases("09:30"), "--node a-3").windows("node-unknown", "a-1"),
        [(20, 25, POSSIBLE)]
    );
    answer(&with_leases("01:00"), "--node a-3").mentions("warnings", "the Lease of a-1 is stale");
}

#[test]
fn an_overdue_eviction_is_a_warning() {
    let cluster =
        [cluster(&[("a", 4)], json!({})), vec![down("a-1", "00:00"), lease("a-4", "30:00")]]
            .concat();
    answer(&cluster, "--node a-1").mentions("warnings", "should have been deleted already");
}

fn manager(namespace: &str, flags: &[&str]) -> Value {
    let command = [&["/usr/local/bin/kube-controller-manager"], flags].concat();
    object(
        "v1",
        "Pod",
        "manager",
        json!({"nodeName": "a-3", "containers": [{"name": "c", "command": command}]}),
    )
    .with(json!({"metadata": {"namespace": namespace}}))
}

#[test]
fn flags_beat_the_scenario_which_beats_the_control_planes_pods() {
    let cluster = [
        cluster(&[("a", 3)], json!({})),
        vec![manager("kube-system", &["--node-monitor-grace-period", "20s"])],
    ]
    .concat();
    let grace = |answer: Answer| {
        let setting = answer.named("settings", "node-monitor-grace-period");
        (
            answer.windows("node-unknown", "a-1")[0].1 - 5,
            setting["from"].as_str().unwrap().to_owned(),
        )
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "settings: {node-monitor-grace-period: 30s}\nsteps: [{at: 0, action: silence, nodes: [a-1]}]").unwrap();
    let scenario = format!("--scenario {}", file.path().display());
    assert_eq!(grace(answer(&cluster, "--node a-1")), (20, "kube-system/manager".into()));
    assert_eq!(grace(answer(&cluster, &scenario)), (30, "the scenario".into()));
    assert_eq!(
        grace(answer(&cluster, &format!("{scenario} --node-monitor-grace-period=1m"))),
        (60, "the command line".into())
    );
}

#[test]
fn a_hosted_control_plane_is_not_this_clusters() {
    let cluster = [
        cluster(&[("a", 3)], json!({})),
        vec![manager("tenant", &["--node-monitor-grace-period=20s"])],
    ]
    .concat();
    assert_eq!(
        answer(&cluster, "--node a-1").named("settings", "node-monitor-grace-period")["source"],
        "assumed"
    );
}

#[test]
fn a_stored_pod_keeps_the_tolerations_that_it_was_admitted_with() {
    let stored = json!({"metadata": {"uid": "1", "resourceVersion": "1", "creationTimestamp": "2026-01-05T09:00:00Z"}});
    let pod = |app, spec| replicas(app, &["a-1"], spec).remove(0).with(stored.clone());
    let cluster = [
        zone("a", 2),
        vec![pod("old", tolerating(300)), pod("none", json!({}))],
        replicas("new", &["a-1"], json!({})),
    ]
    .concat();
    let answer = answer(&cluster, "--node a-1 --default-unreachable-toleration-seconds=30");
    let deleted = ["old", "none", "new"]
        .map(|app| answer.windows("pod-evicted", &format!("prod/{app}-0"))[0].0);
    assert_eq!(deleted, [340, 40, 70]);
    answer.mentions("notes", "prod/old still carry 300s");
}

/// Frozen: each later release must read these annotations.
fn own_controller(renewed: &str) -> Vec<Value> {
    let declaration = r#"{"version":1,"mode":"replace","settings":{"node-monitor-grace-period":"30s","rules":"nodeloss"}}"#;
    let stored = |name, annotation: &str, value| {
        let meta =
            json!({"name": name, "namespace": "kube-system", "annotations": {annotation: value}});
        lease("", renewed).with(json!({"metadata": meta, "spec": {"holderIdentity": "cp-1_1", "leaseDurationSeconds": 15}}))
    };
    let leases = vec![
        stored("nodeloss-controller", "nodeloss.io/controller", declaration),
        lease("a-3", "10:00"),
    ];
    [cluster(&[("a", 4)], json!({})), leases].concat()
}

#[test]
fn only_a_live_leader_switches_the_forecast_to_its_rules() {
    let verdict = |renewed, flags| {
        answer(&own_controller(renewed), &format!("--node a-1 {flags}"))
            .windows("node-unknown", "a-1")
    };
    assert_eq!(verdict("09:55", ""), [(20, 30, CERTAIN)]);
    assert_eq!(verdict("09:40", ""), [(40, 55, CERTAIN)]);
    assert_eq!(verdict("09:40", "--rules nodeloss"), [(40, 50, CERTAIN)]);
}

#[test]
fn under_nodelosss_rules_nothing_leaks_and_a_restart_moves_no_deadline() {
    let cluster = cluster(&[("a", 4)], json!({}));
    assert_eq!(
        answer(&cluster, "--node a-1,a-2,a-3 --rules nodeloss").windows("node-tainted", "a-1"),
        []
    );
    let restart = "settings: {rules: nodeloss}\nsteps: [{at: 0, action: silence, nodes: [a-1]}, {at: 120, action: restart-controller}]";
    assert_eq!(play(&cluster, restart).windows("pod-evicted", "prod/web-0"), [(340, 350, CERTAIN)]);
}

#[test]
fn from_1_37_reading_the_lost_nodes_leases_can_slow_a_pass() {
    let cluster = [zone("a", 60), zone("b", 60), replicas("web", &["a-1"], json!({}))].concat();
    let latest = |version: &str| {
        let forecast = answer(&cluster, &format!("--zone a --kubernetes-version {version}"));
        forecast.windows("node-unknown", "a-1")[0].1
    };
    assert_eq!((latest("1.36"), latest("1.37")), (latest("1.34"), latest("1.34") + 3));
}
