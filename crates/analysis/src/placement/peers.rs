//! The rules that look at other pods: affinity, anti-affinity, spread and single-pod claims
//! (`interpodaffinity`, `podtopologyspread` and `volumerestrictions` in `pkg/scheduler`).

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use nodeloss_model::{AffinityTerm, Pod, Requirement, Spread, Text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Applicant, Refusal};
use crate::index::{Index, NodeId, PodId};

/// The nodes by their value of one label.
pub(super) struct Topology {
    pub key: Text,
    pub domain_of: Vec<Option<usize>>,
    pub domains: Vec<Vec<NodeId>>,
}

pub(super) struct PeerIndex<'a> {
    index: &'a Index<'a>,
    topologies: Mutex<FxHashMap<Text, Arc<Topology>>>,
    /// Each distinct anti-affinity term with the pods that have it, by the one namespace that it
    /// looks at, or else under `None`.
    repellers: BTreeMap<Option<&'a str>, Vec<(&'a AffinityTerm, Vec<PodId>)>>,
}

/// The pods that one pod's rules concern.
pub(super) struct Peers {
    /// Pods whose domains it may not enter: by its anti-affinity, or by theirs.
    pub avoided: Vec<(Arc<Topology>, Vec<PodId>)>,
    /// Pods that match all of its affinity terms, and those terms' topologies.
    pub sought: (Vec<Arc<Topology>>, Vec<PodId>),
    /// It matches its own affinity, so it may be the first of its kind.
    may_found: bool,
    pub spread: Vec<SpreadRule>,
    /// Pods with a `ReadWriteOncePod` claim of its own.
    claimants: Vec<PodId>,
}

pub(super) struct SpreadRule {
    pub rule: Spread,
    pub topology: Arc<Topology>,
    pub counted: Vec<PodId>,
    pub counts_itself: bool,
}

impl<'a> PeerIndex<'a> {
    pub fn new(index: &'a Index<'a>) -> Self {
        let mut repellers: BTreeMap<_, Vec<(_, Vec<PodId>)>> = BTreeMap::new();
        let mut positions = FxHashMap::default();
        for (id, pod) in index.cluster.pods.iter().enumerate().filter(|(_, pod)| !pod.finished) {
            for term in &pod.spec.anti_affinity {
                let terms =
                    repellers.entry(is_local(term).then_some(&*pod.name.namespace)).or_default();
                let position = *positions.entry((term, &pod.name.namespace)).or_insert_with(|| {
                    terms.push((term, Vec::new()));
                    terms.len() - 1
                });
                terms[position].1.push(id);
            }
        }
        Self { index, topologies: Mutex::default(), repellers }
    }

    pub fn peers(&self, id: PodId) -> Peers {
        let (index, pod) = (self.index, self.index.pod(id));
        let spec = &index.replacement(id).spec;
        let own_terms = spec
            .anti_affinity
            .iter()
            .map(|term| (term, self.matching(pod, std::slice::from_ref(term))));
        let their_terms = [Some(&*pod.name.namespace), None]
            .into_iter()
            .flat_map(|namespace| self.repellers.get(&namespace).into_iter().flatten())
            .filter(|(term, holders)| self.matches(term, index.pod(holders[0]), pod))
            .map(|(term, holders)| (*term, holders.clone()));
        let topology_of = |term: &AffinityTerm| self.topology(&term.topology_key);
        let single_pod = |claim: &&Text| {
            index.cluster.claims.get(&pod.name.sibling(claim)).is_some_and(|claim| claim.single_pod)
        };
        let claimants = spec.claims.iter().filter(single_pod).flat_map(|claim| {
            let claims = move |other: &Pod| !other.finished && other.spec.claims.contains(claim);
            index.pods_in(&pod.name.namespace).filter(move |other| claims(index.pod(*other)))
        });
        Peers {
            avoided: own_terms
                .chain(their_terms)
                .map(|(term, pods)| (topology_of(term), pods))
                .collect(),
            sought: (
                spec.affinity.iter().map(topology_of).collect(),
                self.matching(pod, &spec.affinity),
            ),
            may_found: spec.affinity.iter().all(|term| self.matches(term, pod, pod)),
            spread: spec.spread.iter().map(|rule| self.spread_rule(pod, rule)).collect(),
            claimants: claimants.collect(),
        }
    }

