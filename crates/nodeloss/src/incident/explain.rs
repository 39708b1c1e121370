//! `nodeloss explain`.

use anyhow::anyhow;
use nodeloss_forecast::require_namespace;
use nodeloss_incident::History;
use nodeloss_incident::explain::{Depth, Focus, Kubectl, explain};
use nodeloss_model::Time;

use super::snapshot::Snapshot;
use crate::output::{Format, Presentation, print, print_json, remark};
use crate::settings::SettingFlags;
use crate::source::Source;

const EXAMPLES: &str = "\
Examples:
  nodeloss explain --demo
  nodeloss explain                         # every troubled node of the live cluster
  nodeloss explain deploy/web -n prod
  nodeloss explain -f cluster.json -o json # a dump

It exits with 0 if all is well, and with 1 if a node is in trouble or there is a finding.";

/// Say what is down, when it will be back, and what is safe to do
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// What to explain, such as node/a-1, pod/web-x, sts/db or svc/web [default: every troubled node]
    #[arg(value_name = "KIND/NAME")]
    subjects: Vec<String>,

    /// Treat this RFC 3339 time as now [default: the clock, or a dump's newest heartbeat or event]
    #[arg(long, value_name = "TIME", value_parser = instant)]
    at: Option<Time>,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    presentation: Presentation,

    #[command(flatten)]
    settings: SettingFlags,
}

pub fn instant(text: &str) -> anyhow::Result<Time> {
    let stamp: jiff::Timestamp =
        text.parse().map_err(|_| anyhow!("it is not a time such as 2026-01-05T09:00:00Z"))?;
    Ok(Time(stamp.as_millisecond()))
}

/// Returns whether all is well.
pub fn run(
    Arguments { subjects, at, source, presentation, settings }: Arguments,
) -> anyhow::Result<bool> {
    let snapshot = Snapshot::read(&source, &settings.0, at)?;
    if let Some(namespace) = &source.namespace {
        require_namespace(&snapshot.cluster, namespace)?;
    }
    let (observation, target) = (snapshot.observation(), source.connection.target());
    let focus = Focus::new(&observation, &subjects, source.namespace.as_deref())?;
    let kubeconfig = target.kubeconfig.as_ref().map(|path| path.to_string_lossy());
    let kubectl = Kubectl::new(kubeconfig.as_deref(), target.context.as_deref());
    let report = explain(&observation, &History::of(&observation), &focus, &kubectl, Depth::Advice);
    match presentation.output {
        Format::Json => print_json(&report)?,
        Format::Text => {
            print(&nodeloss_render::incident::explanation(&report, presentation.detail()))?;
            // A healthy cluster's answer is one line.
            report.notes.iter().filter(|_| !report.has_trouble).for_each(|note| remark(note));
        }
    }
    Ok(!report.has_trouble)
}
