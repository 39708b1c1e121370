//! The reports of the `check` crate.

mod findings;
mod github;
mod manual;
mod markdown;
mod sarif;
mod summary;

use nodeloss_check::{Change, Checklist, Direction, Repair, Report, Status, words};

use crate::Detail;
use crate::forecast::more;
use crate::page::{BOLD, DIM, PLAIN, Page, RED, Row, YELLOW};
pub use github::github;
pub use manual::{explain, manual, rule_list};
pub use markdown::markdown;
use nodeloss_model::inert;
pub use sarif::sarif;

const WIDTH: usize = 100;
const CHANGES_SHOWN: usize = 20;

pub fn text(report: &Report, detail: Detail) -> String {
    let applied: Vec<&Repair> = report.fixes.iter().filter(|repair| repair.applied).collect();
    let checklist_text = report.checklist.as_ref().map(checklist);
    let parts = [
        fixed(&applied),
        findings::findings(report.new_findings(), detail),
        old_findings(report, detail),
        changes(report, detail),
        checklist_text.unwrap_or_default(),
        summary(report, detail),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// What each fix would do, as comments, and then its command if it has one. A shell can run it.
pub fn proposals(repairs: &[Repair]) -> String {
    let proposal = |repair: &Repair| {
        let comment = |line: String| format!("{DIM}# {line}{DIM:#}\n");
        let comments: String =
            wrapped(&outcome(repair), WIDTH - 2).into_iter().map(comment).collect();
        comments + &repair.patch.as_ref().map_or(String::new(), |patch| inert(patch) + "\n")
    };
    let has_patches = repairs.iter().any(|repair| repair.patch.is_some());
    let warning = has_patches.then(|| {
        format!(
            "{DIM}# A patch starts a rollout. Make the same change in the workload's \
             source.{DIM:#}\n"
        )
    });
    warning.into_iter().chain(repairs.iter().map(proposal)).collect()
}

/// Tabs and line endings stay, so that it still applies.
pub fn diff(unified: &str) -> String {
    let line = |line: &str| {
        let written = line.trim_end_matches(['\r', '\n']);
        let style = match written.chars().next() {
            Some('+') => anstyle::AnsiColor::Green.on_default(),
            Some('-') => RED,
            _ => PLAIN,
        };
        let shown = written.split('\t').map(inert).collect::<Vec<_>>().join("\t");
        format!("{style}{shown}{style:#}{}", &line[written.len()..])
    };
    unified.split_inclusive('\n').map(line).collect()
}

fn outcome(repair: &Repair) -> String {
    let (before, after) = (words::recovery(repair.before), words::recovery(repair.after));
    let recovery = match before == after {
        true => format!("Recovery before and after: {after}."),
        false => format!("Recovery before: {before}. After: {after}."),
    };
    format!("{} {}: {}. {recovery}", repair.kind, repair.object, repair.changes.join("; "))
}

fn fixed(repairs: &[&Repair]) -> String {
    let mut page = Page::default();
    for repair in repairs {
        page.paragraph(PLAIN, &format!("Fixed {}", outcome(repair)));
    }
    page.finish()
}

fn old_findings(report: &Report, detail: Detail) -> String {
    let old = report.findings.iter().filter(|it| detail == Detail::All && !it.is_new());
    match findings::findings(old, detail) {
        text if text.is_empty() => text,
        text => format!("{BOLD}The baseline has these findings too:{BOLD:#}\n\n{text}"),
    }
}

fn changes(report: &Report, detail: Detail) -> String {
    let all = report.comparison.as_ref().map_or(&[][..], |it| &it.changes);
    let (mut page, shown) = (Page::default(), detail.limit(CHANGES_SHOWN));
    for change in all.iter().take(shown) {
        let Change { object, before, after, fault, .. } = change;
        let style = if change.change == Direction::Worse { RED } else { PLAIN };
        page.paragraph(style, &format!("{object} is {}", summary::direction(change)));
        let row = |(side, outcome): (&str, _)| Row {
            cells: vec![side.to_owned(), summary::outcome(outcome, *fault)],
            style: DIM,
        };
        page.table(2, &[], [("before", before), ("after", after)].map(row).into());
    }
    more(&mut page, all.len(), shown, "change");
    page.finish()
}

fn checklist(checklist: &Checklist) -> String {
    let mut page = Page::default();
    page.paragraph(BOLD, &format!("Checklist for {} {}", checklist.kind, checklist.object));
    page.gap();
    let rows = checklist.lines.iter().map(|line| {
        let (status, style) = match line.status {
            Status::Pass => ("pass", PLAIN),
            Status::Unknown => ("unknown", YELLOW),
            Status::Note => ("note", YELLOW),
            Status::Fail => ("FAIL", RED),
        };
        Row { cells: vec![status.to_owned(), line.item.to_owned(), line.answer.clone()], style }
    });
    page.table(2, &[], rows.collect());
    page.gap();
    page.paragraph(BOLD, "Verify it on the running pods:");
    let mut text = page.finish();
    for command in &checklist.commands {
        text += &format!("  {DIM}# {}{DIM:#}\n  {}\n", command.shows, inert(&command.command));
    }
    text
}

fn summary(report: &Report, detail: Detail) -> String {
    let mut page = Page::default();
    page.paragraph(BOLD, &summary::headline(report));
    summary::remarks(report).iter().for_each(|remark| page.paragraph(PLAIN, remark));
    let fixable = report.findings.iter().filter(|finding| finding.fixable).count();
    if report.comparison.is_some() {
        if detail == Detail::Brief && report.findings.iter().any(|finding| !finding.is_new()) {
            page.paragraph(PLAIN, "--all shows the old findings too.");
        }
    } else if report.fixes.iter().any(|repair| repair.patch.is_some()) {
        page.paragraph(PLAIN, &format!("--fix prints the patches that fix {fixable} of them."));
    } else if fixable > 0 {
        page.paragraph(PLAIN, &format!("--fix corrects {fixable} of them, and --diff shows how."));
    }
    for note in &report.notes {
        page.paragraph(YELLOW, note);
    }
    page.paragraph(DIM, &report.basis);
    page.finish()
}

/// Names stay whole, hyphens and all, so that they can be copied.
fn wrapped(text: &str, width: usize) -> Vec<String> {
    let options =
        textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&inert(text), options).into_iter().map(String::from).collect()
}
