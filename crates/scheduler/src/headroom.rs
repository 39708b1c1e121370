//! Proves, without placing any pod, that a pod will find a node wherever the others land.

use nodeloss_index::Index;
use nodeloss_model::{NodeId, Resources, Text};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::class::OpenNodes;
use crate::plugins::node_volume_limits::VOLUMES;
use crate::plugins::{Rule, RuleKind};
use crate::topology::{DomainId, Topology};
use crate::{NodeSet, PodClassId, Scheduler, TermId};

/// A pod's weight is its largest share of any resource of a mean node, so using up a given share
/// of a node takes at least that weight of pods.
#[derive(Debug, Clone)]
pub struct DominantShare {
    mean_node: Resources,
}

impl DominantShare {
    pub(crate) fn new(index: &Index<'_>) -> Self {
        let (mut total, mut mean_node) = (Resources::default(), Resources::default());
        index.cluster.nodes.iter().for_each(|node| total.add(&node.allocatable));
        for (name, amount) in total.iter() {
            mean_node.set(name, amount / index.cluster.nodes.len() as i64);
        }
        Self { mean_node }
    }

    /// In mean nodes.
    pub fn weight(&self, requests: &Resources) -> f64 {
        requests
            .iter()
            .map(|(name, amount)| amount as f64 * self.per_unit(name))
            .fold(0.0, f64::max)
    }

    /// A pod of no weight can use up a node's volumes.
    fn per_unit(&self, name: &Text) -> f64 {
        f64::from(!name.starts_with(VOLUMES)) / self.mean_node.get(name).max(1) as f64
    }
}

/// What is sure about a pod's search for a node, throughout a loss.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Headroom {
    /// Whatever its rules count at the time, they admit it to several nodes that have the capacity now.
    pub fits_alone: bool,
    /// The other pods could use up that capacity first.
    pub is_contested: bool,
    /// It may find no node even alone, although some that its selectors allow stay up.
    pub is_short: bool,
}

/// The pods that look for a node in one loss, and the nodes that the loss leaves alone.
pub struct Competition<'a> {
    scheduler: &'a Scheduler<'a>,
    unaffected: NodeSet,
    pods: Vec<PodClassId>,
    /// Pods with no placement rule are taken to go to the emptiest nodes, and so to fill no domain first.
    spreads_free_pods: bool,
    in_term: FxHashMap<TermId, usize>,
    /// What the pods request, by the nodes that are open to them.
    groups: Vec<(&'a OpenNodes, Demand)>,
    /// For each set of open nodes, the demand of all the pods that could take one of them.
    competing: FxHashMap<usize, Demand>,
    spare: FxHashMap<SpareKey, Spare>,
}

/// The open nodes, the requests, and the topology and domain.
type SpareKey = (usize, usize, Option<(usize, DomainId)>);

#[derive(Clone, Default)]
struct Demand {
    pods: usize,
    /// By resource.
    amounts: SmallVec<[i64; 4]>,
    weight: f64,
    /// Of the pods that have a placement rule.
    particular_weight: f64,
}

impl Demand {
    fn add(&mut self, other: &Self) {
        self.amounts.resize(other.amounts.len(), 0);
        self.amounts
            .iter_mut()
            .zip(&other.amounts)
            .for_each(|(sum, more)| *sum = sum.saturating_add(*more));
        self.pods += other.pods;
        self.weight += other.weight;
        self.particular_weight += other.particular_weight;
    }
}

/// The weight of other pods that it takes to leave a pod no capacity on some nodes.
#[derive(Clone, Copy, Default)]
struct Spare {
    /// The nodes that all of them together cannot fill.
    unfillable: usize,
    /// Over the other nodes: in all, and the most on one.
    weight: f64,
    most: f64,
}

impl<'a> Competition<'a> {
    /// `pods` has the class of each pod that may look for a node.
    pub fn new(
        scheduler: &'a Scheduler<'a>,
        affected: &NodeSet,
        pods: Vec<PodClassId>,
        spreads_free_pods: bool,
    ) -> Self {
        let mut unaffected = scheduler.all_nodes.clone();
        unaffected.remove(affected);
        let mut in_term = FxHashMap::default();
        for term in pods.iter().flat_map(|class| scheduler.terms_counting(*class)) {
            *in_term.entry(*term).or_default() += 1;
        }
        let (groups, competing, spare) = Default::default();
        Self { scheduler, unaffected, pods, spreads_free_pods, in_term, groups, competing, spare }
    }

