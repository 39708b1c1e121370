//! A drain as text: whether it finishes, what stands in its way, and the command.

use std::collections::BTreeSet;

use nodeloss_forecast::drain::{Drain, DrainOutcome, DrainedPod};
use nodeloss_model::{count, listed, shell_word};

use crate::Detail;
use crate::forecast::more;
use crate::page::{BOLD, DIM, PLAIN, Page, RED, Row, YELLOW};

const ROWS: usize = 16;
const NAMES: usize = 3;

pub fn drain(drain: &Drain, detail: Detail) -> String {
    let mut page = Page::default();
    page.paragraph(BOLD, &headline(drain));
    page.gap();
    let is_notable = |pod: &&DrainedPod| {
        detail == Detail::All || pod.fate != DrainOutcome::Leaves || pod.loses_scratch
    };
    let notable: Vec<&DrainedPod> = drain.pods.iter().filter(is_notable).collect();
    page.table(
        0,
        &["POD", "OUTCOME", "WHY"],
        notable.iter().take(detail.limit(ROWS)).map(|pod| row(pod)).collect(),
    );
    more(&mut page, notable.len(), detail.limit(ROWS), "pod");
    page.gap();
    if !drain.lost.is_empty() {
        page.paragraph(
            YELLOW,
            "On a lost node, a drain starts what replacements it can and then hangs, even with \
             --force. Repair the node, or first confirm that the machine is off and then fence \
             it.",
        );
    }
    drain.notes.iter().for_each(|note| page.paragraph(DIM, note));
    page.gap();
    let nodes: Vec<String> = drain.nodes.iter().map(|node| node_argument(node)).collect();
    page.verbatim(&format!(
        "  kubectl drain {}",
        [nodes.join(" "), drain.flags.join(" ")].join(" ").trim_end()
    ));
    page.finish()
}

/// Without the prefix, kubectl could take an odd name for a flag or for another kind of object.
fn node_argument(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        && !name.starts_with('-');
    let prefix = if is_plain { "" } else { "node/" };
    shell_word(&format!("{prefix}{name}"))
}

fn headline(drain: &Drain) -> String {
    let with = |fate: DrainOutcome| drain.pods.iter().filter(move |pod| pod.fate == fate);
    let budgets: BTreeSet<&String> =
        with(DrainOutcome::Blocked).filter_map(|pod| pod.budget.as_ref()).collect();
    let scratch = drain.pods.iter().filter(|pod| pod.loses_scratch).count();
    let parts = [
        (with(DrainOutcome::Blocked).count(), format!("blocked by {}", listed(budgets, NAMES))),
        (with(DrainOutcome::StaysTerminating).count(), "left Terminating".to_owned()),
        (with(DrainOutcome::Unknown).count(), "with an unknown outcome".to_owned()),
        (with(DrainOutcome::Lost).count(), "lost for good".to_owned()),
        (scratch, "losing emptyDir data".to_owned()),
        (with(DrainOutcome::Pending).count(), "with nowhere to go".to_owned()),
        (with(DrainOutcome::Returns).count(), "that can return to a drained node".to_owned()),
        (with(DrainOutcome::Leaves).count(), "leaving".to_owned()),
    ];
    let parts: Vec<String> = parts
        .iter()
        .filter(|(pods, _)| *pods > 0)
        .map(|(pods, what)| format!("{} {what}", count(*pods, "pod")))
        .collect();
    let result = match drain.finishes {
        Some(true) => "finishes",
        Some(false) if drain.lost.is_empty() => "does not finish",
        Some(false) => "cannot finish, as it is already lost",
        None => "may not finish",
    };
    let nodes = if drain.nodes.len() > NAMES {
        count(drain.nodes.len(), "node")
    } else {
        listed(&drain.nodes, NAMES)
    };
    let parts = if parts.is_empty() { "no pod to evict".to_owned() } else { parts.join(", ") };
    format!("Draining {nodes} {result}: {parts}.")
}

fn row(pod: &DrainedPod) -> Row {
    let (fate, style) = match pod.fate {
        DrainOutcome::Blocked => ("blocked", RED),
        DrainOutcome::StaysTerminating => ("stays Terminating", RED),
        DrainOutcome::Unknown => ("unknown", YELLOW),
        DrainOutcome::Lost => ("lost", RED),
        DrainOutcome::Pending => ("Pending", YELLOW),
        DrainOutcome::Returns => ("returns", YELLOW),
        DrainOutcome::Leaves => ("leaves", PLAIN),
    };
    let scratch = if pod.loses_scratch { "; its emptyDir data goes with it" } else { "" };
    Row { cells: vec![pod.name.clone(), fate.to_owned(), format!("{}{scratch}", pod.why)], style }
}
