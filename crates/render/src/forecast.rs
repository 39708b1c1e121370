//! A forecast as text: the answer, the timeline, then what is harmed, the worst first.

mod basis;
mod headline;
mod services;
mod timeline;
mod workloads;

use nodeloss_analysis::count;
use nodeloss_analysis::forecast::Forecast;

use crate::Detail;
use crate::page::{BOLD, DIM, Page, YELLOW};

pub fn forecast(forecast: &Forecast, detail: Detail) -> String {
    let mut page = Page::default();
    page.paragraph(BOLD, &headline::headline(forecast));
    for warning in &forecast.warnings {
        page.paragraph(YELLOW, &format!("Warning: {warning}"));
    }
    for section in [timeline::write, workloads::write, services::write, basis::write] {
        page.gap();
        section(&mut page, forecast, detail);
    }
    page.finish()
}

/// Says how many of `all` were left out.
fn more(page: &mut Page, all: usize, shown: usize, noun: &str) {
    if all > shown {
        page.paragraph(
            DIM,
            &format!("... and {}; --all shows them.", count(all - shown, &format!("more {noun}"))),
        );
    }
}
