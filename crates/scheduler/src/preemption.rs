//! Which pods the scheduler deletes for one that fits nowhere (`framework/plugins/defaultpreemption`
//! and `framework/preemption`).

use std::cmp::Reverse;

use fastrand::Rng;
use nodeloss_model::{NodeId, PodId, Ready, Time};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::plugins::node_resources::ResourceId;
use crate::plugins::{Limit, Rule, RuleKind};
use crate::topology::DomainId;
use crate::{Change, NodeSet, PodClassId, Scheduler, Snapshot, Unschedulable};

/// The scheduler stops looking once it has found this many nodes where preemption would help.
pub const PREEMPTION_CANDIDATES: usize = 100;

/// A node, and the pods that must leave it.
#[derive(Debug, Clone)]
pub struct Preemption {
    /// The node that the pod is nominated for.
    pub node: NodeId,
    /// The most important first.
    pub victims: SmallVec<[Victim; 2]>,
}

/// A pod on a node.
#[derive(Debug, Clone, Copy)]
pub struct Victim {
    /// Its class.
    pub class: PodClassId,
    /// `None` for one that was bound after the dump.
    pub pod: Option<PodId>,
    /// It was being deleted already.
    pub is_terminating: bool,
    priority: i32,
    started: Time,
}

impl Victim {
    /// Lower for the more important (`MoreImportantPod` in `pkg/scheduler/util/utils.go`).
    fn rank(&self) -> (Reverse<i32>, Time) {
        (Reverse(self.priority), self.started)
    }
}

/// The PodDisruptionBudgets of a cluster. They rank the victims, and forbid none.
pub(crate) struct Budgets {
    /// For each, the pods that must stay Ready, and the node of each that is.
    each: Vec<(usize, Vec<NodeId>)>,
    /// By class.
    of_class: Vec<SmallVec<[usize; 2]>>,
}

#[derive(Default)]
pub(crate) struct PreemptionState {
    /// By priority and requests: the nodes that lack the capacity even without any lower pod.
    too_full: FxHashMap<(i32, usize), NodeSet>,
    /// By budget: its `disruptionsAllowed`, as of its first use and less the victims since.
    allowed: FxHashMap<usize, i64>,
    victims: FxHashSet<PodId>,
}

impl PreemptionState {
    /// A pod of this priority has left the node.
    pub fn forget(&mut self, node: NodeId, priority: i32) {
        let freed = self.too_full.iter_mut().filter(|((above, _), _)| *above <= priority);
        freed.for_each(|(_, nodes)| nodes.set(node, false));
    }
}

/// One of the preemptor's rules, with what it counts and allows.
type CountedRule<'a> = (&'a Rule, FxHashMap<DomainId, i32>, Limit);

/// Lower is better: violated budgets, the top priority, the sum of priorities, and the latest start.
type Cost = (usize, i32, i64, usize, Reverse<Time>);

/// What a node's pods leave for the preemptor, as they are taken off and put back.
struct Load<'a> {
    scheduler: &'a Scheduler<'a>,
    rules: &'a [CountedRule<'a>],
    slack: &'a mut [(ResourceId, i64)],
    /// By rule.
    counts: &'a mut [Option<i64>],
}

impl Load<'_> {
    fn add(&mut self, pod: &Victim, times: i64) {
        let class = &self.scheduler.classes[pod.class];
        for (resource, left) in self.slack.iter_mut() {
            *left = left.saturating_sub(class.requests.get(*resource) * times);
        }
        for ((rule, ..), pods) in self.rules.iter().zip(self.counts.iter_mut()) {
            let is_left_out = pod.is_terminating && matches!(rule.kind, RuleKind::Spread(_));
            if class.terms.contains(&rule.term) && !is_left_out {
                *pods = pods.map(|pods| pods + times);
            }
        }
    }

    fn has_resources(&self) -> bool {
        self.slack.iter().all(|(_, left)| *left >= 0)
    }

    fn meets_rules(&self) -> bool {
        self.rules.iter().zip(self.counts.iter()).all(|((.., limit), pods)| limit.admits(*pods))
    }
}

