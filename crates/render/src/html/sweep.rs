//! The page of a sweep, and of a plan.

use std::collections::BTreeMap;

use nodeloss_forecast::sweep::{Domain, Exposure, Loss, Worst};
use nodeloss_forecast::{Forecast, Lasting, Range, Verdict};
use nodeloss_model::listed;

use super::axis::{Axis, Mark};
use super::forecast::{BANDS, chart};
use super::model::{Cell, Harm, Key, Map, Page, Row, Table, Tile};
use super::{Error, finish, group};
use crate::forecast::back_after;
use crate::review::{CLIFFS, Review, WORKLOADS};
use crate::{Detail, clock};

const RECOVERY: Key = ("window last", "all its pods are back");

/// `in_full` is the forecast of its worst loss.
pub fn sweep(
    review: &Review<'_>,
    in_full: Option<&Forecast>,
    detail: Detail,
) -> Result<String, Error> {
    let Review { sweep, cluster, .. } = review;
    let of = |domain| sweep.losses.iter().filter(move |loss: &&Loss| loss.domain == domain);
    let by_name = |domain| of(domain).map(|loss| (&*loss.name, loss)).collect::<BTreeMap<_, _>>();
    let (nodes, zones) = (by_name(Domain::Node), by_name(Domain::Zone));
    let tiles = cluster.nodes.iter().map(|node| {
        let zone = group(node, sweep.by.as_deref());
        let loss = nodes.get(&*node.name).or(zones.get(&*zone));
        let (harm, words) = loss.map_or((Harm::Untouched, "not swept"), |loss| harm(loss));
        (zone, Tile { name: node.name.to_string(), harm, words })
    });
    let drawn = |exposure: &'_ Exposure| exposure.node.clone().or(exposure.zone.clone());
    let ends = sweep
        .workloads
        .iter()
        .filter_map(drawn)
        .flat_map(|worst| [worst.outcome.back_after.0, worst.outcome.back_after.1]);
    let axis = Axis::new(ends.flatten().max().unwrap_or(0));
    let cell = |worst: &Option<Worst>| {
        let Some(Worst { outcome, .. }) = worst else { return Cell::ranked("-", 0) };
        Cell::ranked(back_after(outcome), outcome.back_after.worst())
    };
    let workloads = sweep.workloads.iter().filter_map(|exposure| {
        let drawn = drawn(exposure)?;
        let (harm, words) = Harm::of(drawn.outcome.verdict);
        let cells = vec![
            Cell::text(&exposure.name),
            Cell::ranked(words, drawn.outcome.verdict as i64),
            cell(&exposure.node),
            cell(&exposure.zone),
        ];
        let missed = if exposure.misses_objective { "It misses its objective. " } else { "" };
        let zone = exposure.node.as_ref().and(exposure.zone.as_ref());
        let zone = zone.map(|it| format!(" Without {}: {}.", it.loss, it.outcome.why));
        let remark = format!(
            "{missed}Without {}: {}.{}",
            drawn.loss,
            drawn.outcome.why,
            zone.unwrap_or_default()
        );
        Some(Row { harm, cells, lane: lane(&axis, &drawn), remark, tags: String::new() })
    });
    let losses = |title, noun, domain| {
        let columns = [
            noun,
            "Worst harm",
            "Never back",
            "Down",
            "Degraded",
            "Longest recovery",
            "Worst affected",
        ];
        Table::new(title, &columns, of(domain).map(loss_row))
    };
    let mut sentences = review.sentences().into_iter();
    let whose = if nodes.is_empty() { "their zone's" } else { "each one's" };
    finish(&Page {
        title: review.title(),
        subtitle: review.subtitle(),
        headline: sentences.next().unwrap_or_default(),
        lead: sentences.collect(),
        warnings: review.warnings(),
        blocks: review.plan_blocks(detail),
        chart: in_full.and_then(|forecast| {
            chart(
                forecast,
                &format!(
                    "Ready replicas of the workloads affected by losing {}",
                    listed(&forecast.lost, 2)
                ),
            )
        }),
        map: Map::new(&format!("Nodes, by the harm of {whose} loss"), tiles, &Harm::KEYS),
        tables: vec![
            Table::before_and_after(review.changes()),
            Table::new(
                WORKLOADS,
                &["Workload", "Harm", "Back after a node", "Back after a zone"],
                workloads,
            )
            .with_lanes(axis.clone(), &[BANDS[0], BANDS[1], RECOVERY]),
            Table::marked(CLIFFS, &["Zone", "Nodes lost", "Outcome"], review.cliffs()),
            losses("Losing a zone", "Zone", Domain::Zone),
            losses("Losing a node", "Node", Domain::Node),
        ],
        folded: Vec::new(),
        notes: review.notes(),
    })
}

fn harm(loss: &Loss) -> (Harm, &'static str) {
    if loss.knock_on.is_empty() {
        Harm::of(loss.verdict)
    } else {
        (Harm::Lasting, "takes down something that recovery needs")
    }
}

fn loss_row(loss: &Loss) -> Row {
    let ((harm, words), counts) = (harm(loss), loss.counts);
    let first = loss
        .workloads
        .first()
        .map(|workload| format!("{}: {}", workload.name, workload.outcome.why));
    let why: Vec<_> =
        loss.knock_on.iter().map(|knock_on| knock_on.detail.clone()).chain(first).collect();
    let cells = vec![
        Cell::text(&loss.name),
        Cell::ranked(words, harm as i64),
        Cell::count(counts.never_recovers),
        Cell::count(counts.down),
        Cell::count(counts.degraded),
        Cell::ranked(clock::time(loss.longest_recovery), loss.longest_recovery),
        Cell::text(why.join(" ")),
    ];
    Row { harm, cells, ..Row::default() }
}

/// A sweep keeps how long each state lasts and when all is over, from which its start follows.
fn lane(axis: &Axis, Worst { outcome, .. }: &Worst) -> Vec<Mark> {
    let mut marks = Vec::new();
    let start =
        outcome.back_after.1.zip(outcome.degraded_for.1).map_or(0, |(end, length)| end - length);
    for ((class, words), lasting) in
        [(BANDS[1], outcome.degraded_for), (BANDS[0], outcome.down_for)]
    {
        let title = format!("{words}: {}", clock::lasting(lasting, "for ever"));
        let [least, most] = [lasting.0, lasting.1].map(|length| Some(start + length?));
        marks.extend((least != Some(start)).then(|| axis.mark(class, start, least, title.clone())));
        marks.extend(
            least
                .filter(|_| most != least)
                .map(|from| axis.mark(class, from, most, title).unsure(true)),
        );
    }
    if let (Lasting(Some(least), Some(most)), true) =
        (outcome.back_after, outcome.verdict < Verdict::PerNode)
    {
        let title = format!("{}: {}", RECOVERY.1, clock::window(Range(least, most)));
        marks.push(axis.mark(RECOVERY.0, least, Some(most), title));
    }
    marks
}
