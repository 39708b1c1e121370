//! One sandbox under one controller: it is loaded, and then has a scenario played on it.

use std::collections::BTreeSet;

use anyhow::Context;
use nodeloss_client::Target;
use nodeloss_drill::{
    ClusterCopy, Ending, Observer, Progress, Run, SandboxSettings, drift, horizon, overdue_margin,
};
use nodeloss_forecast::forecast;
use nodeloss_index::Overrides;
use nodeloss_model::{Action, Cluster, NODE_LEASES, Rules, Scenario, Text, Time, Version, count};
use nodeloss_sandbox::{ObjectRef, Options, Programs, Refusal, Sandbox, has_condition};

use super::witnesses::Witnesses;
use crate::drill::Inputs;
use crate::drill::watcher::Watcher;
use crate::incident::snapshot::wall;
use crate::output::remark;

/// They look up objects that the copy lacks, or judge pods that the cluster has admitted already.
const NEEDLESS_ADMISSION: &str = "--disable-admission-plugins=Priority,RuntimeClass,PodSecurity";
const MOST_REFUSALS_NAMED: usize = 10;

pub struct LoadedSandbox<'a> {
    inputs: &'a Inputs,
    witnesses: Option<Witnesses>,
    sandbox: Sandbox,
    settings: SandboxSettings,
    /// Which controller it runs, if several sandboxes run side by side.
    label: Option<Rules>,
    refusals: Vec<Refusal>,
    drift: Vec<String>,
    version: Option<Version>,
    stopped: BTreeSet<Text>,
    /// The Nodes that the cloud is to delete once they are not Ready.
    terminated: BTreeSet<Text>,
    deleted: BTreeSet<Text>,
}

impl<'a> LoadedSandbox<'a> {
    pub fn build(
        inputs: &'a Inputs,
        programs: &Programs,
        copy: &ClusterCopy,
        settings: SandboxSettings,
        label: Option<Rules>,
    ) -> anyhow::Result<Self> {
        let options = Options {
            manager_flags: settings.manager.clone(),
            server_flags: [&settings.api_server[..], &[NEEDLESS_ADMISSION.to_owned()]].concat(),
            heartbeat_seconds: settings.heartbeat_seconds,
        };
        let mut sandbox = Sandbox::start_idle(programs, &options)?;
        let refusals = sandbox.load(&copy.objects)?;
        sandbox.start_controllers(&options)?;
        if let Some(flags) = &settings.nodeloss_controller {
            let mode = ["controller", "--mode=replace", "--leader-elect=false"].map(str::to_owned);
            sandbox.add_controller(&std::env::current_exe()?, &[&mode[..], flags].concat())?;
        }
        sandbox.settle(|| inputs.signals.count() == 0)?;
        let (drift, version, stopped, terminated, deleted) = Default::default();
        Ok(Self {
            inputs,
            witnesses: None,
            sandbox,
            settings,
            label,
            refusals,
            drift,
            version,
            stopped,
            terminated,
            deleted,
        })
    }

    pub fn print_kubeconfig(&self) {
        let label = self.label.map(|rules| format!("    # {rules}")).unwrap_or_default();
        remark(&format!("  export KUBECONFIG={}{label}", self.sandbox.kubeconfig().display()));
    }

    /// How the copy came to differ from the cluster, whose release is `version`.
    pub fn notes(&self, version: Version) -> Vec<String> {
        let named = self.refusals.iter().take(MOST_REFUSALS_NAMED);
        let mut notes: Vec<String> = named
            .map(|refusal| format!("Not loaded: {}: {}", refusal.object, refusal.cause))
            .collect();
        let more = self.refusals.len() - notes.len();
        notes.extend(
            (more > 0).then(|| format!("Also not loaded: {}.", count(more, "more object"))),
        );
        notes.extend(self.drift.iter().cloned());
        let other = self.version.filter(|running| *running != version);
        notes.extend(other.map(|running| {
            format!("The sandbox runs Kubernetes {running}, with the settings of {version}.")
        }));
        notes
    }

