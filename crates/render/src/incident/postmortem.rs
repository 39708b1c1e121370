//! A postmortem's outline: the downtime, where the time went, what would have helped, the evidence.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_incident::postmortem::{Link, NodeChain, Outcome, Phase, PodChain, Postmortem};
use nodeloss_incident::{Source, about};
use nodeloss_model::{Span, count, listed};

use super::downtime::{self, Rows, range};
use crate::Detail;
use crate::document::Block;

const NODES: usize = 3;
const PODS: usize = 4;
const WORKLOAD_ROWS: usize = 12;
const SAVINGS: usize = 3;
/// A bound within so many seconds of what is known may stand for it.
const CLOSE: i64 = 60;
const SCORES: usize = 3;
const MISSES: usize = 5;

pub(crate) fn length(seconds: i64) -> String {
    about(Span::secs(seconds))
}

pub(super) fn document(report: &Postmortem, detail: Detail) -> Vec<Block> {
    let (warning, notes) = report.notes.split_at(usize::from(report.lacks_events));
    let mut blocks = match warning {
        [warning] => vec![Block::Title(warning.clone()), Block::Paragraph(headline(report))],
        _ => vec![Block::Title(headline(report))],
    };
    for (title, columns, rows) in [
        ("Downtime of Services, from the loss", downtime::SERVICES, downtime::services(report)),
        ("Downtime of workloads, from the loss", downtime::WORKLOADS, downtime::workloads(report)),
    ] {
        blocks.extend((!rows.is_empty()).then(|| Block::Heading(title.to_owned())));
        blocks.extend(table(columns, rows, detail.limit(WORKLOAD_ROWS)));
    }
    if !report.pods.is_empty() && !is_undated(report) {
        blocks.extend([
            Block::Heading("Where the time went, summed over the pods".to_owned()),
            Block::Table(
                &["Phase", "Total", "Share", "Longest"],
                time_rows(report).into_iter().map(|cells| (cells, false)).collect(),
            ),
        ]);
    }
    if !report.savings.is_empty() {
        let rows = report.savings.iter().take(detail.limit(SAVINGS));
        let rows = rows.map(|saving| {
            (vec![length(saving.pod_seconds), saving.pods.to_string(), saving.text.clone()], false)
        });
        blocks.push(Block::Heading("What would have saved the most time".to_owned()));
        blocks.push(Block::Table(&["Saves up to", "Pods", "Change"], rows.collect()));
    }
    blocks.extend(
        (!report.forecasts.is_empty()).then(|| Block::Heading("Against the forecast".to_owned())),
    );
    for score in report.forecasts.iter().rev().take(detail.limit(SCORES)) {
        blocks.push(Block::Paragraph(downtime::score(score)));
        blocks.extend(table(downtime::MISSES, downtime::misses(score), detail.limit(MISSES)));
    }
    blocks.extend(
        left_out(report.forecasts.len().saturating_sub(detail.limit(SCORES)), "score")
            .map(Block::Aside),
    );
    let alike = alike(report, detail);
    if !alike.is_empty() {
        let rows = alike.iter().take(detail.limit(WORKLOAD_ROWS)).map(|(pod, pods)| {
            let cause = pod.cause.map_or("-", |cause| cause.name()).to_owned();
            let cells = vec![
                pod.workload.clone(),
                pods.to_string(),
                range(pod.out_for),
                cause,
                outcome(pod).to_owned(),
            ];
            (cells, pod.outcome == Outcome::Down)
        });
        blocks.push(Block::Heading("Pods, by workload".to_owned()));
        blocks.push(Block::Table(
            &["Workload", "Pods", "Out for", "Deleted by", "Outcome"],
            rows.collect(),
        ));
        blocks.extend(
            left_out(alike.len().saturating_sub(detail.limit(WORKLOAD_ROWS)), "row")
                .map(Block::Aside),
        );
    }
    let has_gap = |steps: &[Link]| steps.iter().any(|link| link.gap.is_some());
    let mut nodes: Vec<&NodeChain> = report.nodes.iter().collect();
    nodes.sort_by_key(|node| {
        detail == Detail::Brief && report.nodes.len() > NODES && !has_gap(&node.steps)
    });
    for node in nodes.iter().take(detail.limit(NODES)) {
        blocks.extend([Block::Heading(format!("Node {}", node.name)), chain(&node.steps)]);
    }
    blocks.extend(
        left_out(nodes.len().saturating_sub(detail.limit(NODES)), "node failure").map(Block::Aside),
    );
    let mut pods: Vec<&PodChain> = alike.iter().map(|(pod, _)| *pod).collect();
    // One of each outcome, before a second of any.
    let mut outcomes = BTreeSet::new();
    pods.sort_by_cached_key(|pod| !outcomes.insert((pod.cause, pod.outcome, has_gap(&pod.steps))));
    pods.truncate(detail.limit(PODS));
    for pod in &pods {
        let node = pod.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        blocks.extend([Block::Heading(format!("Pod {}{node}", pod.name)), chain(&pod.steps)]);
    }
    blocks.extend(left_out(report.pods.len() - pods.len(), "pod").map(Block::Aside));
    blocks.push(Block::Heading("Basis".to_owned()));
    blocks.extend(notes.iter().cloned().map(Block::Paragraph));
    blocks.push(Block::Aside(basis(report)));
    blocks
}

fn table(
    columns: &'static [&'static str],
    mut rows: Rows,
    most: usize,
) -> impl Iterator<Item = Block> {
    let more = left_out(rows.len().saturating_sub(most), "row").map(Block::Aside);
    rows.truncate(most);
    (!rows.is_empty()).then_some(Block::Table(columns, rows)).into_iter().chain(more)
}

