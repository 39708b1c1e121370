//! The table of workloads, and what a returning node finds.

use nodeloss_forecast::{Forecast, Lasting, Partition, Range, Verdict, WorkloadForecast};
use nodeloss_model::listed;

use crate::page::{DIM, PLAIN, Page, RED, Row, YELLOW};
use crate::{Detail, clock};

const ROWS: usize = 12;
const NAMES: usize = 4;

pub(super) fn write(page: &mut Page, forecast: &Forecast, detail: Detail) {
    let (per_node, others): (Vec<_>, Vec<_>) =
        forecast.workloads.iter().partition(|workload| workload.verdict == Verdict::PerNode);
    let rows = others.iter().take(detail.limit(ROWS)).map(|workload| row(workload)).collect();
    page.table(0, &["WORKLOAD", "READY", "BACK AFTER", "WHY"], rows);
    super::more(page, others.len(), detail.limit(ROWS), "workload");
    if let [first, _, ..] = others[..] {
        page.paragraph(DIM, &super::why_first(&first.name, first));
    }
    page.gap();
    if !per_node.is_empty() {
        let names = listed(per_node.iter().map(|workload| &workload.name), detail.limit(NAMES));
        page.paragraph(PLAIN, &format!("DaemonSet and static pods go with their node: {names}."));
    }
    partition(page, forecast, detail);
}

fn row(workload: &WorkloadForecast) -> Row {
    let serving = workload.serving;
    let mut ready = vec![Range(serving.before, serving.before), serving.lowest, serving.after];
    ready.dedup();
    let back = back_after(workload);
    let why = match workload.if_terminated {
        None => workload.why.to_string(),
        Some(Lasting(None, _)) => {
            format!("{}. Terminating the instance does not help", workload.why)
        }
        Some(back) => format!(
            "{}. If the instance is terminated: back after {}",
            workload.why,
            clock::lasting(back, "never")
        ),
    };
    let style = style_of(workload.verdict);
    let ready = ready.into_iter().map(clock::amount).collect::<Vec<_>>().join(" > ");
    Row { cells: vec![workload.name.clone(), ready, back, why], style }
}

pub(crate) fn back_after(workload: &WorkloadForecast) -> String {
    match workload.verdict {
        Verdict::Unknown => "unknown".to_owned(),
        Verdict::Unharmed => "-".to_owned(),
        _ => clock::lasting(workload.back_after, "never"),
    }
}

pub(crate) fn style_of(verdict: Verdict) -> anstyle::Style {
    match verdict {
        Verdict::NeverRecovers | Verdict::MayNotRecover => RED,
        Verdict::Unknown | Verdict::Down => YELLOW,
        _ => PLAIN,
    }
}

fn partition(page: &mut Page, forecast: &Forecast, detail: Detail) {
    let list = |of: fn(Partition) -> Range<usize>| {
        let entry = |workload: &WorkloadForecast| {
            let pods = workload.partition.map(of).filter(|pods| pods.1 > 0)?;
            Some(format!("{} ({})", workload.name, clock::amount(pods)))
        };
        Some(listed(forecast.workloads.iter().filter_map(entry), detail.limit(NAMES)))
            .filter(|list| !list.is_empty())
    };
    if let Some(killed) = list(|partition| partition.killed_on_return) {
        page.paragraph(
            PLAIN,
            &format!(
                "These pods were deleted while their node was away, and are killed when it \
                 returns: {killed}."
            ),
        );
    }
    if let Some(twice) = list(|partition| partition.ran_twice) {
        page.paragraph(
            YELLOW,
            &format!(
                "If the node was only cut off, these pods ran alongside their replacements until \
                 it returned: {twice}."
            ),
        );
    }
}
