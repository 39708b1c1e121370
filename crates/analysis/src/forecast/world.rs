//! A scenario on a cluster, with the courses that its nodes may take.

use nodeloss_model::{Cluster, Span, Time};
use rustc_hash::FxHashMap;

use super::cast::{Cast, Slot};
use super::course::Course;
use super::fate::{Lags, Tenancy};
use super::history::{Change, History, UNEVENTFUL};
use super::roster::Roster;
use super::throttle::{collection_lag, deletion_lags};
use super::windows::Breaks;
use crate::index::{Index, NodeId, PodId};
use crate::placement::Placer;

/// The most extreme courses are enough to bound the queues for the API.
const COURSES_FOR_LAGS: usize = 12;

pub(super) struct World<'a> {
    pub index: &'a Index<'a>,
    pub placer: Placer<'a>,
    pub cast: Cast,
    pub courses: Vec<Course>,
    pub until: Option<Time>,
    pub roster: Roster,
    pub has_autoscaler: bool,
    /// For each group of the cast, its pods by what decides their fate.
    pub tenants: Vec<Vec<Tenants>>,
    lags: FxHashMap<PodId, Lags>,
    longest_lag: Span,
}

pub(super) struct Tenants {
    pub tenancy: Tenancy,
    pub pods: Vec<PodId>,
    pub lags: Lags,
}

impl<'a> World<'a> {
    pub fn new(
        index: &'a Index<'a>,
        cast: Cast,
        courses: Vec<Course>,
        until: Option<Time>,
    ) -> Self {
        let mut tenants: Vec<Vec<Tenants>> = Vec::new();
        for group in &cast.groups {
            let (mut own, mut positions) = (Vec::<Tenants>::new(), FxHashMap::default());
            for &node in cast.nodes[group.slots.clone()].iter().filter(|_| group.role.fails()) {
                for &pod in &index.pods_on[node] {
                    let position = positions
                        .entry(Tenancy::existing(index, pod, node))
                        .or_insert_with_key(|tenancy| {
                            own.push(Tenants {
                                tenancy: tenancy.clone(),
                                pods: vec![],
                                lags: Lags::default(),
                            });
                            own.len() - 1
                        });
                    own[*position].pods.push(pod);
                }
            }
            tenants.push(own);
        }
        let (placer, lags) = (Placer::new(index), FxHashMap::default());
        let mut world = Self {
            index,
            placer,
            cast,
            courses,
            until,
            roster: Roster::default(),
            has_autoscaler: has_autoscaler(index.cluster),
            tenants,
            lags,
            longest_lag: Span::ZERO,
        };
        world.bound_lags();
        world.roster = Roster::new(index, &world.cast, world.exposed_pods().collect());
        world
    }

    fn bound_lags(&mut self) {
        let (index, settings) = (self.index, self.index.settings);
        for course in self.courses.iter().take(COURSES_FOR_LAGS) {
            let mut due: Vec<(Time, usize, usize)> = Vec::new();
            for (group, tenants) in self.tenants.iter().enumerate() {
                for (position, Tenants { tenancy, pods, .. }) in tenants.iter().enumerate() {
                    let mut by_slot = FxHashMap::default();
                    for slot in
                        pods.iter().filter_map(|pod| self.cast.slot_of(index.node_of(*pod)?))
                    {
                        let fires = || tenancy.deadline(settings, &course.histories[slot]);
                        due.extend(
                            by_slot
                                .entry(slot)
                                .or_insert_with(fires)
                                .map(|at| (at.max(Time::ZERO), group, position)),
                        );
                    }
                }
            }
            due.sort_unstable();
            let times: Vec<Time> = due.iter().map(|(at, ..)| *at).collect();
            for (lag, (_, group, position)) in deletion_lags(settings, &times).into_iter().zip(due)
            {
                let own = &mut self.tenants[group][position].lags.eviction;
                *own = lag.max(*own);
            }
        }
        let collected = |slot: &Slot| {
            let end = self.courses[0].histories[*slot].state_at(Time::MAX);
            end.deleted || end.out_of_service
        };
        let slots = (0..self.cast.nodes.len()).filter(collected);
        let collection = collection_lag(
            settings,
            slots.map(|slot| index.pods_on[self.cast.nodes[slot]].len()).sum(),
        );
        for (group, tenants) in self.cast.groups.iter().zip(&mut self.tenants) {
            // Among several nodes, any pod may come right behind the busiest moment.
            let shared =
                tenants.iter().map(|own| own.lags.eviction).max().filter(|_| group.slots.len() > 1);
            for own in tenants {
                own.lags = Lags { eviction: shared.unwrap_or(own.lags.eviction), collection };
                self.longest_lag = self.longest_lag.max(own.lags.eviction).max(collection);
                self.lags.extend(own.pods.iter().map(|pod| (*pod, own.lags)));
            }
        }
        let changes =
            self.courses.iter().flat_map(|course| &course.histories).flat_map(|h| &h.changes);
        let marking = changes.filter_map(|(_, change)| match change {
            Change::PodsMarked(takes) => Some(*takes),
            _ => None,
        });
        self.longest_lag = marking.fold(self.longest_lag, Span::max);
    }

