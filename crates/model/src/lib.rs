//! The lean cluster model, and settings by version and provider. Internal to nodeloss.
//!
//! It holds only the fields that bear on node loss, and knows nothing of files or networks.

mod autoscaling;
mod cluster;
mod control_plane;
mod controller;
mod ids;
mod labels;
mod node;
mod owner_kind;
mod owners;
mod patch;
mod pod;
mod policy;
mod programs;
mod provider;
mod quantity;
mod quota;
mod requests;
mod scenario;
mod settings;
mod suggest;
mod taint;
mod text;
mod time;
mod version;
mod witness;

pub use autoscaling::*;
pub use cluster::*;
pub use control_plane::*;
pub use controller::*;
pub use ids::*;
pub use labels::*;
pub use node::*;
pub use owner_kind::*;
pub use owners::*;
pub use patch::*;
pub use pod::*;
pub use policy::*;
pub use programs::*;
pub use provider::*;
pub use quantity::*;
pub use quota::*;
pub use requests::*;
pub use scenario::*;
pub use settings::*;
pub use suggest::*;
pub use taint::*;
pub use text::*;
pub use time::*;
pub use version::*;
pub use witness::*;

/// A string that many objects share.
pub type Text = std::sync::Arc<str>;

/// A value that does not follow its grammar.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{found:?} is not {expected}")]
pub struct ParseError {
    pub found: String,
    pub expected: &'static str,
}

impl ParseError {
    pub fn new(found: &str, expected: &'static str) -> Self {
        Self { found: found.to_owned(), expected }
    }
}
