//! A postmortem's downtime, and its scores against the forecast, as rows and sentences.

use nodeloss_forecast::{Kind, Lasting};
use nodeloss_incident::fit::{Fit, Step};
use nodeloss_incident::postmortem::{ForecastScore, Postmortem};
use nodeloss_model::{count, listed};

use super::postmortem::length;

/// Each row's cells, and whether it stands out.
pub(crate) type Rows = Vec<(Vec<String>, bool)>;

pub(crate) fn range(lasting: Lasting) -> String {
    match (lasting.0.unwrap_or(0), lasting.1) {
        (0, Some(0)) => "-".to_owned(),
        (0, None) => "unknown".to_owned(),
        (0, Some(most)) => format!("up to {}", length(most)),
        (least, None) => format!("at least {}", length(least)),
        (least, Some(most)) if length(least) == length(most) => length(most),
        (least, Some(most)) => format!("{}-{}", length(least), length(most)),
    }
}

pub(super) fn headline(report: &Postmortem) -> Option<String> {
    let workloads = report.workloads.iter().map(|it| (it.name.clone(), it.down_for, it.still_down));
    let services = report
        .services
        .iter()
        .map(|it| (format!("Service {}", it.name), it.down_for, it.still_down));
    let mut all: Vec<_> =
        services.chain(workloads).filter(|it| it.1 != Lasting::NOT_AT_ALL).collect();
    all.sort_by_key(|(_, lasting, is_open)| std::cmp::Reverse((*is_open, lasting.0)));
    let is_sure = |lasting: Lasting| lasting.0 > Some(0);
    let Some((name, lasting, is_open)) = all.first() else {
        return (!report.workloads.is_empty()).then(|| "No workload was down.".to_owned());
    };
    let first = match (*is_open, is_sure(*lasting)) {
        (true, _) => format!("{name} is still down, after {}", range(*lasting)),
        (false, true) => format!("{name} was down for {}", range(*lasting)),
        (false, false) => {
            return Some(format!("{} may have been down.", listed(all.iter().map(|it| &it.0), 2)));
        }
    };
    let services = report.services.iter().filter(|it| is_sure(it.down_for)).count();
    let workloads = report.workloads.iter().filter(|it| is_sure(it.down_for)).count();
    let kinds = [(services, "Service"), (workloads, "workload")].into_iter().filter(|it| it.0 > 0);
    Some(match services + workloads {
        ..2 => format!("{first}."),
        _ => format!(
            "{first}. In all, {} were down.",
            listed(kinds.map(|(number, noun)| count(number, noun)), 2)
        ),
    })
}

pub(crate) const SERVICES: &[&str] =
    &["Service", "Down for", "No endpoint", "To dead pods", "At the end"];

pub(crate) fn services(report: &Postmortem) -> Rows {
    let rows = report.services.iter().map(|it| {
        let lengths = [it.down_for, it.empty_for, it.dead_for].map(range);
        let end = if it.still_down { "still down" } else { "-" };
        (
            [it.name.clone()].into_iter().chain(lengths).chain([end.to_owned()]).collect(),
            it.still_down,
        )
    });
    rows.collect()
}

pub(crate) const WORKLOADS: &[&str] = &["Workload", "Down for", "Short for", "At the end"];

pub(crate) fn workloads(report: &Postmortem) -> Rows {
    let rows = report.workloads.iter().map(|it| {
        let end = match (it.still_down, it.still_degraded) {
            (true, _) => "still down",
            (_, true) => "still short",
            _ => "-",
        };
        (
            vec![it.name.clone(), range(it.down_for), range(it.degraded_for), end.to_owned()],
            it.still_degraded,
        )
    });
    rows.collect()
}

pub(crate) fn score(score: &ForecastScore) -> String {
    let mut text = format!(
        "Loss of {} at {}: {} of {} came inside the windows that were forecast.",
        listed(&score.nodes, 3),
        score.from.dated(),
        score.inside,
        count(score.inside + score.outside, "event")
    );
    text.extend(score.suspect.iter().map(|suspect| format!(" {}", suspect.text)));
    text.extend(
        score.ended_by.iter().map(|why| format!(" Scoring ended at {}, when {why}.", score.until)),
    );
    text
}

pub(crate) const MISSES: &[&str] = &["Event", "Forecast", "Came after", "Result", "Object"];

pub(crate) fn misses(score: &ForecastScore) -> Rows {
    let row = |Step { subject, at, forecast, result }: &Step| {
        let event = match subject.kind {
            Kind::NodeUnknown => "marked Unknown",
            Kind::NodeTainted => "tainted",
            Kind::PodNotReady => "marked not Ready",
            Kind::PodEvicted => "deleted",
            _ => "replacement Ready",
        };
        let result = match result {
            Fit::Inside => return None,
            Fit::Early => "early",
            Fit::Late => "late",
            Fit::Unforecast => "not forecast",
            Fit::Missing => "did not come",
        };
        let window = forecast
            .map_or("-".to_owned(), |it| format!("{}-{}", length(it.earliest), length(it.latest)));
        let at = at.map_or("-".to_owned(), |at| length(at.round() as i64));
        Some((vec![event.to_owned(), window, at, result.to_owned(), subject.object.clone()], true))
    };
    score.steps.iter().filter_map(row).collect()
}
