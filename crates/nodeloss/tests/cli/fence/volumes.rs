//! The forecast's rules for volumes, held against the real attach-detach controller.

use std::time::Instant;

use serde_json::Value;

use super::by_hand::lose;
use super::site::*;
use crate::build::*;
use crate::rig::*;
use crate::run::{Answer, forecast};
use crate::sandbox::{PODS, dump};

pub fn workloads() -> Vec<Value> {
    let workload = |home| with_volume("Deployment", app_of(home), home, tolerating(0));
    ["held-1", "gone-1"].into_iter().flat_map(workload).collect()
}

fn pods(rig: &Rig, app: &str) -> Vec<Value> {
    let all = rig.sandbox.list(PODS).unwrap().into_iter();
    all.filter(|pod| pod["metadata"]["labels"]["app"] == app).collect()
}

/// Its replacement has a node, and has been refused the volume.
fn strand(rig: &Rig, home: &str) {
    lose(rig, home);
    let refusal = format!(
        "Multi-Attach error for volume \"{}\" Volume is already used by pod(s)",
        app_of(home)
    );
    eventually(&refusal, || rig.kubectl("get events -n prod").contains(&refusal));
}

fn remove_old_pod(rig: &Rig, home: &str) {
    rig.kubectl(&format!(
        "delete pod -n prod --field-selector spec.nodeName={home} --force --grace-period=0"
    ));
}

fn predict(rig: &Rig, scenario: &str) -> Answer {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scenario).unwrap();
    let arguments = format!("-f - -o json --startup-time 0s --scenario {}", file.path().display());
    forecast(&arguments, &dump(&rig.sandbox)).json()
}

pub fn a_terminating_pod_keeps_its_volume_until_the_taint(rig: &Rig) {
    let left_alone = predict(rig, "steps: [{at: 0, action: silence, nodes: [held-1]}]");
    assert_eq!(left_alone.0["outcome"]["prod/held"]["ready"][1], 0);
    let tainted = "steps: [{at: 0, action: silence, nodes: [held-1]}, {at: 90, action: out-of-service, nodes: [held-1]}]";
    assert_eq!(
        predict(rig, &format!("{tainted}\nuntil: 125")).0["outcome"]["prod/held"]["ready"][0],
        1
    );
    ["held-1", "gone-1"].iter().for_each(|home| strand(rig, home));

    // Nor is it enough that the object goes: the node still reports the volume mounted.
    remove_old_pod(rig, "gone-1");
    pause(8.0);
    for (app, home) in [("held", "held-1"), ("gone", "gone-1")] {
        assert_eq!(attached_to(&rig.sandbox, app), [home]);
        assert!(!pods(rig, app).iter().any(is_on_spare));
    }
    rig.kubectl(
        "taint node held-1 gone-1 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
    );
    for app in ["held", "gone"] {
        eventually(app, || pods(rig, app).iter().any(is_on_spare));
        assert_eq!(attached_to(&rig.sandbox, app), [SPARE]);
    }
}

#[test]
#[ignore = "takes seven minutes, since the controller's wait has no flag"]
fn a_mounted_volume_is_detached_by_force_six_minutes_after_its_pod_has_gone() {
    let Some(rig) = start(&["held-1", "gone-1"], 0) else { return };
    settle(&rig.sandbox, workloads());
    ["held-1", "gone-1"].iter().for_each(|home| strand(&rig, home));
    pause(20.0);
    let began = Instant::now();
    remove_old_pod(&rig, "gone-1");
    pause(nodeloss_forecast::FORCE_DETACH.as_secs_f64() - 5.0 - began.elapsed().as_secs_f64());
    assert_eq!(attached_to(&rig.sandbox, "gone"), ["gone-1"]);
    eventually("the forced detach", || attached_to(&rig.sandbox, "gone") == [SPARE]);
    println!("attached elsewhere {:?} after its pod went", began.elapsed());
    assert_eq!(attached_to(&rig.sandbox, "held"), ["held-1"], "a Terminating pod starts no clock");
}
