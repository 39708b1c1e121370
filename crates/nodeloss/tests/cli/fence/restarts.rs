//! A fence replaces each pod once, although the built-in controllers delete pods by name.

use serde_json::{Value, json};

use super::by_hand::lose;
use super::site::*;
use crate::rig::*;
use crate::sandbox::PODS;

/// Their evictions take more requests than the controller manager may send at once.
const COUNTING_DOWN: usize = 12;
const TERMINATING: usize = 6;

/// Two StatefulSets. The pods of one are evicted once the node is Unknown, and those of the other
/// are still counting down.
fn stateful_sets(home: &str) -> [Value; 2] {
    let app = app_of(home);
    [
        parallel_set(&format!("{app}-evicted"), TERMINATING, home, 0),
        parallel_set(&format!("{app}-waiting"), COUNTING_DOWN, home, 900),
    ]
}

/// `mode` is the controller's, which fences `auto-1`. `hand-1` is fenced by hand.
fn each_pod_is_replaced_once(mode: &str, manager_flags: &[&str]) {
    let values = format!("controller.mode={mode},fencing.config.version=1");
    let Some(rig) = program("fence_dummy").and_then(|_| Rig::with_values(&values, manager_flags))
    else {
        return;
    };
    let (homes, methods) = (["auto-1", "hand-1"], [dummy(&rig.sandbox)]);
    let flag = |node| {
        let nodes = json!([{"names": [node], "methods": methods}]);
        config(
            &rig,
            node,
            json!({"after": "6s", "max-down": "100%", "max-fenced": 2, "nodes": nodes}),
        )
    };
    let controller = rig.controller(&format!("--mode {mode} {}", flag("auto-1")));
    add_machines(&rig.sandbox, &homes);
    settle(&rig.sandbox, homes.into_iter().flat_map(stateful_sets).collect());
    homes.iter().for_each(|node| rig.sandbox.silence(node).unwrap());
    lose(&rig, "hand-1");
    rig.wait_for_pod("hand-evicted-0", is_deleted);
    rig.nodeloss(&format!("fence hand-1 {} --yes", flag("hand-1"))).text();
    controller.wait_for_log("fenced node");

    let all = homes.len() * (COUNTING_DOWN + TERMINATING);
    let is_back = |pod: &&Value| is_on_spare(pod) && !is_deleted(pod);
    let are_back = |pods: &[Value]| pods.iter().filter(is_back).count() == all;
    rig.sandbox.wait_until("the replacements", PODS, are_back).unwrap();
    // Any deletion that was still queued arrives within this time.
    pause(3.0);
    let made = rig.sandbox.pods_made();
    let of_prod = made.iter().filter(|(name, _)| name.starts_with("prod/"));
    assert_eq!(Vec::from_iter(of_prod.map(|(_, count)| *count)), vec![2; all], "{made:?}");
    assert_eq!(rig.sandbox.overlaps(), [""; 0]);
    for node in homes {
        assert_eq!((&*power(&rig, node), is_tainted(&rig, node)), ("off", true));
    }
    controller.stop();
}

#[test]
fn each_pod_is_replaced_once_beside_the_built_in_controllers() {
    each_pod_is_replaced_once("alongside", &BUILT_INS);
}

#[test]
fn each_pod_is_replaced_once_in_replace_mode() {
    each_pod_is_replaced_once("replace", &[BUILT_INS_OFF]);
}
