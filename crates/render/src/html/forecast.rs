//! A forecast's page.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::{Event, Forecast, Kind, Lasting, Range, Verdict, WorkloadForecast};
use nodeloss_index::Ownership;
use nodeloss_model::Cluster;

use super::axis::{Axis, Chart, Mark};
use super::model::{Cell, Harm, Key, Map, Page, Row, Table, Tile};
use super::{Error, finish, group, headline};
use crate::forecast::{back_after, settings};
use crate::{Detail, clock};

/// More windows of one kind than this are drawn as one.
const WINDOWS_PER_KIND: usize = 4;

pub(super) const BANDS: [Key; 2] =
    [("band down", "no pod serves"), ("band degraded", "fewer pods serve")];
const WINDOWS: [(Kind, Key); 8] = [
    (Kind::NodeUnknown, ("window first", "marked Unknown")),
    (Kind::PodNotReady, ("window first", "marked not Ready")),
    (Kind::NodeTainted, ("window second", "tainted")),
    (Kind::PodEvicted, ("window third", "deleted")),
    (Kind::NodeDeleted, ("window third", "deleted")),
    (Kind::PodGone, ("window fourth", "removed from the API")),
    (Kind::ReplacementPending, ("window second", "replacement Pending")),
    (Kind::ReplacementReady, ("window last", "replacement Ready")),
];

pub fn forecast(forecast: &Forecast, cluster: &Cluster) -> Result<String, Error> {
    let axis = axis(forecast);
    let verdicts: BTreeMap<&str, Verdict> =
        forecast.workloads.iter().map(|own| (&*own.name, own.verdict)).collect();
    let ownership = Ownership::new(cluster);
    let mut worst: BTreeMap<&str, Verdict> =
        forecast.lost.iter().map(|node| (&**node, Verdict::Unharmed)).collect();
    let mut homes: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (pod, (workload, _)) in cluster.pods.iter().zip(&ownership.of_pod) {
        let (workload, node) =
            (&*ownership.workloads[*workload].title, pod.node.as_deref().unwrap_or_default());
        if let Some((own, verdict)) = worst.get_mut(node).zip(verdicts.get(workload)) {
            *own = *verdict.min(own);
            homes.entry(workload).or_default().insert(node);
        }
    }
    let tiles = cluster.nodes.iter().map(|node| {
        let (harm, words) =
            worst.get(&*node.name).map_or((Harm::Untouched, "stays up"), |own| Harm::of(*own));
        (group(node, None), Tile { name: node.name.to_string(), harm, words })
    });
    let mut events: BTreeMap<&str, Vec<&Event>> = BTreeMap::new();
    for event in &forecast.events {
        events.entry(event.workload.as_deref().unwrap_or(&event.object)).or_default().push(event);
    }
    let windows = |name: &str| windows(&axis, events.get(name).map_or(&[], Vec::as_slice));
    let workloads = forecast.workloads.iter().map(|own| {
        let (harm, words) = Harm::of(own.verdict);
        let ready = format!("{} of {}", clock::amount(own.serving.lowest), own.serving.before);
        let cells = vec![
            Cell::text(&own.name),
            Cell::ranked(words, own.verdict as i64),
            Cell::ranked(ready, own.serving.lowest.0 as i64),
            Cell::ranked(back_after(own), own.back_after.worst()),
        ];
        let tags =
            homes.get(&*own.name).into_iter().flatten().copied().collect::<Vec<_>>().join(" ");
        let lane = bands(&axis, own).into_iter().chain(windows(&own.name)).collect();
        Row { harm, cells, lane, remark: own.why.to_string(), tags }
    });
    let nodes = worst.iter().map(|(name, verdict)| {
        let (harm, words) = Harm::of(*verdict);
        let zone = cluster
            .node_index(name)
            .map(|node| group(&cluster.nodes[node], None))
            .unwrap_or_default();
        let cells = vec![Cell::text(name), Cell::text(zone), Cell::ranked(words, *verdict as i64)];
        Row { harm, cells, lane: windows(name), ..Row::default() }
    });
    let lasting = |own: Lasting| Cell::ranked(clock::lasting(own, "for ever"), own.worst());
    let services = forecast.services.iter().map(|own| {
        let share = (own.dead_share * 100.0).round() as i64;
        let cells = vec![
            Cell::text(&own.name),
            lasting(own.empty_for),
            Cell::ranked(format!("{share}%"), share),
            lasting(own.dead_for),
        ];
        Row { cells, ..Row::default() }
    });
    let keys = |of_pods: bool| {
        let own = WINDOWS.iter().filter(move |(kind, _)| kind.is_namespaced() == of_pods);
        BANDS.into_iter().chain(own.map(|(_, key)| *key)).collect::<Vec<_>>()
    };
    let knock_on = forecast.knock_on.iter().map(|own| own.detail.clone());
    finish(&Page {
        title: "Forecast",
        headline: headline(&crate::forecast(forecast, Detail::Brief)),
        warnings: knock_on.chain(forecast.warnings.iter().cloned()).collect(),
        chart: chart(forecast, "Ready replicas of the workloads that are hit"),
        map: Map::new(
            "Nodes, by the harm that their loss does",
            tiles,
            &[&Harm::KEYS[..], &[("untouched", "stays up")]].concat(),
        ),
        tables: vec![
            Table::new("Workloads", &["Workload", "Harm", "Fewest ready", "Back after"], workloads)
                .with_lanes(axis.clone(), &keys(true)),
            Table::new("Lost nodes", &["Node", "Zone", "Worst harm"], nodes)
                .with_lanes(axis.clone(), &keys(false)),
            Table::new(
                "Services",
                &["Service", "No endpoint", "Requests to dead pods", "For"],
                services,
            ),
        ],
        folded: Vec::new(),
        notes: forecast
            .notes
            .iter()
            .cloned()
            .chain([settings(&forecast.settings, Detail::Brief).join(" ")])
            .collect(),
    })
}

