//! Before and after, for manifests that were laid over a cluster.

use std::collections::BTreeMap;

use nodeloss_forecast::sweep::{Exposure, Worst};
use nodeloss_forecast::{Verdict, WorkloadForecast};

use crate::Detail;
use crate::forecast::{back_after, more};
use crate::page::{PLAIN, Page, Row};

const ROWS: usize = 12;

type Sides<'a> = BTreeMap<(&'a str, &'static str), [Option<&'a WorkloadForecast>; 2]>;

pub(crate) fn of_forecast(
    page: &mut Page,
    before: &[WorkloadForecast],
    after: &[WorkloadForecast],
    detail: Detail,
) {
    let mut sides = Sides::new();
    for (side, workloads) in [before, after].into_iter().enumerate() {
        workloads.iter().for_each(|workload| {
            sides.entry((&workload.name, "")).or_default()[side] = Some(workload)
        });
    }
    write(page, &sides, detail);
}

pub(crate) fn of_sweep(page: &mut Page, before: &[Exposure], after: &[Exposure], detail: Detail) {
    let mut sides = Sides::new();
    for (side, workloads) in [before, after].into_iter().enumerate() {
        for exposure in workloads {
            for (loss, worst) in
                [(" (worst node)", &exposure.node), (" (worst zone)", &exposure.zone)]
            {
                sides.entry((&exposure.name, loss)).or_default()[side] =
                    worst.as_ref().map(|Worst { outcome, .. }| &**outcome);
            }
        }
    }
    write(page, &sides, detail);
}

fn write(page: &mut Page, sides: &Sides<'_>, detail: Detail) {
    let cells = sides.iter().map(|((name, loss), [before, after])| {
        vec![format!("{name}{loss}"), outcome(*before), outcome(*after)]
    });
    let changed: Vec<Row> = cells
        .filter(|cells| cells[1] != cells[2])
        .map(|cells| Row { cells, style: PLAIN })
        .collect();
    if changed.is_empty() {
        return page.paragraph(PLAIN, "The changes make no difference to any workload.");
    }
    let (all, shown) = (changed.len(), detail.limit(ROWS));
    page.table(0, &["CHANGED", "BEFORE", "AFTER"], changed.into_iter().take(shown).collect());
    more(page, all, shown, "change");
}

fn outcome(workload: Option<&WorkloadForecast>) -> String {
    match workload.map(|workload| (workload.verdict, back_after(workload))) {
        Some((Verdict::NeverRecovers, _)) => "never recovers".to_owned(),
        Some((Verdict::MayNotRecover, back)) => format!("back after {back}"),
        Some((Verdict::Unknown, _)) => "unknown".to_owned(),
        Some((Verdict::Down, back)) => format!("down, back after {back}"),
        Some((Verdict::Degraded, back)) => format!("degraded for {back}"),
        Some((Verdict::PerNode | Verdict::Unharmed, _)) | None => "unharmed".to_owned(),
    }
}
