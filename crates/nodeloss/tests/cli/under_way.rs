//! Clusters that are dumped in the middle of something: an outage, a rollout, a start.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{CERTAIN, answer, forecast, list, play};

fn dead(name: &str) -> Value {
    node(name).with(json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}))
}

fn terminating(pod: Value) -> Value {
    pod.with(json!({"metadata": {"deletionTimestamp": "2026-01-05T09:00:00Z"}}))
}

fn starting(pod: Value) -> Value {
    pod.with(json!({"status": {"phase": "Pending", "conditions": []}}))
}

#[test]
fn replacements_that_are_already_pending_are_still_harm() {
    let answer = forecast("-f tests/traces/no-room/during.json.gz --node a-1 -o json", b"").json();
    answer.expect("big", "never-recovers", "short of cpu");
    answer.expect("fits", "unharmed", "already deleted and replaced");
}

#[test]
fn a_replacement_that_waits_for_its_volume_starts_once_the_node_is_fenced() {
    let [old, new] = replicas("db", &["a-1", "a-2"], claiming("data")).try_into().unwrap();
    let cluster = [
        vec![dead("a-1"), node("a-2"), terminating(old), starting(new)],
        volume("data", "ReadWriteOnce", json!({})),
    ]
    .concat();
    answer(&cluster, "--node a-1").expect("db", "never-recovers", "volume stays attached");
    let fenced = play(&cluster, "steps: [{at: 0, action: out-of-service, nodes: [a-1]}]");
    assert_eq!(fenced.expect("db", "down", "volume")["backAfter"], json!([10, 30]));
}

#[test]
fn a_pod_that_is_terminating_on_a_sound_node_makes_way() {
    let leaving = terminating(replicas("old", &["a-2"], cpu("3")).remove(0));
    let answer = answer(
        &[zone("a", 2), vec![leaving], replicas("big", &["a-1"], cpu("3"))].concat(),
        "--node a-1",
    );
    assert_eq!(answer.expect("big", "down", "300s")["backAfter"], json!([350, 365]));
}

#[test]
fn a_pod_that_is_starting_counts() {
    let [first, second] = pods("StatefulSet", "db", &["a-2", "a-1"], json!({})).try_into().unwrap();
    let cluster = [zone("a", 3), vec![starting(first), second]].concat();
    answer(&cluster, "--node a-2").expect("db", "never-recovers", "StatefulSet");
    assert_eq!(
        answer(&cluster, "--node a-1 --failure terminated").0["outcome"]["prod/db"]["ready"],
        json!([2, 2])
    );
}

#[test]
fn harm_from_a_node_that_is_already_down_is_told_apart() {
    let cloud = dead("a-1").with(json!({"spec": {"providerID": "aws:///a/1"}}));
    let cluster =
        [zone("a", 4), vec![cloud], pods("StatefulSet", "db", &["a-1"], json!({}))].concat();
    let text = forecast("-f - --node a-3", &list(&cluster)).text();
    assert!(
        text.contains("the cause is a node that is already down") && text.contains("back after"),
        "{text}"
    );
}

#[test]
fn losing_the_leaders_node_adds_an_election() {
    let lease = object(
        "coordination.k8s.io/v1",
        "Lease",
        "kube-controller-manager",
        json!({"holderIdentity": "a-1_4f2"}),
    );
    let cluster = [
        zone("a", 3),
        replicas("web", &["a-1"], json!({})),
        vec![lease.with(json!({"metadata": {"namespace": "kube-system"}}))],
    ]
    .concat();
    assert_eq!(answer(&cluster, "--node a-1").windows("node-unknown", "a-1"), [(63, 74, CERTAIN)]);
    assert_eq!(answer(&cluster, "--node a-2").windows("node-unknown", "a-2"), [(40, 55, CERTAIN)]);
}

#[test]
fn a_pinned_pod_recovers_with_its_node_however_long_that_takes() {
    let pinned = owner("ReplicaSet", "web", 1, json!({"nodeName": "a-1"}));
    let cluster = [zone("a", 2), replicas("web", &["a-1"], json!({})), vec![pinned]].concat();
    assert_eq!(
        answer(&cluster, "--node a-1 --for 72h").named("workloads", "prod/web")["verdict"],
        "down"
    );
}

#[test]
fn a_service_shares_its_workloads_doubt_and_a_headless_one_has_no_fallback() {
    let behind = |kind, spec| {
        [zone("a", 2), pods(kind, "db", &["a-1"], json!({})), vec![service("db", spec)]].concat()
    };
    let empty_for = |cluster: &[Value], failure| {
        answer(cluster, &format!("--node a-1 --failure {failure}")).0["services"][0]["emptyFor"]
            .clone()
    };
    assert_eq!(empty_for(&behind("Cluster", json!({})), "silent"), json!([0, null]));
    assert_eq!(
        empty_for(&behind("StatefulSet", json!({"clusterIP": "None"})), "not-ready"),
        json!([null, null])
    );
    let text = forecast("-f - --node a-1", &list(&behind("DaemonSet", json!({})))).text();
    assert!(text.starts_with("Losing a-1: 1 Service left with no endpoint for ever."), "{text}");
}
