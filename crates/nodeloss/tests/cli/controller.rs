//! The controller, end to end.

use std::time::Duration;

use nodeloss_sandbox::has_condition;
use serde_json::json;

use crate::build::*;
use crate::rig::*;

const REPLACE: &str = "--mode replace --node-eviction-rate=0.5";

fn replacing(arguments: &str, nodes: usize) -> Option<(Rig, Running)> {
    let rig = Rig::start("replace", &[BUILT_INS_OFF])?;
    let controller = rig.controller(&format!("{REPLACE} {arguments}"));
    rig.sandbox.add_nodes(zone("a", nodes)).unwrap();
    Some((rig, controller))
}

#[test]
fn it_does_all_that_the_built_in_controllers_do() {
    let Some((rig, controller)) = replacing("--listen 127.0.0.1:0", 5) else { return };
    rig.run_pods(&[
        ("web", "a-1", 2),
        ("longer", "a-1", 4),
        ("shorter", "a-1", 900),
        ("sick", "a-2", 900),
        ("other", "a-3", 900),
    ]);
    rig.kubectl("label node a-4 kubernetes.io/os=linux");
    rig.kubectl("cordon a-4");
    rig.kubectl("taint node a-3 example.com/repair=yes:NoExecute");
    rig.wait_for_pod("other", is_deleted);

    let recorder = rig.sandbox.record().unwrap();
    rig.sandbox.silence("a-1").unwrap();
    rig.sandbox.sicken("a-2").unwrap();
    rig.sandbox.silence("a-2").unwrap();
    rig.wait_for_taint("a-1", "unreachable:NoExecute");
    rig.bind(&[("longer", "a-1", 8), ("shorter", "a-1", 5)]);
    rig.wait_for_pod("longer", is_deleted);
    let events = recorder.finish();
    assert_on_time(&events, "node-unknown", "a-1", GRACE, 1.5);
    let tainted = times(&events, "node-tainted", "a-1")[0];
    for (pod, seconds) in [("prod/web", 2.0), ("prod/shorter", 5.0), ("prod/longer", 8.0)] {
        assert_on_time(&events, "pod-evicted", pod, tainted + seconds, 1.5);
    }
    assert_on_time(&events, "pod-not-ready", "prod/sick", GRACE, 2.0);

    let (lost, web) = (rig.node("a-1"), rig.pod("web"));
    assert_eq!(
        taints(&lost),
        ["node.kubernetes.io/unreachable:NoSchedule", "node.kubernetes.io/unreachable:NoExecute"]
    );
    assert!(lost["spec"]["taints"][1]["timeAdded"].is_string());
    for text in ["Kubelet stopped posting node status.", "NodeStatusNeverUpdated"] {
        assert!(lost["status"]["conditions"].to_string().contains(text), "{lost}");
    }
    assert!(
        has_condition(&web, "DisruptionTarget", "True")
            && web.to_string().contains("DeletionByTaintManager")
    );
    assert_eq!(taints(&rig.node("a-4")), ["node.kubernetes.io/unschedulable:NoSchedule"]);
    assert_eq!(rig.node("a-4")["metadata"]["labels"]["beta.kubernetes.io/os"], "linux");
    assert!(rig.node("a-3")["spec"]["taints"][0]["timeAdded"].is_string());

    rig.sandbox.recover("a-2").unwrap();
    eventually("a-2 to be clear", || taints(&rig.node("a-2")).is_empty());
    for text in [
        "RegisteredNode",
        "status is now: NodeNotReady",
        "Marking for deletion Pod prod/web",
        "Cancelling deletion of Pod prod/sick",
    ] {
        eventually(text, || rig.kubectl("get events -A").contains(text));
    }
    for text in [
        "node_collector_zone_size{zone=\":\0:a\"} 5",
        "taint_eviction_controller_pod_deletions_total 4",
        "nodeloss_leader 1",
    ] {
        eventually(text, || controller.get("/metrics").contains(text));
    }
    assert!(["/healthz", "/readyz"].iter().all(|path| controller.get(path).contains(" 200 ")));
    assert!(!controller.log().contains("request failed") && !controller.log().contains("built-in"));

    let rules = || {
        rig.nodeloss("forecast --node a-5 -o json").json().named("settings", "rules")["value"]
            .clone()
    };
    assert_eq!(rules(), "nodeloss");

    // Only a PUT has the API server's priority for leader election. It keeps what others wrote.
    let mut role = rig
        .sandbox
        .list("/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles")
        .unwrap();
    role.retain(|role| role["metadata"]["name"] == "nodeloss");
    let rules_without_patch = role[0]["rules"].to_string().replace("\"patch\"", "\"get\"");
    rig.kubectl(&format!(
        "patch role -n kube-system nodeloss -p {{\"rules\":{rules_without_patch}}}"
    ));
    rig.kubectl("label lease -n kube-system nodeloss-controller team=platform");
    let renewed =
        || rig.kubectl("get lease -n kube-system -l team=platform -o jsonpath={..renewTime}");
    let before = renewed();
    eventually("a renewal", || ![before.as_str(), ""].contains(&&*renewed()));
    controller.stop();
    assert_eq!(
        rig.kubectl(
            "get lease -n kube-system nodeloss-controller -o jsonpath={.spec.holderIdentity}"
        ),
        ""
    );
    assert_eq!(rules(), "upstream");
    crate::chart::keeps_its_priority_in_another_namespace(&rig.sandbox);
    crate::chart::refuses_a_selector_that_no_control_plane_host_matches(&rig.sandbox, "a-5");
}

