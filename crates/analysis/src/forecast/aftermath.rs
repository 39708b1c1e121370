//! One run of some workloads through one course: deletions, replacements and where they land.

mod owners;
mod scheduling;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;
use nodeloss_model::{Span, Time};
use rustc_hash::FxHashMap;

use super::fate::{Exit, Presence, Tenancy};
use super::luck::PodLuck;
use super::world::{Staging, World};
use crate::index::{Index, NodeId, PodId};
use crate::placement::{Layout, Rivals, Unplaced};
use crate::workloads::{ControllerId, WorkloadId};
use owners::JobRun;
pub use volumes::FORCE_DETACH;

pub(super) type LifeId = usize;

/// An existing pod, or a replacement.
#[derive(Debug, Clone)]
pub(super) struct Life {
    /// The existing pod that it is, or copies.
    pub origin: PodId,
    /// 0 for the existing pod itself.
    pub generation: usize,
    pub created: Time,
    pub binding: Option<Binding>,
    /// When a replacement's containers start, and when it turns Ready.
    pub running: Option<Time>,
    pub started: Option<Time>,
    pub exit: Exit,
    pub presence: Vec<(Time, Presence)>,
    /// What it waited for last, or waits for still.
    pub wait: Option<Wait>,
    pub successor: Option<LifeId>,
    /// The course of its run.
    pub course: usize,
    pace: f64,
}

#[derive(Debug, Clone)]
pub(super) struct Binding {
    pub node: NodeId,
    pub at: Time,
    /// No other node would have done.
    pub only_choice: bool,
    tenancy: Tenancy,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Wait {
    NoNode(Rc<Unplaced>),
    /// A node fits, unless other workloads' replacements get there first.
    Outbid,
    Volume,
    /// Its successor waits for a lower ordinal.
    Predecessor,
    /// Its successor waits out a Job's back-off.
    Backoff,
    /// Its successor is refused by a webhook that has no backend.
    Webhook,
    /// Its Job has run out of retries.
    JobFailed,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Run {
    pub lives: Vec<Life>,
    /// Other workloads' replacements could have changed where its pods landed.
    pub contested: bool,
    /// Some pod had few nodes to choose from, or a lost one among them.
    pub was_tight: bool,
    /// Some replacements were cut short, as they would have gone on for ever.
    pub endless: bool,
}

/// What a run does about replacements of the workloads that it leaves out.
#[derive(Clone, Copy)]
pub(super) enum Others<'a> {
    Ignore,
    /// They are proved to leave room, and no lost node is open, so any node stands for all.
    LeaveRoom,
    /// Note whether they could take the room.
    Watch(&'a Rivals),
    /// Let them take it whenever they could.
    Yield(&'a Rivals),
}

impl Others<'_> {
    fn has_rivals(self) -> bool {
        matches!(self, Self::Watch(rivals) if !rivals.is_empty())
    }
}

pub(super) struct Setup<'a> {
    pub staging: Staging<'a>,
    /// The existing pods to follow.
    pub pods: &'a [PodId],
    /// For each workload, the others whose placement rules look at it.
    pub watchers: &'a FxHashMap<WorkloadId, Vec<WorkloadId>>,
    pub luck: &'a dyn Fn(PodId) -> PodLuck,
    /// Pods whose events come first at one instant have a lower value.
    pub precedence: &'a dyn Fn(PodId) -> u64,
    /// At one instant, the scheduler sees every deletion before it places a replacement.
    pub batched: bool,
    pub others: Others<'a>,
    pub seed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Deleted(LifeId),
    Gone(LifeId),
    JobSync(ControllerId),
    Replace(LifeId),
    Schedule(LifeId),
    /// Try a workload's waiting pods again, or everyone's.
    Retry(Option<WorkloadId>),
}

struct Simulation<'a> {
    world: &'a World<'a>,
    index: &'a Index<'a>,
    setup: Setup<'a>,
    rng: Rng,
    now: Time,
    run: Run,
    agenda: BTreeSet<(Time, (bool, u64), Task)>,
    layout: Layout,
    /// The newest life of each existing pod.
    latest: FxHashMap<PodId, LifeId>,
    /// Pending pods, and StatefulSet pods whose successor must wait.
    waiting: BTreeMap<WorkloadId, Vec<Task>>,
    jobs: FxHashMap<ControllerId, JobRun>,
    /// The lives that have been bound with each claim.
    claimants: FxHashMap<nodeloss_model::Name, Vec<LifeId>>,
}

