//! Where a replacement fits: the default scheduler's filters.

mod habits;
mod layout;
mod peers;
mod refusal;
mod rivals;
mod room;
mod scores;
mod seating;
mod volumes;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use nodeloss_engine::{Fault, first_match};
use nodeloss_model::{Effect, HostPort, OUT_OF_SERVICE, Taint, Text, UNSCHEDULABLE};
use rustc_hash::FxHashMap;

use crate::index::{Index, NodeId, PodId};
use crate::node_state::{NodeState, condition_taint};
pub(crate) use habits::{DomainRule, Habits};
pub(crate) use layout::Layout;
use peers::{PeerCounts, PeerIndex, Peers};
pub(crate) use refusal::{Refusal, Unplaced};
pub(crate) use rivals::{Rivals, Scale};
pub(crate) use room::Room;
use room::Rooms;
pub(crate) use seating::Seating;
pub use volumes::{Attachment, attachment};

/// The cluster at one instant, as its differences from the index.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    pub layout: &'a Layout,
    /// `None` for a node that is as it was.
    pub node_state: &'a dyn Fn(NodeId) -> Option<NodeState>,
}

pub(crate) struct Placer<'a> {
    index: &'a Index<'a>,
    peer_index: PeerIndex<'a>,
    likenesses: Vec<Likeness>,
    /// By likeness.
    peers: Vec<OnceLock<Box<Peers>>>,
    rooms: Rooms,
    pub scale: Scale,
    lowest_priority: i32,
}

/// Equal for pods that the scheduler cannot tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Likeness(usize);

impl<'a> Placer<'a> {
    pub fn new(index: &'a Index<'a>) -> Self {
        let priorities = index.cluster.pods.iter().map(|pod| pod.spec.priority);
        let lowest_priority = priorities.min().unwrap_or(0);
        let (mut likenesses, mut known) = (Vec::<Likeness>::new(), FxHashMap::default());
        for (id, pod) in index.cluster.pods.iter().enumerate() {
            let repeats =
                id > 0 && index.are_alike(id - 1, id) && index.pod(id - 1).labels.is(&pod.labels);
            let next = Likeness(known.len());
            likenesses.push(match repeats {
                true => likenesses[id - 1],
                false => {
                    let spec = std::sync::Arc::as_ptr(&index.replacement(id).spec).addr();
                    *known.entry((index.controller_id(id), spec, &pod.labels)).or_insert(next)
                }
            });
        }
        Self {
            index,
            peer_index: PeerIndex::new(index),
            likenesses,
            peers: (0..known.len()).map(|_| OnceLock::new()).collect(),
            rooms: Rooms::default(),
            scale: Scale::new(index),
            lowest_priority,
        }
    }

    pub fn likeness(&self, pod: PodId) -> Likeness {
        self.likenesses[pod]
    }

    /// The pods whose whereabouts decide where a copy of `pod` may go, room apart.
    pub fn related(&self, pod: PodId) -> Vec<PodId> {
        self.peers(pod).pods().collect()
    }

    /// Whether the pod could be placed on a node that is not Ready.
    pub fn tolerates_unready(&self, pod: PodId) -> bool {
        let mut taints = Fault::ALL.into_iter().filter_map(|fault| condition_taint(fault.key()));
        taints.any(|taint| first_match(&self.index.replacement(pod).tolerations, taint).is_some())
    }

    /// Sets out to place a copy of `pod`.
    pub fn attempt<'b>(&'b self, pod: PodId, moment: Moment<'b>) -> Attempt<'b> {
        let applicant = Applicant { index: self.index, pod, moment };
        let peers = self.peers(pod);
        let counts = peers.count(&applicant);
        Attempt { applicant, peers, counts, lowest_priority: self.lowest_priority }
    }

    fn peers(&self, pod: PodId) -> &Peers {
        self.peers[self.likeness(pod).0].get_or_init(|| Box::new(self.peer_index.peers(pod)))
    }
}

