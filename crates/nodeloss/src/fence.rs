//! `nodeloss fence` and `nodeloss unfence`.

mod check;
mod follow;
mod text;

use std::io::{BufRead, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use nodeloss_controller::agent;
use nodeloss_controller::fencing::plan::Plan;
use nodeloss_controller::fencing::{ByHand, describe, means};
use nodeloss_engine::Lifecycle;
use nodeloss_engine::fencing::{Authority, End, Fence, Mark, Means, Objection, Unfence};
use nodeloss_index::{Overrides, configure};
use nodeloss_input::fence_config::{FenceConfig, Method};
use nodeloss_model::{Cluster, Node, Settings, Span, did_you_mean};

use crate::output::{Advised, Format, print, remark, status};
use crate::source::Connection;

/// As a shell reports a Ctrl-C.
const INTERRUPTED: i32 = 130;
const EXAMPLES: &str = "\
Examples:
  nodeloss fence --check --fence-config fence.yaml              # only test every method
  nodeloss fence worker-3 --fence-config fence.yaml --dry-run   # only show the plan
  nodeloss fence worker-3 --fence-config fence.yaml
  nodeloss fence worker-3 --confirmed-off                       # you have seen that it is off

Exit status: 0 if it is fenced and its workloads are back, 1 if some are not back in time,
2 if it is not fenced. With --check: 0 if every method passes, 1 if one fails, 2 if it cannot check.";

/// Power a lost node off, confirm that, and only then release its pods and volumes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct FenceArguments {
    /// The node's name
    #[arg(required_unless_present = "check")]
    node: Option<String>,

    #[command(flatten)]
    common: Common,

    /// Ask each node's fence methods for the power status, and store which say ON. Powers nothing off
    #[arg(long, requires = "fence_config", conflicts_with_all = ["confirmed_off", "even_if_alive", "even_without_quorum"])]
    check: bool,

    /// The output format of --check
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,

    /// Run no fence agent, because you have made sure that the machine is off. If it is not, data may be corrupted
    #[arg(long, conflicts_with_all = ["fence_config", "even_if_alive", "even_without_quorum"])]
    confirmed_off: bool,

    /// Power it off although its Lease is being renewed
    #[arg(long)]
    even_if_alive: bool,

    /// Power it off although etcd may lose its quorum
    #[arg(long)]
    even_without_quorum: bool,

    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

/// Power a fenced node on once its old pods are gone, and remove its taint
#[derive(clap::Args)]
#[command(after_help = "Without --fence-config, you power the machine on yourself afterwards.")]
pub struct UnfenceArguments {
    /// The node's name
    node: String,

    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The fence configuration, which says how to power each node off and on
    #[arg(long, value_name = "FILE")]
    fence_config: Option<PathBuf>,

    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// How long to wait for the node's pods and volumes to move to other nodes
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Span,

    #[command(flatten)]
    connection: Connection,
}

/// The cluster as it was when the command began.
struct Prepared {
    cluster: Cluster,
    settings: Settings,
    node: Node,
    /// Empty without a configuration.
    methods: Vec<Method>,
    by_hand: ByHand,
}

impl Common {
    fn read(&self, name: &str) -> anyhow::Result<Prepared> {
        let config = self.fence_config.as_deref().map(FenceConfig::read).transpose()?;
        let target = self.connection.target();
        let cluster =
            nodeloss_client::read(&target, &[], None).context("cannot read the live cluster")?;
        require_lists(&cluster)?;
        cluster.why_unavailable().for_each(|why| text::remark(&format!("warning: {why}")));
        let node = find_node(&cluster, name)?.clone();
        let methods = match config.zip(self.fence_config.as_ref()) {
            Some((config, path)) => config
                .methods_for(&node)
                .with_context(|| format!("{}: no entry selects {name}", path.display()))?,
            None => Vec::new(),
        };
        // While one method can work, the others must not stand in its way.
        let faults: Vec<_> =
            methods.iter().filter_map(|method| agent::check(method).err()).collect();
        match faults.first() {
            Some(fault) if faults.len() == methods.len() => bail!("{fault}"),
            _ => faults.iter().for_each(|fault| text::remark(&format!("warning: {fault}"))),
        }
        let settings = configure(&cluster, &Overrides::default())?.settings;
        let tell = |node: &str, line: &str| text::remark(&format!("{node}: {line}"));
        let by_hand = ByHand::open(&target, (&cluster, &settings), &node, methods.clone(), tell)?;
        end_agents_at_a_signal();
        Ok(Prepared { cluster, settings, node, methods, by_hand })
    }
}

fn require_lists(cluster: &Cluster) -> anyhow::Result<()> {
    match ["nodes", "pods", "leases"].iter().find(|kind| cluster.forbidden.contains(**kind)) {
        Some(kind) => bail!("not allowed to list {kind} in the whole cluster, which fencing needs"),
        None => Ok(()),
    }
}

fn find_node<'a>(cluster: &'a Cluster, name: &str) -> anyhow::Result<&'a Node> {
    cluster.node_index(name).map(|at| &cluster.nodes[at]).with_context(|| {
        let names = cluster.nodes.iter().map(|node| &*node.name);
        format!("there is no node {name:?}{}", did_you_mean(name, names))
    })
}

