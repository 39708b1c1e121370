//! Deletes pods from tainted nodes (`pkg/controller/tainteviction/taint_eviction.go`).

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use nodeloss_model::{Effect, Rules, Taint, Time, Toleration};
use rustc_hash::FxHashMap;

use crate::{Fault, NodeKey, PodKey, Stay, stay};

/// An eviction reads the pod, adds a condition, and deletes it, one after another.
pub const REQUESTS_PER_EVICTION: usize = 3;

/// A pod to delete, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Deletion {
    pub pod: PodKey,
    pub taint: Taint,
    /// The position of the toleration that ran out, if any matched.
    pub toleration: Option<usize>,
}

/// Upstream's rules read neither time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DatedTaint {
    pub taint: Taint,
    /// When it was added, or the taint that it replaced in a swap.
    pub since: Time,
    /// When it replaced that taint.
    pub swapped: Option<Time>,
}

impl DatedTaint {
    /// A taint that replaced no other.
    pub fn new(taint: &Taint, since: Time) -> Self {
        Self { taint: taint.clone(), since, swapped: None }
    }

    /// The taint that takes this one's place `at` that time. It keeps this one's date.
    pub fn swapped_for(&self, taint: &Taint, at: Time) -> Self {
        Self { taint: taint.clone(), since: self.since, swapped: Some(at) }
    }

    /// When a fault's NoExecute taint was swapped in, as a node's `taints` show it. Under
    /// nodeloss's rules a swap keeps `timeAdded`, so only a later NoSchedule twin dates it.
    pub fn swap_time(taints: &[(Taint, Option<Time>)], fault: Fault, added: Time) -> Option<Time> {
        let is_twin =
            |taint: &Taint| &*taint.key == fault.key() && taint.effect == Effect::NoSchedule;
        taints.iter().find(|(taint, _)| is_twin(taint))?.1.filter(|twin| *twin > added)
    }

    /// A taint that a node has `now`, given those that it had just before. One that takes the place
    /// of the other fault's taint keeps that one's date.
    pub fn after(taint: &Taint, before: &[Self], now: Time) -> Self {
        let is_fault = |taint: &Taint| Fault::from_key(&taint.key).is_some();
        let replaced = before.iter().find(|old| is_fault(&old.taint) && is_fault(taint));
        before.iter().find(|old| old.taint == *taint).cloned().unwrap_or_else(|| {
            replaced.map_or_else(|| Self::new(taint, now), |old| old.swapped_for(taint, now))
        })
    }
}

/// Which deletions wait on a node, under nodeloss's rules. Countdowns go on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Pause {
    #[default]
    None,
    /// Those for `not-ready` and `unreachable`.
    Faults,
    All,
}

/// Under upstream's rules timers live here alone, so a restart, which is a new `Eviction`, starts
/// every countdown again. Under nodeloss's, a deadline follows from the facts.
#[derive(Debug)]
pub struct Eviction {
    rules: Rules,
    taints: FxHashMap<NodeKey, Vec<DatedTaint>>,
    pauses: FxHashMap<NodeKey, Pause>,
    pods: FxHashMap<PodKey, TrackedPod>,
    by_node: BTreeSet<(NodeKey, PodKey)>,
    timers: BTreeSet<(Time, PodKey)>,
    actions: VecDeque<Deletion>,
}

#[derive(Debug)]
struct TrackedPod {
    node: NodeKey,
    bound: Time,
    tolerations: Arc<[Toleration]>,
    /// It stays after its timer has fired, for as long as the deletion is right.
    countdown: Option<Box<(Time, Deletion)>>,
}

impl Eviction {
    pub fn new(rules: Rules) -> Self {
        let (taints, pauses, pods, by_node, timers, actions) = Default::default();
        Self { rules, taints, pauses, pods, by_node, timers, actions }
    }

    /// A node's taints, whoever set them.
    pub fn handle_taints(&mut self, now: Time, node: NodeKey, taints: Vec<DatedTaint>) {
        if self.taints.get(&node) != Some(&taints) {
            self.taints.insert(node, taints);
            self.judge_all(now, node);
        }
    }

    /// Upstream's running timers outlive the Node.
    pub fn handle_node_deleted(&mut self, now: Time, node: NodeKey) {
        if self.rules == Rules::Nodeloss {
            self.handle_taints(now, node, Vec::new());
        }
        self.taints.remove(&node);
        self.pauses.remove(&node);
    }

    pub fn set_pause(&mut self, now: Time, node: NodeKey, pause: Pause) {
        if self.pauses.insert(node, pause).unwrap_or_default() != pause {
            self.judge_all(now, node);
        }
    }

