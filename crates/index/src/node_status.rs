//! When a cluster was dumped, and how each node stood then.

use nodeloss_engine::{Fault, heartbeat, rescue};
use nodeloss_model::{Cluster, Effect, NODE_LEASES, NodeId, OUT_OF_SERVICE, Ready, Span, Time};

use crate::{Index, Kubelet, NodeState};

/// An API server renews its own Lease this often.
const API_SERVER_RENEWAL: Span = Span::secs(10);

/// When the cluster was dumped: the time of its newest heartbeat or event.
pub fn dump_time(cluster: &Cluster) -> Option<Time> {
    let newest_lease = |wanted: &dyn Fn(&nodeloss_model::Name) -> bool| {
        cluster.leases.iter().filter(|(name, _)| wanted(name)).filter_map(|(_, l)| l.renewed).max()
    };
    let from_nodes = newest_lease(&|name| &*name.namespace == NODE_LEASES);
    let from_server = newest_lease(&|name| {
        &*name.namespace == "kube-system" && name.name.starts_with("apiserver-")
    });
    if let Some(server) = from_server {
        // One node with a fast clock would otherwise make all the others look silent.
        return Some(from_nodes.unwrap_or(server).clamp(server, server + API_SERVER_RENEWAL));
    }
    from_nodes.or_else(|| {
        let nodes = cluster.nodes.iter().flat_map(|node| {
            node.taints
                .iter()
                .map(|(_, added)| *added)
                .chain([node.status_posted, node.ready_changed])
        });
        let pods = cluster.pods.iter().map(|pod| pod.ready_changed);
        nodes.chain(pods).chain([cluster.newest_event]).flatten().max()
    })
}

/// A node at time zero. Its times are in the past.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct InitialNodeState {
    /// How it stands.
    pub state: NodeState,
    /// When it got each NoExecute taint that it has, in the order of [`Fault::ALL`].
    pub tainted: [Option<Time>; 2],
    /// Its last heartbeat, if it has fallen silent and is not yet marked Unknown.
    pub last_heard: Option<Time>,
    /// Known only while it has never posted its status.
    pub created: Option<Time>,
    /// When the hold that stops its pods' deletion ends.
    pub held_until: Option<Time>,
}

impl InitialNodeState {
    /// As the dump shows it.
    pub fn of(index: &Index<'_>, id: NodeId) -> Self {
        let (node, settings) = (index.node(id), index.settings);
        let no_execute = |key: &str| {
            node.taints
                .iter()
                .find(|(taint, _)| &*taint.key == key && taint.effect == Effect::NoExecute)
        };
        let tainted = Fault::ALL.map(|fault| {
            no_execute(fault.key()).map(|(_, added)| index.past(*added).unwrap_or(Time(-1)))
        });
        // A node that lacks the condition long after its creation was trimmed from the dump.
        let created = index.past(node.created).filter(|_| node.ready.is_none());
        let created = created.filter(|at| Time::ZERO - *at <= settings.startup_grace);
        let created = created.filter(|_| !index.cluster.leases.is_empty());
        let ready = node.ready.or(created.is_none().then_some(Ready::True));
        let last_heard = match Heartbeat::of(index, id) {
            Heartbeat::Overdue(at) if ready != Some(Ready::Unknown) => Some(at),
            _ => None,
        };
        let never_heard = ready.is_none() && index.cluster.node_lease(node).is_none();
        let kubelet = match ready {
            _ if last_heard.is_some() || never_heard => Kubelet::Silent,
            Some(Ready::Unknown) => Kubelet::Silent,
            Some(Ready::True) => Kubelet::Healthy,
            Some(Ready::False) | None => Kubelet::NotReady,
        };
        let held_until = index.hold_on_deletions(id).and_then(|until| index.future(until));
        let state = NodeState {
            held: held_until.is_some(),
            kubelet,
            ready,
            tainted: tainted.map(|at| at.is_some()),
            out_of_service: node.taints.iter().any(|(taint, _)| &*taint.key == OUT_OF_SERVICE),
            fenced: no_execute(OUT_OF_SERVICE).is_some(),
            has_nodeloss_taint: false,
            is_rescued: node.taints.iter().any(|(taint, _)| &*taint.key == rescue::TAINT_KEY),
            cordoned: false,
            deleted: false,
        };
        Self { state, tainted, last_heard, created, held_until }
    }

    /// Whether something is under way on it that no scenario started.
    pub fn is_failing(&self) -> bool {
        self.state.kubelet != Kubelet::Healthy || self.state.tainted.contains(&true)
    }
}

/// What a node's Lease says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Heartbeat {
    /// It is being renewed, or the input has none.
    Lately,
    /// It has missed two heartbeats since then.
    Overdue(Time),
    /// So long ago that the node should have been marked Unknown.
    LongAgo,
}

impl Heartbeat {
    /// As of the dump's time.
    pub fn of(index: &Index<'_>, id: NodeId) -> Self {
        let settings = index.settings;
        let lease = index.cluster.node_lease(index.node(id));
        let Some(renewed) = index.past(lease.and_then(|lease| lease.renewed)) else {
            return Self::Lately;
        };
        let duration = lease.and_then(|lease| lease.duration);
        let interval = duration.map_or(settings.heartbeat_interval, heartbeat::renewal_interval);
        match Time::ZERO - renewed {
            _ if !heartbeat::is_silent(Time::ZERO, renewed, interval) => Self::Lately,
            age if age <= settings.grace + settings.monitor_period * 2 => Self::Overdue(renewed),
            _ => Self::LongAgo,
        }
    }
}
