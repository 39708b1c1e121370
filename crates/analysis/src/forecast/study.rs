//! Chooses the runs that bound what happens to some workloads.
//!
//! Workloads are run alone, first and last in every queue, for as long as the others provably
//! cannot affect them. Where room is contested they are run together with all the others.

mod relations;

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::aftermath::{Others, Run, Setup, Wait, run};
use super::cast::Slot;
use super::luck::{Bias, PodLuck};
use super::sketch::{Sketch, Sketcher};
use super::world::{Staging, World};
use crate::index::PodId;
use crate::placement::Rivals;
use crate::workloads::WorkloadId;
use relations::Relations;

/// Pods to simulate, over all runs of one kind.
const EFFORT: usize = 120_000;
const FEWEST_RUNS: usize = 8;
const MOST_RUNS: usize = 1200;
/// With more pods to move than this, contested room is bounded rather than played out.
const MOST_JOINT_PODS: usize = 400;

pub(super) struct Study<'a> {
    world: &'a World<'a>,
    /// Each workload that the scenario can change.
    pub involved: BTreeMap<WorkloadId, Involved>,
    relations: OnceCell<Relations>,
    rivals: OnceCell<Rivals>,
    shared_runs: OnceCell<Vec<Rc<Run>>>,
    shortfall: OnceCell<Option<(usize, usize)>>,
}

