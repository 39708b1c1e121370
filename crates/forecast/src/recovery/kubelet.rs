//! What becomes of a pod once it is bound. Its node's timeline is known, so its whole future is too.

use nodeloss_model::{Span, Time};

use super::{Binding, Simulation, Site, Task, Wait};
use crate::pods::{Deletion, Eviction, EvictionClass};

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
    }

    pub(super) fn bind(&mut self, pod: usize, site: Site, choices: usize) {
        self.start(pod, site);
        self.settle(pod, Binding { site, at: self.now, choices });
    }

    /// Works out when a pod that is bound by now turns Ready.
    fn start(&mut self, pod: usize, site: Site) {
        let (origin, node) = (self.origin(pod), self.timeline(site));
        let attached = self.volumes_free(pod, site);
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
        timeline.running = attached.and_then(|from| node.kubelet_finishes(from, Span::ZERO));
        timeline.started =
            timeline.running.filter(|_| !fails).and_then(|from| node.kubelet_finishes(from, takes));
        if attached != Some(self.now) {
            timeline.wait = Some(Wait::Volume);
        }
        // A higher ordinal may be waiting for it.
        if let Some(at) = timeline.started.filter(|_| self.given.problem.pods.len() > 1) {
            self.plan(at, Task::Retry { workload: Some(self.workload(pod)) });
        }
    }

    fn settle(&mut self, pod: usize, binding: Binding) {
        self.run.pods[pod].binding = Some(binding);
        let (origin, timeline) = (self.origin(pod), &self.run.pods[pod]);
        // A countdown on a node that the scenario leaves alone is no part of the loss.
        let is_leaving = timeline.generation == 0 && origin.terminating;
        let class =
            self.eviction_class(pod).filter(|_| is_leaving || binding.site.timeline.is_some());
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
        let timeline = &self.run.pods[pod];
        if let Some(((class, eviction), binding)) = self.eviction_class(pod).zip(timeline.binding) {
            let (node, is_last) =
                (self.timeline(binding.site), eviction.is_some_and(|eviction| eviction.is_last));
            self.run.pods[pod].statuses =
                class.statuses(node, deletion, timeline.started, is_last, timeline.delay_fraction);
        }
        self.run.pods[pod].deletion = deletion;
    }

    /// For a pod that is bound: its class, and what the loss adds to that for the existing pod.
    pub(super) fn eviction_class(
        &self,
        pod: usize,
    ) -> Option<(EvictionClass<'a>, Option<Eviction>)> {
        let (timeline, classes) = (&self.run.pods[pod], self.given.classes);
        let Binding { site, at, .. } = timeline.binding?;
        let eviction = self.origin(pod).bound.map(|(_, eviction)| eviction);
        let class = match (
            eviction.map(|eviction| classes.get(eviction.class)),
            &self.scheduling,
            site.node,
        ) {
            (Some(class), ..) if timeline.generation == 0 => class,
            (_, Some(scheduling), Some(node)) => {
                classes.bound_to(scheduling.search.pods[timeline.origin], node, at)
            }
            (class, ..) => class?.for_replacement(at.max(Time::ZERO)),
        };
        Some((class, eviction))
    }
}
