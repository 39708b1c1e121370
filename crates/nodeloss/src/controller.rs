//! `nodeloss controller`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use nodeloss_client::clock::duration;
use nodeloss_client::election::Timing;
use nodeloss_controller::agent;
use nodeloss_controller::fencing::Fencing;
use nodeloss_controller::{Mode, Network, Options, Rescue, Summary};
use nodeloss_engine::built_ins::runs_node_controllers;
use nodeloss_engine::fencing::Policy;
use nodeloss_index::{Overrides, configure};
use nodeloss_input::fence_config::FenceConfig;
use nodeloss_model::inert;
use nodeloss_model::{Cluster, FLAGS, Settings, Span, listed};

use crate::log;
use crate::output::print;
use crate::settings::SettingFlags;
use crate::source::Connection;

const EXAMPLES: &str = "\
Examples:
  nodeloss controller --mode shadow               # compare it with the built-in controllers
  nodeloss controller --mode replace --dry-run    # log the writes that it would make
  nodeloss controller --mode replace --listen 127.0.0.1:9713
  nodeloss controller --mode alongside --fence-config fence.yaml    # only fence lost nodes
  nodeloss controller --mode alongside --rescue   # replace a dead node's stateless pods in seconds

Replace mode needs the built-in controllers off:
  kube-controller-manager --controllers=*,-node-lifecycle-controller,-taint-eviction-controller";

/// Replace or shadow the built-in node controllers, or fence and rescue beside them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = hide_if_unused)]
pub struct Arguments {
    /// How the controller works with the built-in node controllers
    #[arg(long, value_enum)]
    mode: ModeName,

    /// Log each write, fence and rescue, instead of making it
    #[arg(long)]
    dry_run: bool,

    /// Fence the lost nodes that this fence configuration selects
    #[arg(long, value_name = "FILE")]
    fence_config: Option<PathBuf>,

    /// Serve /healthz, /readyz and /metrics here. By default no port is opened
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,

    /// Log as JSON lines
    #[arg(long)]
    log_json: bool,

    /// The leader stops writing this long after it last renewed its Lease [default: 2/3 of the lease duration]
    #[arg(long, value_name = "DURATION", hide_short_help = true)]
    leader_elect_renew_deadline: Option<Span>,

