//! Reads dumps, manifests and scenarios into the model. Internal to nodeloss.
//!
//! `text` undoes gzip and encodings, `json` and `yaml` cut a stream into single objects, and
//! `objects` keeps the few fields that matter. Only a few list items are in memory at a time.

pub mod declaration;
pub mod distribution;
mod document;
mod error;
pub mod evidence;
pub mod fence_config;
mod folder;
pub mod fuzz;
mod gzip;
pub mod holds;
mod json;
mod limits;
pub mod manifest;
mod objects;
pub mod policy;
mod reader;
mod scenario;
mod terminal_noise;
mod text;
mod wire;
pub mod witnesses;
mod yaml;

pub use error::Error;
pub use objects::{
    ETCD_NAMESPACES, LONGHORN_DELETION_POLICY, NewPod, read_job, read_template, stored,
};
pub use reader::{Reader, Tap, Tapped};
pub use scenario::{ScenarioFile, read_scenario};
pub use text::open;

/// One value as JSON. Its lines match the source's, starting at `line`.
#[derive(Clone, Copy)]
struct Piece<'a> {
    json: &'a [u8],
    line: usize,
}

/// One item of a list, cut out but not yet parsed.
struct Item {
    text: Vec<u8>,
    line: usize,
    syntax: text::Syntax,
}

impl Item {
    fn json(text: Vec<u8>, line: usize) -> Self {
        Self { text, line, syntax: text::Syntax::Json }
    }
}

/// Takes a stream's documents, with each list's items one by one.
trait Sink {
    /// A list's fields that came before its items.
    fn list_begins(&mut self, head: Piece<'_>) -> Result<(), error::Flaw>;
    fn item(&mut self, item: Item) -> Result<(), error::Flaw>;
    /// A whole document, less any items.
    fn document(&mut self, document: Piece<'_>, syntax: text::Syntax) -> Result<(), error::Flaw>;
    /// A terminal's line among the data.
    fn terminal_noise(&mut self, _line: usize, _text: &str) {}
}
