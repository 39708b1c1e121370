//! Decides which files in a folder hold Kubernetes objects. Support bundles hold much else.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::Error;
use crate::error::Flaw;

/// In order of name, without hidden files and folders such as `.git`.
pub(crate) fn files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    for entry in entries {
        let entry = entry.map_err(|error| Flaw::new(error).in_file(&folder.to_string_lossy()))?;
        if entry.path().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

pub(crate) fn holds_objects(path: &Path, head: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.trim_end_matches(".gz");
    match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
        "json" | "jsonl" | "yaml" | "yml" => {
            // A licence header can fill the whole head.
            let is_comment = |line: &str| line.is_empty() || line.starts_with('#');
            ["apiVersion", "kind", "items"].iter().any(|key| head.contains(key))
                || head.lines().all(is_comment)
        }
        "" | "txt" | "out" | "dump" if name != "logs.txt" => head
            .lines()
            .take(3)
            .any(|line| line.trim_start_matches(['{', '"', ' ', '\t']).starts_with("apiVersion")),
        _ => false,
    }
}