fn left_out(number: usize, noun: &str) -> Option<String> {
    let more = count(number, &format!("more {noun}"));
    (number > 0).then(|| format!("... and {more}; --all shows them."))
}

pub(crate) fn basis(report: &Postmortem) -> String {
    format!("The evidence ends at {}. {}", report.until.dated(), report.basis)
}

/// The longest outage among each workload's pods with one outcome, and how many those are.
fn alike(report: &Postmortem, detail: Detail) -> Vec<(&PodChain, usize)> {
    let (mut places, mut rows) = (BTreeMap::new(), Vec::new());
    for (number, pod) in report.pods.iter().enumerate() {
        let key =
            (&pod.workload, pod.cause, pod.outcome, (detail == Detail::All).then_some(number));
        let place = *places.entry(key).or_insert_with(|| {
            rows.push((pod, 0));
            rows.len() - 1
        });
        rows[place].1 += 1;
    }
    rows
}

pub(crate) fn outcome(pod: &PodChain) -> &'static str {
    match pod.outcome {
        Outcome::Replaced => "replaced",
        Outcome::Returned => "back with its node",
        Outcome::Lost => "lost: it has no owner",
        Outcome::Down => "still down",
        Outcome::Unknown => "unknown",
    }
}

pub(crate) fn headline(report: &Postmortem) -> String {
    let nodes: BTreeSet<_> = report.nodes.iter().map(|node| &node.name).collect();
    let began =
        report.nodes.iter().map(|node| node.from).min().map(|at| at.dated()).unwrap_or_default();
    let mut text = match (nodes.len(), report.nodes.len()) {
        (0, _) if report.pods.is_empty() => {
            return "The evidence shows no node loss, and no disrupted pod.".to_owned();
        }
        (0, _) => "No node failed.".to_owned(),
        (_, all) if report.nodes.iter().all(|node| node.or_earlier) => {
            let back = report.nodes[all - 1].back.unwrap_or(report.until).dated();
            format!("{} failed at an unknown time, and came back by {back}.", listed(nodes, 2))
        }
        (1, 1) => format!("{} failed at {began}.", listed(nodes, 1)),
        (1, times) => format!("{} failed {times} times, from {began}.", listed(nodes, 1)),
        (many, _) => format!("{many} nodes failed, from {began}."),
    };
    let of = |outcome| report.pods.iter().filter(move |pod| pod.outcome == outcome);
    let back = || of(Outcome::Replaced).chain(of(Outcome::Returned));
    let outcomes = [
        (
            back().count(),
            match back().try_fold(0, |most, pod| Some(pod.out_for.1?.max(most))) {
                Some(most) if back().all(|pod| pod.out_for.worst() <= pod.seconds + CLOSE) => {
                    format!("recovered within {}", length(most))
                }
                _ => "recovered".to_owned(),
            },
        ),
        (of(Outcome::Down).count(), "still down".to_owned()),
        (of(Outcome::Lost).count(), "lost".to_owned()),
        (of(Outcome::Unknown).count(), "with an unknown outcome".to_owned()),
    ];
    let outcomes: Vec<_> = outcomes
        .iter()
        .filter(|words| words.0 > 0)
        .map(|(pods, words)| format!("{} {words}", count(*pods, "pod")))
        .collect();
    if !outcomes.is_empty() {
        text += &format!(" {}.", outcomes.join(", "));
    }
    let total: i64 = report.time.values().map(|spent| spent.pod_seconds).sum();
    let is_undated = is_undated(report);
    if let Some((phase, spent)) = report
        .time
        .iter()
        .max_by_key(|(_, spent)| spent.pod_seconds)
        .filter(|_| total > 0 && !is_undated)
    {
        text +=
            &format!(" Most time went to {} ({}%).", phase.name(), share(spent.pod_seconds, total));
    }
    downtime::headline(report).map_or(text.clone(), |first| format!("{first} {text}"))
}

/// No pod's outage has a known start, so its phases mean nothing.
fn is_undated(report: &Postmortem) -> bool {
    report.pods.iter().all(|pod| pod.out_for.1.is_none())
}

fn share(part: i64, total: i64) -> i64 {
    (part.saturating_mul(100) + total / 2) / total.max(1)
}

pub(crate) fn time_rows(report: &Postmortem) -> Vec<Vec<String>> {
    let total: i64 = report.time.values().map(|spent| spent.pod_seconds).sum();
    let row = |phase: &Phase| {
        let spent = report.time[phase];
        let share = format!("{}%", share(spent.pod_seconds, total));
        vec![phase.name().to_owned(), length(spent.pod_seconds), share, length(spent.longest)]
    };
    Phase::ALL.iter().map(row).collect()
}

pub(crate) const CHAIN: &[&str] = &["Time", "Predicted", "Source", "Step"];

fn chain(links: &[Link]) -> Block {
    Block::Table(CHAIN, links.iter().map(|link| (link_cells(link), link.gap.is_some())).collect())
}

pub(crate) fn link_cells(link: &Link) -> Vec<String> {
    let time = link.at.map_or("-".to_owned(), |at| {
        if link.or_earlier { format!("by {at}") } else { at.to_string() }
    });
    let source = link.source.map_or("-", |source| match source {
        Source::Lease => "Lease",
        Source::Node => "Node",
        Source::Pod => "Pod",
        Source::Event => "Event",
        Source::EndpointSlice => "EndpointSlice",
        Source::Watch => "watch",
        Source::Inferred => "inferred",
    });
    let gap = link.gap.as_ref().map(|gap| format!(". Gap: {gap}")).unwrap_or_default();
    let predicted = link.predicted.map_or("-".to_owned(), |window| window.to_string());
    vec![time, predicted, source.to_owned(), format!("{}{gap}", link.detail)]
}