    pub fn play(&mut self, copy: &ClusterCopy, scenario: &Scenario) -> anyhow::Result<Run> {
        // Only this file is read, whatever the environment names.
        let target = Target { kubeconfig: Some(self.sandbox.kubeconfig()), context: None };
        let overrides = Overrides { flags: self.settings.flags.clone(), ..Overrides::default() };
        let label = self.label.map(|rules| format!("{rules}: ")).unwrap_or_default();
        let mut watcher = Watcher::start(self.inputs, &target, overrides, label)?;
        self.fail_again(&copy.down)?;
        self.start_witnesses(&mut watcher, &target, scenario)?;
        let (mut cluster, configuration) = watcher.present()?;
        (self.drift, self.version) =
            (drift(copy, &self.refusals, &cluster), cluster.server_version);
        self.renew_leases(&mut cluster);
        let forecast = forecast(&cluster, &configuration, scenario).with_context(|| {
            format!(
                "cannot run this loss on the copy. {}",
                self.notes(configuration.settings.version).join(" ")
            )
        })?;
        let mut observer = Observer::new(&forecast);
        watcher.stopped = self.stopped.clone();
        watcher.begin(&mut observer)?;
        watcher.say(&format!("The loss begins now. The drill takes about {}.", horizon(&forecast)));

        let (zero, mut steps) = (watcher.now(), scenario.steps.iter().peekable());
        let (ending, why) = loop {
            let elapsed = Time::ZERO + (watcher.now() - zero);
            let due = std::iter::from_fn(|| steps.next_if(|step| step.at <= elapsed));
            let played = self.advance(due, &observer);
            watcher.stopped = self.stopped.clone();
            watcher.wait();
            watcher.look(&mut observer)?;
            let (now, slack) = (watcher.now(), watcher.slack());
            let progress = Progress { forecast: &forecast, observer: &observer, zero, now, slack };
            let is_over = match scenario.until {
                Some(until) => elapsed >= until,
                None => progress.is_over(overdue_margin(&configuration.settings)),
            };
            match (self.inputs.signals.ending(), played) {
                (Some(ending), _) => break ending,
                (_, Err(error)) => break (Ending::Failed, Some(error.to_string())),
                _ if is_over => break (Ending::Completed, None),
                _ => {}
            }
        };
        let (now, slack) = (watcher.now(), watcher.slack());
        Ok(Run {
            controller: configuration.settings.rules.to_string(),
            ending,
            why,
            score: Progress { forecast: &forecast, observer: &observer, zero, now, slack }.score(),
            probes: Vec::new(),
            postmortem: watcher.postmortem(&configuration.settings),
            checklist: None,
        })
    }

    /// Where the cluster rescues, or is supposed to: starts them, and waits until they are at work.
    fn start_witnesses(
        &mut self,
        watcher: &mut Watcher<'_>,
        target: &Target,
        scenario: &Scenario,
    ) -> anyhow::Result<()> {
        let (cluster, configuration) = watcher.present()?;
        if configuration.settings.rescue {
            let witnesses = Witnesses::start(
                target,
                &cluster,
                &configuration.settings,
                scenario,
                &self.stopped,
            );
            while !witnesses.are_at_work(&watcher.present()?.0)? {}
            self.witnesses = Some(witnesses);
        }
        Ok(())
    }

    /// Brings down the nodes that were down in the cluster, and waits until none of them is Ready.
    fn fail_again(&mut self, down: &[(Text, Action)]) -> anyhow::Result<()> {
        let is_refused = |node: &Text| {
            self.refusals.iter().any(|refusal| refusal.object == ObjectRef::node(node))
        };
        let down: Vec<_> = down.iter().filter(|(node, _)| !is_refused(node)).collect();
        down.iter().try_for_each(|(node, action)| self.act(*action, node))?;
        let are_marked_down = |nodes: &[serde_json::Value]| {
            nodes.iter().filter(|node| !has_condition(node, "Ready", "True")).count() >= down.len()
                || self.inputs.signals.count() > 0
        };
        Ok(self.sandbox.wait_until(
            "the nodes that were down to fail",
            "/api/v1/nodes",
            are_marked_down,
        )?)
    }

    /// A forecast's zero is the newest heartbeat, and the drill's is this very moment.
    fn renew_leases(&self, cluster: &mut Cluster) {
        for (name, lease) in &mut cluster.leases {
            if &*name.namespace == NODE_LEASES && !self.stopped.contains(&name.name) {
                lease.renewed = Some(wall());
            }
        }
    }

    /// Takes these steps, and plays the cloud's part.
    fn advance<'s>(
        &mut self,
        steps: impl Iterator<Item = &'s nodeloss_model::Step>,
        observer: &Observer,
    ) -> nodeloss_sandbox::Result<()> {
        for step in steps {
            if step.action == Action::RestartController {
                self.sandbox.restart_controllers()?;
            }
            step.nodes.iter().try_for_each(|node| self.act(step.action, node))?;
        }
        let gone: Vec<Text> =
            self.terminated.extract_if(.., |node| observer.is_ready(node) != Some(true)).collect();
        gone.iter().try_for_each(|node| self.act(Action::DeleteNode, node))?;
        self.sandbox.check()
    }

    fn act(&mut self, action: Action, node: &Text) -> nodeloss_sandbox::Result<()> {
        if self.deleted.contains(node) {
            return Ok(());
        }
        let silences = [Action::Silence, Action::Terminate, Action::DeleteNode].contains(&action);
        if silences && self.stopped.insert(node.clone()) {
            self.sandbox.silence(node)?;
        }
        match action {
            Action::Silence | Action::RestartController => {}
            Action::Terminate => drop(self.terminated.insert(node.clone())),
            Action::DeleteNode => {
                self.deleted.insert(node.clone());
                self.sandbox.delete_node(node)?;
            }
            Action::NotReady => {
                self.stopped.remove(node);
                self.sandbox.sicken(node)?;
            }
            Action::Recover => {
                self.stopped.remove(node);
                self.sandbox.recover(node)?;
            }
            Action::Cordon => self.sandbox.cordon(node)?,
            Action::OutOfService => self.sandbox.taint_out_of_service(node)?,
        }
        self.witnesses.iter().for_each(|witnesses| witnesses.disconnect(&self.stopped));
        Ok(())
    }
}
