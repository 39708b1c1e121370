//! `nodeloss exporter`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::ensure;
use nodeloss_client::clock::duration;
use nodeloss_forecast::require_namespace;
use nodeloss_model::{Quantity, Span};
use nodeloss_server::exporter::{self, Options, Retention};

use super::snapshot::{Snapshot, mirror};
use crate::log;
use crate::output::print;
use crate::settings::SettingFlags;
use crate::source::Source;

const EXAMPLES: &str = "\
Examples:
  nodeloss exporter --listen 127.0.0.1:9714
  nodeloss exporter --listen 127.0.0.1:9714 --record recordings   # then: nodeloss postmortem recordings
  nodeloss exporter --demo                                        # print the metrics once";

const LEAST_SIZE: i64 = 1_000_000;
const LEAST_AGE: Span = Span::secs(60);

/// Export Prometheus metrics on lost nodes and worst-case recovery times, and record each loss
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Serve /metrics, /healthz and /readyz here. Without it or --record, the metrics are printed once
    #[arg(long, value_name = "ADDRESS:PORT", conflicts_with_all = ["files", "demo"])]
    listen: Option<SocketAddr>,

    /// Record all the time in this folder, for `nodeloss postmortem`
    #[arg(long, value_name = "DIR", conflicts_with_all = ["files", "demo"])]
    record: Option<PathBuf>,

    /// Delete the oldest recordings to stay within this size
    #[arg(long, value_name = "SIZE", default_value = "500Mi", requires = "record", value_parser = size)]
    record_max_size: u64,

    /// Delete recordings that are older than this
    #[arg(long, value_name = "DURATION", default_value = "720h", requires = "record", value_parser = age)]
    record_max_age: Span,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    settings: SettingFlags,
}

fn size(text: &str) -> anyhow::Result<u64> {
    let bytes = text.parse::<Quantity>()?.amount_of("storage");
    ensure!(bytes >= LEAST_SIZE, "it must be at least 1M");
    Ok(bytes.unsigned_abs())
}

fn age(text: &str) -> anyhow::Result<Span> {
    let age = text.parse()?;
    ensure!(age >= LEAST_AGE, "it must be at least {LEAST_AGE}");
    Ok(age)
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    log::start(false);
    log::finish(export(arguments))
}

fn export(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { listen, record, record_max_size, record_max_age, source, settings } = arguments;
    let namespace = source.namespace.as_deref();
    if listen.is_some() || record.is_some() {
        let (max_bytes, max_age) = (record_max_size, duration(record_max_age));
        let retention = record.map(|folder| Retention { folder, max_bytes, max_age });
        let (target, overrides) = (&source.connection.target(), &settings.0);
        let options = Options { address: listen, retention, target, overrides, namespace };
        return Ok(exporter::serve(mirror(&source)?, options)?);
    }
    let snapshot = Snapshot::read(&source, &settings.0, None)?;
    namespace.map_or(Ok(()), |namespace| require_namespace(&snapshot.cluster, namespace))?;
    print(&exporter::once(&snapshot.observation(), &snapshot.configuration, namespace)?)
}
