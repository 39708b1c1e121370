//! The workloads' verdicts alone, for many losses on one cluster.

use std::sync::{Arc, Mutex, PoisonError};

use nodeloss_model::{Action, Step, Time};
use rustc_hash::FxHashMap;

use super::census::Subject;
use super::ground::Ground;
use super::harm::Harm;
use super::report::{KnockOn, WorkloadForecast};
use super::sketch::Sketch;
use super::study::Study;
use super::{loss, stage};
use crate::Configuration;
use crate::index::NodeId;
use crate::workloads::WorkloadId;

/// A workload's forecast, under the name of whichever workload stood in for it.
pub(crate) type Fate = Arc<WorkloadForecast>;

pub(crate) struct Fates<'a> {
    pub ground: &'a Ground<'a>,
    configuration: &'a Configuration,
    /// From the losses of lone nodes, by their ensemble, which the ground keeps alive.
    known: Mutex<FxHashMap<(usize, Sketch), Option<Fate>>>,
}

impl<'a> Fates<'a> {
    pub fn new(ground: &'a Ground<'a>, configuration: &'a Configuration) -> Self {
        Self { ground, configuration, known: Mutex::default() }
    }

    /// For the wanted workloads with a pod on these nodes, apart from those that go with a node.
    pub fn after(
        &self,
        failure: Action,
        nodes: &[NodeId],
        wanted: &dyn Fn(WorkloadId) -> bool,
    ) -> (Vec<(WorkloadId, Fate)>, Vec<KnockOn>) {
        let index = self.ground.index;
        let names = nodes.iter().map(|node| index.node(*node).name.clone()).collect();
        let mut steps = vec![Step { at: Time::ZERO, action: failure, nodes: names }];
        loss::add_elections(self.ground, self.configuration, &mut steps);
        let is_struck = |pod| {
            !index.policy(pod).is_per_node()
                && index.node_of(pod).is_some_and(|node| nodes.binary_search(&node).is_ok())
        };
        self.under(&steps, false, &|workload, pods| {
            wanted(workload) && pods.iter().copied().any(is_struck)
        })
    }

    /// `wanted` is given each workload's pods at stake.
    pub(super) fn under(
        &self,
        steps: &[Step],
        exact_heartbeats: bool,
        wanted: &dyn Fn(WorkloadId, &[usize]) -> bool,
    ) -> (Vec<(WorkloadId, Fate)>, Vec<KnockOn>) {
        let world = stage(self.ground, steps, exact_heartbeats, None);
        let study = Study::new(&world);
        let play = |id: WorkloadId| {
            let workload = &world.index.workloads()[id];
            let (subject, runs) =
                (Subject::new(world.index, &study, &workload.pods), study.own_runs(id));
            Harm::new(&world, workload, &subject, &runs).forecast().map(Arc::new)
        };
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let stand_ins = if world.is_lone() { FxHashMap::default() } else { study.stand_ins() };
        let mut played = FxHashMap::default();
        let mut fates = Vec::new();
        for (&id, involved) in study.involved.iter().filter(|(id, own)| wanted(**id, &own.pods)) {
            let fate = match involved.sketch.clone().filter(|_| world.is_lone()) {
                Some(sketch) => {
                    let key = (Arc::as_ptr(&world.ensemble).addr(), sketch);
                    let earlier = known().get(&key).cloned();
                    earlier.unwrap_or_else(|| {
                        let fate = play(id);
                        known().insert(key, fate.clone());
                        fate
                    })
                }
                None => played
                    .entry(*stand_ins.get(&id).unwrap_or(&id))
                    .or_insert_with_key(|id| play(*id))
                    .clone(),
            };
            fates.extend(fate.map(|fate| (id, fate)));
        }
        (fates, self.ground.lifelines.knock_on(&world, steps))
    }
}
