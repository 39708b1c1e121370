//! Pods that were deleted, while their workloads still wait.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::FORCE_DETACH;
use nodeloss_input::evidence::Reason;
use nodeloss_model::{Name, PodId, Replaces, Span, Time, count};
use nodeloss_scheduler::{Scheduler, Snapshot};

use super::{Findings, Scope, agreeing, orphans, was_deleted};
use crate::explain::{FindingKind, Step, nodes};
use crate::history::What;
use crate::{History, Stamp, about};

/// A refusal older than this may be over: an owner's retries back off to some 17 minutes.
const STALE_REFUSAL: Span = Span::secs(20 * 60);

/// By workload and node.
type LastGone<'a> = BTreeMap<(&'a str, &'a str), Time>;

impl Findings<'_> {
    pub(super) fn look_at_replacements(&mut self) {
        self.owners_that_wait();
        self.volumes();
        self.unschedulable();
        self.refusals();
        self.deleted_nodes();
    }

    fn owners_that_wait(&mut self) {
        let (observation, analysis, index) =
            (self.observation, self.analysis, &self.observation.index);
        let lingering = analysis.countdowns.keys().copied().filter(|id| {
            let pod = index.pod(*id);
            pod.terminating
                && !pod.finished
                && observation.is_on_lost_node(*id)
                && !analysis.is_being_collected(*id)
        });
        for (workload, pods) in self.by_workload(lingering) {
            let is = agreeing(&pods, "is", "are");
            let stuck =
                format!("{} {is} Terminating on {}", self.names(&pods), self.node_names(&pods));
            let (kind, effect) = match (index.replaces(pods[0]), analysis.recreate(pods[0])) {
                (Replaces::OnRemoval { ordered }, _) => {
                    let order =
                        if ordered { " Until then it neither scales nor updates." } else { "" };
                    let effect = "A StatefulSet creates no replacement until the old pod is gone.";
                    (FindingKind::StatefulSetStuck, format!("{effect}{order}"))
                }
                (Replaces::AsJob(job), _) if job.waits_for_failed => {
                    let effect = "This Job replaces a pod only once it has Failed, which a lost \
                                  kubelet cannot report.";
                    (FindingKind::JobStuck, effect.to_owned())
                }
                (_, Some((name, _))) => {
                    let is_rolling_out = pods
                        .iter()
                        .any(|pod| analysis.recreate(*pod).is_some_and(|rollout| rollout.1));
                    let effect = match is_rolling_out {
                        true => {
                            format!(
                                "The Recreate rollout of {name} starts no pod while an old one \
                                 is Terminating."
                            )
                        }
                        false => format!(
                            "Do not roll out {name} while an old pod is Terminating: the \
                             Recreate strategy would stop its healthy pods and start no new \
                             ones."
                        ),
                    };
                    (FindingKind::RecreateStuck, effect)
                }
                _ => continue,
            };
            self.add(
                kind,
                Scope::Workload(workload),
                format!("{stuck}. {effect}"),
                self.steps_for(&pods),
            );
        }
    }

    fn volumes(&mut self) {
        let (observation, index) = (self.observation, &self.observation.index);
        let mut holders: BTreeMap<Name, PodId> = BTreeMap::new();
        for &pod in self.analysis.countdowns.keys().filter(|pod| observation.is_on_lost_node(**pod))
        {
            holders.extend(
                observation
                    .exclusive_claims(pod)
                    .filter(|_| !index.pod(pod).finished)
                    .map(|claim| (claim, pod)),
            );
        }
        let is_lost =
            |node: &str| index.node_named(node).is_none_or(|id| observation.statuses[id].is_lost());
        let attachments = observation
            .evidence
            .attachments
            .values()
            .filter(|attachment| attachment.attached && is_lost(&attachment.node));
        let attached: BTreeMap<_, _> =
            attachments.map(|attachment| (&attachment.volume, &attachment.node)).collect();
        let refused = observation.evidence.events.values().filter(|event| event.waits_for_detach());
        let refused: BTreeMap<_, _> = refused.map(|event| (&event.object, event)).collect();
        let lost = self.analysis.countdowns.keys().filter(|pod| observation.is_on_lost_node(**pod));
        let with_lost_pod: BTreeSet<_> = lost.map(|pod| index.workload_id(*pod)).collect();
        let history = self.analysis.history;
        let last_gone = LazyCell::new(|| last_gone(history));
        for (id, pod) in index.pod_ids().zip(&index.cluster.pods) {
            if !pod.starting || pod.terminating || observation.is_on_lost_node(id) {
                continue;
            }
            let claims: Vec<Name> = observation.exclusive_claims(id).collect();
            let held = claims.iter().find_map(|claim| Some((claim, *holders.get(claim)?)));
            let left = claims.iter().find_map(|claim| {
                Some((claim, *attached.get(index.cluster.claims.get(claim)?.volume.as_ref()?)?))
            });
            let (text, steps) = match (held, left, refused.get(&pod.name)) {
                (Some((claim, holder)), ..) => {
                    let (old, node) = (self.names(&[holder]), self.node_names(&[holder]));
                    let text = format!(
                        "{} waits for the volume of {claim}. That volume is still held by {old}, \
                         which waits for the kubelet on {node}. The forced-detach timer starts \
                         only when the old pod is gone.",
                        pod.name
                    );
                    (text, self.steps_for(&[holder]))
                }
                (_, Some((claim, node)), _) => self.detaching(id, claim, node, &last_gone),
                (.., Some(event)) if with_lost_pod.contains(&index.workload_id(id)) => {
                    let text = format!("{} waits for a volume: {}", pod.name, event.message);
                    (text, vec![self.analysis.kubectl.describe_pod(pod)])
                }
                _ => continue,
            };
            self.add(
                FindingKind::WaitingForVolume,
                Scope::Workload(index.workload_id(id)),
                text,
                steps,
            );
        }
    }

    /// The old pod is gone, and its volume is still attached to `node`.
    fn detaching(
        &self,
        id: PodId,
        claim: &Name,
        node: &str,
        last_gone: &LastGone<'_>,
    ) -> (String, Vec<Step>) {
        let (observation, analysis, index) =
            (self.observation, self.analysis, &self.observation.index);
        let (pod, node_id) = (index.pod(id), index.node_named(node));
        let seen = last_gone.get(&(&*index.workload(id).title, node)).copied();
        // A StatefulSet makes the new pod as the old one goes.
        let gone = seen
            .or(observation.detail(id).created.filter(|_| index.replaces(id).waits_until_gone()));
        let is_fenced = node_id.is_some_and(|id| nodes::is_fenced(index.node(id)));
        let end = match (index.settings.force_detach, gone) {
            _ if is_fenced => "The node is fenced, so the volume is being detached now".to_owned(),
            (false, _) => "Forced detach is switched off, so the wait has no time limit".to_owned(),
            (true, Some(at)) => {
                format!("It is detached by force at {}", observation.when(at + FORCE_DETACH))
            }
            (true, None) => {
                format!("It is detached by force {FORCE_DETACH} after the old pod was removed")
            }
        };
        let text = format!(
            "{} waits for the volume of {claim}, which is still attached to {node}. {end}.",
            pod.name
        );
        let step = match node_id
            .filter(|id| !is_fenced && analysis.may_be_off(*id) && !analysis.suspects_api_path(*id))
        {
            Some(node_id) => analysis.kubectl.fence(index.node(node_id), true),
            None => analysis.kubectl.describe_pod(pod),
        };
        (text, vec![step])
    }

    /// By workload: when it first lost a pod to a node that failed.
    fn first_loss(&self) -> BTreeMap<&str, Time> {
        let history = self.analysis.history;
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

    fn unschedulable(&mut self) {
        let (observation, index) = (self.observation, &self.observation.index);
        let first_loss = self.first_loss();
        let is_waiting = |id: &PodId| {
            let pod = index.pod(*id);
            pod.node.is_none()
                && !pod.terminating
                && !pod.finished
                && first_loss.get(&*index.workload(*id).title).is_some_and(|since| {
                    observation.detail(*id).created.is_none_or(|at| at >= *since)
                })
        };
        let groups = self.by_workload(index.pod_ids().filter(is_waiting));
        if groups.is_empty() {
            return;
        }
        let scheduler = Scheduler::new(index);
        let mut snapshot = Snapshot::new(&scheduler);
        for (workload, pods) in groups {
            let why = snapshot.why_pending(scheduler.class_of(pods[0])).map(|why| why.to_string());
            let reported = observation.detail(pods[0]).unschedulable.as_deref();
            let Some(why) =
                why.or(reported.map(|message| format!("the scheduler says: {message}")))
            else {
                continue;
            };
            let waited = observation
                .detail(pods[0])
                .created
                .map(|at| format!(" for {}", about(observation.now - at)));
            let text = format!(
                "{} {} been Pending{}, because no node fits: {}.",
                self.names(&pods),
                agreeing(&pods, "has", "have"),
                waited.unwrap_or_default(),
                why.trim_end_matches('.')
            );
            let steps = vec![self.analysis.kubectl.describe_pod(index.pod(pods[0]))];
            self.add(FindingKind::WaitingForRoom, Scope::Workload(workload), text, steps);
        }
    }

    fn refusals(&mut self) {
        let (observation, index) = (self.observation, &self.observation.index);
        let recent = observation
            .events(Reason::FailedCreate)
            .filter(|event| observation.now - event.last <= STALE_REFUSAL);
        let mut refusals: BTreeMap<_, _> =
            recent.map(|event| ((&event.kind, event.object.clone()), event)).collect();
        for &id in self.analysis.countdowns.keys().filter(|id| index.pod(**id).terminating) {
            let (pod, controller) = (index.pod(id), index.controller(id));
            let key = pod.owner.as_ref().map(|owner| (&owner.kind, pod.name.sibling(&owner.name)));
            let Some(event) = key.and_then(|key| refusals.remove(&key)) else { continue };
            let staying =
                controller.pods.iter().filter(|pod| !index.pod(**pod).terminating).count();
            if controller.object.and_then(|owner| owner.replicas).is_some_and(|all| staying >= all)
            {
                continue;
            }
            let at = Stamp(event.last).near(observation.now);
            let text =
                format!("A replacement for {} was refused at {at}: {}", pod.name, event.message);
            let steps =
                vec![self.analysis.kubectl.describe(&event.kind.to_lowercase(), &event.object)];
            self.add(
                FindingKind::ReplacementRefused,
                Scope::Workload(index.workload_id(id)),
                text,
                steps,
            );
        }
    }

    fn deleted_nodes(&mut self) {
        let observation = self.observation;
        let deleted =
            orphans(observation).into_iter().filter(|(node, _)| was_deleted(observation, node));
        let left = deleted
            .flat_map(|(_, pods)| pods)
            .filter(|pod| !observation.index.replaces(*pod).is_per_node());
        for (workload, pods) in self.by_workload(left) {
            let end = match observation.index.settings.controllers.pod_gc() {
                true => {
                    "The pod garbage collector removes such pods in about a minute, whatever \
                     they tolerate"
                }
                false => "The pod garbage collector, which would remove such pods, is switched off",
            };
            let (title, nodes) =
                (&observation.index.workloads()[workload].title, self.node_names(&pods));
            let text = format!(
                "{title} has {} on {nodes}, whose Node object was deleted. {end}.",
                count(pods.len(), "pod")
            );
            self.add(FindingKind::NodeDeleted, Scope::Workload(workload), text, Vec::new());
        }
    }
}

/// When each workload was last seen to lose a pod on each node.
fn last_gone(history: &History) -> LastGone<'_> {
    let mut last = LastGone::new();
    for timeline in history.pods.values() {
        let Some(node) = timeline.profile.node.as_deref() else { continue };
        for gone in timeline.all(What::Gone).filter(|fact| !fact.or_earlier) {
            let at = last.entry((&timeline.profile.workload, node)).or_insert(gone.time());
            *at = gone.time().max(*at);
        }
    }
    last
}
