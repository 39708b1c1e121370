//! Each zone's outcome against the number of nodes lost. Zones with the same one share their rows.

use nodeloss_forecast::sweep::{Band, Cliff, Cover, Eviction};
use nodeloss_model::listed;

use crate::forecast::more;
use crate::page::{PLAIN, Page, RED, Row, YELLOW};
use crate::{Detail, clock};

const ZONES: usize = 3;

pub(super) fn write(page: &mut Page, cliffs: &[Cliff], detail: Detail) {
    let (rows, shown) = rows(cliffs, detail);
    page.table(0, &["ZONE", "NODES LOST", "OUTCOME"], rows);
    more(page, cliffs.len(), shown, "zone");
}

/// With the number of zones that they cover.
pub(crate) fn rows(cliffs: &[Cliff], detail: Detail) -> (Vec<Row>, usize) {
    let mut alike: Vec<Vec<&Cliff>> = Vec::new();
    for cliff in cliffs {
        match alike.iter_mut().find(|zones| zones[0].bands == cliff.bands) {
            Some(zones) => zones.push(cliff),
            None => alike.push(vec![cliff]),
        }
    }
    let mut rows = Vec::new();
    for zones in alike.iter().take(detail.limit(ZONES)) {
        let mut names = listed(zones.iter().map(|cliff| &cliff.zone), detail.limit(ZONES));
        let mut before = Eviction::Normal;
        for band in &zones[0].bands {
            let lost = clock::amount(nodeloss_forecast::Range(band.from, band.to));
            let style = match band.eviction {
                Eviction::Normal if band.covered_by.is_some() => YELLOW,
                _ if band.short_of.is_some() => RED,
                Eviction::Normal => PLAIN,
                Eviction::Slowed => YELLOW,
                Eviction::Halted | Eviction::AllZonesDown => RED,
            };
            let cells = vec![
                std::mem::take(&mut names),
                format!("{lost} of {}", zones[0].nodes),
                outcome(band, before),
            ];
            rows.push(Row { cells, style });
            before = band.eviction;
        }
    }
    (rows, alike.iter().take(detail.limit(ZONES)).map(Vec::len).sum())
}

fn outcome(band: &Band, before: Eviction) -> String {
    let pace = match band.eviction {
        Eviction::Normal if before == Eviction::Normal => "normal eviction",
        Eviction::Normal => "eviction resumes",
        Eviction::Slowed => "eviction slows",
        Eviction::Halted => "eviction halts",
        Eviction::AllZonesDown => "every zone is down, so eviction stops",
    };
    let wait = band.last_taint_after.filter(|seconds| *seconds > 0);
    let wait = wait.map(|seconds| {
        format!(", and the last node waits up to {} for its taint", clock::time(seconds))
    });
    let shortage = band.short_of.as_deref().filter(|_| band.eviction != Eviction::AllZonesDown);
    let cover = match band.covered_by {
        Some(Cover::Preemption) => ", until pods of negative priority are preempted",
        Some(Cover::Autoscaler) => ", until the autoscaler adds nodes",
        None => "",
    };
    let shortage =
        shortage.map(|resource| format!("; the other nodes run out of {resource}{cover}"));
    format!("{pace}{}{}", wait.unwrap_or_default(), shortage.unwrap_or_default())
}