#[test]
fn deadlines_survive_killed_and_paused_leaders() {
    let Some((rig, first)) = replacing("", 5) else { return };
    rig.run_pods(&[
        ("swapped", "a-1", 30),
        ("reborn", "a-1", 26),
        ("on-time", "a-2", 0),
        ("steady", "a-3", 0),
    ]);
    rig.sandbox.skew_clock("a-2", 5);
    rig.sandbox.skew_clock("a-3", -5);
    let recorder = rig.sandbox.record().unwrap();
    rig.sandbox.sicken("a-1").unwrap();
    rig.wait_for_taint("a-1", "not-ready:NoExecute");
    rig.sandbox.silence("a-1").unwrap();
    let bound = recorder.started.elapsed().as_secs_f64();
    rig.bind(&[("late", "a-1", 31)]);
    drop(first);

    let second = rig.controller(REPLACE);
    rig.wait_for_taint("a-1", "unreachable:NoExecute");
    let third = rig.controller(REPLACE);
    second.signal("STOP");
    third.wait_for_log("now active");
    rig.kubectl("delete pod -n prod reborn --force --grace-period=0");
    rig.run_pods(&[("reborn", "a-4", 0)]);
    drop(third);
    let fourth = rig.controller(REPLACE);
    fourth.wait_for_log("now active");
    rig.wait_for_pod("swapped", is_deleted);
    second.signal("CONT");
    second.wait_for_log("standing by");
    rig.wait_for_pod("late", is_deleted);
    assert!(recorder.started.elapsed().as_secs_f64() >= bound + 31.0);

    let events = recorder.finish();
    assert_on_time(
        &events,
        "pod-evicted",
        "prod/swapped",
        times(&events, "node-tainted", "a-1")[0] + 30.0,
        3.0,
    );
    assert_eq!(times(&events, "node-untainted", "a-1").len(), 1, "only the swap takes a taint off");
    assert!(["reborn", "on-time", "steady"].iter().all(|pod| !is_deleted(&rig.pod(pod))));
    assert!(!second.log().contains("deleted"));
}

#[test]
fn after_an_outage_it_waits_for_heartbeats_and_overdue_nodes_take_turns() {
    let Some((rig, controller)) = replacing("--leader-elect=false", 6) else { return };
    rig.run_pods(&[("one", "a-1", 9), ("two", "a-2", 9), ("healthy", "a-3", 0)]);
    let recorder = rig.sandbox.record().unwrap();
    for node in ["a-1", "a-2"] {
        rig.sandbox.sicken(node).unwrap();
        rig.wait_for_taint(node, "not-ready:NoExecute");
    }
    rig.sandbox.interrupt_api(Duration::from_secs(14)).unwrap();
    let back = recorder.started.elapsed().as_secs_f64();
    ["one", "two"].iter().for_each(|pod| rig.wait_for_pod(pod, is_deleted));
    let events = recorder.finish();
    assert_on_time(&events, "pod-evicted", "prod/one", back + 2.0, 6.0);
    assert_on_time(
        &events,
        "pod-evicted",
        "prod/two",
        times(&events, "pod-evicted", "prod/one")[0] + 2.0,
        1.5,
    );
    assert!(events.iter().all(|event| event.kind != "node-unknown"), "{events:#?}");
    assert!(controller.log().contains("the API server is reachable again"));
}