impl Scheduler<'_> {
    /// Whether the victim's own anti-affinity is what kept the pod off. On 1.34 the victim's removal
    /// then wakes nobody, and the pod waits for the queue's periodic retry.
    pub fn is_repelled_by(&self, class: PodClassId, victim: PodClassId) -> bool {
        let (mut rules, victim) = (self.classes[class].rules.iter(), &self.classes[victim]);
        !victim.admitted.spec.anti_affinity.is_empty()
            && rules.any(|it| {
                it.reason == Unschedulable::AntiAffinity && victim.terms.contains(&it.term)
            })
    }

    /// Whether the cluster has any pod that one of this class may preempt.
    pub fn may_preempt(&self, class: PodClassId) -> bool {
        let spec = &self.classes[class].admitted.spec;
        spec.may_preempt && spec.priority > self.lowest_priority
    }

    /// The priority of the class's pods.
    pub fn priority(&self, class: PodClassId) -> i32 {
        self.classes[class].priority
    }

    /// One of the class's pods, or the pod that they replace.
    pub fn example(&self, class: PodClassId) -> PodId {
        self.classes[class].example
    }

    fn victim(&self, class: PodClassId, id: Option<PodId>) -> Victim {
        let pod = id.map(|pod| self.index.pod(pod));
        let started = pod.and_then(|pod| pod.bound_at).unwrap_or(Time::MAX);
        let is_terminating = pod.is_some_and(|pod| pod.terminating);
        Victim { class, pod: id, is_terminating, priority: self.priority(class), started }
    }

    /// The most important first.
    fn residents(&self, node: NodeId) -> &[Victim] {
        self.memos.residents[node].get_or_init(|| {
            let pods =
                self.index.pods_on[node].iter().filter(|pod| !self.index.pod(**pod).finished);
            let mut all: Vec<_> =
                pods.map(|pod| self.victim(self.class_of(*pod), Some(*pod))).collect();
            all.sort_by_key(Victim::rank);
            all.into()
        })
    }

    fn budgets(&self) -> &Budgets {
        self.memos.budgets.get_or_init(|| {
            let of_class = vec![SmallVec::new(); self.classes.len()];
            let (index, mut all) = (self.index, Budgets { each: Vec::new(), of_class });
            for (name, budget) in &index.cluster.budgets {
                let Some(selector) = budget.selector.as_ref().filter(|it| !it.0.is_empty()) else {
                    continue;
                };
                let pods = index.select(&name.namespace, selector);
                for class in
                    pods.iter().flat_map(|it| [self.class_of(*it), self.replacement_class(*it)])
                {
                    let budgets = &mut all.of_class[class];
                    budgets.extend((!budgets.contains(&all.each.len())).then_some(all.each.len()));
                }
                let ready =
                    pods.iter().filter(|it| index.pod(**it).ready && !index.pod(**it).terminating);
                let nodes = ready.filter_map(|pod| index.node_of(*pod)).collect();
                all.each.push((index.required_by(budget, &pods).unwrap_or(pods.len()), nodes));
            }
            all
        })
    }
}

