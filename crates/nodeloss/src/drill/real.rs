//! A drill on the real cluster. It writes nothing to the API: the user's commands do the harm.

mod plan;

use std::process::ExitCode;
use std::sync::mpsc;

use anyhow::{Context, bail};
use http::Uri;
use nodeloss_drill::{Drill, Ending, Guard, Observer, Run, patience};
use nodeloss_model::{Action, Span, Time};
use nodeloss_triage::verify::{Checklist, Outcome};

use super::outage::Outage;
use super::probe::{self, Prober};
use super::signals::Suspension;
use super::witness::Witness;
use super::{Order, exit_status};
use crate::output::{remark, status};
use crate::triage::recovery;
use plan::Plan;

/// The harm cannot be judged for longer than this without a current view.
const LONGEST_BLINDNESS: Span = Span::secs(10);
const LONGEST_BOOT: Span = Span::secs(600);

#[derive(clap::Args)]
#[command(next_help_heading = "On the real cluster")]
pub struct ForReal {
    /// A shell command that takes the node down. It cannot prompt
    #[arg(long, value_name = "CMD", requires = "start", value_parser = command)]
    #[arg(conflicts_with_all = ["sandbox", "files", "demo", "zones", "selector", "scenario"])]
    pub stop: Option<String>,

    /// One that brings it back. It runs at the end, and on any error or signal
    #[arg(long, value_name = "CMD", requires = "stop", conflicts_with = "sandbox", value_parser = command)]
    start: Option<String>,

    /// Request this five times a second, and count the errors. Repeatable
    #[arg(long, value_name = "URL", conflicts_with = "sandbox", value_parser = probe::url)]
    probe: Vec<Uri>,

    /// Show the forecast and the plan, and run neither command
    #[arg(long, conflicts_with = "sandbox")]
    dry_run: bool,

    /// Go on though something would never recover, or the cluster is already degraded
    #[arg(long, conflicts_with = "sandbox")]
    force: bool,

    /// Do not ask first
    #[arg(long, conflicts_with = "sandbox")]
    yes: bool,
}

/// An unset shell variable must not pass for a command that restores the node.
fn command(text: &str) -> anyhow::Result<String> {
    if text.trim().is_empty() {
        bail!("it is empty");
    }
    Ok(text.to_owned())
}

pub fn run(arguments: &ForReal, order: &Order) -> anyhow::Result<ExitCode> {
    let (stop, start) = arguments
        .stop
        .as_deref()
        .zip(arguments.start.as_deref())
        .context("--stop needs --start")?;
    let (target, runtime) = (order.source.connection.target(), &order.signals.runtime);
    plan::loss(order)?;
    order.signals.catch(Suspension::Caught)?;
    let mut witness = Witness::start(order, &target, order.overrides.clone(), String::new())?;
    let mut plan = Plan::new(order, &mut witness)?;
    plan.show_forecast(order, arguments.dry_run)?;
    plan.require_no_objection(arguments.force)?;
    let probers = arguments.probe.iter().map(|url| Prober::new(url, runtime));
    let probers: Vec<Prober> = probers.collect::<anyhow::Result<_>>()?;
    plan.announce(&runtime.block_on(target.config())?.cluster_url, stop, start);
    if arguments.dry_run {
        remark("This is a dry run, so neither command is run.");
        return Ok(status(true));
    }
    if !arguments.yes {
        confirm(order, &mut witness, &plan.node)?;
        // The answer may have taken a while.
        let known = std::mem::replace(&mut plan, Plan::new(order, &mut witness)?).objections;
        plan.objections.retain(|own| !known.contains(own));
        plan.require_no_objection(false).context("the cluster has changed")?;
    }

    let mut observer = Observer::new(&plan.forecast);
    witness.begin(&mut observer)?;
    let probings: Vec<_> =
        probers.into_iter().map(|own| own.start(runtime, witness.clock())).collect();
    let settings = &plan.configuration.settings;
    let mut guard =
        Guard::new(&plan.forecast, settings, &plan.node, plan.failure, plan.lasting, witness.now());
    let mut outage = Outage::begin(stop, start).context("cannot run --stop")?;
    witness.stopped.extend((plan.failure == Action::Silence).then(|| plan.node.as_str().into()));
    let (mut ending, mut why) = loop {
        witness.wait();
        witness.look(&mut observer)?;
        let now = witness.now();
        let failure = outage.check().err().or_else(|| {
            let (_, cause) =
                witness.blind.as_ref().filter(|(since, _)| now - *since > LONGEST_BLINDNESS)?;
            Some(format!("the cluster cannot be watched: {cause}"))
        });
        let judged = || {
            witness.blind.is_none().then(|| guard.judge(&observer, now, witness.slack())).flatten()
        };
        if let Some(end) = order
            .signals
            .ending()
            .or(failure.map(|why| (Ending::Failed, Some(why))))
            .or_else(judged)
        {
            break end;
        }
    };
    let (ended, slack, signals) = (witness.now(), witness.slack(), order.signals.count());
    let restored = outage.end();
    let mut score = guard.reading(&observer, ended, slack).score();
    let returned =
        restored.and_then(|()| await_return(order, &plan, &mut witness, &mut observer, signals));
    let reading = guard.reading(&observer, witness.now(), slack);
    if plan.lasting.is_some() {
        reading.add_recoveries(&mut score);
    }
    score.hold_to(&plan.objectives);
    if let Err(failure) = returned {
        (ending, why) = (
            Ending::Failed,
            Some(why.map_or(failure.clone(), |why| format!("{why}; then {failure}"))),
        );
    }

    let probes = probings.into_iter().map(|own| own.finish(reading.zero)).collect();
    let is_hurried = ending == Ending::Failed || order.signals.count() > signals;
    let (checklist, warnings) = match checklist(order, &plan, is_hurried) {
        Ok(checklist) => (Some(checklist), Vec::new()),
        Err(error) => (None, vec![format!("The node's repair is not verified: {error:#}.")]),
    };
    let (controller, postmortem) = (settings.rules.to_string(), witness.postmortem(settings));
    let runs = vec![Run { controller, ending, why, score, probes, postmortem, checklist }];
    let mut drill = Drill {
        schema: Drill::SCHEMA,
        sandbox: false,
        speed: 1,
        runs,
        warnings,
        notes: Vec::new(),
    };
    order.report(&mut drill)?;
    exit_status(&drill)
}

