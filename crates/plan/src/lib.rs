//! The few changes that do the most, each proven by a sweep. Internal to nodeloss.
//!
//! A sweep costs too much to try every change. So each of the `remedies` drafts one step from the
//! `misses` of the last sweep, and the most promising draft is swept. `proof` reads the draft's own
//! files as `sweep --with` does, which is why the two agree.

mod draft;
mod misses;
mod objects;
mod proof;
mod remedies;
mod report;
mod search;

use std::path::PathBuf;

use nodeloss_forecast::sweep::{self, Progress};
use nodeloss_index::{Index, Overrides};
use nodeloss_model::{Cluster, SettingError, Span};

use misses::Misses;
pub use objects::Objects;
use proof::Prover;
pub use report::*;
use search::Search;

/// For the workloads that have no objective of their own, unless another is given.
pub const DEFAULT_OBJECTIVE: Span = Span::secs(120);

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub sweep: sweep::Options,
    pub overrides: Overrides,
    pub most_steps: Option<usize>,
    /// The folder that the steps' files will be written to.
    pub out: Option<PathBuf>,
    /// The flags with which kubectl reaches the same cluster.
    pub kubectl_flags: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sweep(#[from] nodeloss_forecast::Error),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("a proposed change cannot be read: {0}")]
    Unreadable(#[from] nodeloss_input::Error),
}

pub fn plan(
    cluster: &Cluster,
    objects: Objects,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Plan, Error> {
    let prover = Prover { cluster, options, progress };
    let today = prover.prove(&[])?;
    let mut search = Search::new(prover, objects, &today);
    search.run()?;
    let Search { steps, last, notes, missed, .. } = search;
    let end = last.as_ref().unwrap_or(&today);
    let index = Index::new(end.cluster(cluster), &end.configuration);
    let unfixed = Misses::new(&index, &end.sweep, &missed).unfixed();
    Ok(Plan {
        schema: "nodeloss.plan/1",
        max_recovery: options.sweep.max_recovery.map(Span::as_secs_f64),
        before: Tally::of(&today.sweep),
        after: Tally::of(&end.sweep),
        steps,
        unfixed,
        warnings: today.sweep.warnings.clone(),
        notes,
        planned: last.map(|proof| proof.sweep),
        today: match options.sweep.namespace {
            Some(_) => sweep::sweep(cluster, &today.configuration, &options.sweep, progress)?,
            None => today.sweep,
        },
    })
}
