//! A real API server, filled with nodes and Ready pods. It has no scheduler and no controllers.

use anyhow::{Result, ensure};
use nodeloss_sandbox::{Options, Programs, Sandbox};
use serde_json::{Value, json};

use crate::common::pod_spec::pod_spec;

/// How long each pod tolerates a lost node.
pub const TOLERATION_SECONDS: u32 = 10;
const NAMESPACE: &str = "prod";
const PODS: &str = "/api/v1/pods";
/// The kubelets are awaited for so many nodes at a time, since no single wait may be long.
const BATCH: usize = 50;

pub struct Cluster {
    pub sandbox: Sandbox,
    pub nodes: Vec<String>,
    pods_per_node: usize,
}

impl Cluster {
    pub fn start(nodes: usize, pods_per_node: usize, heartbeat_seconds: u64) -> Result<Self> {
        // It would taint each new node, and no controller is there yet to take that off.
        let server_flags = vec!["--disable-admission-plugins=TaintNodesByCondition".to_owned()];
        let options = Options { server_flags, heartbeat_seconds, ..Options::default() };
        let sandbox = Sandbox::start_idle(&Programs::find()?, &options)?;
        sandbox.kubectl(["create", "namespace", NAMESPACE])?;
        let names = (0..nodes).map(|number| format!("node-{number}")).collect();
        let cluster = Self { sandbox, nodes: names, pods_per_node };
        eprintln!("Loading {nodes} nodes and their pods");
        let mut objects =
            Vec::from_iter((0..nodes).flat_map(|number| cluster.node_with_pods(number)));
        // The nodes go first, since each new kubelet searches all the pods for its own.
        objects.sort_by_key(|object| object["kind"] != "Node");
        let refusals = cluster.sandbox.load(&objects)?;
        ensure!(refusals.is_empty(), "the API server refused {refusals:?}");
        let starting = format!("{PODS}?fieldSelector=status.phase%3DPending");
        for node in cluster.nodes.iter().step_by(BATCH) {
            let on_node = format!("{starting},spec.nodeName%3D{node}");
            cluster.sandbox.wait_until("the pods to run", &on_node, <[Value]>::is_empty)?;
        }
        cluster.sandbox.wait_until("the pods to run", &starting, <[Value]>::is_empty)?;
        Ok(cluster)
    }

    /// Each as `namespace/name`.
    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = String> {
        (0..self.pods_per_node).map(move |slot| format!("{NAMESPACE}/{}", pod_name(node, slot)))
    }

    /// Brings lost nodes back, and waits until their taints and their deleted pods are gone.
    pub fn recover(&self, nodes: &[String]) -> Result<()> {
        for node in nodes {
            self.sandbox.recover(node)?;
            let pods = format!("{PODS}?fieldSelector=spec.nodeName%3D{node}");
            self.sandbox.wait_until("the deleted pods to go", &pods, <[Value]>::is_empty)?;
        }
        let are_untainted = |all: &[Value]| all.iter().all(|node| node["spec"]["taints"].is_null());
        Ok(self.sandbox.wait_until("the taints to go", "/api/v1/nodes", are_untainted)?)
    }

    fn node_with_pods(&self, number: usize) -> Vec<Value> {
        let name = &self.nodes[number];
        // Without the beta label, the first controller to start would write it to every node.
        let labels = json!({"beta.kubernetes.io/os": "linux", "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": format!("zone-{}", number % 3)});
        let node = json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
            "status": {"allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"}},
        });
        let pod = |slot: usize| {
            // An app has ten pods, on ten nodes.
            let app = format!("app-{}", (slot * self.nodes.len() + number) / 10);
            let mut spec = pod_spec(&app, Some(TOLERATION_SECONDS), 100);
            spec["nodeName"] = json!(name);
            let metadata = json!({"name": pod_name(name, slot), "namespace": NAMESPACE, "labels": {"app": app}});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        };
        [node].into_iter().chain((0..self.pods_per_node).map(pod)).collect()
    }
}

fn pod_name(node: &str, slot: usize) -> String {
    format!("{node}-pod-{slot}")
}
