//! A cluster at one moment, and how each of its nodes is doing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use nodeloss_engine::heartbeat;
use nodeloss_index::{Configuration, Heartbeat, Index, dump_time};
use nodeloss_input::evidence::{Event, Evidence, PodDetail, Reason};
use nodeloss_model::{
    Cluster, Effect, Labels, Lease, NODE_LEASES, Name, Node, NodeId, PodId, Ready, Service, Span,
    Text, Time, ZONE_LABELS, Zone, count, listed,
};

use crate::history::Startups;
use crate::rules::Delays;
use crate::{Stamp, about};

/// An API server renews its own Lease every 10 s, so a clock further from that than this is wrong.
const CLOCK_TOLERANCE: Span = Span::secs(12);

/// Where "now" comes from.
#[derive(Debug, Clone, Copy)]
pub enum Present {
    Given(Time),
    /// This machine's clock, as a live cluster was read.
    Clock(Time),
    /// The newest heartbeat or event.
    Dump,
}

pub struct Observation<'a> {
    pub index: Index<'a>,
    pub(crate) configuration: &'a Configuration,
    pub(crate) evidence: &'a Evidence,
    pub now: Time,
    pub(crate) is_live: bool,
    pub(crate) delays: Delays,
    /// Each zone's name, in order.
    pub(crate) zones: Vec<String>,
    /// By node.
    pub(crate) statuses: Vec<NodeStatus>,
    /// The Services whose EndpointSlices list each pod on a troubled node, and whether as ready.
    pub(crate) listings: BTreeMap<PodId, Vec<(Text, bool)>>,
    /// By workload.
    pub(crate) startups: Vec<OnceLock<Startups>>,
    /// The nodes that an Event shows to have been deleted.
    pub(crate) removed_nodes: BTreeSet<&'a str>,
    clock_note: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct NodeStatus {
    pub zone: usize,
    /// Its last heartbeat. Known only if it has a Lease.
    pub heard: Option<Time>,
    /// It has missed two heartbeats.
    pub is_silent: bool,
    /// Its Ready condition is False or Unknown.
    pub is_down: bool,
    /// It has a NoExecute taint, whoever set it.
    pub is_tainted: bool,
}

impl NodeStatus {
    pub fn is_lost(&self) -> bool {
        self.is_silent || self.is_down
    }

    pub fn is_healthy(&self) -> bool {
        !self.is_lost() && !self.is_tainted
    }
}

impl<'a> Observation<'a> {
    pub fn new(
        cluster: &'a Cluster,
        evidence: &'a Evidence,
        configuration: &'a Configuration,
        present: Present,
    ) -> Self {
        let mut index = Index::new(cluster, configuration);
        let (now, clock_note) = find_now(cluster, present);
        index.now = now;
        let removals =
            evidence.events.values().filter(|event| event.reason == Reason::RemovingNode);
        let mut observation = Self {
            startups: vec![OnceLock::new(); index.workloads().len()],
            removed_nodes: removals.map(|event| &*event.object.name).collect(),
            index,
            configuration,
            evidence,
            now: now.unwrap_or_default(),
            is_live: matches!(present, Present::Clock(_)),
            delays: Delays::new(&configuration.settings),
            zones: Vec::new(),
            statuses: Vec::new(),
            listings: BTreeMap::new(),
            clock_note,
        };
        observation.find_statuses();
        observation.find_listings();
        observation
    }

