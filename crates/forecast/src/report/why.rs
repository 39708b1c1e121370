//! Puts a workload's impact into words.

use nodeloss_engine::Fault;
use nodeloss_index::{
    Attachment, Index, Kubelet, NodeState, Unmodelled, attachment, is_freed_by_longhorn,
    lasting_no_execute,
};
use nodeloss_model::{
    Effect, OUT_OF_SERVICE, OwnerRef, PodId, Replaces, Span, Taint, Time, Toleration, listed,
};
use nodeloss_scheduler::Snapshot;

use super::json::{Basis, Startup, Why, WorkloadForecast};
use crate::evaluation::Evaluation;
use crate::partition::PodDoubt;
use crate::pods::{DeletionCause, TaintKey, TolerationId};
use crate::recovery::Wait;
use crate::summary::values::{Range, Verdict};
use crate::summary::{Cause, Doubt, NotDeleted, Obstacle, Recovery, WorkloadImpact};

/// `pods` are those that the impact names. The row has no name yet.
pub(crate) fn workload_row(
    evaluation: &Evaluation<'_>,
    impact: &WorkloadImpact,
    pods: &[PodId],
) -> WorkloadForecast {
    let (index, pod) = (evaluation.scenario.index, pods[0]);
    let (workload, words) =
        (index.workload(pod), Words { evaluation, index, pod, node_trial: impact.node_trial });
    let quorum = workload.quorum().zip(impact.fewest_voters).map(|(needs, left)| {
        format!(
            "it needs {} of {} pods and is left with {left} ({})",
            needs.pods, needs.of, needs.evidence
        )
    });
    let is_only_chain = matches!(impact.cause, Cause::Stuck(Obstacle::Prerequisite, _));
    let may_be_spared =
        impact.degraded_for.0 == Some(0) && !evaluation.scenario.displaced.contains(pod);
    let at_worst =
        if may_be_spared && impact.verdict != Verdict::Unknown { "at worst, " } else { "" };
    let parts = [
        quorum,
        impact.fails_over.then(|| "a standby is promoted".to_owned()),
        (!is_only_chain).then(|| format!("{at_worst}{}", words.cause(&impact.cause))),
        words.chain(&impact.chain, &pods[1..]),
        (workload.quorum().and_then(|needs| needs.afterwards))
            .filter(|_| impact.fewest_voters.is_none() && impact.verdict <= Verdict::MayNotRecover)
            .map(str::to_owned),
    ];
    let WorkloadImpact {
        verdict,
        predates_loss,
        serving,
        back_after,
        down_for,
        degraded_for,
        partition,
        ..
    } = *impact;
    let (least, most) = index.startup(workload);
    let basis = match (index.settings.startup_time, workload.startup) {
        (Some(_), _) => Basis::Given,
        (_, Some(_)) => Basis::Observed,
        _ => Basis::Assumed,
    };
    WorkloadForecast {
        name: String::new(),
        kind: workload.kind.clone(),
        verdict,
        predates_loss,
        serving,
        back_after,
        down_for,
        degraded_for,
        why: Why {
            all_replicas: (verdict == Verdict::Down
                && (serving.lowest.1 == 0 || serving.before == 1))
                .then_some(serving.before),
            cause: parts.into_iter().flatten().collect::<Vec<_>>().join("; "),
        },
        if_terminated: None,
        partition,
        importance: evaluation.scenario.baseline.importances.of(index.workload_id(pod)),
        hindrances: super::hindrance::hindrances(evaluation.scenario, impact, pods),
        startup: impact
            .is_replaced
            .then(|| Startup { took: Range(least.0, most.0).in_seconds(), basis }),
        serving_over_time: Vec::new(),
    }
}

pub(super) struct Words<'a, 'b> {
    pub evaluation: &'b Evaluation<'a>,
    pub index: &'a Index<'a>,
    pub pod: PodId,
    pub node_trial: usize,
}

