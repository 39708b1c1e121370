//! Reports as pages that need no network. All three share one template, which escapes everything
//! that it is given.

mod axis;
mod forecast;
mod model;
mod postmortem;
mod sweep;

use askama::Template;
use nodeloss_model::Node;

use crate::page::BOLD;
pub use forecast::forecast;
use model::Page;
use nodeloss_model::inert;
pub use postmortem::postmortem;
pub use sweep::sweep;

pub type Error = askama::Error;

/// The node's zone, or its value of the label `by`.
fn group(node: &Node, by: Option<&str>) -> String {
    match by {
        Some(label) => node.labels.get(label).map(ToString::to_string).unwrap_or_default(),
        None => node.zone().to_string(),
    }
}

/// The bold lines that a report opens with as text.
fn headline(text: &str) -> String {
    let (on, off) = (format!("{BOLD}"), format!("{BOLD:#}"));
    let lines = text.lines().map_while(|line| line.strip_prefix(&on)?.strip_suffix(&off));
    lines.map(str::trim_start).collect::<Vec<_>>().join(" ")
}

fn finish(page: &Page) -> Result<String, Error> {
    // Escaping stops markup, but not the characters that reorder text.
    Ok(page.render()?.lines().map(|line| inert(line) + "\n").collect())
}
