//! The Kubernetes objects that both mixes are made of.

use std::io;

use serde_json::{Value, json};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
/// When every node and pod turned Ready.
pub const THEN: &str = "2026-03-01T12:00:00Z";
/// Millicores on each node. Memory never runs out first.
pub const NODE_CPU: u32 = 16_000;
pub const DAEMONS: [&str; 2] = ["network", "metrics"];
pub const DAEMON_CPU: u32 = 100;

/// Takes each object as it is made, so that no cluster is ever held whole.
pub type Emit<'a> = &'a mut dyn FnMut(&Value) -> io::Result<()>;
/// Generates a cluster of so many nodes, the same each time.
pub type Mix = fn(usize, Emit<'_>) -> io::Result<()>;

pub fn object(api: &str, kind: &str, name: &str, spec: Value) -> Value {
    let hash = |seed: u64, byte| seed.wrapping_mul(131) ^ u64::from(byte);
    let uid = fastrand::Rng::with_seed(kind.bytes().chain(name.bytes()).fold(0, hash)).u128(..);
    let metadata = json!({"creationTimestamp": THEN, "name": name, "resourceVersion": "7", "uid": format!("u{uid:032x}")});
    json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn node_name(number: usize) -> String {
    format!("node-{number}")
}

pub fn zone_of(node: usize) -> &'static str {
    ZONES[node % ZONES.len()]
}

pub fn node(number: usize) -> Value {
    let mut node = object("v1", "Node", &node_name(number), json!({}));
    let capacity = json!({"cpu": (NODE_CPU / 1000).to_string(), "memory": "64Gi", "pods": "110"});
    let image = |number: usize| json!({"names": [format!("example.com/layer-{number}@sha256:{number:064}")], "sizeBytes": 90_000_000});
    node["metadata"]["labels"] = json!({HOST: node_name(number), ZONE: zone_of(number)});
    node["status"] = json!({
        "allocatable": capacity, "capacity": capacity, "images": Vec::from_iter((0..25).map(image)), "nodeInfo": {"kubeletVersion": "v1.34.3"},
        "conditions": [{"lastHeartbeatTime": THEN, "lastTransitionTime": THEN, "status": "True", "type": "Ready"}],
    });
    node
}

/// A controller of pods, and the objects that come with it.
pub struct Workload {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub labels: Value,
    /// Of its pods.
    pub spec: Value,
}

impl Workload {
    pub fn new(kind: &'static str, namespace: &str, name: &str, spec: Value) -> Self {
        let labels = json!({"app": name});
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned(), labels, spec }
    }

    pub fn selector(&self) -> Value {
        json!({"matchLabels": {"app": self.name}})
    }

    /// Keeps its pods off each node that has a pod which `selector` matches.
    pub fn avoid(&mut self, selector: &Value) {
        self.spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"labelSelector": selector, "topologyKey": HOST}]);
    }

    /// Takes each topology key with its `whenUnsatisfiable`.
    pub fn spread(&mut self, keys: &[(&str, &str)]) {
        let constraint = |(key, when): &(&str, &str)| json!({"labelSelector": self.selector(), "maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when});
        self.spec["topologySpreadConstraints"] = keys.iter().map(constraint).collect();
    }

    /// An object in its namespace, with its labels.
    pub fn object(&self, api: &str, kind: &str, name: &str, spec: Value) -> Value {
        let mut object = object(api, kind, name, spec);
        object["metadata"]["namespace"] = json!(self.namespace);
        object["metadata"]["labels"] = self.labels.clone();
        object
    }

    /// Emits everything but its pods, and returns their owner. `extra` is more for its own spec.
    pub fn emit_owners(&self, replicas: usize, extra: Value, emit: Emit<'_>) -> io::Result<Value> {
        let (api, counts): (_, &[&str]) = match self.kind {
            "Job" => ("batch/v1", &["completions", "parallelism"]),
            "DaemonSet" => ("apps/v1", &[]),
            _ => ("apps/v1", &["replicas"]),
        };
        let mut spec = extra;
        spec["selector"] = self.selector();
        spec["template"] = json!({"metadata": {"labels": self.labels}, "spec": self.spec});
        counts.iter().for_each(|field| spec[field] = json!(replicas));
        let mut owner = self.object(api, self.kind, &self.name, spec.clone());
        emit(&owner)?;
        if self.kind == "Deployment" {
            let name = format!("{}-7f6b", self.name);
            owner = owned_by(&owner, self.object(api, "ReplicaSet", &name, spec));
            emit(&owner)?;
        }
        if self.kind != "Job" {
            let spec = json!({"ports": [{"port": 80}], "selector": {"app": self.name}});
            emit(&self.object("v1", "Service", &self.name, spec))?;
        }
        Ok(owner)
    }

    /// A Ready pod, which was bound to its node at `bound`.
    pub fn pod(&self, owner: &Value, ordinal: usize, node: usize, bound: &str) -> Value {
        let name = format!("{}-{ordinal}", owner["metadata"]["name"].as_str().unwrap_or_default());
        let mut pod = owned_by(owner, self.object("v1", "Pod", &name, self.spec.clone()));
        let condition = |kind, since| json!({"lastProbeTime": null, "lastTransitionTime": since, "status": "True", "type": kind});
        let started = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady"];
        let conditions = started.into_iter().map(|kind| condition(kind, THEN));
        let conditions = Vec::from_iter(conditions.chain([condition("PodScheduled", bound)]));
        let container = json!({
            "containerID": format!("containerd://{0}{0}", pod["metadata"]["uid"].as_str().unwrap_or_default()), "image": self.spec["containers"][0]["image"],
            "name": "main", "ready": true, "restartCount": 0, "state": {"running": {"startedAt": THEN}},
        });
        pod["metadata"]["creationTimestamp"] = json!(bound);
        pod["spec"]["nodeName"] = json!(node_name(node));
        pod["status"] = json!({"conditions": conditions, "containerStatuses": [container], "phase": "Running", "podIP": "198.18.0.1", "qosClass": "Burstable", "startTime": THEN});
        pod
    }

    /// Emits all of it, with a pod on each of these nodes that took no time to start.
    pub fn emit(
        &self,
        nodes: impl ExactSizeIterator<Item = usize>,
        emit: Emit<'_>,
    ) -> io::Result<()> {
        let owner = self.emit_owners(nodes.len(), json!({}), emit)?;
        nodes
            .enumerate()
            .try_for_each(|(ordinal, node)| emit(&self.pod(&owner, ordinal, node, THEN)))
    }
}

fn owned_by(owner: &Value, mut object: Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    object["metadata"]["ownerReferences"] = json!([{"apiVersion": owner["apiVersion"], "controller": true, "kind": owner["kind"], "name": name, "uid": uid}]);
    object
}