fn end_agents_at_a_signal() {
    std::thread::spawn(|| {
        if nodeloss_controller::wait_for_stop().is_ok() {
            agent::end_all();
            remark("Interrupted. Finished steps are not undone; run this again to finish.");
            std::process::exit(INTERRUPTED);
        }
    });
}

impl Prepared {
    fn means(&self) -> Means {
        if self.methods.is_empty() { Means::Manual } else { means(&self.methods) }
    }
}

pub fn fence(arguments: FenceArguments) -> anyhow::Result<ExitCode> {
    let FenceArguments {
        node,
        common,
        check,
        output,
        confirmed_off,
        even_if_alive,
        even_without_quorum,
        yes,
    } = arguments;
    if let Some(path) = common.fence_config.as_deref().filter(|_| check) {
        return check::run(&common, path, node.as_deref(), output.unwrap_or_default());
    }
    if output.is_some() {
        bail!("--output is for --check");
    }
    if common.fence_config.is_none() && !confirmed_off {
        bail!("give --fence-config FILE to power it off, or --confirmed-off if you have done that");
    }
    if !yes && !common.dry_run && !std::io::stdin().is_terminal() {
        bail!(
            "there is no terminal to ask for confirmation; see the plan with --dry-run, then give --yes"
        );
    }
    let name = &node.unwrap_or_default();
    let prepared = common.read(name)?;
    let plan = Plan::new(&prepared.cluster, &prepared.node);
    print(&text::fence_plan(&prepared.node, &prepared.methods, &plan))?;
    let by = Authority::Operator { even_if_alive, even_without_quorum };
    let mut fence = Fence::new(&prepared.settings, by, prepared.means(), ByHand::new_run());
    if !even_if_alive {
        let watch = Lifecycle::settling_time(&prepared.settings);
        text::remark(&format!(
            "{name}: watching its Lease for {watch}, to be sure that it is silent"
        ));
    }
    let not_fenced = || format!("{name} is NOT fenced");
    if let Some(end) = prepared.by_hand.dry_run(&mut fence).with_context(not_fenced)? {
        return Err(refusal(name, &end, confirmed_off));
    }
    if common.dry_run {
        return print("Nothing blocks the fence. This was a dry run.\n").map(|()| status(true));
    }
    if !yes && !is_confirmed(name)? {
        bail!("{name} is NOT fenced: what you typed is not its name");
    }
    let end = prepared.by_hand.fence(&mut fence).map_err(|error| {
        let advice = "The machine may be off. Run this again to finish.".to_owned();
        anyhow!(Advised {
            problem: format!("the fence of {name} was interrupted: {error}"),
            advice
        })
    })?;
    if end != End::Done {
        return Err(refusal(name, &end, confirmed_off));
    }
    print(&text::wrapped(&format!(
        "{name} is fenced. Once it is repaired, run: nodeloss unfence {name}"
    )))?;
    let are_back =
        follow::workloads(&common.connection.target(), name, &plan.goals, common.timeout)?;
    for line in prepared
        .by_hand
        .finalizers()
        .unwrap_or_else(|error| vec![format!("Cannot check the pods for finalizers: {error}")])
    {
        print(&text::wrapped(&format!("{line}. nodeloss never removes finalizers.")))?;
    }
    Ok(status(are_back))
}

