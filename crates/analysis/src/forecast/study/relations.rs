//! Which of a world's workloads bear on one another, other than by taking room.

use std::collections::BTreeSet;

use nodeloss_model::Name;
use rustc_hash::{FxHashMap, FxHashSet};

use super::competes;
use crate::forecast::world::World;
use crate::index::PodId;
use crate::placement::ports_clash;
use crate::workloads::WorkloadId;

#[derive(Default)]
pub(super) struct Relations {
    /// Workloads whose pods' placement or volumes depend on one another.
    entangled: FxHashMap<WorkloadId, BTreeSet<WorkloadId>>,
    /// For each workload, the others whose placement rules look at it.
    pub watchers: FxHashMap<WorkloadId, Vec<WorkloadId>>,
}

impl Relations {
    pub fn new(world: &World<'_>) -> Self {
        let (index, placer) = (world.index, world.placer);
        let (everyone, mut all) = (&world.roster.followed, Self::default());
        let mut likenesses = FxHashSet::default();
        let mut claims: FxHashMap<Name, WorkloadId> = FxHashMap::default();
        let mut with_ports: Vec<PodId> = Vec::new();
        let mut pairs = BTreeSet::new();
        for &pod in everyone.iter().filter(|pod| likenesses.insert(placer.likeness(**pod))) {
            let (own, workload) = (index.pod(pod), index.workload_id(pod));
            let related = placer
                .related(pod)
                .into_iter()
                .filter(|other| everyone.binary_search(other).is_ok());
            pairs.extend(related.map(|other| (workload, index.workload_id(other))));
            for claim in &own.spec.claims {
                pairs.extend(
                    claims.insert(own.name.sibling(claim), workload).map(|other| (workload, other)),
                );
            }
            if !own.spec.host_ports.is_empty() && competes(world, pod) {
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
            all.watchers.entry(watched).or_default().push(watcher);
            all.entangled.entry(watcher).or_default().insert(watched);
            all.entangled.entry(watched).or_default().insert(watcher);
        }
        all
    }

    pub fn with_entangled(&self, focus: &[WorkloadId]) -> BTreeSet<WorkloadId> {
        let (mut members, mut unvisited) = (BTreeSet::new(), focus.to_vec());
        while let Some(workload) = unvisited.pop() {
            if members.insert(workload) {
                unvisited.extend(self.entangled.get(&workload).into_iter().flatten());
            }
        }
        members
    }
}