fn checklist(order: &Order, plan: &Plan, is_hurried: bool) -> anyhow::Result<Checklist> {
    let lasting = plan.configuration.settings.heartbeat_interval * if is_hurried { 0 } else { 3 };
    let recovery = recovery::watch(&order.source, &order.overrides, &plan.node, lasting)?;
    let mut list = Checklist::new(Some(&recovery), None);
    // A cordon from before the drill is no failed repair.
    let cordon =
        list.checks.iter_mut().filter(|own| own.check == "cordon" && own.result == Outcome::Fail);
    cordon.filter(|_| plan.was_cordoned).for_each(|own| own.result = Outcome::Advice);
    Ok(list)
}

fn confirm(order: &Order, witness: &mut Witness<'_>, node: &str) -> anyhow::Result<()> {
    remark(&format!("Type {node} to take it down:"));
    let (sender, answer) = mpsc::channel();
    // On a thread of its own, since a caught signal does not end a read.
    std::thread::spawn(move || sender.send(std::io::stdin().lines().next()));
    loop {
        witness.wait();
        order.signals.require_none()?;
        match answer.try_recv() {
            Ok(Some(Ok(typed))) if typed.trim() == node => return Ok(()),
            Ok(Some(_)) => bail!("that is not {node}, so nothing was done"),
            Ok(None) => bail!("no answer came, so nothing was done; --yes goes on without asking"),
            Err(_) => {}
        }
    }
}

/// Watches until the node and the workloads are back, or there have been more than `signals`.
fn await_return(
    order: &Order,
    plan: &Plan,
    witness: &mut Witness<'_>,
    observer: &mut Observer,
    signals: usize,
) -> Result<(), String> {
    // A heartbeat from before the start must not pass for the node's return.
    witness.wait();
    witness.look(observer).map_err(|error| error.to_string())?;
    let (node, started) = (&plan.node, witness.now());
    remark(&format!("--start has run. Waiting for {node} to return; Ctrl-C stops waiting."));
    let mut back: Option<Time> = None;
    while order.signals.count() == signals {
        witness.wait();
        let now = witness.now();
        if back.is_none() && observer.is_back(node, started) {
            back = Some(now);
            witness.stopped.clear();
        }
        witness.look(observer).map_err(|error| error.to_string())?;
        let patience = patience(&plan.configuration.settings) * 2;
        match back {
            Some(at) if !observer.is_any_workload_short() || now - at > patience => return Ok(()),
            None if observer.is_ready(node).is_none() => {
                return Err(format!("{node} has no Node any more"));
            }
            None if now - started > LONGEST_BOOT => break,
            _ => {}
        }
    }
    back.map(drop).ok_or_else(|| format!("{node} was not seen to return"))
}
