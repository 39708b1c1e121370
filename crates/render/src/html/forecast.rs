//! A forecast's page.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::{Event, Forecast, Kind, Lasting, Range, Verdict, WorkloadForecast};
use nodeloss_index::Ownership;
use nodeloss_model::Cluster;

use super::axis::{Axis, Chart, Mark};
use super::model::{Cell, Harm, Key, Map, Page, Row, Table, Tile};
use super::{Error, finish, group, headline};
use crate::forecast::{back_after, settings, why_first};
use crate::review::HYPOTHETICAL;
use crate::{Detail, changes, clock};

/// More windows of one kind than this are drawn as one.
const WINDOWS_PER_KIND: usize = 4;

pub(super) const BANDS: [Key; 2] =
    [("band down", "no pod serves"), ("band degraded", "fewer pods serve")];
const WINDOWS: [(Kind, Key); 9] = [
    (Kind::NodeRescued, ("window first", "rescue begins")),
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
        forecast.workloads.iter().map(|workload| (&*workload.name, workload.verdict)).collect();
    let ownership = Ownership::new(cluster);
    let mut worst: BTreeMap<&str, Verdict> =
        forecast.lost.iter().map(|node| (&**node, Verdict::Unharmed)).collect();
    let mut nodes_of: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (pod, (workload, _)) in cluster.pods.iter().zip(&ownership.of_pod) {
        let (workload, node) =
            (&*ownership.workloads[*workload].title, pod.node.as_deref().unwrap_or_default());
        if let Some((so_far, verdict)) = worst.get_mut(node).zip(verdicts.get(workload)) {
            *so_far = *verdict.min(so_far);
            nodes_of.entry(workload).or_default().insert(node);
        }
    }
    let tiles = cluster.nodes.iter().map(|node| {
        let (harm, words) = worst
            .get(&*node.name)
            .map_or((Harm::Untouched, "stays up"), |verdict| Harm::of(*verdict));
        (group(node, None), Tile { name: node.name.to_string(), harm, words })
    });
    let mut events: BTreeMap<&str, Vec<&Event>> = BTreeMap::new();
    for event in &forecast.events {
        events.entry(event.workload.as_deref().unwrap_or(&event.object)).or_default().push(event);
    }
    let windows = |name: &str| windows(&axis, events.get(name).map_or(&[], Vec::as_slice));
    let workloads = forecast.workloads.iter().map(|workload| {
        let (harm, words) = Harm::of(workload.verdict);
        let ready =
            format!("{} of {}", clock::amount(workload.serving.lowest), workload.serving.before);
        let cells = vec![
            Cell::text(&workload.name),
            Cell::ranked(words, workload.verdict as i64),
            Cell::ranked(ready, workload.serving.lowest.0 as i64),
            Cell::ranked(back_after(workload), workload.back_after.worst()),
        ];
        let tags = nodes_of
            .get(&*workload.name)
            .into_iter()
            .flatten()
            .copied()
            .collect::<Vec<_>>()
            .join(" ");
        let lane = bands(&axis, workload).into_iter().chain(windows(&workload.name)).collect();
        Row { harm, cells, lane, remark: workload.why.to_string(), tags }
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
    let lasting =
        |length: Lasting| Cell::ranked(clock::lasting(length, "for ever"), length.worst());
    let services = forecast.services.iter().map(|service| {
        let share = (service.dead_share * 100.0).round() as i64;
        let cells = vec![
            Cell::text(&service.name),
            lasting(service.empty_for),
            Cell::ranked(format!("{share}%"), share),
            lasting(service.dead_for),
        ];
        Row { cells, ..Row::default() }
    });
    let keys = |of_pods: bool| {
        let occurs = |kind: Kind| forecast.events.iter().any(|event| event.kind == kind);
        let wanted =
            WINDOWS.iter().filter(|(kind, _)| kind.is_namespaced() == of_pods && occurs(*kind));
        BANDS.into_iter().chain(wanted.map(|(_, key)| *key)).collect::<Vec<_>>()
    };
    let knock_on = forecast.knock_on.iter().map(|knock_on| knock_on.detail.clone());
    let hypothetical = forecast.before.as_ref().map(|_| HYPOTHETICAL.to_owned());
    let changes =
        forecast.before.as_ref().map(|it| changes::forecast_rows(it, &forecast.workloads));
    finish(&Page {
        title: "Forecast",
        headline: headline(&crate::forecast(forecast, Detail::Brief)),
        lead: forecast
            .workloads
            .first()
            .filter(|it| it.verdict < Verdict::PerNode)
            .map(|it| why_first(&it.name, it))
            .into_iter()
            .collect(),
        warnings: hypothetical
            .into_iter()
            .chain(knock_on)
            .chain(forecast.warnings.iter().cloned())
            .collect(),
        chart: chart(forecast, "Ready replicas of the affected workloads"),
        map: Map::new(
            "Nodes, by the harm that their loss does",
            tiles,
            &[&Harm::KEYS[..], &[("untouched", "stays up")]].concat(),
        ),
        tables: vec![
            Table::before_and_after(changes.unwrap_or_default()),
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
        notes: forecast
            .notes
            .iter()
            .cloned()
            .chain([settings(&forecast.settings, Detail::Brief).join(" ")])
            .collect(),
        ..Page::default()
    })
}

fn axis(forecast: &Forecast) -> Axis {
    let changes =
        forecast.workloads.iter().filter_map(|workload| Some(workload.serving_over_time.last()?.0));
    let last = forecast.events.iter().map(|event| event.latest).chain(changes).max().unwrap_or(0);
    Axis::new(forecast.until.unwrap_or(last))
}

pub(super) fn chart(forecast: &Forecast, title: &str) -> Option<Chart> {
    let hit = || forecast.workloads.iter().filter(|workload| workload.verdict != Verdict::PerNode);
    let series = hit().map(|workload| (workload.serving.before, &workload.serving_over_time[..]));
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
    let periods: Vec<_> =
        points.chunk_by(|a, b| state(a.1) == state(b.1)).map(|run| run[0]).collect();
    let band = |(place, (from, serving)): (usize, &(i64, Range<usize>))| {
        let (((class, words), is_unsure), until) =
            (state(*serving)?, periods.get(place + 1).map(|next| next.0));
        let span = until.map_or(format!("from {}", clock::time(*from)), |until| {
            clock::window(Range(*from, until))
        });
        let title = format!("{}{words}: {span}", if is_unsure { "perhaps " } else { "" });
        Some(axis.mark(class, *from, until, title).unsure(is_unsure))
    };
    periods.iter().enumerate().filter_map(band).collect()
}

fn windows(axis: &Axis, events: &[&Event]) -> Vec<Mark> {
    let mut marks = Vec::new();
    for (kind, (class, words)) in WINDOWS {
        let of_kind = events.iter().filter(|event| event.kind == kind);
        let mut all: BTreeSet<_> =
            of_kind.map(|event| (Range(event.earliest, event.latest), event.certain)).collect();
        if all.len() > WINDOWS_PER_KIND {
            let whole = Range::over(all.iter().flat_map(|(window, _)| [window.0, window.1]))
                .unwrap_or_default();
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
