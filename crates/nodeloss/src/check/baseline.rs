//! Opens `--baseline`. A mistake here would let a regression pass, so each is an error.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use nodeloss_input::manifest::File;

use super::input::files_at;
use crate::output::Advised;

/// `checked` are the files that were found at `roots`.
pub fn open(paths: &[PathBuf], roots: &[PathBuf], checked: &[File]) -> anyhow::Result<Vec<File>> {
    let files = files_at(&[(paths, false)]).map_err(unread)?;
    let nested = swept_up(paths, roots, checked).or_else(|| swept_up(roots, paths, &files));
    if let Some((inner, outer)) = nested {
        bail!(
            "{} is inside {}, so its files would be on both sides; keep the baseline apart from \
             what is checked",
            inner.display(),
            outer.display()
        );
    }
    Ok(files)
}

pub fn unread(error: anyhow::Error) -> anyhow::Error {
    anyhow!(Advised {
        problem: format!("cannot read the baseline: {error:#}"),
        advice: "If there is no earlier version, give an empty folder as the baseline.".to_owned(),
    })
}

/// One of `paths` that the other side reads too, only because it is in a folder of that side's.
fn swept_up<'a>(
    paths: &'a [PathBuf],
    others: &'a [PathBuf],
    their_files: &[File],
) -> Option<(&'a Path, &'a Path)> {
    let real = |path: &Path| path.canonicalize().ok();
    let is_shared = |path: &PathBuf| others.iter().any(|other| real(other) == real(path));
    paths.iter().filter(|path| !is_shared(path)).find_map(|path| {
        let is_read = |other: &&PathBuf| {
            let below = || Some(other.join(real(path)?.strip_prefix(real(other)?).ok()?));
            let mut read = their_files.iter().filter_map(|file| file.path.as_ref());
            below().is_some_and(|below| read.any(|file| file.starts_with(&below)))
        };
        Some((&**path, &**others.iter().find(is_read)?))
    })
}
