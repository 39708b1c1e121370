//! Chooses the runs that bound what happens to some workloads.
//!
//! Workloads are run alone, first and last in every queue, for as long as the others provably
//! cannot affect them. Where room is contested they are run together with all the others.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;
use nodeloss_model::Name;
use rustc_hash::{FxHashMap, FxHashSet};

use super::aftermath::{Others, Run, Setup, Wait, run};
use super::cast::Slot;
use super::luck::{Bias, PodLuck};
use super::world::{Staging, World};
use crate::index::PodId;
use crate::placement::{Rivals, ports_clash};
use crate::workloads::{Policy, WorkloadId};

/// Pods to simulate, over all runs of one kind.
const EFFORT: usize = 120_000;
const FEWEST_RUNS: usize = 8;
const MOST_RUNS: usize = 1200;
/// With more pods to move than this, contested room is bounded rather than played out.
const MOST_JOINT_PODS: usize = 400;

pub(super) struct Study<'a> {
    world: &'a World<'a>,
    /// The pods to follow, for each workload that the scenario can change.
    involved: BTreeMap<WorkloadId, Vec<PodId>>,
    everyone: Vec<PodId>,
    /// Workloads whose pods' placement or volumes depend on one another.
    entangled: FxHashMap<WorkloadId, BTreeSet<WorkloadId>>,
    watchers: FxHashMap<WorkloadId, Vec<WorkloadId>>,
    rivals: Rivals,
    shared_runs: OnceCell<Vec<Rc<Run>>>,
    shortfall: OnceCell<Option<(usize, usize)>>,
}

/// How one run treats the pods in focus. The others get the opposite luck.
#[derive(Clone, Copy)]
struct Take {
    course: usize,
    /// First in the queue, last, or anywhere.
    front: Option<bool>,
    luck: PodLuck,
    seed: u64,
}

impl<'a> Study<'a> {
    pub fn new(world: &'a World<'a>) -> Self {
        let involved = world.roster.by_workload(world.index);
        let everyone: Vec<PodId> = involved.values().flatten().copied().collect();
        let rivals =
            Rivals::new(world.index, everyone.iter().copied().filter(|pod| competes(world, *pod)));
        let (entangled, watchers, shared_runs, shortfall) = Default::default();
        let mut study =
            Self { world, involved, everyone, entangled, watchers, rivals, shared_runs, shortfall };
        study.find_relations();
        study
    }

    fn find_relations(&mut self) {
        let (index, placer) = (self.world.index, &self.world.placer);
        let followed: FxHashSet<PodId> = self.everyone.iter().copied().collect();
        let mut likenesses = FxHashSet::default();
        let mut claims: FxHashMap<Name, WorkloadId> = FxHashMap::default();
        let mut with_ports: Vec<PodId> = Vec::new();
        let mut pairs = BTreeSet::new();
        for &pod in self.everyone.iter().filter(|pod| likenesses.insert(placer.likeness(**pod))) {
            let (own, workload) = (index.pod(pod), index.workload_id(pod));
            let related = placer.related(pod).into_iter().filter(|other| followed.contains(other));
            pairs.extend(related.map(|other| (workload, index.workload_id(other))));
            for claim in &own.spec.claims {
                pairs.extend(
                    claims.insert(own.name.sibling(claim), workload).map(|other| (workload, other)),
                );
            }
            if !own.spec.host_ports.is_empty() && competes(self.world, pod) {
                let clashes = |other: &&PodId| {
                    ports_clash(&own.spec.host_ports, &index.pod(**other).spec.host_ports)
                };
                pairs.extend(
                    with_ports
                        .iter()
                        .filter(clashes)
                        .map(|other| (workload, index.workload_id(*other))),
                );
                with_ports.push(pod);
            }
        }
        for (watcher, watched) in pairs {
            self.watchers.entry(watched).or_default().push(watcher);
            self.entangled.entry(watcher).or_default().insert(watched);
            self.entangled.entry(watched).or_default().insert(watcher);
        }
    }

    pub fn follows(&self, pod: PodId) -> bool {
        let own = self.involved.get(&self.world.index.workload_id(pod));
        own.is_some_and(|pods| pods.binary_search(&pod).is_ok())
    }