fn axis(forecast: &Forecast) -> Axis {
    let changes = forecast.workloads.iter().filter_map(|own| Some(own.serving_over_time.last()?.0));
    let last = forecast.events.iter().map(|event| event.latest).chain(changes).max().unwrap_or(0);
    Axis::new(forecast.until.unwrap_or(last))
}

pub(super) fn chart(forecast: &Forecast, title: &str) -> Option<Chart> {
    let hit = || forecast.workloads.iter().filter(|own| own.verdict != Verdict::PerNode);
    let series = hit().map(|own| (own.serving.before, &own.serving_over_time[..]));
    hit().next().map(|_| axis(forecast).chart(title.to_owned(), series))
}

/// While it is short of pods, and while it has none.
fn bands(axis: &Axis, workload: &WorkloadForecast) -> Vec<Mark> {
    let (points, before) = (&workload.serving_over_time, workload.serving.before);
    let state = |Range(least, most): Range<usize>| match least {
        _ if least >= before => None,
        0 => Some((BANDS[0], most > 0)),
        _ => Some((BANDS[1], most >= before)),
    };
    let spells: Vec<_> =
        points.chunk_by(|a, b| state(a.1) == state(b.1)).map(|own| own[0]).collect();
    let band = |(place, (from, serving)): (usize, &(i64, Range<usize>))| {
        let (((class, words), is_unsure), until) =
            (state(*serving)?, spells.get(place + 1).map(|own| own.0));
        let span = until.map_or(format!("from {}", clock::time(*from)), |until| {
            clock::window(Range(*from, until))
        });
        let title = format!("{}{words}: {span}", if is_unsure { "perhaps " } else { "" });
        Some(axis.mark(class, *from, until, title).unsure(is_unsure))
    };
    spells.iter().enumerate().filter_map(band).collect()
}

fn windows(axis: &Axis, events: &[&Event]) -> Vec<Mark> {
    let mut marks = Vec::new();
    for (kind, (class, words)) in WINDOWS {
        let own = events.iter().filter(|event| event.kind == kind);
        let mut all: BTreeSet<_> =
            own.map(|own| (Range(own.earliest, own.latest), own.certain)).collect();
        if all.len() > WINDOWS_PER_KIND {
            let whole =
                Range::over(all.iter().flat_map(|(own, _)| [own.0, own.1])).unwrap_or_default();
            all = BTreeSet::from([(whole, all.iter().any(|(_, certain)| *certain))]);
        }
        marks.extend(all.into_iter().map(|(window, certain)| {
            let title = format!(
                "{}{words}: {}",
                if certain { "" } else { "perhaps " },
                clock::window(window)
            );
            axis.mark(class, window.0, Some(window.1), title).unsure(!certain)
        }));
    }
    marks
}