/// Why no node takes each of these pods, as the cluster stands. `None` where one would.
pub fn why_pending(index: &Index<'_>, pods: &[PodId]) -> Vec<Option<String>> {
    let (placer, layout) = (Placer::new(index), Layout::default());
    let why = |pod: &PodId| {
        let attempt = placer.attempt(*pod, Moment { layout: &layout, node_state: &|_| None });
        let nodes = 0..index.cluster.nodes.len();
        let fits = nodes.clone().any(|node| attempt.check(node).is_ok());
        (!fits).then(|| attempt.explain(nodes).to_string())
    };
    pods.iter().map(why).collect()
}

/// The checks that depend on the node alone.
struct Applicant<'a> {
    index: &'a Index<'a>,
    pod: PodId,
    moment: Moment<'a>,
}

impl Applicant<'_> {
    fn exists(&self, node: NodeId) -> bool {
        (self.moment.node_state)(node).is_none_or(|state| !state.deleted)
    }

    fn selects(&self, node: NodeId) -> bool {
        let (spec, node) = (&self.index.replacement(self.pod).spec, self.index.node(node));
        spec.node_selector.matches(&node.labels)
            && spec.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }

    /// The gate is off by default in 1.35, where a node that declares anything shows that it is on.
    fn missing_feature(&self, node: NodeId) -> Option<&'static str> {
        let (index, declared) = (self.index, &self.index.node(node).declared_features);
        let mut needed = index.replacement(self.pod).spec.node_features.iter().copied();
        needed.find(|name| !declared.iter().any(|it| &**it == *name)).filter(|_| {
            index.settings.version.release().checks_declared_features
                || index.cluster.nodes.iter().any(|node| !node.declared_features.is_empty())
        })
    }

    /// What the node would have left of each resource that the pod asks for.
    fn slack(&self, node: NodeId) -> impl Iterator<Item = (&Text, i64)> {
        let Applicant { index, pod, moment } = *self;
        let offered = &index.node(node).allocatable;
        // A node that states no capacity at all cannot be judged, and a note says so.
        let requests = index.replacement(pod).spec.requests.iter().filter(|_| !offered.is_empty());
        requests.filter(|(_, wanted)| *wanted > 0).map(move |(resource, wanted)| {
            let taken = moment.layout.requested(index, node, resource);
            (resource, offered.get(resource).saturating_sub(taken).saturating_sub(wanted))
        })
    }

    /// To the scheduler a toleration with seconds is a toleration.
    fn untolerated_taint(&self, id: NodeId) -> Option<&Taint> {
        let (node, tolerations) =
            (self.index.node(id), &self.index.replacement(self.pod).tolerations);
        let repels = |taint: &&Taint| {
            taint.effect != Effect::PreferNoSchedule && first_match(tolerations, taint).is_none()
        };
        match (self.moment.node_state)(id) {
            Some(state) => state.taints(node).find(repels),
            None => {
                let cordon = if node.cordoned { condition_taint(UNSCHEDULABLE) } else { None };
                node.taints.iter().map(|(taint, _)| taint).chain(cordon).find(repels)
            }
        }
    }
}

pub(crate) struct Attempt<'a> {
    applicant: Applicant<'a>,
    peers: &'a Peers,
    counts: PeerCounts,
    lowest_priority: i32,
}

