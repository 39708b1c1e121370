//! Replacements that have no node, or that the API server refuses to create.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;
use nodeloss_index::{
    Autoscaler, Certainty, Dependencies, InitialNodeState, PrerequisiteKind, QuotaLimit,
    quota_limits,
};
use nodeloss_input::evidence::Reason;
use nodeloss_model::{NodeId, PodId, Replaces, Span, Time, count, listed};
use nodeloss_scheduler::{
    NoNewNode, NodeStates, PREEMPTION_CANDIDATES, PodClassId, Provisioning, Scheduler, Snapshot,
};

use super::{Findings, Scope, agreeing};
use crate::explain::{Analysis, FindingKind};
use crate::history::What;
use crate::{Stamp, about};

/// A refusal older than this may be over: an owner's retries back off to some 17 minutes.
const STALE_REFUSAL: Span = Span::secs(20 * 60);
/// For an autoscaler to notice a Pending pod, and for the pod to be bound once its node is Ready.
const SCALE_UP_LAG: Span = Span::secs(60);

impl Analysis<'_> {
    /// By workload: when it first lost a pod to a node that failed.
    pub(in crate::explain) fn first_loss(&self) -> BTreeMap<&str, Time> {
        let history = self.history;
        let mut since: BTreeMap<&str, Time> = BTreeMap::new();
        for pod in history.pods.values() {
            let Some(node) = pod.profile.node.as_ref().and_then(|name| history.nodes.get(name))
            else {
                continue;
            };
            let ended =
                [What::Deleted, What::EvictionAttempted, What::Gone].map(|what| pod.time(what));
            let is_lost = self
                .observation
                .index
                .cluster
                .node_index(&node.profile.name)
                .is_none_or(|id| self.observation.statuses[id].is_lost());
            if ended.iter().any(Option::is_some) && is_lost {
                let failed =
                    node.failures().map(|(_, fact)| fact.time()).min().unwrap_or(Time::MIN);
                since
                    .entry(&pod.profile.workload)
                    .and_modify(|at| *at = failed.min(*at))
                    .or_insert(failed);
            }
        }
        since
    }
}