    fn spread_rule(&self, pod: &Pod, rule: &Spread) -> SpreadRule {
        let selector = rule.selector.clone().map(|mut selector| {
            let own =
                |key: &Text| Some(Requirement::equals(key.clone(), pod.labels.get(key)?.clone()));
            selector.0.extend(rule.match_label_keys.iter().filter_map(own));
            selector
        });
        let counts_all = self.index.settings.version.release().empty_spread_selector_counts_all;
        let counting = selector.as_ref().filter(|selector| counts_all || !selector.0.is_empty());
        SpreadRule {
            rule: rule.clone(),
            topology: self.topology(&rule.topology_key),
            counted: counting
                .map(|s| self.index.select(&pod.name.namespace, s))
                .unwrap_or_default(),
            counts_itself: selector.is_some_and(|selector| selector.matches(&pod.labels)),
        }
    }

    /// The pods that match every one of `holder`'s `terms`.
    fn matching(&self, holder: &Pod, terms: &[AffinityTerm]) -> Vec<PodId> {
        let index = self.index;
        let candidates = match terms.iter().find(|term| is_local(term)) {
            _ if terms.is_empty() => Vec::new(),
            Some(term) => term
                .selector
                .as_ref()
                .map(|own| index.select(&holder.name.namespace, own))
                .unwrap_or_default(),
            None => (0..index.cluster.pods.len()).collect(),
        };
        let matches =
            |pod: &Pod| !pod.finished && terms.iter().all(|term| self.matches(term, holder, pod));
        candidates.into_iter().filter(|pod| matches(index.pod(*pod))).collect()
    }

    fn matches(&self, term: &AffinityTerm, holder: &Pod, other: &Pod) -> bool {
        let namespace = &other.name.namespace;
        let namespace_labels = || self.index.cluster.namespace_labels(namespace);
        term.selector.as_ref().is_some_and(|selector| selector.matches(&other.labels))
            && (is_local(term) && *namespace == holder.name.namespace
                || term.namespaces.contains(namespace)
                || term.namespace_selector.as_ref().is_some_and(|s| s.matches(&namespace_labels())))
    }

    fn topology(&self, key: &Text) -> Arc<Topology> {
        let build = || {
            let mut topology = Topology { key: key.clone(), domain_of: vec![], domains: vec![] };
            let mut by_value = FxHashMap::default();
            for (id, node) in self.index.cluster.nodes.iter().enumerate() {
                let domain = node.labels.get(key).map(|value| {
                    let domain = *by_value.entry(value).or_insert(topology.domains.len());
                    topology.domains.resize(by_value.len(), Vec::new());
                    topology.domains[domain].push(id);
                    domain
                });
                topology.domain_of.push(domain);
            }
            Arc::new(topology)
        };
        self.topologies
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key.clone())
            .or_insert_with(build)
            .clone()
    }
}

fn is_local(term: &AffinityTerm) -> bool {
    term.namespaces.is_empty() && term.namespace_selector.is_none()
}

type Occupied = (Arc<Topology>, FxHashSet<usize>);

/// Where the peers are at one instant.
pub(super) struct PeerCounts {
    avoided: Vec<Occupied>,
    sought: Vec<Occupied>,
    founds: bool,
    /// Pods in each domain, and the most that a domain may hold beforehand.
    spread: Vec<(Arc<Topology>, FxHashMap<usize, i64>, i64)>,
    claim_in_use: bool,
}

impl Peers {
    pub fn pods(&self) -> impl Iterator<Item = PodId> {
        let avoided = self.avoided.iter().flat_map(|(_, pods)| pods);
        let counted = self.spread.iter().flat_map(|rule| &rule.counted);
        avoided.chain(counted).chain(&self.sought.1).chain(&self.claimants).copied()
    }

