//! The controller process. Internal to nodeloss. It carries out the engine's decisions and makes none.

mod api;
mod bucket;
mod clock;
mod election;
mod events;
pub mod exporter;
pub mod holds;
mod ledger;
mod metrics;
mod naps;
mod rehearsal;
mod requests;
mod rivalry;
mod runner;
mod server;
mod store;

use std::net::SocketAddr;
use std::time::Duration;

use nodeloss_live::Target;
use nodeloss_model::Settings;

pub use ledger::Summary;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Writes nothing, and compares its decisions with the cluster's.
    Shadow,
    /// Writes nothing, and logs what it would.
    DryRun,
    Replace,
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
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] nodeloss_live::Error),
    #[error("cannot set up a client from the kubeconfig")]
    Client(#[source] Box<kube::Error>),
    #[error("cannot start")]
    Start(#[from] std::io::Error),
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] std::io::Error),
    #[error("{0}")]
    Refused(String),
}

/// Runs until SIGTERM or SIGINT. In shadow mode it returns how its decisions compared.
pub fn run(options: &Options) -> Result<Option<Summary>, Error> {
    block_on(runner::run(options))
}

fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::Builder::new_current_thread()
        .on_thread_park(naps::take)
        .enable_all()
        .build()?
        .block_on(work)
}
