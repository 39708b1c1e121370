//! Whether a workload or a Service was down depends on the pods that were not hit. A few of those
//! are enough to show that it was up, so only the longest-serving are followed.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_index::{Workload, WorkloadId};
use nodeloss_model::{Name, PodId, Service, Time};

use super::{Entry, Fact, History, Membership, Needs, Replaced, SAME_TIME, Source, What};
use crate::{Observation, Stamp};

impl Membership {
    fn of(name: &Name, service: &Service) -> Self {
        Self { name: name.to_string(), since: None, lists_unready: service.publishes_not_ready }
    }
}

impl Observation<'_> {
    pub(super) fn memberships(&self, id: PodId) -> Vec<Membership> {
        self.services_of(id).map(|(name, service)| Membership::of(name, service)).collect()
    }

    pub(super) fn needs(&self, workload: &Workload) -> Needs {
        let index = &self.index;
        let staying = || workload.pods.iter().filter(|pod| !index.pod(**pod).terminating).count();
        let declared = index.workload_object(workload).and_then(|owner| owner.replicas);
        match workload.quorum() {
            None => Needs { pods: 1, of: declared.unwrap_or_else(staying), quorum: None },
            Some(quorum) => Needs {
                pods: quorum.pods,
                of: quorum.of,
                quorum: quorum.members.first().map(|first| index.workloads()[*first].title.clone()),
            },
        }
    }

    /// Those that serve, the longest-serving first.
    fn serving(&self, pods: impl IntoIterator<Item = PodId>) -> Vec<PodId> {
        let serves = |id: &PodId| self.serves(*id) && !self.is_on_lost_node(*id);
        let mut pods: Vec<PodId> = pods.into_iter().filter(serves).collect();
        pods.sort_by_key(|pod| self.index.pod(*pod).ready_changed);
        pods
    }
}

impl History {
    pub(super) fn observe_survivors(&mut self, observation: &Observation<'_>) {
        let index = &observation.index;
        let failed = self.nodes.iter().filter(|(_, node)| {
            node.failures().next().is_some() || node.first(What::LastHeartbeat).is_some()
        });
        let failed: BTreeSet<_> = failed.map(|(name, _)| name).collect();
        let (mut workloads, mut services) = (BTreeSet::new(), BTreeSet::new());
        for pod in self.pods.values() {
            if pod.profile.node.as_ref().is_some_and(|node| failed.contains(node))
                || pod.first(What::Disrupted).is_some()
            {
                let moves = pod.profile.replaced != Replaced::InPlace;
                workloads.extend(moves.then(|| pod.profile.workload.clone()));
                services.extend(pod.profile.services.iter().map(|it| it.name.clone()));
            }
        }
        let all = index.workload_ids().zip(index.workloads());
        for (id, workload) in all.filter(|(_, it)| workloads.contains(&it.title)) {
            let members = workload.quorum().map_or(vec![id], |quorum| quorum.members.clone());
            let pods = members.into_iter().flat_map(|id| &index.workloads()[id].pods).copied();
            for pod in observation.serving(pods).into_iter().take(observation.needs(workload).pods)
            {
                self.observe_pod(observation, pod, observation.now);
            }
        }
        let were_empty = std::mem::take(&mut self.empty_services);
        for title in services {
            let (namespace, name) = title.split_once('/').unwrap_or_default();
            let name = Name::new(namespace, name);
            let Some(service) = index.cluster.services.get(&name) else { continue };
            let pods = service.selector.iter().flat_map(|it| index.select(namespace, it));
            let Some(&pod) = observation.serving(pods).first() else {
                self.empty_services.insert(title);
                continue;
            };
            // A standby that is promoted has long been Ready, but was not selected at the last look.
            let since = self.span.filter(|_| were_empty.contains(&title)).map(|it| Stamp(it.1));
            let (id, joined) =
                (observation.pod_id(pod), Membership { since, ..Membership::of(&name, service) });
            let was_member =
                self.pods.get(&id).is_some_and(|it| it.profile.membership(&title).is_some());
            self.observe_pod(observation, pod, observation.now);
            let mut profile = self.pods[&id].profile.clone();
            profile.services.retain(|it| was_member || it.name != title);
            profile.join(joined);
            if !was_member && profile != self.pods[&id].profile {
                self.add(Entry::Pod(profile));
            }
        }
    }

    /// Notes the deleted pods that their owner does not mean to replace, as after a rollout.
    pub(super) fn observe_superseded(&mut self, observation: &Observation<'_>) {
        let index = &observation.index;
        let mut newest = BTreeMap::new();
        let mut all_ready: BTreeMap<WorkloadId, Option<Time>> = BTreeMap::new();
        let deleted = index.pod_ids().filter(|id| {
            index.pod(*id).terminating && Replaced::of(index.replaces(*id)) == Replaced::AtOnce
        });
        for id in deleted.filter(|id| observation.is_on_lost_node(*id)) {
            // When the newest pod of its owner was made, if that owner has all that it wants.
            let newest = *newest.entry(index.controller_id(id)).or_insert_with(|| {
                let controller = index.controller(id);
                let staying = controller.pods.iter().filter(|pod| !index.pod(**pod).terminating);
                let created = staying.clone().map(|pod| observation.detail(*pod).created);
                let wanted = controller.object?.replicas?;
                (staying.count() >= wanted).then(|| created.max().flatten().unwrap_or(Time::MIN))
            });
            let deleted = observation.detail(id).deleted;
            if newest.zip(deleted).is_none_or(|(newest, deleted)| newest >= deleted - SAME_TIME) {
                continue;
            }
            let whole = *all_ready.entry(index.workload_id(id)).or_insert_with(|| {
                let workload = index.workload(id);
                let serving = observation.serving(workload.pods.iter().copied());
                let last = serving.last().and_then(|pod| index.pod(*pod).ready_changed);
                let wanted = index.workload_object(workload).and_then(|owner| owner.replicas);
                (serving.len() >= wanted.unwrap_or(0)).then(|| last.unwrap_or(observation.now))
            });
            if let Some(at) = whole {
                let fact =
                    Fact::new(at.max(deleted.unwrap_or(at)), What::Superseded, Source::Inferred);
                self.note(Fact { or_earlier: true, ..fact }.of_pod(&observation.pod_id(id)));
            }
        }
    }
}
