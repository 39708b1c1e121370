//! When a lost node is not to be powered off.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use nodeloss_model::{Cluster, Component, Node, Ready, Settings, Span, Text, Time, Zone};

use super::{Heartbeat, Heartbeats, Mark, Progress, Stage};
use crate::control_plane::{etcd_hosts, quorum};
use crate::{Pace, ZoneHealth};

/// The limits on a controller's fencing.
#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    /// Counted from when a node is marked Unknown.
    pub after: Span,
    pub most_down_percent: u32,
    /// Nodes count from the first attempt until they are unfenced.
    pub most_fenced: usize,
    /// Where the controller runs.
    pub own_node: Option<Text>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Objection {
    Held,
    OwnNode,
    ZoneHalted,
    TooManyDown {
        down: usize,
        nodes: usize,
    },
    TooManyFenced {
        fenced: usize,
    },
    /// `left` members would be sure to remain.
    Quorum {
        left: usize,
        members: usize,
    },
}

impl Objection {
    pub fn for_quorum(left: usize, members: usize) -> Option<Self> {
        (left < quorum(members)).then_some(Self::Quorum { left, members })
    }
}

/// A clause about the node.
impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => write!(f, "it is under a hold"),
            Self::OwnNode => write!(f, "the controller itself runs there"),
            Self::ZoneHalted => {
                write!(f, "so many nodes are down that evictions in its zone are halted")
            }
            Self::TooManyDown { down, nodes } => {
                write!(f, "{down} of {nodes} nodes are down, which is over max-down")
            }
            Self::TooManyFenced { fenced } => {
                write!(f, "max-fenced is reached, with {fenced} yet to be unfenced")
            }
            Self::Quorum { left, members } => {
                write!(
                    f,
                    "etcd may lose its quorum ({left} of {members} members are certain to stay up)"
                )
            }
        }
    }
}

impl Policy {
    /// With the default limits.
    pub fn after(after: Span) -> Self {
        Self { after, most_down_percent: 40, most_fenced: 1, own_node: None }
    }

    /// Whether it is time to fence the node, or to take up a fence that another leader began.
    pub fn is_due(
        &self,
        now: Time,
        heartbeat: &Heartbeat,
        progress: Option<&Progress>,
        settings: &Settings,
    ) -> bool {
        let has_waited = progress.is_some_and(|progress| progress.renewed == heartbeat.renewed());
        progress.is_none_or(Progress::is_resumable)
            && heartbeat.is_silent(now, settings)
            && heartbeat.lost_since.is_some_and(|since| has_waited || now - since >= self.after)
    }

    /// The limits that rest on numbers alone. `fenced` leaves out the node in question.
    pub fn limit(&self, down: usize, nodes: usize, fenced: usize) -> Option<Objection> {
        if down * 100 > nodes * self.most_down_percent as usize {
            return Some(Objection::TooManyDown { down, nodes });
        }
        (fenced >= self.most_fenced).then_some(Objection::TooManyFenced { fenced })
    }

