//! Finds each replacement a node, and keeps the scheduler's snapshot up to date.

use std::sync::Arc;

use nodeloss_model::{NodeId, Time};
use nodeloss_scheduler::{
    Change, Diagnosis, NodeChoice, NodeSet, PodClassId, Scheduled, Snapshot, TermId,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::queue_order::QueueOrder;
use super::search::timeline_at;
use super::{Search, SharedStates, Simulation, Site, Task, TimelineId, Wait};
use crate::nodes::Sampling;

pub(super) struct Scheduling<'a> {
    pub search: Search<'a>,
    pub snapshot: Snapshot<'a>,
    /// The pods that have been given each node.
    pub placed: FxHashMap<NodeId, SmallVec<[usize; 2]>>,
    /// The snapshot has the nodes as they are then.
    nodes_at: Time,
    /// By position: the position of each affected node's timeline. Empty if each has its own.
    pub order: SmallVec<[usize; 8]>,
    /// The workloads with a Pending pod whose rules look at each term.
    watchers: FxHashMap<TermId, SmallVec<[usize; 2]>>,
}

impl<'a> Scheduling<'a> {
    pub fn new(search: Search<'a>, queue: &QueueOrder) -> Self {
        let (scenario, mut order) = (search.scenario, SmallVec::<[usize; 8]>::new());
        if SharedStates::reorders(scenario)
            && scenario.affected.nodes.len() > scenario.affected.scenario.groups.len()
        {
            order.extend(0..scenario.affected.nodes.len());
            for (host, node) in search.hosts.iter().enumerate() {
                let holder =
                    order.iter().position(|timeline| Some(*timeline) == queue.timeline_of(host));
                scenario
                    .affected
                    .position_of(*node)
                    .zip(holder)
                    .into_iter()
                    .for_each(|(a, b)| order.swap(a, b));
            }
        }
        let states = search.states.at(scenario, 0, &[], Time::MIN);
        let snapshot = Snapshot::with_nodes(&scenario.baseline.scheduler, states);
        let (placed, watchers) = Default::default();
        Self { search, snapshot, placed, nodes_at: Time::MAX, order, watchers }
    }

    pub fn site(&self, node: NodeId) -> Site {
        let position = self.search.scenario.affected.position_of(node);
        Site {
            node: Some(node),
            host: None,
            timeline: position.map(|position| TimelineId::new(timeline_at(&self.order, position))),
        }
    }
}

