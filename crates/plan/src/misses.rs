//! The workloads that miss their objective in a sweep, and what holds each up.

use std::collections::{BTreeSet, HashMap};

use nodeloss_forecast::sweep::{Exposure, Harmed, Loss, Outcome, Sweep};
use nodeloss_forecast::{Hindered, Hindrance, Verdict};
use nodeloss_index::{Index, Reason, Tier, Workload};
use nodeloss_model::{PodId, Replaces, Span, Text};

use crate::Unfixed;

pub(crate) struct Misses<'a> {
    pub index: &'a Index<'a>,
    /// In the sweep's order.
    pub all: Vec<Miss<'a>>,
    /// The important workloads that now meet their objective, but are still left with no service.
    pub outages: Vec<Miss<'a>>,
    workloads: HashMap<&'a str, &'a Workload>,
}

pub(crate) struct Miss<'a> {
    pub exposure: &'a Exposure,
    pub workload: &'a Workload,
    /// The losses in which it misses, or is down.
    pub losses: Vec<(&'a Loss, &'a Outcome)>,
}

impl<'a> Misses<'a> {
    /// `missed` are the workloads that missed before any step.
    pub fn new(index: &'a Index<'a>, sweep: &'a Sweep, missed: &BTreeSet<Text>) -> Self {
        let workloads: HashMap<_, _> =
            index.workloads().iter().map(|it| (&*it.title, it)).collect();
        let mut losses: HashMap<&Text, Vec<_>> = HashMap::new();
        for loss in &sweep.losses {
            let counts = |it: &&Harmed| it.misses_objective || it.outcome.verdict == Verdict::Down;
            for harmed in loss.workloads.iter().filter(counts) {
                losses.entry(&harmed.name).or_default().push((loss, &harmed.outcome));
            }
        }
        let is_important =
            |it: &Exposure| it.importance.reason <= Reason::Needed && missed.contains(&it.name);
        let wanted = sweep.workloads.iter().filter(|it| it.misses_objective || is_important(it));
        let both = wanted.filter_map(|exposure| {
            let losses = losses.remove(&exposure.name).unwrap_or_default();
            Some(Miss { exposure, workload: workloads.get(&*exposure.name)?, losses })
        });
        let (all, outages) = both.partition(|it| it.exposure.misses_objective);
        Self { index, all, outages, workloads }
    }

    pub fn workload(&self, title: &str) -> Option<&'a Workload> {
        self.workloads.get(title).copied()
    }

    /// Without batch work and the like, which alone is no reason for a costly step.
    pub fn weighty(&self) -> impl Iterator<Item = &Miss<'a>> {
        self.all.iter().filter(|it| it.exposure.importance.reason.tier() < Tier::Low)
    }

    pub fn unfixed(&self) -> Vec<Unfixed> {
        let unfixed =
            |miss: &Miss<'_>| Unfixed { name: miss.exposure.name.clone(), why: self.why(miss) };
        self.all.iter().map(unfixed).collect()
    }

    fn why(&self, miss: &Miss<'_>) -> String {
        let Some(((loss, outcome), pod)) = miss.slowest().zip(miss.pod()) else {
            return miss.workload.why_incomplete().unwrap_or_else(|| "it cannot be judged".into());
        };
        let (ends, start) = (outcome.back_after.1, outcome.startup.map_or(0, |it| it.took.1));
        let back = ends.map(|most| format!("it is back after up to {}", Span::secs(most)));
        let is_slow = ends.is_some() && start * 3 >= miss.objective();
        let slow = is_slow.then(|| format!("its pods take up to {} to start", Span::secs(start)));
        let is_job = matches!(self.index.replaces(pod), Replaces::AsJob(_));
        let spared = (is_job && ends.is_some())
            .then(|| "a plan never evicts a Job sooner, since that could cost it its work".into());
        let parts = [back, slow, Some(outcome.why.to_string()), spared];
        format!(
            "without {}, {}",
            loss.name,
            parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
        )
    }
}

impl<'a> Miss<'a> {
    /// In seconds.
    pub fn objective(&self) -> i64 {
        self.exposure.max_recovery.unwrap_or_default() as i64
    }

    /// One of its pods.
    pub fn pod(&self) -> Option<PodId> {
        self.workload.pods.first().copied()
    }

    /// Of equals, the loss that ranks first.
    pub fn slowest(&self) -> Option<(&'a Loss, &'a Outcome)> {
        self.losses.iter().rev().copied().max_by_key(|(_, outcome)| outcome.back_after.worst())
    }

    /// Its own, and those of what it waits for.
    pub fn hindrances(&self) -> impl Iterator<Item = (&'a Loss, &'a Hindered)> {
        let of_loss = |&(loss, outcome): &(&'a Loss, &'a Outcome)| {
            outcome.hindrances.iter().map(move |it| (loss, it))
        };
        self.losses.iter().flat_map(of_loss)
    }

    pub fn is_hindered_by(&self, hindrance: &Hindrance) -> bool {
        self.hindrances().any(|(_, it)| it.by == *hindrance)
    }
}
