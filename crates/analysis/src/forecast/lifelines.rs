//! What a recovery itself depends on: the control plane, cluster DNS and admission webhooks.

use std::collections::BTreeSet;

use nodeloss_engine::control_plane::{self, api_hosts, etcd_hosts, quorum};
use nodeloss_model::{Action, Name, Ready, Step, Time, Webhook};

use super::report::{KnockOn, Lifeline};
use super::world::World;
use crate::index::{Index, NodeId, PodId};
use crate::workloads::Policy;
use crate::{count, listed};

const NAMES_SHOWN: usize = 3;
const DNS_SERVICES: [(&str, &str); 3] = [
    ("kube-system", "kube-dns"),
    ("kube-system", "rke2-coredns-rke2-coredns"),
    ("openshift-dns", "dns-default"),
];

pub(super) struct Lifelines<'a> {
    index: &'a Index<'a>,
    hosts: Vec<Hosts>,
    dns: Vec<PodId>,
    pub gates: Vec<Gate<'a>>,
}

/// The nodes that run one part of the control plane.
struct Hosts {
    part: Lifeline,
    nodes: Vec<NodeId>,
    /// Its own pods say so. A node's role only suggests it.
    are_known: bool,
}

/// A webhook that refuses new pods while it has no backend.
pub(super) struct Gate<'a> {
    pub webhook: &'a Webhook,
    pub backends: Vec<PodId>,
    /// It would refuse its own backends' replacements.
    pub locks_itself: bool,
}

impl Hosts {
    fn needs(&self) -> usize {
        if self.part == Lifeline::EtcdQuorum { quorum(self.nodes.len()) } else { 1 }
    }

    /// A node that is only NotReady still runs its static pods.
    fn left(&self, index: &Index<'_>, stopped: &BTreeSet<NodeId>) -> usize {
        let is_up = |node: &&NodeId| {
            !stopped.contains(node) && index.node(**node).ready != Some(Ready::Unknown)
        };
        self.nodes.iter().filter(is_up).count()
    }

    fn fail_without(&self, index: &Index<'_>, stopped: &BTreeSet<NodeId>) -> bool {
        // An API that answered for the dump had what it needs, whatever its nodes' conditions say.
        self.nodes.iter().any(|node| stopped.contains(node))
            && self.left(index, stopped) < self.needs()
            && self.left(index, &BTreeSet::new()) >= self.needs()
    }
}