    pub fn count(&self, applicant: &Applicant<'_>) -> PeerCounts {
        let seats = |pod: &PodId| applicant.moment.layout.seats(applicant.index, *pod);
        // Terminating pods count here, though not for spread.
        let occupied = |topology: &Arc<Topology>, pods: &[PodId]| {
            let nodes =
                pods.iter().flat_map(seats).map(|seat| seat.node).filter(|n| applicant.exists(*n));
            (topology.clone(), nodes.filter_map(|node| topology.domain_of[node]).collect())
        };
        let sought: Vec<Occupied> =
            self.sought.0.iter().map(|t| occupied(t, &self.sought.1)).collect();
        PeerCounts {
            avoided: self.avoided.iter().map(|(topology, pods)| occupied(topology, pods)).collect(),
            founds: self.may_found && sought.iter().all(|(_, domains)| domains.is_empty()),
            sought,
            spread: self.spread.iter().map(|rule| self.count_spread(rule, applicant)).collect(),
            claim_in_use: self
                .claimants
                .iter()
                .flat_map(seats)
                .any(|seat| applicant.exists(seat.node)),
        }
    }

    /// Unless the rule honours taints, a lost node still makes a domain, and an empty one.
    fn count_spread(
        &self,
        SpreadRule { rule, topology, counted, counts_itself }: &SpreadRule,
        applicant: &Applicant<'_>,
    ) -> (Arc<Topology>, FxHashMap<usize, i64>, i64) {
        let eligible = |node: NodeId| {
            applicant.exists(node)
                && self.spread.iter().all(|each| each.topology.domain_of[node].is_some())
                && (!rule.honor_affinity || applicant.selects(node))
                && (!rule.honor_taints || applicant.untolerated_taint(node).is_none())
        };
        let mut counts: FxHashMap<usize, i64> = FxHashMap::default();
        let seats =
            counted.iter().flat_map(|pod| applicant.moment.layout.seats(applicant.index, *pod));
        for seat in seats.filter(|seat| !seat.terminating && eligible(seat.node)) {
            if let Some(domain) = topology.domain_of[seat.node] {
                *counts.entry(domain).or_default() += 1;
            }
        }
        let is_empty_domain = |(domain, nodes): (usize, &Vec<NodeId>)| {
            !counts.contains_key(&domain) && nodes.iter().any(|node| eligible(*node))
        };
        let has_empty = counts.len() < rule.min_domains
            || topology.domains.iter().enumerate().any(is_empty_domain);
        let least = if has_empty { 0 } else { counts.values().copied().min().unwrap_or(0) };
        (topology.clone(), counts, least + rule.max_skew - i64::from(*counts_itself))
    }
}

impl PeerCounts {
    pub fn is_confined_to(&self, is_among: impl Fn(NodeId) -> bool) -> bool {
        let Some((topology, counts, most)) = self.spread.first() else { return false };
        let is_open = |domain: &usize| counts.get(domain).copied().unwrap_or(0) <= *most;
        let mut open = (0..topology.domains.len()).filter(is_open);
        !self.claim_in_use
            && open.all(|domain| topology.domains[domain].iter().all(|node| is_among(*node)))
    }

    pub fn check(&self, node: NodeId) -> Result<(), Refusal> {
        if self.claim_in_use {
            return Err(Refusal::ClaimInUse);
        }
        for (topology, counts, most) in &self.spread {
            let held =
                topology.domain_of[node].map(|domain| counts.get(&domain).copied().unwrap_or(0));
            if held.is_none_or(|held| held > *most) {
                return Err(Refusal::Spread(topology.key.clone()));
            }
        }
        let is_among =
            |(topology, domains): &Occupied| topology.domain_of[node].map(|d| domains.contains(&d));
        if !self
            .sought
            .iter()
            .all(|sought| is_among(sought).is_some_and(|among| among || self.founds))
        {
            return Err(Refusal::Affinity);
        }
        if self.avoided.iter().any(|avoided| is_among(avoided) == Some(true)) {
            return Err(Refusal::AntiAffinity);
        }
        Ok(())
    }
}