    /// Time between attempts to acquire or renew the Lease [default: 2/15 of the lease duration]
    #[arg(long, value_name = "DURATION", hide_short_help = true)]
    leader_elect_retry_period: Option<Span>,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    settings: SettingFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ModeName {
    /// Write nothing, and compare each decision with what the built-in controllers did
    Shadow,
    /// Mark and taint lost nodes and evict their pods, in place of the built-in controllers
    Replace,
    /// Only fence or rescue, and leave the rest to the built-in controllers
    Alongside,
}

/// The forecast's other settings are accepted, so that one list of flags serves both commands.
fn hide_if_unused(argument: clap::Arg) -> clap::Arg {
    if argument.get_id() == "rescue" {
        let help = "Be a witness, and replace the stateless pods of a node that two witnesses cannot reach. Run two or more replicas, each with its NODE_NAME";
        return argument.help(help).help_heading(None).hide_short_help(false);
    }
    let is_unused =
        FLAGS.iter().any(|flag| argument.get_id() == flag.name && !flag.is_controllers());
    argument.hide(is_unused)
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    log::finish(control(arguments))
}

fn control(arguments: Arguments) -> anyhow::Result<()> {
    let mode = match (arguments.mode, arguments.dry_run) {
        (ModeName::Shadow, _) => Mode::Shadow,
        (ModeName::Replace, true) => Mode::DryRun,
        (ModeName::Replace, false) => Mode::Replace,
        (ModeName::Alongside, true) => Mode::AlongsideDryRun,
        (ModeName::Alongside, false) => Mode::Alongside,
    };
    if arguments.settings.0.flags.iter().any(|(name, _)| name == "fence-after") {
        bail!("--fence-after is for forecasts; a controller takes `after` from its --fence-config");
    }
    let fencing = arguments.fence_config.as_deref().map(fencing).transpose()?;
    let mut flags = arguments.settings.0.flags.iter();
    if matches!(arguments.mode, ModeName::Alongside)
        && fencing.is_none()
        && !flags.any(|(name, _)| name == "rescue")
    {
        bail!("--mode alongside needs --fence-config, --rescue or both");
    }
    let target = arguments.connection.target();
    let cluster =
        nodeloss_client::read_control_plane(&target).context("cannot read the live cluster")?;
    if !cluster.forbidden.is_empty() {
        bail!("not allowed to list pods, which the controller needs");
    }
    if mode == Mode::Replace {
        require_built_ins_off(&cluster)?;
        // k3s shows its flags on its servers' Nodes.
        let nodes = nodeloss_client::read_only(&target, &[("/api/v1", "nodes")], None);
        require_built_ins_off(&nodes.context("cannot read the live cluster")?)?;
    }
    let settings = settings(&cluster, arguments.settings.0)?;
    let lease = settings.leader_lease;
    let renew_deadline = arguments.leader_elect_renew_deadline.unwrap_or(lease.scaled(2.0 / 3.0));
    let retry_period = arguments.leader_elect_retry_period.unwrap_or(lease.scaled(2.0 / 15.0));
    if !(Span::ZERO < retry_period && retry_period < renew_deadline && renew_deadline < lease) {
        bail!(
            "the retry period ({retry_period}), renew deadline ({renew_deadline}) and lease duration ({lease}) must each be longer than the one before, and above zero"
        );
    }
    let rescue = rescue(&settings, mode)?;
    if matches!(arguments.mode, ModeName::Alongside) && fencing.is_none() && rescue.is_none() {
        bail!("with --rescue=false and no --fence-config, --mode alongside has nothing to do");
    }
    log::start(arguments.log_json);
    let timing = Timing {
        lease_duration: duration(lease),
        renew_deadline: duration(renew_deadline),
        retry_period: duration(retry_period),
    };
    let election = (settings.leader_elect && mode.writes()).then_some(timing);
    let options = Options { target, mode, settings, election, fencing, rescue };
    let ran = nodeloss_controller::run(&options, &|registry, ready| {
        let serve = |address| nodeloss_server::listener::start(address, registry, ready);
        Ok(arguments.listen.map_or(Ok(()), serve)?)
    });
    ran?.map_or(Ok(()), |summary| print(&summary_text(&summary)))
}

fn fencing(path: &Path) -> anyhow::Result<Fencing> {
    let config = FenceConfig::read(path)?;
    let after = config.after.with_context(|| {
        format!("{}: a controller needs `after`, such as `after: 30s`", path.display())
    })?;
    config.programs().try_for_each(|program| agent::locate(program).map(drop))?;
    let defaults = Policy::after(after);
    let policy = Policy {
        most_down_percent: config.max_down_percent.unwrap_or(defaults.most_down_percent),
        most_fenced: config.max_fenced.unwrap_or(defaults.most_fenced),
        own_node: own_node()?.map(Into::into),
        ..defaults
    };
    Ok(Fencing { config, policy })
}

fn rescue(settings: &Settings, mode: Mode) -> anyhow::Result<Option<Rescue>> {
    if !settings.rescue {
        return Ok(None);
    } else if mode.writes() && !settings.leader_elect {
        bail!(
            "--rescue needs several replicas, so they must elect a leader; remove --leader-elect=false"
        );
    }
    let host = own_node()?.context("set NODE_NAME to the node that this witness runs on")?;
    Ok(Some(Rescue { host: host.into(), network: Network::Real }))
}

/// A pod's host name is not its node's.
fn own_node() -> anyhow::Result<Option<String>> {
    let named = std::env::var("NODE_NAME").ok().filter(|name| !name.is_empty());
    if named.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
        bail!("set NODE_NAME to this pod's spec.nodeName, so that it knows which node is its own");
    }
    let host = || std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    Ok(named.or_else(host).map(|name| name.trim().to_lowercase()))
}

/// The controller's own defaults, then what the controller manager was set to, then flags.
fn settings(cluster: &Cluster, mut overrides: Overrides) -> anyhow::Result<Settings> {
    let defaults = [("rules", "nodeloss"), ("leader-elect", "true"), ("controllers", "*")];
    overrides.flags.splice(0..0, defaults.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let mut settings = configure(cluster, &overrides)?.settings;
    settings.assume_own_controller();
    if !settings.controllers.node_lifecycle() {
        bail!(
            "--controllers selects the controllers that nodeloss itself runs, and must include node-lifecycle-controller"
        );
    }
    Ok(settings)
}

fn require_built_ins_off(cluster: &Cluster) -> anyhow::Result<()> {
    if let Some((name, _)) =
        cluster.control_plane.iter().find(|(_, pod)| runs_node_controllers(pod))
    {
        bail!(
            "{name} still runs the built-in controllers; add -node-lifecycle-controller,-taint-eviction-controller to its --controllers"
        );
    }
    Ok(())
}

fn summary_text(summary: &Summary) -> String {
    let agreed = summary.agreed.iter().map(|(kind, (count, least, most))| {
        format!("Both decided {kind}: {count}. The cluster was later by {least} to {most}.")
    });
    let sides = [("nodeloss", &summary.only_nodeloss), ("the cluster", &summary.only_cluster)];
    let only = sides.into_iter().flat_map(|(side, list)| {
        list.iter().map(move |(kind, object)| format!("Only {side}: {kind} {object}"))
    });
    let overdue = if summary.overdue.is_empty() {
        "none".to_owned()
    } else {
        listed(&summary.overdue, usize::MAX)
    };
    let totals = [
        format!("Differences: {}.", summary.differences),
        format!("Pods overdue for eviction if you switch to replace mode now: {overdue}."),
    ];
    agreed.chain(only).chain(totals).map(|line| inert(&line) + "\n").collect()
}
