//! `nodeloss forecast`.

use std::path::PathBuf;

use anyhow::bail;
use nodeloss_forecast::drain::drain;
use nodeloss_forecast::{Error, Loss, forecast, require_namespace};
use nodeloss_index::Overrides;
use nodeloss_model::{Action, Cluster, Scenario, Selector, Span};

use crate::memory::until_exit;
use crate::output::{PageFormat, Presentation, print, print_json};
use crate::settings::SettingFlags;
use crate::source::Source;
use crate::what_if::WhatIf;

/// The demo's most telling loss.
const DEMO_NODE: &str = "a-1";

const EXAMPLES: &str = "\
Examples:
  nodeloss forecast --demo
  nodeloss forecast --demo --zone zone-a --failure terminated
  nodeloss forecast --demo --node a-1 --for 7m
  nodeloss forecast --demo --node a-1 --drain
  nodeloss forecast --demo --node a-1 --fence-after 30s
  nodeloss forecast --node worker-3                        # the live cluster
  nodeloss forecast -f cluster.json -l pool=spot -o json   # a dump";

/// Say what happens, and when, if these nodes are lost
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(override_usage = "nodeloss forecast [-f PATH | --demo] \
    (--node NAME | --zone NAME | -l SELECTOR | --scenario FILE)")]
pub struct Arguments {
    #[command(flatten)]
    loss: LossArguments,

    /// Instead of a failure, forecast `kubectl drain` of these nodes, and what would block it
    #[arg(long, conflicts_with_all = ["failure", "lasting", "scenario"], help_heading = "Loss")]
    drain: bool,

    #[command(flatten)]
    what_if: WhatIf,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    presentation: Presentation<PageFormat>,

    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Loss")]
pub struct LossArguments {
    /// Lose these nodes
    #[arg(long = "node", value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    pub nodes: Vec<String>,

    /// Lose every node of these zones
    #[arg(long = "zone", value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    zones: Vec<String>,

    /// Lose the nodes with these labels, such as pool=spot
    #[arg(short = 'l', long)]
    selector: Option<Selector>,

    /// How the nodes fail
    #[arg(long, value_enum, default_value_t, value_name = "HOW")]
    failure: Failure,

    /// The nodes return after this long, such as 2m
    #[arg(long = "for", value_name = "DURATION", value_parser = outage)]
    lasting: Option<Span>,

    /// Forecast the timed steps in this scenario file, instead of a single loss
    #[arg(long, value_name = "FILE", conflicts_with_all = ["nodes", "zones", "selector", "failure", "lasting"])]
    scenario: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Failure {
    /// No more heartbeats: the machine is off, or cut off
    #[default]
    Silent,
    /// The kubelet still runs, and reports Ready=False
    NotReady,
    /// The cloud instance is gone, and the cloud then deletes its Node
    Terminated,
}

impl Failure {
    pub fn action(self) -> Action {
        match self {
            Self::Silent => Action::Silence,
            Self::NotReady => Action::NotReady,
            Self::Terminated => Action::Terminate,
        }
    }
}

fn outage(text: &str) -> anyhow::Result<Span> {
    let span = text.parse()?;
    if span <= Span::ZERO || span > Scenario::LONGEST {
        bail!("it must be longer than 0s, and at most a year");
    }
    Ok(span)
}

pub enum Request {
    Scenario(Scenario),
    Loss(Loss, Action, Option<Span>),
}

impl Request {
    pub fn scenario(&self, cluster: &Cluster) -> Result<Scenario, Error> {
        match self {
            Self::Scenario(scenario) => Ok(scenario.clone()),
            Self::Loss(loss, action, lasting) => loss.scenario(cluster, *action, *lasting),
        }
    }
}

impl LossArguments {
    pub fn request(self, demo: bool) -> anyhow::Result<Request> {
        if let Some(path) = &self.scenario {
            return Ok(Request::Scenario(nodeloss_input::read_scenario(path)?));
        }
        if self.failure == Failure::Terminated && self.lasting.is_some() {
            bail!(
                "a terminated instance does not return, so --for cannot be used with --failure terminated"
            );
        }
        let mut loss = Loss { nodes: self.nodes, zones: self.zones, selector: self.selector };
        if loss.nodes.is_empty() && loss.zones.is_empty() && loss.selector.is_none() {
            if !demo {
                bail!("say what is lost, with --node, --zone, -l or --scenario; or try --demo");
            }
            loss.nodes.push(DEMO_NODE.to_owned());
        }
        Ok(Request::Loss(loss, self.failure.action(), self.lasting))
    }
}

pub fn run(
    Arguments { loss, drain: is_drain, what_if, source, presentation, settings }: Arguments,
) -> anyhow::Result<()> {
    let request = loss.request(source.demo)?;
    let (changes, cluster) = (what_if.read(&source)?, until_exit(source.read()?));
    let scenario_on = |cluster: &Cluster| request.scenario(cluster);
    let explain = |error| source.explain(cluster, error);
    let overrides =
        Overrides { scenario: scenario_on(cluster).map_err(explain)?.settings, ..settings.0 };
    let configuration = changes.configure(cluster, &overrides)?;
    let (changed, notes) = changes.0.apply(cluster, &configuration).unzip();
    let after = changed.as_ref().unwrap_or(cluster);
    if let Some(namespace) = &source.namespace {
        require_namespace(after, namespace)?;
    }
    if is_drain {
        let mut drain = drain(after, &configuration, &scenario_on(after)?).map_err(explain)?;
        drain.notes.extend(notes.into_iter().flatten());
        source.namespace.iter().for_each(|namespace| drain.keep_namespace(namespace));
        return match presentation.output {
            PageFormat::Text => print(&nodeloss_render::drain(&drain, presentation.detail())),
            PageFormat::Json => print_json(&drain),
            PageFormat::Html => bail!("a drain has no timeline to draw; use -o text or -o json"),
        };
    }
    let play = |cluster, configuration| forecast(cluster, configuration, &scenario_on(cluster)?);
    let mut forecast = play(after, &configuration).map_err(explain)?;
    forecast.notes.splice(0..0, notes.into_iter().flatten());
    if let Some(today) = &changes.configure_today(cluster, &overrides)? {
        forecast.before = Some(play(cluster, today).map_err(explain)?.workloads);
    }
    source.namespace.iter().for_each(|namespace| forecast.keep_namespace(namespace));
    let forecast = until_exit(forecast);
    match presentation.output {
        PageFormat::Text => print(&nodeloss_render::forecast(forecast, presentation.detail())),
        PageFormat::Json => print_json(forecast),
        PageFormat::Html => print(&nodeloss_render::html::forecast(forecast, after)?),
    }
}
