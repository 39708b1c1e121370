//! `nodeloss postmortem`.

use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use nodeloss_incident::postmortem::postmortem;
use nodeloss_index::configure;
use nodeloss_model::{Cluster, Span, Time};
use nodeloss_render::{html, incident};

use super::evidence::{observed, recorded};
use super::explain::instant;
use super::fetch::fetch;
use super::snapshot::wall;
use crate::output::{Presentation, print, print_json, remark};
use crate::settings::SettingFlags;
use crate::source::Source;

const EXAMPLES: &str = "\
Examples:
  nodeloss postmortem --demo
  nodeloss postmortem --fetch --since 24h            # from the chart's recorders
  nodeloss postmortem recordings -o markdown         # from exporter --record, or watch --record
  nodeloss postmortem -f during.json -f after.json   # dumps, with Events
  nodeloss postmortem                                # the live cluster, whose Events last an hour";

/// Say how long each workload and Service was down in a node loss, and where the time went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Folders from `exporter --record`, files from `watch --record`, or - for standard input
    #[arg(conflicts_with_all = ["files", "demo", "kubeconfig", "context"])]
    recordings: Vec<PathBuf>,

    /// Fetch the recordings of the chart's exporters, which run in this namespace [default: kube-system]
    #[arg(
        long,
        value_name = "NAMESPACE",
        num_args = 0..=1,
        default_missing_value = "kube-system",
        conflicts_with_all = ["files", "demo", "recordings"]
    )]
    fetch: Option<String>,

    /// Keep the fetched recordings in this folder
    #[arg(long, value_name = "DIR", requires = "fetch")]
    save: Option<PathBuf>,

    /// Leave out what was over before this RFC 3339 time, or this long ago, such as 24h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Time>,

    /// Leave out what happened after this RFC 3339 time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Time>,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    presentation: Presentation<Format>,

    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Markdown,
    /// A stable format, for scripts
    Json,
    /// One self-contained page, which needs no network
    Html,
}

fn moment(text: &str) -> anyhow::Result<Time> {
    let ago = text.parse::<Span>().ok().filter(|ago| *ago >= Span::ZERO).map(|ago| wall() - ago);
    ago.or(instant(text).ok()).ok_or_else(|| {
        anyhow!("it is not a time such as 2026-01-05T09:00:00Z, or a duration such as 24h")
    })
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments {
        recordings,
        fetch: recorders,
        save,
        since,
        until,
        source,
        presentation,
        settings,
    } = arguments;
    let period = since.unwrap_or(Time::MIN)..=until.unwrap_or(Time::MAX);
    ensure!(!period.is_empty(), "--since is later than --until");
    let history = match recorders {
        Some(namespace) => {
            let scratch = tempfile::tempdir()?;
            let folder = save.unwrap_or(scratch.path().to_owned());
            let failures = fetch(&source.connection.target(), &namespace, &folder)?;
            failures.iter().for_each(|failure| remark(&format!("warning: {failure}")));
            let mut history = recorded(&[folder], &period)?;
            history.add_notes(failures);
            history
        }
        None if recordings.is_empty() => observed(&source, &settings.0, &period)?,
        None => recorded(&recordings, &period)?,
    };
    if let Some(namespace) = source.namespace.as_ref().filter(|name| !history.has_namespace(name)) {
        bail!("the incident affected no pod in the namespace {namespace:?}");
    }
    let settings = configure(&Cluster::default(), &history.overrides(&settings.0))?.settings;
    let report = postmortem(&history, &settings, source.namespace.as_deref(), *period.start());
    let detail = presentation.detail();
    print(&match presentation.output {
        Format::Text => incident::postmortem_text(&report, detail),
        Format::Markdown => incident::postmortem_markdown(&report, detail),
        Format::Json => return print_json(&report),
        Format::Html => html::postmortem(&report)?,
    })
}
