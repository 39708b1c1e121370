//! Makes a [`Problem`] of some of a scenario's pods.

use nodeloss_index::{
    Attachment, ControllerId, Prerequisite, Stage, Unmodelled, WorkloadId, attachment, ordinal,
};
use nodeloss_model::{NodeId, PodId, Replaces, Span, Text};
use nodeloss_scheduler::Snapshot;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::problem::{
    CapacityRisk, DisplacedPod, OwnerShape, PodDoubt, PrerequisiteShape, Primary, Problem,
    QuotaShape,
};
use crate::pods::{Eviction, Lags, ResolvedScenario};

/// A problem, and who its pods and hosts are.
pub(crate) struct Part {
    pub problem: Problem,
    /// In order.
    pub pods: SmallVec<[PodId; 2]>,
    pub hosts: SmallVec<[NodeId; 2]>,
}

struct Builder<'a> {
    scenario: &'a ResolvedScenario<'a>,
    part: Part,
    hosts: FxHashMap<NodeId, usize>,
    /// The pods of one owner mostly lie side by side.
    last_owner: Option<(ControllerId, usize)>,
    owners: FxHashMap<ControllerId, usize>,
    workloads: FxHashMap<WorkloadId, usize>,
    claims: FxHashMap<(&'a Text, &'a Text), u32>,
    /// A pod of each group that an operator restarts together.
    restart_groups: Vec<PodId>,
}

impl Part {
    /// `pods` are followed, and in order. `risk` is asked of each.
    pub fn new<'a>(
        scenario: &'a ResolvedScenario<'a>,
        pods: &[PodId],
        risk: impl Fn(PodId) -> CapacityRisk,
    ) -> Self {
        let part = Self { problem: Problem::default(), pods: pods.into(), hosts: SmallVec::new() };
        let (hosts, last_owner, owners, workloads, claims, restart_groups) = Default::default();
        let mut builder = Builder {
            scenario,
            part,
            hosts,
            last_owner,
            owners,
            workloads,
            claims,
            restart_groups,
        };
        builder.part.problem.pods.reserve_exact(pods.len());
        builder.add_blockers();
        for &id in pods {
            let pod = DisplacedPod { risk: risk(id), ..builder.pod(id) };
            builder.part.problem.owners[pod.owner].pods.end = builder.part.problem.pods.len() + 1;
            builder.part.problem.pods.push(pod);
        }
        let mut part = builder.part;
        for position in 0..pods.len() {
            if let Some(successor) = part.problem.pods[position].successor {
                part.problem.pods[successor].is_successor = true;
            }
        }
        part
    }
}

/// Whether another pod has one of its volumes that only one node can use.
pub(super) fn shares_volume(scenario: &ResolvedScenario<'_>, id: PodId) -> bool {
    let pod = scenario.index.pod(id);
    let is_tied =
        |claim| attachment(scenario.index.cluster, &pod.name.sibling(claim)) != Attachment::Free;
    scenario.baseline.sharing_claims.binary_search(&id).is_ok()
        && pod.spec.claims.iter().any(is_tied)
}

