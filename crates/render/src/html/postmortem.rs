//! A postmortem's page.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::{Lasting, Range};
use nodeloss_incident::Stamp;
use nodeloss_incident::postmortem::{Happening, Link, Outcome, Phase, PodChain, Postmortem};

use super::axis::{Axis, Mark};
use super::model::{Cell, Harm, Key, Map, Page, Row, Table, Tile};
use super::{Error, finish};
use crate::incident::downtime::{self, Rows, range};
use crate::incident::postmortem::{CHAIN, basis, headline, length, link_cells, outcome, time_rows};

/// In the order of [`Phase::ALL`].
const PHASES: [&str; 6] =
    ["band first", "band second", "band third", "band fourth", "band fifth", "band last"];
/// Far more than a zone can have, whatever a recording says.
const MOST_NODES: usize = 100_000;
const PREDICTED: Key = ("window predicted", "predicted time of a step");
const KEYS: [Key; 5] = [
    ("lasting", "a pod is still down, or lost"),
    ("unknown", "a pod's outcome is unknown"),
    ("down", "its pods recovered"),
    ("harmless", "failed, with no pod outage"),
    ("untouched", "stayed up"),
];

fn harm(pod: &PodChain) -> Harm {
    match pod.outcome {
        Outcome::Down | Outcome::Lost => Harm::Lasting,
        Outcome::Unknown => Harm::Unknown,
        Outcome::Replaced | Outcome::Returned => Harm::Down,
    }
}

pub fn postmortem(report: &Postmortem) -> Result<String, Error> {
    let starts = report
        .nodes
        .iter()
        .map(|chain| chain.from)
        .chain(report.pods.iter().map(|chain| chain.from));
    let zero = starts.min().unwrap_or(report.until);
    let second = |at: Stamp| (at.0 - zero.0).0 / 1000;
    let axis =
        Axis::new(report.pods.iter().map(|pod| second(pod.from) + pod.seconds).max().unwrap_or(0));

    // The pods are in order of their outages, so each workload's first is its longest.
    let mut workloads: BTreeMap<&str, Vec<&PodChain>> = BTreeMap::new();
    report.pods.iter().for_each(|pod| workloads.entry(&pod.workload).or_default().push(pod));
    let mut workloads: Vec<_> = workloads.into_values().collect();
    workloads.sort_by_key(|pods| std::cmp::Reverse(pods[0].seconds));
    let lanes = workloads.iter().map(|pods| {
        let pod = pods[0];
        let cells = vec![
            Cell::text(&pod.workload),
            Cell::count(pods.len()),
            Cell::text(outcome(pod)),
            Cell::ranked(range(pod.out_for), pod.seconds),
        ];
        let nodes: BTreeSet<&str> = pods.iter().filter_map(|pod| pod.node.as_deref()).collect();
        let deletion =
            pod.steps.iter().find(|link| link.step == Happening::Deletion).map(|link| &link.detail);
        let gaps = pod.steps.iter().filter_map(|link| link.gap.as_ref());
        let remark = deletion.into_iter().chain(gaps).cloned().collect::<Vec<_>>().join("; ");
        Row {
            harm: harm(pod),
            cells,
            lane: lane(&axis, pod, &second),
            remark,
            tags: Vec::from_iter(nodes).join(" "),
        }
    });
    let keys: Vec<Key> = PHASES
        .into_iter()
        .zip(Phase::ALL.iter().map(|phase| phase.name()))
        .chain([PREDICTED])
        .collect();
    let savings = report.savings.iter().map(|saving| {
        let cells = vec![
            Cell::text(&saving.text),
            Cell::ranked(length(saving.pod_seconds), saving.pod_seconds),
            Cell::count(saving.pods),
        ];
        Row { cells, ..Row::default() }
    });
    let time = time_rows(report).into_iter().zip(report.time.values()).enumerate().map(
        |(place, (texts, spent))| {
            let ranks = [place as i64, spent.pod_seconds, spent.pod_seconds, spent.longest];
            Row {
                cells: texts
                    .iter()
                    .zip(ranks)
                    .map(|(text, rank)| Cell::ranked(text, rank))
                    .collect(),
                ..Row::default()
            }
        },
    );
    let chain = |title: String, links: &[Link]| {
        let row = |link: &Link| {
            let harm = if link.gap.is_some() { Harm::Down } else { Harm::Untouched };
            Row { harm, ..Row::plain(link_cells(link)) }
        };
        Table::new(&title, CHAIN, links.iter().map(row))
    };
    let node_chains = report
        .nodes
        .iter()
        .map(|node| chain(format!("Node {}, from {}", node.name, node.from), &node.steps));
    let pod_chains =
        workloads.iter().map(|pods| chain(format!("Pod {}", pods[0].name), &pods[0].steps));

    // A pod that is out more than once is one replica.
    let mut outages: BTreeMap<&str, Vec<(i64, Range<usize>)>> = BTreeMap::new();
    for pod in &report.pods {
        let back =
            (harm(pod) == Harm::Down).then_some((second(pod.from) + pod.seconds, Range(1, 1)));
        let doubt =
            (harm(pod) == Harm::Unknown).then_some((second(pod.from) + pod.seconds, Range(0, 1)));
        outages
            .entry(&pod.name)
            .or_default()
            .extend([(second(pod.from), Range(0, 0))].into_iter().chain(back).chain(doubt));
    }
    outages.values_mut().for_each(|points| points.sort());
    let title = format!("Ready replicas among the affected pods, from {}", zero.dated());
    let (warnings, notes) = report.notes.split_at(usize::from(report.lacks_events));
    let services = report.services.iter().map(|it| vec![it.down_for, it.empty_for, it.dead_for]);
    let downtimes = report.workloads.iter().map(|it| vec![it.down_for, it.degraded_for]);
    let scores = report.forecasts.iter().map(|score| Row::plain([downtime::score(score)]));
    let misses =
        report.forecasts.iter().flat_map(downtime::misses).map(|(cells, _)| Row::plain(cells));
    finish(&Page {
        title: "Postmortem",
        headline: headline(report),
        subtitle: String::new(),
        lead: Vec::new(),
        blocks: Vec::new(),
        warnings: warnings.to_vec(),
        chart: (!outages.is_empty())
            .then(|| axis.chart(title, outages.values().map(|points| (1, &points[..])))),
        map: Map::new("Nodes, by the impact of their loss", tiles(report).into_iter(), &KEYS),
        tables: vec![
            Table::new(
                "Downtime of Services, from the loss",
                downtime::SERVICES,
                sortable(downtime::services(report), services),
            ),
            Table::new(
                "Downtime of workloads, from the loss",
                downtime::WORKLOADS,
                sortable(downtime::workloads(report), downtimes),
            ),
            Table::new(
                "Workloads, each by its longest outage",
                &["Workload", "Pods", "Outcome", "Out for"],
                lanes,
            )
            .with_lanes(axis.clone(), &keys),
            Table::new(
                "What would have saved the most time",
                &["Change", "Saves up to, summed over the pods", "Pods"],
                savings,
            ),
            Table::new(
                "Where the time went",
                &["Phase", "Summed over the pods", "Share", "Longest"],
                time.filter(|_| !outages.is_empty()),
            ),
            Table::new("Against the forecast", &["Score"], scores),
            Table::new("Events outside their forecast windows", downtime::MISSES, misses),
        ],
        folded: node_chains.chain(pod_chains).collect(),
        notes: notes.iter().cloned().chain([basis(report)]).collect(),
    })
}

