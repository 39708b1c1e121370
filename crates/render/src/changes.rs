//! Before and after, for manifests that were laid over a cluster.

use std::collections::BTreeMap;

use nodeloss_forecast::Direction;
use nodeloss_forecast::sweep::{Change, Domain};
use nodeloss_forecast::{Verdict, WorkloadForecast};

use crate::Detail;
use crate::forecast::{back_after, more};
use crate::page::{PLAIN, Page, RED, Row};

const ROWS: usize = 12;

pub(crate) fn of_forecast(
    page: &mut Page,
    before: &[WorkloadForecast],
    after: &[WorkloadForecast],
    detail: Detail,
) {
    write(page, forecast_rows(before, after), detail);
}

pub(crate) fn of_sweep(page: &mut Page, changes: &[Change], detail: Detail) {
    write(page, changes.iter().map(sweep_row).collect(), detail);
}

/// The workload, before, after, and whether that is worse.
pub(crate) type Changed = (Vec<String>, bool);

pub(crate) fn forecast_rows(
    before: &[WorkloadForecast],
    after: &[WorkloadForecast],
) -> Vec<Changed> {
    let mut sides: BTreeMap<&str, [Option<&WorkloadForecast>; 2]> = BTreeMap::new();
    for (side, workloads) in [before, after].into_iter().enumerate() {
        workloads.iter().for_each(|it| sides.entry(&it.name).or_default()[side] = Some(it));
    }
    let cells = sides
        .iter()
        .map(|(name, [before, after])| vec![(*name).to_owned(), outcome(*before), outcome(*after)]);
    cells.filter(|cells| cells[1] != cells[2]).map(|cells| (cells, false)).collect()
}

/// They say which kind of loss each is only if some is a zone's.
pub(crate) fn sweep_rows(changes: &[Change]) -> Vec<Changed> {
    let row = |change: &Change| {
        let (mut cells, is_worse) = sweep_row(change);
        cells[0] = change.name.to_string();
        (cells, is_worse)
    };
    let has_zones = changes.iter().any(|it| it.domain == Domain::Zone);
    changes.iter().map(|it| if has_zones { sweep_row(it) } else { row(it) }).collect()
}

pub(crate) fn sweep_row(Change { name, domain, change, before, after }: &Change) -> Changed {
    let loss = if *domain == Domain::Node { "node" } else { "zone" };
    let (before, after) = (outcome(Some(&before.outcome)), outcome(Some(&after.outcome)));
    let is_worse = *change == Direction::Worse;
    let remark = match (before == after, is_worse) {
        (true, true) => " (another loss is slower)",
        (true, false) => " (another loss is quicker)",
        (false, true) => " (worse)",
        (false, false) => "",
    };
    (vec![format!("{name} (worst {loss})"), before, after + remark], is_worse)
}

fn write(page: &mut Page, changed: Vec<Changed>, detail: Detail) {
    if changed.is_empty() {
        return page.paragraph(PLAIN, "The changes make no difference to any workload.");
    }
    let (all, shown) = (changed.len(), detail.limit(ROWS));
    let row = |(cells, is_worse)| Row { cells, style: if is_worse { RED } else { PLAIN } };
    page.table(
        0,
        &["CHANGED", "BEFORE", "AFTER"],
        changed.into_iter().take(shown).map(row).collect(),
    );
    more(page, all, shown, "change");
}

pub(crate) fn outcome(workload: Option<&WorkloadForecast>) -> String {
    match workload.map(|workload| (workload.verdict, back_after(workload))) {
        Some((Verdict::NeverRecovers, _)) => "never recovers".to_owned(),
        Some((Verdict::MayNotRecover, back)) => format!("back after {back}"),
        Some((Verdict::Unknown, _)) => "unknown".to_owned(),
        Some((Verdict::Down, back)) => format!("down, back after {back}"),
        Some((Verdict::Degraded, back)) => format!("degraded for {back}"),
        Some((Verdict::PerNode | Verdict::Unharmed, _)) | None => "unharmed".to_owned(),
    }
}