    /// Runs that cover the ways in which `focus` may fare. They may hold other workloads too.
    pub fn runs(&self, focus: &[WorkloadId]) -> Vec<Rc<Run>> {
        let members = self.with_entangled(focus);
        let own = members.iter().flat_map(|workload| &self.involved[workload]);
        let pods: Vec<PodId> = own
            .chain(&self.world.roster.leaving)
            .copied()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let competing = pods.iter().copied().filter(|pod| competes(self.world, *pod));
        let rivals = self.rivals.without(self.world.index, competing);
        let is_crowd = self.everyone.len() > MOST_JOINT_PODS;
        let others = if is_crowd && self.shortfall().is_none() {
            Others::Ignore
        } else {
            Others::Watch(&rivals)
        };

        let own = focus.iter().map(|workload| self.involved[workload].len()).sum::<usize>();
        let affordable = |pods: usize| EFFORT * own / self.everyone.len() / pods;
        let mut runs = Vec::new();
        for take in self.takes(focus, affordable(pods.len())) {
            let run = self.play(focus, &pods, take, others);
            if run.contested && !is_crowd {
                let joint = self.takes(focus, affordable(self.everyone.len()));
                let joint =
                    joint.map(|take| self.play(focus, &self.everyone, take, Others::Ignore));
                return joint.chain(self.shared_runs().iter().cloned()).collect();
            }
            runs.push(run);
        }
        if runs.iter().any(|run| run.contested) {
            runs.extend(
                self.takes(focus, 0)
                    .take(2)
                    .map(|take| self.play(focus, &pods, take, Others::Yield(&rivals))),
            );
        }
        runs
    }

    /// The least and the most replacements that find no room when all compete, if any run has some.
    pub fn shortfall(&self) -> Option<(usize, usize)> {
        let stranded = |run: &Rc<Run>| {
            let unbound =
                run.lives.iter().filter(|life| life.generation > 0 && life.binding.is_none());
            unbound
                .filter(|life| matches!(&life.wait, Some(Wait::NoNode(why)) if why.lacks_room()))
                .count()
        };
        let counts = || self.shared_runs().iter().map(stranded);
        *self
            .shortfall
            .get_or_init(|| Some((counts().min()?, counts().max().filter(|most| *most > 0)?)))
    }

    /// Runs of everyone together, in which nobody is favoured.
    fn shared_runs(&self) -> &[Rc<Run>] {
        self.shared_runs.get_or_init(|| {
            let count = (EFFORT / 4 / self.everyone.len().max(1)).clamp(2, MOST_RUNS);
            let take = |number: usize| {
                let pace = [Bias::Low, Bias::Ends, Bias::High, Bias::Uniform][number % 4];
                let choice = [Bias::Low, Bias::Uniform, Bias::Uniform][number % 3];
                let luck = PodLuck { pace, choice, unknowns: Bias::Uniform };
                Take {
                    course: number % self.world.courses.len(),
                    front: None,
                    luck,
                    seed: number as u64,
                }
            };
            let all: Vec<WorkloadId> = self.involved.keys().copied().collect();
            (0..count)
                .map(|number| self.play(&all, &self.everyone, take(number), Others::Ignore))
                .collect()
        })
    }

