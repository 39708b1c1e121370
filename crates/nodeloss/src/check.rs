//! `nodeloss check`.

mod baseline;
mod fix;
mod input;
mod write;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use nodeloss_check::{FailOn, Ignore, Options, Report, Rule};
use nodeloss_input::policy::read_policy;
use nodeloss_model::Span;
use nodeloss_render::{Detail, check as render};

use crate::config::Loaded;
use crate::output::{print, status};
use crate::settings::SettingFlags;
use crate::source::Source;
use input::Input;

#[derive(clap::Subcommand)]
pub enum Command {
    Check(Box<Arguments>),
}

const EXAMPLES: &str = "\
Examples:
  nodeloss check --demo
  helm template . | nodeloss check -f -
  nodeloss check -f deploy/ --max-recovery 2m --diff
  nodeloss check -f deploy/ --baseline ../main/deploy/ -o markdown
  nodeloss check -n prod                          # the live cluster
  nodeloss check --checklist web --with web.yaml  # a new manifest, against the live cluster
  nodeloss check --explain never-evicted";

/// Find and fix node-loss problems in manifests, a dump or the live cluster
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Manifests to check. Like -f, but files with no Kubernetes objects are skipped
    #[arg(value_name = "PATH", conflicts_with_all = ["kubeconfig", "context", "demo"])]
    paths: Vec<PathBuf>,

    /// Check only these manifests, as though they were rolled out to the cluster. Repeatable
    #[arg(long, value_name = "PATH")]
    with: Vec<PathBuf>,

    /// An earlier version of the manifests, read as -f is. Only new findings, and workloads that
    /// got worse, then fail the check. Repeatable
    #[arg(long, value_name = "PATH", conflicts_with_all = ["fix", "diff", "checklist"])]
    baseline: Vec<PathBuf>,

    /// Give the pods their tolerations from this policy, as `nodeloss webhook` would
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,

    /// Print a checklist for one workload. The name may be left out if there is only one
    #[arg(long, value_name = "WORKLOAD", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with_all = ["fix", "diff"])]
    checklist: Option<String>,

    /// Explain what a rule finds and how to fix it. Without RULE, list the rules
    #[arg(long, value_name = "RULE", value_parser = Rule::named)]
    explain: Option<Option<&'static Rule>>,

    #[command(flatten)]
    rules: Rules,

    #[command(flatten)]
    fixes: Fixes,

    #[command(flatten)]
    source: Source,

    /// The output format
    #[arg(
        short,
        long,
        value_enum,
        default_value_t,
        value_name = "FORMAT",
        help_heading = "Output"
    )]
    output: Format,

    /// Show every note in full, and the findings that the baseline has too
    #[arg(long, help_heading = "Output")]
    all: bool,

    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rules")]
struct Rules {
    /// The longest that recovery from a lost node may take, such as 2m. A workload's annotation
    /// nodeloss.io/max-recovery overrides it
    #[arg(long, value_name = "DURATION", value_parser = nodeloss_check::objective)]
    max_recovery: Option<Span>,

    /// Silence these rules
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = Rule::named)]
    ignore: Vec<&'static Rule>,

    /// Exit with 1 for a finding of this severity or higher: error, warning, note or never
    /// [default: warning]
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<FailOn>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fixes")]
struct Fixes {
    /// Edit the manifests in place. For a cluster or its dump, print kubectl commands instead
    #[arg(long)]
    fix: bool,

    /// Show what --fix would do, and write nothing
    #[arg(long)]
    diff: bool,

    /// Let a fix shorten the tolerations of a StatefulSet, or of a workload with a volume
    #[arg(long)]
    fix_stateful: bool,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// A stable format, for scripts
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// Annotations for GitHub Actions
    Github,
    /// A comment for a pull request
    Markdown,
}

pub fn run(
    Command::Check(arguments): Command,
    Loaded { config, given }: Loaded,
) -> anyhow::Result<ExitCode> {
    if let Some(rule) = arguments.explain {
        print(&rule.map_or_else(render::rule_list, render::explain))?;
        return Ok(status(true));
    }
    let Arguments { rules, fixes, output, .. } = &*arguments;
    if fixes.diff && *output != Format::Text {
        bail!("--diff prints a diff, so it cannot be used with -o");
    }
    if arguments.checklist.is_some() && ![Format::Text, Format::Json].contains(output) {
        bail!("--checklist prints only text or JSON");
    }
    let ignored =
        rules.ignore.iter().map(|rule| Ignore { rule: rule.id, objects: Vec::new(), reason: None });
    let options = Options {
        max_recovery: rules.max_recovery.or(config.max_recovery),
        ignore: ignored.chain(config.ignore).collect(),
        severity: config.severity,
        is_compared: !arguments.baseline.is_empty(),
        fix_stateful: fixes.fix_stateful,
        config: given.map(|path| path.display().to_string()),
        checklist: arguments.checklist.clone(),
        policy: arguments.policy.as_deref().map(read_policy).transpose()?,
        ..Options::default()
    };
    let mut input = Input::open(&arguments, options)?;
    let checked = input.check()?;
    let report = match (fixes.diff, fixes.fix) {
        (true, _) => fix::preview(&input, checked)?,
        (_, true) => fix::apply(&mut input, checked, &arguments)?,
        _ => print(&arguments.render(&checked.report)?).map(|()| checked.report)?,
    };
    Ok(status(rules.fail_on.or(config.fail_on).unwrap_or_default().passes(&report)))
}

impl Arguments {
    fn render(&self, report: &Report) -> anyhow::Result<String> {
        let detail = if self.all { Detail::All } else { Detail::Brief };
        Ok(match self.output {
            Format::Text => render::text(report, detail),
            Format::Markdown => render::markdown(report, detail),
            Format::Json => serde_json::to_string_pretty(report)? + "\n",
            Format::Sarif => serde_json::to_string_pretty(&render::sarif(report))? + "\n",
            Format::Github => render::github(report),
        })
    }
}
