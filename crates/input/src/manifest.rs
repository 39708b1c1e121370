//! Manifests with the place of each value in their source, and edits that keep the rest of it.
//!
//! `files` streams any input through the ordinary reader, and `gather` keeps the objects that a
//! check looks into. A file is parsed with its spans only to show or to edit it.

mod edit;
mod emit;
mod encoding;
mod field;
mod files;
mod gather;
mod kustomize;
mod position;
mod rewrite;
mod source_file;
mod splice;

pub use crate::error::Unreadable;
pub use edit::Edit;
pub use emit::yaml;
pub use field::Field;
pub use files::{File, FileId, read};
pub use gather::{Gatherer, Manifests, Object};
pub use kustomize::{Kustomizations, KustomizeRole, PatchedField};
pub use rewrite::Unedited;
pub use source_file::{Excerpt, Place, SourceFile};
