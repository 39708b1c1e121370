//! Why each pod is where it is, and the next safe step for it.

use nodeloss_engine::fencing::releases;
use nodeloss_engine::{Fault, first_match};
use nodeloss_model::{Effect, Name, PodId, Replaces, Span, Taint, Toleration};

use super::countdown::Countdown;
use super::gains::Remedy;
use super::nodes::is_fenced;
use super::owners::ForceDeletion;
use super::{Analysis, NodeState, Origin, PodReport, PodState, Step, TolerationReport};
use crate::Stamp;

impl Analysis<'_> {
    pub(super) fn pod(&self, id: PodId, countdown: &Countdown) -> PodReport {
        let (index, state) = (&self.observation.index, countdown.state);
        let (pod, toleration) = (index.pod(id), self.toleration(id, countdown));
        let is_lost = self.observation.is_on_lost_node(id);
        let is_bystander = self.is_bystander(id);
        let stuck = match state {
            PodState::Terminating => is_lost && self.is_awaited(id) && !self.is_leaving(id),
            PodState::EvictionOverdue => true,
            PodState::EvictionDisabled | PodState::ToleratesForever => is_lost,
            PodState::CountingDown | PodState::WaitingForTaint => false,
        };
        let cause = self.cause(id, countdown, toleration.as_ref());
        let after_deletion = self.after_deletion(id, state).filter(|_| is_lost && !is_bystander);
        PodReport {
            state,
            node: pod.node.clone().unwrap_or_default(),
            workload: index.workload(id).title.clone(),
            evict_at: countdown.due.map(Stamp::whole),
            evict_between: countdown.window,
            toleration,
            stuck: stuck && !is_bystander,
            why: [Some(cause), after_deletion].into_iter().flatten().collect::<Vec<_>>().join("; "),
            next: self.next_step(id, state, is_bystander),
            is_bystander,
        }
    }

    /// Whether its replacement, or a rollout, cannot start until its object is gone.
    fn is_awaited(&self, pod: PodId) -> bool {
        let replaces = self.observation.index.replaces(pod);
        replaces.waits_until_gone()
            || self.observation.exclusive_claims(pod).next().is_some()
                && replaces != Replaces::Never
            || self.recreate(pod).is_some_and(|(_, is_rolling_out)| is_rolling_out)
    }

    /// Whether deleting it is of no use, or is a force-delete, which an object with no grace is.
    pub(super) fn needs_fence(&self, id: PodId) -> bool {
        let (pod, replaces) = (self.observation.index.pod(id), self.observation.index.replaces(id));
        !pod.finished
            && !replaces.is_per_node()
            && (self.is_awaited(id) || pod.spec.termination_grace == Span::ZERO && !pod.terminating)
    }

    /// Whether something other than its kubelet is going to remove it.
    pub(super) fn is_leaving(&self, id: PodId) -> bool {
        self.is_being_collected(id) || self.longhorn(id) == Some(ForceDeletion::Ahead)
    }

    /// Whether the garbage collector is about to remove it from its fenced node.
    pub(super) fn is_being_collected(&self, id: PodId) -> bool {
        let (index, pod) = (&self.observation.index, self.observation.index.pod(id));
        let node = index.node_of(id).filter(|node| self.observation.statuses[*node].is_down);
        node.is_some_and(|node| is_fenced(index.node(node)))
            && pod.terminating
            && !pod.held_by_finalizer
            && index.settings.controllers.pod_gc()
    }

    /// Its Deployment, if that has the Recreate strategy, and whether a rollout has left it behind.
    pub(super) fn recreate(&self, pod: PodId) -> Option<(Name, bool)> {
        let index = &self.observation.index;
        let workload = index.workload(pod);
        let deployment =
            index.cluster.owners.get(&(workload.kind.clone(), workload.name.clone()))?;
        let is_retired = index.controller(pod).object.is_some_and(|set| set.replicas == Some(0));
        deployment
            .recreate
            .then(|| (workload.name.clone(), is_retired && deployment.replicas != Some(0)))
    }

    /// A remedy that gains nothing gives way to finding the cause.
    pub(super) fn next_step(&self, id: PodId, state: PodState, is_bystander: bool) -> Step {
        let (index, kubectl) = (&self.observation.index, self.kubectl);
        let (pod, node) = (index.pod(id), index.node_of(id).map(|node| index.node(node)));
        let proven = |remedy| {
            let (node, gain) = (node?, self.gain_for_pod(id, remedy)?);
            Some(match remedy {
                Remedy::Delete if is_fenced(node) => kubectl.delete_fenced_pod(pod, gain),
                Remedy::Delete => kubectl.delete_pod(pod, gain),
                Remedy::Fence => kubectl.fence(node, true, gain),
                Remedy::FenceAndDelete => kubectl.fence_and_delete(node, pod, gain),
            })
        };
        match self.remedy(id, state, is_bystander) {
            Ok(remedy) => proven(remedy).unwrap_or_else(|| kubectl.diagnose()),
            Err(step) => step,
        }
    }

    /// What could safely move it on, or else what to read.
    pub(super) fn remedy(
        &self,
        id: PodId,
        state: PodState,
        is_bystander: bool,
    ) -> Result<Remedy, Step> {
        let (index, kubectl) = (&self.observation.index, self.kubectl);
        let (pod, replaces) = (index.pod(id), index.replaces(id));
        let node_id = index.node_of(id).ok_or_else(|| kubectl.describe_pod(pod))?;
        let (node, status) = (index.node(node_id), self.observation.statuses[node_id]);
        let is_pinned = index.controller(id).object.is_some_and(|owner| owner.pinned_to.is_some());
        let is_replaced =
            matches!(replaces, Replaces::OnDeletion | Replaces::AsJob(_)) && !is_pinned;
        let outlives_fence = !pod.terminating && !releases(index.tolerations(id));
        match () {
            () if self.suspects_api_path(node_id) => Err(kubectl.check_api_path()),
            () if !status.is_down && state != PodState::EvictionOverdue => {
                Err(kubectl.describe_node(node))
            }
            () if is_bystander || self.states[node_id] == NodeState::AllZonesDown => {
                Err(kubectl.diagnose())
            }
            () if is_fenced(node) && status.is_down && !pod.terminating => Ok(Remedy::Delete),
            () if is_fenced(node) || pod.terminating && self.is_leaving(id) => {
                Err(kubectl.describe_pod(pod))
            }
            () if self.needs_fence(id) && status.is_down && !self.may_be_off(node_id) => {
                Err(kubectl.diagnose())
            }
            () if self.needs_fence(id) && status.is_down && outlives_fence => {
                Ok(Remedy::FenceAndDelete)
            }
            () if self.needs_fence(id) && status.is_down => Ok(Remedy::Fence),
            () if pod.terminating || self.needs_fence(id) => Err(kubectl.describe_node(node)),
            () if is_replaced => Ok(Remedy::Delete),
            () if replaces == Replaces::Never && pod.owner.is_none() => Err(kubectl.save_pod(pod)),
            () => Err(kubectl.diagnose()),
        }
    }

    /// Nobody waits for it.
    pub(super) fn is_bystander(&self, id: PodId) -> bool {
        let index = &self.observation.index;
        index.pod(id).finished
            || index.replaces(id).is_per_node()
            || index.node_of(id).is_some_and(|node| !self.is_troubled(node))
    }

    fn toleration(&self, id: PodId, countdown: &Countdown) -> Option<TolerationReport> {
        let (index, taint) = (&self.observation.index, countdown.taint.as_ref()?);
        let matched = &countdown.tolerations[first_match(&countdown.tolerations, taint)?];
        let is_same =
            |other: &Toleration| Toleration { effect: matched.effect, ..other.clone() } == *matched;
        let template = index.controller(id).object.map(|owner| &owner.template.tolerations);
        let is_stock = Fault::from_key(&taint.key).is_some()
            && *matched == Toleration::exists(&taint.key, Effect::NoExecute, matched.seconds);
        let is_edited =
            countdown.edit.is_none() && self.observation.detail(id).was_edited == Some(true);
        let is_usual = matched.seconds == Some(index.settings.default_toleration(&taint.key));
        let origin = match index.replaces(id) {
            Replaces::FromFile => Origin::StaticPod,
            _ if is_stock && index.pod(id).marks.given.of(&taint.key) => Origin::Policy,
            _ if template.is_some_and(|all| all.iter().any(is_same)) => Origin::Template,
            Replaces::OnSameNode if is_stock && matched.seconds.is_none() => Origin::DaemonSet,
            _ if is_stock && is_usual => Origin::ClusterDefault,
            _ if is_stock && matched.seconds.is_some() && template.is_some() && !is_edited => {
                Origin::ClusterDefault
            }
            _ => Origin::Pod,
        };
        Some(TolerationReport { taint: taint.key.clone(), seconds: matched.seconds, origin })
    }

    fn cause(
        &self,
        id: PodId,
        countdown: &Countdown,
        toleration: Option<&TolerationReport>,
    ) -> String {
        let (observation, pod) = (self.observation, self.observation.index.pod(id));
        let key = countdown.taint.as_ref().map_or("", |taint| Taint::short_key(&taint.key));
        let allowance = match toleration {
            None => format!("does not tolerate {key}"),
            Some(TolerationReport { seconds, origin, .. }) => {
                let length = seconds.map_or("ever".to_owned(), |seconds| format!("{seconds}s"));
                let origin = match origin {
                    Origin::ClusterDefault => "cluster default",
                    Origin::Policy => "by policy",
                    Origin::Template => "from its template",
                    Origin::DaemonSet => "as a DaemonSet's pod",
                    Origin::StaticPod => "as a static pod",
                    Origin::Pod => "set on the pod",
                };
                format!("tolerates {key} for {length} ({origin})")
            }
        };
        let evicts = observation.index.settings.controllers.taint_eviction();
        match countdown.state {
            PodState::Terminating => {
                let at = observation
                    .detail(id)
                    .deleted
                    .map(|at| format!(" at {}", Stamp(at).near(observation.now)));
                let longhorn = self.longhorn(id);
                let next = match () {
                    () if self.is_being_collected(id) => "the garbage collector removes it next",
                    () if pod.held_by_finalizer => {
                        "it stays until its kubelet confirms and its finalizers are removed"
                    }
                    () if longhorn == Some(ForceDeletion::Ahead) => {
                        "Longhorn force-deletes it next"
                    }
                    () if longhorn.is_some() => "Longhorn should have force-deleted it by now",
                    () if observation.is_on_lost_node(id) => "only its kubelet can remove it",
                    () => "its kubelet is stopping it",
                };
                format!("deleted{}; {next}", at.unwrap_or_default())
            }
            _ if !evicts => "taint eviction is switched off, so no taint deletes it".to_owned(),
            PodState::EvictionOverdue => format!("{allowance}, and should be deleted by now"),
            PodState::CountingDown if countdown.predates_swap => {
                format!("{allowance}, probably counted from before its node's taint was swapped")
            }
            PodState::CountingDown if countdown.due.is_none() => {
                format!("{allowance}, counted from an unknown time")
            }
            _ => allowance,
        }
    }

    /// What follows its deletion, where that is not simply a new pod.
    fn after_deletion(&self, id: PodId, state: PodState) -> Option<String> {
        let index = &self.observation.index;
        if matches!(state, PodState::ToleratesForever | PodState::EvictionDisabled)
            || self.is_being_collected(id)
        {
            return None;
        }
        let lingers =
            index.pod(id).spec.termination_grace > Span::ZERO || index.pod(id).terminating;
        let is_pinned = index.controller(id).object.is_some_and(|owner| owner.pinned_to.is_some());
        let (kind, lacks) = (self.owner_kind(id), index.controller(id).lacks);
        let is_freed = state != PodState::Terminating && self.longhorn(id).is_some();
        let awaited =
            self.outlook.as_ref().and_then(|it| it.waits_for.get(&index.workload(id).title));
        let text = match index.replaces(id) {
            Replaces::Never if index.pod(id).owner.is_none() => "it has no owner to replace it",
            Replaces::Never => &format!("its {kind} does not replace it"),
            Replaces::Unknown if lacks.is_some() => {
                &format!("its {kind} is not in the input, and decides how it is replaced")
            }
            Replaces::Unknown => {
                let owner = index.controller(id).description(index.pod(id));
                &format!("whether its {} replaces it is unknown", owner.trim_start_matches("a "))
            }
            Replaces::OnDeletion | Replaces::AsJob(_) if let Some(other) = awaited => {
                &format!("its replacement waits for {other}")
            }
            _ if is_pinned => "its nodeName puts each replacement on the same node",
            Replaces::OnRemoval { .. } if lacks.is_some() => &format!(
                "its {kind} is not in the input, and decides whether it is replaced once it is gone"
            ),
            Replaces::OnRemoval { .. } if lingers && is_freed => {
                &format!("its {kind} waits until Longhorn force-deletes it")
            }
            Replaces::OnRemoval { .. } if lingers => &format!("its {kind} waits until it is gone"),
            Replaces::OnRemoval { .. } => {
                "with no termination grace period, it is replaced while it may still be running"
            }
            Replaces::AsJob(job) if job.waits_for_failed && lingers => {
                "its Job waits until it has Failed"
            }
            _ if self.longhorn(id) == Some(ForceDeletion::Ahead) => "Longhorn frees its volume",
            _ if self.observation.exclusive_claims(id).next().is_some() => {
                "its volume stays attached"
            }
            _ if state == PodState::Terminating && !self.is_awaited(id) => {
                "its replacement does not wait for that"
            }
            _ => return None,
        };
        let also = awaited.filter(|_| index.replaces(id).waits_until_gone());
        Some(also.map_or(text.to_owned(), |other| format!("{text}, and for {other}")))
    }
}
