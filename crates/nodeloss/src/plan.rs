//! `nodeloss plan`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use nodeloss_forecast::{require_namespace, sweep};
use nodeloss_index::{Overrides, configure};
use nodeloss_input::Tapped;
use nodeloss_model::{Cluster, Span, count};
use nodeloss_plan::{DEFAULT_OBJECTIVE, Error, Objects, Options, Plan, plan};
use nodeloss_render::Review;

use crate::output::{self, Presentation, print, print_json, remark};
use crate::review::{ReviewFormat, hand_on};
use crate::settings::SettingFlags;
use crate::source::{AUTOSCALERS, Source};
use crate::sweep::{Losses, with_progress};

const EXAMPLES: &str = "\
Examples:
  nodeloss plan --demo
  nodeloss plan --only node --max-recovery 5m --out plan/   # the live cluster, which is only read
  nodeloss plan -f cluster.json -o html > plan.html

It exits with 1 if it proposes any step.";

/// Give the few changes that shorten recovery most, each proven by a sweep
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    losses: Losses,

    /// Every workload should recover within this time. A workload's nodeloss.io/max-recovery
    /// annotation overrides it [default: 2m]
    #[arg(long, value_name = "DURATION")]
    max_recovery: Option<Span>,

    /// Write each step's changes to a file in this folder. No file is overwritten
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Stop after this many steps
    #[arg(long, value_name = "N")]
    steps: Option<usize>,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    presentation: Presentation<ReviewFormat>,

    #[command(flatten)]
    settings: SettingFlags,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { losses, max_recovery, out, steps, source, presentation, settings } = arguments;
    let losses = losses.options(&source, max_recovery);
    let options = Options { most_steps: steps, out, ..options(losses, &source, settings.0) };
    let mut objects = Objects::default();
    let cluster = read(&source, &mut objects)?;
    if let Some(namespace) = &source.namespace {
        require_namespace(&cluster, namespace)?;
    }
    let plan = make(&cluster, objects, &options, &source)?;
    if let Some(out) = &options.out {
        write(out, &plan)?;
    }
    match presentation.output {
        ReviewFormat::Text => print(&nodeloss_render::plan(&plan, presentation.detail()))?,
        ReviewFormat::Json => print_json(&plan)?,
        ReviewFormat::Html | ReviewFormat::Markdown => {
            let review = Review {
                source: source.name(),
                made: jiff::Timestamp::now(),
                cluster: &cluster,
                sweep: &plan.today,
                plan: Some(&plan),
                is_of_plan: true,
            };
            hand_on(&review, &configure(&cluster, &options.overrides)?, &presentation)?;
        }
    }
    Ok(output::status(plan.steps.is_empty()))
}

pub fn options(mut sweep: sweep::Options, source: &Source, overrides: Overrides) -> Options {
    sweep.max_recovery.get_or_insert(DEFAULT_OBJECTIVE);
    Options {
        sweep,
        overrides,
        kubectl_flags: source.connection.kubectl_flags(),
        ..Options::default()
    }
}

pub fn read(source: &Source, objects: &mut Objects) -> anyhow::Result<Cluster> {
    source.read_tapped(&[AUTOSCALERS], Some(&mut |seen: Tapped<'_>| objects.see(seen)))
}

pub fn make(
    cluster: &Cluster,
    objects: Objects,
    options: &Options,
    source: &Source,
) -> anyhow::Result<Plan> {
    with_progress(|progress| plan(cluster, objects, options, progress)).map_err(|error| match error
    {
        Error::Sweep(error) => source.explain(cluster, error),
        other => other.into(),
    })
}

/// Writes all the files, or none if one of them exists.
fn write(folder: &Path, plan: &Plan) -> anyhow::Result<()> {
    let files: Vec<_> = plan.steps.iter().flat_map(|step| &step.to_write).collect();
    if let Some((path, _)) = files.iter().find(|(path, _)| fs::symlink_metadata(path).is_ok()) {
        bail!("{path} exists, and a plan overwrites no file; give --out an empty or a new folder");
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for (path, text) in &files {
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {path}"))?;
    }
    remark(&format!("Wrote {} to {}.", count(files.len(), "file"), folder.display()));
    Ok(())
}
