//! What the losses on one cluster can share. Each key is the whole input of the work that it saves.

use std::cell::OnceCell;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use nodeloss_index::Index;
use nodeloss_model::Scenario;
use rustc_hash::FxHashMap;

use super::trials::TrialCount;
use super::{Cores, Evaluation};
use crate::baseline::Baseline;
use crate::nodes::NodeTrials;
use crate::partition::Problem;
use crate::pods::{EvictionClasses, ResolvedScenario};
use crate::scenario::{AffectedNodes, NodeScenario};
use crate::summary::{Subject, WorkloadImpact};

/// On a cluster whose workloads all differ, a larger cache would only take memory.
const MOST_IMPACTS: usize = 112;

/// A victim's replacement may preempt in its turn. That is followed through so many rounds.
const ROUNDS_OF_PREEMPTION: usize = 3;

/// Resolves scenarios on one cluster. Many threads can share it.
pub(crate) struct Forecaster<'a> {
    pub baseline: Baseline<'a>,
    classes: EvictionClasses<'a>,
    cores: Cores,
    /// For the failures of single nodes, most of which are alike.
    known: Mutex<FxHashMap<NodeScenario, Arc<OnceLock<Shared>>>>,
}

type Shared = (Arc<NodeTrials>, Arc<ImpactCache>);

/// The impacts of problems that need no search, under one set of [`NodeTrials`].
#[derive(Default)]
pub(crate) struct ImpactCache(Mutex<FxHashMap<Key, Option<Arc<WorkloadImpact>>>>);

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub problem: Problem,
    pub subject: Subject,
    /// Empty if all its pods are in focus.
    pub focus: Vec<bool>,
    pub trials: TrialCount,
}

impl<'a> Forecaster<'a> {
    pub fn new(index: &'a Index<'a>, cores: Cores) -> Self {
        let (baseline, classes) =
            rayon::join(|| Baseline::new(index), || EvictionClasses::new(index));
        Self { baseline, classes, cores, known: Mutex::default() }
    }

    /// The scenario's steps are checked, and in order of time.
    pub fn evaluate<T>(
        &self,
        scenario: &Scenario,
        ask: impl FnOnce(&Evaluation<'_>, &ImpactCache) -> T,
    ) -> T {
        let ((mut resolved, cache), mut rounds, mut contest) = (self.resolve(scenario), 0, None);
        loop {
            let evaluation = Evaluation {
                contest: contest.map(OnceCell::from).unwrap_or_default(),
                ..Evaluation::new(&resolved, self.cores)
            };
            let victims =
                if rounds < ROUNDS_OF_PREEMPTION { evaluation.new_victims() } else { Vec::new() };
            if victims.is_empty() {
                return ask(&evaluation, &cache);
            }
            // A large loss's contest is too slow to play again.
            (rounds, contest) = (rounds + 1, evaluation.contest.into_inner());
            resolved.add_victims(victims);
        }
    }

    fn resolve(&self, scenario: &Scenario) -> (ResolvedScenario<'_>, Arc<ImpactCache>) {
        let affected = AffectedNodes::new(&self.baseline, scenario);
        let nodes = &affected.scenario;
        let play =
            || (Arc::new(NodeTrials::new(self.baseline.index.settings, nodes)), Arc::default());
        let (trials, impacts) = match nodes.is_single_failure() {
            true => {
                let known = lock(&self.known).entry(nodes.clone()).or_default().clone();
                known.get_or_init(play).clone()
            }
            false => play(),
        };
        (ResolvedScenario::new(&self.baseline, &self.classes, affected, trials), impacts)
    }
}

impl ImpactCache {
    /// `play` gives `None` for a problem that needs a search after all.
    pub(super) fn get(
        &self,
        key: Key,
        play: impl FnOnce(&Key) -> Option<Arc<WorkloadImpact>>,
    ) -> Option<Arc<WorkloadImpact>> {
        if let Some(known) = lock(&self.0).get(&key) {
            return known.clone();
        }
        let (impact, mut known) = (play(&key), lock(&self.0));
        if known.len() < MOST_IMPACTS {
            known.insert(key, impact.clone());
        }
        impact
    }
}

pub(super) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
