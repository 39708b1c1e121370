//! Nodes with power switches, and workloads with volumes. The benchmark uses them too.

use nodeloss_sandbox::{MANAGED_ATTACHMENTS, Sandbox, has_condition};
use serde_json::{Value, json};

use crate::build::*;

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
/// The node with capacity for every replacement. Each other takes only its own pods.
pub const SPARE: &str = "spare-1";
pub const BUILT_INS: [&str; 3] =
    ["--node-monitor-grace-period=10s", "--node-monitor-period=1s", "--node-eviction-rate=5"];

/// These, and the spare node.
pub fn add_machines(sandbox: &Sandbox, names: &[&str]) {
    let machine = |name: &&str| {
        sandbox.wire_power(name).unwrap();
        let metadata = json!({"annotations": {MANAGED_ATTACHMENTS: "true"}});
        node(name).with(json!({"metadata": metadata, "status": {"allocatable": {"pods": "250"}}}))
    };
    sandbox.add_nodes(names.iter().chain(&[SPARE]).map(machine)).unwrap();
}

fn at_home_or_on_spare(home: &str) -> Value {
    let hosts = json!([{"key": HOST, "operator": "In", "values": [home, SPARE]}]);
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": hosts}]});
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
}

/// An owner of one pod with a ReadWriteOnce volume, all named `app`.
pub fn with_volume(kind: &str, app: &str, home: &str, spec: Value) -> Vec<Value> {
    let spec = claiming(app).with(at_home_or_on_spare(home)).with(spec);
    [volume(app, "ReadWriteOnce", json!({})), vec![owner(kind, app, 1, spec)]].concat()
}

/// A StatefulSet of small pods without volumes, which it replaces all at once.
pub fn parallel_set(app: &str, replicas: usize, home: &str, toleration: i64) -> Value {
    let spec = at_home_or_on_spare(home).with(cpu("1m")).with(tolerating(toleration));
    owner("StatefulSet", app, replicas, spec)
        .with(json!({"spec": {"podManagementPolicy": "Parallel"}}))
}

/// For each node `NAME-1`, a StatefulSet whose pod is `NAME-0`.
pub fn databases(homes: &[&str], spec: &Value) -> Vec<Value> {
    let database = |home: &&str| with_volume("StatefulSet", app_of(home), home, spec.clone());
    homes.iter().flat_map(database).collect()
}

pub fn app_of(home: &str) -> &str {
    home.split('-').next().unwrap()
}

/// Keeps them off the spare node until all are running.
pub fn settle(sandbox: &Sandbox, objects: Vec<Value>) {
    let wanted: u64 = objects.iter().filter_map(|object| object["spec"]["replicas"].as_u64()).sum();
    sandbox.kubectl(["cordon", SPARE]).unwrap();
    sandbox.apply(objects).unwrap();
    let is_up = |pod: &&Value| {
        has_condition(pod, "Ready", "True") && pod["metadata"]["labels"]["app"].is_string()
    };
    let all_up = |pods: &[Value]| pods.iter().filter(is_up).count() as u64 == wanted;
    sandbox.wait_until("the pods to run", "/api/v1/pods", all_up).unwrap();
    sandbox.kubectl(["uncordon", SPARE]).unwrap();
}

pub fn dummy(sandbox: &Sandbox) -> Value {
    json!({"agent": "fence_dummy", "options": {"status_file": sandbox.power_switch("{node}")}})
}

pub fn attached_to(sandbox: &Sandbox, volume: &str) -> Vec<String> {
    let is_it = |attachment: &Value| {
        attachment["spec"]["source"]["persistentVolumeName"] == volume
            && attachment["status"]["attached"] == true
    };
    let all = sandbox.list(ATTACHMENTS).unwrap().into_iter().filter(is_it);
    all.map(|attachment| attachment["spec"]["nodeName"].as_str().unwrap().to_owned()).collect()
}
