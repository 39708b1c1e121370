//! Where a command gets a node's own evidence.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use nodeloss_model::Span;
use nodeloss_triage::Target;

#[derive(clap::Args)]
#[command(next_help_heading = "Node (by default this machine, which is only read)")]
pub struct NodeAccess {
    /// Collect through your own ssh. It installs nothing, and uses sudo if that needs no password
    #[arg(long, value_name = "[USER@]HOST")]
    pub ssh: Option<String>,

    /// The node's root is mounted here, such as /host under `kubectl debug node`
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,

    /// Read the evidence in this folder, instead of collecting it
    #[arg(long, value_name = "DIR", conflicts_with_all = ["ssh", "root"])]
    pub from: Option<PathBuf>,

    /// The time limit of each probe
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = limit)]
    timeout: Duration,
}

fn limit(text: &str) -> anyhow::Result<Duration> {
    let span: Span = text.parse()?;
    if span < Span::secs(1) || span > Span::secs(600) {
        bail!("it must be from 1s to 10m");
    }
    Ok(Duration::from_secs_f64(span.as_secs_f64()))
}

impl NodeAccess {
    pub fn is_given(&self) -> bool {
        self.ssh.is_some() || self.root.is_some() || self.from.is_some()
    }

    pub fn target(&self) -> Target {
        Target { ssh: self.ssh.clone(), root: self.root.clone(), limit: self.timeout }
    }
}