impl Findings<'_> {
    pub(super) fn unschedulable(&mut self) {
        let (observation, index) = (self.observation, &self.observation.index);
        let first_loss = self.analysis.first_loss();
        let is_waiting = |id: &PodId| {
            let pod = index.pod(*id);
            pod.node.is_none()
                && !pod.terminating
                && !pod.finished
                && first_loss.get(&*index.workload(*id).title).is_some_and(|since| {
                    observation.detail(*id).created.is_none_or(|at| at >= *since)
                })
        };
        let mut groups = Vec::from_iter(self.by_workload(index.pod_ids().filter(is_waiting)));
        if groups.is_empty() {
            return;
        }
        // As in the scheduler's queue, which decides who gets the victims and the new nodes.
        groups.sort_by_key(|(_, pods)| Reverse(index.pod(pods[0]).spec.priority));
        let scheduler = Scheduler::new(index);
        let down = index.node_ids().filter(|node| observation.statuses[*node].is_down);
        let down = down.map(|node| (node, InitialNodeState::of(index, node).state)).collect();
        let mut as_it_is = Snapshot::new(&scheduler);
        let mut ahead =
            Snapshot::with_nodes(&scheduler, Rc::new(NodeStates::new(&scheduler, down)));
        let (lost_zones, stopped) = (observation.lost_zones(), self.stopped_autoscalers());
        let now = Provisioning { lost_zones: &lost_zones, stopped: &stopped, is_lucky: true };
        for (workload, pods) in groups {
            let (class, detail) = (scheduler.class_of(pods[0]), observation.detail(pods[0]));
            let (why, waited) =
                (as_it_is.why_pending(class), detail.created.map(|at| observation.now - at));
            let outlook = why.as_ref().and_then(|_| {
                let pod = agreeing(&pods, "it", "the first");
                self.preemption(&mut ahead, class, pod)
                    .or_else(|| self.new_node(&mut ahead, class, &now, pod, waited))
            });
            let reported = detail.unschedulable.as_deref();
            let Some(why) = (why.map(|why| why.to_string()))
                .or(reported.map(|message| format!("the scheduler says: {message}")))
            else {
                continue;
            };
            let text = format!(
                "{} {} been Pending{}, because no node fits: {}.{}",
                self.names(&pods),
                agreeing(&pods, "has", "have"),
                waited.map(|waited| format!(" for {}", about(waited))).unwrap_or_default(),
                why.trim_end_matches('.'),
                outlook.map(|outlook| format!(" {outlook}.")).unwrap_or_default()
            );
            let steps = vec![self.analysis.kubectl.describe_pod(index.pod(pods[0]))];
            self.add(FindingKind::WaitingForRoom, Scope::Workload(workload), text, steps);
        }
    }

    /// Those that run as pods of this cluster, none of which serves.
    fn stopped_autoscalers(&self) -> Vec<Autoscaler> {
        let (observation, index) = (self.observation, &self.observation.index);
        let serves = |pod: &PodId| index.pod(*pod).ready && !observation.is_on_lost_node(*pod);
        let all = Dependencies::new(index).prerequisites.into_iter();
        all.filter_map(|it| match it.kind {
            PrerequisiteKind::Autoscaler(autoscaler) => {
                (!it.backends.iter().any(serves)).then_some(autoscaler)
            }
            _ => None,
        })
        .collect()
    }

    /// A sentence on whom the scheduler preempts for `pod`, if anyone.
    fn preemption(&self, ahead: &mut Snapshot<'_>, class: PodClassId, pod: &str) -> Option<String> {
        let (observation, index) = (self.observation, &self.observation.index);
        let is_up = |node: NodeId| !observation.statuses[node].is_lost();
        let found = ahead.preempt(class, PREEMPTION_CANDIDATES, is_up, &mut Rng::with_seed(0))?;
        let victims: Vec<PodId> = found.victims.iter().filter_map(|victim| victim.pod).collect();
        let (names, node) = (self.names(&victims), &index.node(found.node).name);
        Some(match found.victims.iter().all(|victim| victim.is_terminating) {
            _ if victims.is_empty() => {
                format!("The scheduler can preempt pods on {node} for {pod}")
            }
            true => format!(
                "There is capacity for {pod} on {node} once {names} {} finished terminating",
                agreeing(&victims, "has", "have")
            ),
            false => format!("The scheduler can preempt {names} on {node} for {pod}"),
        })
    }

    /// A sentence on whether an autoscaler adds a node for `pod`, if the cluster has one.
    fn new_node(
        &self,
        ahead: &mut Snapshot<'_>,
        class: PodClassId,
        now: &Provisioning<'_>,
        pod: &str,
        waited: Option<Span>,
    ) -> Option<String> {
        let (index, rng) = (&self.observation.index, &mut Rng::with_seed(0));
        let (mut certainty, unlucky) = (Certainty::Sure, Provisioning { is_lucky: false, ..*now });
        let added = ahead.provision(class, &unlucky, rng).or_else(|_| {
            certainty = Certainty::Perhaps;
            ahead.provision(class, now, rng)
        });
        let claims = index.cluster.autoscaling.claims.values();
        let launching = claims.filter(|claim| claim.node.is_none() && !claim.is_deleting).count();
        let ((_, longest), _) = index.node_startup();
        Some(match added.map(|node| &index.node_pools().pools[node.pool]) {
            Ok(pool) => {
                let (autoscaler, name) = (pool.autoscaler.title(), &pool.name);
                match () {
                    () if waited > Some(longest + SCALE_UP_LAG) => format!(
                        "{autoscaler} should have added a node to pool {name} by now, so read its log"
                    ),
                    () if certainty == Certainty::Perhaps => format!(
                        "{autoscaler} may add a node to pool {name} for {pod}, if the cloud has one \
                         that suits"
                    ),
                    () => format!(
                        "{autoscaler} can add a node to pool {name} for {pod}, which takes up to {}",
                        about(longest)
                    ),
                }
            }
            // Those nodes count against the limit, and one may be for this very pod.
            Err(Some(why @ NoNewNode::AtLimit(_))) if launching > 0 => {
                format!("Karpenter is launching {}, and with that {why}", count(launching, "node"))
            }
            Err(Some(NoNewNode::Unjudged)) => {
                format!("An autoscaler may add a node, but {}", listed(&index.node_pools().gaps, 2))
            }
            Err(why) => format!("No node is being added, because {}", why?),
        })
    }

    pub(super) fn refusals(&mut self) {
        let (observation, index) = (self.observation, &self.observation.index);
        let recent = observation
            .events(Reason::FailedCreate)
            .filter(|event| observation.now - event.last <= STALE_REFUSAL);
        let refusals: BTreeMap<_, _> =
            recent.map(|event| ((&event.kind, event.object.clone()), event)).collect();
        let (limits, mut seen) =
            (std::cell::LazyCell::new(|| quota_limits(index)), BTreeSet::new());
        for &id in self.analysis.countdowns.keys().filter(|id| index.pod(**id).terminating) {
            let (pod, controller) = (index.pod(id), index.controller(id));
            let Some(owner) = pod.owner.as_ref().filter(|_| seen.insert(index.controller_id(id)))
            else {
                continue;
            };
            let staying =
                controller.pods.iter().filter(|pod| !index.pod(**pod).terminating).count();
            let is_short = controller.object.and_then(|it| it.replicas).map(|all| staying < all);
            let name = pod.name.sibling(&owner.name);
            let event = refusals.get(&(&owner.kind, name.clone()));
            // With no Event, only the owner's count shows that it is trying.
            let is_trying = is_short == Some(true) && controller.replaces == Replaces::OnDeletion;
            if is_short == Some(false) || event.is_none() && !is_trying {
                continue;
            }
            let quota = self.full_quota(id, &limits);
            let refused = match event {
                Some(event) => {
                    let at = Stamp(event.last).near(observation.now);
                    format!("A replacement for {} was refused at {at}: {}", pod.name, event.message)
                }
                None if quota.is_some() => format!("{} has no replacement", pod.name),
                None => continue,
            };
            let mut steps = vec![self.analysis.kubectl.describe(&owner.kind.to_lowercase(), &name)];
            let text = match quota {
                Some((limit, why)) => {
                    steps.push(self.analysis.kubectl.describe("resourcequota", limit.name));
                    format!("{}. {why}", refused.trim_end_matches('.'))
                }
                None => refused,
            };
            let scope = Scope::Workload(index.workload_id(id));
            self.add(FindingKind::ReplacementRefused, scope, text, steps);
        }
    }

    /// The limit that has too little left for the pod's replacement, and for how long that holds.
    fn full_quota<'q>(
        &self,
        id: PodId,
        limits: &'q [QuotaLimit<'q>],
    ) -> Option<(&'q QuotaLimit<'q>, String)> {
        let index = &self.observation.index;
        let needs = |limit: &QuotaLimit<'_>| limit.usage(&index.replacement(id).spec);
        let own = || limits.iter().filter(|it| it.name.namespace == index.pod(id).name.namespace);
        // `spare` leaves out the Terminating pods, which the quota's status may still count.
        let unused = |limit: &QuotaLimit<'_>| {
            let quota = &index.cluster.quotas[limit.name];
            quota.hard.get(limit.resource) - quota.used.get(limit.resource)
        };
        let lasting = own().find(|it| needs(it) > it.spare.max(0));
        let limit = lasting.or_else(|| own().find(|it| needs(it) > unused(it).max(0)))?;
        let end = match lasting {
            Some(_) if limit.counts_objects() => "It counts a Terminating pod until that is gone.",
            Some(_) => "That holds even without the Terminating pods, so raise it or remove pods.",
            None => {
                "It counts a Terminating pod for twice its grace period, and then until its next \
                 recount, up to 5 minutes later. The owner retries with a back-off."
            }
        };
        let (name, resource) = (limit.name, limit.resource);
        Some((limit, format!("ResourceQuota {name} has too little {resource} left. {end}")))
    }
}
