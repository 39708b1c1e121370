//! The exporter, the webhook, and the HTTP listener that the controller uses too. Internal to
//! nodeloss. Nothing here writes to a cluster.

pub mod exporter;
pub mod listener;
pub mod webhook;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;

/// Whoever writes the log counts here, and each `/metrics` shows it.
pub static DROPPED_LOG_LINES: LazyLock<Counter> = LazyLock::new(Counter::default);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start")]
    Start(#[from] std::io::Error),
    #[error("cannot listen on {0}")]
    Listen(SocketAddr, #[source] std::io::Error),
    #[error("cannot record in {}", .0.display())]
    Record(PathBuf, #[source] std::io::Error),
    #[error("{0}")]
    Refused(String),
}
