//! Splits a loss into problems that can be simulated apart, and decides what each needs of the scheduler.

mod build;
mod involved;
mod problem;
mod relations;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use nodeloss_index::WorkloadId;
use nodeloss_model::PodId;
use nodeloss_scheduler::{Competition, Headroom, NodeSet, PodClassId};
use rustc_hash::FxHashMap;

use crate::pods::ResolvedScenario;
pub(crate) use build::Part;
pub(crate) use involved::Involved;
pub(crate) use problem::{CapacityRisk, DisplacedPod, PodDoubt, Problem};
use relations::Relations;

/// With more pods to move than this, contested capacity is bounded rather than played out.
const MOST_JOINT_PODS: usize = 400;

/// With more than this, one joint trial takes tens of megabytes, and the loss takes seconds.
const MOST_PODS_FOR_ONE_CORE: usize = 10_000;

pub(crate) struct Partition<'a> {
    pub scenario: &'a ResolvedScenario<'a>,
    /// The followed pods, in order of their workloads.
    by_workload: Vec<PodId>,
    /// Of each of those.
    workload_of: Vec<WorkloadId>,
    competition: RefCell<Competition<'a>>,
    headrooms: RefCell<FxHashMap<PodClassId, Headroom>>,
    relations: OnceCell<Relations>,
}

impl<'a> Partition<'a> {
    pub fn new(scenario: &'a ResolvedScenario<'a>) -> Self {
        let (index, scheduler, all) =
            (scenario.index, &scenario.baseline.scheduler, &scenario.followed.all);
        let mut pairs = Vec::from_iter(all.iter().map(|pod| (index.workload_id(*pod), *pod)));
        pairs.sort_unstable();
        let (workload_of, by_workload) = pairs.into_iter().unzip();
        let competing = all.iter().filter(|pod| scenario.competes(**pod));
        let classes = competing.map(|pod| scheduler.replacement_class(*pod)).collect();
        let affected =
            NodeSet::of(index.cluster.nodes.len(), scenario.affected.nodes.iter().copied());
        let competition =
            Competition::new(scheduler, &affected, classes, all.len() > MOST_JOINT_PODS);
        let (competition, (headrooms, relations)) = (competition.into(), Default::default());
        Self { scenario, by_workload, workload_of, competition, headrooms, relations }
    }

    /// Whether it has too many pods to play them together for each workload.
    pub fn is_large(&self) -> bool {
        self.by_workload.len() > MOST_JOINT_PODS
    }

    /// Whether it has too many pods to leave to one core, even while others have losses of their own.
    pub fn is_very_large(&self) -> bool {
        self.by_workload.len() > MOST_PODS_FOR_ONE_CORE
    }

    /// Each workload that the scenario can change, with its followed pods. Both are in order.
    pub fn workloads(&self) -> impl Iterator<Item = (WorkloadId, &[PodId])> {
        let mut pods = &self.by_workload[..];
        let runs = self.workload_of.chunk_by(|a, b| a == b);
        runs.filter_map(move |run| Some((run[0], pods.split_off(..run.len())?)))
    }

    /// The workload's followed pods, in order.
    pub fn pods_of(&self, workload: WorkloadId) -> &[PodId] {
        let start = self.workload_of.partition_point(|it| *it < workload);
        let length = self.workload_of[start..].iter().take_while(|it| **it == workload).count();
        &self.by_workload[start..start + length]
    }

    /// What holds for all of these pods' replacements. They fit alone only if, besides, it makes no
    /// difference to them which sound node they get.
    pub fn headroom(&self, pods: &[PodId]) -> Headroom {
        let (scenario, scheduler) = (self.scenario, &self.scenario.baseline.scheduler);
        let (mut all, mut last) =
            (Headroom { fits_alone: true, is_contested: false, is_short: false }, None);
        for &pod in pods.iter().filter(|pod| scenario.competes(**pod)) {
            let class = scheduler.replacement_class(pod);
            if last.replace(class) != Some(class) {
                let find = || self.competition.borrow_mut().headroom(class);
                let headroom = *self.headrooms.borrow_mut().entry(class).or_insert_with(find);
                all.is_short |= headroom.is_short;
                all.is_contested |= headroom.is_contested;
                all.fits_alone &= headroom.fits_alone
                    && !scheduler.tolerates_unready(class)
                    && scenario.index.controller(pod).pinned_to().is_none()
                    && scenario.index.node_of(pod).is_some();
            }
        }
        all.fits_alone &= !pods.iter().any(|pod| build::shares_volume(scenario, *pod));
        all
    }

    /// Whether some replacement that is as wanted may find no capacity.
    pub fn may_lack_capacity(&self, wanted: impl Fn(PodClassId) -> bool) -> bool {
        let scheduler = &self.scenario.baseline.scheduler;
        let pods = self.by_workload.iter().filter(|pod| wanted(scheduler.replacement_class(**pod)));
        pods.map(|pod| self.headroom(&[*pod])).any(|it| it.is_contested || it.is_short)
    }

    /// The pods that bear on where these workloads' replacements go, other than by taking capacity.
    pub fn company(&self, workloads: &[WorkloadId]) -> Vec<PodId> {
        let relations =
            self.relations.get_or_init(|| Relations::new(self.scenario, self.is_large()));
        let related = relations.closure(workloads);
        let pods = related.iter().flat_map(|workload| self.pods_of(*workload));
        pods.chain(&self.scenario.followed.leaving)
            .copied()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// All that can take or free capacity, and these too.
    pub fn everyone(&self, with: &[PodId]) -> Vec<PodId> {
        let (index, followed) = (self.scenario.index, &self.scenario.followed);
        let matters = |pod: &PodId| {
            !index.replaces(*pod).is_per_node()
                || index.pod(*pod).terminating
                || followed.victims.contains(pod)
                || with.binary_search(pod).is_ok()
        };
        followed.all.iter().copied().filter(matters).collect()
    }
}
