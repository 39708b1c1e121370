//! A drill on the real cluster. It writes nothing to the API: the user's commands do the harm.

mod plan;

use std::process::ExitCode;
use std::sync::mpsc;

use anyhow::{Context, bail};
use http::Uri;
use nodeloss_drill::{Drill, Ending, Guard, Observer, Run, overdue_margin};
use nodeloss_model::{Action, Span, Time};
use nodeloss_triage::verify::{Checklist, Outcome};

use super::outage::Outage;
use super::probe::{self, Prober};
use super::signals::Suspension;
use super::watcher::Watcher;
use super::{Inputs, exit_status};
use crate::output::{remark, status};
use crate::triage::recovery;
use plan::Plan;

/// The harm cannot be judged for longer than this without a current view.
const LONGEST_STALE_VIEW: Span = Span::secs(10);
const LONGEST_BOOT: Span = Span::secs(600);

#[derive(clap::Args)]
#[command(next_help_heading = "On the real cluster")]
pub struct RealArguments {
    /// A shell command that takes the node down. It cannot ask for input
    #[arg(long, value_name = "CMD", requires = "start", value_parser = command)]
    #[arg(conflicts_with_all = ["sandbox", "files", "demo", "zones", "selector", "scenario"])]
    pub stop: Option<String>,

    /// A shell command that brings the node back. It runs at the end, and on any error or signal
    #[arg(long, value_name = "CMD", requires = "stop", conflicts_with = "sandbox", value_parser = command)]
    start: Option<String>,

    /// Request this URL five times a second, and count the errors. Repeatable
    #[arg(long, value_name = "URL", conflicts_with = "sandbox", value_parser = probe::url)]
    probe: Vec<Uri>,

    /// Show the forecast and the plan, and run neither command
    #[arg(long, conflicts_with = "sandbox")]
    dry_run: bool,

    /// Continue even if a workload would never recover, or the cluster is already degraded
    #[arg(long, conflicts_with = "sandbox")]
    force: bool,