impl Builder<'_> {
    fn pod(&mut self, id: PodId) -> DisplacedPod {
        let (scenario, index) = (self.scenario, self.scenario.index);
        let (pod, replaces, scheduler) =
            (index.pod(id), index.replaces(id), &scenario.baseline.scheduler);
        let claims = self.claims(id);
        let doubts = [
            (index.controller(id).lacks.is_some(), PodDoubt::Owner),
            (
                Unmodelled::of(index.cluster, &index.replacement(id).spec).is_some(),
                PodDoubt::Scheduling,
            ),
            (
                claims.iter().any(|(_, attachment)| *attachment == Attachment::Unknown),
                PodDoubt::Volume,
            ),
        ];
        let seems_to_fit = || !Snapshot::new(scheduler).feasible(scheduler.class_of(id)).is_empty();
        let successor = scenario.followed.successors.get(&id);
        DisplacedPod {
            owner: self.owner(id),
            bound: self.bound(id),
            is_on_failing_node: scenario.displaced.contains(id),
            ready: pod.ready,
            terminating: pod.terminating,
            is_starting: scenario.followed.starting.contains(&id),
            is_wanted: self.is_wanted(id),
            is_surplus: pod.terminating && self.is_surplus(id),
            is_refused: pod.node.is_none() && pod.unschedulable && seems_to_fit(),
            is_victim: scenario.followed.victims.contains(&id),
            risk: CapacityRisk::default(),
            successor: successor.and_then(|new| self.part.pods.binary_search(new).ok()),
            is_successor: false,
            unready_since: index
                .past(pod.ready_changed)
                .filter(|_| !pod.ready && matches!(replaces, Replaces::AsJob(_))),
            predecessors: self.predecessors(id),
            claims,
            waits_for: self.waits_for(id),
            quota_use: self.quota_use(id),
            restart_group: self.restart_group(id),
            primary: self.primary(id),
            doubt: doubts.into_iter().find_map(|(holds, doubt)| holds.then_some(doubt)),
        }
    }

    fn owner(&mut self, pod: PodId) -> usize {
        let first = self.part.problem.pods.len();
        let (index, owners) = (self.scenario.index, &mut self.part.problem.owners);
        let (controller, workloads) = (index.controller_id(pod), self.workloads.len());
        if let Some((_, owner)) = self.last_owner.filter(|(last, _)| *last == controller) {
            return owner;
        }
        let owner = *self.owners.entry(controller).or_insert_with(|| {
            owners.push(OwnerShape {
                pods: first..first,
                replaces: index.replaces(pod),
                startup: index.startup(index.workload(pod)),
                is_unjudged: index.workload(pod).why_unjudged().is_some(),
                restarts_group: index.controller(pod).restarts_group,
                workload: *self.workloads.entry(index.workload_id(pod)).or_insert(workloads),
            });
            owners.len() - 1
        });
        self.last_owner = Some((controller, owner));
        owner
    }

    fn bound(&mut self, pod: PodId) -> Option<(usize, Eviction)> {
        let (scenario, part) = (self.scenario, &mut self.part);
        let (node, class) = scenario.index.node_of(pod).zip(scenario.classes.class_of(pod))?;
        let host = *self.hosts.entry(node).or_insert_with(|| {
            let position = scenario.affected.position_of(node);
            part.problem
                .hosts
                .push(position.map(|position| scenario.affected.scenario.group_id(position)));
            part.hosts.push(node);
            part.hosts.len() - 1
        });
        let undisturbed =
            Eviction { class, lags: Lags::default(), is_last: false, peers: Default::default() };
        Some((host, scenario.displaced.eviction(pod).unwrap_or(undisturbed)))
    }

    fn claims(&mut self, id: PodId) -> SmallVec<[(u32, Attachment); 1]> {
        let (cluster, pod) = (self.scenario.index.cluster, self.scenario.index.pod(id));
        let tied = self.scenario.index.replacement(id).spec.claims.iter().filter_map(|claim| {
            let (attachment, next) =
                (attachment(cluster, &pod.name.sibling(claim)), self.claims.len() as u32);
            (attachment != Attachment::Free).then(|| {
                (*self.claims.entry((&pod.name.namespace, claim)).or_insert(next), attachment)
            })
        });
        tied.collect()
    }

    /// Leaves out a prerequisite whose pods are followed elsewhere. No pod in focus waits for that.
    fn add_blockers(&mut self) {
        let (scenario, Part { problem, pods, .. }) = (self.scenario, &mut self.part);
        let shape = |&id| {
            let it: &Prerequisite<'_> = &scenario.baseline.dependencies.prerequisites[id];
            let followed = it.backends.iter().filter(|pod| scenario.followed.contains(**pod));
            let backends =
                followed.map(|pod| pods.binary_search(pod).ok()).collect::<Option<_>>()?;
            Some(PrerequisiteShape { id, is_certain: it.is_certain(), backends })
        };
        problem.prerequisites = scenario.blockers.lost.iter().filter_map(shape).collect();
        let shape = |&limit: &usize| {
            let it = &scenario.baseline.quota_limits[limit];
            let is_there =
                |pod: &PodId| scenario.index.pod(*pod).name.namespace == it.name.namespace;
            let (spare, counts_objects) = (it.spare, it.counts_objects());
            pods.iter().any(is_there).then_some(QuotaShape { limit, spare, counts_objects })
        };
        problem.quotas = scenario.blockers.tight_quotas.iter().filter_map(shape).collect();
    }

    fn waits_for(&self, pod: PodId) -> Vec<(Stage, usize)> {
        let (index, all) =
            (self.scenario.index, &self.scenario.baseline.dependencies.prerequisites);
        let each = self.part.problem.prerequisites.iter().enumerate();
        each.flat_map(|(at, it)| {
            all[it.id].stages(index, pod).into_iter().map(move |stage| (stage, at))
        })
        .collect()
    }

    fn quota_use(&self, id: PodId) -> Vec<(usize, i64, i64)> {
        let (index, pod) = (self.scenario.index, self.scenario.index.pod(id));
        let each = self.part.problem.quotas.iter().enumerate().filter_map(|(at, shape)| {
            let limit = &self.scenario.baseline.quota_limits[shape.limit];
            let is_counted = !pod.terminating || shape.counts_objects;
            let own = if is_counted { limit.usage(&pod.spec) } else { 0 };
            (limit.name.namespace == pod.name.namespace)
                .then(|| (at, own, limit.usage(&index.replacement(id).spec)))
        });
        each.collect()
    }

    fn restart_group(&mut self, pod: PodId) -> Option<u32> {
        let (index, groups) = (self.scenario.index, &mut self.restart_groups);
        index.workload(pod).row?.restarts_together.as_ref()?;
        let known = groups.iter().rposition(|other| index.share_restart_group(pod, *other));
        groups.extend(known.is_none().then_some(pod));
        Some(known.unwrap_or(groups.len() - 1) as u32)
    }

    fn primary(&self, id: PodId) -> Option<Primary> {
        let (index, controller) = (self.scenario.index, self.scenario.index.controller(id));
        let is_safe = |other: &PodId| {
            let pod = index.pod(*other);
            pod.ready && !pod.terminating && self.part.pods.binary_search(other).is_err()
        };
        index.is_primary(id).then(|| Primary {
            delay: controller.object.map_or(Span::ZERO, |owner| owner.failover_delay),
            has_safe_standby: controller.pods.iter().any(is_safe),
        })
    }

    fn is_wanted(&self, id: PodId) -> bool {
        let (scenario, index) = (self.scenario, self.scenario.index);
        let (pod, replaces) = (index.pod(id), index.replaces(id));
        let is_already_down = || {
            let class = index.node_of(id).and_then(|node| scenario.affected.class_of(node));
            class.is_some_and(|class| class.initial.is_failing())
        };
        if pod.terminating {
            let is_unreplaced = replaces.waits_until_gone()
                || matches!(replaces, Replaces::Never | Replaces::Unknown);
            return is_already_down()
                && (is_unreplaced || scenario.followed.successors.contains_key(&id));
        }
        pod.ready
            || is_already_down()
            || scenario.displaced.contains(id) && scenario.followed.starting.contains(&id)
    }

    fn is_surplus(&self, pod: PodId) -> bool {
        let (index, controller) = (self.scenario.index, self.scenario.index.controller(pod));
        let wanted = controller.object.and_then(|owner| {
            Some(owner.first_ordinal..owner.first_ordinal + owner.replicas? as u64)
        });
        matches!(controller.replaces, Replaces::OnRemoval { .. })
            && wanted
                .zip(ordinal(index.pod(pod)))
                .is_some_and(|(wanted, ordinal)| !wanted.contains(&ordinal))
    }

    fn predecessors(&self, pod: PodId) -> (usize, bool) {
        let index = self.scenario.index;
        if index.replaces(pod) != (Replaces::OnRemoval { ordered: true }) {
            return (0, false);
        }
        let (mut inside, mut is_outsider_down, number) = (0, false, ordinal(index.pod(pod)));
        for other in &index.controller(pod).pods {
            let (is_inside, other) =
                (self.part.pods.binary_search(other).is_ok(), index.pod(*other));
            if (is_inside || !other.ready || other.terminating) && ordinal(other) < number {
                inside += usize::from(is_inside);
                is_outsider_down |= !is_inside;
            }
        }
        (inside, is_outsider_down)
    }
}
