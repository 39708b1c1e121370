//! Explanations and postmortems as text, and the watch's screen.

pub(crate) mod downtime;
mod explain;
mod impact;
pub(crate) mod postmortem;
mod screen;
mod steps;

use nodeloss_incident::changes::Change;
use nodeloss_incident::postmortem::Postmortem;

use crate::{Detail, document};
pub use explain::explanation;
use nodeloss_model::inert;
pub use screen::Screen;

pub fn postmortem_text(report: &Postmortem, detail: Detail) -> String {
    document::text(&postmortem::document(report, detail))
}

pub fn postmortem_markdown(report: &Postmortem, detail: Detail) -> String {
    document::markdown(&postmortem::document(report, detail))
}

/// One line, however long, so that it can be searched for.
pub fn change(Change { at, object, text }: &Change) -> String {
    inert(&format!("{at} {object} {text}"))
}
