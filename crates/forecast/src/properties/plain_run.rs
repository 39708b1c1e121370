//! Drives both engines as a controller would, with none of the forecast's shortcuts: every node
//! renews its Lease on its own phase, every pass is run, and one engine times all the pods.

use std::collections::BTreeMap;

use fastrand::Rng;
use nodeloss_engine::{
    DatedTaint, Eviction, Fault, Lifecycle, NodeAction, NodeFacts, NodeKey, PodKey, ZoneKey,
};
use nodeloss_index::Index;
use nodeloss_model::{
    Action, Cluster, Effect, OUT_OF_SERVICE, Ready, Rules, Scenario, Span, Taint, Time,
};

use crate::Kind;
use crate::report::windows::Trace;

const HORIZON: Time = Time::secs(2400);

pub fn can_play(cluster: &Cluster, scenario: &Scenario) -> bool {
    let has_job = cluster
        .pods
        .iter()
        .any(|pod| pod.owner.as_ref().is_some_and(|owner| &*owner.kind == "Job"));
    let deletes = scenario
        .steps
        .iter()
        .any(|step| [Action::DeleteNode, Action::Terminate].contains(&step.action));
    let crowds = cluster.pods.len() + 3 * cluster.nodes.len() > 30;
    !has_job && !deletes && !crowds && scenario.settings.iter().all(|(name, _)| name != "rules")
}

struct Machine {
    facts: NodeFacts,
    /// When it next renews its Lease, unless it is silent.
    renews: Option<Time>,
    fenced: bool,
}

struct Driver<'a> {
    index: &'a Index<'a>,
    lifecycle: Lifecycle<'a>,
    eviction: Eviction,
    machines: Vec<Machine>,
    traces: BTreeMap<String, Trace>,
    now: Time,
}

pub fn play(index: &Index<'_>, scenario: &Scenario, rng: &mut Rng) -> BTreeMap<String, Trace> {
    let (settings, cluster) = (index.settings, index.cluster);
    let start = Time::secs(-30) + Span(rng.i64(0..settings.monitor_period.0));
    let zones: Vec<_> = cluster.nodes.iter().map(|node| node.zone()).collect();
    let machines = cluster.nodes.iter().map(|node| Machine {
        facts: NodeFacts {
            zone: ZoneKey(zones.iter().position(|zone| *zone == node.zone()).unwrap()),
            excluded: node.excluded_from_zone_health(),
            created: start,
            ready: Some(Ready::True),
            status_posted: Some(start),
            tainted: [false; 2],
            ready_changed: None,
            rank: rng.u64(..),
        },
        renews: Some(start + Span(rng.i64(0..settings.heartbeat_interval.0))),
        fenced: false,
    });
    let names = cluster
        .nodes
        .iter()
        .map(|node| node.name.to_string())
        .chain(cluster.pods.iter().map(|pod| pod.name.to_string()));
    let mut driver = Driver {
        index,
        lifecycle: Lifecycle::new(settings, start),
        eviction: Eviction::new(settings.rules),
        machines: machines.collect(),
        traces: names.map(|name| (name, Trace::new())).collect(),
        now: start,
    };
    driver.restart();
    let (mut steps, mut pass) = (scenario.steps.iter().peekable(), start);
    while driver.now < HORIZON {
        let now = driver.now;
        while let Some(step) = steps.next_if(|step| step.at == now) {
            if step.action == Action::RestartController {
                driver.restart();
                pass = now;
            }
            for name in &step.nodes {
                driver.act(
                    cluster.node_index(name).unwrap(),
                    step.action,
                    scenario.exact_heartbeats,
                );
            }
        }
        for node in 0..driver.machines.len() {
            if driver.machines[node].renews == Some(now) {
                driver.renew(node);
            }
        }
        driver.eviction.handle_timeout(now);
        if pass == now {
            driver.lifecycle.begin_pass(now);
            if rng.bool() {
                driver.lifecycle.taint_due(now);
            }
            driver.lifecycle.end_pass(now);
            pass = now + settings.monitor_period;
        }
        driver.lifecycle.taint_due(now);
        driver.write();
        let renewals = driver.machines.iter().map(|machine| machine.renews);
        let wakes = [
            Some(pass),
            steps.peek().map(|step| step.at),
            driver.lifecycle.next_taint(),
            driver.eviction.poll_timeout(),
        ];
        driver.now = renewals.chain(wakes).flatten().min().unwrap();
    }
    driver.traces
}

