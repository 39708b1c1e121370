//! The sentences that sum up a check, which are the same as text and as Markdown.

use nodeloss_check::{Change, Direction, Fault, Finding, Outcome, Report, Severity, words};
use nodeloss_model::{count, listed};

const NAMES_SHOWN: usize = 5;

pub(super) fn headline(report: &Report) -> String {
    let workloads = count(report.workloads, "workload");
    let silenced = match report.silenced {
        0 => String::new(),
        silenced => format!(" ({silenced} silenced)"),
    };
    let Some(comparison) = &report.comparison else {
        return format!("Checked {workloads}: {}{silenced}.", tally(report.findings.iter(), ""));
    };
    let got = |direction| comparison.changes.iter().filter(|it| it.change == direction).count();
    let changed = match (got(Direction::Worse), got(Direction::Better)) {
        (0, 0) => "none got worse".to_owned(),
        (0, better) => format!("none got worse, and {better} got better"),
        (worse, 0) => format!("{worse} got worse"),
        (worse, better) => format!("{worse} got worse, and {better} got better"),
    };
    let found = tally(report.new_findings(), "new ");
    format!("Checked {workloads} against the baseline: {changed}. Found {found}{silenced}.")
}

pub(super) fn remarks(report: &Report) -> Vec<String> {
    let mut needed: Vec<&str> = Vec::new();
    for finding in report.new_findings().filter(|finding| finding.holds_up_others()) {
        if !needed.contains(&&*finding.object) {
            needed.push(&finding.object);
        }
    }
    let old = report.findings.iter().filter(|finding| !finding.is_new());
    let resolved = report.comparison.iter().flat_map(|comparison| &comparison.resolved);
    let remarks = [
        (!needed.is_empty()).then(|| {
            let names = listed(needed, NAMES_SHOWN);
            format!("Start with {names}, which other workloads need in order to recover.")
        }),
        resolved.clone().next().map(|_| format!("Resolved: {}.", tally(resolved, ""))),
        old.clone().next().map(|_| format!("Already in the baseline: {}.", tally(old, ""))),
    ];
    remarks.into_iter().flatten().collect()
}

/// Such as `1 new error and 2 new notes`.
fn tally<'a>(findings: impl Iterator<Item = &'a Finding> + Clone, adjective: &str) -> String {
    let counts = Severity::ALL.into_iter().filter_map(|severity| {
        let number = findings.clone().filter(|finding| finding.severity == severity).count();
        (number > 0).then(|| count(number, &format!("{adjective}{}", severity.name())))
    });
    let found = listed(counts, Severity::ALL.len());
    if found.is_empty() { format!("no {adjective}findings") } else { found }
}

pub(super) fn direction(change: &Change) -> String {
    let direction = if change.change == Direction::Worse { "worse" } else { "better" };
    let when = if change.fault == Fault::NotReady { " on a NotReady node" } else { "" };
    format!("{direction}{when}")
}

pub(super) fn outcome(outcome: &Outcome, fault: Fault) -> String {
    let replicas = outcome.replicas.map(|replicas| format!("{}: ", count(replicas, "replica")));
    replicas.unwrap_or_default() + &words::outcome(outcome, fault)
}
