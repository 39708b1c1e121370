//! What becomes of a pod once it is bound. Its node's timeline is known, so its whole future is too.

use nodeloss_index::Stage;
use nodeloss_model::{Span, Time};

use super::{Binding, PodTimeline, Simulation, Site, Task, Wait};
use crate::pods::{Deletion, DeletionCause, Eviction, EvictionClass};

/// A new attacher takes over its Lease, and then detaches the volume and attaches it again.
const ATTACHER_START: Span = Span::secs(20);

impl<'a> Simulation<'a> {
    /// Takes up a pod of the problem as it is in the dump.
    pub(super) fn follow(&mut self, pod: usize) {
        let origin = self.origin(pod);
        let Some((host, _)) = origin.bound else {
            if !origin.is_refused {
                self.plan(self.now, Task::Schedule(pod));
            }
            return;
        };
        let site = self.host(host);
        if origin.is_starting {
            self.start(pod, site);
        }
        self.settle(pod, Binding { site, at: self.now, choices: usize::MAX });
        self.plan_marking(pod);
        if let Some((first, last)) =
            origin.risk.preempted.filter(|_| self.is_preempted_by_others(pod))
        {
            let at = first + (last - first).scaled(self.run.pods[pod].delay_fraction);
            self.delete(pod, at, DeletionCause::Preempted);
        }
    }

    pub(super) fn bind(&mut self, pod: usize, site: Site, choices: usize) {
        self.start(pod, site);
        self.settle(pod, Binding { site, at: self.now, choices });
    }

    /// Works out when a pod that is bound by now turns Ready, unless that depends on an attacher.
    fn start(&mut self, pod: usize, site: Site) {
        let attached = self.volumes_free(pod, site);
        if attached != Some(self.now) {
            self.run.pods[pod].wait = Some(Wait::Volume);
        }
        match attached {
            Some(at)
                if self.origin(pod).waits_for.iter().any(|(it, _)| *it == Stage::Attachment) =>
            {
                self.plan(at, Task::Attach(pod))
            }
            _ => self.run_containers(pod, site, attached),
        }
    }

    pub(super) fn attach(&mut self, pod: usize) {
        if let Some(wait) = self.blocker(pod, Stage::Attachment) {
            return self.wait(pod, wait, Task::Attach(pod));
        }
        if let Some(Binding { site, .. }) = self.run.pods[pod].binding {
            let takes = ATTACHER_START.scaled(self.run.pods[pod].delay_fraction);
            self.run_containers(pod, site, Some(self.now + Span::secs(1) + takes));
            self.set_statuses(pod);
        }
    }

    fn run_containers(&mut self, pod: usize, site: Site, attached: Option<Time>) {
        let (origin, node) = (self.origin(pod), self.timeline(site));
        let (least, most) = self.given.problem.owners[origin.owner].startup;
        // The replacement of a pod that was failing anyway may well fail too.
        let was_failing = !origin.ready
            && !origin.is_starting
            && origin
                .bound
                .is_some_and(|(host, _)| self.timeline(self.host(host)).start.is_working());
        let fails = was_failing && self.turns_out_badly(pod);
        let timeline = &mut self.run.pods[pod];
        let takes = least + (most - least).scaled(timeline.delay_fraction);
        timeline.running =
            attached.and_then(|from| node.kubelet_hears(from, timeline.delay_fraction));
        timeline.started =
            timeline.running.filter(|_| !fails).and_then(|from| node.kubelet_finishes(from, takes));
        // A higher ordinal may be waiting for it, or anyone that needs its work.
        if let Some(at) = timeline.started.filter(|_| self.given.problem.pods.len() > 1) {
            let workload = (!self.is_backend(pod)).then(|| self.workload(pod));
            self.plan(at, Task::Retry { workload });
        }
    }