impl Driver<'_> {
    fn restart(&mut self) {
        (self.lifecycle, self.eviction) =
            (Lifecycle::new(self.index.settings, self.now), Eviction::new(Rules::Upstream));
        for node in 0..self.machines.len() {
            self.lifecycle.handle_node(self.now, NodeKey(node), self.machines[node].facts);
            self.lifecycle.handle_lease(self.now, NodeKey(node), Time::MIN);
            self.show_taints(node);
            for &pod in &self.index.pods_on[node] {
                self.eviction.handle_pod(
                    self.now,
                    PodKey(pod.position()),
                    NodeKey(node),
                    Time::MIN,
                    self.index.tolerations(pod).clone(),
                );
            }
        }
    }

    fn act(&mut self, node: usize, action: Action, exact_heartbeats: bool) {
        let machine = &mut self.machines[node];
        match action {
            Action::Silence => {
                if exact_heartbeats && machine.renews.is_some() {
                    self.renew(node);
                }
                self.machines[node].renews = None;
            }
            Action::NotReady | Action::Recover => {
                machine.facts.ready =
                    Some(if action == Action::Recover { Ready::True } else { Ready::False });
                machine.facts.status_posted = Some(self.now);
                self.lifecycle.handle_node(self.now, NodeKey(node), machine.facts);
                self.renew(node);
            }
            Action::OutOfService if !machine.fenced => {
                machine.fenced = true;
                self.note(node, Kind::NodeTainted, Some(OUT_OF_SERVICE));
            }
            _ => {}
        }
    }

    fn renew(&mut self, node: usize) {
        self.lifecycle.handle_lease(self.now, NodeKey(node), self.now);
        self.machines[node].renews = Some(self.now + self.index.settings.heartbeat_interval);
    }

    fn write(&mut self) {
        while let Some(action) = self.lifecycle.poll_action() {
            match action {
                NodeAction::MarkUnknown { node, .. } => {
                    self.machines[node.0].facts.ready = Some(Ready::Unknown);
                    self.note(node.0, Kind::NodeUnknown, None);
                }
                NodeAction::AddTaint { node, fault, .. }
                | NodeAction::RemoveTaint { node, fault, .. } => {
                    let adds = matches!(action, NodeAction::AddTaint { .. });
                    self.machines[node.0].facts.tainted[fault as usize] = adds;
                    self.note(
                        node.0,
                        if adds { Kind::NodeTainted } else { Kind::NodeUntainted },
                        Some(fault.key()),
                    );
                }
                _ => {}
            }
        }
        while let Some(deletion) = self.eviction.poll_action() {
            let trace = self
                .traces
                .get_mut(&self.index.cluster.pods[deletion.pod.0].name.to_string())
                .unwrap();
            if trace.is_empty() {
                trace.push(((Kind::PodEvicted, None), self.now));
            }
        }
    }

    fn note(&mut self, node: usize, kind: Kind, taint: Option<&'static str>) {
        self.traces
            .get_mut(&*self.index.cluster.nodes[node].name)
            .unwrap()
            .push(((kind, taint), self.now));
        self.show_taints(node);
    }

    fn show_taints(&mut self, node: usize) {
        let machine = &self.machines[node];
        let faults = Fault::ALL
            .into_iter()
            .filter(|fault| machine.facts.tainted[*fault as usize])
            .map(Fault::key);
        let taints = faults.chain(machine.fenced.then_some(OUT_OF_SERVICE)).map(|key| DatedTaint {
            taint: Taint::new(key, Effect::NoExecute),
            since: Time::MIN,
            swapped: None,
        });
        self.eviction.handle_taints(self.now, NodeKey(node), taints.collect());
        self.eviction.handle_timeout(self.now);
    }
}