/// `lengths` are those of each row's cells after its first.
fn sortable(rows: Rows, lengths: impl Iterator<Item = Vec<Lasting>>) -> impl Iterator<Item = Row> {
    rows.into_iter().zip(lengths).map(|((texts, is_open), lengths)| {
        let cell = |(column, text): (usize, String)| match column
            .checked_sub(1)
            .and_then(|it| lengths.get(it))
        {
            Some(length) => Cell::ranked(text, length.0.unwrap_or(0)),
            None => Cell::text(text),
        };
        let harm = if is_open { Harm::Lasting } else { Harm::Untouched };
        Row { harm, cells: texts.into_iter().enumerate().map(cell).collect(), ..Row::default() }
    })
}

fn lane(axis: &Axis, pod: &PodChain, second: &impl Fn(Stamp) -> i64) -> Vec<Mark> {
    let (mut marks, mut from) = (Vec::new(), second(pod.from));
    for (class, (phase, seconds)) in
        PHASES.into_iter().zip(&pod.phases).filter(|(_, seconds)| *seconds.1 > 0)
    {
        marks.push(axis.mark(
            class,
            from,
            Some(from + seconds),
            format!("{}: {}", phase.name(), length(*seconds)),
        ));
        from += seconds;
    }
    for (link, window) in pod.steps.iter().filter_map(|link| Some((link, link.predicted?))) {
        let title = format!("{}, predicted at {window}", link.step.name());
        marks.push(axis.mark(PREDICTED.0, second(window.0), Some(second(window.1)), title));
    }
    marks
}

fn tiles(report: &Postmortem) -> Vec<(String, Tile)> {
    let mut failed: BTreeMap<&str, (&str, Harm)> = BTreeMap::new();
    for node in &report.nodes {
        failed.insert(&node.name, (node.zone.as_deref().unwrap_or("(deleted)"), Harm::Harmless));
    }
    for pod in &report.pods {
        if let Some((_, worst)) = pod.node.as_deref().and_then(|node| failed.get_mut(node)) {
            *worst = harm(pod).min(*worst);
        }
    }
    let tile = |zone: &str, name: &str, harm: Harm| {
        let words = KEYS.iter().find(|key| key.0 == harm.class()).map_or("", |key| key.1);
        (zone.to_owned(), Tile { name: name.to_owned(), harm, words })
    };
    let sound = report.zones.iter().flat_map(|(zone, all)| {
        let down = failed.values().filter(|node| node.0 == zone).count();
        (down..*all.min(&MOST_NODES)).map(move |_| tile(zone, "", Harm::Untouched))
    });
    failed.iter().map(|(name, (zone, harm))| tile(zone, name, *harm)).chain(sound).collect()
}
