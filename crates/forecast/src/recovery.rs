//! One trial of a [`Problem`]: deletions, replacements, and when those are Ready.

mod admission;
mod capacity;
mod failover;
mod kubelet;
mod owners;
mod prerequisites;
mod queue_order;
mod restarts;
mod scheduling;
mod search;
mod timeline;
mod trial;
mod volumes;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use fastrand::Rng;
use nodeloss_model::{Replaces, Settings, Span, Time};
use nodeloss_scheduler::Change;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::nodes::{HEALTHY, NodeTimeline, NodeTrial, NodeTrials};
use crate::partition::{DisplacedPod, Problem};
use crate::pods::{DeletionCause, EvictionClasses};
use admission::Refusals;
pub(crate) use failover::PROMOTION;
use owners::JobProgress;
use queue_order::QueueOrder;
use scheduling::Scheduling;
pub(crate) use search::{Search, SharedStates};
pub(crate) use timeline::{Binding, PodTimeline, Preempted, Run, Site, Wait};
use timeline::{HostId, NewNodeId, PrerequisiteShapeId, TimelineId};
pub(crate) use trial::{PodDraws, Trial};
pub use volumes::FORCE_DETACH;

/// The scheduler's longest back-off before it tries a pod again.
const RETRY_BACKOFF: Span = Span::secs(10);

/// A problem, with what its numbers refer to.
#[derive(Clone, Copy)]
pub(crate) struct Given<'a> {
    pub problem: &'a Problem,
    pub settings: &'a Settings,
    pub nodes: &'a NodeTrials,
    pub classes: &'a EvictionClasses<'a>,
    /// The least and the most time that a new node takes to be Ready.
    pub node_startup: (Span, Span),
}

/// Each bare number is a position in [`Run::pods`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Deleted(usize),
    Gone(usize),
    SyncJob {
        owner: usize,
    },
    Replace(usize),
    Schedule(usize),
    /// The node that it was promised is ready for it.
    Bind(usize),
    /// Its volumes are free, and wait for their attacher.
    Attach(usize),
    /// The node controller marks it not Ready.
    Mark(usize),
    /// A deletion that a webhook refused is tried again.
    Delete(usize),
    /// A standby takes its place.
    Promote(usize),
    /// Its quotas are counted again, now that its grace period is long over.
    Recount(usize),
    /// A preempted pod that is not among the problem's is gone. It is one of [`Run::preempted`].
    VictimGone {
        victim: usize,
    },
    /// Try a workload's waiting pods again, or everyone's.
    Retry {
        workload: Option<usize>,
    },
}

/// When a task is due, and its place among those at that instant.
type Planned = (Time, u64, Task);

struct Simulation<'a> {
    given: Given<'a>,
    trial: Trial,
    /// By pod of the problem: whether the trial's draws are for it. Empty if they are for all.
    focus: &'a [bool],
    nodes: &'a NodeTrial,
    order: QueueOrder,
    /// `None` where every replacement is known to find a sound node.
    scheduling: Option<Scheduling<'a>>,
    rng: Rng,
    /// Decides the order of events at one instant.
    salt: u64,
    /// At one instant, the scheduler sees every deletion before it places a replacement.
    is_batched: bool,
    now: Time,
    run: Run,
    agenda: BinaryHeap<Reverse<Planned>>,
    /// By pod of the problem: its newest replacement, or itself.
    latest: SmallVec<[usize; 4]>,
    /// By workload: Pending pods, and deleted ones whose replacement must wait.
    waiting: BTreeMap<usize, Vec<Task>>,
    /// When everyone is next tried again for a change in the nodes.
    planned_retry: Time,
    jobs: FxHashMap<usize, JobProgress>,
    /// The pods that have been bound with each claim.
    claimants: FxHashMap<u32, SmallVec<[usize; 2]>>,
    /// What is left of each of the problem's quotas.
    quotas: Vec<i64>,
    /// By owner.
    refusals: FxHashMap<usize, Refusals>,
}

