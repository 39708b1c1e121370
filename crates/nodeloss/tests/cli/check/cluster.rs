//! A hit and a near miss for each rule about the cluster itself.

use super::*;

const SETTINGS: &str = "unsafe-settings";

fn control_plane(program: &str, flags: &[&str]) -> Value {
    let spec =
        json!({"containers": [{"name": program, "command": ([&[program], flags].concat())}]});
    object("v1", "Pod", program, spec).with(json!({"metadata": {"namespace": "kube-system"}}))
}

#[test]
fn a_grace_period_that_is_too_short() {
    let with = |arguments| found(&zone("a", 1), arguments);
    with("").only(SETTINGS, &[]);
    with("--node-monitor-grace-period 49s").only(SETTINGS, &["warning cluster"]);
    with("--node-monitor-grace-period 1m --heartbeat-interval 30s")
        .only(SETTINGS, &["warning cluster"]);
    with("--node-monitor-grace-period 2m --heartbeat-interval 20s").only(SETTINGS, &[]);
    with("--provider eks --node-monitor-grace-period 30s").only(SETTINGS, &["note cluster"]);
    with("--kubernetes-version 1.31").only(SETTINGS, &["note cluster"]);
    with("--kubernetes-version 1.31 --node-monitor-grace-period 40s")
        .only(SETTINGS, &["note cluster"]);
}

#[test]
fn a_flag_is_found_on_its_pod() {
    let manager = |flag| found(&[control_plane("kube-controller-manager", &["--v=2", flag])], "");
    let (pod, warning) =
        ("kube-system/kube-controller-manager", ["warning kube-system/kube-controller-manager"]);
    manager("--node-monitor-grace-period=20s")
        .only(SETTINGS, &warning)
        .says(SETTINGS, pod, "command[2]")
        .only("bare-pod", &[]);
    manager("--pod-eviction-timeout=30s").only(SETTINGS, &warning).says(
        SETTINGS,
        pod,
        "stay for 300s",
    );
    manager("--controllers=*,-taint-eviction-controller").only(SETTINGS, &[&format!("note {pod}")]);
    manager("--node-monitor-grace-period=60s").only(SETTINGS, &[]);

    let server = |flag| found(&[control_plane("kube-apiserver", &[flag])], "");
    server("--default-unreachable-toleration-seconds=5")
        .only(SETTINGS, &["warning kube-system/kube-apiserver"]);
    server("--disable-admission-plugins=DefaultTolerationSeconds")
        .only(SETTINGS, &["warning kube-system/kube-apiserver"]);
    server("--default-unreachable-toleration-seconds=30").only(SETTINGS, &[]);
}

#[test]
fn pods_that_carry_an_old_default() {
    let running = |app, seconds| stored(replicas(app, &["a-1"], tolerating(seconds)).remove(0));
    let pods = vec![
        running("old", 300),
        running("new", 30),
        running("chose", 300),
        stored(owner("ReplicaSet", "chose", 1, tolerating(300))),
        running("older", 120),
        stored(owner("ReplicaSet", "older", 1, json!({}))),
    ];
    found(&pods, "").only(SETTINGS, &[]);
    let flags = [
        "--default-unreachable-toleration-seconds=30",
        "--default-not-ready-toleration-seconds=30",
    ];
    found(&[pods, vec![control_plane("kube-apiserver", &flags)]].concat(), "")
        .only(SETTINGS, &["warning old", "warning older"])
        .says(SETTINGS, "old", "deleted 300s after the taint, not the 30s");
}

#[test]
fn zone_labels() {
    let labelled = |name, labels| node(name).with(json!({"metadata": {"labels": labels}}));
    let unlabelled = |name: &str| {
        let mut node = node(name);
        node["metadata"]["labels"] = json!({HOST: name});
        node
    };
    let (legacy, role) =
        ("failure-domain.beta.kubernetes.io/zone", "node-role.kubernetes.io/control-plane");
    let nodes = [
        labelled("a-agrees", json!({legacy: "a"})),
        labelled("a-conflict", json!({legacy: "b"})),
        labelled("a-control", json!({role: ""})),
        labelled("a-excluded", json!({role: "", "node.kubernetes.io/exclude-disruption": ""})),
        labelled("c-region", json!({"topology.kubernetes.io/region": "r"})),
        node("c-no-region"),
        unlabelled("lost"),
    ];
    found(&nodes, "").only(
        "zone-labels",
        &["note a-conflict", "note a-control", "note c-no-region", "note lost"],
    );
    found(&[unlabelled("one"), unlabelled("two")], "").only("zone-labels", &[]);
    found(&nodes[2..3], "").only("zone-labels", &[]);
}