fn is_confirmed(node: &str) -> anyhow::Result<bool> {
    remark("To go ahead, type the node's name:");
    let typed = std::io::stdin().lock().lines().next().transpose()?;
    Ok(typed.is_some_and(|line| line.trim() == node))
}

fn refusal(node: &str, end: &End, confirmed_off: bool) -> anyhow::Error {
    let advice = match end {
        End::Alive | End::Disproved if confirmed_off => {
            "The machine is therefore still running. No flag overrides this check."
        }
        End::Alive => "Drain it instead, or power it off anyway with --even-if-alive.",
        End::HeardLate => {
            "The machine may be off now. No pods or volumes were released. Run this again."
        }
        End::Disproved | End::StillAnswers => {
            "Check at once which machine is off, and whether this node has the taint."
        }
        End::Refused(Objection::Quorum { .. }) => {
            "Bring another etcd member back first, or give --even-without-quorum."
        }
        End::PowerFailed => {
            "No pods or volumes were released. Once you know it is off, use --confirmed-off; to cancel the fence, run unfence."
        }
        End::NeverOn => {
            "No pods or volumes were released. Once you know it is off, use --confirmed-off; to cancel the fence, run unfence. \
             Run fence --check while nodes are up, so that this does not recur."
        }
        _ => "Check the node, and run this again if it still needs fencing.",
    };
    anyhow!(Advised {
        problem: format!("{node} is NOT fenced: {}", describe(end)),
        advice: advice.to_owned()
    })
}

pub fn unfence(UnfenceArguments { node, common }: UnfenceArguments) -> anyhow::Result<()> {
    let (prepared, name) = (common.read(&node)?, &node);
    let (is_recorded, mark) = prepared.by_hand.state()?;
    let foreign =
        "Its out-of-service taint stays, since nodeloss may not have added it. To remove it:";
    let removal =
        format!("  kubectl taint node {name} {}:NoExecute-", nodeloss_model::OUT_OF_SERVICE);
    if !is_recorded {
        if mark != Mark::None {
            remark(foreign);
            remark(&removal);
        }
        bail!("{name} is left as it is: {}", describe(&End::NotFenced));
    }
    print(&text::unfence_plan(name, &prepared.methods, mark))?;
    if common.dry_run {
        return print("This was a dry run.\n");
    }
    let kept = Plan::new(&prepared.cluster, &prepared.node).kept_volumes(&prepared.cluster);
    let mut unfence = Unfence::new(prepared.means(), ByHand::new_run());
    let still = || format!("{name} is NOT unfenced");
    match prepared.by_hand.unfence(&mut unfence, &kept, common.timeout).with_context(still)? {
        End::Done if prepared.methods.is_empty() => {
            print(&format!("{name} is unfenced. You may now power it on.\n"))?
        }
        End::Done => print(&format!("{name} is unfenced, and powered on.\n"))?,
        end => bail!("{}: {}", still(), describe(&end)),
    }
    if mark == Mark::Foreign {
        print(&format!("{foreign}\n{removal}\n"))?;
    }
    Ok(())
}
