//! Chooses the next draft, and keeps it if a sweep bears it out.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use nodeloss_forecast::Direction;
use nodeloss_forecast::Verdict;
use nodeloss_forecast::sweep::{Change, changes};
use nodeloss_index::Index;
use nodeloss_model::{Text, listed};

use crate::draft::Draft;
use crate::misses::Misses;
use crate::proof::{Proof, Prover};
use crate::remedies::{self, Situation};
use crate::{Error, Kind, Objects, Step, Tally};

/// Beside the sweep of the cluster as it is.
const MOST_SWEEPS: usize = 6;
/// The same from so many nodes on, where a sweep with steps applied takes twice as long as one without.
const LARGE_CLUSTER: (usize, usize) = (1000, 4);
/// A step has to meet an objective, improve a verdict, or save a workload this many seconds.
const LEAST_GAIN: i64 = 30;

const STOPPED: &str = "This plan has used up its trial sweeps, and more may be gained. Apply its \
    steps, and plan again.";

pub(crate) struct Search<'a> {
    prover: Prover<'a>,
    today: &'a Proof,
    /// The workloads that miss their objective today.
    pub missed: BTreeSet<Text>,
    /// With the accepted edits.
    objects: Objects,
    accepted: Vec<Draft>,
    pub steps: Vec<Step>,
    /// Of the accepted drafts together.
    pub last: Option<Proof>,
    tried: BTreeSet<Kind>,
    sweeps_left: usize,
    pub notes: Vec<String>,
}

/// What one more draft does.
struct Trial {
    proof: Proof,
    gains: Vec<Change>,
    helped: BTreeSet<Text>,
    harmed: BTreeSet<Text>,
}

fn missing(proof: &Proof) -> BTreeSet<Text> {
    let all = proof.sweep.workloads.iter().filter(|it| it.misses_objective);
    all.map(|it| it.name.clone()).collect()
}

impl<'a> Search<'a> {
    pub fn new(prover: Prover<'a>, objects: Objects, today: &'a Proof) -> Self {
        let (nodes, sweeps) = LARGE_CLUSTER;
        let most_sweeps = if prover.cluster.nodes.len() < nodes { MOST_SWEEPS } else { sweeps };
        Self {
            prover,
            today,
            missed: missing(today),
            objects,
            accepted: Vec::new(),
            steps: Vec::new(),
            last: None,
            tried: BTreeSet::new(),
            sweeps_left: most_sweeps,
            notes: Vec::new(),
        }
    }

    pub fn run(&mut self) -> Result<(), Error> {
        while !self.missed.is_empty()
            && self.prover.options.most_steps.is_none_or(|most| self.steps.len() < most)
        {
            let drafts = self.consider(self.now(), |it| {
                remedies::drafts(it, |kind| !self.tried.contains(&kind))
            });
            let others = drafts.len().saturating_sub(1);
            // The two that reach furthest for the least go first, since all else waits for them.
            let order = |it: &Draft| {
                (Reverse(it.kind.min(Kind::Tolerations)), it.promise, Reverse(it.kind))
            };
            let Some(best) = drafts.into_iter().max_by_key(order) else { break };
            if self.sweeps_left == 0 {
                self.notes.push(STOPPED.to_owned());
                break;
            }
            self.tried.insert(best.kind);
            self.try_draft(best, others)?;
        }
        Ok(())
    }

    fn now(&self) -> &Proof {
        self.last.as_ref().unwrap_or(self.today)
    }

    fn consider<T>(&self, proof: &Proof, remedy: impl FnOnce(&Situation<'_>) -> T) -> T {
        let index = Index::new(proof.cluster(self.prover.cluster), &proof.configuration);
        remedy(&Situation {
            misses: Misses::new(&index, &proof.sweep, &self.missed),
            objects: &self.objects,
            options: self.prover.options,
            may_add_policy: !self.tried.contains(&Kind::Policy),
        })
    }

    /// `others` are the drafts that wait for a sweep of their own.
    fn try_draft(&mut self, mut draft: Draft, others: usize) -> Result<(), Error> {
        let mut trial = self.sweep(&draft)?;
        while !trial.helped.is_empty() && self.sweeps_left > 0 {
            if trial.harmed.is_empty() {
                if self.sweeps_left <= others || !draft.narrow(&trial.helped, &trial.harmed) {
                    break;
                }
            } else if !self.add_need(&mut draft, &trial)
                && !draft.narrow(&trial.helped, &trial.harmed)
            {
                break;
            }
            trial = self.sweep(&draft)?;
        }
        if trial.helped.is_empty() {
            return Ok(());
        }
        if !trial.harmed.is_empty() {
            let (names, summary) = (listed(trial.harmed, 3), draft.summary());
            self.notes.push(format!(
                "This was tried and left out, since it makes {names} worse: {summary}"
            ));
            return Ok(());
        }
        let (number, after) = (self.steps.len() + 1, Tally::of(&trial.proof.sweep));
        self.steps.push(draft.step(number, trial.gains, after, self.prover.options));
        self.objects.update(draft.edited());
        self.accepted.push(draft);
        self.last = Some(trial.proof);
        Ok(())
    }

    /// False if nothing is left that could shield the harmed workloads.
    fn add_need(&self, draft: &mut Draft, trial: &Trial) -> bool {
        let is_open = |kind| draft.with_needs().all(|it| it.kind != kind);
        let Some(needed) =
            self.consider(&trial.proof, |it| remedies::shield(it, &trial.harmed, is_open))
        else {
            return false;
        };
        draft.needs.push(needed);
        draft.endangered.extend(trial.harmed.iter().cloned());
        true
    }

    fn sweep(&mut self, draft: &Draft) -> Result<Trial, Error> {
        self.sweeps_left -= 1;
        let proof = self.prover.prove(&self.accepted.iter().chain([draft]).collect::<Vec<_>>())?;
        let since = |before: &Proof| changes(&before.sweep.workloads, &proof.sweep.workloads);
        let (worse, mut gains): (Vec<_>, Vec<_>) =
            since(self.now()).into_iter().partition(|it| it.change == Direction::Worse);
        let (missed_before, still_miss) = (missing(self.now()), missing(&proof));
        gains.retain(|Change { name, before, after, .. }| {
            let (before, after) = (&before.outcome, &after.outcome);
            let saved = before.back_after.worst() - after.back_after.worst();
            missed_before.contains(name) && (saved >= LEAST_GAIN || !still_miss.contains(name))
                || self.missed.contains(name)
                    && after.verdict > before.verdict.max(Verdict::Unknown)
        });
        // A step may give back a part of what an earlier one gained, but no objective or verdict.
        let gives_up = |Change { name, before, after, .. }: &Change| {
            after.outcome.verdict < before.outcome.verdict
                || still_miss.contains(name) && !missed_before.contains(name)
        };
        let below_today = since(self.today).into_iter().filter(|it| it.change == Direction::Worse);
        let harmed =
            worse.into_iter().filter(gives_up).chain(below_today).map(|it| it.name).collect();
        Ok(Trial { helped: gains.iter().map(|it| it.name.clone()).collect(), gains, harmed, proof })
    }
}
