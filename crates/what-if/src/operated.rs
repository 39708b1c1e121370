//! Applies the changed resources that have no whole pod template, such as a CloudNativePG Cluster.
//!
//! Only their operator knows how to make their pods, so the pods that exist are changed in place.

use std::collections::BTreeMap;
use std::sync::Arc;

use nodeloss_engine::{Fault, tolerates};
use nodeloss_index::Index;
use nodeloss_model::{
    Cluster, Name, Owner, OwnerKind, Pod, PodId, PolicyMarks, ReportedPods, Text, Toleration,
};

type Key = (Text, Name);
/// An owner with its new count, and the pods that it has.
type Scaled = (Key, Owner, Vec<PodId>);

#[derive(Default)]
pub(crate) struct Applied {
    /// The StatefulSets and the like that an operator would scale.
    pub scaled: Vec<Scaled>,
    /// The resources that change nothing, each with the reason.
    pub ignored: Vec<String>,
    /// The others.
    pub changed: Vec<String>,
    /// What was left out of those, each with the reason.
    pub partly_applied: Vec<String>,
}

/// Whether it is such a resource, and nothing else owns it.
pub(crate) fn is(owner: &Owner) -> bool {
    owner.owner.is_none() && owner.row.is_some_and(|row| row.template.is_none())
}

/// `after` must still have the pods of `index`, in their order.
pub(crate) fn apply(index: &Index<'_>, changes: &Cluster, after: &mut Cluster) -> Applied {
    let mut applied = Applied::default();
    for (key @ (kind, name), new) in changes.owners.iter().filter(|(_, owner)| is(owner)) {
        let Some(row) = new.row else { continue };
        let (old, pods) = (index.cluster.owners.get(key), pods_of(index, row, name));
        if pods.is_empty() {
            let why = "it has no pods in the input, and only its operator can make them";
            applied.ignored.push(format!("{kind} {name} ({why})"));
            continue;
        }
        applied.changed.push(format!("{kind} {name}"));
        let resource = Resource { index, row, old, new, pods };
        let retolerated = resource.change_tolerations(after);
        let scaled = resource.scale(after).map(|sets| applied.scaled.extend(sets));
        let has_annotations =
            new.annotations.max_recovery.is_some() || new.annotations.min_serving.is_some();
        let apart = "each object that it makes is a workload of its own";
        let left_out = [
            ("tolerations", retolerated.err()),
            ("replicas", scaled.err()),
            ("annotations", (row.separate_parts && has_annotations).then_some(apart)),
        ];
        applied.partly_applied.extend(left_out.into_iter().filter_map(|(what, why)| {
            Some(format!("the {what} of {kind} {name}, because {}", why?))
        }));
        let known = old.cloned().unwrap_or_default();
        let replicas = new.replicas.filter(|_| scaled.is_ok()).or(known.replicas);
        let Owner { owner, created, .. } = known;
        after.owners.insert(key.clone(), Owner { owner, created, replicas, ..new.clone() });
    }
    applied
}

/// Those that stay, of the workload that it is or of those that it has made.
fn pods_of(index: &Index<'_>, row: &OwnerKind, name: &Name) -> Vec<PodId> {
    let is_its = |id: &PodId| {
        let workload = index.workload(*id);
        let whole = workload.part_of.map_or(workload, |whole| &index.workloads()[whole]);
        let above = index.workload_object(whole).and_then(|object| object.owner.as_ref());
        let direct = index.pod(*id).owner.as_ref();
        whole.row == Some(row) && whole.name == *name
            || [above, direct]
                .into_iter()
                .flatten()
                .any(|it| row.is(&it.group, &it.kind) && it.name == name.name)
    };
    let stays = |id: &PodId| !index.pod(*id).terminating && !index.pod(*id).finished;
    index.pods_in(&name.namespace).filter(stays).filter(is_its).collect()
}

struct Resource<'a> {
    index: &'a Index<'a>,
    row: &'static OwnerKind,
    /// `None` if the input has only its pods.
    old: Option<&'a Owner>,
    new: &'a Owner,
    pods: Vec<PodId>,
}