    /// The best and the worst on each course in turn, then the crossed cases, then mixtures.
    fn takes(&self, focus: &[WorkloadId], affordable: usize) -> impl Iterator<Item = Take> + use<> {
        let courses = self.world.courses.len();
        let is_simple = self.world.cast.nodes.len() == 1
            && self.world.cast.step_times.len() <= 1
            && self.with_entangled(focus).iter().map(|w| self.involved[w].len()).sum::<usize>()
                == 1;
        let wanted = if is_simple { courses * 4 } else { MOST_RUNS };
        let count = affordable.min(wanted).max(FEWEST_RUNS);
        let extreme_courses = courses.min((count / 6).max(FEWEST_RUNS / 2));
        (0..count).map(move |number| {
            let (seed, is_best) = (number as u64, number % 2 == 0);
            let bias = if is_best { Bias::Low } else { Bias::High };
            let (course, front, luck) = match number / 2 / extreme_courses {
                0 => (number / 2 % extreme_courses, Some(is_best), PodLuck::all(bias)),
                1 => {
                    let luck = PodLuck { pace: bias.opposite(), ..PodLuck::all(bias) };
                    (number / 2 % extreme_courses, Some(is_best ^ (number / 2 % 3 == 0)), luck)
                }
                _ => {
                    let mut rng = Rng::with_seed(seed);
                    let mut bias =
                        || [Bias::Low, Bias::High, Bias::Ends, Bias::Uniform][rng.usize(..4)];
                    let luck = PodLuck { pace: bias(), choice: bias(), unknowns: bias() };
                    (
                        rng.usize(..courses),
                        [None, None, Some(true), Some(false)][rng.usize(..4)],
                        luck,
                    )
                }
            };
            Take { course, front, luck, seed }
        })
    }

    fn play(
        &self,
        focus: &[WorkloadId],
        pods: &[PodId],
        take: Take,
        others: Others<'_>,
    ) -> Rc<Run> {
        let (world, index) = (self.world, self.world.index);
        let mut rng = Rng::with_seed(take.seed);
        let in_focus = |pod: PodId| focus.binary_search(&index.workload_id(pod)).is_ok();
        let mut staging = Staging::new(&world.cast, &world.courses[take.course]);
        staging.shuffle(&self.hosts(pods.iter().copied()), &mut rng);
        if let Some(front) = take.front {
            staging.line_up(&self.hosts(pods.iter().copied().filter(|pod| in_focus(*pod))), front);
        }
        let rest = PodLuck {
            pace: take.luck.pace.opposite(),
            choice: Bias::Uniform,
            unknowns: Bias::Uniform,
        };
        let salt = rng.u64(..);
        let precedence = |pod: PodId| {
            let goes_late = take.front.is_some_and(|front| front != in_focus(pod));
            u64::from(goes_late) << 63 | Rng::with_seed(salt ^ pod as u64).u64(..) >> 2
        };
        let setup = Setup {
            staging,
            pods,
            watchers: &self.watchers,
            luck: &|pod| if in_focus(pod) { take.luck } else { rest },
            precedence: &precedence,
            batched: take.luck.choice.flip(&mut rng),
            others,
            seed: rng.u64(..),
        };
        Rc::new(run(world, setup))
    }

    /// The failing nodes that these pods are on, those with the most of them first.
    fn hosts(&self, pods: impl Iterator<Item = PodId>) -> Vec<Slot> {
        let mut counts: BTreeMap<Slot, usize> = BTreeMap::new();
        for slot in pods.filter_map(|pod| self.world.cast.slot_of(self.world.index.node_of(pod)?)) {
            *counts.entry(slot).or_default() += 1;
        }
        let mut slots: Vec<Slot> = counts.keys().copied().collect();
        slots.sort_by_key(|slot| Reverse(counts[slot]));
        slots
    }

    fn with_entangled(&self, focus: &[WorkloadId]) -> BTreeSet<WorkloadId> {
        let (mut members, mut unvisited) = (BTreeSet::new(), focus.to_vec());
        while let Some(workload) = unvisited.pop() {
            if members.insert(workload) {
                unvisited.extend(self.entangled.get(&workload).into_iter().flatten());
            }
        }
        members
    }

    /// One run with every draw left to chance.
    #[cfg(test)]
    pub fn sample(&self, seed: u64) -> Rc<Run> {
        let all: Vec<WorkloadId> = self.involved.keys().copied().collect();
        let take = Take { course: 0, front: None, luck: PodLuck::all(Bias::Uniform), seed };
        self.play(&all, &self.everyone, take, Others::Ignore)
    }
}

/// Whether the pod, or a copy of it, may come to look for a node.
fn competes(world: &World<'_>, pod: PodId) -> bool {
    let is_replaced =
        !matches!(world.index.policy(pod), Policy::Daemon | Policy::Static | Policy::Bare);
    world.index.node_of(pod).is_none() || is_replaced && world.is_exposed(pod)
}
