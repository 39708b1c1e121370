//! A sandbox whose nodes have power switches, and leave their volumes to the real controller.

use std::fs;

use nodeloss_sandbox::has_condition;
use serde_json::{Value, json};

pub use super::fixtures::*;
use crate::build::*;
use crate::rig::*;
pub use crate::run::program;

pub const TAINT: &str = "node.kubernetes.io/out-of-service:NoExecute";

/// Each of `lost` has a zone of its own, so that no loss halts another's.
pub fn start(lost: &[&str], bystanders: usize) -> Option<Rig> {
    program("fence_dummy")?;
    let values = "controller.mode=alongside,fencing.config.version=1,fencing.secrets={bmc}";
    let rig = Rig::with_values(values, &BUILT_INS)?;
    let idle = names("idle", bystanders);
    let all: Vec<&str> = lost.iter().copied().chain(idle.iter().map(String::as_str)).collect();
    add_machines(&rig.sandbox, &all);
    Some(rig)
}

/// Returns the flag that names the file.
pub fn config(rig: &Rig, name: &str, config: Value) -> String {
    let path = rig.sandbox.power_switch(name).with_extension("json");
    fs::write(&path, config.with(json!({"version": 1})).to_string()).unwrap();
    format!("--fence-config {}", path.display())
}

/// So that a fence watches for 4 s, and a loaded machine does not make a node look silent.
pub fn slow_the_watch(rig: &Rig, nodes: &[&str]) {
    let longer = json!({"spec": {"leaseDurationSeconds": 8}});
    rig.kubectl(&format!("patch lease -n kube-node-lease {} -p {longer}", nodes.join(" ")));
}

/// The resource version of the Lease `nodeloss-NAME`, and its annotation `nodeloss.io/NAME`.
pub fn stored(rig: &Rig, lease: &str) -> (Value, Value) {
    let leases = rig.sandbox.list("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases");
    let found = leases.unwrap().into_iter().find(|found| found["metadata"]["name"] == lease);
    let metadata = &found.unwrap_or_default()["metadata"];
    let json = metadata["annotations"][lease.replacen('-', ".io/", 1)].as_str();
    (metadata["resourceVersion"].clone(), serde_json::from_str(json.unwrap_or("{}")).unwrap())
}

pub fn power(rig: &Rig, node: &str) -> String {
    fs::read_to_string(rig.sandbox.power_switch(node)).unwrap()
}

pub fn is_tainted(rig: &Rig, node: &str) -> bool {
    taints(&rig.node(node)).iter().any(|taint| taint == TAINT)
}

pub fn is_on_spare(pod: &Value) -> bool {
    pod["spec"]["nodeName"] == SPARE && has_condition(pod, "Ready", "True")
}

#[track_caller]
pub fn assert_untouched(rig: &Rig, node: &str) {
    let app = app_of(node);
    assert_eq!((&*power(rig, node), is_tainted(rig, node)), ("on", false), "{node}");
    assert_eq!(rig.pod(&format!("{app}-0"))["spec"]["nodeName"], node);
    assert_eq!(attached_to(&rig.sandbox, app), [node]);
}
