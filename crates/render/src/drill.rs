//! A drill as text: the result, each step against its window, then the postmortem and the checklist.

use std::collections::BTreeSet;

use nodeloss_drill::{Drill, Ending, Fit, Probe, Run, Step, WorkloadScore};
use nodeloss_forecast::{Kind, Range};
use nodeloss_model::{Taint, count, listed};

use crate::forecast::more;
use crate::page::{BOLD, DIM, PLAIN, Page, RED, Row, YELLOW};
use crate::{Detail, clock, incident, triage};

const STEP_ROWS: usize = 20;
const WORKLOAD_ROWS: usize = 12;
const NAMES: usize = 2;

pub fn drill(drill: &Drill, detail: Detail) -> String {
    let mut page = Page::default();
    let title = |run: &Run| match drill.runs.len() {
        1 => String::new(),
        _ => format!("Under {}: ", run.controller),
    };
    for run in &drill.runs {
        page.gap();
        page.paragraph(BOLD, &format!("{}{}", title(run), headline(run)));
        page.gap();
        steps(&mut page, run, detail);
        page.gap();
        workloads(&mut page, run, detail);
        page.gap();
        run.probes.iter().for_each(|result| {
            page.paragraph(if result.errors > 0 { YELLOW } else { PLAIN }, &probe(result))
        });
    }
    page.gap();
    if let [first, second] = &drill.runs[..] {
        comparison(&mut page, first, second, detail);
        page.gap();
    }
    drill
        .warnings
        .iter()
        .for_each(|warning| page.paragraph(YELLOW, &format!("Warning: {warning}")));
    page.paragraph(if drill.speed > 1 { YELLOW } else { DIM }, &basis(drill));
    drill.notes.iter().for_each(|note| page.paragraph(DIM, note));

    let mut parts = vec![page.finish()];
    let heading = |text: &str| format!("{BOLD}{text}{BOLD:#}\n");
    for run in drill.runs.iter().rev().take(detail.limit(1)).rev() {
        if !run.postmortem.nodes.is_empty() {
            let under = if drill.runs.len() > 1 {
                format!(", under {}", run.controller)
            } else {
                String::new()
            };
            parts.push(
                heading(&format!("Postmortem{under}"))
                    + &incident::postmortem_text(&run.postmortem, detail),
            );
        }
        parts.extend(run.checklist.iter().map(|checklist| {
            heading("Repair checklist, from nodeloss triage --verify")
                + &triage::checklist(checklist)
        }));
    }
    parts.join("\n")
}

fn headline(run: &Run) -> String {
    let (score, why) = (&run.score, run.why.as_deref().unwrap_or_default());
    let after = clock::time(score.seconds as i64);
    let ending = match run.ending {
        Ending::Completed => String::new(),
        Ending::Aborted => format!("Aborted after {after}, because {why}. "),
        Ending::Interrupted => format!("Interrupted after {after}. "),
        Ending::Failed => format!("Failed after {after}: {why}. "),
    };
    let inside = score.steps.iter().filter(|step| step.result == Fit::Inside).count();
    let outside = score.workloads.iter().filter(|workload| !workload.inside_forecast).count();
    let steps = match (score.steps.len(), outside) {
        (0, _) => "No step was due yet.".to_owned(),
        (all, 0) => format!("{inside} of {} went as forecast.", count(all, "step")),
        (all, _) => format!(
            "{inside} of {} went as forecast, and {} did not.",
            count(all, "step"),
            count(outside, "workload")
        ),
    };
    let objectives = match score.missed_objectives {
        0 if score.workloads.iter().all(|workload| workload.max_recovery.is_none()) => {
            String::new()
        }
        0 => " Every objective was met.".to_owned(),
        missed => format!(" {} missed.", count(missed, "objective")),
    };
    format!("{ending}{steps}{objectives}")
}

fn basis(drill: &Drill) -> String {
    let slack = drill.runs.iter().map(|run| run.score.slack).fold(0.0, f64::max);
    let slack = format!(
        "A step is ok if it is within {} of its forecast window, and a recovery within twice that.",
        seconds(slack)
    );
    match (drill.sandbox, drill.speed) {
        (false, _) => format!("Times count from when the node was last seen healthy. {slack}"),
        (true, 1) => format!("This ran in a sandbox, where no container runs. {slack}"),
        (true, speed) => format!(
            "This ran in a sandbox at {speed} times normal speed. Settings, tolerations, start-up times, steps and \
             objectives are divided by {speed}, and the times shown are as measured. Kubernetes' fixed waits, \
             such as the pod garbage collector's, do not shrink. {slack}"
        ),
    }
}

/// To a tenth of a second, below a minute.
fn seconds(seconds: f64) -> String {
    if seconds < 59.95 { format!("{seconds:.1}s") } else { clock::time(seconds.round() as i64) }
}

fn steps(page: &mut Page, run: &Run, detail: Detail) {
    let key =
        |step: &Step| (step.subject.kind, step.subject.taint.clone(), step.forecast, step.result);
    let mut groups: Vec<Vec<&Step>> = Vec::new();
    for step in &run.score.steps {
        match groups.iter_mut().find(|group| detail == Detail::Brief && key(group[0]) == key(step))
        {
            Some(group) => group.push(step),
            None => groups.push(vec![step]),
        }
    }
    // A step outside the forecast is always shown.
    let (all, mut rows_left) = (groups.len(), detail.limit(STEP_ROWS));
    rows_left = rows_left
        .saturating_sub(groups.iter().filter(|group| group[0].result != Fit::Inside).count());
    groups.retain(|group| {
        group[0].result != Fit::Inside
            || rows_left.checked_sub(1).map(|left| rows_left = left).is_some()
    });
    page.table(
        0,
        &["FORECAST", "OBSERVED", "RESULT", "STEP"],
        groups.iter().map(|group| step_row(group)).collect(),
    );
    more(page, all, groups.len(), "row");
}

