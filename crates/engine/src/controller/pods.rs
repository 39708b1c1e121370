//! Marks and deletes pods.

use std::collections::BTreeSet;

use nodeloss_model::{Ready, Rules, Span, Time};

use super::{Controller, Job, PodView, Subject};
use crate::{Deletion, Fault, NodeKey, PodKey};

/// A deletion follows a read of its Node within this time, so a stale watch deletes nothing.
const VERIFIED_FOR: Span = Span::secs(2);

pub(super) struct PodEntry {
    pub view: PodView,
    bound: Time,
}

pub(super) fn on(
    by_node: &BTreeSet<(NodeKey, PodKey)>,
    node: NodeKey,
) -> impl Iterator<Item = PodKey> {
    by_node.range((node, PodKey(0))..=(node, PodKey(usize::MAX))).map(|(_, pod)| *pod)
}

impl Controller<'_> {
    pub fn pod(&self, pod: PodKey) -> Option<&PodView> {
        self.pods.get(&pod).map(|entry| &entry.view)
    }

    /// `witnessed` is whether a watch showed it being bound, as opposed to a list finding it so.
    pub fn handle_pod(&mut self, now: Time, pod: PodKey, view: PodView, witnessed: bool) {
        // A kubelet may have written the condition, by a clock that is wrong.
        let stored =
            view.scheduled.filter(|at| *at <= now).map_or(view.created, |at| at.max(view.created));
        let bound = self
            .pods
            .get(&pod)
            .map_or(Self::dated(now, Some(stored), witnessed), |entry| entry.bound);
        self.pods_by_node.insert((view.node, pod));
        let workload = view.workload;
        if let Some(before) = self.pods.insert(pod, Box::new(PodEntry { view, bound })) {
            self.pods_by_workload.remove(&(before.view.workload, pod));
        }
        self.pods_by_workload.insert((workload, pod));
        self.introduce_pod(now, pod);
    }

    pub fn handle_pod_gone(&mut self, pod: PodKey) {
        if let Some(entry) = self.pods.remove(&pod) {
            self.pods_by_node.remove(&(entry.view.node, pod));
            self.pods_by_workload.remove(&(entry.view.workload, pod));
        }
        if let Some(duty) = &mut self.duty {
            duty.eviction.handle_pod_gone(pod);
            duty.marks.remove(&pod);
        }
    }

    /// Whether anything still refers to this key.
    pub fn knows_of(&self, node: NodeKey) -> bool {
        self.nodes.contains_key(&node)
            || self.leases.contains_key(&node)
            || on(&self.pods_by_node, node).next().is_some()
    }

    /// The pods whose time has run out by nodeloss's rules, and that are not being deleted.
    pub fn overdue(&self, now: Time) -> Vec<PodKey> {
        let Some(duty) = &self.duty else { return Vec::new() };
        self.nodes.keys().flat_map(|node| duty.eviction.overdue(now, *node)).collect()
    }

    pub(super) fn introduce_pod(&mut self, now: Time, pod: PodKey) {
        let (Some(duty), Some(PodEntry { view, bound })) =
            (&mut self.duty, self.pods.get(&pod).map(Box::as_ref))
        else {
            return;
        };
        if view.terminating {
            duty.eviction.handle_pod_gone(pod);
        } else {
            duty.eviction.handle_pod(now, pod, view.node, *bound, view.tolerations.clone());
        }
        if !view.ready {
            duty.marks.remove(&pod);
        } else if duty.lifecycle.is_presumed_lost(view.node) {
            duty.readiness.undecided.insert(pod);
        }
        duty.work_queue.look_at(Subject::Pod(pod));
    }

    pub(super) fn look_at_pods(&mut self, node: NodeKey) {
        let is_back =
            self.node(node).is_some_and(|view| view.conditions.ready == Some(Ready::True));
        let Some(duty) = &mut self.duty else { return };
        for pod in on(&self.pods_by_node, node) {
            if is_back && !duty.unwritten.contains(&node) {
                duty.marks.remove(&pod);
            }
            if duty.lifecycle.is_presumed_lost(node) {
                duty.readiness.undecided.insert(pod);
            }
            duty.work_queue.look_at(Subject::Pod(pod));
        }
    }

    pub(super) fn pod_job(&self, now: Time, pod: PodKey) -> Option<Job> {
        let (view, duty) = (self.pod(pod)?, self.duty.as_ref()?);
        let (node, seen) = (view.node, self.node(view.node));
        let is_unknown = seen.is_some_and(|seen| seen.conditions.ready == Some(Ready::Unknown));
        let is_silent =
            self.settings.rules == Rules::Upstream || duty.lifecycle.is_presumed_lost(node);
        if view.ready && is_unknown && is_silent && duty.marks.contains(&pod) {
            return Some(Job::MarkNotReady { pod });
        }
        let (deadline, deletion) =
            duty.eviction.countdown(pod).filter(|(deadline, _)| *deadline <= now)?;
        if self.is_taint_leaving(node, deletion) || !self.settings.controllers.taint_eviction() {
            return None;
        }
        if seen.is_some() && duty.verified.get(&node).is_none_or(|at| now - *at > VERIFIED_FOR) {
            return Some(Job::ReadNode { node });
        }
        Some(if view.condemned {
            Job::Delete { pod, deadline: *deadline }
        } else {
            Job::Condemn { pod }
        })
    }

    /// The node is Ready, or its taint is about to come off for another reason.
    fn is_taint_leaving(&self, node: NodeKey, deletion: &Deletion) -> bool {
        let decided = self.duty.as_ref().and_then(|duty| duty.lifecycle.facts(node));
        let is_clear = decided
            .is_some_and(|facts| facts.ready == Some(Ready::True) || facts.tainted == [false; 2]);
        is_clear && Fault::from_key(&deletion.taint.key).is_some()
    }
}