impl Snapshot<'_> {
    /// For a pod that fits nowhere: deletes its victims, and reserves their node for it. The caller
    /// removes the victims once they are gone. It compares up to `candidates` nodes that stay up.
    pub fn preempt(
        &mut self,
        id: PodClassId,
        candidates: usize,
        stays_up: impl Fn(NodeId) -> bool,
        rng: &mut Rng,
    ) -> Option<Preemption> {
        let scheduler = Some(self.scheduler).filter(|scheduler| scheduler.may_preempt(id))?;
        let (class, fixed, priority) =
            (&scheduler.classes[id], scheduler.fixed(id), scheduler.priority(id));
        let mut nodes = self.states.tolerated(scheduler, class.admitted.tolerations).nodes.clone();
        nodes.keep(&fixed.selected);
        fixed.others.iter().for_each(|(_, allowed)| nodes.keep(allowed));
        let key = (priority, class.requests.number);
        nodes.remove(self.preemption.too_full.entry(key).or_insert_with(|| scheduler.no_nodes()));
        // A rule that counts no pod of lower priority says the same whoever is preempted.
        let can_change = |rule: &&Rule| scheduler.terms[rule.term].lowest_priority < priority;
        for rule in class.rules.iter().filter(|rule| !can_change(rule)) {
            self.keep_admitted(id, rule, &mut nodes);
        }
        if nodes.is_empty() {
            return None;
        }
        let count = |rule| {
            let (counts, limit) = self.counts.of_rule(scheduler, id, rule, &self.states);
            (rule, counts.by_domain.clone(), limit)
        };
        let rules: Vec<CountedRule<'_>> =
            class.rules.iter().filter(can_change).map(count).collect();
        if rules.iter().any(|(_, _, limit)| matches!(limit, Limit::AtMost(..0))) {
            return None;
        }
        let (mut best, mut found) = (None::<(Cost, Preemption)>, 0);
        let start = rng.usize(..scheduler.index.cluster.nodes.len().max(1));
        for node in nodes.iter_from(start).filter(|node| stays_up(*node)) {
            let Some((cost, victims)) = self.victims_on(id, node, &rules) else { continue };
            if best.as_ref().is_none_or(|(least, _)| cost < *least) {
                best = Some((cost, Preemption { node, victims }));
            }
            found += 1;
            // Where fewer are asked for, the answer need only be near.
            let is_good = candidates < PREEMPTION_CANDIDATES
                || best.as_ref().is_some_and(|(cost, _)| cost.0 == 0);
            if found >= candidates && is_good {
                break;
            }
        }
        let (_, preemption) = best?;
        for victim in preemption.victims.iter().filter(|victim| !victim.is_terminating) {
            self.apply(Change::Terminate, victim.class, preemption.node);
            self.preemption.victims.extend(victim.pod);
            for budget in &scheduler.budgets().of_class[victim.class] {
                *self.allowed(*budget) -= 1;
            }
        }
        self.apply(Change::Bind, id, preemption.node);
        Some(preemption)
    }

    /// `SelectVictimsOnNode`: takes off all pods of lower priority, and puts back as many as fit.
    fn victims_on(
        &mut self,
        id: PodClassId,
        node: NodeId,
        rules: &[CountedRule<'_>],
    ) -> Option<(Cost, SmallVec<[Victim; 2]>)> {
        let (scheduler, priority) = (self.scheduler, self.scheduler.priority(id));
        let count = |(rule, by_domain, _): &CountedRule<'_>| {
            Some(by_domain.get(&rule.topology.domain_of(node)?).map_or(0, |pods| (*pods).into()))
        };
        let mut counts: SmallVec<[Option<i64>; 2]> = rules.iter().map(count).collect();
        let mut slack: SmallVec<[_; 4]> = self.slack(id, node).collect();
        let mut lower = self.pods_below(priority, node);
        let mut load = Load { scheduler, rules, slack: &mut slack, counts: &mut counts };
        lower.iter().for_each(|pod| load.add(pod, -1));
        if !load.has_resources() {
            let key = (priority, scheduler.classes[id].requests.number);
            self.preemption.too_full.get_mut(&key)?.set(node, true);
            return None;
        }
        if !load.meets_rules() {
            return None;
        }
        lower.sort_by_key(Victim::rank);
        let mut charged: SmallVec<[usize; 16]> = SmallVec::new();
        let budgets = &scheduler.budgets().of_class;
        let mut violates = |pod: &Victim| {
            budgets[pod.class].iter().fold(false, |violates, budget| {
                charged.push(*budget);
                let taken = charged.iter().filter(|other| *other == budget).count();
                violates | (taken as i64 > *self.allowed(*budget))
            })
        };
        let violating: SmallVec<[bool; 32]> = lower.iter().map(&mut violates).collect();
        let (mut victims, mut violations) = (SmallVec::<[Victim; 2]>::new(), 0);
        for wanted in [true, false] {
            for (pod, _) in lower.iter().zip(&violating).filter(|(_, it)| **it == wanted) {
                load.add(pod, 1);
                if !(load.has_resources() && load.meets_rules()) {
                    load.add(pod, -1);
                    victims.push(*pod);
                    violations += usize::from(wanted);
                }
            }
        }
        victims.sort_by_key(Victim::rank);
        let sum = victims.iter().map(|pod| i64::from(pod.priority) + (1 << 31)).sum();
        let top = *victims.first()?;
        Some(((violations, top.priority, sum, victims.len(), Reverse(top.started)), victims))
    }

    /// Among pods of one class, a victim is taken to have gone first, and then the newest.
    fn pods_below(&self, priority: i32, node: NodeId) -> SmallVec<[Victim; 32]> {
        let (scheduler, dumped) = (self.scheduler, self.scheduler.residents(node));
        let mut pods: SmallVec<[Victim; 32]> =
            SmallVec::from_slice(&dumped[dumped.partition_point(|it| it.priority >= priority)..]);
        for &(change, class) in
            self.history(node).iter().filter(|it| scheduler.priority(it.1) < priority)
        {
            let is_it = |pod: &Victim| {
                pod.class == class && pod.is_terminating == (change == Change::Remove)
            };
            let newest = (0..pods.len()).filter(|at| is_it(&pods[*at])).max_by_key(|at| {
                (
                    pods[*at].pod.is_some_and(|pod| self.preemption.victims.contains(&pod)),
                    pods[*at].started,
                )
            });
            match (change, newest) {
                (Change::Bind, _) => pods.push(scheduler.victim(class, None)),
                (Change::Terminate, Some(at)) => pods[at].is_terminating = true,
                (Change::Remove, Some(at)) => _ = pods.remove(at),
                (_, None) => {}
            }
        }
        pods
    }

    fn allowed(&mut self, budget: usize) -> &mut i64 {
        self.preemption.allowed.entry(budget).or_insert_with(|| {
            let (required, nodes) = &self.scheduler.budgets().each[budget];
            let is_up = |node: &&NodeId| {
                self.states.of(**node).is_none_or(|it| !it.deleted && it.ready == Some(Ready::True))
            };
            (nodes.iter().filter(is_up).count() as i64 - *required as i64).max(0)
        })
    }
}
