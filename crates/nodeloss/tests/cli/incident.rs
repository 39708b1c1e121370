//! `explain`, `watch`, `postmortem`, `exporter` and the pages.

mod agreement;
pub mod browser;
mod downtime;
mod findings;
mod impact;
mod live;
mod metrics;
mod operators;
mod pages;
mod postmortem;
#[cfg(unix)]
mod recorder;
mod recordings;
mod states;
mod watch;
mod world;

use crate::run::{Ran, command, program, repository, run};

/// `arguments` are split at spaces.
fn nodeloss(arguments: &str, stdin: &[u8]) -> Ran {
    run(command().args(arguments.split_whitespace()), stdin)
}

fn seconds(stamp: &serde_json::Value) -> f64 {
    let stamp: jiff::Timestamp =
        stamp.as_str().unwrap_or_else(|| panic!("{stamp}")).parse().unwrap();
    stamp.as_millisecond() as f64 / 1000.0
}
