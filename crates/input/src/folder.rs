//! Decides which files in a folder hold Kubernetes objects. Support bundles hold much else.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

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

pub(crate) fn is_hidden(path: &Path) -> bool {
    path.components().any(
        |part| matches!(part, Component::Normal(name) if name.as_encoded_bytes().starts_with(b".")),
    )
}

/// An archive closes with blank blocks, so one whose bytes run out is cut short.
pub(crate) struct Whole<R>(pub R);

impl<R: Read> Read for Whole<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
            count => Ok(count),
        }
    }
}

pub(crate) fn holds_objects(path: &Path, head: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.trim_end_matches(".gz");
    match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
        "json" | "jsonl" | "yaml" | "yml" => {
            // A licence header can fill the whole head.
            let is_comment = |line: &str| line.is_empty() || line.starts_with('#');
            ["apiVersion", "kind", "items"].iter().any(|key| has_key(head, key))
                || head.lines().all(is_comment)
        }
        "" | "txt" | "out" | "dump" if name != "logs.txt" => {
            head.lines().filter(|line| crate::terminal_noise::noise_in(line).is_none()).take(3).any(
                |line| line.trim_start_matches(['{', '"', ' ', '\t']).starts_with("apiVersion"),
            )
        }
        _ => false,
    }
}

fn has_key(text: &str, key: &str) -> bool {
    text.match_indices(key).any(|(at, _)| {
        let begins_word = !text[..at].ends_with(char::is_alphanumeric);
        begins_word && text[at + key.len()..].trim_start_matches(['"', '\'', ' ']).starts_with(':')
    })
}
