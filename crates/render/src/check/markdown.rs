//! A check as a comment on a pull request.

use nodeloss_check::{Change, Finding, Report};

use super::findings::position;
use super::summary;
use crate::Detail;
use crate::document::{self, Block};

/// GitHub refuses a comment of over 65,536 characters. This leaves room for a line of the user's.
const LONGEST_COMMENT: usize = 65_000;
/// Of each table.
const ROWS: usize = 30;
/// So that one long name cannot crowd out everything else.
const LONGEST_TEXT: usize = 600;

pub fn markdown(report: &Report, detail: Detail) -> String {
    // No row is shorter than 16 bytes.
    let mut rows = detail.limit(ROWS).min(LONGEST_COMMENT / 16);
    loop {
        let text = document::markdown(&blocks(report, detail, rows));
        if text.len() <= LONGEST_COMMENT || rows == 0 {
            return text;
        }
        rows = rows * 3 / 4;
    }
}

fn blocks(report: &Report, detail: Detail, most: usize) -> Vec<Block> {
    let paragraph = |text: &String| Block::Paragraph(cut(text));
    let mut blocks =
        vec![Block::Heading("Node loss check".to_owned()), paragraph(&summary::headline(report))];
    blocks.extend(summary::remarks(report).iter().map(paragraph));
    let mut table = |header, rows: Vec<Vec<String>>| {
        let shown =
            rows.iter().take(most).map(|row| (row.iter().map(|it| cut(it)).collect(), false));
        blocks.extend((!rows.is_empty()).then(|| Block::Table(header, shown.collect())));
        blocks.extend(more(rows.len(), most));
    };
    let comparison = report.comparison.as_ref();
    let changes = comparison.iter().flat_map(|it| &it.changes);
    table(&["Workload", "Change", "Before", "After"], changes.map(change).collect());
    let header: &[&str] = match comparison {
        Some(_) => &["New finding", "Where", "What happens", "What to do"],
        None => &["Finding", "Where", "What happens", "What to do"],
    };
    table(header, report.new_findings().map(finding).collect());
    let silenced = report.suppressed.iter().filter(|it| it.is_new()).map(|it| {
        let reason = it.suppression.as_ref().and_then(|it| it.reason.clone());
        vec![title(it), reason.unwrap_or_else(|| "None given".to_owned())]
    });
    table(&["Silenced", "Reason"], silenced.collect());
    let resolved = comparison.iter().flat_map(|it| &it.resolved);
    table(&["Resolved"], resolved.map(|it| vec![title(it)]).collect());
    let old = report.findings.iter().filter(|it| detail == Detail::All && !it.is_new());
    table(&["Old finding", "Where", "What happens", "What to do"], old.map(finding).collect());
    blocks.extend(report.notes.iter().take(most).map(paragraph));
    blocks.extend(more(report.notes.len(), most));
    blocks.push(paragraph(&report.basis));
    blocks
}

fn more(all: usize, shown: usize) -> Option<Block> {
    (all > shown).then(|| Block::Aside(format!("And {} more, which -o json lists.", all - shown)))
}

fn change(change: &Change) -> Vec<String> {
    let [before, after] =
        [change.before, change.after].map(|it| summary::outcome(&it, change.fault));
    vec![change.object.clone(), summary::direction(change), before, after]
}

fn title(Finding { severity, rule, object, message, .. }: &Finding) -> String {
    format!("{object} {message} ({}: {rule})", severity.name())
}

fn finding(finding: &Finding) -> Vec<String> {
    let place = match &finding.location {
        Some(location) => location.helm_template.clone().unwrap_or_else(|| position(location)),
        None => finding.kind.clone(),
    };
    vec![title(finding), place, finding.consequence.clone(), finding.help.clone()]
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
