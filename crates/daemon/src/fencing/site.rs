//! One node that is being fenced or unfenced, and how it is read. Nothing here uses a cache.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nodeloss_engine::fencing::{Mark, Pulse, Pulses, Sight};
use nodeloss_input::ETCD_NAMESPACES;
use nodeloss_input::fence_config::Method;
use nodeloss_input::holds::{self, Holds};
use nodeloss_input::stored::{Identity, StoredLease, StoredList, StoredNode, StoredPod};
use nodeloss_live::Target;
use nodeloss_model::{Cluster, Settings, Time};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Switch;
use super::records::Records;
use crate::api::{Api, Failure, NODE_LEASES, NODES, OWN_LEASES, Request};
use crate::clock::Clock;

const READ_RETRIES: usize = 2;

/// What all of a process's fences share.
pub(super) struct Base {
    pub target: Target,
    pub api: Api,
    pub clock: Clock,
    pub settings: Settings,
    pub switch: Switch,
    pub pulses: Mutex<Pulses>,
    /// A controller's. An operator needs none.
    pub mandate: Option<watch::Receiver<Option<Instant>>>,
    /// Takes the node's name, and a line of progress.
    pub tell: fn(&str, &str),
}

pub(super) struct Site {
    pub base: Arc<Base>,
    pub node: Identity,
    pub methods: Vec<Method>,
}

pub(super) struct Look {
    pub at: Time,
    pub node: StoredNode,
    pub records: Records,
    pulse: Pulse,
    is_held: bool,
}

impl Base {
    pub fn pulses(&self) -> MutexGuard<'_, Pulses> {
        self.pulses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn may_act(&self) -> bool {
        let lasts = |own: &watch::Receiver<Option<Instant>>| {
            own.borrow().is_some_and(|until| Instant::now() < until)
        };
        self.mandate.as_ref().is_none_or(lasts)
    }

    pub fn require_mandate(&self) -> Result<(), Failure> {
        self.may_act().then_some(()).ok_or_else(|| Failure::other("no longer the leader"))
    }

    pub async fn holds(&self) -> Result<(Holds, Option<StoredLease>), Failure> {
        let lease = self.api.find(format!("{OWN_LEASES}/{}", holds::LEASE)).await?;
        let holds = lease.as_ref().map_or_else(|| Ok(Holds::default()), Holds::of);
        Ok((holds.map_err(Failure::other)?, lease))
    }

    pub fn feel_pulses(&self, cluster: &Cluster) {
        let (now, mut pulses) = (self.clock.now(), self.pulses());
        for node in &cluster.nodes {
            pulses.handle_node(now, node);
            pulses.handle_lease(
                now,
                &node.name,
                cluster.node_lease(node).and_then(|own| own.renewed),
            );
        }
    }
}

impl Site {
    /// Every node, and the pods of each namespace that may have this node's fellow etcd members.
    pub async fn survey(&self) -> Result<Cluster, Failure> {
        // A kubelet names a static pod after its node.
        let (pods, suffix) = (self.pods().await?, format!("-{}", self.name()));
        let names = pods.iter().map(|pod| &pod.identity.name);
        let namespaces = names.filter(|pod| pod.name.ends_with(&suffix)).map(|pod| &*pod.namespace);
        let paths: BTreeSet<String> = namespaces
            .chain(ETCD_NAMESPACES)
            .map(|name| format!("/api/v1/namespaces/{name}"))
            .collect();
        // A controller watches these.
        let (reads_leases, target) = (self.base.mandate.is_none(), self.base.target.clone());
        let read =
            tokio::task::spawn_blocking(move || {
                let mut kinds = vec![("/api/v1", "nodes")];
                kinds.extend(paths.iter().map(|path| (path.as_str(), "pods")));
                kinds.extend(reads_leases.then_some((
                    "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease",
                    "leases",
                )));
                nodeloss_live::read_only(&target, &kinds, None)
            });
        let cluster = read.await.map_err(Failure::other)?.map_err(Failure::other)?;
        if let Some(kind) = cluster.forbidden.first() {
            return Err(Failure::other(format!("not allowed to list {kind}")));
        }
        if reads_leases {
            self.base.feel_pulses(&cluster);
        }
        Ok(cluster)
    }

    pub fn name(&self) -> &str {
        &self.node.name.name
    }

    pub fn tell(&self, text: &str) {
        (self.base.tell)(self.name(), text);
    }

    pub async fn look(&self) -> Result<Look, Failure> {
        for _ in 0..READ_RETRIES {
            match self.look_once().await {
                Ok(look) => return Ok(look),
                Err(_) => sleep(Duration::from_millis(500)).await,
            }
        }
        self.look_once().await
    }

    async fn look_once(&self) -> Result<Look, Failure> {
        let (Base { api, clock, .. }, name) = (&*self.base, &self.node.name.name);
        let at = clock.now();
        let is_held = async {
            match self.base.mandate {
                Some(_) => Ok(self.base.holds().await?.0.until(at, &self.node).is_some()),
                None => Ok(false),
            }
        };
        let (records, is_held, node, lease) = tokio::try_join!(
            Records::read(api),
            is_held,
            api.find::<StoredNode>(format!("{NODES}/{name}")),
            api.find::<StoredLease>(format!("{NODE_LEASES}/{name}")),
        )?;
        let node = node.filter(|own| own.identity.uid == self.node.uid);
        let node = node.ok_or_else(|| Failure::other("its Node has been deleted"))?;
        let (now, mut pulses) = (clock.now(), self.base.pulses());
        pulses.handle_contact(now, at);
        pulses.handle_node(now, &node.node);
        let pulse = pulses.handle_lease(now, name, lease.and_then(|own| own.renewed));
        Ok(Look { at, node, records, pulse, is_held })
    }

    pub async fn pods(&self) -> Result<Vec<StoredPod>, Failure> {
        let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", self.name());
        let StoredList::<StoredPod>(mut pods) = self.base.api.fetch(Request::get(path)).await?;
        pods.retain(|pod| *pod.node == *self.name());
        Ok(pods)
    }
}

impl Look {
    pub fn sight(&self) -> Sight<'_> {
        Sight {
            at: self.at,
            name: &self.node.node.name,
            pulse: self.pulse,
            mark: Mark::of(&self.node.node),
            taints: &self.node.node.taints,
            progress: self.records.of(&self.node.identity),
            is_held: self.is_held,
            survey: None,
            said_on: &[],
            pods: None,
        }
    }
}