/// Without a `search`, each replacement is bound at once to some node that stays healthy.
pub(crate) fn simulate<'a>(
    given: Given<'a>,
    trial: Trial,
    focus: &'a [bool],
    search: Option<Search<'a>>,
) -> Run {
    let (pods, mut rng) = (&given.problem.pods, Rng::with_seed(trial.seed));
    let order = QueueOrder::new(given, trial, focus, &mut rng);
    let mut simulation = Simulation {
        given,
        trial,
        focus,
        nodes: &given.nodes.trials[trial.node_trial],
        scheduling: search.map(|search| Scheduling::new(search, &order)),
        order,
        salt: rng.u64(..),
        is_batched: trial.draws.choice.flip(&mut rng),
        rng,
        now: Time::ZERO,
        run: Run {
            node_trial: trial.node_trial,
            // Some replacements are replaced in their turn, and growing would copy them all.
            pods: Vec::with_capacity(pods.len() * 9 / 4),
            ..Run::default()
        },
        agenda: BinaryHeap::with_capacity(2 * pods.len()),
        latest: (0..pods.len()).collect(),
        waiting: BTreeMap::new(),
        planned_retry: Time::MIN,
        jobs: FxHashMap::default(),
        claimants: FxHashMap::default(),
        quotas: given.problem.quotas.iter().map(|quota| quota.spare).collect(),
        refusals: FxHashMap::default(),
    };
    for (origin, pod) in pods.iter().enumerate() {
        simulation.create(origin, 0);
        simulation.run.pods[origin].successor = pod.successor;
    }
    // A pod that is starting may wait for the volume of one that is not.
    for is_starting in [false, true] {
        (0..pods.len())
            .filter(|pod| pods[*pod].is_starting == is_starting)
            .for_each(|pod| simulation.follow(pod));
    }
    while let Some(Reverse(next)) = simulation.agenda.pop() {
        while simulation.agenda.peek() == Some(&Reverse(next)) {
            simulation.agenda.pop();
        }
        simulation.now = next.0;
        simulation.perform(next.2);
    }
    simulation.run
}