pub(super) struct Involved {
    /// The pods to follow, in order.
    pub pods: Vec<PodId>,
    pub sketch: Option<Sketch>,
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
        let everyone = &world.roster.followed;
        let movers = everyone.iter().copied().filter(|pod| competes(world, *pod));
        let mut sketcher = Sketcher::new(world, movers, everyone.len() > MOST_JOINT_PODS);
        let involve = |(workload, pods): (WorkloadId, Vec<PodId>)| {
            let sketch = sketcher.as_mut().and_then(|sketcher| sketcher.sketch(workload, &pods));
            (workload, Involved { pods, sketch })
        };
        let involved = world.roster.by_workload(world.index).into_iter().map(involve).collect();
        let (relations, rivals, shared_runs, shortfall) = Default::default();
        Self { world, involved, relations, rivals, shared_runs, shortfall }
    }

    fn everyone(&self) -> &'a [PodId] {
        &self.world.roster.followed
    }

    fn relations(&self) -> &Relations {
        self.relations.get_or_init(|| Relations::new(self.world))
    }

    pub fn follows(&self, pod: PodId) -> bool {
        self.everyone().binary_search(&pod).is_ok()
    }

    /// For each sketched workload, the first with the same sketch.
    pub fn stand_ins(&self) -> FxHashMap<WorkloadId, WorkloadId> {
        let mut first = FxHashMap::default();
        let sketches =
            self.involved.iter().filter_map(|(id, own)| Some((*id, own.sketch.as_ref()?)));
        sketches.map(|(id, sketch)| (id, *first.entry(sketch).or_insert(id))).collect()
    }

    /// The runs for a workload's own verdict. With a sketch, they stand for all that have it.
    pub fn own_runs(&self, workload: WorkloadId) -> Vec<Rc<Run>> {
        let Involved { pods, sketch } = &self.involved[&workload];
        let focus = &[workload];
        // After one node's one failure, everything moves in step with its course and the pace.
        let extremes = (0..self.world.ensemble.extremes).flat_map(|course| {
            [Bias::Low, Bias::High].map(|bias| Take {
                course,
                front: None,
                luck: PodLuck::all(bias),
                seed: 0,
            })
        });
        match sketch {
            _ if !self.world.is_lone() => self.runs(focus),
            Some(_) => {
                extremes.map(|take| self.play(focus, pods, take, Others::LeaveRoom)).collect()
            }
            None => {
                let (pods, rivals) = self.company(focus);
                let runs =
                    extremes.map(|take| self.play(focus, &pods, take, Others::Watch(&rivals)));
                let had_choice = |run: Rc<Run>| (!run.contested && !run.was_tight).then_some(run);
                runs.map(had_choice).collect::<Option<_>>().unwrap_or_else(|| self.runs(focus))
            }
        }
    }

    /// The pods to play with these workloads', and the rivals that are left out.
    fn company(&self, focus: &[WorkloadId]) -> (Vec<PodId>, Rivals) {
        let (world, index) = (self.world, self.world.index);
        let members = self.relations().with_entangled(focus);
        let own = members.iter().flat_map(|workload| &self.involved[workload].pods);
        let pods: BTreeSet<PodId> = own.chain(&world.roster.leaving).copied().collect();
        let competes = |pod: &PodId| competes(world, *pod);
        let all = || {
            Rivals::new(
                index,
                &world.placer.scale,
                self.everyone().iter().copied().filter(competes),
            )
        };
        let rivals =
            self.rivals.get_or_init(all).without(index, pods.iter().copied().filter(competes));
        (pods.into_iter().collect(), rivals)
    }

    /// Runs that cover the ways in which `focus` may fare. They may hold other workloads too.
    pub fn runs(&self, focus: &[WorkloadId]) -> Vec<Rc<Run>> {
        let everyone = self.everyone();
        let is_crowd = everyone.len() > MOST_JOINT_PODS;
        let own = focus.iter().map(|workload| self.involved[workload].pods.len()).sum::<usize>();
        let affordable = |pods: usize| EFFORT * own / everyone.len() / pods;
        let pods_of = |workload: &WorkloadId| self.involved[workload].pods.iter().copied();
        let is_sure = focus.iter().all(|workload| self.is_sure_of_room(*workload));
        if is_crowd && is_sure {
            let pods = Vec::from_iter(focus.iter().flat_map(pods_of).collect::<BTreeSet<_>>());
            let takes = self.takes(own, affordable(own));
            return takes.map(|take| self.play(focus, &pods, take, Others::Ignore)).collect();
        }
        let (pods, rivals) = self.company(focus);
        let entangled = self.relations().with_entangled(focus).iter().flat_map(pods_of).count();
        let others = if is_crowd && self.shortfall().is_none() {
            Others::Ignore
        } else {
            Others::Watch(&rivals)
        };

        let mut runs = Vec::new();
        for take in self.takes(entangled, affordable(pods.len())) {
            let run = self.play(focus, &pods, take, others);
            if run.contested && !is_crowd {
                let joint = self.takes(entangled, affordable(everyone.len()));
                let joint = joint.map(|take| self.play(focus, everyone, take, Others::Ignore));
                return joint.chain(self.shared_runs().iter().cloned()).collect();
            }
            runs.push(run);
        }
        if runs.iter().any(|run| run.contested) {
            let takes = self.takes(entangled, 0).take(2);
            runs.extend(takes.map(|take| self.play(focus, &pods, take, Others::Yield(&rivals))));
        }
        runs
    }

    fn is_sure_of_room(&self, workload: WorkloadId) -> bool {
        let Involved { pods, sketch } = &self.involved[&workload];
        sketch.is_some() || !pods.iter().any(|pod| competes(self.world, *pod))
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
        *self.shortfall.get_or_init(|| {
            self.involved.keys().find(|workload| !self.is_sure_of_room(**workload))?;
            Some((counts().min()?, counts().max().filter(|most| *most > 0)?))
        })
    }

    /// Runs of everyone together, in which nobody is favoured.
    fn shared_runs(&self) -> &[Rc<Run>] {
        self.shared_runs.get_or_init(|| {
            let count = (EFFORT / 4 / self.everyone().len().max(1)).clamp(2, MOST_RUNS);
            let take = |number: usize| {
                let pace = [Bias::Low, Bias::Ends, Bias::High, Bias::Uniform][number % 4];
                let choice = [Bias::Low, Bias::Uniform, Bias::Uniform][number % 3];
                let luck = PodLuck { pace, choice, unknowns: Bias::Uniform };
                Take {
                    course: number % self.world.courses().len(),
                    front: None,
                    luck,
                    seed: number as u64,
                }
            };
            let all: Vec<WorkloadId> = self.involved.keys().copied().collect();
            (0..count)
                .map(|number| self.play(&all, self.everyone(), take(number), Others::Ignore))
                .collect()
        })
    }

    /// The best and the worst on each course in turn, then the crossed cases, then mixtures.
    fn takes(&self, pods: usize, affordable: usize) -> impl Iterator<Item = Take> + use<> {
        let courses = self.world.courses().len();
        let is_alone = self.world.cast.nodes.len() == 1 && self.world.cast.step_times.len() <= 1;
        let is_simple = (is_alone || self.world.is_lone()) && pods == 1;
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
        let mut staging = Staging::new(world, take.course);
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
            let position = pods.partition_point(|other| *other < pod);
            u64::from(goes_late) << 63 | Rng::with_seed(salt ^ position as u64).u64(..) >> 2
        };
        let is_alone = matches!(focus, [only] if self.involved[only].sketch.is_some() && self.involved[only].pods == pods);
        let own_watcher = FxHashMap::from_iter(
            focus.first().filter(|_| is_alone).map(|only| (*only, vec![*only])),
        );
        let setup = Setup {
            staging,
            pods,
            watchers: if is_alone { &own_watcher } else { &self.relations().watchers },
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

    /// One run with every draw left to chance.
    #[cfg(test)]
    pub fn sample(&self, seed: u64) -> Rc<Run> {
        let all: Vec<WorkloadId> = self.involved.keys().copied().collect();
        let take = Take { course: 0, front: None, luck: PodLuck::all(Bias::Uniform), seed };
        self.play(&all, self.everyone(), take, Others::Ignore)
    }
}

/// Whether the pod, or a copy of it, may come to look for a node.
fn competes(world: &World<'_>, pod: PodId) -> bool {
    world.index.node_of(pod).is_none()
        || world.index.policy(pod).looks_for_nodes() && world.is_exposed(pod)
}
