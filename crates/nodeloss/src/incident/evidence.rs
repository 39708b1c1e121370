//! A postmortem's history, from recordings, from dumps, or from the live cluster.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use nodeloss_incident::{History, recording};
use nodeloss_index::Overrides;
use nodeloss_input::Reader;
use nodeloss_model::{Name, Time};

use super::snapshot::{Snapshot, demo};
use crate::source::Source;

/// From `--since` to `--until`.
pub type Period = RangeInclusive<Time>;

const OUT_OF_PERIOD: &str = "the evidence has nothing between --since and --until";

/// Each path is a file, a folder of them, or `-`.
pub fn recorded(paths: &[PathBuf], period: &Period) -> anyhow::Result<History> {
    let (mut parts, mut has_looks) = (Vec::new(), false);
    for path in paths {
        let files = if path.is_dir() { recordings_in(path)? } else { vec![path.clone()] };
        ensure!(
            !files.is_empty(),
            "{}: this folder has no recordings; give a dump with -f",
            path.display()
        );
        for file in files {
            let part = read_recording(&file)?;
            has_looks |= part.last_look().is_some();
            parts.extend(part.within(*period.start(), *period.end()));
        }
    }
    ensure!(!has_looks || parts.iter().any(|part| part.last_look().is_some()), OUT_OF_PERIOD);
    Ok(History::merged(parts))
}

/// Also those in its folders, since each replica may have been copied to its own.
fn recordings_in(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| folder.display().to_string())? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        match entry.file_type()?.is_dir() {
            _ if name.starts_with('.') || name == "lost+found" => {}
            true => files.extend(recordings_in(&entry.path())?),
            false if name.ends_with(".jsonl") || name.ends_with(".jsonl.gz") => {
                files.push(entry.path())
            }
            false => {}
        }
    }
    files.sort();
    Ok(files)
}

fn read_recording(path: &Path) -> anyhow::Result<History> {
    let name = path.to_string_lossy();
    Ok(match &*name {
        "-" => recording::read("standard input", io::stdin().lock())?,
        _ => recording::read(&name, File::open(path).with_context(|| name.to_string())?)?,
    })
}

/// A pipe cannot be looked at twice, so it is taken for a dump.
fn is_recording(path: &Path) -> bool {
    let first = if path.is_dir() {
        recordings_in(path).unwrap_or_default().pop()
    } else {
        Some(path.to_owned())
    };
    first.is_some_and(|file| file.is_file() && File::open(file).is_ok_and(recording::has_header))
}

pub fn observed(
    source: &Source,
    overrides: &Overrides,
    period: &Period,
) -> anyhow::Result<History> {
    let history = match &source.files[..] {
        _ if source.demo => {
            let (demo, mut history) = (demo(source, overrides)?, History::default());
            for now in demo.moments() {
                history.watch(&Snapshot::of_demo(&demo, overrides, now)?.observation());
            }
            history
        }
        files @ [_, ..] if files.iter().all(|path| is_recording(path)) => {
            return recorded(files, period);
        }
        [] | [_] => {
            History::of_snapshots(vec![Snapshot::read(source, overrides, None)?.observation()])
        }
        files => {
            let spool = tempfile::tempdir()?;
            let dumps = dumps(&readable_twice(files, spool.path())?);
            let read = |files: &Vec<PathBuf>| Snapshot::of_files(files, overrides);
            let snapshots = dumps.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
            History::of_snapshots(snapshots.iter().map(Snapshot::observation).collect())
        }
    };
    history.within(*period.start(), *period.end()).context(OUT_OF_PERIOD)
}

/// With a copy in `spool` of standard input, and of each pipe.
fn readable_twice(paths: &[PathBuf], spool: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let copied = |(number, path): (usize, &PathBuf)| {
        let copy = spool.join(format!("input-{}", number + 1));
        match path.to_str() {
            Some("-") => io::copy(&mut io::stdin().lock(), &mut File::create(&copy)?),
            _ if path.is_file() || path.is_dir() || !path.exists() => return Ok(path.clone()),
            _ => io::copy(&mut File::open(path)?, &mut File::create(&copy)?),
        }
        .with_context(|| path.display().to_string())?;
        Ok(copy)
    };
    paths.iter().enumerate().map(copied).collect()
}

/// One dump may be several files. Another begins with a file that has a node or a pod again.
fn dumps(paths: &[PathBuf]) -> Vec<Vec<PathBuf>> {
    let (mut dumps, mut seen): (Vec<(Vec<PathBuf>, bool)>, BTreeSet<Name>) = Default::default();
    for path in paths {
        let mut reader = Reader::default();
        // What is wrong with it is reported when its dump is read.
        drop(reader.read_path(path));
        let cluster = reader.finish();
        let nodes = cluster.nodes.iter().map(|node| Name::new("", &node.name));
        let names: BTreeSet<Name> =
            nodes.chain(cluster.pods.iter().map(|pod| pod.name.clone())).collect();
        if dumps.is_empty() || !names.is_disjoint(&seen) {
            dumps.push(Default::default());
            seen.clear();
        }
        seen.extend(names);
        if let Some((files, has_nodes)) = dumps.last_mut() {
            files.push(path.clone());
            *has_nodes |= !cluster.nodes.is_empty();
        }
    }
    // Without nodes it is no dump of its own.
    dumps.dedup_by(|next, kept| {
        let joins = !next.1 || !kept.1;
        if joins {
            kept.0.append(&mut next.0);
            kept.1 |= next.1;
        }
        joins
    });
    dumps.into_iter().map(|(files, _)| files).collect()
}
