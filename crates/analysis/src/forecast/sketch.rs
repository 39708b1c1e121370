//! Tells when two workloads must fare alike, so that only one has to be played.
//!
//! That holds for a workload whose pods are all Ready and alike, whose placement rules look at no
//! other pods, and which is sure of room. Most workloads of a large cluster are such.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use nodeloss_model::{NodeSelector, PolicyMarks, Selector, Span, Toleration};
use rustc_hash::FxHashMap;

use super::fate::Lags;
use super::ground::{Ground, TenancyId};
use super::world::World;
use crate::Unmodelled;
use crate::index::{Index, PodId};
use crate::placement::{DomainRule, Habits, Room};
use crate::workloads::{Policy, WorkloadId, ordinal};

/// All that decides how a workload fares, beside the courses.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Sketch {
    nature: usize,
    gate: Option<usize>,
    /// In a crowd: where it may go, and whether a lost node has room for it.
    whereabouts: Option<(usize, bool)>,
    pods: Vec<Stroke>,
}

/// One pod on a failing node.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Stroke {
    tenancy: TenancyId,
    lags: Lags,
    group: usize,
    domain: Option<usize>,
    /// Among the sketched pods: the first on the same node, and how many have a lower ordinal.
    first_on_node: usize,
    rank: usize,
}

/// What holds of a workload whatever is lost.
struct Profile {
    nature: usize,
    whereabouts: usize,
    habits: Habits,
    room: Arc<Room>,
}

#[derive(PartialEq, Eq, Hash)]
struct Nature {
    /// Whether it replaces its pods, waits until they are gone, and keeps them in order.
    policy: [bool; 3],
    pods: usize,
    startup: Option<(Span, Span)>,
    written_tolerations: Option<Vec<Toleration>>,
    marks: PolicyMarks,
}

#[derive(PartialEq, Eq, Hash)]
struct Whereabouts {
    selectors: (Selector, Option<NodeSelector>),
    rule: Option<DomainRule>,
    pods_by_domain: BTreeMap<Option<usize>, usize>,
    /// A pod that may preempt is never sure to stay Pending.
    priority: Option<i32>,
}

pub(super) struct Profiles {
    by_workload: Vec<OnceLock<Option<Profile>>>,
    natures: Mutex<FxHashMap<Nature, usize>>,
    whereabouts: Mutex<FxHashMap<Whereabouts, usize>>,
}

impl Profiles {
    pub fn new(index: &Index<'_>) -> Self {
        let by_workload = index.workloads().iter().map(|_| OnceLock::new()).collect();
        Self { by_workload, natures: Mutex::default(), whereabouts: Mutex::default() }
    }

    fn get(&self, ground: &Ground<'_>, workload: WorkloadId) -> Option<&Profile> {
        self.by_workload[workload].get_or_init(|| self.draw(ground, workload)).as_ref()
    }

    fn draw(&self, ground: &Ground<'_>, workload: WorkloadId) -> Option<Profile> {
        let index = ground.index;
        let workload = &index.workloads()[workload];
        let (pods, first) = (&workload.pods, *workload.pods.first()?);
        let (spec, controller) = (&index.replacement(first).spec, index.controller(first));
        let policy = match controller.policy {
            Policy::Bare => [false; 3],
            Policy::Replicas => [true, false, false],
            Policy::Stateful { ordered } => [true, true, ordered],
            _ => return None,
        };
        let is_plain = |id: &PodId| {
            let (pod, node) = (index.pod(*id), index.node_of(*id));
            pod.ready
                && !pod.terminating
                && !pod.starting
                && index.are_alike(first, *id)
                && node.is_some_and(|node| ground.troubled.binary_search(&node).is_err())
        };
        let is_foreign = Unmodelled::of(index.cluster, spec).is_some() || workload.missing_pods > 0;
        let is_pinned = controller.object.is_some_and(|owner| owner.pinned_to.is_some());
        if is_foreign
            || is_pinned
            || ground.placer.tolerates_unready(first)
            || !pods.iter().all(is_plain)
        {
            return None;
        }
        let habits = ground.placer.habits(pods)?;
        let nature = Nature {
            policy,
            pods: pods.len(),
            startup: workload.startup,
            marks: index.pod(first).marks,
            written_tolerations: controller.object.map(|owner| owner.template.tolerations.clone()),
        };
        let mut whereabouts = Whereabouts {
            selectors: (spec.node_selector.clone(), spec.node_affinity.clone()),
            rule: habits.rule.clone(),
            pods_by_domain: BTreeMap::new(),
            priority: (spec.may_preempt && habits.rule.is_some()).then_some(spec.priority),
        };
        for node in pods.iter().filter_map(|pod| index.node_of(*pod)) {
            *whereabouts.pods_by_domain.entry(habits.domain_of(node)).or_default() += 1;
        }
        Some(Profile {
            nature: number(&self.natures, nature),
            whereabouts: number(&self.whereabouts, whereabouts),
            room: ground.placer.room(first, &habits),
            habits,
        })
    }
}

