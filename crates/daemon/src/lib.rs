//! The controller process. Internal to nodeloss. It carries out the engine's decisions and makes none.

mod api;
mod batching;
mod bucket;
mod built_ins;
mod clock;
mod conflicts;
mod dry_run;
mod election;
mod events;
pub mod exporter;
pub mod fencing;
pub mod holds;
mod metrics;
mod requests;
mod runner;
mod server;
mod shadow_diff;
mod signals;
mod store;
pub mod webhook;

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use nodeloss_live::Target;
use nodeloss_model::Settings;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

pub use built_ins::runs_node_controllers;
use fencing::{Fencing, automatic};
pub use shadow_diff::Summary;
use signals::stop_signal;

/// Whoever writes the log counts here, and each `/metrics` shows it.
pub static DROPPED_LOG_LINES: LazyLock<Counter> = LazyLock::new(Counter::default);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Writes nothing, and compares its decisions with the cluster's.
    Shadow,
    /// Writes nothing, and logs what it would.
    DryRun,
    Replace,
    /// Only fences, beside the built-in controllers.
    Alongside,
    /// Writes nothing, and logs what it would fence.
    AlongsideDryRun,
}

impl Mode {
    pub fn writes(self) -> bool {
        matches!(self, Self::Replace | Self::Alongside)
    }
}

#[derive(Debug, Clone)]
pub struct Options {
    pub target: Target,
    pub mode: Mode,
    pub settings: Settings,
    /// A leader stops writing this long after its last renewal.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
    /// For `/healthz`, `/readyz` and `/metrics`.
    pub listen: Option<SocketAddr>,
    pub fencing: Option<Fencing>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] nodeloss_live::Error),
    #[error("cannot start")]
    Start(#[from] std::io::Error),
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] std::io::Error),
    #[error("{0}")]
    Refused(String),
}

/// Runs until SIGTERM or SIGINT. In shadow mode it returns how its decisions compared.
pub fn run(options: &Options) -> Result<Option<Summary>, Error> {
    let mut registry = Registry::default();
    let Some(fencing) = options.fencing.clone() else {
        return block_on(runner::run(options, registry));
    };
    let (metrics, (ready, readiness)) =
        (fencing::metrics::Metrics::new(&mut registry), watch::channel(false));
    if matches!(options.mode, Mode::Alongside | Mode::AlongsideDryRun) {
        return block_on(async {
            if let Some(address) = options.listen {
                server::start(address, registry, readiness).await?;
            }
            automatic::run(options, &fencing, metrics, ready).await.map(|()| None)
        });
    }
    // On a thread of its own, so that the main loop's batching sleeps do not delay it.
    let fencer_options = options.clone();
    let fencer = std::thread::spawn(move || {
        block_on(automatic::run(&fencer_options, &fencing, metrics, ready))
            .inspect_err(|error| tracing::error!(error = error.to_string(), "cannot fence"))
    });
    let summary = block_on(runner::run(options, registry))?;
    fencer.join().unwrap_or(Ok(())).map(|()| summary)
}

/// Blocks until SIGTERM or SIGINT, which no longer end the process by themselves.
pub fn wait_for_stop() -> Result<(), Error> {
    block_on(async {
        stop_signal()?.await;
        Ok(())
    })
}

fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::Builder::new_current_thread()
        .on_thread_park(batching::wait)
        .enable_all()
        .build()?
        .block_on(work)
}
