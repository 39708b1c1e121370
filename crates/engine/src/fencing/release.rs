//! The order of the taint and the force-deletions, so that no replacement is deleted.
//!
//! Two built-in controllers delete a pod by its name alone, and so delete its replacement if a
//! StatefulSet has made that in the meantime:
//!
//! - At each change of a node's NoExecute taints, taint eviction queues a deletion of every pod
//!   that does not tolerate them, even one that is Terminating already. It retries if the pod is
//!   not found (`pkg/controller/tainteviction/taint_eviction.go`).
//! - On an out-of-service node, the pod garbage collector marks each Terminating pod Failed, by its
//!   UID, and then deletes it by name (`pkg/controller/podgc/gc_controller.go`).
//!
//! So a pod that is Terminating already goes before the taint, and neither of them sees it. Any
//! other pod goes once the taint's eviction has made it Terminating. Where no such sign can show
//! that a queued deletion is over, the queue is given the time that its rate limit needs.

use std::collections::BTreeSet;

use nodeloss_model::{Effect, Settings, Span, Taint, Text, Time, Toleration};

use super::{Mark, NodeView, Step, releases};
use crate::{REQUESTS_PER_EVICTION, Stay, first_match, stay};

/// For the controller manager to hear of a change.
const WATCH_LAG: Span = Span::secs(1);
/// The controller manager's default. `Settings` may have the higher rate of nodeloss's controller.
const BUILT_IN_QPS: f64 = 20.0;
/// An eviction that is this much later than its rate limit explains is taken to be turned off.
pub const EVICTION_PATIENCE: Span = Span::secs(15);
/// A taint's time is in whole seconds, and from another host's clock.
const DEADLINE_MARGIN: Span = Span::secs(2);

/// The longest that taint eviction needs to get through that many pods once.
pub fn eviction_queue_time(settings: &Settings, pods: usize) -> Span {
    let requests = (REQUESTS_PER_EVICTION * pods) as f64;
    WATCH_LAG + Span::from_secs_f64(requests / settings.api_qps.min(BUILT_IN_QPS))
}

/// One of the fenced node's pods.
#[derive(Debug, Clone, Default)]
pub struct PodState {
    pub uid: Text,
    pub tolerations: Vec<Toleration>,
    /// It has the condition that taint eviction adds before it deletes a pod.
    pub condemned: bool,
    pub terminating: bool,
    /// Its phase is Succeeded or Failed.
    pub finished: bool,
    /// It has been force-deleted, so that only its finalizers keep it.
    pub forced: bool,
}

#[derive(Debug, Default)]
pub(super) struct Release {
    began: Option<Time>,
    queue_time: Span,
    /// Pods that were deleted before the taint, whether or not that worked.
    deleted_early: BTreeSet<Text>,
    /// When the last of those were seen to have been answered.
    early_deletions_ended: Option<Time>,
    /// When this fence asked for the taint, and the pods that nothing was deleting then.
    tainting: Option<(Time, BTreeSet<Text>)>,
    /// When the taint was first seen, and the pods that were there. An owner that names this node
    /// makes new ones without end, and those never run.
    taint_seen: Option<(Time, BTreeSet<Text>)>,
}

impl Release {
    /// `None` once the node has the taint and no pod is left. No deletion may be sent after `until`.
    pub fn next(
        &mut self,
        now: Time,
        settings: &Settings,
        view: &NodeView<'_>,
        pods: &[PodState],
        until: Time,
    ) -> Option<Step> {
        let mut left: Vec<&PodState> =
            pods.iter().filter(|pod| releases(&pod.tolerations) && !pod.forced).collect();
        self.queue_time = self.queue_time.max(eviction_queue_time(settings, left.len()));
        if view.mark == Mark::None {
            self.taint_seen = None;
            return Some(self.before_taint(now, view, &left, until));
        }
        let uids = || left.iter().map(|pod| pod.uid.clone()).collect();
        let (tainted, present) = self.taint_seen.get_or_insert_with(|| (now, uids()));
        let tainted = *tainted;
        left.retain(|pod| present.contains(&pod.uid));
        let deletable = self.deletable(now, tainted, view.heartbeat.taints_changed, &left);
        let step = if deletable.is_empty() { Step::Wait } else { delete(deletable, until) };
        (!left.is_empty()).then_some(step)
    }