fn number<T: Eq + Hash>(known: &Mutex<FxHashMap<T, usize>>, value: T) -> usize {
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    let next = known.len();
    *known.entry(value).or_insert(next)
}

/// Sketches the workloads of one world.
pub(super) struct Sketcher<'a> {
    world: &'a World<'a>,
    is_crowd: bool,
    /// The weight of all the pods that may move, and of those that may take one domain's room.
    movers: (f64, f64),
    rooms_left: FxHashMap<*const Room, Room>,
}

impl<'a> Sketcher<'a> {
    /// `None` unless a lone node or a crowd is lost. Between those, a replacement's node matters.
    pub fn new(
        world: &'a World<'a>,
        movers: impl Iterator<Item = PodId>,
        is_crowd: bool,
    ) -> Option<Self> {
        (world.is_lone() || is_crowd).then_some(())?;
        let is_crowd = !world.is_lone();
        let mut weights = (0.0, 0.0);
        for (weight, is_particular) in movers.map(|pod| world.ground.weights[pod]) {
            // In a crowd, pods that are free to choose go to the emptiest nodes, and fill no domain.
            let (is_free, weight) = (is_crowd && !is_particular, f64::from(weight));
            weights = (weights.0 + weight, weights.1 + if is_free { 0.0 } else { weight });
        }
        Some(Self { world, is_crowd, movers: weights, rooms_left: FxHashMap::default() })
    }

    /// `exposed` are its pods on the failing nodes.
    pub fn sketch(&mut self, workload: WorkloadId, exposed: &[PodId]) -> Option<Sketch> {
        let (world, index) = (self.world, self.world.index);
        let (profile, first) = (world.ground.profiles.get(world.ground, workload)?, exposed[0]);
        let fits_on_lost = match index.policy(first).looks_for_nodes() {
            true => self.is_sure_of_room(profile, first)?,
            false => false,
        };
        let is_ordered =
            *index.policy(first) == Policy::Stateful { ordered: true } && exposed.len() > 1;
        let ordinals: Vec<_> =
            exposed.iter().filter(|_| is_ordered).map(|pod| ordinal(index.pod(*pod))).collect();
        let stroke = |(position, &pod): (usize, &PodId)| {
            let node = index.node_of(pod)?;
            Some(Stroke {
                tenancy: world.ground.tenancy_id(pod)?,
                lags: world.lags(pod),
                group: world.cast.group_id(world.cast.slot_of(node)?),
                domain: profile.habits.domain_of(node).filter(|_| self.is_crowd),
                first_on_node: exposed
                    .iter()
                    .position(|other| index.node_of(*other) == Some(node))?,
                rank: ordinals.iter().filter(|other| **other < ordinals[position]).count(),
            })
        };
        // Pods that pass different webhooks are not alike.
        let gate = world.gate_for(first);
        exposed.iter().all(|pod| world.gate_for(*pod) == gate).then_some(())?;
        Some(Sketch {
            nature: profile.nature,
            gate,
            whereabouts: self.is_crowd.then_some((profile.whereabouts, fits_on_lost)),
            pods: exposed.iter().enumerate().map(stroke).collect::<Option<_>>()?,
        })
    }

    /// `None` if it is not. Otherwise whether a lost node has room too.
    fn is_sure_of_room(&mut self, profile: &Profile, pod: PodId) -> Option<bool> {
        let (world, Profile { habits, room, .. }) = (self.world, profile);
        let left = (self.rooms_left.entry(Arc::as_ptr(room)))
            .or_insert_with(|| world.placer.room_without(pod, habits, room, &world.cast.nodes));
        // One node more, so that the scheduler always has a choice.
        let closed =
            1 + if habits.keeps_hosts_apart { world.index.workload(pod).pods.len() } else { 0 };
        let closed = room.most * closed as f64;
        let spare = |room: &Room| room.domains.iter().map(|domain| domain.spare).sum::<f64>();
        let has_room = room.domains.iter().zip(&left.domains).all(|(before, after)| {
            let is_unused = match self.is_crowd {
                true => after.selected == 0,
                false => before.selected == 0 && !habits.counts_every_domain(),
            };
            is_unused || after.spare - closed > self.movers.1
        });
        let is_sure = has_room
            && spare(left) - closed > self.movers.0
            && (self.is_crowd || habits.needs_only_room());
        is_sure.then(|| spare(room) - spare(left) > f64::EPSILON * spare(room))
    }
}
