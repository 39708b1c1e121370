//! The next steps, numbered: triage, repair, fence. Like steps share a number.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_incident::explain::{Stage, Step};
use unicode_width::UnicodeWidthStr;

use crate::Detail;
use crate::forecast::more;
use crate::page::{BOLD, Page, Row};
use nodeloss_model::inert;

const COMMANDS: usize = 5;
const GAINS: usize = 3;
const INDENT: &str = "      ";
/// Leaves space for a backslash.
const WIDTH: usize = 98;

#[derive(Default)]
pub(super) struct Steps<'a> {
    /// By stage, and then in the order in which they were first offered.
    groups: BTreeMap<(Stage, usize), Vec<&'a Step>>,
}

impl<'a> Steps<'a> {
    pub fn extend(&mut self, steps: impl IntoIterator<Item = &'a Step>) {
        for step in steps {
            let known = self.groups.iter().find(|(_, group)| group[0].action == step.action);
            let key = known.map_or((step.stage, self.groups.len()), |(key, _)| *key);
            self.groups.entry(key).or_default().push(step);
        }
    }

    /// Final once every step is in.
    pub fn number(&self, step: &Step) -> usize {
        1 + self.groups.values().take_while(|group| group[0].action != step.action).count()
    }

    pub fn write(&self, page: &mut Page, detail: Detail) {
        for (number, alike) in self.groups.values().enumerate() {
            let Step { stage, action, risk, .. } = alike[0];
            let mut seen = BTreeSet::new();
            let commands =
                alike.iter().map(|step| &step.command).filter(|command| seen.insert(*command));
            let commands: Vec<_> = commands.collect();
            let row = |lead: String, text| {
                vec![Row { cells: vec![format!("{lead:>2}"), text], style: BOLD }]
            };
            page.table(
                0,
                &[],
                row((number + 1).to_string(), format!("{}: {action}", stage.name().to_uppercase())),
            );
            let shown = commands.iter().take(detail.limit(COMMANDS));
            shown.flat_map(|command| pasteable(command)).for_each(|line| page.verbatim(&line));
            more(page, commands.len(), detail.limit(COMMANDS), "command");
            if *stage != Stage::Triage {
                page.table(0, &[], row(String::new(), format!("Gain: {}", gains(alike, detail))));
            }
            page.table(0, &[], row(String::new(), format!("Risk: {risk}")));
        }
    }
}

/// A node's gain names those of its pods' workloads, which are not said again.
fn gains(alike: &[&Step], detail: Detail) -> String {
    let (mut said, mut seen) = (Vec::<&str>::new(), BTreeSet::new());
    for step in alike.iter().filter(|step| seen.insert(&step.gain)) {
        if said.len() < detail.limit(GAINS)
            && !said.iter().take(GAINS).any(|it| it.contains(&step.gain))
        {
            said.push(&step.gain);
        }
    }
    said.join(" ")
}

/// Broken between words only, with a backslash, so that a shell still reads one command.
fn pasteable(command: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in inert(command).split(' ') {
        match lines.last_mut() {
            None => lines.push(format!("{INDENT}{word}")),
            Some(line) if line.width() + 1 + word.width() <= WIDTH => *line += &format!(" {word}"),
            Some(line) => {
                *line += " \\";
                lines.push(format!("{INDENT}  {word}"));
            }
        }
    }
    lines
}