    /// For a pod of this class, which is one of those that look for a node.
    pub fn headroom(&mut self, id: PodClassId) -> Headroom {
        let scheduler = self.scheduler;
        let (class, fixed) = (&scheduler.classes[id], scheduler.fixed(id));
        let mut fitting = fixed.open.nodes.clone();
        fitting.keep(&self.unaffected);
        let (open, has_nodes) = (fitting.clone(), !fitting.is_empty());
        class
            .requests
            .each
            .iter()
            .for_each(|request| fitting.keep(scheduler.nodes_with_capacity(request)));

        // A rule over single nodes admits every node that has none of its pods, and each pod that
        // lands closes one more.
        let (mut free, mut closing) = (fitting.clone(), 0);
        let mut wide: SmallVec<[&Rule; 2]> = SmallVec::new();
        for rule in &class.rules {
            let term = &scheduler.terms[rule.term];
            if !matches!(rule.kind, RuleKind::Avoid) {
                free.keep(&rule.topology.labelled);
            }
            if rule.topology.is_per_node && !matches!(rule.kind, RuleKind::Join { .. }) {
                term.bound.iter().for_each(|(node, _)| free.set(*node, false));
                let landing = self.in_term.get(&rule.term).copied().unwrap_or(0);
                closing += landing.saturating_sub(class.terms.contains(&rule.term).into());
            } else if !(term.classes.is_empty() && matches!(rule.kind, RuleKind::Avoid)) {
                wide.push(rule);
            }
        }
        let mut area = Area { class: id, fitting, free, closing, domain: None };
        let mut headroom = self.judge(&area);
        headroom.is_short &= has_nodes;
        let Some(rule) = wide.first() else { return headroom };
        if wide.iter().any(|other| other.topology.number != rule.topology.number) {
            return Headroom {
                fits_alone: false,
                is_contested: self.pods.len() > 1,
                is_short: has_nodes,
            };
        }
        // A spread always admits a pod to its emptiest domain, so it is enough that each has capacity.
        let eligible = match (&rule.kind, wide.len()) {
            (RuleKind::Spread(constraint), 1) if constraint.min_domains <= 1 => {
                Some(constraint.eligible(
                    class,
                    &scheduler.all_nodes,
                    &fixed.selected,
                    &scheduler.all_nodes,
                ))
            }
            _ => None,
        };
        headroom.fits_alone &= eligible.is_some();
        let (topology, fitting, free) = (&*rule.topology, area.fitting.clone(), area.free.clone());
        // A domain that has lost all its nodes is no matter of capacity, unless victims or new nodes can help.
        let has_help = has_nodes
            && (scheduler.may_preempt(id) || !scheduler.index.node_pools().templates.is_empty());
        for domain in topology.domains() {
            if headroom.is_contested && !headroom.fits_alone {
                break;
            }
            if eligible.as_ref().is_none_or(|eligible| topology.has_any(domain, eligible)) {
                area.narrow(topology, domain, &fitting, &free);
                let within = self.judge(&area);
                headroom.fits_alone &= within.fits_alone;
                headroom.is_contested |= within.is_contested;
                headroom.is_short |=
                    within.is_short && (has_help || topology.has_any(domain, &open));
            }
        }
        headroom
    }

    fn judge(&mut self, area: &Area) -> Headroom {
        let nodes = area.free.len_up_to(self.pods.len().max(2 + area.closing));
        // Each other pod spoils at most one node, and none can take capacity that is not there.
        let is_safe =
            nodes >= self.pods.len() || area.fitting.is_empty() || self.outlasts_rivals(area);
        Headroom {
            fits_alone: nodes > 1 + area.closing,
            is_short: nodes <= area.closing,
            is_contested: !is_safe && self.pods.len() > 1,
        }
    }

