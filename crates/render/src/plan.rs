//! A plan as text, and the wording of its steps for the pages.

use std::collections::BTreeMap;

use nodeloss_model::{Span, count, listed};
use nodeloss_plan::{Cost, Plan, Step};

use crate::document::{self, Block};
use crate::forecast::left_out;
use crate::{Detail, changes};

const CHANGES: usize = 4;
const COMMANDS: usize = 6;
const UNFIXED: usize = 10;

pub fn plan(plan: &Plan, detail: Detail) -> String {
    let mut blocks = vec![Block::Heading(headline(plan))];
    blocks.extend(plan.warnings.iter().cloned().map(Block::Paragraph));
    blocks.extend(steps(plan, detail));
    blocks.extend(unfixed(plan, detail));
    blocks.push(Block::Heading("How far this is proven".to_owned()));
    blocks.extend(notes(plan).map(Block::Aside));
    document::text(&blocks)
}

pub(crate) fn headline(plan: &Plan) -> String {
    let (before, after) = (plan.before.missed_objectives, plan.after.missed_objectives);
    let objective = plan.max_recovery.map_or(String::new(), |seconds| {
        format!(" ({}, unless annotated)", Span::secs(seconds as i64))
    });
    let miss = match before {
        0 => {
            return format!(
                "Every workload meets its recovery objective{objective}, so there is nothing to change."
            );
        }
        1 => format!("1 workload misses its recovery objective{objective}."),
        _ => format!("{before} workloads miss their recovery objective{objective}."),
    };
    match (plan.steps.len(), after) {
        (0, _) => format!("{miss} No safe change was found that helps."),
        (steps, 0) => format!("{miss} After {}, none does.", count(steps, "step")),
        (steps, 1) => format!("{miss} After {}, 1 still does.", count(steps, "step")),
        (steps, _) => format!("{miss} After {}, {after} still do.", count(steps, "step")),
    }
}

/// Each step with its heading, and the number of objectives that are missed before it.
pub(crate) fn numbered(plan: &Plan) -> impl Iterator<Item = (String, &Step, usize)> {
    let missed = [plan.before].into_iter().chain(plan.steps.iter().map(|step| step.after));
    (1..).zip(&plan.steps).zip(missed).map(|((number, step), before)| {
        (format!("{number}. {}", step.summary), step, before.missed_objectives)
    })
}

pub(crate) fn steps(plan: &Plan, detail: Detail) -> impl Iterator<Item = Block> {
    numbered(plan).flat_map(move |(heading, it, missed)| step(heading, it, missed, detail))
}

pub(crate) fn gain(step: &Step, missed: usize) -> String {
    let helps = count(step.workloads.len(), "workload");
    let objectives = match step.after.missed_objectives {
        same if same == missed => "but not enough to meet an objective".to_owned(),
        after => format!("and missed objectives fall from {missed} to {after}"),
    };
    let cost = match step.cost {
        Cost { memory: 0, cpu: 0.0 } => "no CPU or memory".to_owned(),
        Cost { cpu, memory } if memory < 1 << 30 => format!("{cpu} CPUs and {} MiB", memory >> 20),
        Cost { cpu, memory } => {
            format!("{cpu} CPUs and {:.1} GiB", memory as f64 / f64::from(1 << 30))
        }
    };
    format!("It helps {helps}, {objectives}. It costs {cost}.")
}

fn step(heading: String, step: &Step, missed: usize, detail: Detail) -> Vec<Block> {
    let shown = detail.limit(CHANGES);
    let mut blocks = vec![
        Block::Heading(heading),
        Block::Paragraph(gain(step, missed)),
        Block::Table(
            &["Workload", "Before", "After"],
            changes::sweep_rows(&step.changes[..shown.min(step.changes.len())]),
        ),
    ];
    blocks.extend(more(step.changes.len(), shown, "row"));
    blocks.push(Block::Paragraph(format!("Risk: {}", step.risk)));
    let mut managed: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    step.managed.iter().for_each(|it| managed.entry(it.by).or_default().push(&it.object));
    blocks.extend(managed.into_iter().map(|(by, objects)| {
        let objects = listed(objects, detail.limit(3));
        Block::Paragraph(format!(
            "{by} owns {objects}, and would undo an edit in the cluster. Make the change in its source."
        ))
    }));
    let shown = detail.limit(COMMANDS);
    match &step.apply_file {
        Some(command) if step.commands.len() > shown => {
            blocks.push(Block::Paragraph(format!("To apply its {} patches:", step.commands.len())));
            blocks.push(Block::Commands(vec![command.clone()]));
        }
        _ if !step.commands.is_empty() => {
            blocks.push(Block::Paragraph("To apply it:".to_owned()));
            blocks.push(Block::Commands(step.commands.iter().take(shown).cloned().collect()));
            blocks.extend(more(step.commands.len(), shown, "command"));
        }
        _ => {}
    }
    if !step.chart_values.is_empty() {
        blocks.push(Block::Paragraph(
            "To apply it, give nodeloss's Helm chart these values:".to_owned(),
        ));
        blocks.push(Block::Commands(vec![step.chart_values.join(" ")]));
    }
    blocks.extend(step.also.clone().map(Block::Paragraph));
    blocks
}

pub(crate) fn unfixed(plan: &Plan, detail: Detail) -> Vec<Block> {
    if plan.unfixed.is_empty() {
        return Vec::new();
    }
    let shown = detail.limit(UNFIXED);
    let rows = plan
        .unfixed
        .iter()
        .take(shown)
        .map(|it| (vec![it.name.to_string(), it.why.clone()], false));
    let table = Block::Table(&["Workload", "Why"], rows.collect());
    let blocks = [Block::Heading("What still misses".to_owned()), table];
    blocks.into_iter().chain(more(plan.unfixed.len(), shown, "workload")).collect()
}

pub(crate) fn notes(plan: &Plan) -> impl Iterator<Item = String> {
    let files = plan.steps.iter().flat_map(|step| &step.files).flat_map(|file| ["--with", file]);
    let flags = plan.steps.iter().flat_map(|step| &step.flags).map(String::as_str);
    let words: Vec<_> = files.chain(flags).map(nodeloss_model::shell_word).collect();
    let proof = match plan.steps.iter().any(|step| !step.to_write.is_empty()) {
        _ if plan.steps.is_empty() => {
            "`nodeloss sweep` shows each loss, and what it assumes.".to_owned()
        }
        true => format!(
            "Each step was swept with all earlier ones applied. To repeat that, give `nodeloss sweep` the \
             same input and objective, and: {}",
            words.join(" ")
        ),
        false => "Each step was swept with all earlier ones applied. With --out DIR the steps are \
                  written as files, which `nodeloss sweep --with` can play."
            .to_owned(),
    };
    plan.notes.iter().cloned().chain([proof])
}

pub(crate) fn more(all: usize, shown: usize, noun: &str) -> Option<Block> {
    left_out(all, shown, noun).map(Block::Aside)
}