#[test]
fn a_mass_failure_leaks_no_node_and_the_brake_keeps_pods_ready() {
    let Some((rig, _controller)) = replacing("--readiness-brake", 4) else { return };
    rig.run_pods(&[("first", "a-1", 0), ("second", "a-2", 0)]);
    for node in ["a-2", "a-1", "a-3"] {
        rig.sandbox.silence(node).unwrap();
        pause(0.5);
    }
    rig.wait_for_taint("a-3", "unreachable:NoSchedule");
    pause(2.0);
    assert!(
        ["first", "second"]
            .map(|pod| rig.pod(pod))
            .iter()
            .all(|pod| !is_deleted(pod) && has_condition(pod, "Ready", "True"))
    );

    let recorder = rig.sandbox.record().unwrap();
    rig.sandbox.recover("a-3").unwrap();
    rig.wait_for_pod("first", is_deleted);
    let events = recorder.finish();
    assert_on_time(
        &events,
        "node-tainted",
        "a-1",
        times(&events, "node-tainted", "a-2")[0] + 2.0,
        1.5,
    );
    assert!(has_condition(&rig.pod("first"), "Ready", "False"));
}

#[test]
fn in_a_mass_failure_no_service_loses_its_last_endpoints() {
    let Some((rig, controller)) = replacing("--listen 127.0.0.1:0", 4) else { return };
    // Two revisions of a Deployment are one workload.
    let revision = |hash: &str, node: &str| {
        let labels = json!({"app": "web", "pod-template-hash": hash});
        let owner = json!({"apiVersion": "example.com/v1", "kind": "ReplicaSet", "name": format!("web-{hash}"), "uid": hash, "controller": true});
        object("v1", "Pod", &format!("web-{hash}"), cpu("1m").with(json!({"nodeName": node})))
            .with(json!({"metadata": {"labels": labels, "ownerReferences": [owner]}}))
    };
    let database = owner("StatefulSet", "db", 2, json!({"nodeName": "a-2"}));
    let services = ["web", "db"].map(|app| service(app, json!({})));
    let objects = [revision("old", "a-1"), revision("new", "a-4"), database];
    rig.sandbox.apply(objects.into_iter().chain(services)).unwrap();
    let endpoints = || {
        let slices =
            rig.sandbox.list("/apis/discovery.k8s.io/v1/namespaces/prod/endpointslices").unwrap();
        let all =
            slices.iter().flat_map(|slice| slice["endpoints"].as_array().into_iter().flatten());
        let ready = all.filter(|endpoint| endpoint["conditions"]["ready"] == true);
        let mut pods =
            Vec::from_iter(ready.map(|endpoint| endpoint["targetRef"]["name"].as_str().unwrap()));
        pods.sort_unstable();
        pods.join(" ")
    };
    eventually("all endpoints", || endpoints() == "db-0 db-1 web-new web-old");

    ["a-1", "a-2", "a-3"].iter().for_each(|node| rig.sandbox.silence(node).unwrap());
    eventually("web-old to leave", || endpoints() == "db-0 db-1 web-new");
    rig.sandbox.silence("a-4").unwrap();
    eventually("three pods", || controller.get("/metrics").contains("nodeloss_pods_left_ready 3"));
    assert_eq!(endpoints(), "db-0 db-1 web-new");

    ["a-3", "a-4"].iter().for_each(|node| rig.sandbox.recover(node).unwrap());
    eventually("db to leave", || endpoints() == "web-new");
}