    pub(crate) fn detail(&self, pod: PodId) -> &'a PodDetail {
        static NONE: std::sync::LazyLock<PodDetail> = std::sync::LazyLock::new(PodDetail::default);
        self.evidence.pods.get(&self.index.pod(pod).name).unwrap_or(&NONE)
    }

    /// A pod that is made with a `nodeName` never meets the scheduler, which would date that.
    pub(crate) fn bound(&self, id: PodId) -> Option<Time> {
        let pod = self.index.pod(id);
        pod.bound_at.or(self.detail(id).created).filter(|_| pod.node.is_some())
    }

    pub(crate) fn find_pod(&self, name: &Name) -> Option<PodId> {
        self.index.cluster.pods.binary_search_by(|pod| pod.name.cmp(name)).ok().map(PodId::new)
    }

    pub(crate) fn events(&self, reason: Reason) -> impl Iterator<Item = &'a Event> + use<'a> {
        self.evidence.events.values().filter(move |event| event.reason == reason)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (NodeId, &'a Node, &NodeStatus)> {
        let all = self.index.node_ids().zip(self.index.cluster.nodes.iter().zip(&self.statuses));
        all.map(|(id, (node, status))| (id, node, status))
    }

    pub(crate) fn is_on_lost_node(&self, pod: PodId) -> bool {
        self.index.node_of(pod).is_some_and(|node| self.statuses[node].is_lost())
    }

    /// As a forecast counts it: Ready, not being deleted, and on a node that is heard from.
    pub(crate) fn serves(&self, id: PodId) -> bool {
        let is_heard = |node: NodeId| {
            !self.statuses[node].is_silent && self.index.node(node).ready != Some(Ready::Unknown)
        };
        let pod = self.index.pod(id);
        let is_up = self.index.node_of(id).map_or_else(
            || {
                !self.is_live
                    && pod.node.as_deref().is_some_and(|it| !self.removed_nodes.contains(it))
            },
            is_heard,
        );
        pod.ready && !pod.terminating && is_up
    }

    /// The Services that select it.
    pub(crate) fn services_of(
        &self,
        id: PodId,
    ) -> impl Iterator<Item = (&'a Name, &'a Service)> + use<'a> {
        let pod = self.index.pod(id);
        self.services_for(&pod.name, &pod.labels)
    }

    /// Those that select a pod with these labels, in the namespace of `object`.
    pub(crate) fn services_for(
        &self,
        object: &'a Name,
        labels: &'a Labels,
    ) -> impl Iterator<Item = (&'a Name, &'a Service)> + use<'a> {
        let all = self.index.cluster.services.range(object.sibling(&Text::default())..);
        let beside = all.take_while(move |(name, _)| name.namespace == object.namespace);
        beside.filter(move |(_, service)| {
            service.selector.as_ref().is_some_and(|it| it.matches(labels))
        })
    }

    /// The zones that have several nodes, all of them lost.
    pub(crate) fn lost_zones(&self) -> Vec<&'a Text> {
        let mut zones: BTreeMap<&Text, Vec<bool>> = BTreeMap::new();
        for (_, node, status) in self.nodes() {
            if let Some(zone) = node.first_label(&ZONE_LABELS) {
                zones.entry(zone).or_default().push(status.is_lost());
            }
        }
        zones.retain(|_, lost| lost.len() > 1 && !lost.contains(&false));
        zones.into_keys().collect()
    }

    /// A copy for a forecast, which takes its zero and each node's silence from the Leases.
    pub(crate) fn cluster_now(&self) -> Cluster {
        let mut cluster = self.index.cluster.clone();
        let Some(now) = self.index.now else { return cluster };
        for (_, node, status) in self.nodes() {
            if let Some(lease) = cluster.leases.get_mut(&Name::new(NODE_LEASES, &node.name)) {
                lease.renewed = status.heard.filter(|_| status.is_silent).or(Some(now));
            }
        }
        let (holder, declaration, fence_rules, reports, duration) = Default::default();
        let lease =
            Lease { holder, declaration, fence_rules, reports, duration, renewed: Some(now) };
        cluster.leases.retain(|name, _| !is_api_servers(name));
        cluster.leases.insert(Name::new("kube-system", "apiserver-now"), lease);
        cluster
    }

    /// `04:16:53 (2m30s ago)`.
    pub(crate) fn when(&self, time: Time) -> String {
        let shown = Stamp(time).near(self.now);
        match time > self.now {
            true => format!("{shown} (in {})", about(time - self.now)),
            false => format!("{shown} ({} ago)", about(self.now - time)),
        }
    }

    pub(crate) fn missing(&self, what: &str, resource: &str) -> String {
        match self.index.cluster.forbidden.contains(resource) {
            true => format!("Not allowed to list {what}"),
            false => format!("There are no {what}"),
        }
    }

    /// What is missing from the evidence, other than Events, and what follows from that.
    pub(crate) fn notes(&self) -> Vec<String> {
        let cluster = self.index.cluster;
        let mut notes = Vec::from_iter(self.clock_note.clone());
        match self.statuses.iter().filter(|status| status.heard.is_none()).count() {
            0 => {}
            all if all == self.statuses.len() => notes.push(format!(
                "{}: last heartbeats are unknown, and a dead node that is still Ready is not \
                 detected.",
                self.missing("node Leases", "leases")
            )),
            some => notes.push(format!(
                "There is no Lease for {}, so the last heartbeat is unknown.",
                count(some, "node")
            )),
        }
        if cluster.pods.is_empty() && self.statuses.iter().any(|status| !status.is_healthy()) {
            notes.push(format!("{}, so only nodes are analysed.", self.missing("pods", "pods")));
        }
        if let [first, rest @ ..] = &self.evidence.unreadable[..] {
            notes.push(format!(
                "Left out {} that could not be read, such as {first}.",
                count(rest.len() + 1, "object")
            ));
        }
        if self.statuses.iter().any(|status| !status.is_healthy()) {
            let named = ["leases", "pods", "events"];
            let others = cluster.forbidden.iter().filter(|it| !named.contains(&it.as_str()));
            let others = listed(others, usize::MAX);
            notes.extend((!others.is_empty()).then(|| format!("Not allowed to list {others}.")));
        }
        notes.extend(cluster.why_unavailable());
        notes.extend(self.configuration.notes.iter().cloned());
        notes
    }

    fn find_statuses(&mut self) {
        let (index, cluster) = (&self.index, self.index.cluster);
        let mut zones: Vec<Zone> = cluster.nodes.iter().map(Node::zone).collect();
        zones.sort();
        zones.dedup();
        let leases = Text::from(NODE_LEASES);
        let version = |node: &Node| {
            let name = Name { namespace: leases.clone(), name: node.name.clone() };
            self.evidence.leases.version(&name)
        };
        let renewed = |node: &Node| cluster.node_lease(node)?.renewed;
        // A Lease that was written after a fresh one is fresh too, whatever its node's clock says.
        let is_fresh = |(id, node): &(NodeId, &Node)| {
            Heartbeat::of(index, *id) == Heartbeat::Lately
                && renewed(node).is_some_and(|at| at <= self.now + CLOCK_TOLERANCE)
        };
        let fresh = self.index.node_ids().zip(&cluster.nodes).filter(is_fresh);
        let oldest_fresh = fresh.map(|(_, node)| (version(node), renewed(node))).min();
        let status = |(id, node): (NodeId, &Node)| {
            let mut heard =
                renewed(node).map(|at| node.status_posted.map_or(at, |posted| posted.max(at)));
            let mut is_silent = Heartbeat::of(index, id) != Heartbeat::Lately;
            if let Some((since, at)) = oldest_fresh.filter(|(since, _)| *since > 0)
                && version(node) > since
                && heard.is_some_and(|heard| at > Some(heard + CLOCK_TOLERANCE))
            {
                (heard, is_silent) = (at, false);
            }
            // Either channel alone keeps a node alive.
            let posted = node.status_posted.filter(|_| node.ready != Some(Ready::Unknown));
            is_silent &= posted.is_none_or(|at| {
                heartbeat::is_silent(self.now, at, index.settings.heartbeat_interval)
            });
            NodeStatus {
                zone: zones.binary_search(&node.zone()).unwrap_or(0),
                heard,
                is_silent,
                is_down: node.ready.is_some_and(|ready| ready != Ready::True),
                is_tainted: node.taints.iter().any(|(taint, _)| taint.effect == Effect::NoExecute),
            }
        };
        self.statuses = self.index.node_ids().zip(&cluster.nodes).map(status).collect();
        let mut namesakes: BTreeMap<&str, usize> = BTreeMap::new();
        zones.iter().for_each(|zone| *namesakes.entry(&zone.name).or_default() += 1);
        let name = |zone: &Zone| match namesakes[&*zone.name] {
            2.. if !zone.name.is_empty() => format!("{}/{zone}", zone.region),
            _ => zone.to_string(),
        };
        self.zones = zones.iter().map(name).collect();
    }

    fn find_listings(&mut self) {
        if self.statuses.iter().all(NodeStatus::is_healthy) {
            return;
        }
        for (name, slice) in self.evidence.slices.iter() {
            for (pod, ready) in &slice.pods {
                if let Some(pod) = self.find_pod(&name.sibling(pod))
                    && self.index.node_of(pod).is_some_and(|node| !self.statuses[node].is_healthy())
                {
                    self.listings.entry(pod).or_default().push((slice.service.clone(), *ready));
                }
            }
        }
    }
}

