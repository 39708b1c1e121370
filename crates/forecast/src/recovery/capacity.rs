//! What gives a node to a pod that fits nowhere: preemption, or else an autoscaler.

use nodeloss_index::{Autoscaler, Stage};
use nodeloss_model::{NodeId, Span, Time};
use nodeloss_scheduler::{
    Change, NoNewNode, NodeChoice, PREEMPTION_CANDIDATES, PodClassId, Provisioning, Victim,
};

use super::search::timeline_at;
use super::{NewNodeId, Preempted, RETRY_BACKOFF, Simulation, Site, Task, Wait};
use crate::pods::DeletionCause;

/// Karpenter gathers Pending pods for so long, and Cluster Autoscaler looks for them about as often.
const SCALE_UP_DELAY: (Span, Span) = (Span::secs(1), Span::secs(12));
/// Where only the number of pods left over is wanted, so many nodes are compared for a preemption.
const FEW_CANDIDATES: usize = 2;
/// The scheduler tries every Pending pod again after five minutes, and looks for those every 30 s.
const PERIODIC_RETRY: Span = Span::secs(330);
const RECENT_VICTIMS: usize = 8;

impl Simulation<'_> {
    /// Whether it has preempted other pods, and been promised their node.
    pub(super) fn preempt(&mut self, pod: usize, class: PodClassId) -> bool {
        let (now, nodes) = (self.now, self.nodes);
        let Some(scheduling) = &mut self.scheduling else { return false };
        let (search, order) = (scheduling.search, &scheduling.order);
        let stays_up = |node| {
            search.scenario.affected.position_of(node).is_none_or(|position| {
                let timeline = &nodes.timelines[timeline_at(order, position)];
                timeline.when(now, |state| !state.is_working()).is_none()
            })
        };
        let candidates = if search.only_counts { FEW_CANDIDATES } else { PREEMPTION_CANDIDATES };
        let Some(found) = scheduling.snapshot.preempt(class, candidates, stays_up, &mut self.rng)
        else {
            return false;
        };
        let (site, mut free) = (scheduling.site(found.node), now);
        // Each victim that goes brings another try, and the back-off doubles from a second.
        let mut backoff = self.backoff(pod).min(Span::secs(1 << found.victims.len().min(4)));
        if found
            .victims
            .iter()
            .any(|it| search.scenario.baseline.scheduler.is_repelled_by(class, it.class))
        {
            backoff = PERIODIC_RETRY.scaled(self.run.pods[pod].delay_fraction);
        }
        for victim in found.victims {
            free = free.max(self.evict(victim, found.node, pod));
        }
        // A pod of higher priority that is still waiting may take this node, and leave it its own.
        if self.run.pods[pod].delay_fraction > 0.5 {
            let recent = self.run.preempted.iter().rev().take(RECENT_VICTIMS);
            free = recent.map(|victim| victim.gone).fold(free, Time::max);
        }
        self.promise(pod, site, Wait::Victims, free + backoff);
        true
    }

    /// When the victim is gone.
    fn evict(&mut self, victim: Victim, node: NodeId, preemptor: usize) -> Time {
        let (now, Victim { class, is_terminating, .. }) = (self.now, victim);
        let Some(scheduling) = &self.scheduling else { return now };
        let (search, scheduler) =
            (scheduling.search, &scheduling.search.scenario.baseline.scheduler);
        let is_it = |pod: &usize| {
            let timeline = &self.run.pods[*pod];
            self.class(*pod) == Some(class)
                && timeline.is_deleted_by(now) == is_terminating
                && !timeline.is_gone_by(now)
        };
        let followed = match victim.pod {
            Some(pod) => search.pods.binary_search(&pod).ok(),
            None => scheduling.placed.get(&node).into_iter().flatten().copied().rfind(is_it),
        };
        let origin = followed.map(|pod| search.pods[self.run.pods[pod].origin]);
        let id = origin.or(victim.pod).unwrap_or_else(|| scheduler.example(class));
        let grace = search.scenario.index.pod(id).spec.termination_grace;
        self.run.longest_capacity_wait = self.run.longest_capacity_wait.max(grace + RETRY_BACKOFF);
        // The preemptor's draw decides, since it is the one that waits.
        let mut gone = now + grace.scaled(self.run.pods[preemptor].delay_fraction);
        match followed {
            Some(pod) if self.run.pods[pod].promised.take().is_some() => {
                self.forget_placement(pod, class, node);
                return now;
            }
            Some(pod) if is_terminating => return self.run.pods[pod].deletion.gone.unwrap_or(gone),
            Some(pod) => {
                self.run.pods[pod].delay_fraction = self.run.pods[preemptor].delay_fraction;
                self.delete(pod, now, DeletionCause::Preempted);
                gone = self.run.pods[pod].deletion.gone.unwrap_or(gone);
            }
            None if is_terminating => {
                let mut earlier = self.run.preempted.iter().rev();
                return earlier
                    .find(|it| (it.node, it.class) == (node, class))
                    .map_or(gone, |it| it.gone);
            }
            None => self.plan(gone, Task::VictimGone { victim: self.run.preempted.len() }),
        }
        let (lacks_capacity, gets_new_node) = (false, false);
        self.run.preempted.push(Preempted {
            pod: id,
            at: now,
            lacks_capacity,
            gets_new_node,
            class,
            node,
            gone,
        });
        gone
    }

    /// A pod of higher priority has taken the node that this one was promised.
    fn forget_placement(&mut self, pod: usize, class: PodClassId, node: NodeId) {
        if let Some(scheduling) = &mut self.scheduling {
            scheduling.snapshot.apply(Change::Remove, class, node);
            scheduling.placed.entry(node).or_default().retain(|other| *other != pod);
        }
        self.plan(self.now, Task::Schedule(pod));
    }

    /// For a victim that is not followed, only the capacity that its replacement takes matters.
    pub(super) fn replace_victim(&mut self, victim: usize) {
        let Preempted { pod, class, node, .. } = self.run.preempted[victim];
        let Some(scheduling) = &mut self.scheduling else { return };
        let scenario = scheduling.search.scenario;
        scheduling.snapshot.apply(Change::Remove, class, node);
        if !scenario.index.replaces(pod).looks_for_nodes() {
            return;
        }
        let class = scenario.baseline.scheduler.replacement_class(pod);
        if scheduling
            .snapshot
            .schedule(class, NodeChoice::Any, |_| Vec::new(), &mut self.rng)
            .is_none()
        {
            self.run.preempted[victim].gets_new_node = self.add_node(class, &[], false).is_ok();
            self.run.preempted[victim].lacks_capacity = true;
        }
    }

    /// Whether it is one of the problem's pods that a large loss may preempt, and this trial does.
    pub(super) fn is_preempted_by_others(&self, pod: usize) -> bool {
        self.trial.is_outbid && self.origin(pod).risk.preempted.is_some()
    }

    /// Promises it a new node. The error has what it waits for, if that is a lost autoscaler.
    pub(super) fn provision(
        &mut self,
        pod: usize,
        class: PodClassId,
    ) -> Result<(), (Option<NoNewNode>, Option<Wait>)> {
        let assumed = self.run.pods[pod].assumed;
        let waits = [Autoscaler::Karpenter, Autoscaler::ClusterAutoscaler]
            .map(|autoscaler| Some((autoscaler, self.blocker(pod, Stage::NewNode(autoscaler))?)));
        let stopped: Vec<_> = waits.iter().flatten().map(|(autoscaler, _)| *autoscaler).collect();
        let is_lucky = !self.turns_out_badly(pod);
        let number = self.add_node(class, &stopped, is_lucky).map_err(|why| {
            self.run.pods[pod].assumed = assumed;
            let mut waits = waits.into_iter().flatten();
            let wait = waits.find(|(autoscaler, _)| why == Some(NoNewNode::Down(*autoscaler)));
            (why, wait.map(|(_, wait)| wait))
        })?;
        let waited = self.now - self.run.pods[pod].created;
        let longest = waited + SCALE_UP_DELAY.1 + self.given.node_startup.1 + RETRY_BACKOFF;
        self.run.longest_capacity_wait = self.run.longest_capacity_wait.max(longest);
        self.run.pods[pod].new_node = Some(number);
        self.promise(
            pod,
            Site::default(),
            Wait::NewNode,
            self.run.new_nodes[number].1 + self.backoff(pod),
        );
        Ok(())
    }

    fn add_node(
        &mut self,
        class: PodClassId,
        stopped: &[Autoscaler],
        is_lucky: bool,
    ) -> Result<NewNodeId, Option<NoNewNode>> {
        let scheduling = self.scheduling.as_mut().ok_or(None)?;
        let zones = scheduling.search.scenario.affected.lost_zones.iter();
        let zones =
            zones.filter(|(_, node)| !self.nodes.timelines[*node].state_at(self.now).is_working());
        let lost_zones: Vec<_> = zones.map(|(zone, _)| zone).collect();
        let now = Provisioning { lost_zones: &lost_zones, stopped, is_lucky };
        let node = scheduling.snapshot.provision(class, &now, &mut self.rng)?;
        if node.number == self.run.new_nodes.len() {
            // Whoever it is added for, a pod in focus may land on it.
            let delay_fraction = self.trial.draws.delay.draw(&mut self.rng);
            let (least, most) = self.given.node_startup;
            let (least, most) = (least + SCALE_UP_DELAY.0, most + SCALE_UP_DELAY.1);
            self.run
                .new_nodes
                .push((node.pool, self.now + least + (most - least).scaled(delay_fraction)));
        }
        Ok(NewNodeId::new(node.number))
    }

    fn promise(&mut self, pod: usize, site: Site, wait: Wait, at: Time) {
        if let Some((scheduling, node)) = self.scheduling.as_mut().zip(site.node) {
            scheduling.placed.entry(node).or_default().push(pod);
        }
        (self.run.pods[pod].promised, self.run.pods[pod].wait) = (Some(site), Some(wait));
        (self.run.depends_on_others, self.run.was_tight) = (true, true);
        self.plan(at, Task::Bind(pod));
    }

    pub(super) fn bind_as_promised(&mut self, pod: usize) {
        let timeline = &mut self.run.pods[pod];
        if let Some(site) =
            timeline.promised.take().filter(|_| timeline.deletion.requested.is_none())
        {
            self.bind(pod, site, 0);
        }
    }
}
