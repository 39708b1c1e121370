//! `nodeloss sweep`.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::bail;
use nodeloss_forecast::Direction;
use nodeloss_forecast::require_namespace;
use nodeloss_forecast::sweep::{self, Domain, Options, Sweep, sweep};
use nodeloss_index::Configuration;
use nodeloss_model::{Cluster, Span};
use nodeloss_plan::Objects;
use nodeloss_render::Review;

use crate::forecast::Failure;
use crate::memory::{prepare_to_sweep, until_exit};
use crate::output::{self, Presentation, print, print_json};
use crate::plan;
use crate::review::{ReviewFormat, hand_on};
use crate::settings::SettingFlags;
use crate::source::Source;
use crate::what_if::WhatIf;

/// Of the plan, in a report to hand on.
const FIRST_STEPS: usize = 3;

const EXAMPLES: &str = "\
Examples:
  nodeloss sweep --demo
  nodeloss sweep --by example.com/rack                  # the live cluster, by node and by rack
  nodeloss sweep -f cluster.json --only node --max-recovery 2m
  nodeloss sweep --with deploy/web.yaml -n prod         # before and after a change
  nodeloss sweep --with deploy/ --fail-on worse         # exit with 1 only if it does harm
  nodeloss sweep -o html > review.html";

/// Forecast the loss of each node and each zone, and rank them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    losses: Losses,

    /// Exit with 1 unless every workload recovers within this time. A workload's
    /// nodeloss.io/max-recovery annotation overrides it
    #[arg(long, value_name = "DURATION")]
    max_recovery: Option<Span>,

    /// When to exit with 1
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    fail_on: FailOn,

    #[command(flatten)]
    what_if: WhatIf,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    presentation: Presentation<ReviewFormat>,

    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(clap::Args)]
pub struct Losses {
    /// Group nodes by this label, such as a rack or a pool, instead of by zone
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,

    /// Sweep single nodes only, or zones only
    #[arg(long, value_enum, value_name = "DOMAIN")]
    only: Option<DomainName>,

    /// How the nodes fail
    #[arg(long, value_enum, default_value_t, value_name = "HOW")]
    failure: Failure,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DomainName {
    Node,
    Zone,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum FailOn {
    /// Some workload misses its objective
    #[default]
    Missed,
    /// The proposed changes make some workload fare worse, or add one that misses its objective
    Worse,
}

impl Losses {
    pub fn options(self, source: &Source, max_recovery: Option<Span>) -> Options {
        let only =
            self.only.map(|it| if it == DomainName::Node { Domain::Node } else { Domain::Zone });
        let (failure, namespace) = (self.failure.action(), source.namespace.clone());
        Options { failure, by: self.by, only, namespace, max_recovery }
    }
}

/// Shows how far the sweeps of `work` have come.
pub fn with_progress<T>(work: impl FnOnce(sweep::Progress<'_>) -> T) -> T {
    let bar = output::progress("Sweeping {pos} of {len} losses");
    work(&|done: usize, all: usize| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    })
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { losses, max_recovery, fail_on, what_if, source, presentation, settings } =
        arguments;
    let (options, changes) = (losses.options(&source, max_recovery), what_if.read(&source)?);
    let is_hypothetical = changes.propose_something(&settings.0);
    if fail_on == FailOn::Worse && !is_hypothetical {
        bail!("--fail-on worse needs changes to compare with: give --with or --policy");
    }
    let is_handed_on = matches!(presentation.output, ReviewFormat::Html | ReviewFormat::Markdown);
    let mut objects = (is_handed_on && !is_hypothetical).then(Objects::default);
    let cluster = match &mut objects {
        Some(objects) => plan::read(&source, objects)?,
        None => source.read()?,
    };
    let cluster = until_exit(cluster);
    prepare_to_sweep(cluster);
    let configuration = changes.configure(cluster, &settings.0)?;
    let play = |cluster: &Cluster, configuration: &Configuration| {
        with_progress(|progress| sweep(cluster, configuration, &options, progress))
            .map_err(|error| source.explain(cluster, error))
    };
    let (changed, notes) = changes.0.apply(cluster, &configuration).unzip();
    let swept = changed.as_ref().unwrap_or(cluster);
    let mut report = play(swept, &configuration)?;
    report.notes.splice(0..0, notes.into_iter().flatten());
    if let Some(today) = changes.configure_today(cluster, &settings.0)? {
        let before = play(cluster, &today)?.workloads;
        report.changes = Some(sweep::changes(&before, &report.workloads));
        report.before = Some(before);
    }
    if let Some(namespace) = &source.namespace {
        require_namespace(swept, namespace)?;
    }
    let report = until_exit(report);
    match presentation.output {
        ReviewFormat::Text => print(&nodeloss_render::sweep(report, presentation.detail()))?,
        ReviewFormat::Json => print_json(report)?,
        ReviewFormat::Html | ReviewFormat::Markdown => {
            let first_steps = nodeloss_plan::Options {
                most_steps: Some(FIRST_STEPS),
                ..plan::options(options.clone(), &source, settings.0)
            };
            let plan =
                objects.map(|it| plan::make(cluster, it, &first_steps, &source)).transpose()?;
            let review = Review {
                source: source.name(),
                made: jiff::Timestamp::now(),
                cluster: swept,
                sweep: report,
                plan: plan.as_ref(),
                is_of_plan: false,
            };
            hand_on(&review, &configuration, &presentation)?;
        }
    }
    Ok(output::status(match fail_on {
        FailOn::Missed => report.missed_objectives == 0,
        FailOn::Worse => !got_worse(report),
    }))
}

fn got_worse(report: &Sweep) -> bool {
    let missed = report.before.iter().flatten().filter(|it| it.misses_objective);
    let missed: HashSet<_> = missed.map(|it| &it.name).collect();
    report.changes.iter().flatten().any(|it| it.change == Direction::Worse)
        || report.workloads.iter().any(|it| it.misses_objective && !missed.contains(&it.name))
}