    fn outlasts_rivals(&mut self, area: &Area) -> bool {
        let scheduler = self.scheduler;
        let (requests, open) =
            (&scheduler.classes[area.class].requests, &scheduler.fixed(area.class).open);
        let (competing, itself) = (self.competing(open), self.demand(area.class));
        if area.free.len_up_to(competing.pods) == competing.pods || competing.pods <= 1 {
            return true;
        }
        let per_unit: SmallVec<[f64; 4]> =
            scheduler.capacity.names.iter().map(|name| scheduler.share.per_unit(name)).collect();
        let add = |mut spare: Spare, node: NodeId| {
            let each = requests.each.iter().filter(|_| !scheduler.capacity.unstated.contains(node));
            let exhaustible = each.filter_map(|request| {
                let (resource, amount) = (request.resource.position(), request.amount);
                let slack = scheduler.capacity.free[resource][node] - amount;
                (competing.amounts[resource] - amount > slack)
                    .then(|| slack as f64 * per_unit[resource])
            });
            match exhaustible.reduce(f64::min) {
                Some(weight) => {
                    (spare.weight, spare.most) = (spare.weight + weight, spare.most.max(weight))
                }
                None => spare.unfillable += 1,
            }
            spare
        };
        let key = (open.number, requests.number, area.domain);
        let all = *self
            .spare
            .entry(key)
            .or_insert_with(|| area.fitting.iter().fold(Spare::default(), add));
        let mut closed = area.fitting.clone();
        closed.remove(&area.free);
        let closed = closed.iter().fold(Spare::default(), add);
        let (unfillable, spare) = (all.unfillable - closed.unfillable, all.weight - closed.weight);
        let needed = match self.spreads_free_pods && area.domain.is_some() {
            true => competing.particular_weight - itself.particular_weight,
            false => competing.weight - itself.weight,
        };
        unfillable > area.closing || spare - (area.closing - unfillable) as f64 * all.most > needed
    }

    fn competing(&mut self, open: &OpenNodes) -> Demand {
        if self.groups.is_empty() {
            let mut groups: FxHashMap<usize, (&OpenNodes, Demand)> = FxHashMap::default();
            for &class in &self.pods {
                let open = &*self.scheduler.fixed(class).open;
                groups
                    .entry(open.number)
                    .or_insert((open, Demand::default()))
                    .1
                    .add(&self.demand(class));
            }
            self.groups = groups.into_values().collect();
            // The sums must not depend on which thread numbered a set first.
            self.groups.sort_by(|a, b| a.1.weight.total_cmp(&b.1.weight));
        }
        let sum = || {
            let mut sum = Demand::default();
            let sharing =
                self.groups.iter().filter(|(other, _)| other.nodes.intersects(&open.nodes));
            sharing.for_each(|(_, demand)| sum.add(demand));
            sum
        };
        self.competing.entry(open.number).or_insert_with(sum).clone()
    }

    fn demand(&self, id: PodClassId) -> Demand {
        let (scheduler, class) = (self.scheduler, &self.scheduler.classes[id]);
        let mut amounts = SmallVec::from_elem(0, scheduler.capacity.names.len());
        class
            .requests
            .each
            .iter()
            .for_each(|request| amounts[request.resource.position()] = request.amount);
        let weight = scheduler.share.weight(&class.admitted.spec.requests);
        let particular_weight = if class.admitted.spec.is_particular() { weight } else { 0.0 };
        Demand { pods: 1, amounts, weight, particular_weight }
    }
}

/// The nodes that one pod could go to, in the whole cluster or in one domain.
struct Area {
    class: PodClassId,
    /// They pass its fixed filters, and have the capacity.
    fitting: NodeSet,
    /// Of those, the ones that its rules over single nodes admit.
    free: NodeSet,
    /// How many of these the other pods could close, by those rules.
    closing: usize,
    domain: Option<(usize, DomainId)>,
}

impl Area {
    fn narrow(&mut self, topology: &Topology, domain: DomainId, fitting: &NodeSet, free: &NodeSet) {
        self.domain = Some((topology.number, domain));
        self.fitting = topology.nodes_in([domain]);
        self.fitting.keep(fitting);
        self.free.clone_from(&self.fitting);
        self.free.keep(free);
    }
}
