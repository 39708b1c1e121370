//! What is down or short, and when it is back if nobody acts. Text and the screen show the same rows.

use std::collections::BTreeMap;

use nodeloss_forecast::{Lasting, ServiceForecast, Verdict, WorkloadForecast};
use nodeloss_incident::explain::{Explanation, Replicas, Standing};
use nodeloss_model::listed;

use crate::clock;

const NAMES: usize = 3;

pub(super) struct Line {
    pub cells: Vec<String>,
    pub is_down: bool,
}

/// Those that are short of pods, or are going to be, in the report's order.
pub(super) fn harmed(report: &Explanation) -> Vec<(&WorkloadForecast, &Replicas)> {
    let counts: BTreeMap<&str, &Replicas> =
        report.replicas.iter().map(|it| (&*it.name, it)).collect();
    let rows = report.workloads.iter().filter(|row| row.verdict <= Verdict::Degraded);
    let rows = rows.filter_map(|row| Some((row, *counts.get(&*row.name)?)));
    // A dump that lacks some of a workload's pods makes it look short.
    rows.filter(|(row, counts)| counts.is_hit || row.verdict != Verdict::Unknown).collect()
}

pub(super) fn headline(report: &Explanation) -> Option<String> {
    let harmed = harmed(report);
    let sentence = |(standing, lead): (Standing, &str)| {
        let names =
            harmed.iter().filter(|(_, it)| it.standing() == standing).map(|(row, _)| &row.name);
        Some(format!("{lead}: {}.", Some(listed(names, NAMES)).filter(|it| !it.is_empty())?))
    };
    let leads = [
        (Standing::Down, "Down"),
        (Standing::Short, "Short of pods"),
        (Standing::Whole, "About to lose pods"),
    ];
    let sentences: Vec<_> = leads.into_iter().filter_map(sentence).collect();
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

pub(super) const WORKLOAD_COLUMNS: &[&str] =
    &["WORKLOAD", "STATE", "SERVING", "BACK IN", "IF NOBODY ACTS"];

pub(super) fn workload((row, counts): &(&WorkloadForecast, &Replicas)) -> Line {
    let state = match counts.standing() {
        Standing::Whole => "at risk",
        standing => standing.name(),
    };
    let back = match row.verdict {
        Verdict::Unknown => "unknown".to_owned(),
        _ => clock::lasting(row.back_after, "never"),
    };
    let serving = format!("{} of {}", counts.serving, counts.desired);
    let cells = vec![row.name.clone(), state.to_owned(), serving, back, row.why.to_string()];
    Line { cells, is_down: counts.is_down }
}

pub(super) const SERVICE_COLUMNS: &[&str] = &["SERVICE", "STATE", "BACK IN", "IF NOBODY ACTS"];

pub(super) fn services(report: &Explanation) -> Vec<Line> {
    let line = |row: &ServiceForecast| {
        let is_down = report.down_services.contains(&row.name);
        let (dead, empty) = (Some(row.dead_for), Some(row.empty_for));
        let [dead, empty] = [dead, empty].map(|it| it.filter(|it| *it != Lasting::NOT_AT_ALL));
        let sum = |a: Option<i64>, b: Option<i64>| Some(a? + b?);
        let (state, back) = match (is_down, dead) {
            _ if dead.or(empty).is_none() => return None,
            (true, _) => {
                let (dead, empty) = (row.dead_for, row.empty_for);
                ("down", Some(Lasting(sum(dead.0, empty.0), sum(dead.1, empty.1))))
            }
            (false, Some(_)) => ("failing", dead),
            (false, None) => ("at risk", None),
        };
        let lasting = |it| match it {
            Lasting(Some(0), None) => "for an unknown time".to_owned(),
            _ => format!("for {}", clock::lasting(it, "ever")),
        };
        let share = (row.dead_share * 100.0).round().max(1.0);
        let dead = dead.map(|it| format!("{share}% of requests go to dead pods {}", lasting(it)));
        let empty = empty.map(|it| format!("no endpoint {}", lasting(it)));
        let back = match back {
            None => "-".to_owned(),
            Some(Lasting(Some(0), None)) => "unknown".to_owned(),
            Some(back) => clock::lasting(back, "never"),
        };
        let why = dead.into_iter().chain(empty).collect::<Vec<_>>().join("; ");
        Some(Line { cells: vec![row.name.clone(), state.to_owned(), back, why], is_down })
    };
    report.services.iter().filter_map(line).collect()
}