impl Simulation<'_> {
    pub(super) fn class(&self, pod: usize) -> Option<PodClassId> {
        let (search, timeline) = (self.scheduling.as_ref()?.search, &self.run.pods[pod]);
        let (scheduler, id) = (&search.scenario.baseline.scheduler, search.pods[timeline.origin]);
        Some(if timeline.generation == 0 {
            scheduler.class_of(id)
        } else {
            scheduler.replacement_class(id)
        })
    }

    /// The scheduler's queue goes by priority.
    pub(super) fn priority(&self, pod: usize) -> Option<i32> {
        let search = self.scheduling.as_ref()?.search;
        Some(search.scenario.index.pod(search.pods[self.run.pods[pod].origin]).spec.priority)
    }

    /// The node that its owner's template names.
    pub(super) fn pinned_site(&self, pod: usize) -> Option<Site> {
        let scheduling = self.scheduling.as_ref()?;
        let (index, id) =
            (scheduling.search.scenario.index, scheduling.search.pods[self.run.pods[pod].origin]);
        Some(scheduling.site(index.node_named(index.controller(id).pinned_to()?)?))
    }

    pub(super) fn tell_scheduler(&mut self, pod: usize, change: Change) {
        let site = self.run.pods[pod].binding.map(|binding| binding.site).unwrap_or_default();
        let (Some((class, node)), Some(scheduling)) =
            (self.class(pod).zip(site.node), &mut self.scheduling)
        else {
            return;
        };
        scheduling.snapshot.apply(change, class, node);
        let only_counts = scheduling.search.only_counts;
        self.wake_watchers(pod, class);
        if change == Change::Remove
            && !only_counts
            && !self.timeline(site).state_at(self.now).deleted
        {
            self.retry_later(None, pod);
        }
    }

    fn wake_watchers(&mut self, pod: usize, class: PodClassId) {
        let Some(scheduling) = self.scheduling.as_mut().filter(|it| !it.watchers.is_empty()) else {
            return;
        };
        let terms = scheduling.search.scenario.baseline.scheduler.terms_counting(class);
        let watchers = terms.iter().filter_map(|term| scheduling.watchers.remove(term)).flatten();
        for workload in watchers.collect::<SmallVec<[usize; 4]>>() {
            self.retry_later(Some(workload), pod);
        }
    }

    pub(super) fn schedule(&mut self, pods: &[usize]) {
        let mut refused: FxHashMap<Option<PodClassId>, Wait> = FxHashMap::default();
        for &pod in pods {
            let (timeline, risk) = (&self.run.pods[pod], self.origin(pod).risk);
            if timeline.deletion.requested.is_some() {
                continue;
            }
            let waits_until = timeline.created + risk.longest_wait;
            if self.trial.is_outbid && !risk.may_be_outbid && self.now < waits_until {
                self.run.pods[pod].wait = Some(Wait::Outbid);
                self.plan(waits_until, Task::Schedule(pod));
                continue;
            }
            let class = self.class(pod);
            let wait = match refused.get(&class) {
                Some(wait) => wait.clone(),
                None => {
                    let Err(wait) = self.place(pod, class) else { continue };
                    if pods.len() > 1 && class.is_some() {
                        refused.insert(class, wait.clone());
                    }
                    wait
                }
            };
            self.wait(pod, wait, Task::Schedule(pod));
        }
    }

    fn place(&mut self, pod: usize, class: Option<PodClassId>) -> Result<(), Wait> {
        let is_outbid = self.trial.is_outbid && self.origin(pod).risk.may_be_outbid;
        match class {
            Some(class) => self.search(pod, class, is_outbid)?,
            None if is_outbid => return Err(Wait::Outbid),
            None => {
                self.run.needs_search |= self.now < self.nodes.closed_at;
                self.bind(pod, Site::default(), usize::MAX);
            }
        }
        self.run.has_scheduled = true;
        Ok(())
    }

    fn search(&mut self, pod: usize, class: PodClassId, is_outbid: bool) -> Result<(), Wait> {
        let (now, nodes) = (self.now, self.nodes);
        let choice = match self.draws(self.run.pods[pod].origin).choice {
            Sampling::Low => NodeChoice::Best,
            Sampling::High => NodeChoice::Worst,
            Sampling::Ends | Sampling::Uniform => NodeChoice::Any,
        };
        let Some(scheduling) = &mut self.scheduling else { return Ok(()) };
        let Search { scenario, states, .. } = scheduling.search;
        let (scheduler, affected) = (&scenario.baseline.scheduler, &scenario.affected.nodes);
        // To a pod that needs a Ready node, a NoExecute taint on a lost one makes no difference.
        let needs_ready_node = !scheduler.tolerates_unready(class);
        let past_points =
            &nodes.turning_points[..nodes.turning_points.partition_point(|at| *at <= now)];
        let at = past_points.last().copied().filter(|_| needs_ready_node).unwrap_or(now);
        if std::mem::replace(&mut scheduling.nodes_at, at) != at {
            scheduling.snapshot.set_nodes(states.at(
                scenario,
                self.trial.node_trial,
                &scheduling.order,
                at,
            ));
        }
        if is_outbid && !scheduling.snapshot.feasible(class).is_empty() {
            return Err(Wait::Outbid);
        }
        let failing = |fitting: &NodeSet| {
            let open = affected
                .iter()
                .enumerate()
                .take_while(|_| now < nodes.closed_at || !needs_ready_node);
            let fails = |position: usize| {
                let timeline = &nodes.timelines[timeline_at(&scheduling.order, position)];
                timeline.when(now, |state| !state.is_working()).is_some()
            };
            open.filter(|(position, node)| fitting.contains(**node) && fails(*position))
                .map(|(_, node)| *node)
                .collect()
        };
        let Some(scheduled) = scheduling.snapshot.schedule(class, choice, failing, &mut self.rng)
        else {
            return self.find_capacity(pod, class);
        };
        let Scheduled { node, choices, is_tight, outscored_failing_node } = scheduled;
        let site = scheduling.site(node);
        scheduling.placed.entry(node).or_default().push(pod);
        // The headroom knows only the capacity that the unaffected nodes have now.
        let is_freed = scenario
            .followed
            .leaving
            .iter()
            .any(|other| scenario.index.node_of(*other) == Some(node));
        self.run.depends_on_others |= outscored_failing_node || is_freed || site.timeline.is_some();
        self.run.was_tight |= is_tight;
        self.bind(pod, site, choices);
        self.wake_watchers(pod, class);
        Ok(())
    }

    /// For a pod that fits on no node as they are.
    fn find_capacity(&mut self, pod: usize, class: PodClassId) -> Result<(), Wait> {
        // A pod that was Pending before the loss has had its chance.
        let is_new = self.run.pods[pod].generation > 0 || self.origin(pod).is_successor;
        if is_new && self.preempt(pod, class) {
            return Ok(());
        }
        let (no_new_node, lost_autoscaler) = match is_new.then(|| self.provision(pod, class)) {
            Some(Ok(())) => return Ok(()),
            Some(Err(why)) => why,
            None => (None, None),
        };
        let (now, nodes, workload) = (self.now, self.nodes, self.workload(pod));
        let is_in_focus = self.is_in_focus(self.run.pods[pod].origin);
        let Some(scheduling) = &mut self.scheduling else { return Ok(()) };
        let (Search { scenario, only_counts, .. }, snapshot) =
            (scheduling.search, &mut scheduling.snapshot);
        let lacked_capacity = self.run.pods[pod].wait.as_ref().is_some_and(Wait::lacks_capacity);
        let wait = match is_in_focus && !only_counts {
            true => Wait::NoNode(Arc::new(Diagnosis { no_new_node, ..snapshot.diagnose(class) })),
            false => Wait::Unexplained {
                lacks_capacity: only_counts
                    && (lacked_capacity || snapshot.diagnose(class).lacks_capacity()),
            },
        };
        // Another workload's pod that leaves a node which has returned may free capacity there.
        let has_returning_node = || {
            nodes.timelines.iter().any(|node| node.when(now, |state| state.is_working()).is_some())
        };
        self.run.depends_on_others |=
            SharedStates::reorders(scenario) && wait.lacks_capacity() && has_returning_node();
        self.run.was_tight = true;
        for (term, _) in scenario.baseline.scheduler.terms_watched(class).filter(|_| !only_counts) {
            let watchers = scheduling.watchers.entry(term).or_default();
            watchers.extend((!watchers.contains(&workload)).then_some(workload));
        }
        Err(lost_autoscaler.filter(|_| !only_counts).unwrap_or(wait))
    }
}
