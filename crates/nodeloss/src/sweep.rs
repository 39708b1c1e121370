//! `nodeloss sweep`.

use std::process::ExitCode;

use nodeloss_forecast::sweep::{Domain, Options, Sweep, sweep};
use nodeloss_forecast::{Forecast, Loss, forecast, require_namespace};
use nodeloss_index::Configuration;
use nodeloss_model::{Cluster, Requirement, Selector, Span};

use crate::forecast::Failure;
use crate::output::{self, PageFormat, Presentation, print, print_json};
use crate::settings::SettingFlags;
use crate::source::Source;
use crate::what_if::WhatIf;

const EXAMPLES: &str = "\
Examples:
  nodeloss sweep --demo
  nodeloss sweep --by example.com/rack                  # the live cluster, by node and by rack
  nodeloss sweep -f cluster.json --only node --max-recovery 2m
  nodeloss sweep --with deploy/web.yaml -n prod         # before and after a change";

/// Forecast the loss of each node and each zone, and rank them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Group nodes by this label, such as a rack or a pool, instead of by zone
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,

    /// Sweep single nodes only, or zones only
    #[arg(long, value_enum, value_name = "DOMAIN")]
    only: Option<DomainName>,

    /// How the nodes fail
    #[arg(long, value_enum, default_value_t, value_name = "HOW")]
    failure: Failure,

    /// Exit with 1 unless every workload recovers within this time. A workload's
    /// nodeloss.io/max-recovery annotation overrides it
    #[arg(long, value_name = "DURATION")]
    max_recovery: Option<Span>,

    #[command(flatten)]
    what_if: WhatIf,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    presentation: Presentation<PageFormat>,

    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DomainName {
    Node,
    Zone,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { by, only, failure, max_recovery, what_if, source, presentation, settings } =
        arguments;
    let only =
        only.map(|only| if matches!(only, DomainName::Node) { Domain::Node } else { Domain::Zone });
    let options = Options {
        failure: failure.action(),
        by,
        only,
        namespace: source.namespace.clone(),
        max_recovery,
    };
    let changes = what_if.read(&source)?;
    // Freeing a large cluster takes a while, and the process is about to end.
    let cluster: &Cluster = Box::leak(Box::new(source.read()?));
    let configuration = changes.configure(cluster, &settings.0)?;
    let play = |cluster: &Cluster, configuration: &Configuration| {
        let bar = output::progress("Sweeping {pos} of {len} losses");
        let progress = |done: usize, all: usize| {
            bar.set_length(all as u64);
            bar.set_position(done as u64);
        };
        sweep(cluster, configuration, &options, &progress)
            .map_err(|error| source.explain(cluster, error))
    };
    let (changed, notes) = changes.apply(cluster, &configuration).unzip();
    let swept = changed.as_ref().unwrap_or(cluster);
    let mut report = play(swept, &configuration)?;
    report.notes.splice(0..0, notes.into_iter().flatten());
    if let Some(today) = changes.configure_today(cluster, &settings.0)? {
        report.before = Some(play(cluster, &today)?.workloads);
    }
    if let Some(namespace) = &source.namespace {
        require_namespace(swept, namespace)?;
    }
    match presentation.output {
        PageFormat::Text => print(&nodeloss_render::sweep(&report, presentation.detail()))?,
        PageFormat::Json => print_json(&report)?,
        PageFormat::Html => {
            let worst = worst_loss(&report, swept, &configuration)?;
            print(&nodeloss_render::html::sweep(&report, swept, worst.as_ref())?)?;
        }
    }
    Ok(output::status(report.missed_objectives == 0))
}

/// The worst loss in full: of a node if any were swept, or else of a zone.
fn worst_loss(
    report: &Sweep,
    cluster: &Cluster,
    configuration: &Configuration,
) -> anyhow::Result<Option<Forecast>> {
    let Some(worst) = report.losses.iter().min_by_key(|loss| loss.domain) else { return Ok(None) };
    let mut loss = Loss::default();
    match (worst.domain, report.by.as_deref()) {
        (Domain::Node, _) => loss.nodes.push(worst.name.to_string()),
        (Domain::Zone, None) => loss.zones.push(worst.name.to_string()),
        (Domain::Zone, Some(label)) => {
            loss.selector =
                Some(Selector(vec![Requirement::equals(label.into(), worst.name.clone())]));
        }
    }
    let mut forecast =
        forecast(cluster, configuration, &loss.scenario(cluster, report.failure, None)?)?;
    report.namespace.iter().for_each(|namespace| forecast.keep_namespace(namespace));
    Ok(Some(forecast))
}