impl<'a> Lifelines<'a> {
    pub fn new(index: &'a Index<'a>) -> Self {
        let cluster = index.cluster;
        let backends = |service: &Name| {
            let selector = cluster.services.get(service)?.selector.as_ref()?;
            let mut pods = index.select(&service.namespace, selector);
            pods.retain(|pod| !index.pod(*pod).terminating);
            Some(pods).filter(|pods| !pods.is_empty())
        };
        let gate = |webhook: &'a Webhook| {
            let mut gate =
                Gate { webhook, backends: backends(&webhook.service)?, locks_itself: false };
            gate.locks_itself =
                !webhook.is_conditional && gate.backends.iter().all(|pod| gate.covers(index, *pod));
            Some(gate)
        };
        let by_label = || {
            let is_dns = |pod: &PodId| {
                let label = index.pod(*pod).labels.get("k8s-app");
                label.is_some_and(|app| ["kube-dns", "coredns"].contains(&&**app))
            };
            index.pods_in("kube-system").filter(is_dns).collect()
        };
        let dns =
            DNS_SERVICES.iter().find_map(|(namespace, name)| backends(&Name::new(namespace, name)));
        let mut dns = dns.unwrap_or_else(by_label);
        dns.retain(|pod| index.pod(*pod).ready && !index.pod(*pod).terminating);
        Self {
            index,
            hosts: hosts(index),
            dns,
            gates: cluster.webhooks.values().flatten().filter_map(gate).collect(),
        }
    }

    /// After each of these steps, the nodes that have stopped.
    fn stopped(&self, steps: &[Step]) -> Vec<(Time, BTreeSet<NodeId>)> {
        let is_host = |node: &NodeId| self.hosts.iter().any(|hosts| hosts.nodes.contains(node));
        let mut stopped = BTreeSet::new();
        let mut after = |steps: &[Step]| {
            for step in steps {
                let nodes =
                    step.nodes.iter().filter_map(|name| self.index.cluster.node_index(name));
                match step.action {
                    Action::Silence | Action::Terminate => stopped.extend(nodes.filter(is_host)),
                    Action::Recover | Action::NotReady => {
                        nodes.for_each(|node| _ = stopped.remove(&node))
                    }
                    _ => {}
                }
            }
            (steps[0].at, stopped.clone())
        };
        let steps = if self.hosts.is_empty() { &[] } else { steps };
        steps.chunk_by(|a, b| a.at == b.at).map(&mut after).collect()
    }

    /// When the control plane is sure to fail (`true`), and when it returns.
    pub fn blackouts(&self, steps: &[Step]) -> Vec<(Time, bool)> {
        let mut changes: Vec<(Time, bool)> = Vec::new();
        for (at, stopped) in self.stopped(steps) {
            let is_out = self
                .hosts
                .iter()
                .any(|own| own.are_known && own.fail_without(self.index, &stopped));
            if is_out != changes.last().is_some_and(|(_, was_out)| *was_out) {
                changes.push((at, is_out));
            }
        }
        changes
    }

    /// Whether the steps stop a node of the control plane.
    pub fn touch_control_plane(&self, steps: &[Step]) -> bool {
        self.stopped(steps).iter().any(|(_, stopped)| !stopped.is_empty())
    }

    pub fn knock_on(&self, world: &World<'_>, steps: &[Step]) -> Vec<KnockOn> {
        let (index, stopped) = (self.index, self.stopped(steps));
        let control_plane = self.hosts.iter().filter_map(|hosts| {
            let (_, stopped) =
                stopped.iter().find(|(_, stopped)| hosts.fail_without(index, stopped))?;
            let what = match hosts.part {
                Lifeline::EtcdQuorum => {
                    let (left, all) =
                        (hosts.left(index, stopped), count(hosts.nodes.len(), "member"));
                    format!("etcd's quorum ({left} of {all} left)")
                }
                _ => "every API server".to_owned(),
            };
            let detail = match hosts.are_known {
                true => format!("It takes {what}, so nothing fails over at all."),
                false => format!(
                    "By the nodes' roles it may take {what}; then nothing fails over at all."
                ),
            };
            Some(KnockOn { kind: hosts.part, certain: hosts.are_known, detail })
        });
        let takes_dns = !self.dns.is_empty() && self.dns.iter().all(|pod| world.is_exposed(*pod));
        let dns = takes_dns.then(|| KnockOn {
            kind: Lifeline::Dns,
            certain: true,
            detail: format!(
                "It takes all of cluster DNS ({}). Until that is back, Service names do not resolve, in any workload.",
                self.owners(&self.dns)
            ),
        });
        let webhooks = world.closed_gates.iter().map(|gate| &self.gates[*gate]).map(|gate| KnockOn {
            kind: Lifeline::Webhook,
            certain: !gate.webhook.is_conditional,
            detail: format!(
                "It leaves the fail-closed webhook {} no backend ({}), and replacements need it.{}",
                gate.webhook.name,
                self.owners(&gate.backends),
                if gate.locks_itself { " It covers its own pods, so it cannot come back unaided." } else { "" }
            ),
        });
        control_plane.chain(dns).chain(webhooks).collect()
    }

    fn owners(&self, pods: &[PodId]) -> String {
        let titles: BTreeSet<&str> =
            pods.iter().map(|pod| &*self.index.workload(*pod).title).collect();
        listed(titles, NAMES_SHOWN)
    }
}

impl Gate<'_> {
    /// Whether a copy of the pod has to pass it.
    pub fn covers(&self, index: &Index<'_>, id: PodId) -> bool {
        let pod = index.pod(id);
        !matches!(index.policy(id), Policy::Static | Policy::Bare)
            && self.webhook.object_selector.matches(&pod.labels)
            && self
                .webhook
                .namespace_selector
                .matches(&index.cluster.namespace_labels(&pod.name.namespace))
    }
}

fn hosts(index: &Index<'_>) -> Vec<Hosts> {
    let (cluster, provider) = (index.cluster, index.settings.provider);
    let surest = |part, readings: &[control_plane::Hosts]| {
        let found = readings.iter().find(|hosts| !hosts.nodes.is_empty())?;
        Some(Hosts { part, nodes: found.nodes.clone(), are_known: found.are_known })
    };
    let api = surest(Lifeline::ApiServer, &api_hosts(cluster, provider));
    api.into_iter().chain(surest(Lifeline::EtcdQuorum, &etcd_hosts(cluster, provider))).collect()
}