impl Attempt<'_> {
    pub fn check(&self, node: NodeId) -> Result<(), Refusal> {
        let Applicant { index, pod, .. } = self.applicant;
        if !self.applicant.exists(node) {
            return Err(Refusal::Lost);
        }
        if let Some(taint) = self.applicant.untolerated_taint(node) {
            return Err(match &*taint.key {
                UNSCHEDULABLE => Refusal::Cordoned,
                key if key == OUT_OF_SERVICE || Fault::from_key(key).is_some() => Refusal::Lost,
                _ => Refusal::Taint(taint.key.clone()),
            });
        }
        if !self.applicant.selects(node) {
            return Err(Refusal::NodeSelector);
        }
        if let Some(feature) = self.applicant.missing_feature(node) {
            return Err(Refusal::Feature(feature));
        }
        if !volumes::reachable(index, pod, node) {
            return Err(Refusal::VolumeTopology);
        }
        self.counts.check(node)?;
        if self.port_is_taken(node) {
            return Err(Refusal::HostPort);
        }
        match self.slack(node).find(|(_, slack)| *slack < 0) {
            Some((resource, _)) => Err(Refusal::Short(resource.clone())),
            None => Ok(()),
        }
    }

    pub fn slack(&self, node: NodeId) -> impl Iterator<Item = (&Text, i64)> {
        self.applicant.slack(node)
    }

    /// Whether its spread alone bars it from all nodes but these, wherever other pods are.
    pub fn is_confined_to(&self, is_among: impl Fn(NodeId) -> bool) -> bool {
        !self.may_preempt() && self.counts.is_confined_to(is_among)
    }

    fn may_preempt(&self) -> bool {
        let own = &self.applicant.index.pod(self.applicant.pod).spec;
        own.may_preempt && own.priority > self.lowest_priority
    }

    /// The share of its scarcest resource that the node would have left.
    pub fn emptiness(&self, node: NodeId) -> f64 {
        let offered = &self.applicant.index.node(node).allocatable;
        self.slack(node)
            .map(|(name, left)| left as f64 / offered.get(name) as f64)
            .fold(1.0, f64::min)
    }

    /// Why each of these nodes refuses the pod.
    pub fn explain(&self, nodes: impl Iterator<Item = NodeId>) -> Unplaced {
        let (mut refusals, mut preemption) = (BTreeMap::new(), false);
        for node in nodes {
            if let Err(refusal) = self.check(node) {
                preemption = preemption || self.could_preempt(node, &refusal);
                *refusals.entry(refusal).or_default() += 1;
            }
        }
        Unplaced { refusals, preemption }
    }

    fn could_preempt(&self, node: NodeId, refusal: &Refusal) -> bool {
        let Applicant { index, pod, moment } = self.applicant;
        let own = &index.pod(pod).spec;
        let freed = |resource: &Text| {
            let others = moment.layout.pods_on(index, node).map(|other| &index.pod(other).spec);
            let lower = others.filter(|other| other.priority < own.priority);
            lower.map(|other| other.requests.get(resource)).fold(0, i64::saturating_add)
        };
        let is_in_the_way = |other: PodId| match refusal {
            Refusal::Short(_) => true,
            Refusal::HostPort => ports_clash(&own.host_ports, &index.pod(other).spec.host_ports),
            Refusal::AntiAffinity | Refusal::Spread(_) => {
                self.peers.pods().any(|peer| peer == other)
            }
            _ => false,
        };
        self.may_preempt()
            && moment
                .layout
                .pods_on(index, node)
                .any(|other| index.pod(other).spec.priority < own.priority && is_in_the_way(other))
            && self.slack(node).all(|(resource, slack)| slack.saturating_add(freed(resource)) >= 0)
    }

    fn port_is_taken(&self, node: NodeId) -> bool {
        let Applicant { index, pod, moment } = self.applicant;
        let wanted = &index.replacement(pod).spec.host_ports;
        !wanted.is_empty()
            && (moment.layout.pods_on(index, node))
                .any(|other| ports_clash(wanted, &index.pod(other).spec.host_ports))
    }
}

pub(crate) fn ports_clash(ours: &[HostPort], theirs: &[HostPort]) -> bool {
    let clash = |a: &HostPort, b: &HostPort| {
        (a.port, &a.protocol) == (b.port, &b.protocol)
            && (a.address.is_none() || b.address.is_none() || a.address == b.address)
    };
    ours.iter().any(|a| theirs.iter().any(|b| clash(a, b)))
}
