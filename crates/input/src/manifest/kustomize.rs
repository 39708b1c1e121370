//! What kustomize does with a manifest: whether it is a patch, and which of its fields are patched.
//!
//! A patch looks like a manifest, and only a kustomization tells them apart. That may be anywhere
//! in the repository, and need not be among the files that are checked.

mod kustomization;
mod patch;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{File, FileId, Object};
use kustomization::{FILE_NAMES, Kustomization};
pub use patch::PatchedField;

/// Outside a repository, how far down the folders beside a kustomization are searched.
const OVERLAY_DEPTH: usize = 4;

#[derive(Debug, Clone, Default)]
pub enum KustomizeRole {
    /// No kustomization names its file.
    #[default]
    Unused,
    /// The kustomization in this file applies it as a patch.
    Patch(String),
    /// With the fields that some overlay may set, or may refer to.
    Resource(Vec<PatchedField>),
    /// The kustomization in this file might name it, and cannot be read.
    Unknown(String),
}

#[derive(Default)]
pub struct Kustomizations {
    /// By folder.
    all: HashMap<FileId, Kustomization>,
    /// For a file or a folder, the folders whose kustomizations list it as a resource or a component.
    users: HashMap<FileId, Vec<FileId>>,
    /// For each patch, the name of a kustomization that applies it.
    patches: HashMap<FileId, String>,
    /// Their folders and names.
    unreadable: Vec<(PathBuf, String)>,
}

impl Kustomizations {
    /// Reads those that could use any of these files.
    pub fn around(files: &[File]) -> Self {
        let (mut found, mut seen) = (Self::default(), HashSet::new());
        let mut folders = search(files);
        while let Some(folder) = folders.pop() {
            let id = FileId::of(&folder).filter(|id| seen.insert(id.clone()));
            let Some((id, file)) = id.zip(kustomization::file_in(&folder)) else { continue };
            let Some(kustomization) = Kustomization::read(&file) else {
                found.unreadable.push((folder, shown(&file)));
                continue;
            };
            for path in kustomization.resources.iter().chain(&kustomization.components) {
                let Some(used) = FileId::of(path) else { continue };
                found.users.entry(used).or_default().push(id.clone());
                folders.extend(path.is_dir().then(|| path.canonicalize().ok()).flatten());
            }
            let patches = kustomization.patch_files.iter().filter_map(|path| FileId::of(path));
            found.patches.extend(patches.map(|patch| (patch, shown(&file))));
            found.all.insert(id, kustomization);
        }
        found
    }

    /// `path` is the object's file.
    pub fn role(&self, path: &Path, object: &Object) -> KustomizeRole {
        let Some(file) = FileId::of(path) else { return KustomizeRole::Unused };
        if let Some(kustomization) = self.patches.get(&file) {
            return KustomizeRole::Patch(kustomization.clone());
        }
        let is_above = |folder| path.canonicalize().is_ok_and(|path| path.starts_with(folder));
        if let Some((_, name)) = self.unreadable.iter().find(|(folder, _)| is_above(folder)) {
            return KustomizeRole::Unknown(name.clone());
        }
        match self.users.contains_key(&file) {
            true => KustomizeRole::Resource(self.patched_fields(&file, object)),
            false => KustomizeRole::Unused,
        }
    }

    /// Follows the object up through every overlay, with the names that it is given on the way.
    fn patched_fields(&self, file: &FileId, object: &Object) -> Vec<PatchedField> {
        let (mut fields, mut seen) = (Vec::new(), HashSet::new());
        let mut next = vec![(file, vec![object.name.name.to_string()], false)];
        while let Some((used, names, was_renamed)) = next.pop() {
            for user in self.users.get(used).into_iter().flatten() {
                if !seen.insert((used, user)) {
                    continue;
                }
                let (mut names, mut is_renamed) = (names.clone(), was_renamed);
                for kustomization in self.with_components(user) {
                    names.extend(names.last().and_then(|name| kustomization.renamed(name)));
                    let names = Some(&names[..]).filter(|_| !is_renamed);
                    for field in kustomization.patches.fields_of(&object.kind, names) {
                        is_renamed |= field.is_name();
                        fields.push(field.clone());
                    }
                }
                next.push((user, names, is_renamed));
            }
        }
        fields
    }

    /// In the order in which they apply. A component patches the resources of whatever lists it.
    fn with_components(&self, folder: &FileId) -> Vec<&Kustomization> {
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let mut next = vec![folder.clone()];
        while let Some(folder) = next.pop() {
            if let Some(kustomization) =
                self.all.get(&folder).filter(|_| seen.insert(folder.clone()))
            {
                next.extend(kustomization.components.iter().filter_map(|path| FileId::of(path)));
                found.push(kustomization);
            }
        }
        found.reverse();
        found
    }
}

/// The folders with a kustomization: above the files, in their Git repository, or else near them.
fn search(files: &[File]) -> Vec<PathBuf> {
    let paths = files.iter().filter_map(|file| file.path.as_deref());
    // A symbolic link is in one folder, and its file in another.
    let places = paths.flat_map(|path| [std::path::absolute(path), path.canonicalize()]).flatten();
    let folders: BTreeSet<PathBuf> =
        places.filter_map(|path| Some(path.parent()?.to_owned())).collect();
    let (mut found, mut roots) = (Vec::new(), BTreeSet::new());
    for folder in folders.iter().filter_map(|folder| folder.canonicalize().ok()) {
        let above: Vec<&Path> =
            folder.ancestors().filter(|folder| kustomization::file_in(folder).is_some()).collect();
        let repository = folder.ancestors().find(|folder| folder.join(".git").exists());
        let nearby = above.last().and_then(|top| top.parent()).map(|root| (root, OVERLAY_DEPTH));
        let root = repository.map(|root| (root, usize::MAX)).or(nearby);
        roots.extend(root.map(|(root, depth)| (root.to_owned(), depth)));
        found.extend(above.into_iter().map(Path::to_owned));
    }
    for (root, depth) in roots {
        let entries =
            WalkDir::new(root).max_depth(depth).same_file_system(true).sort_by_file_name();
        let entries = entries.into_iter().filter_entry(|entry| {
            [".git", "node_modules"].iter().all(|name| entry.file_name() != *name)
        });
        let files = entries
            .flatten()
            .filter(|entry| FILE_NAMES.iter().any(|name| entry.file_name() == *name));
        found.extend(files.filter_map(|file| Some(file.path().parent()?.to_owned())));
    }
    found
}

/// From the current folder, if it is below that.
fn shown(path: &Path) -> String {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(&path).display().to_string()
}
