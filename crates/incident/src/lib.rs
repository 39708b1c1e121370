//! Explains a loss under way, and one that is over. Internal to nodeloss.
//!
//! An [`Observation`] is a cluster at one moment. A [`History`] gathers dated facts from one
//! observation, or from each in turn, and a recording is those facts in a file. [`explain`] reads
//! an observation in the light of its history, and [`postmortem`] reads a history alone. Both leave
//! every deadline and pace to the engine, which `rules` drives.

pub mod changes;
pub mod demo;
pub mod explain;
pub mod fit;
mod history;
mod observation;
pub mod postmortem;
pub mod recording;
mod rules;
mod stamp;

pub use history::{Entry, History, SCORED, Source};
pub use observation::{Observation, Present};
pub use stamp::{Stamp, Window, about};
