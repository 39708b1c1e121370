//! A loss played on a cluster that has none, as its own forecast says that it would go.

use nodeloss_forecast::{Event, Kind, forecast};
use nodeloss_index::{Configuration, Index};
use nodeloss_input::evidence::{Disruption, Evidence, PodDetail, Slice};
use nodeloss_input::stored::DELETION_BY_TAINT;
use nodeloss_model::{
    Action, Cluster, Effect, Lease, NODE_LEASES, Name, OUT_OF_SERVICE, Pod, PodId, Ready, Scenario,
    Span, Step, Taint, Text, Time, UNREACHABLE,
};

/// The node stops this long after the cluster's newest date.
const LEAD_IN: Span = Span::secs(3600);
/// By then someone has confirmed that the machine is off.
const FENCED: Span = Span::secs(420);

pub struct Demo {
    cluster: Cluster,
    node: Text,
    events: Vec<Event>,
    /// For each pod on the node that is replaced.
    replacements: Vec<Replacement>,
    heartbeat: Span,
    /// The node's last heartbeat.
    pub loss: Time,
    /// By then nothing more happens.
    pub end: Time,
}

struct Replacement {
    old: Name,
    new: Pod,
    created: Time,
    ready: Time,
}

impl Demo {
    pub fn new(
        cluster: Cluster,
        configuration: &Configuration,
        node: &str,
    ) -> Result<Self, nodeloss_forecast::Error> {
        let step = |at, action| Step { at: Time::ZERO + at, action, nodes: vec![node.into()] };
        let steps = vec![step(Span::ZERO, Action::Silence), step(FENCED, Action::OutOfService)];
        let scenario = Scenario { exact_heartbeats: true, steps, ..Scenario::default() };
        let events = forecast(&cluster, configuration, &scenario)?.events;
        let index = Index::new(&cluster, configuration);
        let loss = Time::secs(index.now.unwrap_or_default().0 / 60_000 * 60) + LEAD_IN;
        let last = events.iter().map(|event| event.latest).max().unwrap_or(0);
        let mut demo = Self {
            cluster: cluster.clone(),
            node: node.into(),
            events,
            replacements: Vec::new(),
            heartbeat: configuration.settings.heartbeat_interval,
            loss,
            end: loss + Span::secs(last + 10),
        };
        for pod in cluster.node_index(node).into_iter().flat_map(|id| &index.pods_on[id]) {
            let replacement = demo.replacement(&index, *pod);
            demo.replacements.extend(replacement);
        }
        Ok(demo)
    }

    /// Each second, from a little before the loss to the end.
    pub fn moments(&self) -> impl Iterator<Item = Time> + use<> {
        ((self.loss - Span::secs(10)).0..=self.end.0).step_by(1000).map(Time)
    }

