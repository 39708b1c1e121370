//! The answer, in one sentence.

use nodeloss_forecast::{Forecast, Lasting, Range, Verdict, WorkloadForecast};
use nodeloss_model::Action;
use nodeloss_model::{count, listed};

use crate::clock;

/// What to say of one workload with each verdict, and of several.
const PHRASES: [(Verdict, &str, &str); 5] = [
    (Verdict::NeverRecovers, "never recovers", "never recover"),
    (Verdict::MayNotRecover, "may never recover", "may never recover"),
    (Verdict::Unknown, "cannot be judged", "cannot be judged"),
    (Verdict::Down, "is down", "are down"),
    (Verdict::Degraded, "is degraded", "are degraded"),
];

pub(super) fn headline(forecast: &Forecast) -> String {
    let mut clauses: Vec<String> = Vec::new();
    for (verdict, one, many) in PHRASES {
        let workloads: Vec<_> =
            forecast.workloads.iter().filter(|workload| workload.verdict == verdict).collect();
        if workloads.is_empty() {
            continue;
        }
        let subject = if clauses.is_empty() {
            count(workloads.len(), "workload")
        } else {
            workloads.len().to_string()
        };
        let length =
            how_long(verdict, &workloads).map(|range| format!(" {}", clock::roughly(range)));
        clauses.push(format!(
            "{subject} {}{}",
            if workloads.len() == 1 { one } else { many },
            length.unwrap_or_default()
        ));
    }
    let emptied = forecast
        .services
        .iter()
        .filter(|service| service.endpoints > 0 && service.empty_for.0.is_none())
        .count();
    if emptied > 0
        && forecast.workloads.iter().all(|workload| workload.verdict != Verdict::NeverRecovers)
    {
        clauses.insert(0, format!("{} left with no endpoint for ever", count(emptied, "Service")));
    }
    if clauses.is_empty() {
        let has_per_node =
            forecast.workloads.iter().any(|workload| workload.verdict == Verdict::PerNode);
        clauses.push(
            if has_per_node {
                "only DaemonSet and static pods are affected"
            } else {
                "no workload is harmed"
            }
            .to_owned(),
        );
    }
    let scope = forecast.namespace.as_ref().map(|namespace| format!(", in namespace {namespace}"));
    let control_plane =
        forecast.knock_on.iter().filter(|knock_on| knock_on.kind.is_control_plane());
    let proviso = match control_plane.map(|knock_on| knock_on.certain).max() {
        Some(true) => "the control plane fails; ",
        Some(false) => "the control plane may fail. If it survives, ",
        None => "",
    };
    let earlier = match forecast
        .workloads
        .iter()
        .filter(|workload| workload.predates_loss && workload.verdict < Verdict::PerNode)
        .count()
    {
        0 => String::new(),
        some => format!(" For {some} of them the cause is a node that is already down."),
    };
    format!(
        "{}{}: {proviso}{}.{earlier}",
        subject(forecast),
        scope.unwrap_or_default()
            + if forecast.before.is_some() { ", with the changes" } else { "" },
        clauses.join(", ")
    )
}

fn how_long(verdict: Verdict, workloads: &[&WorkloadForecast]) -> Option<Range<i64>> {
    let lengths = workloads.iter().filter_map(|workload| match verdict {
        Verdict::Down => Some(workload.down_for),
        Verdict::Degraded => Some(workload.degraded_for),
        _ => None,
    });
    Range::over(lengths.flat_map(|Lasting(least, most)| [least, most]).flatten())
}

fn subject(forecast: &Forecast) -> String {
    let nodes = match forecast.lost.len() {
        0 => return "In this scenario".to_owned(),
        many if !forecast.zones.is_empty() => {
            format!("{} ({})", listed(&forecast.zones, 3), count(many, "node"))
        }
        1..=3 => listed(&forecast.lost, 3),
        many => count(many, "node"),
    };
    match forecast.steps.as_slice() {
        [lost, .., back] if back.action == Action::Recover && back.nodes == lost.nodes => {
            format!("Losing {nodes} for {}", nodeloss_model::Span::secs(back.at - lost.at))
        }
        _ => format!("Losing {nodes}"),
    }
}
