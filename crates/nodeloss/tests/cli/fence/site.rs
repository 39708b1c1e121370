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

pub fn power(rig: &Rig, node: &str) -> String {
    fs::read_to_string(rig.sandbox.power_switch(node)).unwrap()
}

pub fn is_tainted(rig: &Rig, node: &str) -> bool {
    taints(&rig.node(node)).iter().any(|own| own == TAINT)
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
