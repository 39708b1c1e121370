//! A report's outline, which is the same as text and as Markdown.

use crate::page::{BOLD, DIM, PLAIN, Page, Row, YELLOW};
use nodeloss_model::inert;

const ZERO_WIDTH_SPACE: &str = "&#8203;";

pub(crate) enum Block {
    Title(String),
    Heading(String),
    Paragraph(String),
    Aside(String),
    /// The first line of Markdown. Text has none.
    Name(&'static str),
    /// Lines to paste.
    Commands(Vec<String>),
    /// The last column is the wide one. A row that is `true` stands out.
    Table(&'static [&'static str], Vec<(Vec<String>, bool)>),
}

pub(crate) fn text(blocks: &[Block]) -> String {
    let mut page = Page::default();
    for block in blocks {
        match block {
            Block::Title(text) | Block::Heading(text) => {
                page.gap();
                page.paragraph(BOLD, text);
            }
            Block::Paragraph(text) => page.paragraph(PLAIN, text),
            Block::Name(_) => {}
            Block::Commands(lines) => {
                lines.iter().for_each(|line| page.verbatim(&format!("  {line}")))
            }
            Block::Aside(text) => page.paragraph(DIM, text),
            Block::Table(header, rows) => {
                let row = |(cells, stands_out): &(Vec<String>, bool)| Row {
                    cells: cells.clone(),
                    style: if *stands_out { YELLOW } else { PLAIN },
                };
                let header: Vec<String> = header.iter().map(|title| title.to_uppercase()).collect();
                let header: Vec<&str> = header.iter().map(String::as_str).collect();
                page.table(2, &header, rows.iter().map(row).collect());
            }
        }
    }
    page.finish()
}

pub(crate) fn markdown(blocks: &[Block]) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let block = |block: &Block| match block {
        Block::Title(text) => format!("# Node loss postmortem\n\n**{}**", literal(text)),
        Block::Name(name) => format!("# {name}"),
        // Nothing in a line can end an indented block, as it could a fenced one.
        Block::Commands(lines) => {
            lines.iter().map(|line| format!("    {}", inert(line))).collect::<Vec<_>>().join("\n")
        }
        Block::Heading(text) => format!("## {}", literal(text)),
        Block::Paragraph(text) | Block::Aside(text) => literal(text),
        Block::Table(header, rows) => {
            let head = [
                header.iter().map(ToString::to_string).collect(),
                vec!["---".to_owned(); header.len()],
            ];
            let body =
                rows.iter().map(|(cells, _)| cells.iter().map(|cell| literal(cell)).collect());
            head.into_iter().chain(body).map(line).collect::<Vec<_>>().join("\n")
        }
    };
    blocks.iter().map(block).collect::<Vec<_>>().join("\n\n") + "\n"
}

/// So that cluster text makes no markup, link or mention.
fn literal(text: &str) -> String {
    let mut plain = String::new();
    for character in inert(text).chars() {
        // GitHub looks for mentions and issue numbers after it has undone the escapes.
        if plain.ends_with('@') || plain.ends_with('#') && character.is_ascii_digit() {
            plain.push_str(ZERO_WIDTH_SPACE);
        }
        if "\\`*_[]<>|#&~!$@".contains(character) {
            plain.push('\\');
        }
        plain.push(character);
    }
    plain.replace("://", "\\://").replace("www.", "www\\.")
}