#[test]
fn holds_and_refused_deletes_only_put_evictions_off() {
    let Some((rig, controller)) = replacing("", 7) else { return };
    rig.run_pods(&[
        ("released", "a-1", 0),
        ("expires", "a-2", 0),
        ("guarded", "a-3", 0),
        ("rebuilt", "a-4", 8),
    ]);
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "oldObject.metadata.name != 'guarded'"}]});
    let admission = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "guard"}, "spec": spec});
    let binding = json!({"policyName": "guard", "validationActions": ["Deny"]});
    rig.sandbox
        .apply([
            admission("ValidatingAdmissionPolicy", policy),
            admission("ValidatingAdmissionPolicyBinding", binding),
        ])
        .unwrap();
    eventually("the guard", || {
        rig.sandbox.kubectl("delete pod -n prod guarded --dry-run=server".split(' ')).is_err()
    });

    assert!(rig.nodeloss("hold a-1 --for 1h").text().starts_with("a-1 is held until "));
    rig.nodeloss("hold a-2 --for 15s").text();
    rig.nodeloss("hold a-9 --for 1h").refuses("no node");
    ["a-1", "a-2", "a-3"].iter().for_each(|node| rig.sandbox.sicken(node).unwrap());
    controller.wait_for_log("request failed");
    assert!(["released", "expires", "guarded"].iter().all(|pod| !is_deleted(&rig.pod(pod))));
    rig.kubectl("delete validatingadmissionpolicybinding guard");
    ["guarded", "expires"].iter().for_each(|pod| rig.wait_for_pod(pod, is_deleted));

    drop(controller);
    rig.nodeloss("hold a-5 --for 1h").refuses("NOT held");
    let _next = rig.controller(REPLACE);
    rig.sandbox.recover("a-3").unwrap();
    rig.sandbox.sicken("a-4").unwrap();
    rig.wait_for_taint("a-4", "not-ready:NoExecute");
    rig.kubectl("delete node a-4");
    rig.sandbox.register_node(node("a-4")).unwrap();
    pause(10.0);
    assert!(!is_deleted(&rig.pod("released")) && !is_deleted(&rig.pod("rebuilt")));
    assert_eq!(rig.nodeloss("release a-1").text(), "a-1 is released.\n");
    rig.wait_for_pod("released", is_deleted);
    assert_eq!(rig.nodeloss("release a-5").text(), "a-5 was not held.\n");
}

const BUILT_INS_QUICK: [&str; 3] =
    ["--node-monitor-grace-period=6s", "--node-monitor-period=1s", "--node-eviction-rate=0.5"];

#[test]
fn in_shadow_and_in_a_dry_run_it_needs_no_right_to_write() {
    let Some(rig) = Rig::start("shadow", &BUILT_INS_QUICK) else { return };
    rig.sandbox.add_nodes(zone("a", 3)).unwrap();
    rig.run_pods(&[("web", "a-1", 2), ("edited", "a-1", 900)]);
    let [shadow, dry_run] =
        ["--mode shadow", "--mode replace --dry-run"].map(|mode| rig.controller(mode));
    [&shadow, &dry_run].iter().for_each(|controller| controller.wait_for_log("now active"));
    rig.sandbox.silence("a-1").unwrap();
    rig.wait_for_pod("web", is_deleted);
    // The built-in controller keeps its old timer, and nodeloss would not.
    rig.bind(&[("edited", "a-1", 1)]);
    shadow.wait_for_log("prod/edited");
    dry_run.wait_for_log("method=DELETE path=\"/api/v1/namespaces/prod/pods/edited\"");
    assert!([&shadow, &dry_run].iter().all(|controller| !controller.log().contains("WARN")));
    let summary = shadow.stop();
    let lines = [
        "Both decided node-unknown: 1. The cluster was later by",
        "Both decided pod-evicted: 1. The cluster was later by",
        "Only nodeloss: pod-evicted prod/edited",
        "Differences: 1.",
        "if you switch to replace mode now: prod/edited.",
    ];
    assert!(lines.iter().all(|line| summary.contains(line)), "{summary}");
    assert!(!is_deleted(&rig.pod("edited")));
}

#[test]
fn it_does_not_fight_the_built_in_controllers() {
    let Some(rig) = Rig::start("replace", &BUILT_INS_QUICK) else { return };
    rig.sandbox.add_nodes(zone("a", 3)).unwrap();
    // Under a halt of its own, nodeloss leaves the built-in controller to write alone.
    let controller = rig.controller("--mode replace --node-eviction-rate=0");
    controller.wait_for_log("now active");
    while !controller.log().contains("yielding") {
        rig.sandbox.sicken("a-1").unwrap();
        eventually("a write", || taints(&rig.node("a-1")).len() == 2);
        rig.sandbox.recover("a-1").unwrap();
        eventually("a-1 to be clear", || taints(&rig.node("a-1")).is_empty());
        assert!(controller.log().contains("built-in"));
    }
    eventually("the alert", || rig.kubectl("get events -A").contains("NodelossYielded"));
    controller.wait_for_log("standing by");

    let manager = json!({"nodeName": "a-2", "containers": [{"name": "kube-controller-manager", "image": "manager"}]});
    rig.sandbox
        .apply([object("v1", "Pod", "manager", manager)
            .with(json!({"metadata": {"namespace": "kube-system"}}))])
        .unwrap();
    rig.nodeloss("controller --mode replace")
        .refuses("kube-system/manager still runs the built-in controllers");
    rig.nodeloss("controller").refuses("--mode");
}
