//! `nodeloss postmortem`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use nodeloss_incident::postmortem::postmortem;
use nodeloss_incident::{History, recording};
use nodeloss_index::{Overrides, configure};
use nodeloss_model::Cluster;
use nodeloss_render::{html, incident};

use super::snapshot::{Snapshot, demo};
use crate::output::{Presentation, print, print_json};
use crate::settings::SettingFlags;
use crate::source::Source;

const EXAMPLES: &str = "\
Examples:
  nodeloss postmortem --demo
  nodeloss postmortem incident.jsonl -o markdown   # from nodeloss watch --record
  nodeloss postmortem -f cluster.json -o html      # a dump, with Events
  nodeloss postmortem                              # the live cluster, whose Events last an hour";

/// Rebuild the timeline of a node loss, and say where the time went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A file from `nodeloss watch --record`, or - for standard input
    #[arg(conflicts_with_all = ["files", "demo", "kubeconfig", "context"])]
    recording: Option<PathBuf>,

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

pub fn run(
    Arguments { recording, source, presentation, settings }: Arguments,
) -> anyhow::Result<()> {
    let history = match recording {
        Some(path) => read_recording(&path)?,
        None => observe(&source, &settings.0)?,
    };
    if let Some(namespace) = source.namespace.as_ref().filter(|name| !history.has_namespace(name)) {
        bail!("the incident affected no pod in the namespace {namespace:?}");
    }
    let settings = configure(&Cluster::default(), &history.overrides(&settings.0))?.settings;
    let report = postmortem(&history, &settings, source.namespace.as_deref());
    let detail = presentation.detail();
    print(&match presentation.output {
        Format::Text => incident::postmortem_text(&report, detail),
        Format::Markdown => incident::postmortem_markdown(&report, detail),
        Format::Json => return print_json(&report),
        Format::Html => html::postmortem(&report)?,
    })
}

fn read_recording(path: &Path) -> anyhow::Result<History> {
    let name = path.to_string_lossy();
    Ok(match &*name {
        "-" => recording::read("standard input", std::io::stdin().lock())?,
        _ => recording::read(&name, File::open(path).with_context(|| name.to_string())?)?,
    })
}

fn observe(source: &Source, overrides: &Overrides) -> anyhow::Result<History> {
    if source.demo {
        let (demo, mut history) = (demo(source, overrides)?, History::default());
        for now in demo.moments() {
            history.observe(&Snapshot::of_demo(&demo, overrides, now)?.observation());
        }
        return Ok(history);
    }
    // A recording may be given like any other input. A pipe cannot be looked at twice.
    if let [path] = &source.files[..]
        && path.is_file()
    {
        match read_recording(path) {
            Err(error) if matches!(error.downcast_ref(), Some(recording::Error::NotOne { .. })) => {
            }
            read => return read,
        }
    }
    Ok(History::of(&Snapshot::read(source, overrides, None)?.observation()))
}