fn is_api_servers(lease: &Name) -> bool {
    &*lease.namespace == "kube-system" && lease.name.starts_with("apiserver-")
}

/// And a note, if there is reason to doubt it.
fn find_now(cluster: &Cluster, present: Present) -> (Option<Time>, Option<String>) {
    let of_servers = cluster.leases.iter().filter(|(name, _)| is_api_servers(name));
    let server = of_servers.filter_map(|(_, lease)| lease.renewed).max();
    // With every node silent, the newest Lease is older than what the controller has done since.
    let controller_times = cluster.nodes.iter().flat_map(|node| {
        let detection = node.ready_changed.filter(|_| node.ready == Some(Ready::Unknown));
        node.taints.iter().map(|(_, added)| *added).chain([detection])
    });
    let written = controller_times.chain([cluster.newest_event]).flatten().max();
    let written = written.filter(|at| server.is_none_or(|server| *at <= server + CLOCK_TOLERANCE));
    let shown = dump_time(cluster).max(written);
    match (present, shown) {
        (Present::Dump, _) => (shown, None),
        (Present::Given(now), Some(shown)) if (now - shown).max(shown - now) > Span::secs(60) => {
            let (shown, now) = (Stamp(shown).dated(), Some(now));
            (
                now,
                Some(format!(
                    "The input is from {shown}, and is treated as if nothing changed between \
                     then and --at."
                )),
            )
        }
        (Present::Clock(now), Some(shown))
            if server.is_some() && (now - shown).max(shown - now) > CLOCK_TOLERANCE =>
        {
            let note =
                "This machine's clock differs from the API server's, so the cluster's is used.";
            (Some(shown), Some(note.to_owned()))
        }
        (Present::Given(now) | Present::Clock(now), _) => (Some(now), None),
    }
}