    fn before_taint(
        &mut self,
        now: Time,
        view: &NodeView<'_>,
        left: &[&PodState],
        until: Time,
    ) -> Step {
        let patience = self.queue_time + EVICTION_PATIENCE;
        let is_patient = now < *self.began.get_or_insert(now) + patience;
        let early: Vec<&PodState> = (left.iter().copied())
            .filter(|pod| pod.terminating && !self.deleted_early.contains(&pod.uid))
            .filter(|pod| keeps_replacement_away(view.taints, pod))
            .collect();
        let is_queue_empty = now >= view.heartbeat.taints_changed + self.queue_time;
        if !early.is_empty() && is_queue_empty {
            self.deleted_early.extend(early.iter().map(|pod| pod.uid.clone()));
            self.early_deletions_ended = None;
            return delete(early, until);
        }
        // The taint would queue a second deletion of such a pod, and the end of that does not show.
        let is_being_evicted = |pod: &PodState| {
            let is_due = |at: Time| now - patience < at && at < now + DEADLINE_MARGIN;
            !pod.terminating && (pod.condemned || deadline(view.taints, pod).is_some_and(is_due))
        };
        let may_be_cached = !self.deleted_early.is_empty()
            && now < *self.early_deletions_ended.get_or_insert(now) + WATCH_LAG;
        let is_busy = !early.is_empty() || left.iter().any(|pod| is_being_evicted(pod));
        if may_be_cached || is_busy && is_patient {
            return Step::Wait;
        }
        let untouched = left.iter().filter(|pod| !pod.terminating && !is_being_evicted(pod));
        self.tainting = Some((now, untouched.map(|pod| pod.uid.clone()).collect()));
        Step::Taint
    }

    /// `changed` is when the node's other NoExecute taints last changed.
    fn deletable<'a>(
        &self,
        now: Time,
        tainted: Time,
        changed: Time,
        left: &[&'a PodState],
    ) -> Vec<&'a PodState> {
        // Each of the two changes queues every pod, and they share one rate limit.
        let queue_empty =
            (tainted.min(changed) + self.queue_time).max(tainted.max(changed)) + self.queue_time;
        let is_queue_empty = now >= queue_empty && left.iter().all(|pod| pod.terminating);
        let was_queued_once = |pod: &PodState| {
            self.tainting
                .as_ref()
                .is_some_and(|(at, pods)| changed <= *at && pods.contains(&pod.uid))
        };
        // A pod that has just been marked Failed is the garbage collector's, which deletes it next.
        let is_safe = |pod: &PodState| {
            pod.terminating
                && !pod.finished
                && (is_queue_empty || pod.condemned && was_queued_once(pod))
        };
        let is_overdue = now >= queue_empty + EVICTION_PATIENCE;
        left.iter().copied().filter(|pod| is_overdue || is_safe(pod)).collect()
    }
}

fn delete(pods: Vec<&PodState>, until: Time) -> Step {
    Step::DeletePods { uids: pods.iter().map(|pod| pod.uid.clone()).collect(), until }
}

/// Otherwise the scheduler could put the replacement on this node, and the taint would evict it.
fn keeps_replacement_away(taints: &[(Taint, Option<Time>)], pod: &PodState) -> bool {
    taints.iter().any(|(taint, _)| {
        taint.effect != Effect::PreferNoSchedule && first_match(&pod.tolerations, taint).is_none()
    })
}

/// When the node's present taints evict the pod.
fn deadline(taints: &[(Taint, Option<Time>)], pod: &PodState) -> Option<Time> {
    let evicts_at = |(taint, added): &(Taint, Option<Time>)| match stay(&pod.tolerations, [taint]) {
        Stay::Forever => None,
        Stay::For { span, .. } => Some((*added)? + span),
        Stay::Untolerated(_) => *added,
    };
    taints.iter().filter_map(evicts_at).min()
}