impl<'a> Simulation<'a> {
    /// The existing pod that this one is, or replaces.
    fn origin(&self, pod: usize) -> &'a DisplacedPod {
        &self.given.problem.pods[self.run.pods[pod].origin]
    }

    fn replaces(&self, pod: usize) -> Replaces {
        self.given.problem.owners[self.origin(pod).owner].replaces
    }

    fn workload(&self, pod: usize) -> usize {
        self.given.problem.owners[self.origin(pod).owner].workload
    }

    fn is_in_focus(&self, origin: usize) -> bool {
        self.focus.get(origin).is_none_or(|is_in_focus| *is_in_focus)
    }

    fn draws(&self, origin: usize) -> PodDraws {
        let (own, others) = (self.trial.draws, self.trial.draws.for_others());
        match self.is_in_focus(origin) {
            true => own,
            // The later it leaves a quota, the worse for the pods in focus.
            false if !self.given.problem.pods[origin].quota_use.is_empty() => {
                PodDraws { delay: own.delay, ..others }
            }
            false => others,
        }
    }

    /// Whether something that the dump does not show turns out badly for the pod.
    fn turns_out_badly(&mut self, pod: usize) -> bool {
        self.draws(self.run.pods[pod].origin).unknowns.flip(&mut self.rng)
    }

    fn timeline(&self, site: Site) -> &'a NodeTimeline {
        site.timeline.map_or(&HEALTHY, |position| &self.nodes.timelines[position])
    }

    fn host(&self, host: usize) -> Site {
        let node = self.scheduling.as_ref().map(|scheduling| scheduling.search.hosts[host]);
        let timeline = self.order.timeline_of(host).map(TimelineId::new);
        Site { node, host: node.is_none().then_some(HostId::new(host)), timeline }
    }

    fn create(&mut self, origin: usize, generation: usize) -> usize {
        let delay_fraction = self.draws(origin).delay.draw(&mut self.rng);
        self.latest[origin] = self.run.pods.len();
        self.run.pods.push(PodTimeline {
            origin,
            generation,
            created: self.now,
            delay_fraction,
            ..PodTimeline::default()
        });
        self.latest[origin]
    }

    fn perform(&mut self, task: Task) {
        match task {
            // A failing Job may have brought the times forward since these were planned.
            Task::Deleted(pod) if self.run.pods[pod].deletion.requested != Some(self.now) => {}
            Task::Gone(pod) if self.run.pods[pod].deletion.gone != Some(self.now) => {}
            Task::Deleted(pod) if self.refuses_deletion(pod) => {}
            Task::Deleted(pod) => {
                // The scheduler knows of its own deletions.
                if self.run.pods[pod].deletion.cause != Some(DeletionCause::Preempted)
                    || self.run.pods[pod].generation == 0 && self.is_preempted_by_others(pod)
                {
                    self.tell_scheduler(pod, Change::Terminate);
                }
                self.plan_recount(pod);
                self.after_deletion(pod);
            }
            Task::Gone(pod) => {
                self.tell_scheduler(pod, Change::Remove);
                self.release_quotas(pod, true);
                self.after_removal(pod);
            }
            Task::Bind(pod) => self.bind_as_promised(pod),
            Task::Attach(pod) => self.attach(pod),
            Task::Mark(pod) => self.mark(pod),
            Task::Delete(pod) => self.delete_again(pod),
            Task::Promote(pod) => self.promote(pod),
            Task::Recount(pod) => self.release_quotas(pod, false),
            Task::VictimGone { victim } => self.replace_victim(victim),
            Task::SyncJob { owner } => self.sync_job(owner),
            Task::Replace(pod) => self.replace(pod),
            Task::Schedule(pod) => self.schedule(&[pod]),
            Task::Retry { workload } => self.retry(workload),
        }
    }

    fn retry(&mut self, workload: Option<usize>) {
        let tasks: Vec<Task> = match workload {
            Some(workload) => self.waiting.remove(&workload).unwrap_or_default(),
            None => std::mem::take(&mut self.waiting).into_values().flatten().collect(),
        };
        let mut pending = Vec::new();
        for task in tasks {
            match task {
                Task::Schedule(pod) => pending.push(pod),
                other => self.perform(other),
            }
        }
        pending.sort_by_cached_key(|pod| (Reverse(self.priority(*pod)), self.precedence(*pod)));
        self.schedule(&pending);
    }

    /// Holds a task, and records why.
    fn wait(&mut self, pod: usize, wait: Wait, task: Task) {
        self.run.pods[pod].set_wait(wait);
        self.hold(pod, task);
    }

    /// Holds a task until a node changes, or the pods around it do.
    fn hold(&mut self, pod: usize, task: Task) {
        self.waiting.entry(self.workload(pod)).or_default().push(task);
        let points = &self.nodes.turning_points;
        if let Some(&next) = points.get(points.partition_point(|at| *at <= self.now)) {
            let at = next + self.backoff(pod);
            if std::mem::replace(&mut self.planned_retry, at) != at {
                self.plan(at, Task::Retry { workload: None });
            }
        }
    }

    /// After something has happened to `pod`.
    fn retry_later(&mut self, workload: Option<usize>, pod: usize) {
        if workload
            .map_or(!self.waiting.is_empty(), |workload| self.waiting.contains_key(&workload))
        {
            self.plan(self.now + self.backoff(pod), Task::Retry { workload });
        }
    }

    /// All or nothing, so that many pods share one retry.
    fn backoff(&self, pod: usize) -> Span {
        if self.run.pods[pod].delay_fraction < 0.5 { Span::ZERO } else { RETRY_BACKOFF }
    }

    /// Pods whose events come first at one instant have a lower value. The top bit is clear.
    fn precedence(&self, pod: usize) -> u64 {
        let origin = self.run.pods[pod].origin;
        let goes_late =
            self.trial.at_front.is_some_and(|at_front| at_front != self.is_in_focus(origin));
        u64::from(goes_late) << 62 | Rng::with_seed(self.salt ^ origin as u64).u64(..) >> 2
    }

    fn plan(&mut self, at: Time, task: Task) {
        let order = match task {
            Task::Deleted(pod) | Task::Gone(pod) | Task::Replace(pod) => self.precedence(pod),
            Task::Schedule(pod) => u64::from(self.is_batched) << 63 | self.precedence(pod),
            _ => u64::MAX,
        };
        self.agenda.push(Reverse((at.max(self.now), order, task)));
    }
}
