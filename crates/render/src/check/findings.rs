//! Findings with their source, as a compiler shows them. Notes are brief unless all is asked for.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use anstyle::AnsiColor;
use nodeloss_check::{Finding, Location, RULES, Severity};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{WIDTH, wrapped};
use crate::Detail;
use crate::page::{DIM, PLAIN, Page, RED, YELLOW};
use nodeloss_model::inert;

/// Of each rule.
const NOTES_SHOWN: usize = 12;
/// For the line numbers, and a label such as `= help: `.
const MARGIN: usize = 16;

/// The snippets' renderer adds its marks for a cut line to the width that it is given.
const CUT_MARKS: usize = 8;
const WIDEST_MARK: usize = 78;

pub(super) fn findings<'a>(all: impl Iterator<Item = &'a Finding>, detail: Detail) -> String {
    let is_brief =
        |finding: &&Finding| finding.severity == Severity::Note && detail == Detail::Brief;
    let (brief, whole): (Vec<_>, Vec<_>) = all.partition(is_brief);
    let of_rule = |id| Vec::from_iter(brief.iter().copied().filter(|note| note.rule == id));
    let mut groups: Vec<_> = RULES.iter().map(|rule| of_rule(rule.id)).collect();
    groups.retain(|notes| !notes.is_empty());
    groups.sort_by_key(|notes| !notes[0].holds_up_others());
    let groups = groups.iter().map(|notes| briefly(notes));
    whole.into_iter().map(in_full).chain(groups).collect::<Vec<_>>().join("\n")
}

fn heading(page: &mut Page, finding: &Finding) {
    let style = match finding.severity {
        Severity::Error => RED,
        Severity::Warning => YELLOW,
        Severity::Note => AnsiColor::Green.on_default(),
    };
    let Finding { severity, rule, object, message, .. } = finding;
    page.paragraph(style.bold(), &format!("{}[{rule}]: {object} {message}", severity.name()));
}

/// The first with its consequence, and the others by name.
fn briefly(notes: &[&Finding]) -> String {
    let (mut page, first) = (Page::default(), notes[0]);
    heading(&mut page, first);
    let mut text = page.finish();
    let mut indented = |style: anstyle::Style, line: &str| {
        for part in wrapped(line, WIDTH - 2) {
            text += &format!("  {style}{part}{style:#}\n");
        }
    };
    let place = |note: &Finding| note.location.as_ref().map(position);
    place(first).into_iter().for_each(|place| indented(DIM, &format!("--> {place}")));
    indented(PLAIN, &format!("{} {}", first.consequence, first.help));
    for note in notes.iter().take(NOTES_SHOWN).skip(1) {
        let what = if note.message == first.message {
            String::new()
        } else {
            format!(" {}", note.message)
        };
        let place = place(note).map_or(String::new(), |place| format!(" ({place})"));
        indented(DIM, &format!("Also {}{what}{place}", note.object));
    }
    if notes.len() > NOTES_SHOWN {
        indented(DIM, &format!("And {} more, which --all shows.", notes.len() - NOTES_SHOWN));
    }
    text
}

fn file(location: &Location) -> String {
    if location.is_piped() { "<stdin>".to_owned() } else { inert(&location.file) }
}

pub(super) fn position(location: &Location) -> String {
    format!("{}:{}:{}", file(location), location.line, location.column)
}

fn in_full(finding: &Finding) -> String {
    let mut page = Page::default();
    heading(&mut page, finding);
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let group = Group::with_level(level);
    let group = match &finding.location {
        Some(location @ Location { excerpt: Some((text, marked)), .. }) => {
            let (source, marked) = shown(text, marked);
            let mark = AnnotationKind::Primary.span(marked);
            let snippet = Snippet::source(source).line_start(location.line);
            group.element(snippet.path(file(location)).fold(false).annotation(mark))
        }
        Some(location) => group
            .element(Origin::path(file(location)).line(location.line).char_column(location.column)),
        None => {
            let field = Some(finding.field.to_string()).filter(|field| !field.is_empty());
            let field = field.map_or(String::new(), |field| format!(", {field}"));
            let place = wrapped(&format!("{}{field}", finding.kind), WIDTH - MARGIN).join("\n");
            group.element(Level::NOTE.with_name("where").message(place))
        }
    };
    let fix = if finding.fixable { " --fix corrects this." } else { "" };
    let footer = |text: &str| wrapped(text, WIDTH - MARGIN).join("\n");
    let group = group
        .element(Level::NOTE.with_name("effect").message(footer(&finding.consequence)))
        .element(Level::HELP.message(footer(&format!("{}{fix}", finding.help))));
    page.finish() + &Renderer::styled().term_width(WIDTH - CUT_MARKS).render(&[group]) + "\n"
}

/// The excerpt made safe and narrow, with its mark.
fn shown(text: &str, marked: &Range<usize>) -> (String, Range<usize>) {
    let [before, within, after] =
        [&text[..marked.start], &text[marked.clone()], &text[marked.end..]].map(harmless);
    // The renderer cuts what is around a mark, but never the mark itself.
    let lead = if within.contains('\n') { &*before } else { "" };
    let lines = within.split('\n').enumerate();
    let cut_line =
        |(at, line)| cut(line, WIDEST_MARK.saturating_sub(if at == 0 { lead.width() } else { 0 }));
    let within = lines.map(cut_line).collect::<Vec<_>>().join("\n");
    let after = cut(
        &after,
        WIDEST_MARK.saturating_sub(within.rsplit('\n').next().unwrap_or_default().width()),
    );
    let marked = before.len()..before.len() + within.len();
    (before + &within + &after, marked)
}

fn cut(line: &str, mut columns: usize) -> String {
    let mut fits = |character: &char| {
        columns.checked_sub(character.width().unwrap_or(4)).map(|left| columns = left).is_some()
    };
    let kept: String = line.chars().take_while(&mut fits).collect();
    if kept.len() < line.len() { kept + "..." } else { kept }
}

/// One character for one, so that columns hold.
fn harmless(source: &str) -> String {
    let shown = |character: char| match character {
        '\r' => None,
        '\n' | '\t' => Some(character),
        _ if character == ' '
            || character.is_ascii_graphic()
            || inert(&character.to_string()).starts_with(character) =>
        {
            Some(character)
        }
        _ => Some(char::REPLACEMENT_CHARACTER),
    };
    source.chars().filter_map(shown).collect()
}