impl Resource<'_> {
    /// An error says why they cannot be changed.
    fn change_tolerations(&self, after: &mut Cluster) -> Result<(), &'static str> {
        let (lists, old) =
            (&self.new.copied_tolerations, self.old.map(|it| &it.copied_tolerations));
        if lists.is_empty() || old == Some(lists) {
            return Ok(());
        }
        if old.is_none() && lists.iter().all(Option::is_none) {
            let is_default = |it: &Toleration| {
                it.seconds == Some(self.index.settings.default_toleration(&it.key))
            };
            let all = self.pods.iter().flat_map(|pod| self.index.tolerations(*pod).iter());
            return match all.filter(|it| tolerates_faults(it)).all(is_default) {
                true => Ok(()),
                false => Err("it sets none, and the input does not show who set its pods'"),
            };
        }
        if lists.iter().any(|list| *list != lists[0]) {
            return Err("it has different lists for different pods, which cannot be told apart");
        }
        let new = lists[0].as_deref().unwrap_or_default();
        let replaced: Vec<_> = old.into_iter().flatten().flatten().flatten().cloned().collect();
        let merged = |own: &[Toleration]| retolerated(own, &replaced, new);
        for &id in &self.pods {
            set_tolerations(&mut after.pods[id], &replaced, new);
        }
        for key in self.direct_owners().keys() {
            if let Some(owner) = after.owners.get_mut(key).filter(|owner| owner.has_template()) {
                let tolerations = merged(&owner.template.tolerations);
                Arc::make_mut(&mut owner.template).tolerations = tolerations;
            }
        }
        Ok(())
    }

    /// Only an operator that hands its count to a StatefulSet or the like shows which pods come and go.
    fn scale(&self, after: &Cluster) -> Result<Vec<Scaled>, &'static str> {
        let (stated, sets) = (self.old.and_then(|old| old.replicas), self.direct_owners());
        if self.new.replicas.is_none_or(|wanted| wanted == stated.unwrap_or(self.pods.len())) {
            return Ok(Vec::new());
        }
        let is_alone = sets.len() == 1;
        let scaled = |(key, pods): (Key, Vec<PodId>)| {
            let is_made = self.row.makes.as_deref() == Some(&*key.0);
            let set = after.owners.get(&key).filter(|set| {
                is_made && set.has_template() && (is_alone || set.replicas == stated)
            })?;
            let (replicas, reported) = (self.new.replicas, ReportedPods::default());
            Some((key, Owner { replicas, reported, ..set.clone() }, pods))
        };
        let all = sets.into_iter().map(scaled).collect::<Option<_>>();
        all.ok_or("its operator chooses which pods and volumes to add or remove")
    }

    fn direct_owners(&self) -> BTreeMap<Key, Vec<PodId>> {
        let owner = |id: &PodId| {
            let (pod, controller) = (self.index.pod(*id), self.index.controller(*id));
            let owner = pod.owner.as_ref()?;
            Some(((owner.kind.clone(), pod.name.sibling(&owner.name)), &controller.pods))
        };
        let owners: BTreeMap<_, _> = self.pods.iter().filter_map(owner).collect();
        owners.into_iter().map(|(key, pods)| (key, pods.clone())).collect()
    }
}

/// The operator or admission added those that were not written. Admission adds the defaults again.
fn retolerated(own: &[Toleration], old: &[Toleration], new: &[Toleration]) -> Vec<Toleration> {
    let is_added =
        |it: &&Toleration| !old.contains(it) && !new.contains(it) && !tolerates_faults(it);
    new.iter().chain(own.iter().filter(is_added)).cloned().collect()
}

/// As though it were made again, with `new` written where `old` was.
pub(crate) fn set_tolerations(pod: &mut Pod, old: &[Toleration], new: &[Toleration]) {
    let tolerations = retolerated(&pod.spec.tolerations, old, new);
    Arc::make_mut(&mut pod.spec).tolerations = tolerations;
    pod.admitted = false;
    pod.marks = PolicyMarks { opts_out: pod.marks.opts_out, ..PolicyMarks::default() };
}

/// Whether it bears on how long a pod stays on a lost node.
fn tolerates_faults(toleration: &Toleration) -> bool {
    Fault::ALL.iter().any(|fault| tolerates(toleration, fault.taint()))
}
