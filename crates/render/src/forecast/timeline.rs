//! The timeline: events that share a window share a row.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::{Event, Forecast, Kind, Range, StepSummary};
use nodeloss_model::{Action, OUT_OF_SERVICE, Taint};
use nodeloss_model::{count, listed};

use crate::page::{PLAIN, Page, Row};
use crate::{Detail, clock};

/// A kind of event with more windows than this gets one row for them all.
const WINDOWS_PER_KIND: usize = 4;
const NAMES_PER_PHRASE: usize = 3;
const MOST_ROWS: usize = 24;

pub(super) fn write(page: &mut Page, forecast: &Forecast, detail: Detail) {
    let mut phrases: BTreeMap<Range<i64>, Vec<String>> = BTreeMap::new();
    for step in &forecast.steps {
        let phrase = step_phrase(step, detail) + proviso(step, forecast);
        phrases.entry(Range(step.at, step.at)).or_default().push(phrase);
    }
    let mut kinds: BTreeMap<_, BTreeMap<Range<i64>, Vec<&Event>>> = BTreeMap::new();
    for event in forecast.events.iter().filter(|event| !repeats_a_step(event, forecast)) {
        let windows =
            kinds.entry((event.kind, event.taint, !event.certain, &event.waits_for)).or_default();
        windows.entry(Range(event.earliest, event.latest)).or_default().push(event);
    }
    let gone = forecast.events.iter().filter(|event| event.kind == Kind::PodGone);
    let removed: BTreeSet<&str> = gone.map(|event| &*event.object).collect();
    for mut windows in kinds.into_values() {
        if windows.len() > detail.limit(WINDOWS_PER_KIND) {
            let whole = Range::over(windows.keys().flat_map(|window| [window.0, window.1]))
                .unwrap_or_default();
            windows = BTreeMap::from([(whole, windows.into_values().flatten().collect())]);
        }
        for (window, events) in windows {
            phrases.entry(window).or_default().push(event_phrase(&events, &removed, detail));
        }
    }
    let (all, shown) = (phrases.len(), detail.limit(MOST_ROWS));
    let row = |(window, phrases): (_, Vec<String>)| Row {
        cells: vec![clock::window(window), phrases.join("; ")],
        style: PLAIN,
    };
    page.table(2, &[], phrases.into_iter().take(shown).map(row).collect());
    super::more(page, all, shown, "row");
}

fn repeats_a_step(event: &Event, forecast: &Forecast) -> bool {
    match event.kind {
        Kind::NodeNotReady => true,
        Kind::NodeReady => forecast
            .steps
            .iter()
            .any(|step| step.action == Action::Recover && step.at == event.earliest),
        Kind::NodeTainted if event.taint == Some(OUT_OF_SERVICE) => {
            let is_it = |step: &StepSummary| {
                step.action == Action::OutOfService && step.at == event.earliest
            };
            event.latest - event.earliest <= 1 && forecast.steps.iter().any(is_it)
        }
        Kind::NodeDeleted => {
            let is_it =
                |step: &StepSummary| step.action == Action::DeleteNode && step.at == event.earliest;
            event.latest - event.earliest <= 1 && forecast.steps.iter().any(is_it)
        }
        _ => false,
    }
}

/// A node that has been powered off does not do as the scenario says.
fn proviso(step: &StepSummary, forecast: &Forecast) -> &'static str {
    let is_fence = |event: &Event| {
        (event.kind, event.taint) == (Kind::NodeTainted, Some(OUT_OF_SERVICE))
            && event.earliest <= step.at
            && step.nodes.iter().any(|node| **node == event.object)
            && !repeats_a_step(event, forecast)
    };
    let needs_power = matches!(step.action, Action::Recover | Action::NotReady);
    if needs_power && forecast.events.iter().any(is_fence) { ", unless fenced by then" } else { "" }
}

fn names<'a>(names: impl ExactSizeIterator<Item = &'a str>, noun: &str, detail: Detail) -> String {
    let most = detail.limit(NAMES_PER_PHRASE);
    if names.len() > most { count(names.len(), noun) } else { listed(names, most) }
}

