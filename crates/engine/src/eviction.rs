//! Deletes pods from tainted nodes (`pkg/controller/tainteviction/taint_eviction.go`).

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use nodeloss_model::{Taint, Time, Toleration};
use rustc_hash::FxHashMap;

use crate::{NodeKey, PodKey, Stay, stay};

/// A pod to delete, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Deletion {
    pub pod: PodKey,
    pub taint: Taint,
    /// The position of the toleration that ran out, if any matched.
    pub toleration: Option<usize>,
}

/// Timers live here alone, so a restart, which is a new `Eviction`, starts every countdown again.
#[derive(Debug, Default)]
pub struct Eviction {
    taints: FxHashMap<NodeKey, Vec<Taint>>,
    pods: FxHashMap<PodKey, Tenant>,
    by_node: BTreeSet<(NodeKey, PodKey)>,
    timers: BTreeSet<(Time, PodKey)>,
    actions: VecDeque<Deletion>,
}

#[derive(Debug)]
struct Tenant {
    node: NodeKey,
    tolerations: Arc<[Toleration]>,
    countdown: Option<(Time, Deletion)>,
}

impl Eviction {
    /// A node's taints, whoever set them. Countdowns start now, not at `timeAdded`.
    pub fn handle_taints(&mut self, now: Time, node: NodeKey, taints: Vec<Taint>) {
        if self.taints.get(&node) == Some(&taints) {
            return;
        }
        self.taints.insert(node, taints);
        let on_node = self.by_node.range((node, PodKey(0))..=(node, PodKey(usize::MAX)));
        for pod in on_node.map(|(_, pod)| *pod).collect::<Vec<_>>() {
            self.judge(now, pod);
        }
    }

    /// Running timers outlive the Node.
    pub fn handle_node_deleted(&mut self, node: NodeKey) {
        self.taints.remove(&node);
    }

    /// A pod that is new on its node, or whose tolerations were edited.
    pub fn handle_pod(
        &mut self,
        now: Time,
        pod: PodKey,
        node: NodeKey,
        tolerations: Arc<[Toleration]>,
    ) {
        match self.pods.get_mut(&pod) {
            Some(known) if known.tolerations == tolerations => return,
            Some(known) => known.tolerations = tolerations,
            None => {
                self.pods.insert(pod, Tenant { node, tolerations, countdown: None });
                self.by_node.insert((node, pod));
            }
        }
        self.judge(now, pod);
    }

    pub fn handle_pod_gone(&mut self, pod: PodKey) {
        self.stop_countdown(pod);
        if let Some(tenant) = self.pods.remove(&pod) {
            self.by_node.remove(&(tenant.node, pod));
        }
    }

    pub fn handle_timeout(&mut self, now: Time) {
        while let Some(&(_, pod)) = self.timers.first().filter(|(deadline, _)| *deadline <= now) {
            let deletion = self.stop_countdown(pod);
            self.actions.extend(deletion);
        }
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.timers.first().map(|(deadline, _)| *deadline)
    }

    pub fn poll_action(&mut self) -> Option<Deletion> {
        self.actions.pop_front()
    }

    fn judge(&mut self, now: Time, pod: PodKey) {
        let Some(tenant) = self.pods.get_mut(&pod) else { return };
        let Some(taints) = self.taints.get(&tenant.node) else { return };
        match stay(&tenant.tolerations, taints) {
            Stay::Forever => {
                self.stop_countdown(pod);
            }
            Stay::Untolerated(taint) => {
                self.stop_countdown(pod);
                self.actions.push_back(Deletion { pod, taint, toleration: None });
            }
            // A running timer is never moved, be the new stay longer or shorter.
            Stay::For { .. } if tenant.countdown.is_some() => {}
            Stay::For { span, taint, toleration } => {
                let deletion = Deletion { pod, taint, toleration: Some(toleration) };
                tenant.countdown = Some((now + span, deletion));
                self.timers.insert((now + span, pod));
            }
        }
    }

    fn stop_countdown(&mut self, pod: PodKey) -> Option<Deletion> {
        let (deadline, deletion) = self.pods.get_mut(&pod)?.countdown.take()?;
        self.timers.remove(&(deadline, pod));
        Some(deletion)
    }
}