fn step_row(group: &[&Step]) -> Row {
    let first = group[0];
    let forecast =
        first.forecast.map(|window| clock::window(Range(window.earliest, window.latest)));
    let mut times: Vec<String> =
        [first, group[group.len() - 1]].iter().filter_map(|step| step.at).map(seconds).collect();
    times.dedup();
    let observed = if times.is_empty() { "-".to_owned() } else { times.join("-") };
    let result = match first.result {
        Fit::Inside => "ok",
        Fit::Early => "EARLY",
        Fit::Late => "LATE",
        Fit::Unforecast => "UNFORECAST",
        Fit::Missing => "MISSING",
    };
    let taint = Taint::short_key(first.subject.taint.as_deref().unwrap_or_default());
    let what = match first.subject.kind {
        Kind::NodeUnknown => "marked Unknown",
        Kind::NodeNotReady => "NotReady",
        Kind::NodeReady => "Ready",
        Kind::NodeRescued => "rescue begun",
        Kind::NodeTainted => &format!("tainted {taint}"),
        Kind::NodeUntainted => &format!("{taint} taint removed"),
        Kind::NodeDeleted => "Node deleted",
        Kind::PodNotReady => "marked not Ready",
        Kind::EndpointRemoved => "taken out of Services",
        Kind::PodEvicted => "deleted",
        Kind::PodGone => "removed from the API",
        Kind::ReplacementPending => "replacement Pending",
        Kind::ReplacementReady => "replacement Ready",
        other => &format!("{other:?}"),
    };
    let objects: BTreeSet<&str> = group.iter().map(|step| &*step.subject.object).collect();
    let step = format!("{what}: {}", listed(objects, NAMES));
    let cells = vec![forecast.unwrap_or("-".to_owned()), observed, result.to_owned(), step];
    Row { cells, style: if first.result == Fit::Inside { PLAIN } else { YELLOW } }
}

fn back(workload: &WorkloadScore) -> String {
    match workload.back_after {
        _ if workload.lowest == workload.before => "-".to_owned(),
        Some(after) => seconds(after),
        None if workload.inside_forecast && workload.forecast_back_after.1.is_some() => {
            "not due yet".to_owned()
        }
        None => "not back".to_owned(),
    }
}

fn workloads(page: &mut Page, run: &Run, detail: Detail) {
    let row = |workload: &WorkloadScore| {
        let fit = match workload.inside_forecast {
            true => "as forecast".to_owned(),
            false if workload.lowest < workload.forecast_lowest.0 => {
                format!(
                    "NOT as forecast (expected at least {} serving)",
                    workload.forecast_lowest.0
                )
            }
            false => "NOT as forecast".to_owned(),
        };
        let objective = workload.max_recovery.map(|most| {
            format!(
                "; {} its objective of {}",
                if workload.misses_objective { "MISSES" } else { "meets" },
                seconds(most)
            )
        });
        let cells = vec![
            workload.name.clone(),
            format!("{} > {}", workload.before, workload.lowest),
            clock::lasting(workload.forecast_back_after, "never"),
            back(workload),
            fit + &objective.unwrap_or_default(),
        ];
        let style = if workload.misses_objective {
            RED
        } else if workload.inside_forecast {
            PLAIN
        } else {
            YELLOW
        };
        Row { cells, style }
    };
    let (all, shown) = (&run.score.workloads, detail.limit(WORKLOAD_ROWS));
    page.table(
        0,
        &["WORKLOAD", "SERVING", "FORECAST", "BACK AFTER", "RESULT"],
        all.iter().take(shown).map(row).collect(),
    );
    more(page, all.len(), shown, "workload");
}

fn comparison(page: &mut Page, first: &Run, second: &Run, detail: Detail) {
    let row = |workload: &WorkloadScore| {
        let other = second.score.workloads.iter().find(|other| other.name == workload.name);
        let difference = match workload.back_after.zip(other.and_then(|other| other.back_after)) {
            Some((a, b)) if (a - b).abs() < first.score.slack.min(second.score.slack) => {
                "too small to tell".to_owned()
            }
            Some((a, b)) => {
                format!("{} {}", seconds((a - b).abs()), if b < a { "sooner" } else { "later" })
            }
            None => "-".to_owned(),
        };
        Row {
            cells: vec![
                workload.name.clone(),
                back(workload),
                other.map_or("-".to_owned(), back),
                difference,
            ],
            style: PLAIN,
        }
    };
    let (all, shown) = (&first.score.workloads, detail.limit(WORKLOAD_ROWS));
    let [one, other] = [first, second].map(|run| run.controller.to_uppercase());
    page.table(
        0,
        &["BACK AFTER", &one, &other, "DIFFERENCE"],
        all.iter().take(shown).map(row).collect(),
    );
    more(page, all.len(), shown, "workload");
}

fn probe(probe: &Probe) -> String {
    let (url, requests) = (&probe.url, count(probe.requests, "request"));
    let Some((first, last)) = probe.first_error.zip(probe.last_error) else {
        return format!("Probe {url}: none of {requests} failed.");
    };
    let causes = listed(probe.causes.iter().map(|(cause, times)| format!("{cause} ({times})")), 3);
    format!(
        "Probe {url}: {} of {requests} failed, from {} to {}. The longest outage lasted {}. Errors: {causes}.",
        probe.errors,
        seconds(first),
        seconds(last),
        seconds(probe.longest_outage)
    )
}