fn step_phrase(step: &StepSummary, detail: Detail) -> String {
    let nodes = names(step.nodes.iter().map(|node| &**node), "node", detail);
    let verb = |one, many| if step.nodes.len() == 1 { one } else { many };
    let done = match step.action {
        Action::RestartController => {
            return "the controller restarts, or another takes over".to_owned();
        }
        Action::Silence => verb("stops", "stop"),
        Action::Terminate => verb("is terminated", "are terminated"),
        Action::NotReady => verb("reports NotReady", "report NotReady"),
        Action::Recover => verb("returns", "return"),
        Action::Cordon => verb("is cordoned", "are cordoned"),
        Action::OutOfService => verb("is tainted out-of-service", "are tainted out-of-service"),
        Action::DeleteNode => verb("is deleted", "are deleted"),
    };
    match step.action {
        Action::Silence | Action::Terminate if !step.serving_pods.is_empty() => {
            format!(
                "{nodes} {done}; Services still send traffic to {} there",
                count(step.serving_pods.len(), "pod")
            )
        }
        _ => format!("{nodes} {done}"),
    }
}

/// `events` are of one kind, taint and certainty. The objects of the `removed` pods may go in time.
fn event_phrase(events: &[&Event], removed: &BTreeSet<&str>, detail: Detail) -> String {
    let first = events[0];
    let objects: BTreeSet<&str> = events.iter().map(|event| &*event.object).collect();
    let nodes = || names(objects.iter().copied(), "node", detail);
    let pods = count(objects.len(), "pod");
    let taint = format!("{}:NoExecute", Taint::short_key(first.taint.unwrap_or_default()));
    let each = |noun, say: &dyn Fn(&Event, &str) -> String| match events.len()
        > detail.limit(NAMES_PER_PHRASE)
    {
        true => count(objects.len(), noun),
        false => listed(
            events.iter().map(|event| say(event, event.detail.as_deref().unwrap_or_default())),
            usize::MAX,
        ),
    };
    let zones = || each("zone", &|event, detail| format!("zone {} ({detail})", event.object));
    let workloads = || each("workload", &|event, detail| format!("{} ({detail})", event.object));
    let phrase = match first.kind {
        Kind::NodeUnknown => format!("{} marked Unknown", nodes()),
        Kind::NodeNotReady => format!("{} NotReady", nodes()),
        Kind::NodeRescued => format!("{} found unreachable, and rescue begins", nodes()),
        Kind::NodeReady => format!("{} Ready", nodes()),
        Kind::NodeTainted if first.taint == Some(OUT_OF_SERVICE) => {
            let some = if objects.len() > 1 && !first.certain { "one of " } else { "" };
            format!("{some}{} powered off and fenced", nodes())
        }
        Kind::NodeTainted if objects.len() > 1 && first.certain => {
            format!("{} tainted {taint}, one by one", nodes())
        }
        Kind::NodeTainted if objects.len() > detail.limit(NAMES_PER_PHRASE) => {
            format!("some of {} tainted {taint}", nodes())
        }
        Kind::NodeTainted => format!("{} tainted {taint}", nodes()),
        Kind::NodeUntainted => format!("{taint} removed from {}", nodes()),
        Kind::NodeAdded => format!(
            "new nodes are Ready in {}",
            each("pool", &|event, detail| format!("pool {} ({detail})", event.object))
        ),
        Kind::NodeRepair => {
            format!("{} starts to repair {}", first.detail.as_deref().unwrap_or_default(), nodes())
        }
        Kind::NodeDeleted => format!("the cloud deletes {}", nodes()),
        Kind::PodNotReady => format!("{pods} marked not Ready"),
        Kind::EndpointRemoved => format!("{pods} taken out of Services"),
        Kind::ZoneSlowed => format!("eviction slows in {}", zones()),
        Kind::ZoneHalted => format!("eviction halts in {}", zones()),
        Kind::ZoneResumed => format!("eviction resumes in {}", zones()),
        Kind::AllZonesDown => {
            "every zone is down: eviction stops, and the taints are removed".to_owned()
        }
        Kind::PodEvicted if objects.is_disjoint(removed) => {
            format!("{pods} deleted, to stay Terminating: {}", owners(events, detail))
        }
        Kind::PodEvicted => format!("{pods} deleted: {}", owners(events, detail)),
        Kind::PodGone => format!("{pods} removed from the API: {}", owners(events, detail)),
        Kind::ReplacementReady => match &first.waits_for {
            Some(other) => format!("Ready again, after waiting for {other}: {}", workloads()),
            None => format!("Ready again: {}", workloads()),
        },
        Kind::ReplacementPending => format!("Pending: {}", workloads()),
    };
    if first.certain { phrase } else { format!("perhaps {phrase}") }
}

fn owners(events: &[&Event], detail: Detail) -> String {
    let owners: BTreeSet<&str> =
        events.iter().filter_map(|event| event.workload.as_deref()).collect();
    listed(owners, detail.limit(NAMES_PER_PHRASE + 1))
}
