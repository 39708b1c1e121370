//! One node that is being fenced or unfenced, and how it is read. Nothing here uses a cache.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::StatusCode;
use nodeloss_client::Target;
use nodeloss_client::election::Leadership;
use nodeloss_engine::fencing::{Heartbeat, Heartbeats, Mark, NodeView};
use nodeloss_engine::rescue::Reports;
use nodeloss_input::fence_config::Method;
use nodeloss_input::holds::{self, Holds};
use nodeloss_input::stored::{Identity, StoredLease, StoredList, StoredNode, StoredPod};
use nodeloss_input::{ETCD_NAMESPACES, witnesses};
use nodeloss_model::{Cluster, Settings, Time, WITNESS_LEASE, WitnessReport};
use tokio::time::sleep;

use super::records::Records;
use nodeloss_client::api::{Api, Failure, NODE_LEASES, NODES, Request, SYSTEM_LEASES};
use nodeloss_client::clock::Clock;

const READ_RETRIES: usize = 2;

/// What all of a process's fences share.
pub(crate) struct Base {
    pub target: Target,
    pub api: Api,
    pub clock: Clock,
    pub settings: Settings,
    pub heartbeats: Mutex<Heartbeats>,
    pub reports: Mutex<Reports>,
    pub leadership: Leadership,
    /// A controller watches every node's Lease and obeys holds. An operator's command does neither.
    pub is_controller: bool,
    /// Takes the node's name, and a line of progress.
    pub tell: fn(&str, &str),
}

/// The node to fence, with its methods.
pub(crate) struct FenceTarget {
    pub base: Arc<Base>,
    pub node: Identity,
    pub methods: Vec<Method>,
}

/// What one round of requests showed about the node.
pub(crate) struct Reading {
    pub at: Time,
    pub node: StoredNode,
    pub records: Records,
    heartbeat: Heartbeat,
    is_held: bool,
    answered_after: Option<Time>,
}

impl Base {
    pub fn heartbeats(&self) -> MutexGuard<'_, Heartbeats> {
        self.heartbeats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn holds(&self) -> Result<(Holds, Option<StoredLease>), Failure> {
        let lease = self.api.find(format!("{SYSTEM_LEASES}/{}", holds::LEASE)).await?;
        let holds = lease.as_ref().map_or_else(|| Ok(Holds::default()), Holds::of);
        Ok((holds.map_err(Failure::other)?, lease))
    }

    /// A role from before there were witnesses may not read them, and fences as it always did.
    async fn witness_reports(&self) -> Result<Vec<WitnessReport>, Failure> {
        match self.api.find::<StoredLease>(format!("{SYSTEM_LEASES}/{WITNESS_LEASE}")).await {
            Err(Failure::Other { status: Some(StatusCode::FORBIDDEN), .. }) => Ok(Vec::new()),
            found => Ok(found?.map(|it| witnesses::read(&it.annotations)).unwrap_or_default()),
        }
    }

    pub fn record_heartbeats(&self, cluster: &Cluster) {
        let (now, mut heartbeats) = (self.clock.now(), self.heartbeats());
        for node in &cluster.nodes {
            heartbeats.handle_node(now, node);
            heartbeats.handle_lease(
                now,
                &node.name,
                cluster.node_lease(node).and_then(|lease| lease.renewed),
            );
        }
    }
}

impl FenceTarget {
    /// Every node, and the pods of each namespace that may have this node's fellow etcd members.
    pub async fn read_cluster(&self) -> Result<Cluster, Failure> {
        // A kubelet names a static pod after its node.
        let (pods, suffix) = (self.pods().await?, format!("-{}", self.name()));
        let names = pods.iter().map(|pod| &pod.identity.name);
        let namespaces = names.filter(|pod| pod.name.ends_with(&suffix)).map(|pod| &*pod.namespace);
        let paths: BTreeSet<String> = namespaces
            .chain(ETCD_NAMESPACES)
            .map(|name| format!("/api/v1/namespaces/{name}"))
            .collect();
        // A controller watches these.
        let (reads_leases, target) = (!self.base.is_controller, self.base.target.clone());
        let read =
            tokio::task::spawn_blocking(move || {
                let mut kinds = vec![("/api/v1", "nodes")];
                kinds.extend(paths.iter().map(|path| (path.as_str(), "pods")));
                kinds.extend(reads_leases.then_some((
                    "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease",
                    "leases",
                )));
                nodeloss_client::read_only(&target, &kinds, None)
            });
        let cluster = read.await.map_err(Failure::other)?.map_err(Failure::other)?;
        if let Some(kind) = cluster.forbidden.first() {
            return Err(Failure::other(format!("not allowed to list {kind}")));
        }
        if reads_leases {
            self.base.record_heartbeats(&cluster);
        }
        Ok(cluster)
    }

    pub fn name(&self) -> &str {
        &self.node.name.name
    }

    pub fn tell(&self, text: &str) {
        (self.base.tell)(self.name(), text);
    }

    pub async fn read(&self) -> Result<Reading, Failure> {
        for _ in 0..READ_RETRIES {
            match self.read_once().await {
                Ok(reading) => return Ok(reading),
                Err(_) => sleep(Duration::from_millis(500)).await,
            }
        }
        self.read_once().await
    }

    async fn read_once(&self) -> Result<Reading, Failure> {
        let (Base { api, clock, .. }, name) = (&*self.base, &self.node.name.name);
        let at = clock.now();
        let is_held = async {
            Ok(self.base.is_controller
                && self.base.holds().await?.0.until(at, &self.node).is_some())
        };
        let (records, is_held, reports, node, lease) = tokio::try_join!(
            Records::read(api),
            is_held,
            self.base.witness_reports(),
            api.find::<StoredNode>(format!("{NODES}/{name}")),
            api.find::<StoredLease>(format!("{NODE_LEASES}/{name}")),
        )?;
        let node = node.filter(|stored| stored.identity.uid == self.node.uid);
        let node = node.ok_or_else(|| Failure::other("its Node has been deleted"))?;
        let (now, mut heartbeats) = (clock.now(), self.base.heartbeats());
        heartbeats.handle_contact(now, at);
        heartbeats.handle_node(now, &node.node);
        let heartbeat = heartbeats.handle_lease(now, name, lease.and_then(|lease| lease.renewed));
        let mut known = self.base.reports.lock().unwrap_or_else(PoisonError::into_inner);
        known.handle_read(now, at, reports);
        let answered_after = known.answered_after(now, &self.node.uid, heartbeat.renewed());
        Ok(Reading { at, node, records, heartbeat, is_held, answered_after })
    }

    pub async fn pods(&self) -> Result<Vec<StoredPod>, Failure> {
        let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", self.name());
        let StoredList::<StoredPod>(mut pods) = self.base.api.fetch(Request::get(path)).await?;
        pods.retain(|pod| *pod.node == *self.name());
        Ok(pods)
    }
}

impl Reading {
    pub fn view(&self) -> NodeView<'_> {
        NodeView {
            at: self.at,
            name: &self.node.node.name,
            heartbeat: self.heartbeat,
            mark: Mark::of(&self.node.node),
            taints: &self.node.node.taints,
            progress: self.records.of(&self.node.identity),
            is_held: self.is_held,
            answered_after: self.answered_after,
            cluster_view: None,
            said_on: &[],
            pods: None,
        }
    }
}