/// The scheduler's longest back-off before it tries a pod again.
const RETRY_BACKOFF: Span = Span::secs(10);

pub(super) fn run<'a>(world: &'a World<'a>, setup: Setup<'a>) -> Run {
    let pods = setup.pods;
    let mut simulation = Simulation {
        world,
        index: world.index,
        rng: Rng::with_seed(setup.seed),
        setup,
        now: Time::ZERO,
        run: Run::default(),
        agenda: BTreeSet::new(),
        layout: Layout::default(),
        latest: FxHashMap::default(),
        waiting: BTreeMap::new(),
        jobs: FxHashMap::default(),
        claimants: FxHashMap::default(),
    };
    // A pod that is starting may wait for the volume of one that is not.
    let (starting, others): (Vec<PodId>, _) =
        pods.iter().partition(|pod| world.roster.starting.contains(pod));
    others.into_iter().chain(starting).for_each(|pod| simulation.follow(pod));
    for life in &mut simulation.run.lives {
        life.successor = world
            .roster
            .successors
            .get(&life.origin)
            .and_then(|new| simulation.latest.get(new))
            .copied();
    }
    while let Some((now, _, task)) = simulation.agenda.pop_first() {
        simulation.now = now;
        simulation.perform(task);
    }
    simulation.run
}

