//! Lays out paragraphs and tables in a fixed width. Everything printed passes through [`inert`].

use anstyle::{AnsiColor, Style};
use nodeloss_model::inert;
use unicode_width::UnicodeWidthStr;

const WIDTH: usize = 100;
const GAP: usize = 2;
/// A first cell that is wider than this gets a line of its own.
const WIDEST_NAME: usize = 34;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const RED: Style = AnsiColor::Red.on_default();
pub(crate) const YELLOW: Style = AnsiColor::Yellow.on_default();

#[derive(Default)]
pub(crate) struct Page {
    text: String,
    wants_gap: bool,
}

pub(crate) struct Row {
    pub cells: Vec<String>,
    /// For all cells but the last.
    pub style: Style,
}

impl Page {
    /// A blank line, if anything follows.
    pub fn gap(&mut self) {
        self.wants_gap = !self.text.is_empty();
    }

    pub fn paragraph(&mut self, style: Style, text: &str) {
        for line in wrap(&inert(text), WIDTH, "  ") {
            self.line(&format!("{style}{line}{style:#}"));
        }
    }

    /// On one line, however long, so that it can be pasted.
    pub fn verbatim(&mut self, text: &str) {
        self.line(&inert(text));
    }

    /// The last column takes the width that is left, and wraps. If it has a word that is wider
    /// than that, it goes below its row.
    pub fn table(&mut self, indent: usize, header: &[&str], rows: Vec<Row>) {
        let header = (!header.is_empty() && !rows.is_empty()).then(|| Row {
            cells: header.iter().map(|title| (*title).to_owned()).collect(),
            style: DIM,
        });
        let has_header = header.is_some();
        let made_inert =
            |row: Row| Row { cells: row.cells.iter().map(|cell| inert(cell)).collect(), ..row };
        let rows: Vec<Row> = header.into_iter().chain(rows).map(made_inert).collect();
        let fixed = rows.first().map_or(0, |row| row.cells.len() - 1);
        let widths: Vec<usize> = (0..fixed)
            .map(|column| {
                let all = rows.iter().map(|row| row.cells[column].width());
                all.filter(|width| column > 0 || *width <= WIDEST_NAME).max().unwrap_or(0) + GAP
            })
            .collect();
        let margin = indent + widths.iter().sum::<usize>();
        let mut words = rows.iter().flat_map(|row| row.cells[fixed].split(' '));
        let goes_below = fixed > 0 && words.any(|word| margin + word.width() > WIDTH);
        let margin = if goes_below { indent + 2 * GAP } else { margin };
        for (number, Row { cells, style }) in rows.iter().enumerate() {
            let mut lead = " ".repeat(indent);
            for (cell, width) in cells.iter().zip(&widths) {
                let overflows = cell.width() + GAP > *width;
                if overflows {
                    self.line(&format!("{style}{lead}{cell}{style:#}"));
                }
                let cell = if overflows { "" } else { cell };
                lead += &format!("{cell}{}", " ".repeat(width - cell.width()));
            }
            let last = if has_header && number == 0 { DIM } else { PLAIN };
            if goes_below {
                self.line(&format!("{style}{}{style:#}", lead.trim_end()));
                lead = " ".repeat(margin);
            }
            for part in wrap(&cells[fixed], WIDTH.saturating_sub(margin).max(10), "") {
                self.line(&format!("{style}{lead}{style:#}{last}{part}{last:#}"));
                lead = " ".repeat(margin);
            }
        }
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn line(&mut self, line: &str) {
        if std::mem::take(&mut self.wants_gap) {
            self.text.push('\n');
        }
        self.text += line;
        self.text.push('\n');
    }
}

/// Names stay whole, hyphens and all, so that they can be copied.
fn wrap(text: &str, width: usize, hanging: &str) -> Vec<String> {
    let options = textwrap::Options::new(width)
        .subsequent_indent(hanging)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}
