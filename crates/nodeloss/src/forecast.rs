//! `nodeloss forecast`.

use std::path::PathBuf;

use anyhow::{anyhow, bail};
use nodeloss_analysis::forecast::{Error, Loss, forecast, require_namespace};
use nodeloss_analysis::{Overrides, configure};
use nodeloss_model::{Action, Scenario, Selector, Span};
use nodeloss_render::Detail;

use crate::output::{Format, print};
use crate::settings::SettingFlags;
use crate::source::Source;

/// The demo's most telling loss.
const DEMO_NODE: &str = "a-1";

const EXAMPLES: &str = "\
Examples:
  nodeloss forecast --demo
  nodeloss forecast --demo --zone zone-a --failure terminated
  nodeloss forecast --demo --node a-1 --for 7m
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

    #[command(flatten)]
    source: Source,

    /// The form of the result
    #[arg(
        short,
        long,
        value_enum,
        default_value_t,
        value_name = "FORMAT",
        help_heading = "Output"
    )]
    output: Format,

    /// Show every row, however many
    #[arg(long, help_heading = "Output")]
    all: bool,

    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Loss")]
struct LossArguments {
    /// Lose these nodes
    #[arg(long = "node", value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    nodes: Vec<String>,

    /// Lose every node of these zones
    #[arg(long = "zone", value_name = "NAME", num_args = 1.., value_delimiter = ',')]
    zones: Vec<String>,

    /// Lose the nodes with these labels, such as pool=spot
    #[arg(short = 'l', long)]
    selector: Option<Selector>,

    /// How they fail
    #[arg(long, value_enum, default_value_t, value_name = "HOW")]
    failure: Failure,

    /// They return after this long, such as 2m
    #[arg(long = "for", value_name = "DURATION", value_parser = outage)]
    lasting: Option<Span>,

    /// Play the steps in this file instead
    #[arg(long, value_name = "FILE", conflicts_with_all = ["nodes", "zones", "selector", "failure", "lasting"])]
    scenario: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Failure {
    /// No more heartbeats: the machine is off, or cut off
    #[default]
    Silent,
    /// The kubelet lives, and reports Ready=False
    NotReady,
    /// The cloud instance is gone, and the cloud then deletes its Node
    Terminated,
}

fn outage(text: &str) -> anyhow::Result<Span> {
    let span = text.parse()?;
    if span <= Span::ZERO || span > Scenario::LONGEST {
        bail!("it must be longer than 0s, and at most a year");
    }
    Ok(span)
}

enum Request {
    Scenario(Scenario),
    Loss(Loss, Action, Option<Span>),
}

impl LossArguments {
    fn request(self, demo: bool) -> anyhow::Result<Request> {
        if let Some(path) = &self.scenario {
            return Ok(Request::Scenario(nodeloss_input::read_scenario(path)?));
        }
        if self.failure == Failure::Terminated && self.lasting.is_some() {
            bail!("a terminated instance does not return, so --for does not go with it");
        }
        let mut loss = Loss { nodes: self.nodes, zones: self.zones, selector: self.selector };
        if loss.nodes.is_empty() && loss.zones.is_empty() && loss.selector.is_none() {
            if !demo {
                bail!("say what is lost, with --node, --zone, -l or --scenario; or try --demo");
            }
            loss.nodes.push(DEMO_NODE.to_owned());
        }
        let action = match self.failure {
            Failure::Silent => Action::Silence,
            Failure::NotReady => Action::NotReady,
            Failure::Terminated => Action::Terminate,
        };
        Ok(Request::Loss(loss, action, self.lasting))
    }
}

pub fn run(Arguments { loss, source, output, all, settings }: Arguments) -> anyhow::Result<()> {
    let request = loss.request(source.demo)?;
    let cluster = source.read()?;
    let explain = |error| match error {
        Error::Lacks(what) => source.lacks(&cluster, what),
        other => anyhow!(other),
    };
    let scenario = match request {
        Request::Scenario(scenario) => scenario,
        Request::Loss(loss, action, lasting) => {
            loss.scenario(&cluster, action, lasting).map_err(explain)?
        }
    };
    let configuration =
        configure(&cluster, &Overrides { scenario: scenario.settings.clone(), ..settings.0 })?;
    let mut forecast = forecast(&cluster, &configuration, &scenario).map_err(explain)?;
    if let Some(namespace) = &source.namespace {
        require_namespace(&cluster, namespace)?;
        forecast.keep_namespace(namespace);
    }
    print(&match output {
        Format::Text => {
            nodeloss_render::forecast(&forecast, if all { Detail::All } else { Detail::Brief })
        }
        Format::Json => serde_json::to_string_pretty(&forecast)? + "\n",
    })
}
