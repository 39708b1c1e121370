//! The checklist after a repair.

use nodeloss_model::count;
use nodeloss_triage::verify::{Checklist, Outcome};

use super::{command, row};
use crate::page::{BOLD, DIM, Page, RED, Row, YELLOW};

pub fn checklist(list: &Checklist) -> String {
    let mut page = Page::default();
    let node = list.node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
    let headline = match (list.count(Outcome::Fail), list.count(Outcome::Unknown)) {
        (0, 0) => "every check passes".to_owned(),
        (0, unknown) => format!("nothing fails, but {} could not be made", count(unknown, "check")),
        (failed, _) => format!("{} of {} failed", failed, count(list.checks.len(), "check")),
    };
    page.paragraph(BOLD, &format!("{node}{headline}."));
    page.gap();
    for check in &list.checks {
        let (result, style) = match check.result {
            Outcome::Pass => ("ok", DIM),
            Outcome::Fail => ("FAIL", RED),
            Outcome::Advice => ("note", YELLOW),
            Outcome::Unknown => ("?", YELLOW),
        };
        // Each is a table of its own, with commands between, so the columns are set by hand.
        let label = format!("{result:<4}  {:<11}", check.check);
        page.table(0, &[], vec![Row { style, ..row([&label, &check.summary]) }]);
        for line in &check.commands {
            command(&mut page, line);
        }
    }
    let has = |name| list.checks.iter().any(|check| check.check == name);
    page.gap();
    if !has("boot-units") {
        page.paragraph(
            DIM,
            "To check that the repair survives a reboot, run this on the node, or add --ssh.",
        );
    } else if !has("ready") {
        page.paragraph(DIM, "To check what the API shows, name the node.");
    }
    page.finish()
}
