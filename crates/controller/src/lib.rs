//! The controller process, and fences and holds by hand. Internal to nodeloss. It carries out the
//! engine's decisions.

pub mod agent;
mod annotation;
mod batching;
mod cache;
mod duties;
mod events;
pub mod fencing;
pub mod holds;
mod main_loop;
mod requests;

use nodeloss_client::Target;
use nodeloss_client::election::Timing;
use nodeloss_client::signals::stop_signal;
use nodeloss_model::Settings;
use prometheus_client::registry::Registry;
use tokio::sync::{oneshot, watch};

pub use duties::lifecycle::shadow_diff::Summary;
pub use duties::rescue::{Network, Rescue};
use fencing::Fencing;

/// Starts to serve the metrics and the readiness. It is called on the controller's runtime.
pub type Serve<'a> = &'a dyn Fn(Registry, watch::Receiver<bool>) -> Result<(), ServeError>;
type ServeError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Writes nothing, and compares its decisions with the cluster's.
    Shadow,
    /// Writes nothing, and logs what it would.
    DryRun,
    Replace,
    /// Only fences and rescues, beside the built-in controllers.
    Alongside,
    /// Writes nothing, and logs what it would fence and rescue.
    AlongsideDryRun,
}

impl Mode {
    pub fn writes(self) -> bool {
        matches!(self, Self::Replace | Self::Alongside)
    }

    fn is_alongside(self) -> bool {
        matches!(self, Self::Alongside | Self::AlongsideDryRun)
    }
}

#[derive(Debug, Clone)]
pub struct Options {
    pub target: Target,
    pub mode: Mode,
    pub settings: Settings,
    /// `None` if it leads without an election.
    pub election: Option<Timing>,
    pub fencing: Option<Fencing>,
    /// A witness writes its reports in every mode.
    pub rescue: Option<Rescue>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] nodeloss_client::Error),
    #[error("cannot start")]
    Start(#[from] std::io::Error),
    #[error(transparent)]
    Serve(ServeError),
    #[error("{0}")]
    Refused(String),
}

/// Runs until SIGTERM or SIGINT. In shadow mode it returns how its decisions compared.
pub fn run(options: &Options, serve: Serve<'_>) -> Result<Option<Summary>, Error> {
    let ran = block_on(async { main_loop::run(options, serve, stop_signal()?).await });
    agent::end_all();
    ran
}

/// A controller on a thread of this process, for a drill. Dropping it stops the controller.
pub struct Background {
    _stop: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<Result<Option<Summary>, Error>>,
}

impl Background {
    pub fn start(options: Options) -> Self {
        let (_stop, stopped) = oneshot::channel();
        let run =
            move || block_on(main_loop::run(&options, &|_, _| Ok(()), async { _ = stopped.await }));
        Self { _stop, thread: std::thread::spawn(run) }
    }

    pub fn has_stopped(&self) -> bool {
        self.thread.is_finished()
    }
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
