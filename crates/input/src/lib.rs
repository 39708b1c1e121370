//! Reads dumps, manifests and scenarios into the model. Internal to nodeloss.
//!
//! `text` undoes gzip and encodings, `json` and `yaml` cut a stream into single objects, and
//! `objects` keeps the few fields that matter. Only one list item is in memory at a time.

mod error;
pub mod evidence;
mod folder;
pub mod holds;
mod json;
pub mod manifest;
mod objects;
mod reader;
mod scenario;
mod text;
mod yaml;

pub use error::Error;
pub use objects::stored;
pub use reader::{Reader, Tap, Tapped};
pub use scenario::read_scenario;

/// Far above etcd's own limit on an object.
const LARGEST_OBJECT: usize = 64 << 20;

/// One value as JSON. Its lines match the source's, starting at `line`.
#[derive(Clone, Copy)]
struct Piece<'a> {
    json: &'a [u8],
    line: usize,
}

/// Takes a stream's documents, with each list's items one by one.
trait Sink {
    /// A list's fields that came before its items.
    fn list_begins(&mut self, head: Piece<'_>);
    fn item(&mut self, item: Piece<'_>) -> Result<(), error::Flaw>;
    /// A whole document, less any items.
    fn document(&mut self, document: Piece<'_>, syntax: text::Syntax) -> Result<(), error::Flaw>;
}