    /// Do not ask for confirmation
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

pub fn run(arguments: &RealArguments, inputs: &Inputs) -> anyhow::Result<ExitCode> {
    let (stop, start) = arguments
        .stop
        .as_deref()
        .zip(arguments.start.as_deref())
        .context("--stop needs --start")?;
    let (target, runtime) = (inputs.source.connection.target(), &inputs.signals.runtime);
    plan::loss(inputs)?;
    inputs.signals.catch(Suspension::Caught)?;
    let mut watcher = Watcher::start(inputs, &target, inputs.overrides.clone(), String::new())?;
    let mut plan = Plan::new(inputs, &mut watcher)?;
    plan.show_forecast(inputs, arguments.dry_run)?;
    plan.require_no_objection(arguments.force)?;
    let probers = arguments.probe.iter().map(|url| Prober::new(url, runtime));
    let probers: Vec<Prober> = probers.collect::<anyhow::Result<_>>()?;
    plan.announce(&runtime.block_on(target.config())?.cluster_url, stop, start);
    if arguments.dry_run {
        remark("This is a dry run, so neither command is run.");
        return Ok(status(true));
    }
    if !arguments.yes {
        confirm(inputs, &mut watcher, &plan.node)?;
        // The answer may have taken a while.
        let known = std::mem::replace(&mut plan, Plan::new(inputs, &mut watcher)?).objections;
        plan.objections.retain(|objection| !known.contains(objection));
        plan.require_no_objection(false).context("the cluster has changed")?;
    }

    let mut observer = Observer::new(&plan.forecast);
    watcher.begin(&mut observer)?;
    let probings: Vec<_> =
        probers.into_iter().map(|prober| prober.start(runtime, watcher.clock())).collect();
    let settings = &plan.configuration.settings;
    let mut guard =
        Guard::new(&plan.forecast, settings, &plan.node, plan.failure, plan.lasting, watcher.now());
    let mut outage = Outage::begin(stop, start).context("cannot run --stop")?;
    watcher.stopped.extend((plan.failure == Action::Silence).then(|| plan.node.as_str().into()));
    let (mut ending, mut why) = loop {
        watcher.wait();
        watcher.look(&mut observer)?;
        let now = watcher.now();
        let failure = outage.check().err().or_else(|| {
            let (_, cause) =
                watcher.stale.as_ref().filter(|(since, _)| now - *since > LONGEST_STALE_VIEW)?;
            Some(format!("the cluster cannot be watched: {cause}"))
        });
        let judged = || {
            watcher.stale.is_none().then(|| guard.judge(&observer, now, watcher.slack())).flatten()
        };
        if let Some(end) = inputs
            .signals
            .ending()
            .or(failure.map(|why| (Ending::Failed, Some(why))))
            .or_else(judged)
        {
            break end;
        }
    };
    let (ended, slack, signals) = (watcher.now(), watcher.slack(), inputs.signals.count());
    let restored = outage.end();
    let mut score = guard.progress(&observer, ended, slack).score();
    let returned =
        restored.and_then(|()| await_return(inputs, &plan, &mut watcher, &mut observer, signals));
    let progress = guard.progress(&observer, watcher.now(), slack);
    if plan.lasting.is_some() {
        progress.add_recoveries(&mut score);
    }
    score.check_objectives(&plan.objectives);
    if let Err(failure) = returned {
        (ending, why) = (
            Ending::Failed,
            Some(why.map_or(failure.clone(), |why| format!("{why}; then {failure}"))),
        );
    }

    let probes = probings.into_iter().map(|probing| probing.finish(progress.zero)).collect();
    let skips_wait = ending == Ending::Failed || inputs.signals.count() > signals;
    let (checklist, warnings) = match checklist(inputs, &plan, skips_wait) {
        Ok(checklist) => (Some(checklist), Vec::new()),
        Err(error) => (None, vec![format!("The node's repair could not be verified: {error:#}.")]),
    };
    let (controller, postmortem) = (settings.rules.to_string(), watcher.postmortem(settings));
    let runs = vec![Run { controller, ending, why, score, probes, postmortem, checklist }];
    let mut drill = Drill {
        schema: Drill::SCHEMA,
        sandbox: false,
        speed: 1,
        runs,
        warnings,
        notes: Vec::new(),
    };
    inputs.report(&mut drill)?;
    exit_status(&drill)
}

fn checklist(inputs: &Inputs, plan: &Plan, skips_wait: bool) -> anyhow::Result<Checklist> {
    let lasting = plan.configuration.settings.heartbeat_interval * if skips_wait { 0 } else { 3 };
    let recovery = recovery::watch(&inputs.source, &inputs.overrides, &plan.node, lasting)?;
    let mut list = Checklist::new(Some(&recovery), None);
    // A cordon from before the drill is no failed repair.
    let cordon = list
        .checks
        .iter_mut()
        .filter(|check| check.check == "cordon" && check.result == Outcome::Fail);
    cordon.filter(|_| plan.was_cordoned).for_each(|check| check.result = Outcome::Advice);
    Ok(list)
}

fn confirm(inputs: &Inputs, watcher: &mut Watcher<'_>, node: &str) -> anyhow::Result<()> {
    remark(&format!("Type {node} to take it down:"));
    let (sender, answer) = mpsc::channel();
    // On a thread of its own, since a caught signal does not end a read.
    std::thread::spawn(move || sender.send(std::io::stdin().lines().next()));
    loop {
        watcher.wait();
        inputs.signals.require_none()?;
        match answer.try_recv() {
            Ok(Some(Ok(typed))) if typed.trim() == node => return Ok(()),
            Ok(Some(_)) => bail!("that is not {node}, so nothing was done"),
            Ok(None) => {
                bail!("there was no answer, so nothing was done; --yes skips the confirmation")
            }
            Err(_) => {}
        }
    }
}

/// Watches until the node and the workloads are back, or there have been more than `signals`.
fn await_return(
    inputs: &Inputs,
    plan: &Plan,
    watcher: &mut Watcher<'_>,
    observer: &mut Observer,
    signals: usize,
) -> Result<(), String> {
    // A heartbeat from before the start must not pass for the node's return.
    watcher.wait();
    watcher.look(observer).map_err(|error| error.to_string())?;
    let (node, started) = (&plan.node, watcher.now());
    remark(&format!("--start has run. Waiting for {node} to return; Ctrl-C stops waiting."));
    let mut back: Option<Time> = None;
    while inputs.signals.count() == signals {
        watcher.wait();
        let now = watcher.now();
        if back.is_none() && observer.is_back(node, started) {
            back = Some(now);
            watcher.stopped.clear();
        }
        watcher.look(observer).map_err(|error| error.to_string())?;
        let overdue_margin = overdue_margin(&plan.configuration.settings) * 2;
        match back {
            Some(at) if !observer.is_any_workload_short() || now - at > overdue_margin => {
                return Ok(());
            }
            None if observer.is_ready(node).is_none() => {
                return Err(format!("the Node {node} was deleted"));
            }
            None if now - started > LONGEST_BOOT => break,
            _ => {}
        }
    }
    back.map(drop).ok_or_else(|| format!("{node} was not seen to return"))
}