impl Words<'_, '_> {
    /// Who may repair the pod's node.
    fn repairer(&self) -> &'static str {
        let class = self
            .index
            .node_of(self.pod)
            .and_then(|it| self.evaluation.scenario.affected.class_of(it));
        class.and_then(|class| class.repair).map_or(self.index.settings.provider.title, |it| it.by)
    }

    /// How a sentence names the pod's direct owner.
    fn owner(&self) -> String {
        self.index.controller(self.pod).description(self.index.pod(self.pod))
    }

    fn quota(&self, limit: usize) -> String {
        let limit = &self.evaluation.scenario.baseline.quota_limits[limit];
        format!("ResourceQuota {} ({})", limit.name.name, limit.resource)
    }

    pub(super) fn cause(&self, cause: &Cause) -> String {
        let (index, provider) = (self.index, self.repairer());
        match cause {
            Cause::Unknown(doubt) => self.doubt(doubt),
            Cause::PerNode if index.replaces(self.pod) == Replaces::FromFile => {
                "a static pod goes with its node".to_owned()
            }
            Cause::PerNode if self.owner() == "DaemonSet" => {
                "a DaemonSet pod goes with its node".to_owned()
            }
            Cause::PerNode => format!("its {} belongs to one node, and goes with it", self.owner()),
            Cause::NotServing if index.pod(self.pod).terminating => {
                "its pods here are already deleted and replaced".to_owned()
            }
            Cause::NotServing => "its pods here were not Ready anyway".to_owned(),
            Cause::Stuck(obstacle, false) => self.obstacle(obstacle),
            Cause::Stuck(obstacle, true) => {
                format!("{}. {provider} may repair the node", self.obstacle(obstacle))
            }
            Cause::NodeReturns => "its node returns before it is deleted".to_owned(),
            Cause::StaysReady(why) => {
                format!("it stays Ready on the NotReady node: {}", self.not_deleted(*why))
            }
            Cause::WaitsForRepair => format!("it waits for {provider} to repair the node"),
            Cause::Recovers(recovery) => self.recovery(recovery),
        }
    }

    fn doubt(&self, doubt: &Doubt) -> String {
        let (index, pod) = (self.index, self.index.pod(self.pod));
        match doubt {
            Doubt::Workload => index.workload(self.pod).why_unjudged().unwrap_or_default(),
            Doubt::Owner | Doubt::Pod(PodDoubt::Owner) => self.unknown_owner(),
            Doubt::Prerequisite(id) => format!(
                "it needs {}, whose pods are not Ready even before the loss",
                self.evaluation.scenario.baseline.dependencies.prerequisites[*id].title(index)
            ),
            Doubt::Pod(PodDoubt::Scheduling) => {
                let unmodelled = Unmodelled::of(index.cluster, &index.replacement(self.pod).spec);
                unmodelled.map(|what| what.to_string()).unwrap_or_default()
            }
            Doubt::Pod(PodDoubt::Volume) => {
                let is_unknown = |claim: &&_| {
                    attachment(index.cluster, &pod.name.sibling(claim)) == Attachment::Unknown
                };
                let claim = pod.spec.claims.iter().find(is_unknown).cloned().unwrap_or_default();
                format!(
                    "the volume of claim {claim} is not in the input, and may not be able to move \
                     to another node"
                )
            }
            Doubt::Autoscaler(why) => {
                format!("Pending ({why}, but {})", listed(&index.node_pools().gaps, 1))
            }
            Doubt::NewNode(why) => {
                format!(
                    "Pending ({why}) unless it fits on the replacement node that {} starts",
                    self.repairer()
                )
            }
        }
    }

    fn unknown_owner(&self) -> String {
        let (controller, owner) =
            (self.index.controller(self.pod), &self.index.pod(self.pod).owner);
        let unknown = format!("how its owner ({}) replaces a pod is not known", self.owner());
        match (controller.lacks, owner.as_deref()) {
            (Some(kind), _) => {
                format!("its {kind} is not in the input, and decides how the pod is replaced")
            }
            (None, Some(OwnerRef { group, kind, .. })) if controller.row.is_none() => format!(
                "{unknown}; tell it in .nodeloss.yaml: owners: [{{group: {group:?}, kind: {kind}, replaces: \
                 <on-deletion, on-removal or never>}}]"
            ),
            _ => unknown,
        }
    }

    fn obstacle(&self, obstacle: &Obstacle) -> String {
        let (index, controller) = (self.index, self.index.controller(self.pod));
        match (obstacle, controller.pinned_to()) {
            (Obstacle::NotDeleted(why), _) => self.not_deleted(*why),
            (Obstacle::Terminating(node), _)
                if matches!(controller.replaces, Replaces::AsJob(_)) =>
            {
                format!("this Job waits for the kubelet to fail its pod; {}", self.remedy(*node))
            }
            (Obstacle::Terminating(node), _) if self.owner() == "StatefulSet" => {
                format!("a StatefulSet waits for the lost kubelet; {}", self.remedy(*node))
            }
            (Obstacle::Terminating(node), _) => {
                let operator = controller.row.and_then(|row| row.operator.as_ref());
                let owner =
                    operator.map_or_else(|| format!("its {}", self.owner()), |it| it.name.clone());
                format!("{owner} waits for the lost kubelet; {}", self.remedy(*node))
            }
            (Obstacle::Volume(node), _) => {
                format!(
                    "its ReadWriteOnce volume stays attached to the old node; {}",
                    self.remedy(*node)
                )
            }
            (Obstacle::NoNode(why), _) => format!("its replacement stays Pending: {why}"),
            (Obstacle::Outbid, _) => {
                "other workloads' replacements may take the capacity that it needs".to_owned()
            }
            (Obstacle::EvictedInTurn, Some(node)) => {
                format!("nodeName binds each replacement to {node}, where it is evicted too")
            }
            (Obstacle::EvictedInTurn, None) => {
                "it tolerates the lost node, so replacements can land there again".to_owned()
            }
            (Obstacle::LandsOnLostNode(_), Some(node)) => {
                format!("nodeName binds its replacement to {node}")
            }
            (Obstacle::LandsOnLostNode(why), None) => {
                format!("its replacement can land on a lost node; {}", self.not_deleted(*why))
            }
            (Obstacle::JobFailed, _) if &*index.workload(self.pod).kind == "CronJob" => {
                "this run uses up its retries and fails; the next starts on schedule".to_owned()
            }
            (Obstacle::JobFailed, _) => {
                "the loss uses up the Job's retries, and it fails".to_owned()
            }
            (Obstacle::Prerequisite, _) => "something that it needs is lost".to_owned(),
            (Obstacle::Quota(limit), _) => {
                format!(
                    "{} still counts the Terminating pod, and refuses its replacement",
                    self.quota(*limit)
                )
            }
            (Obstacle::Group, _) => {
                "its group restarts only once all of its pods are gone".to_owned()
            }
            (Obstacle::Predecessor, _) => {
                "an OrderedReady StatefulSet waits for a lower ordinal".to_owned()
            }
            (Obstacle::NotReplaced, _) if index.pod(self.pod).owner.is_none() => {
                "a bare pod is deleted, and nothing replaces it".to_owned()
            }
            (Obstacle::NotReplaced, _) if controller.replaces == Replaces::Never => {
                format!(
                    "its pod is deleted, and its {} is not set to start another",
                    index.workload(self.pod).kind
                )
            }
            (Obstacle::NotReplaced, _) => "its pod is deleted, and not replaced".to_owned(),
        }
    }

    /// What frees a pod that is stuck Terminating on `node`. Fencing a machine that still runs gives
    /// a volume two writers, so that advice never comes without its condition.
    fn remedy(&self, node: NodeState) -> String {
        let (scenario, scheduler) =
            (self.evaluation.scenario, &self.evaluation.scenario.baseline.scheduler);
        let mut snapshot = Snapshot::with_nodes(
            scheduler,
            self.evaluation.states.at(scenario, self.node_trial, &[], Time::MAX),
        );
        let is_stuck_too = |pod: &&PodId| {
            self.index.controller_id(**pod) == self.index.controller_id(self.pod)
                && scenario.displaced.contains(**pod)
        };
        let siblings = self.evaluation.partition.pods_of(self.index.workload_id(self.pod));
        siblings.iter().filter(is_stuck_too).for_each(|pod| snapshot.remove_pod(*pod));
        let class = scheduler.replacement_class(self.pod);
        let lost_zones: Vec<_> =
            scenario.affected.lost_zones.iter().map(|(zone, _)| zone).collect();
        let advice = match node.kubelet {
            _ if snapshot.feasible(class).is_empty()
                && !snapshot.could_gain_node(class, &lost_zones) =>
            {
                return format!(
                    "repair the node, as the pod fits on no other: {}",
                    snapshot.diagnose(class)
                );
            }
            _ if node.deleted => {
                "confirm that the machine is off, then release its pods and volumes by hand"
            }
            Kubelet::Silent if scenario.nodes.fences => {
                "it is released only if the controller fences its node"
            }
            Kubelet::NotReady => "repair the node, or power it off and then fence it",
            _ => "confirm that the machine is off, then fence it",
        };
        advice.to_owned()
    }

    fn not_deleted(&self, why: NotDeleted) -> String {
        let text = match why {
            NotDeleted::NeverReady => "it does not turn Ready",
            NotDeleted::ControlPlaneDown => "the control plane is down, so nothing fails over",
            NotDeleted::LifecycleOff => "the node lifecycle controller is switched off",
            NotDeleted::Tolerates(fault) => {
                return format!("it tolerates {} for ever", Taint::short_key(fault.key()));
            }
            NotDeleted::EvictionOff => "taint eviction is switched off",
            NotDeleted::AllZonesDown => "every zone is down, so eviction stops",
            NotDeleted::ZoneHalted(zone) => {
                return format!(
                    "eviction halts, because zone {} is small and most of its nodes are down",
                    self.evaluation.scenario.baseline.zones[zone.0].0
                );
            }
            NotDeleted::RateIsZero => "the eviction rate is 0",
            NotDeleted::NeverTainted => "its node is never tainted",
        };
        text.to_owned()
    }

    fn recovery(&self, recovery: &Recovery) -> String {
        let mut parts = vec![match recovery.deleted_by {
            Some(DeletionCause::Taint(key, toleration)) => self.toleration(key, toleration),
            Some(DeletionCause::NodeDeleted) => "removed once its Node is deleted".to_owned(),
            Some(DeletionCause::Fenced) => "released once its node is fenced".to_owned(),
            Some(DeletionCause::Rescued) => {
                "rescued once the witnesses cannot reach its node".to_owned()
            }
            Some(DeletionCause::Abandoned) => {
                "deleted once its owner stops hearing from it".to_owned()
            }
            Some(DeletionCause::Preempted) => "a pod of higher priority preempts it".to_owned(),
            Some(DeletionCause::Restart) => "restarted with its group".to_owned(),
            Some(DeletionCause::JobFailed) | None => "already Terminating".to_owned(),
        }];
        parts.extend(recovery.held_until.map(|end| {
            format!(
                "the hold on its node stops deletions for another {}",
                Span::secs((end - Time::ZERO).0 / 1000)
            )
        }));
        parts.extend(
            recovery.queue.map(|wait| format!("up to {wait} in the zone's eviction queue")),
        );
        let is_freed = is_freed_by_longhorn(self.index.cluster, self.index.pod(self.pod))
            && matches!(recovery.deleted_by, Some(DeletionCause::Taint(..)) | None);
        parts.extend(is_freed.then(|| "Longhorn force-deletes it".to_owned()));
        parts.extend(
            recovery
                .quota
                .map(|it| format!("waits until {} stops counting the old pod", self.quota(it))),
        );
        let waits = recovery.waits.iter().filter_map(|wait| match wait {
            Wait::NoNode(_) | Wait::Unexplained { .. } | Wait::Outbid => Some("waits for a node"),
            Wait::NewNode => Some("waits for a new node"),
            Wait::Victims => Some("its replacement preempts pods of lower priority"),
            Wait::Volume => Some("waits for its volume to detach"),
            Wait::Predecessor => Some("waits for a lower ordinal"),
            Wait::Group => Some("waits for the rest of its group to go"),
            Wait::Backoff | Wait::JobFailed => Some("Job back-off"),
            Wait::Prerequisite(..) | Wait::Quota(_) => None,
        });
        let rest = (recovery
            .waits_until_gone
            .then_some("replaced once the old pod is gone")
            .into_iter())
        .chain(waits)
        .chain(recovery.is_preempted.then_some("its replacement can be preempted"))
        .chain(recovery.lands_on_lost_node.then_some("a replacement can land on a lost node"));
        parts.extend(rest.map(str::to_owned));
        parts.join("; ")
    }

    pub(super) fn toleration(&self, key: TaintKey, position: Option<TolerationId>) -> String {
        let (index, pod) = (self.index, self.pod);
        let lasting = |position| {
            Some(&*lasting_no_execute(index.node(index.node_of(pod)?)).nth(position)?.key)
        };
        let key = match key {
            TaintKey::Fault(fault) => fault.key(),
            TaintKey::Lasting(position) => lasting(position.position()).unwrap_or_default(),
            TaintKey::OutOfService => OUT_OF_SERVICE,
        };
        let Some(toleration) = position.map(|position| &index.tolerations(pod)[position]) else {
            return format!("it does not tolerate {}", Taint::short_key(key));
        };
        let seconds = toleration.seconds.unwrap_or_default();
        let is_default = match index.controller(pod).object.filter(|owner| owner.has_template()) {
            Some(owner) => !owner.template.tolerations.contains(toleration),
            None => seconds == index.settings.default_toleration(key),
        };
        let source =
            match *toleration == Toleration::exists(key, Effect::NoExecute, toleration.seconds) {
                true if Fault::from_key(key).is_some() && index.pod(pod).marks.given.of(key) => {
                    " (by policy)"
                }
                true if is_default => " (cluster default)",
                _ => "",
            };
        format!("{seconds}s toleration{source}")
    }
}