    pub fn objection(
        &self,
        node: &str,
        is_held: bool,
        cluster_view: &ClusterView,
    ) -> Option<Objection> {
        // One of the two may be a short host name.
        let is_within = |long: &str, short: &str| {
            long.strip_prefix(short).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let is_own = self
            .own_node
            .as_ref()
            .is_some_and(|host| is_within(host, node) || is_within(node, host));
        let fenced = cluster_view.fenced.len() - usize::from(cluster_view.fenced.contains(node));
        let plain = [
            (is_held, Objection::Held),
            (is_own, Objection::OwnNode),
            (cluster_view.halted.contains(node), Objection::ZoneHalted),
        ];
        (plain.into_iter().find_map(|(holds, objection)| holds.then_some(objection)))
            .or_else(|| self.limit(cluster_view.down, cluster_view.nodes, fenced))
            .or_else(|| cluster_view.quorum_objection(node))
    }
}

/// The state of all nodes. One that is silent counts as down before it is marked Unknown.
#[derive(Debug, Clone, Default)]
pub struct ClusterView {
    nodes: usize,
    down: usize,
    /// The nodes of zones that taint nobody.
    halted: BTreeSet<Text>,
    fenced: BTreeSet<Text>,
    /// Each reading of who etcd's members are, with whether each is surely running.
    etcd: Vec<BTreeMap<Text, bool>>,
    /// Each of them has been watched for long enough to tell whether it is silent.
    is_settled: bool,
}

impl ClusterView {
    /// `cluster` needs its nodes, and the control plane's pods.
    pub fn new<'a>(
        now: Time,
        cluster: &Cluster,
        settings: &Settings,
        heartbeats: &Heartbeats,
        stored: impl IntoIterator<Item = (&'a Text, &'a Progress)>,
    ) -> Self {
        let fenced: Vec<_> =
            stored.into_iter().filter(|(_, progress)| progress.stage != Stage::Returning).collect();
        // With no controller to forget it, a fence that was undone by other means stays stored.
        let is_out = |node: &Node| {
            let heartbeat = heartbeats.get(&node.name);
            let is_spent = |progress: &Progress| {
                heartbeat
                    .is_some_and(|heartbeat| progress.is_spent(now, &heartbeat, Mark::of(node)))
            };
            fenced.iter().any(|(name, progress)| **name == node.name && !is_spent(progress))
                || heartbeat.is_some_and(|heartbeat| heartbeat.is_silent(now, settings))
        };
        let is_unready = |node: &Node| node.ready != Some(Ready::True);
        let is_down = |node: &Node| is_unready(node) || is_out(node);
        // A zone that is wholly down is not halted, so counting the silent could lift a halt too.
        let zones = &halted_zones(cluster, settings, is_unready)
            | &halted_zones(cluster, settings, is_down);
        let halted = cluster.nodes.iter().filter(|node| zones.contains(&node.zone()));
        let is_etcd = |name| {
            cluster.control_plane.get(name).is_some_and(|pod| pod.component == Component::Etcd)
        };
        let unready_members: BTreeSet<&Text> = (cluster.pods.iter())
            .filter(|pod| !pod.ready && is_etcd(&pod.name))
            .filter_map(|pod| pod.node.as_ref())
            .collect();
        // A node that is only NotReady still runs its static pods.
        let member = |position: &usize| {
            let node = &cluster.nodes[*position];
            let is_reporting = matches!(node.ready, Some(Ready::True | Ready::False));
            (
                node.name.clone(),
                is_reporting && !is_out(node) && !unready_members.contains(&node.name),
            )
        };
        let readings = etcd_hosts(cluster, settings.provider);
        let is_settled = |position: &usize| {
            let heartbeat = heartbeats.get(&cluster.nodes[*position].name);
            heartbeat.is_some_and(|heartbeat| heartbeat.is_settled(now, settings))
        };
        Self {
            nodes: cluster.nodes.len(),
            down: cluster.nodes.iter().filter(|node| is_down(node)).count(),
            halted: halted.map(|node| node.name.clone()).collect(),
            etcd: readings.iter().map(|hosts| hosts.nodes.iter().map(member).collect()).collect(),
            is_settled: readings.iter().flat_map(|hosts| &hosts.nodes).all(is_settled),
            fenced: fenced.iter().map(|(name, _)| (*name).clone()).collect(),
        }
    }

    /// Whether the node is an etcd member, and another may have fallen silent unnoticed.
    pub fn must_watch_etcd_longer(&self, node: &str) -> bool {
        !self.is_settled && self.etcd.iter().any(|members| members.contains_key(node))
    }

    /// A lost kubelet does not show that its etcd member is lost too: it may be what keeps the quorum.
    pub fn quorum_objection(&self, node: &str) -> Option<Objection> {
        self.etcd.iter().filter(|members| members.contains_key(node)).find_map(|all| {
            let left = all.iter().filter(|(name, is_up)| **is_up && ***name != *node).count();
            Objection::for_quorum(left, all.len())
        })
    }
}

fn halted_zones(
    cluster: &Cluster,
    settings: &Settings,
    is_down: impl Fn(&Node) -> bool,
) -> BTreeSet<Zone> {
    let mut zones = BTreeMap::<Zone, ZoneHealth>::new();
    for node in &cluster.nodes {
        let health = zones.entry(node.zone()).or_default();
        if !node.excluded_from_zone_health() {
            health.nodes += 1;
            health.not_ready += usize::from(is_down(node));
        }
    }
    let all: Vec<ZoneHealth> = zones.values().copied().collect();
    zones.retain(|_, health| Pace::among(&all, *health, settings).rate(settings) == 0.0);
    zones.into_keys().collect()
}
