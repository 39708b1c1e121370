//! `--fix` and `--diff`. Nothing is written until the edited text has passed a new check.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use nodeloss_check::{Repair, Report, Severity};
use nodeloss_input::manifest::{File, Sheet};
use nodeloss_render::check as render;
use tempfile::{NamedTempFile, TempPath};

use super::input::{Checked, Input};
use super::{Arguments, Format};
use crate::output::{print, remark};

/// A file with its fixes made, in memory.
struct Edited {
    position: usize,
    saved: Vec<u8>,
    original: String,
    sheet: Sheet,
    repairs: Vec<Repair>,
}

pub fn preview(input: &Input, checked: Checked) -> anyhow::Result<Report> {
    let mut text = render::proposals(&patches(&checked.report));
    for Edited { position, original, sheet, repairs, .. } in edit(input, &checked) {
        text += &render::proposals(&repairs);
        text += &render::diff(&nodeloss_check::diff(
            &input.files[position].name,
            &original,
            sheet.text(),
        ));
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
        edited.iter().for_each(|own| input.files[own.position].hold(own.sheet.to_bytes()));
        let after = input.check().context("a fix broke its file, so nothing was written")?.report;
        let applied: Vec<Repair> = edited.iter().flat_map(|own| own.repairs.clone()).collect();
        applied.iter().try_for_each(|repair| prove(repair, &report, &after))?;
        write(&input.files, &edited, is_filter)?;
        report = after;
        report.fixes.splice(..0, applied.into_iter().map(|own| Repair { applied: true, ..own }));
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
    let is_packed = |repair: &&Repair| {
        let origin =
            objects.get(repair.source).filter(|_| repair.patch.is_none()).map(|own| &own.origin);
        origin.is_some_and(|origin| input.files.iter().all(|file| file.name != *origin))
    };
    if let Some(repair) = report.fixes.iter().find(is_packed) {
        remark(&format!("Cannot fix {}: unpack its archive first.", repair.object));
    }
    let in_file = |(position, file): (usize, &File)| {
        let is_here = |repair: &&Repair| {
            repair.patch.is_none()
                && objects.get(repair.source).is_some_and(|own| own.origin == file.name)
        };
        let mut repairs: Vec<Repair> = report.fixes.iter().filter(is_here).cloned().collect();
        if repairs.is_empty() {
            return None;
        }
        let opened = file.bytes().and_then(|saved| Some((Sheet::new(&saved).ok()?, saved)));
        let Some((mut sheet, saved)) = opened else {
            remark(&format!(
                "Cannot fix {}: it is over 32 MiB, or is not one YAML or JSON text.",
                file.name
            ));
            return None;
        };
        let original = sheet.text().to_owned();
        repairs
            .sort_by_key(|repair| std::cmp::Reverse((objects[repair.source].line, repair.source)));
        repairs.retain(|repair| {
            let refused =
                |why| remark(&format!("Cannot fix {} in {}: {why}.", repair.object, file.name));
            sheet.edit(&objects[repair.source], &repair.edits).map_err(refused).is_ok()
        });
        repairs.reverse();
        (!repairs.is_empty()).then_some(Edited { position, saved, original, sheet, repairs })
    };
    input.files.iter().enumerate().filter_map(in_file).collect()
}

fn prove(repair: &Repair, before: &Report, after: &Report) -> anyhow::Result<()> {
    let count = |report: &Report, rule| {
        let on_it =
            report.findings.iter().filter(|own| own.object == repair.object && own.rule == rule);
        on_it.filter(|own| own.severity > Severity::Note).count()
    };
    match repair.rules.iter().find(|rule| count(after, **rule) >= count(before, **rule)) {
        Some(rule) => {
            bail!("the fix for {rule} on {} did not hold, so nothing was written", repair.object)
        }
        None => Ok(()),
    }
}

/// Every file is drafted before any is replaced, so one that cannot be written stops them all.
fn write(files: &[File], edited: &[Edited], is_filter: bool) -> anyhow::Result<()> {
    let mut drafts = Vec::new();
    for Edited { position, saved, sheet, .. } in edited {
        let File { name, path, .. } = &files[*position];
        let Some(path) = path else {
            ensure!(is_filter, "cannot fix {name}, which is a pipe; give it alone with -f -");
            continue;
        };
        drafts.push(
            draft(path, saved, &sheet.to_bytes()).with_context(|| format!("cannot fix {name}"))?,
        );
    }
    for (draft, path) in drafts {
        draft.persist(&path).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    Ok(())
}

/// The new file beside the real path of the old, so that a rename swaps them and links still hold.
fn draft(path: &Path, old: &[u8], new: &[u8]) -> anyhow::Result<(TempPath, PathBuf)> {
    let path = path.canonicalize()?;
    let metadata = fs::metadata(&path)?;
    ensure!(!metadata.permissions().readonly(), "it is read-only");
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(new)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root may give a file away, and only root needs to.
        let _ = fchown(draft.as_file(), Some(metadata.uid()), Some(metadata.gid()));
    }
    draft.as_file().set_permissions(metadata.permissions())?;
    draft.as_file().sync_all()?;
    ensure!(fs::read(&path)? == old, "it changed while it was being checked");
    Ok((draft.into_temp_path(), path))
}
