//! Explains a loss under way, and one that is over. Internal to nodeloss.
//!
//! A [`Scene`] is a cluster at one moment. A [`History`] gathers dated facts from one scene, or
//! from each in turn, and a recording is those facts in a file. [`explain`] reads a scene in the
//! light of its history, and [`postmortem`] reads a history alone. Both leave every deadline and
//! pace to the engine, which `rules` drives.

pub mod changes;
pub mod demo;
pub mod explain;
mod history;
pub mod postmortem;
pub mod recording;
mod rules;
mod scene;
mod stamp;

pub use history::{Entry, History, Source};
pub use scene::{Present, Scene};
pub use stamp::{Stamp, Window, about};
