//! Stand-in kubelets: they heartbeat, report pods Running and confirm deletions.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};

use crate::api::{Api, items, text};
use crate::{Result, has_condition};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const PODS: &str = "/api/v1/pods";
/// A range that is set aside for benchmarks. Nothing is ever sent to it.
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Healthy,
    Sick,
    Silent,
}

#[derive(Clone)]
pub(crate) struct Kubelets {
    api: Api,
    /// Held during a renewal, so that none slips in after a silence.
    health: Arc<Mutex<BTreeMap<String, Health>>>,
    /// Hours by which some nodes' clocks are wrong.
    clocks: Arc<Mutex<BTreeMap<String, i64>>>,
    work: mpsc::UnboundedSender<Value>,
    heartbeat_seconds: u64,
    version: String,
}

fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

impl Kubelets {
    pub async fn start(api: Api, heartbeat_seconds: u64) -> Result<Self> {
        let (work, pods) = mpsc::unbounded_channel();
        let version = text(&api.get("/version").await?["gitVersion"]).to_owned();
        let (_, pods_version) = api.list(PODS).await?;
        let kubelets = Self {
            api: api.clone(),
            health: Arc::default(),
            clocks: Arc::default(),
            work: work.clone(),
            heartbeat_seconds,
            version,
        };
        tokio::spawn(api.watch(PODS, pods_version, move |pod, deleted| {
            if !deleted {
                let _ = work.send(pod.clone());
            }
        }));
        tokio::spawn(kubelets.clone().run_pods(pods));
        tokio::spawn(kubelets.clone().heartbeat());
        Ok(kubelets)
    }

    pub async fn register(&self, mut node: Value) -> Result<()> {
        let name = text(&node["metadata"]["name"]).to_owned();
        node["metadata"]["labels"]["kubernetes.io/hostname"] = json!(name);
        node["status"]["capacity"] = node["status"]["allocatable"].clone();
        node["status"]["nodeInfo"] = json!({"kubeletVersion": self.version});
        self.api.call(Method::POST, "/api/v1/nodes", &node).await?;
        let spec =
            json!({"holderIdentity": name, "leaseDurationSeconds": 4 * self.heartbeat_seconds});
        // A Node that is made again finds its old Lease.
        if self.api.get(&format!("{LEASES}/{name}")).await.is_err() {
            self.api
                .call(Method::POST, LEASES, &json!({"metadata": {"name": name}, "spec": spec}))
                .await?;
        }
        self.set(&name, Health::Healthy).await
    }

    pub async fn set(&self, node: &str, health: Health) -> Result<()> {
        let mut all = self.health.lock().await;
        all.insert(node.to_owned(), health);
        self.renew(node).await?;
        if health == Health::Silent {
            return Ok(());
        }
        let (status, reason) = if health == Health::Healthy {
            ("True", "KubeletReady")
        } else {
            ("False", "KubeletNotReady")
        };
        let ready = json!({
            "type": "Ready", "status": status, "reason": reason, "message": "simulated kubelet",
            "lastHeartbeatTime": now(), "lastTransitionTime": now(),
        });
        let path = format!("/api/v1/nodes/{node}/status");
        self.api.call(Method::PATCH, &path, &json!({"status": {"conditions": [ready]}})).await?;
        let (pods, _) =
            self.api.list(&format!("{PODS}?fieldSelector=spec.nodeName%3D{node}")).await?;
        pods.into_iter().for_each(|pod| drop(self.work.send(pod)));
        Ok(())
    }

    pub async fn skew_clock(&self, node: &str, hours: i64) {
        self.clocks.lock().await.insert(node.to_owned(), hours);
    }

    async fn renew(&self, node: &str) -> Result<()> {
        let skew = jiff::SignedDuration::from_hours(
            self.clocks.lock().await.get(node).copied().unwrap_or(0),
        );
        let patch = json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now() + skew)}});
        self.api.call(Method::PATCH, &format!("{LEASES}/{node}"), &patch).await.map(drop)
    }

    async fn heartbeat(self) {
        let mut ticks = tokio::time::interval(Duration::from_secs(self.heartbeat_seconds));
        loop {
            ticks.tick().await;
            let all = self.health.lock().await;
            for (node, _) in all.iter().filter(|(_, health)| **health != Health::Silent) {
                // A real kubelet, too, just tries again at its next tick.
                let _ = self.renew(node).await;
            }
        }
    }

    async fn run_pods(self, mut pods: mpsc::UnboundedReceiver<Value>) {
        let mut addresses = FIRST_POD_ADDRESS.to_bits()..;
        while let Some(pod) = pods.recv().await {
            let health = self.health.lock().await.get(text(&pod["spec"]["nodeName"])).copied();
            if health != Some(Health::Healthy) {
                continue;
            }
            let meta = &pod["metadata"];
            let path = format!(
                "/api/v1/namespaces/{}/pods/{}",
                text(&meta["namespace"]),
                text(&meta["name"])
            );
            // A write fails only if the pod has changed or gone, and a change comes round again.
            if !meta["deletionTimestamp"].is_null() {
                let options =
                    json!({"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}});
                let _ = self.api.call(Method::DELETE, &path, &options).await;
            } else if !has_condition(&pod, "Ready", "True") {
                let fresh = || json!(addresses.next().map(Ipv4Addr::from_bits));
                let address = Some(pod["status"]["podIP"].clone())
                    .filter(Value::is_string)
                    .unwrap_or_else(fresh);
                let patch =
                    json!({"metadata": {"uid": meta["uid"]}, "status": running(&pod, &address)});
                let _ = self.api.call(Method::PATCH, &format!("{path}/status"), &patch).await;
            }
        }
    }
}

fn running(pod: &Value, address: &Value) -> Value {
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": now()});
    let container = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "ready": true,
            "started": true, "restartCount": 0, "state": {"running": {"startedAt": now()}},
        })
    };
    json!({
        "phase": "Running",
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": now(),
        "conditions": (["Initialized", "ContainersReady", "Ready"].map(condition)),
        "containerStatuses": items(&pod["spec"]["containers"]).map(container).collect::<Vec<_>>(),
    })
}
