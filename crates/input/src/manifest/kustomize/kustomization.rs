//! Reads one kustomization, and every patch that it names (kustomize's `api/types/kustomization.go`).

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::patch::{Patches, get, items, text};
use super::shown;
use crate::manifest::{File, FileId, SourceFile};

pub(super) const FILE_NAMES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

#[derive(Default)]
pub(super) struct Kustomization {
    file: PathBuf,
    /// Files, and folders with a kustomization.
    pub resources: Vec<PathBuf>,
    pub components: Vec<PathBuf>,
    pub patch_files: Vec<PathBuf>,
    pub patches: Patches,
    name_prefix: String,
    name_suffix: String,
}

pub(super) fn file_in(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

fn documents_in(path: &Path) -> Option<Vec<Value>> {
    // A pipe or a device might never end.
    let files = File::all_at(Some(path).filter(|path| path.is_file())?, false).ok()?;
    Some(files.first()?.parsed()?.documents())
}

fn documents_of(inline: &str) -> Vec<Value> {
    SourceFile::new(inline.as_bytes())
        .map(|source_file| source_file.documents())
        .unwrap_or_default()
}

/// The paths under these keys of the kustomization in `file`.
fn paths(file: &Path, root: &Value, keys: &[&str]) -> Vec<PathBuf> {
    let listed = keys.iter().flat_map(|key| items(root, key)).filter_map(Value::as_str);
    listed.map(|path| file.with_file_name("").join(path)).collect()
}

impl Kustomization {
    /// `None` if the file cannot be read.
    pub fn read(file: &Path) -> Option<Self> {
        let root = documents_in(file)?.into_iter().next().unwrap_or_default();
        let mut kustomization = Self {
            file: file.to_owned(),
            resources: paths(file, &root, &["resources", "bases"]),
            components: paths(file, &root, &["components"]),
            name_prefix: text(&root, "namePrefix").unwrap_or_default().to_owned(),
            name_suffix: text(&root, "nameSuffix").unwrap_or_default().to_owned(),
            ..Self::default()
        };
        for key in ["patches", "patchesStrategicMerge", "patchesJson6902"] {
            items(&root, key).for_each(|entry| kustomization.add_patch(entry));
        }
        kustomization.add_replacements(&root);
        items(&root, "vars").for_each(|var| kustomization.patches.add_var(var, &shown(file)));
        for entry in items(&root, "transformers").filter_map(Value::as_str) {
            let mut transformers = documents_of(entry);
            resources_at(&kustomization.path(entry), &mut HashSet::new(), &mut transformers);
            transformers.iter().for_each(|transformer| kustomization.add_transformer(transformer));
        }
        Some(kustomization)
    }

    /// The name that it gives a resource, if that is another.
    pub fn renamed(&self, name: &str) -> Option<String> {
        Some(format!("{}{name}{}", self.name_prefix, self.name_suffix)).filter(|new| new != name)
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.file.with_file_name("").join(relative)
    }

    /// `entry` is a path, the text of a patch, or a mapping with either and perhaps a target.
    fn add_patch(&mut self, entry: &Value) {
        let given = ["path", "patch", "jsonOp"].into_iter().filter_map(|key| text(entry, key));
        for given in given.chain(entry.as_str()) {
            let path = self.path(given);
            let (documents, source) = match path.is_file() {
                true => (documents_in(&path).unwrap_or_default(), shown(&path)),
                false => (documents_of(given), shown(&self.file)),
            };
            documents
                .iter()
                .for_each(|patch| self.patches.add(patch, get(entry, "target"), &source));
            self.patch_files.extend(path.is_file().then_some(path));
        }
    }

    fn add_replacements(&mut self, holder: &Value) {
        for entry in items(holder, "replacements") {
            let path = text(entry, "path").map_or(self.file.clone(), |path| self.path(path));
            let in_file = text(entry, "path").and_then(|_| documents_in(&path));
            for document in in_file.iter().flatten().chain([entry]) {
                let replacements =
                    document.as_array().map_or(std::slice::from_ref(document), Vec::as_slice);
                replacements
                    .iter()
                    .for_each(|one| self.patches.add_replacement(one, &shown(&path)));
            }
        }
    }

    /// The built-in plugins behind the fields above, in `api/internal/builtins`.
    fn add_transformer(&mut self, transformer: &Value) {
        match text(transformer, "kind") {
            Some("PatchTransformer" | "PatchJson6902Transformer") => self.add_patch(transformer),
            Some("PatchStrategicMergeTransformer") => {
                let entries = items(transformer, "paths").chain([get(transformer, "patches")]);
                entries.for_each(|entry| self.add_patch(entry));
            }
            Some("ReplacementTransformer") => self.add_replacements(transformer),
            _ => {}
        }
    }
}

/// The documents in a file, or the resources of the kustomization in a folder.
fn resources_at(path: &Path, seen: &mut HashSet<FileId>, found: &mut Vec<Value>) {
    if !FileId::of(path).is_some_and(|id| seen.insert(id)) {
        return;
    }
    let Some(file) = file_in(path) else {
        return found.extend(documents_in(path).unwrap_or_default());
    };
    for root in documents_in(&file).unwrap_or_default() {
        for path in paths(&file, &root, &["resources", "bases"]) {
            resources_at(&path, seen, found);
        }
    }
}
