//! The steps of a recovery that wait for a webhook, an operator, an attacher or an autoscaler.

use nodeloss_index::{Kubelet, Stage};
use nodeloss_model::{Span, Time};

use super::{PrerequisiteShapeId, Simulation, Task, Wait};
use crate::pods::{Deletion, DeletionCause};

impl Simulation<'_> {
    /// What holds up this step for the pod now, if anything does.
    pub(super) fn blocker(&mut self, pod: usize, stage: Stage) -> Option<Wait> {
        let needed = self.origin(pod).waits_for.iter().filter(|(own, _)| *own == stage);
        for &(_, position) in needed {
            let position = PrerequisiteShapeId::new(position);
            let it = &self.given.problem.prerequisites[position];
            if it.backends.is_empty() {
                self.run.pods[pod].assumed = Some(position);
            } else if !it.backends.iter().any(|backend| self.answers(*backend))
                && (it.is_certain || self.turns_out_badly(pod))
            {
                return Some(Wait::Prerequisite(position, stage));
            }
        }
        None
    }

    /// Whether one of the problem's pods, or a replacement of it, is doing its work.
    fn answers(&self, origin: usize) -> bool {
        let next = |pod: &usize| self.run.pods[*pod].successor;
        std::iter::successors(Some(origin), next).any(|pod| {
            let (timeline, status) = (&self.run.pods[pod], self.run.pods[pod].status_at(self.now));
            let kubelet =
                timeline.binding.map(|it| self.timeline(it.site).state_at(self.now).kubelet);
            // A NotReady node stops no container, so even a deleted pod there goes on.
            status.is_endpoint(false) && !status.dead
                || status.listed && kubelet == Some(Kubelet::NotReady)
        })
    }

    pub(super) fn is_backend(&self, pod: usize) -> bool {
        let origin = self.run.pods[pod].origin;
        self.given.problem.prerequisites.iter().any(|it| it.backends.contains(&origin))
    }

    /// Undoes a deletion that is due now, if a webhook stops it. Taint eviction tries five times in a
    /// moment, and then not again until the node's taints change (`pkg/controller/tainteviction`).
    /// Every other caller keeps trying.
    pub(super) fn refuses_deletion(&mut self, pod: usize) -> bool {
        let cause = self.run.pods[pod].deletion.cause;
        if self.origin(pod).waits_for.is_empty() || cause == Some(DeletionCause::Preempted) {
            return false;
        }
        let needs_taint = matches!(
            cause,
            Some(DeletionCause::Taint(..) | DeletionCause::Fenced | DeletionCause::Rescued)
        );
        let untainted = needs_taint.then(|| self.blocker(pod, Stage::Tainting)).flatten();
        let is_dropped = untainted.is_none() && matches!(cause, Some(DeletionCause::Taint(..)));
        let Some(wait) = untainted.or_else(|| self.blocker(pod, Stage::Deletion)) else {
            return false;
        };
        let node = self.run.pods[pod].binding.map(|binding| self.timeline(binding.site));
        let fenced = node.and_then(|node| node.when(self.now, |state| state.fenced));
        let requested = fenced.filter(|at| *at > self.now);
        let cause = requested.map(|_| DeletionCause::Fenced);
        let mut deletion = self.completed(pod, Deletion { requested, cause, gone: None });
        if deletion.requested.is_some_and(|at| at <= self.now) {
            deletion = Deletion::default();
        }
        self.set_deletion(pod, deletion);
        self.run.pods[pod].set_wait(wait);
        if !is_dropped {
            self.hold(pod, Task::Delete(pod));
        }
        true
    }

    pub(super) fn delete_again(&mut self, pod: usize) {
        let timeline = &self.run.pods[pod];
        let Some(node) = timeline.binding.map(|it| self.timeline(it.site).state_at(self.now))
        else {
            return;
        };
        if node.is_working() || timeline.is_deleted_by(self.now) {
            return;
        }
        let stages =
            if node.deleted { &[Stage::Deletion][..] } else { &[Stage::Tainting, Stage::Deletion] };
        match stages.iter().find_map(|stage| self.blocker(pod, *stage)) {
            Some(wait) => self.wait(pod, wait, Task::Delete(pod)),
            None => {
                let cause = match (node.fenced, node.is_rescued && !node.deleted) {
                    (true, _) => DeletionCause::Fenced,
                    (_, true) => DeletionCause::Rescued,
                    _ => DeletionCause::NodeDeleted,
                };
                self.delete(pod, self.now, cause);
            }
        }
    }

    /// Plans to look whether a webhook lets the node controller mark the pod not Ready.
    pub(super) fn plan_marking(&mut self, pod: usize) {
        let is_covered =
            self.origin(pod).waits_for.iter().any(|(stage, _)| *stage == Stage::Marking);
        let mut statuses = self.run.pods[pod].statuses.iter().filter(|_| is_covered);
        if let Some(&(at, _)) = statuses.find(|(_, it)| it.listed && it.dead && !it.ready) {
            self.plan(at, Task::Mark(pod));
        }
    }

    /// The controller tries again on each pass, and until then a dead pod stays in its Services.
    pub(super) fn mark(&mut self, pod: usize) {
        let timeline = &self.run.pods[pod];
        let (was_refused, fraction) = (timeline.unmarked_until.is_some(), timeline.delay_fraction);
        let next_pass = (self.given.settings.monitor_period + Span::secs(1)).scaled(fraction);
        self.run.pods[pod].unmarked_until = match self.blocker(pod, Stage::Marking) {
            Some(_) => {
                self.hold(pod, Task::Mark(pod));
                Some(Time::MAX)
            }
            None => was_refused.then(|| self.now + next_pass),
        };
        self.set_statuses(pod);
    }
}
