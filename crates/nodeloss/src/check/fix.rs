//! `--fix` and `--diff`. Nothing is written until the edited text has passed a new check.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, ensure};
use nodeloss_check::{Repair, Report, Severity};
use nodeloss_input::manifest::{File, SourceFile};
use nodeloss_render::check as render;

use super::input::{Checked, Input};
use super::write::{Draft, commit_all};
use super::{Arguments, Format};
use crate::output::{print, remark};

/// A file with its fixes made, in memory.
struct Edited {
    position: usize,
    saved: Vec<u8>,
    old: SourceFile,
    new: SourceFile,
    repairs: Vec<Repair>,
}

pub fn preview(input: &Input, checked: Checked) -> anyhow::Result<Report> {
    let mut text = render::proposals(&patches(&checked.report));
    for Edited { position, old, new, repairs, .. } in edit(input, &checked) {
        text += &render::proposals(&repairs);
        text += &render::diff(&nodeloss_check::diff(&input.files[position].name, &old, &new));
    }
    if text.is_empty() {
        remark("--fix would change nothing.");
    }
    print(&text).map(|()| checked.report)
}

/// Returns what is left to find.
pub fn apply(input: &mut Input, checked: Checked, arguments: &Arguments) -> anyhow::Result<Report> {
    let (edited, patches) = (edit(input, &checked), patches(&checked.report));
    let is_filter =
        matches!(&input.files[..], [only] if only.is_standard_input()) && !checked.is_dump;
    let mut report = checked.report;
    if !edited.is_empty() {
        edited.iter().for_each(|file| input.files[file.position].hold(file.new.to_bytes()));
        let after = input.check().context("a fix broke its file, so nothing was written")?.report;
        let applied: Vec<Repair> = edited.iter().flat_map(|file| file.repairs.clone()).collect();
        prove(&applied, &report, &after)?;
        write(&input.files, &edited, is_filter)?;
        report = after;
        report
            .fixes
            .splice(..0, applied.into_iter().map(|repair| Repair { applied: true, ..repair }));
    }
    if is_filter {
        let fixed = input.files[0].bytes().context("standard input is too large to fix")?;
        std::io::stdout().write_all(&fixed).context("cannot write the result")?;
        aside(&arguments.render(&report)?);
    } else if patches.is_empty() || arguments.output != Format::Text {
        print(&arguments.render(&report)?)?;
    } else {
        print(&render::proposals(&patches))?;
        aside(&arguments.render(&report)?);
    }
    Ok(report)
}

/// For a report while stdout carries something that a program will read.
fn aside(text: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = anstream::stderr().write_all(text.as_bytes());
}

fn patches(report: &Report) -> Vec<Repair> {
    report.fixes.iter().filter(|repair| repair.patch.is_some()).cloned().collect()
}

fn edit(input: &Input, Checked { report, objects, .. }: &Checked) -> Vec<Edited> {
    let (files, mut packed) = (input.files_by_name(), None);
    // By file, and then by object, which may have several templates.
    let mut by_file: BTreeMap<usize, BTreeMap<usize, Vec<&Repair>>> = BTreeMap::new();
    for repair in report.fixes.iter().filter(|repair| repair.patch.is_none()) {
        match objects.get(repair.source).map(|object| files.get(&*object.origin)) {
            Some(Some((position, _))) => {
                by_file
                    .entry(*position)
                    .or_default()
                    .entry(repair.source)
                    .or_default()
                    .push(repair);
            }
            Some(None) => packed = packed.or(Some(&repair.object)),
            None => {}
        }
    }
    if let Some(object) = packed {
        remark(&format!("Cannot fix {object}: unpack its archive first."));
    }
    let in_file = |(position, by_object): (usize, BTreeMap<usize, Vec<&Repair>>)| {
        let file = &input.files[position];
        let edits = by_object.iter().map(|(source, repairs)| {
            (&objects[*source], repairs.iter().flat_map(|repair| repair.edits.clone()).collect())
        });
        let edits: Vec<_> = edits.collect();
        let edited = || -> Result<_, &str> {
            let not_text = "it is over 32 MiB, or is not one YAML or JSON text";
            let saved = file.bytes().ok_or(not_text)?;
            let old = SourceFile::new(&saved).map_err(|_| not_text)?;
            old.obstacle().map_or(Ok(()), Err)?;
            Ok((old.edited(&edits).map_err(|_| not_text)?, old, saved))
        };
        let refuse = |why| remark(&format!("Cannot fix {}: {why}.", file.name));
        let ((new, results), old, saved) = edited().map_err(refuse).ok()?;
        let mut repairs = Vec::new();
        for (of_object, result) in by_object.into_values().zip(results) {
            match result {
                Ok(()) => repairs.extend(of_object.into_iter().cloned()),
                Err(why) => {
                    remark(&format!("Cannot fix {} in {}: {why}.", of_object[0].object, file.name))
                }
            }
        }
        (!repairs.is_empty()).then_some(Edited { position, saved, old, new, repairs })
    };
    by_file.into_iter().filter_map(in_file).collect()
}

/// Fails unless each repair has left its object with fewer findings of each of its rules.
fn prove(repairs: &[Repair], before: &Report, after: &Report) -> anyhow::Result<()> {
    let [before, after] = [before, after].map(|report| {
        let mut counts: BTreeMap<(&str, &str), usize> = BTreeMap::new();
        for finding in report.findings.iter().filter(|finding| finding.severity > Severity::Note) {
            *counts.entry((&finding.object, finding.rule)).or_default() += 1;
        }
        counts
    });
    for Repair { object, rules, .. } in repairs {
        for rule in rules {
            let key = (object.as_str(), *rule);
            ensure!(
                after.get(&key) < before.get(&key),
                "the fix for {rule} on {object} did not remove the finding, so nothing was \
                 written"
            );
        }
    }
    Ok(())
}

fn write(files: &[File], edited: &[Edited], is_filter: bool) -> anyhow::Result<()> {
    let mut drafts = Vec::new();
    for Edited { position, saved, new, .. } in edited {
        let File { name, path, .. } = &files[*position];
        let Some(path) = path else {
            ensure!(is_filter, "cannot fix {name}, which is a pipe; give it alone with -f -");
            continue;
        };
        let draft = Draft::new(path, saved, new.to_bytes());
        drafts.push(draft.with_context(|| format!("cannot fix {name}"))?);
    }
    commit_all(drafts)
}