    /// Whether the pod is on a node that is down, or will be.
    pub fn is_exposed(&self, pod: PodId) -> bool {
        self.lags.contains_key(&pod)
    }

    pub fn exposed_pods(&self) -> impl Iterator<Item = PodId> {
        let pods = self.tenants.iter().flatten().flat_map(|tenants| &tenants.pods).copied();
        pods.filter(|pod| !self.index.pod(*pod).finished)
    }

    pub fn lags(&self, pod: PodId) -> Lags {
        self.lags.get(&pod).copied().unwrap_or_default()
    }

    pub fn breaks(&self) -> Breaks<'_> {
        Breaks {
            steps: &self.cast.step_times,
            gap: self.index.settings.monitor_period + self.longest_lag,
        }
    }
}

fn has_autoscaler(cluster: &Cluster) -> bool {
    let is_autoscaler =
        |name: &str| name.contains("cluster-autoscaler") || name.contains("karpenter");
    cluster.pods.iter().any(|pod| is_autoscaler(&pod.name.name))
        || cluster.nodes.iter().any(|node| node.labels.iter().any(|(key, _)| is_autoscaler(key)))
}

/// A course with the nodes of each group given to its histories in some order.
#[derive(Clone)]
pub(super) struct Staging<'a> {
    cast: &'a Cast,
    pub course: &'a Course,
    /// Each slot's history, and each history's slot, where they differ.
    plays: FxHashMap<Slot, Slot>,
    played_by: FxHashMap<Slot, Slot>,
}

impl<'a> Staging<'a> {
    pub fn new(cast: &'a Cast, course: &'a Course) -> Self {
        Self { cast, course, plays: FxHashMap::default(), played_by: FxHashMap::default() }
    }

    /// Puts these nodes, in this order, at the front of their queues, or else at the back.
    pub fn line_up(&mut self, slots: &[Slot], at_front: bool) {
        let mut placed: FxHashMap<usize, usize> = FxHashMap::default();
        for &slot in slots {
            let (all, before) =
                (&self.cast.group(slot).slots, placed.entry(self.cast.group_id(slot)).or_default());
            self.give(slot, if at_front { all.start + *before } else { all.end - 1 - *before });
            *before += 1;
        }
    }

    pub fn shuffle(&mut self, slots: &[Slot], rng: &mut fastrand::Rng) {
        for &slot in slots {
            self.give(slot, rng.usize(self.cast.group(slot).slots.clone()));
        }
    }

    pub fn history(&self, node: NodeId) -> &'a History {
        self.history_in_cast(node).unwrap_or(&UNEVENTFUL)
    }

    pub fn history_in_cast(&self, node: NodeId) -> Option<&'a History> {
        let slot = self.cast.slot_of(node)?;
        Some(&self.course.histories[*self.plays.get(&slot).unwrap_or(&slot)])
    }

    fn give(&mut self, slot: Slot, history: Slot) {
        let other = *self.played_by.get(&history).unwrap_or(&history);
        let freed = *self.plays.get(&slot).unwrap_or(&slot);
        for (slot, history) in [(other, freed), (slot, history)] {
            self.plays.insert(slot, history);
            self.played_by.insert(history, slot);
        }
    }
}
