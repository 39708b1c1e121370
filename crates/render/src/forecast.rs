//! A forecast as text: the answer, the timeline, then what is harmed, the worst first.

mod basis;
mod headline;
mod services;
mod timeline;
mod workloads;

use nodeloss_forecast::{Forecast, WorkloadForecast};
use nodeloss_model::count;

use crate::page::{BOLD, DIM, Page, RED, YELLOW};
use crate::{Detail, changes};
pub(crate) use basis::settings;
pub(crate) use workloads::{back_after, style_of};

pub fn forecast(forecast: &Forecast, detail: Detail) -> String {
    let mut page = Page::default();
    page.paragraph(BOLD, &headline::headline(forecast));
    for knock_on in &forecast.knock_on {
        page.paragraph(RED, &knock_on.detail);
    }
    for warning in &forecast.warnings {
        page.paragraph(YELLOW, &format!("Warning: {warning}"));
    }
    if let Some(before) = &forecast.before {
        page.gap();
        changes::of_forecast(&mut page, before, &forecast.workloads, detail);
    }
    for section in [timeline::write, workloads::write, services::write, basis::write] {
        page.gap();
        section(&mut page, forecast, detail);
    }
    page.finish()
}

pub(crate) fn why_first(name: &str, outcome: &WorkloadForecast) -> String {
    format!("{name} is first because {}.", outcome.cost().words())
}

/// Says how many of `all` were left out, if any were.
pub(crate) fn left_out(all: usize, shown: usize, noun: &str) -> Option<String> {
    let rest = (all > shown).then(|| count(all - shown, &format!("more {noun}")))?;
    Some(format!("... and {rest}; --all shows them."))
}

pub(crate) fn more(page: &mut Page, all: usize, shown: usize, noun: &str) {
    if let Some(sentence) = left_out(all, shown, noun) {
        page.paragraph(DIM, &sentence);
    }
}
