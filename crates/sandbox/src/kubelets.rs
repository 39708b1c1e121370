//! Stand-in kubelets: they heartbeat, report pods Running and confirm deletions.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};

use crate::api::{Api, items, text};
use crate::machines::Machines;
use crate::{Result, has_condition, volumes};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const PODS: &str = "/api/v1/pods";
/// A range that is set aside for benchmarks. Nothing is ever sent to it.
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Healthy,
    Sick,
    Renewing,
    Silent,
}

#[derive(Clone)]
pub(crate) struct Kubelets {
    api: Api,
    /// Held during a renewal, so that none slips in after a silence.
    health: Arc<Mutex<BTreeMap<String, Health>>>,
    /// Hours by which some nodes' clocks are wrong.
    clocks: Arc<Mutex<BTreeMap<String, i64>>>,
    pub machines: Arc<Mutex<Machines>>,
    /// Each pod, and whether its object is gone.
    work: mpsc::UnboundedSender<(Value, bool)>,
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
        volumes::start_attacher(api.clone()).await?;
        let kubelets = Self {
            api: api.clone(),
            health: Arc::default(),
            clocks: Arc::default(),
            machines: Arc::default(),
            work: work.clone(),
            heartbeat_seconds,
            version,
        };
        tokio::spawn(api.watch(PODS, pods_version, move |pod, deleted| {
            let _ = work.send((pod.clone(), deleted));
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
        if matches!(health, Health::Silent | Health::Renewing) {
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
        if health == Health::Healthy {
            self.machines.lock().await.keep_only(node, &pods);
            self.report_volumes(node).await;
        }
        pods.into_iter().for_each(|pod| drop(self.work.send((pod, false))));
        Ok(())
    }

    async fn report_volumes(&self, node: &str) {
        let patch =
            json!({"status": {"volumesInUse": self.machines.lock().await.volumes_in_use(node)}});
        // The Node may have been deleted.
        let _ = self.api.call(Method::PATCH, &format!("/api/v1/nodes/{node}/status"), &patch).await;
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
        let mut off = BTreeSet::new();
        loop {
            ticks.tick().await;
            let nodes = Vec::from_iter(self.health.lock().await.keys().cloned());
            for node in nodes {
                // For one node at a time, or a round that outlasts its tick would starve the pods.
                let mut all = self.health.lock().await;
                if self.machines.lock().await.is_off(&node) {
                    self.machines.lock().await.keep_only(&node, &[]);
                    all.insert(node.clone(), Health::Silent);
                    off.insert(node);
                } else if off.remove(&node) {
                    drop(all);
                    let _ = self.set(&node, Health::Healthy).await;
                } else if all[&node] != Health::Silent {
                    // A real kubelet, too, just tries again at its next tick.
                    let _ = self.renew(&node).await;
                }
            }
        }
    }

    async fn look_again(self, pod: String) {
        tokio::time::sleep(Duration::from_millis(300)).await;
        if let Ok(pod) = self.api.get(&pod).await {
            let _ = self.work.send((pod, false));
        }
    }

    async fn run_pods(self, mut pods: mpsc::UnboundedReceiver<(Value, bool)>) {
        let mut addresses = FIRST_POD_ADDRESS.to_bits()..;
        while let Some((pod, is_gone)) = pods.recv().await {
            self.machines.lock().await.note(&pod);
            let node = text(&pod["spec"]["nodeName"]);
            let health = self.health.lock().await.get(node).copied();
            if health != Some(Health::Healthy) || self.machines.lock().await.is_off(node) {
                continue;
            }
            let meta = &pod["metadata"];
            let path = format!(
                "/api/v1/namespaces/{}/pods/{}",
                text(&meta["namespace"]),
                text(&meta["name"])
            );
            // A write fails only if the pod has changed or gone, and a change comes round again.
            if is_gone || !meta["deletionTimestamp"].is_null() {
                let had_volumes = self.machines.lock().await.stop(&pod);
                if had_volumes {
                    self.report_volumes(node).await;
                }
                if is_gone {
                    continue;
                }
                let options =
                    json!({"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}});
                let _ = self.api.call(Method::DELETE, &path, &options).await;
            } else if !has_condition(&pod, "Ready", "True") {
                let Some(volumes) = volumes::attached(&self.api, &pod).await else {
                    tokio::spawn(self.clone().look_again(path));
                    continue;
                };
                let has_volumes = !volumes.is_empty();
                self.machines.lock().await.start(&pod, volumes);
                if has_volumes {
                    self.report_volumes(node).await;
                }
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
