//! A scenario on a cluster, with the courses that its nodes may take.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use nodeloss_model::{Span, Time};
use rustc_hash::FxHashMap;

use super::cast::{Cast, Slot};
use super::course::Course;
use super::ensemble::Ensemble;
use super::fate::Lags;
use super::ground::{Ground, TenancyId};
use super::history::{History, UNEVENTFUL};
use super::roster::Roster;
use super::throttle::{collection_lag, deletion_lags};
use super::windows::Breaks;
use crate::index::{Index, NodeId, PodId};
use crate::placement::{Likeness, Placer, Unplaced};

/// The most extreme courses are enough to bound the queues for the API.
const COURSES_FOR_LAGS: usize = 12;

pub(super) struct World<'a> {
    pub ground: &'a Ground<'a>,
    pub index: &'a Index<'a>,
    pub placer: &'a Placer<'a>,
    pub cast: Cast,
    pub ensemble: Arc<Ensemble>,
    pub until: Option<Time>,
    pub roster: Roster,
    /// For each group of the cast, its pods by what decides their fate.
    pub tenants: Vec<Vec<Tenants>>,
    /// The gates that some replacement must pass, and that are left with no backend.
    pub closed_gates: Vec<usize>,
    /// Why no node takes pods that their spread keeps to the lost nodes.
    pub confined: RefCell<FxHashMap<Likeness, Rc<Unplaced>>>,
    lags: FxHashMap<PodId, Lags>,
    longest_lag: Span,
}

pub(super) struct Tenants {
    pub tenancy: TenancyId,
    pub pods: Vec<PodId>,
    pub lags: Lags,
    /// How many of the pods each slot has.
    slots: Vec<(Slot, usize)>,
}

impl<'a> World<'a> {
    pub fn new(
        ground: &'a Ground<'a>,
        cast: Cast,
        ensemble: Arc<Ensemble>,
        until: Option<Time>,
    ) -> Self {
        let index = ground.index;
        let mut tenants: Vec<Vec<Tenants>> = Vec::new();
        for group in &cast.groups {
            let (mut own, mut positions) = (Vec::<Tenants>::new(), FxHashMap::default());
            for slot in group.slots.clone().filter(|_| group.role.fails()) {
                for &pod in &index.pods_on[cast.nodes[slot]] {
                    let Some(tenancy) = ground.tenancy_id(pod) else { continue };
                    let position = *positions.entry(tenancy).or_insert_with(|| {
                        own.push(Tenants {
                            tenancy,
                            pods: vec![],
                            lags: Lags::default(),
                            slots: vec![],
                        });
                        own.len() - 1
                    });
                    own[position].add(pod, slot);
                }
            }
            tenants.push(own);
        }
        let (roster, closed_gates, confined, lags) = Default::default();
        let (placer, longest_lag) = (&ground.placer, ensemble.longest_marking);
        let mut world = Self {
            ground,
            index,
            placer,
            cast,
            ensemble,
            until,
            roster,
            tenants,
            closed_gates,
            confined,
            lags,
            longest_lag,
        };
        world.bound_lags();
        world.roster = Roster::new(ground, &world.cast, world.exposed_pods().collect());
        world.closed_gates = world.closed_gates();
        world
    }

    pub fn courses(&self) -> &[Course] {
        &self.ensemble.courses
    }

    /// See [`Cast::is_lone`].
    pub fn is_lone(&self) -> bool {
        self.until.is_none() && self.cast.is_lone()
    }

    fn closed_gates(&self) -> Vec<usize> {
        let (index, gates) = (self.index, &self.ground.lifelines.gates);
        let is_closed = |gate: &usize| {
            let is_out = |pod: &PodId| self.is_exposed(*pod) || !index.pod(*pod).ready;
            let must_pass =
                |pod: PodId| index.policy(pod).looks_for_nodes() && gates[*gate].covers(index, pod);
            gates[*gate].backends.iter().all(is_out) && self.exposed_pods().any(must_pass)
        };
        let mut closed: Vec<usize> = (0..gates.len()).filter(is_closed).collect();
        closed.sort_by_key(|gate| !gates[*gate].locks_itself);
        closed
    }

    /// The worst closed gate that a copy of the pod must pass.
    pub fn gate_for(&self, pod: PodId) -> Option<usize> {
        self.closed_gates
            .iter()
            .copied()
            .find(|gate| self.ground.lifelines.gates[*gate].covers(self.index, pod))
    }

    fn bound_lags(&mut self) {
        let (index, settings) = (self.index, self.index.settings);
        let ensemble = self.ensemble.clone();
        let courses = if self.cast.is_lone() { ensemble.extremes } else { COURSES_FOR_LAGS };
        for course in ensemble.courses.iter().take(courses) {
            let mut due: Vec<((Time, usize), usize, usize)> = Vec::new();
            for (group, tenants) in self.tenants.iter().enumerate() {
                for (position, Tenants { tenancy, slots, .. }) in tenants.iter().enumerate() {
                    due.extend(slots.iter().filter_map(|&(slot, pods)| {
                        let at = self.ground.deadline(*tenancy, &course.histories[slot])?;
                        Some(((at.max(Time::ZERO), pods), group, position))
                    }));
                }
            }
            due.sort_by_key(|((at, _), ..)| *at);
            let batches: Vec<_> = due.iter().map(|(batch, ..)| *batch).collect();
            for (lag, (_, group, position)) in
                deletion_lags(settings, &batches).into_iter().zip(due)
            {
                let own = &mut self.tenants[group][position].lags.eviction;
                *own = lag.max(*own);
            }
        }
        let collected = |slot: &Slot| {
            let mut ends = ensemble.courses[..ensemble.extremes]
                .iter()
                .map(|course| course.histories[*slot].state_at(Time::MAX));
            ends.any(|end| end.deleted || end.out_of_service)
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

impl Tenants {
    fn add(&mut self, pod: PodId, slot: Slot) {
        self.pods.push(pod);
        match self.slots.last_mut() {
            Some((last, pods)) if *last == slot => *pods += 1,
            _ => self.slots.push((slot, 1)),
        }
    }
}

/// A course with the nodes of each group given to its histories in some order.
#[derive(Clone)]
pub(super) struct Staging<'a> {
    cast: &'a Cast,
    pub course: &'a Course,
    /// The course's position in the ensemble.
    pub number: usize,
    /// Each slot's history, and each history's slot, where they differ.
    plays: FxHashMap<Slot, Slot>,
    played_by: FxHashMap<Slot, Slot>,
}

impl<'a> Staging<'a> {
    pub fn new(world: &'a World<'_>, number: usize) -> Self {
        let (cast, course) = (&world.cast, &world.courses()[number]);
        Self { cast, course, number, plays: FxHashMap::default(), played_by: FxHashMap::default() }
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
