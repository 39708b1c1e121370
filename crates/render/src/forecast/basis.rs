//! Where the numbers came from, and the notes.

use std::collections::BTreeMap;

use nodeloss_forecast::{Basis, Forecast, Range, Setting};
use nodeloss_model::{count, listed};

use crate::page::{DIM, PLAIN, Page};
use crate::{Detail, clock};

const GRACE: &str = "node-monitor-grace-period";
const VERSION: &str = "kubernetes-version";
const STARTUP: &str = "startup-time";

pub(super) fn write(page: &mut Page, forecast: &Forecast, detail: Detail) {
    for note in &forecast.notes {
        page.paragraph(PLAIN, note);
    }
    page.gap();
    let mut sentences = settings(&forecast.settings, detail);
    sentences.extend(startup(forecast));
    if let Some(until) = forecast.until {
        sentences.push(format!("The timeline stops at {}.", clock::time(until)));
    }
    page.paragraph(DIM, &sentences.join(" "));
}

/// Sentences on where the settings came from.
pub(crate) fn settings(all: &[Setting], detail: Detail) -> Vec<String> {
    let shown = |setting: &&Setting| {
        setting.name != STARTUP
            && (detail == Detail::All
                || !setting.is_default
                || [VERSION, GRACE].contains(&setting.name))
    };
    let mut by_origin: Vec<(Option<&str>, Vec<String>)> = Vec::new();
    for setting in all.iter().filter(shown) {
        let origin = setting.from.as_deref();
        match by_origin.iter_mut().find(|(seen, _)| *seen == origin) {
            Some((_, settings)) => settings.push(named(setting)),
            None => by_origin.push((origin, vec![named(setting)])),
        }
    }
    let sentence = |(origin, settings): (Option<&str>, Vec<String>)| match origin {
        Some(origin) => format!("{}: from {origin}.", settings.join(", ")),
        None => format!("{}: assumed default.", settings.join(", ")),
    };
    let mut sentences: Vec<String> = by_origin.into_iter().map(sentence).collect();
    if detail == Detail::Brief {
        sentences.push("Other settings: defaults.".to_owned());
    }
    sentences
}

fn named(setting: &Setting) -> String {
    match setting.name {
        VERSION => format!("Kubernetes {}", setting.value),
        GRACE => format!("Grace period {}", setting.value),
        "provider" => format!("Provider {}", setting.value),
        name => format!("--{name}={}", setting.value),
    }
}

fn startup(forecast: &Forecast) -> Option<String> {
    let mut by_basis: BTreeMap<Basis, Vec<Range<i64>>> = BTreeMap::new();
    for startup in forecast.workloads.iter().filter_map(|workload| workload.startup) {
        by_basis.entry(startup.basis).or_default().push(startup.took);
    }
    let phrase = |(basis, all): (&Basis, &Vec<Range<i64>>)| {
        let took = clock::window(
            Range::over(all.iter().flat_map(|took| [took.0, took.1])).unwrap_or_default(),
        );
        match basis {
            Basis::Given => format!("{took} as given"),
            Basis::Observed => format!("{took} observed from the pods"),
            Basis::Assumed => format!(
                "{took} assumed for {} (--startup-time sets it)",
                count(all.len(), "workload")
            ),
        }
    };
    (!by_basis.is_empty())
        .then(|| format!("Pod start-up time: {}.", listed(by_basis.iter().map(phrase), usize::MAX)))
}
