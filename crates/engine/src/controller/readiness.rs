//! Decides, under nodeloss's rules, which Ready pods on Unknown nodes are marked not Ready.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{Span, Time};
use rustc_hash::FxHashMap;

use super::{Controller, Subject};
use crate::{Lifecycle, PodKey, WorkloadKey, stays_ready_in_mass_failure};

/// Nodes fall silent without any event, so the pods that were left Ready are looked at this often.
const REVIEW_PERIOD: Span = Span::secs(1);

#[derive(Default)]
pub(super) struct Readiness {
    /// Pods that may need marking, and have not been looked at since they or their node changed.
    pub undecided: BTreeSet<PodKey>,
    /// Pods that are left Ready, each with the last time that a mass failure called for that.
    left_ready: BTreeMap<PodKey, Time>,
    pub next_review: Option<Time>,
}

impl Controller<'_> {
    /// How many pods on Unknown nodes are left Ready because their workload has no other.
    pub fn pods_left_ready(&self) -> usize {
        self.duty.as_ref().map_or(0, |duty| duty.readiness.left_ready.len())
    }

    pub(super) fn decide_readiness(&mut self, now: Time) {
        let Some(duty) = &mut self.duty else { return };
        let (lifecycle, readiness) = (&duty.lifecycle, &mut duty.readiness);
        let mut due = std::mem::take(&mut readiness.undecided);
        if readiness.next_review.take_if(|at| *at <= now).is_some() {
            due.extend(readiness.left_ready.keys());
        }
        if due.is_empty() {
            return;
        }
        let is_serving = |pod: &PodKey| {
            let view = &self.pods[pod].view;
            view.ready && !view.terminating && lifecycle.is_ready_and_heard(now, view.node)
        };
        let mut served: FxHashMap<WorkloadKey, bool> = FxHashMap::default();
        let mut has_other_ready_pod = |workload| {
            let pods = (workload, PodKey(0))..=(workload, PodKey(usize::MAX));
            *served.entry(workload).or_insert_with(|| {
                self.pods_by_workload.range(pods).any(|(_, pod)| is_serving(pod))
            })
        };
        let is_mass_failure = lifecycle.is_mass_failure(now);
        // Kubelets return one by one, and a new leader cannot yet tell which of them are silent.
        let settling_time = Lifecycle::settling_time(self.settings);
        let is_new_leader = now <= duty.began + settling_time;
        for pod in due {
            let last_needed = readiness.left_ready.remove(&pod);
            let view = self.pods.get(&pod).map(|entry| &entry.view);
            let Some(view) =
                view.filter(|view| view.ready && lifecycle.is_presumed_lost(view.node))
            else {
                continue;
            };
            let is_needed = (is_mass_failure || is_new_leader)
                && stays_ready_in_mass_failure(self.settings, has_other_ready_pod(view.workload));
            let last_needed = match (is_needed, is_mass_failure) {
                (true, true) => Some(now),
                (true, false) => last_needed.or(Some(duty.began)),
                (false, _) => last_needed,
            };
            match last_needed.filter(|at| now <= *at + settling_time && !view.terminating) {
                Some(at) => {
                    readiness.left_ready.insert(pod, at);
                    duty.marks.remove(&pod);
                }
                None => {
                    duty.marks.insert(pod);
                    duty.work_queue.look_at(Subject::Pod(pod));
                }
            }
        }
        if !readiness.left_ready.is_empty() {
            readiness.next_review.get_or_insert(now + REVIEW_PERIOD);
        }
    }
}
