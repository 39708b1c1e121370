//! Compares a check with that of an earlier version: what is new, what is gone, and what changed.

mod outcome;

use std::cmp::{Ordering, Reverse};
use std::collections::HashMap;
use std::hash::Hash;
use std::path::Path;

use nodeloss_engine::Fault;
use serde::Serialize;

use crate::{Finding, Report, words};
pub(crate) use outcome::Assessment;
pub use outcome::{Impact, Outcome, Recovery};

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Comparison {
    /// Of the workloads that are on both sides. The worse come first.
    pub changes: Vec<Change>,
    /// The baseline's findings that are gone.
    pub resolved: Vec<Finding>,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Change {
    pub object: String,
    pub kind: String,
    /// `worse` if anything is, even if something else is better.
    pub change: Direction,
    pub before: Outcome,
    pub after: Outcome,
    /// The failure that shows it.
    #[serde(skip)]
    pub fault: Fault,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Worse,
    Better,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum BaselineState {
    /// The baseline does not have it, or has it as less severe.
    New,
    Unchanged,
}

impl Report {
    /// Both must come from a check with [`crate::Options::is_compared`].
    pub fn compare_with(&mut self, baseline: Self) {
        if baseline.workloads == 0 {
            self.notes.push("The baseline has no workloads, so every workload is new.".to_owned());
        } else if baseline.basis != self.basis {
            self.notes.push(format!(
                "The two sides show different clusters, which can itself change times and \
                 findings. For the baseline: {}",
                baseline.basis
            ));
        }
        let changes = self.changes_since(&baseline);
        self.put_in_order();
        let resolved = self.mark_findings(baseline);
        self.comparison = Some(Comparison { changes, resolved });
    }

    /// Adds a finding for each that is worse.
    fn changes_since(&mut self, baseline: &Self) -> Vec<Change> {
        let (old, new) = (&baseline.assessments, std::mem::take(&mut self.assessments));
        let key = |it: &Assessment| (it.finding.plain_name().to_owned(), it.is_partial);
        let likeness = |old: &Assessment, new: &Assessment| {
            let place = place_likeness(&old.finding, &new.finding);
            (place, old.outcome == new.outcome, old.template == new.template)
        };
        let mut changes = Vec::new();
        for (after, before) in new.iter().zip(counterparts(old, &new, key, likeness)) {
            let Some(before) = before.map(|at| &old[at]) else { continue };
            let Some((change, fault)) = direction(before, after) else { continue };
            if change == Direction::Worse {
                self.add(worse(before, after, fault));
            }
            let Finding { object, kind, .. } = after.finding.clone();
            let (before, after) = (before.outcome, after.outcome);
            changes.push(Change { object, kind, change, before, after, fault });
        }
        changes.sort_by_key(|change| change.change);
        changes
    }

    /// Returns those of the baseline that are gone. A fault that it had silenced is still old.
    fn mark_findings(&mut self, baseline: Self) -> Vec<Finding> {
        let old: Vec<Finding> = baseline.findings.into_iter().chain(baseline.suppressed).collect();
        let new = [&self.findings[..], &self.suppressed[..]].concat();
        // Neither the place nor the message is in it: files move, and messages hold numbers.
        let key = |it: &Finding| (it.rule, it.plain_name().to_owned(), it.subject.clone());
        let covers = |old: &Finding, new: &Finding| {
            old.severity >= new.severity && new.faults.iter().all(|it| old.faults.contains(it))
        };
        let likeness = |old: &Finding, new: &Finding| {
            let is_same = (old.severity, &old.message) == (new.severity, &new.message);
            (place_likeness(old, new), is_same, old.severity == new.severity, covers(old, new))
        };
        let pairs = counterparts(&old, &new, key, likeness);
        let mut old: Vec<Option<Finding>> = old.into_iter().map(Some).collect();
        for (finding, at) in self.findings.iter_mut().chain(&mut self.suppressed).zip(pairs) {
            let is_old = at.and_then(|at| old[at].take()).is_some_and(|old| covers(&old, finding));
            let state = if is_old { BaselineState::Unchanged } else { BaselineState::New };
            finding.baseline_state = Some(state);
        }
        let gone = old.into_iter().flatten().filter(|finding| finding.suppression.is_none());
        gone.map(|finding| Finding { fixable: false, ..finding }).collect()
    }
}

/// With the failure that shows it. Silence is the usual one, so it is preferred.
fn direction(before: &Assessment, after: &Assessment) -> Option<(Direction, Fault)> {
    let measures = [
        (after.impact_against(before), Fault::Unreachable),
        (after.time_against(before, Fault::Unreachable), Fault::Unreachable),
        (after.time_against(before, Fault::NotReady), Fault::NotReady),
    ];
    let first = |wanted| measures.iter().find(|(order, _)| *order == wanted).map(|it| it.1);
    (first(Ordering::Greater).map(|fault| (Direction::Worse, fault)))
        .or_else(|| first(Ordering::Less).map(|fault| (Direction::Better, fault)))
}

fn worse(before: &Assessment, after: &Assessment, fault: Fault) -> Finding {
    let is_harder = after.impact_against(before).is_gt();
    let impact = is_harder.then_some(match after.outcome.impact {
        Some(Impact::Down) => "now goes down with one node",
        _ => "may now go down with one node",
    });
    let time = after.time_against(before, fault).is_gt().then(|| {
        match after.outcome.recovery(fault).back_after.map(|back| (back.0, back.1)) {
            Some((None, _)) => "no longer recovers by itself",
            Some((_, None)) => "may no longer recover by itself",
            _ => "takes longer to recover",
        }
    });
    Finding {
        message: impact.into_iter().chain(time).collect::<Vec<_>>().join(", and "),
        consequence: format!(
            "If its node {}, it is {}. In the baseline it was {}.",
            words::failure(fault),
            words::outcome(&after.outcome, fault),
            words::outcome(&before.outcome, fault),
        ),
        help: "Undo the change. If it is deliberate, silence gets-worse for this workload, and \
               give the reason."
            .to_owned(),
        field: if is_harder { after.impact_field.clone() } else { after.time_field(before, fault) },
        ..after.finding.clone()
    }
}

/// Tells apart the objects of one name, such as the copies in `dev/` and `prod/`: by whether they
/// are of one kind, and then by how many parts at the end of their paths agree.
fn place_likeness(old: &Finding, new: &Finding) -> (bool, usize) {
    let [a, b] = [old, new].map(|finding| Path::new(&finding.origin).components().rev());
    (old.kind == new.kind, a.zip(b).take_while(|(a, b)| a == b).count())
}

/// For each of `new`, the position of its own one of `old`. The most alike are paired first.
fn counterparts<T, K: Eq + Hash, L: Ord>(
    old: &[T],
    new: &[T],
    key: impl Fn(&T) -> K,
    likeness: impl Fn(&T, &T) -> L,
) -> Vec<Option<usize>> {
    let mut by_key: HashMap<K, Vec<usize>> = HashMap::new();
    old.iter().enumerate().for_each(|(at, item)| by_key.entry(key(item)).or_default().push(at));
    let mut candidates = Vec::new();
    for (position, item) in new.iter().enumerate() {
        let namesakes = by_key.get(&key(item)).into_iter().flatten();
        candidates.extend(namesakes.map(|at| (Reverse(likeness(&old[*at], item)), position, *at)));
    }
    candidates.sort_unstable();
    let (mut pairs, mut is_taken) = (vec![None; new.len()], vec![false; old.len()]);
    for (_, position, at) in candidates {
        if pairs[position].is_none() && !is_taken[at] {
            (pairs[position], is_taken[at]) = (Some(at), true);
        }
    }
    pairs
}