    /// A pod that is new on its node, or whose tolerations were edited.
    pub fn handle_pod(
        &mut self,
        now: Time,
        pod: PodKey,
        node: NodeKey,
        bound: Time,
        tolerations: Arc<[Toleration]>,
    ) {
        match self.pods.get_mut(&pod) {
            Some(known) if known.tolerations == tolerations => return,
            Some(known) => known.tolerations = tolerations,
            None => {
                self.pods.insert(pod, TrackedPod { node, bound, tolerations, countdown: None });
                self.by_node.insert((node, pod));
            }
        }
        self.judge(now, pod);
    }

    pub fn handle_pod_gone(&mut self, pod: PodKey) {
        self.set_countdown(pod, None);
        if let Some(tracked) = self.pods.remove(&pod) {
            self.by_node.remove(&(tracked.node, pod));
        }
    }

    pub fn handle_timeout(&mut self, now: Time) {
        while self.poll_timeout().is_some_and(|deadline| deadline <= now) {
            let fired = self.timers.pop_first().and_then(|(_, pod)| self.countdown(pod));
            self.actions.extend(fired.map(|(_, deletion)| deletion.clone()));
        }
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.timers.first().map(|(deadline, _)| *deadline)
    }

    pub fn poll_action(&mut self) -> Option<Deletion> {
        self.actions.pop_front()
    }

    /// When the pod is to be deleted, or was to be, as things stand.
    pub fn countdown(&self, pod: PodKey) -> Option<&(Time, Deletion)> {
        self.pods.get(&pod)?.countdown.as_deref()
    }

    /// The pods on a node whose time has run out by nodeloss's rules, whatever the pause.
    pub fn overdue(&self, now: Time, node: NodeKey) -> impl Iterator<Item = PodKey> {
        self.pods_on(node)
            .filter(move |pod| self.deadline(*pod, Pause::None).is_some_and(|(at, _)| at <= now))
    }

    fn pods_on(&self, node: NodeKey) -> impl Iterator<Item = PodKey> {
        self.by_node.range((node, PodKey(0))..=(node, PodKey(usize::MAX))).map(|(_, pod)| *pod)
    }

    fn judge_all(&mut self, now: Time, node: NodeKey) {
        for pod in self.pods_on(node).collect::<Vec<_>>() {
            self.judge(now, pod);
        }
    }

    fn judge(&mut self, now: Time, pod: PodKey) {
        let Some(tracked) = self.pods.get(&pod) else { return };
        let Some(taints) = self.taints.get(&tracked.node) else { return };
        let countdown = match self.rules {
            Rules::Nodeloss => {
                self.deadline(pod, self.pauses.get(&tracked.node).copied().unwrap_or_default())
            }
            Rules::Upstream => {
                match stay(&tracked.tolerations, taints.iter().map(|dated| &dated.taint)) {
                    // A running timer is never moved, be the new stay longer or shorter.
                    Stay::For { .. } if tracked.countdown.is_some() => return,
                    stay => ends(pod, stay, now),
                }
            }
        };
        if countdown.as_ref() != tracked.countdown.as_deref() {
            self.set_countdown(pod, countdown);
        }
    }

    fn deadline(&self, pod: PodKey, pause: Pause) -> Option<(Time, Deletion)> {
        let tracked = self.pods.get(&pod)?;
        let from = |taint: &Taint, since: Time| {
            ends(pod, stay(&tracked.tolerations, [taint]), since.max(tracked.bound))
        };
        let deadline = |DatedTaint { taint, since, swapped }: &DatedTaint| {
            let fault = Fault::from_key(&taint.key);
            if pause == Pause::All || pause == Pause::Faults && fault.is_some() {
                return None;
            }
            let (mut at, deletion) = from(taint, *since)?;
            // A swap starts no countdown again. Nor does it cut one short, unless the new taint's
            // own toleration has run out since.
            if let (Some(fault), Some(swapped)) = (fault, swapped) {
                let before = from(&Taint::new(fault.opposite().key(), Effect::NoExecute), *since);
                let (afresh, _) = from(taint, *swapped)?;
                at = at.max(before.map_or(afresh, |(before, _)| before.min(afresh)));
            }
            Some((at, deletion))
        };
        self.taints.get(&tracked.node)?.iter().filter_map(deadline).min_by_key(|(at, _)| *at)
    }

    fn set_countdown(&mut self, pod: PodKey, countdown: Option<(Time, Deletion)>) {
        let Some(tracked) = self.pods.get_mut(&pod) else { return };
        if let Some(old) = std::mem::replace(&mut tracked.countdown, countdown.map(Box::new)) {
            self.timers.remove(&(old.0, pod));
        }
        self.timers.extend(tracked.countdown.as_ref().map(|new| (new.0, pod)));
    }
}

fn ends(pod: PodKey, stay: Stay, from: Time) -> Option<(Time, Deletion)> {
    match stay {
        Stay::Forever => None,
        Stay::Untolerated(taint) => Some((from, Deletion { pod, taint, toleration: None })),
        Stay::For { span, taint, toleration } => {
            Some((from + span, Deletion { pod, taint, toleration: Some(toleration) }))
        }
    }
}
