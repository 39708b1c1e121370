//! What happens when all of a loss's replacements compete for capacity: who is left over, who is
//! preempted, and how many nodes are added.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use nodeloss_index::PoolId;
use nodeloss_model::{PodId, Resources, Span, Time};

use super::cache::lock;
use super::{Cores, Evaluation, trials};
use crate::partition::{CapacityRisk, Part};
use crate::pods::ResolvedScenario;
use crate::recovery::{Run, Wait};
use crate::summary::values::Range;

/// In a small loss, so many trials look for the pods that may be preempted.
const TRIALS_FOR_VICTIMS: usize = 24;

/// The very large losses of a sweep take turns, so that its memory does not grow with the cores.
static TURN: Mutex<()> = Mutex::new(());

/// Over all trials of everyone together.
#[derive(Default)]
pub(crate) struct Contest {
    /// The replacements that end with no node, for lack of capacity.
    pub left_over: Option<Range<usize>>,
    /// The nodes that autoscalers add.
    pub added: Option<Range<usize>>,
    /// For each pool that adds nodes in some trial, when they are Ready.
    pub new_nodes: BTreeMap<PoolId, Range<Time>>,
    /// The most that the pods request which fit on no existing node,
    pub missing: Resources,
    /// and the most that those request which get no new one either.
    pub unserved: Resources,
    pub victims: BTreeSet<PodId>,
    preempted: Option<Range<Time>>,
    /// The highest priority of a pod that is left over.
    outbid_up_to: Option<i32>,
    longest_wait: Span,
}

impl Contest {
    /// Whether any pod failed to find a node at once.
    pub fn is_tight(&self) -> bool {
        self.outbid_up_to.is_some() || self.longest_wait > Span::ZERO
    }

    /// For a pod whose capacity is contested. One that may preempt loses only to its equals and betters.
    pub fn risk(&self, scenario: &ResolvedScenario<'_>, pod: PodId) -> CapacityRisk {
        let spec = &scenario.index.pod(pod).spec;
        let is_victim = self.victims.contains(&pod) && !scenario.displaced.contains(pod);
        CapacityRisk {
            may_be_outbid: self
                .outbid_up_to
                .is_some_and(|top| spec.priority <= top || !spec.may_preempt),
            longest_wait: self.longest_wait,
            preempted: self.preempted.filter(|_| is_victim).map(|Range(first, last)| (first, last)),
        }
    }

    fn add(&mut self, scenario: &ResolvedScenario<'_>, part: &Part, run: &Run) {
        let followed = run.pods.iter().filter(|pod| pod.generation > 0).filter_map(|pod| {
            let is_left =
                pod.binding.is_none() && pod.wait.as_ref().is_some_and(Wait::lacks_capacity);
            (is_left || pod.new_node.is_some()).then(|| (part.pods[pod.origin], is_left))
        });
        let others = run.preempted.iter().filter(|victim| victim.lacks_capacity);
        let (mut missing, mut unserved, mut left_over) =
            (Resources::default(), Resources::default(), 0);
        for (pod, is_left) in followed.chain(others.map(|it| (it.pod, !it.gets_new_node))) {
            let spec = &scenario.index.replacement(pod).spec;
            missing.add(&spec.requests);
            if is_left {
                unserved.add(&spec.requests);
                (left_over, self.outbid_up_to) =
                    (left_over + 1, self.outbid_up_to.max(Some(spec.priority)));
            }
        }
        self.missing.raise_to(&missing);
        self.unserved.raise_to(&unserved);
        self.left_over = Some(Range::including(self.left_over, left_over));
        self.added = Some(Range::including(self.added, run.new_nodes.len()));
        for &(pool, at) in &run.new_nodes {
            self.new_nodes.insert(pool, Range::including(self.new_nodes.get(&pool).copied(), at));
        }
        for victim in &run.preempted {
            self.victims.insert(victim.pod);
            self.preempted = Some(Range::including(self.preempted, victim.at));
        }
        self.longest_wait = self.longest_wait.max(run.longest_capacity_wait);
    }
}

impl Evaluation<'_> {
    pub fn contest(&self) -> &Arc<Contest> {
        self.contest.get_or_init(|| {
            if self.partition.is_large() {
                return self.sample_contest(usize::MAX).into();
            }
            let (joint, mut contest) = (self.joint(), Contest::default());
            joint.runs.iter().for_each(|run| contest.add(self.scenario, &joint.part, run));
            contest.into()
        })
    }

    /// Each trial is as large as the loss, so none is kept.
    fn sample_contest(&self, most_trials: usize) -> Contest {
        let (is_large, contest) = (self.partition.is_large(), Mutex::new(Contest::default()));
        let _turn =
            (self.cores == Cores::One && self.partition.is_very_large()).then(|| lock(&TURN));
        let part =
            Part::new(self.scenario, &self.partition.everyone(&[]), |_| CapacityRisk::default());
        let nobody = if is_large { Vec::new() } else { vec![false; part.pods.len()] };
        let trials = trials::unbiased(&self.scenario.nodes, part.pods.len(), !is_large);
        let play = |own: &Evaluation<'_>, trial| {
            let run = own.search(&part, trial, &nobody, is_large);
            lock(&contest).add(own.scenario, &part, &run);
        };
        match self.cores {
            Cores::One => trials.take(most_trials).for_each(|trial| play(self, trial)),
            Cores::All => drop(self.map(trials.take(most_trials).collect(), play)),
        }
        contest.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// The pods that may be preempted, and are not yet known to be.
    pub(super) fn new_victims(&self) -> Vec<PodId> {
        let (scheduler, known) =
            (&self.scenario.baseline.scheduler, &self.scenario.followed.victims);
        if !self.partition.may_lack_capacity(|class| scheduler.may_preempt(class)) {
            return Vec::new();
        }
        let contest = match self.partition.is_large() {
            true => self.contest().clone(),
            false => self.sample_contest(TRIALS_FOR_VICTIMS).into(),
        };
        contest.victims.difference(known).copied().collect()
    }
}
