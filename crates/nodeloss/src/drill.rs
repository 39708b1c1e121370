//! `nodeloss drill`.

mod outage;
mod probe;
mod real;
mod sandbox;
mod signals;
mod watcher;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use nodeloss_drill::{Drill, Ending};
use nodeloss_model::Span;
use nodeloss_triage::verify::Outcome;

use crate::forecast::LossArguments;
use crate::output::{Format, Presentation, print, print_json, status};
use crate::settings::SettingFlags;
use crate::source::Source;

const EXAMPLES: &str = "\
Examples:
  nodeloss drill --sandbox --demo --speed 10
  nodeloss drill --sandbox -f cluster.json --zone zone-a --controller nodeloss
  nodeloss drill worker-3 --stop 'CMD' --start 'CMD' --dry-run    # the real cluster

If nodeloss is killed with SIGKILL, it cannot run --start. So have --stop first set a timer on
the node that restores it. For example, over ssh:
  sudo systemd-run --on-active=15m systemctl start kubelet && sudo systemctl stop kubelet";

/// Rehearse a loss, in a sandbox or for real, and score the forecast against what happens
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(override_usage = "nodeloss drill --sandbox [-f PATH | --demo] \
    (NODE | --zone NAME | -l SELECTOR | --scenario FILE)\n       \
    nodeloss drill NODE --stop CMD --start CMD")]
pub struct Arguments {
    /// The node to lose
    #[arg(conflicts_with = "scenario")]
    node: Option<String>,

    /// Exit with 1 unless every workload recovers within this time. A workload's
    /// nodeloss.io/max-recovery annotation overrides it
    #[arg(long, value_name = "DURATION")]
    max_recovery: Option<Span>,

    /// Save the incident in this new file, for `nodeloss postmortem`
    #[arg(long, value_name = "FILE", conflicts_with = "controller")]
    record: Option<PathBuf>,

    #[command(flatten)]
    sandbox: sandbox::SandboxArguments,

    #[command(flatten)]
    real: real::RealArguments,

    #[command(flatten)]
    loss: LossArguments,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    presentation: Presentation,

    #[command(flatten)]
    settings: SettingFlags,
}

/// What both kinds of drill are given.
struct Inputs {
    request: crate::forecast::Request,
    max_recovery: Option<Span>,
    record: Option<PathBuf>,
    source: Source,
    presentation: Presentation,
    overrides: nodeloss_index::Overrides,
    signals: signals::Signals,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments {
        node,
        max_recovery,
        record,
        sandbox,
        real,
        mut loss,
        source,
        presentation,
        settings,
    } = arguments;
    if !sandbox.sandbox && real.stop.is_none() {
        bail!(
            "say where to run the drill: --sandbox for a copy, or --stop and --start for the real cluster"
        );
    }
    if !sandbox.sandbox && node.is_none() && loss.nodes.is_empty() {
        bail!("name the node that --stop takes down: nodeloss drill NODE");
    }
    if let Some(path) = record.as_ref().filter(|path| path.exists()) {
        bail!("cannot record in {}: the file already exists", path.display());
    }
    loss.nodes.extend(node);
    let mut overrides = settings.0;
    // Whether the machine goes on answering the witnesses depends on `--stop`. The slower case is
    // the safe one to judge by.
    if !sandbox.sandbox && !overrides.supposes_rescue() {
        overrides.flags.push(("rescue".to_owned(), "false".to_owned()));
    }
    let inputs = Inputs {
        request: loss.request(source.demo)?,
        max_recovery,
        record,
        source,
        presentation,
        overrides,
        signals: signals::Signals::new()?,
    };
    if sandbox.sandbox { sandbox::run(&sandbox, &inputs) } else { real::run(&real, &inputs) }
}

impl Inputs {
    fn report(&self, drill: &mut Drill) -> anyhow::Result<()> {
        if let Some(namespace) = &self.source.namespace {
            drill.runs.iter_mut().for_each(|run| run.score.keep_namespace(namespace));
        }
        match self.presentation.output {
            Format::Text => print(&nodeloss_render::drill(drill, self.presentation.detail())),
            Format::Json => print_json(drill),
        }
    }
}

/// A drill that did not run to its end, other than for harm, could not do its job.
fn exit_status(drill: &Drill) -> anyhow::Result<ExitCode> {
    let mut is_fine = true;
    for run in &drill.runs {
        if matches!(run.ending, Ending::Interrupted | Ending::Failed) {
            bail!("the drill ended early: {}", run.why.as_deref().unwrap_or_default());
        }
        let is_repaired =
            run.checklist.as_ref().is_none_or(|checklist| checklist.count(Outcome::Fail) == 0);
        is_fine &=
            run.ending == Ending::Completed && run.score.missed_objectives == 0 && is_repaired;
    }
    Ok(status(is_fine))
}
