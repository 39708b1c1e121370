//! Ready against desired replicas.

use std::collections::BTreeSet;

use nodeloss_index::{Workload, WorkloadId};
use nodeloss_model::Replaces;

use super::{Analysis, Explanation, Finding, Focus, Replicas, Standing};
use crate::Observation;

impl Analysis<'_> {
    /// A workload that was hit at the `last` look stays so until it is whole again.
    pub(super) fn replicas(
        &self,
        focus: &Focus,
        findings: &[Finding],
        last: Option<&Explanation>,
    ) -> Vec<Replicas> {
        let (observation, index) = (self.observation, &self.observation.index);
        let earlier = last.iter().flat_map(|last| &last.replicas).filter(|it| it.is_hit);
        let mut touched: BTreeSet<&str> = self.first_loss().into_keys().collect();
        touched.extend(findings.iter().map(|it| &*it.object).chain(earlier.map(|it| &*it.name)));
        let asked = index.workload_ids().filter(|id| focus.has_workload(observation, *id));
        let counted = asked.filter_map(|id| count(observation, id));
        let marked = |it: Replicas| {
            let is_left_short = it.standing() != Standing::Whole && touched.contains(&*it.name);
            Replicas { is_hit: it.lost > 0 || is_left_short, ..it }
        };
        let mut all: Vec<Replicas> = counted.map(marked).collect();
        let with_pods = index.workloads().iter().filter(|it| !it.pods.is_empty());
        with_pods.for_each(|workload| _ = touched.remove(&*workload.title));
        let owners = index
            .cluster
            .owners
            .iter()
            .filter(|_| !touched.is_empty() && focus.subjects.is_empty());
        all.extend(owners.filter_map(|((kind, name), owner)| {
            let desired = owner.replicas.filter(|wanted| *wanted > 0 && owner.job.is_none())?;
            let is_emptied = focus.is_inside(name) && touched.contains(&*name.to_string());
            let (name, kind) = (name.to_string(), kind.clone());
            is_emptied.then(|| Replicas {
                name,
                kind,
                is_hit: true,
                is_down: true,
                desired,
                ..Replicas::default()
            })
        }));
        all
    }
}

/// `None` if its pods are tied to their nodes.
pub(super) fn count(observation: &Observation<'_>, id: WorkloadId) -> Option<Replicas> {
    let (index, workload) = (&observation.index, &observation.index.workloads()[id]);
    let replaces = Some(index.replaces(*workload.pods.first()?)).filter(|it| !it.is_per_node())?;
    let serving = |it: &Workload| it.pods.iter().filter(|pod| observation.serves(**pod)).count();
    let (name, kind) = (workload.title.clone(), workload.kind.clone());
    let mut counts = Replicas { name, kind, serving: serving(workload), ..Replicas::default() };
    for &id in &workload.pods {
        let pod = index.pod(id);
        let is_wanted = replaces == Replaces::Never || index.replaces(id).waits_until_gone();
        counts.desired += usize::from(!pod.terminating || is_wanted);
        match () {
            () if observation.is_on_lost_node(id) => counts.lost += 1,
            () if pod.terminating => {}
            () if pod.node.is_none() => counts.pending += 1,
            () if pod.ready => counts.ready += 1,
            () => counts.starting += 1,
        }
    }
    let top = index.workload_object(workload).filter(|top| top.job.is_none());
    let desired = top.and_then(|top| top.replicas).unwrap_or(counts.desired);
    let is_down = workload.quorum().map_or(counts.serving == 0, |quorum| {
        quorum.members.iter().map(|id| serving(&index.workloads()[*id])).sum::<usize>()
            < quorum.pods
    });
    Some(Replicas { desired, is_down: is_down && desired > 0, ..counts })
}