    fn settle(&mut self, pod: usize, binding: Binding) {
        self.run.pods[pod].binding = Some(binding);
        let (origin, timeline) = (self.origin(pod), &self.run.pods[pod]);
        // A countdown on a node that the scenario leaves alone is no part of the loss.
        let is_leaving = timeline.generation == 0 && origin.terminating;
        let class = (is_leaving || binding.site.timeline.is_some())
            .then(|| self.eviction_class(pod))
            .flatten();
        let deletion = class.map(|(class, eviction)| {
            let lags = eviction.map(|eviction| eviction.lags).unwrap_or_default();
            class.deletion(
                self.given.settings,
                self.timeline(binding.site),
                lags,
                timeline.delay_fraction,
            )
        });
        for (claim, _) in &origin.claims {
            self.claimants.entry(*claim).or_default().push(pod);
        }
        self.set_deletion(pod, deletion.unwrap_or_default());
    }

    pub(super) fn set_deletion(&mut self, pod: usize, deletion: Deletion) {
        if let Some(at) = deletion.requested.filter(|_| deletion.cause.is_some()) {
            self.plan(at, Task::Deleted(pod));
        }
        if let Some(at) = deletion.gone {
            self.plan(at, Task::Gone(pod));
        }
        self.run.pods[pod].deletion = deletion;
        self.set_statuses(pod);
        self.plan_promotion(pod);
    }

    /// Deletes the pod then, unless something else does so sooner.
    pub(super) fn delete(&mut self, pod: usize, at: Time, cause: DeletionCause) {
        if !self.run.pods[pod].is_deleted_by(at) {
            let deletion = Deletion { requested: Some(at), cause: Some(cause), gone: Some(at) };
            self.set_deletion(pod, self.completed(pod, deletion));
        }
    }

    /// Adds what its node makes of the deletion. A pod with no node is gone at once.
    pub(super) fn completed(&self, pod: usize, deletion: Deletion) -> Deletion {
        let timeline = &self.run.pods[pod];
        let Some(((class, eviction), binding)) = self.eviction_class(pod).zip(timeline.binding)
        else {
            return deletion;
        };
        let (node, lags) =
            (self.timeline(binding.site), eviction.map(|it| it.lags).unwrap_or_default());
        class.complete(self.given.settings, node, deletion, lags, timeline.delay_fraction)
    }

    pub(super) fn set_statuses(&mut self, pod: usize) {
        let timeline = &self.run.pods[pod];
        let Some(((class, eviction), binding)) = self.eviction_class(pod).zip(timeline.binding)
        else {
            return;
        };
        let (node, is_last) = (self.timeline(binding.site), eviction.is_some_and(|it| it.is_last));
        let PodTimeline { deletion, started, delay_fraction, unmarked_until, .. } = *timeline;
        let mut statuses = class.statuses(node, deletion, started, is_last, delay_fraction);
        if let Some(until) = unmarked_until {
            let after = statuses.partition_point(|(at, _)| *at < until);
            if until < Time::MAX {
                statuses.insert(after, (until, statuses[after - 1].1));
            }
            for (_, status) in &mut statuses[..after] {
                status.ready |= status.listed && status.dead && class.pod.ready;
            }
        }
        self.run.pods[pod].statuses = statuses;
    }

    /// For a pod that is bound: its class, and what the loss adds to that for the existing pod.
    pub(super) fn eviction_class(
        &self,
        pod: usize,
    ) -> Option<(EvictionClass<'a>, Option<Eviction>)> {
        let (timeline, classes) = (&self.run.pods[pod], self.given.classes);
        let Binding { site, at, .. } = timeline.binding?;
        let eviction = self.origin(pod).bound.map(|(_, eviction)| eviction);
        let class =
            match (eviction.map(|eviction| classes.of(eviction)), &self.scheduling, site.node) {
                (Some(class), ..) if timeline.generation == 0 => class,
                (_, Some(scheduling), node) => {
                    classes.bound_to(scheduling.search.pods[timeline.origin], node, at)
                }
                (class, ..) => class?.for_replacement(at.max(Time::ZERO)),
            };
        Some((class, eviction))
    }
}
