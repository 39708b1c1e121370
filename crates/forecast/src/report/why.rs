//! Puts a workload's impact into words.

use nodeloss_engine::Fault;
use nodeloss_index::{
    Attachment, Index, Kubelet, NodeState, Unmodelled, attachment, lasting_no_execute,
};
use nodeloss_model::{Effect, OUT_OF_SERVICE, PodId, Replaces, Span, Taint, Time, Toleration};
use nodeloss_scheduler::Snapshot;

use super::json::{Basis, Startup, Why, WorkloadForecast};
use crate::evaluation::Evaluation;
use crate::partition::PodDoubt;
use crate::pods::{DeletionCause, TaintKey};
use crate::recovery::Wait;
use crate::summary::values::{Range, Verdict};
use crate::summary::{Cause, Doubt, NotDeleted, Obstacle, Recovery, WorkloadImpact};

/// `pod` is the one that the impact's cause is about. The row has no name yet.
pub(crate) fn workload_row(
    evaluation: &Evaluation<'_>,
    impact: &WorkloadImpact,
    pod: PodId,
) -> WorkloadForecast {
    let index = evaluation.scenario.index;
    let (workload, words) =
        (index.workload(pod), Words { evaluation, index, pod, node_trial: impact.node_trial });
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
            all_replicas: (verdict == Verdict::Down).then_some(serving.before),
            cause: words.cause(&impact.cause),
        },
        if_terminated: None,
        partition,
        startup: impact
            .is_replaced
            .then(|| Startup { took: Range(least.0, most.0).in_seconds(), basis }),
        serving_over_time: Vec::new(),
    }
}

struct Words<'a, 'b> {
    evaluation: &'b Evaluation<'a>,
    index: &'a Index<'a>,
    pod: PodId,
    node_trial: usize,
}

impl Words<'_, '_> {
    fn cause(&self, cause: &Cause) -> String {
        let (index, provider) = (self.index, self.index.settings.provider.title);
        match cause {
            Cause::Unknown(doubt) => self.doubt(doubt),
            Cause::PerNode if index.replaces(self.pod) == Replaces::FromFile => {
                "a static pod goes with its node".to_owned()
            }
            Cause::PerNode => "a DaemonSet pod goes with its node".to_owned(),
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

    fn webhook(&self) -> &str {
        let scenario = self.evaluation.scenario;
        scenario
            .webhook_for(self.pod)
            .map_or("", |webhook| &scenario.baseline.dependencies.webhooks[webhook].webhook.name)
    }

    fn doubt(&self, doubt: &Doubt) -> String {
        let (index, pod) = (self.index, self.index.pod(self.pod));
        match doubt {
            Doubt::MissingPods => index.workload(self.pod).why_incomplete().unwrap_or_default(),
            Doubt::Owner => format!(
                "how its owner ({}) replaces a pod is not known",
                index.controller(self.pod).description(pod)
            ),
            Doubt::Pod(PodDoubt::Webhook) => format!(
                "its replacements are refused until webhook {} has a backend",
                self.webhook()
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
            Doubt::Preemption(why) => {
                format!("Pending ({why}) unless it preempts pods of lower priority")
            }
            Doubt::Autoscaler(why) => {
                format!("Pending ({why}) unless the cluster's autoscaler adds a node")
            }
            Doubt::NewNode(why) => {
                format!(
                    "Pending ({why}) unless it fits on the replacement node that {} starts",
                    index.settings.provider.title
                )
            }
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
            (Obstacle::Terminating(node), _) => {
                format!("a StatefulSet waits for the lost kubelet; {}", self.remedy(*node))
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
            (Obstacle::Webhook, _) => {
                format!(
                    "webhook {} refuses its replacement: the webhook has no backend, and also \
                     applies to its own pods",
                    self.webhook()
                )
            }
            (Obstacle::Predecessor, _) => {
                "an OrderedReady StatefulSet waits for a lower ordinal".to_owned()
            }
            (Obstacle::NotReplaced, _) if controller.replaces == Replaces::Never => {
                "a bare pod is deleted, and nothing replaces it".to_owned()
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
        let advice = match node.kubelet {
            _ if snapshot.feasible(class).is_empty() => {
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
        let waits = recovery.waits.iter().map(|wait| match wait {
            Wait::NoNode(_) | Wait::Unexplained { .. } | Wait::Outbid => "waits for a node",
            Wait::Volume => "waits for its volume to detach",
            Wait::Predecessor => "waits for a lower ordinal",
            Wait::Webhook => "waits for a webhook",
            Wait::Backoff | Wait::JobFailed => "Job back-off",
        });
        let rest = (recovery
            .waits_until_gone
            .then_some("replaced once the old pod is gone")
            .into_iter())
        .chain(waits)
        .chain(recovery.lands_on_lost_node.then_some("a replacement can land on a lost node"));
        parts.extend(rest.map(str::to_owned));
        parts.join("; ")
    }

    fn toleration(&self, key: TaintKey, position: Option<usize>) -> String {
        let (index, pod) = (self.index, self.pod);
        let lasting = |position| {
            Some(&*lasting_no_execute(index.node(index.node_of(pod)?)).nth(position)?.key)
        };
        let key = match key {
            TaintKey::Fault(fault) => fault.key(),
            TaintKey::Lasting(position) => lasting(position).unwrap_or_default(),
            TaintKey::OutOfService => OUT_OF_SERVICE,
        };
        let Some(toleration) = position.map(|position| &index.tolerations(pod)[position]) else {
            return format!("it does not tolerate {}", Taint::short_key(key));
        };
        let seconds = toleration.seconds.unwrap_or_default();
        let is_default = match index.controller(pod).object {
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
