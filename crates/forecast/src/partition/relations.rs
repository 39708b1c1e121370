//! Which of a scenario's workloads bear on one another, other than by taking capacity.

use std::collections::BTreeSet;

use nodeloss_index::WorkloadId;
use nodeloss_model::Name;
use nodeloss_scheduler::TermId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::build::shares_volume;
use crate::pods::ResolvedScenario;

/// What two workloads can have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Link {
    /// One's rules look at it, and it counts the other's pods.
    Term(TermId),
    Claim(Name),
}

#[derive(Default)]
pub(super) struct Relations {
    links: FxHashMap<WorkloadId, FxHashSet<Link>>,
    members: FxHashMap<Link, BTreeSet<WorkloadId>>,
}

impl Relations {
    /// In a large loss, a rule over single nodes joins nobody: the headroom allows for it.
    pub fn new(scenario: &ResolvedScenario<'_>, is_large: bool) -> Self {
        let (index, scheduler, pods) =
            (scenario.index, &scenario.baseline.scheduler, &scenario.followed.all);
        let mut relations = Self::default();
        for &pod in pods.iter().filter(|pod| scenario.competes(**pod)) {
            let watched = scheduler.terms_watched(scheduler.replacement_class(pod));
            for (term, _) in watched.filter(|(_, is_per_node)| !(is_large && *is_per_node)) {
                relations.join(index.workload_id(pod), Link::Term(term));
            }
        }
        for &id in pods {
            let (pod, workload) = (index.pod(id), index.workload_id(id));
            let classes = [scheduler.class_of(id), scheduler.replacement_class(id)];
            for link in classes
                .iter()
                .flat_map(|class| scheduler.terms_counting(*class))
                .map(|term| Link::Term(*term))
            {
                if relations.members.contains_key(&link) {
                    relations.join(workload, link);
                }
            }
            for claim in pod.spec.claims.iter().filter(|_| shares_volume(scenario, id)) {
                relations.join(workload, Link::Claim(pod.name.sibling(claim)));
            }
        }
        relations
    }

    fn join(&mut self, workload: WorkloadId, link: Link) {
        if self.links.entry(workload).or_default().insert(link.clone()) {
            self.members.entry(link).or_default().insert(workload);
        }
    }

    /// These workloads, and all that are joined to them through others.
    pub fn closure(&self, workloads: &[WorkloadId]) -> BTreeSet<WorkloadId> {
        let (mut found, mut unvisited, mut seen) =
            (BTreeSet::new(), workloads.to_vec(), FxHashSet::default());
        while let Some(workload) = unvisited.pop() {
            if found.insert(workload) {
                let links = self.links.get(&workload).into_iter().flatten();
                unvisited.extend(
                    links.filter(|link| seen.insert(*link)).flat_map(|link| &self.members[link]),
                );
            }
        }
        found
    }
}