    /// The cluster as it is then.
    pub fn at(&self, now: Time) -> (Cluster, Evidence) {
        let (mut cluster, mut evidence) = (self.cluster.clone(), Evidence::default());
        evidence.has_events = true;
        let past = |kind, object: &str| self.when(kind, object).filter(|at| *at <= now);
        for node in &mut cluster.nodes {
            let beat = now - Span((now - self.loss).0.rem_euclid(self.heartbeat.0));
            let renewed = Some(if node.name == self.node { beat.min(self.loss) } else { beat });
            let lease = Lease {
                reports: Vec::new(),
                fence_rules: None,
                holder: None,
                declaration: None,
                renewed,
                duration: Some(self.heartbeat * 4),
            };
            cluster.leases.insert(Name::new(NODE_LEASES, &node.name), lease);
            if let Some(at) = past(Kind::NodeUnknown, &node.name) {
                (node.ready, node.ready_changed) = (Some(Ready::Unknown), Some(at));
                node.taints.push((Taint::new(UNREACHABLE, Effect::NoSchedule), Some(at)));
                let tainted = past(Kind::NodeTainted, &node.name).map(|at| (UNREACHABLE, at));
                let fenced =
                    Some((OUT_OF_SERVICE, self.loss + FENCED)).filter(|(_, at)| *at <= now);
                let taints = tainted.into_iter().chain(fenced);
                node.taints
                    .extend(taints.map(|(key, at)| (Taint::new(key, Effect::NoExecute), Some(at))));
            }
        }
        cluster.pods.retain(|pod| past(Kind::PodGone, &pod.name.to_string()).is_none());
        for pod in &mut cluster.pods {
            let name = pod.name.to_string();
            if let Some(at) = past(Kind::PodNotReady, &name) {
                (pod.ready, pod.ready_changed) = (false, Some(at));
            }
            let deleted = past(Kind::PodEvicted, &name);
            let reason = DELETION_BY_TAINT.to_owned();
            let disruption = deleted
                .map(|at| Box::new(Disruption { reason, message: String::new(), at: Some(at) }));
            pod.terminating = deleted.is_some();
            evidence.pods.insert(
                pod.name.clone(),
                0,
                PodDetail { deleted, disruption, ..PodDetail::default() },
            );
        }
        for Replacement { old, new, created, ready } in
            self.replacements.iter().filter(|next| next.created <= now)
        {
            let (uid, is_ready) = (Some(format!("after {old}").into()), *ready <= now);
            let ready_changed = Some(if is_ready { *ready } else { *created });
            evidence.pods.insert(
                new.name.clone(),
                0,
                PodDetail { uid, created: Some(*created), ..PodDetail::default() },
            );
            cluster.pods.push(Pod {
                ready: is_ready,
                starting: !is_ready,
                ready_changed,
                ..new.clone()
            });
        }
        cluster.pods.sort_by(|a, b| a.name.cmp(&b.name));
        for (name, service) in &cluster.services {
            let selects = |pod: &&Pod| {
                service.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            };
            let pods = cluster
                .pods
                .iter()
                .filter(selects)
                .map(|pod| (pod.name.name.clone(), pod.ready && !pod.terminating));
            evidence.slices.insert(
                name.clone(),
                0,
                Slice { service: name.name.clone(), pods: pods.collect() },
            );
        }
        (cluster, evidence)
    }

    /// Everything happens at the end of its window.
    fn when(&self, kind: Kind, object: &str) -> Option<Time> {
        let found =
            self.events.iter().find(|event| event.kind == kind && event.object == object)?;
        Some(self.loss + Span::secs(found.latest))
    }

    fn replacement(&self, index: &Index<'_>, id: PodId) -> Option<Replacement> {
        let (old, workload, keeps_name) =
            (index.pod(id), index.workload(id), index.replaces(id).waits_until_gone());
        let ready = self.when(Kind::ReplacementReady, &workload.title)?;
        let created = self.when(
            if keeps_name { Kind::PodGone } else { Kind::PodEvicted },
            &old.name.to_string(),
        )?;
        let is_taken = |node: &Text| {
            let siblings = workload.pods.iter().map(|pod| index.pod(*pod));
            let newer =
                self.replacements.iter().map(|next| &next.new).filter(|pod| pod.owner == old.owner);
            siblings.chain(newer).any(|pod| pod.node.as_ref() == Some(node))
        };
        let node =
            index.cluster.nodes.iter().map(|node| &node.name).find(|name| !is_taken(name))?;
        let (stem, suffix) = old.name.name.rsplit_once('-')?;
        let name = format!(
            "{stem}-{}",
            if keeps_name { suffix.to_owned() } else { suffix.chars().rev().collect() }
        );
        let new = Pod {
            name: old.name.sibling(&name.into()),
            node: Some(node.clone()),
            bound_at: Some(created),
            startup: None,
            ..old.clone()
        };
        Some(Replacement { old: old.name.clone(), new, created, ready: ready.max(created) })
    }
}
