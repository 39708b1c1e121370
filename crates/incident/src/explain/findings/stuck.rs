//! Pods that were deleted, while their workloads still wait.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::FORCE_DETACH;
use nodeloss_model::{Name, PodId, Replaces, Time, count};

use super::{Findings, Scope, agreeing, orphans, was_deleted};
use crate::History;
use crate::explain::owners::ForceDeletion;
use crate::explain::{FindingKind, Step, nodes};
use crate::history::What;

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
                && !analysis.is_leaving(*id)
        });
        for (workload, pods) in self.by_workload(lingering) {
            let is = agreeing(&pods, "is", "are");
            let stuck =
                format!("{} {is} Terminating on {}", self.names(&pods), self.node_names(&pods));
            let (kind, effect) = match (index.replaces(pods[0]), analysis.recreate(pods[0])) {
                (Replaces::OnRemoval { ordered }, _) => {
                    let order =
                        if ordered { " Until then it neither scales nor updates." } else { "" };
                    let owner = analysis.owner_kind(pods[0]);
                    let effect = match index.controller(pods[0]).lacks {
                        Some(_) => format!(
                            "Nothing replaces the old pod until it is gone. Its {owner} is not in \
                             the input, and decides whether anything does then."
                        ),
                        None if owner == "StatefulSet" => {
                            "A StatefulSet creates no replacement until the old pod is gone.".into()
                        }
                        None => {
                            format!("Its {owner} creates no replacement until the old pod is gone.")
                        }
                    };
                    let kind = match owner {
                        "StatefulSet" => FindingKind::StatefulSetStuck,
                        _ => FindingKind::OperatorStuck,
                    };
                    (kind, format!("{effect}{order}"))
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
                (Some((claim, holder)), ..)
                    if self.analysis.longhorn(holder) == Some(ForceDeletion::Ahead) =>
                {
                    let text = format!(
                        "{} waits for the volume of {claim}. That volume is still held by {}, \
                         which Longhorn force-deletes once it has been Terminating for its grace \
                         period.",
                        pod.name,
                        self.names(&[holder])
                    );
                    (text, self.steps_for(&[holder]))
                }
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
        // An owner that waits makes the new pod as the old one goes.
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
            Some(node_id) => {
                let gain = format!("The volume of {claim} is detached at once.");
                analysis.kubectl.fence(index.node(node_id), true, gain)
            }
            None => analysis.kubectl.describe_pod(pod),
        };
        (text, vec![step])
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