impl Simulation<'_> {
    fn follow(&mut self, pod: PodId) {
        let life = self.add_life(pod, 0);
        match self.index.node_of(pod) {
            Some(node) => {
                if self.world.roster.starting.contains(&pod) {
                    self.start(life, node);
                }
                self.settle(life, node, Tenancy::existing(self.index, pod, node), false);
            }
            None => self.follow_pending(life),
        }
    }

    fn add_life(&mut self, origin: PodId, generation: usize) -> LifeId {
        let pace = (self.setup.luck)(origin).pace.draw(&mut self.rng);
        self.run.lives.push(Life {
            origin,
            generation,
            created: self.now,
            binding: None,
            running: None,
            started: None,
            exit: Exit::default(),
            presence: Vec::new(),
            wait: None,
            successor: None,
            course: self.setup.staging.number,
            pace,
        });
        self.latest.insert(origin, self.run.lives.len() - 1);
        self.run.lives.len() - 1
    }

    /// Its node's history is known, so a bound pod's whole future is too.
    fn settle(&mut self, id: LifeId, node: NodeId, tenancy: Tenancy, only_choice: bool) {
        let (history, life) = (self.setup.staging.history(node), &self.run.lives[id]);
        // A countdown on a node that the scenario leaves alone is no part of the loss.
        let is_leaving = life.generation == 0 && self.index.pod(life.origin).terminating;
        let exit = if is_leaving || self.world.cast.slot_of(node).is_some() {
            tenancy.exit(self.index.settings, history, self.world.lags(life.origin), life.pace)
        } else {
            Exit::default()
        };
        let presence = tenancy.presence(history, &exit, life.started, life.pace);
        let life = &mut self.run.lives[id];
        (life.presence, life.binding) =
            (presence, Some(Binding { node, at: self.now, only_choice, tenancy }));
        let pod = self.index.pod(life.origin);
        for claim in &pod.spec.claims {
            self.claimants.entry(pod.name.sibling(claim)).or_default().push(id);
        }
        self.leave(id, exit);
    }

    fn leave(&mut self, id: LifeId, exit: Exit) {
        if let Some(at) = exit.deleted.filter(|_| exit.cause.is_some()) {
            self.plan(at, Task::Deleted(id));
        }
        if let Some(at) = exit.gone {
            self.plan(at, Task::Gone(id));
        }
        self.run.lives[id].exit = exit;
    }

    fn bind(&mut self, id: LifeId, node: NodeId, only_choice: bool) {
        let origin = self.run.lives[id].origin;
        self.start(id, node);
        self.layout.bind(self.index, origin, node);
        self.settle(id, node, Tenancy::new(self.index, origin, node, self.now), only_choice);
        self.wake_peers(origin);
    }

    /// Works out when a pod that is bound by now turns Ready.
    fn start(&mut self, id: LifeId, node: NodeId) {
        let (origin, pace) = (self.run.lives[id].origin, self.run.lives[id].pace);
        let (history, pod) = (self.setup.staging.history(node), self.index.pod(origin));
        let attached = self.volumes_free(id, node);
        let (least, most) = self.index.startup(self.index.workload(origin));
        // The copy of a pod that was failing anyway may well fail too.
        let was_failing = !pod.ready
            && !self.world.roster.starting.contains(&origin)
            && self
                .index
                .node_of(origin)
                .is_some_and(|home| self.setup.staging.history(home).start.is_working());
        let fails = was_failing && (self.setup.luck)(origin).unknowns.flip(&mut self.rng);
        let life = &mut self.run.lives[id];
        life.running = attached.and_then(|from| history.kubelet_finishes(from, Span::ZERO));
        life.started = (life.running.filter(|_| !fails))
            .and_then(|from| history.kubelet_finishes(from, least + (most - least).scaled(pace)));
        if attached != Some(self.now) {
            life.wait = Some(Wait::Volume);
        }
        if let Some(at) = self.run.lives[id].started {
            self.plan(at, Task::Retry(Some(self.index.workload_id(origin))));
        }
    }

    fn perform(&mut self, task: Task) {
        match task {
            // A failing Job may have brought the times forward since these were planned.
            Task::Deleted(id) if self.run.lives[id].exit.deleted != Some(self.now) => {}
            Task::Gone(id) if self.run.lives[id].exit.gone != Some(self.now) => {}
            Task::Deleted(id) => {
                let Life { origin, ref binding, .. } = self.run.lives[id];
                binding
                    .iter()
                    .for_each(|binding| self.layout.terminate(self.index, origin, binding.node));
                self.after_deletion(id);
                self.wake_peers(origin);
            }
            Task::Gone(id) => {
                let Life { origin, ref binding, pace, .. } = self.run.lives[id];
                binding
                    .iter()
                    .for_each(|binding| self.layout.remove(self.index, origin, binding.node));
                self.after_removal(id);
                self.retry_later(None, pace);
            }
            Task::JobSync(job) => self.sync_job(job),
            Task::Replace(id) => self.replace(id),
            Task::Schedule(id) => self.schedule(&[id]),
            Task::Retry(workload) => {
                let tasks: Vec<Task> = match workload {
                    Some(workload) => self.waiting.remove(&workload).unwrap_or_default(),
                    None => std::mem::take(&mut self.waiting).into_values().flatten().collect(),
                };
                let mut pending = Vec::new();
                for task in tasks {
                    match task {
                        Task::Schedule(id) => pending.push(id),
                        other => self.perform(other),
                    }
                }
                pending.sort_by_key(|id| self.turn_of(*id));
                self.schedule(&pending);
            }
        }
    }

    /// Holds a task until a node changes, or the pods around it do.
    fn hold(&mut self, id: LifeId, task: Task) {
        let Life { origin, pace, .. } = self.run.lives[id];
        self.waiting.entry(self.index.workload_id(origin)).or_default().push(task);
        let points = &self.setup.staging.course.turning_points;
        if let Some(&next) = points.get(points.partition_point(|at| *at <= self.now)) {
            self.plan(next + self.backoff(pace), Task::Retry(None));
        }
    }

    fn wake_peers(&mut self, pod: PodId) {
        let (workload, watchers) = (self.index.workload_id(pod), self.setup.watchers);
        for &watcher in watchers.get(&workload).into_iter().flatten() {
            self.retry_later(Some(watcher), self.run.lives[self.latest[&pod]].pace);
        }
    }

    fn retry_later(&mut self, workload: Option<WorkloadId>, pace: f64) {
        if workload
            .map_or(!self.waiting.is_empty(), |workload| self.waiting.contains_key(&workload))
        {
            self.plan(self.now + self.backoff(pace), Task::Retry(workload));
        }
    }

    /// All or nothing, so that many pods share one retry.
    fn backoff(&self, pace: f64) -> Span {
        RETRY_BACKOFF.scaled(pace.round())
    }

    /// The scheduler's queue goes by priority.
    fn turn_of(&self, id: LifeId) -> (std::cmp::Reverse<i32>, u64) {
        let origin = self.run.lives[id].origin;
        (std::cmp::Reverse(self.index.pod(origin).spec.priority), (self.setup.precedence)(origin))
    }

    fn plan(&mut self, at: Time, task: Task) {
        let order = match task {
            Task::Deleted(id) | Task::Gone(id) | Task::Replace(id) | Task::Schedule(id) => {
                let places = matches!(task, Task::Schedule(_));
                (places && self.setup.batched, (self.setup.precedence)(self.run.lives[id].origin))
            }
            Task::JobSync(_) | Task::Retry(_) => (true, u64::MAX),
        };
        self.agenda.insert((at.max(self.now), order, task));
    }
}
