//! Owners that want just the pods that they have, so that nothing moves before the loss.

use std::collections::BTreeMap;

use nodeloss_engine::rescue::Treatment;
use nodeloss_index::{ControllerId, WorkloadId, ordinal};
use nodeloss_model::{FailureAction, Job, Name, RESCUE};
use nodeloss_model::{PodId, Replaces};
use serde_json::{Map, Value, json};

use super::pods::claim_template;
use super::{Builder, object};

/// Labels that each owner selects by, so that none adopts another's pods.
const WORKLOAD: &str = "sandbox.nodeloss.io/workload";
const OWNER: &str = "sandbox.nodeloss.io/owner";

impl Builder<'_> {
    /// Each workload from its top owner down.
    pub(super) fn workloads(&self, pods: &[PodId]) -> Vec<Value> {
        let mut all: BTreeMap<WorkloadId, BTreeMap<ControllerId, Vec<PodId>>> = BTreeMap::new();
        for &pod in pods {
            let controllers = all.entry(self.index.workload_id(pod)).or_default();
            controllers.entry(self.index.controller_id(pod)).or_default().push(pod);
        }
        all.into_iter().flat_map(|(id, controllers)| self.workload(id, &controllers)).collect()
    }

    fn workload(
        &self,
        id: WorkloadId,
        controllers: &BTreeMap<ControllerId, Vec<PodId>>,
    ) -> Vec<Value> {
        let workload = &self.index.workloads()[id];
        // The loader makes an owner that it does not know into one that never acts.
        let is_played = self.unplayed_owner(id).is_none();
        // With its own group, an operator's resource is one workload in the copy too. Its row must
        // promise nothing there that only the operator does.
        let row = workload.row.filter(|row| is_played && row.restarts_together.is_none());
        let group = row.and_then(|row| row.group.as_deref()).unwrap_or("apps");
        let top = json!({"apiVersion": format!("{group}/v1"), "kind": workload.kind, "metadata": {"name": workload.name.name}});
        let (mut owners, mut copies) = (Vec::new(), Vec::new());
        for (controller, pods) in controllers {
            let marks = [(WORKLOAD, id.position()), (OWNER, controller.position())];
            let mut marks: Map<_, _> = marks
                .map(|(key, position)| (key.to_owned(), json!(position.to_string())))
                .into_iter()
                .collect();
            // The copy lacks the annotations, strategies and volumes that keep a pod from a rescue.
            let is_left = |pod: &PodId| self.index.rescue_treatment(*pod) == Treatment::Leave;
            if self.index.settings.rescue && pods.iter().any(is_left) {
                marks.insert(RESCUE.to_owned(), json!("false"));
            }
            let owner = self.owner(pods, &marks).filter(|_| is_played);
            let first = self.index.pod(pods[0]);
            let has_owner = first.owner.is_some() && !first.mirror;
            for pod in pods.iter().map(|pod| self.pod(*pod, &marks)) {
                copies.push(if has_owner {
                    owned(pod, owner.as_ref().unwrap_or(&top))
                } else {
                    pod
                });
            }
            owners.extend(owner.map(|owner| {
                let is_top = owner["kind"] == top["kind"]
                    && owner["metadata"]["name"] == top["metadata"]["name"];
                if is_top { owner } else { owned(owner, &top) }
            }));
        }
        let is_deployment = &*workload.kind == "Deployment"
            && owners.iter().all(|owner| owner["kind"] == "ReplicaSet");
        let deployment = is_deployment.then(|| deployment(&workload.name, id, &owners)).flatten();
        deployment.into_iter().chain(owners).chain(copies).collect()
    }

    /// Why the sandbox leaves the workload's pods as they are, if it does.
    pub(super) fn unplayed_owner(&self, id: WorkloadId) -> Option<&'static str> {
        self.index.workloads()[id].pods.iter().find_map(|pod| {
            let controller = self.index.controller(*pod);
            let is_operators =
                controller.row.is_some_and(|row| row.group.is_some() || row.pods.is_some());
            match () {
                () if controller.restarts_group.is_some() => {
                    Some("Not scored, because no operator restarts their pods as a group in the sandbox")
                }
                () if controller.row.is_some_and(|row| row.failover.is_some()) => Some(
                    "Not scored, because no operator promotes a standby or replaces their pods in the sandbox",
                ),
                () if is_operators || controller.replaces == Replaces::Unknown => {
                    Some("Not scored, because no operator replaces their pods in the sandbox")
                }
                () => None,
            }
        })
    }

    /// `None` unless one of Kubernetes' own controllers replaces these pods.
    fn owner(&self, pods: &[PodId], marks: &Map<String, Value>) -> Option<Value> {
        let first = self.index.pod(pods[0]);
        let reference = first.owner.as_ref()?;
        let mut spec =
            json!({"selector": {"matchLabels": marks}, "template": self.template(pods, marks)});
        let mut api_version = "apps/v1";
        match self.index.replaces(pods[0]) {
            Replaces::OnDeletion => spec["replicas"] = json!(pods.len()),
            Replaces::OnRemoval { ordered } => self.make_stateful(&mut spec, pods, ordered),
            Replaces::OnSameNode => self.make_daemon(&mut spec, pods),
            Replaces::AsJob(job) => {
                api_version = "batch/v1";
                make_job(&mut spec, pods.len(), &job);
            }
            Replaces::FromFile | Replaces::Never | Replaces::Unknown => return None,
        }
        if &*reference.kind == "ReplicationController" {
            (api_version, spec["selector"]) = ("v1", json!(marks));
        }
        let mut owner =
            object(api_version, &reference.kind, &first.name.sibling(&reference.name), spec);
        owner["metadata"]["labels"] = json!(marks);
        Some(owner)
    }

    fn make_stateful(&self, spec: &mut Value, pods: &[PodId], ordered: bool) {
        let ordinals = pods.iter().filter_map(|pod| ordinal(self.index.pod(*pod)));
        let (start, end) = (ordinals.clone().min().unwrap_or(0), ordinals.max().unwrap_or(0));
        // Names that only look like ordinals must not make it fill a vast gap.
        let most = self
            .index
            .controller(pods[0])
            .object
            .and_then(|owner| owner.replicas)
            .unwrap_or(0)
            .max(pods.len() * 2);
        spec["replicas"] = json!((end - start).min(most as u64 - 1) + 1);
        spec["ordinals"] = json!({"start": start});
        spec["podManagementPolicy"] = json!(if ordered { "OrderedReady" } else { "Parallel" });
        spec["updateStrategy"] = json!({"type": "OnDelete"});
        let first = self.index.pod(pods[0]);
        let claim = |name| {
            let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
            json!({"metadata": {"name": name}, "spec": spec})
        };
        // These take the place of the template's volumes of the same names.
        let templates = first.spec.claims.iter().filter_map(|claim| claim_template(first, claim));
        spec["volumeClaimTemplates"] = templates.map(claim).collect();
    }

    fn make_daemon(&self, spec: &mut Value, pods: &[PodId]) {
        let term = |pod: &PodId| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.index.pod(*pod).node]}]});
        let required = json!({"nodeSelectorTerms": pods.iter().map(term).collect::<Vec<_>>()});
        spec["template"]["spec"]["affinity"] =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
        spec["updateStrategy"] = json!({"type": "OnDelete"});
    }
}

fn make_job(spec: &mut Value, pods: usize, job: &Job) {
    spec["manualSelector"] = json!(true);
    spec["parallelism"] = json!(pods);
    spec["backoffLimit"] = json!(job.retries_left.clamp(0, i32::MAX.into()));
    if job.waits_for_failed {
        spec["podReplacementPolicy"] = json!("Failed");
    }
    let action = match job.on_disruption {
        FailureAction::Ignore => "Ignore",
        FailureAction::FailJob => "FailJob",
        FailureAction::Count | FailureAction::FailIndex => return,
    };
    let condition = json!({"type": "DisruptionTarget", "status": "True"});
    spec["podFailurePolicy"] =
        json!({"rules": [{"action": action, "onPodConditions": [condition]}]});
}

/// One that was in the middle of a rollout stays there.
fn deployment(name: &Name, id: WorkloadId, sets: &[Value]) -> Option<Value> {
    let spec = json!({
        "replicas": sets.iter().filter_map(|set| set["spec"]["replicas"].as_u64()).sum::<u64>(),
        "selector": {"matchLabels": {WORKLOAD: id.position().to_string()}},
        "template": sets.last()?["spec"]["template"],
        "paused": sets.len() > 1,
        "strategy": {"type": if sets.len() > 1 { "Recreate" } else { "RollingUpdate" }},
    });
    Some(object("apps/v1", "Deployment", name, spec))
}

fn owned(mut object: Value, owner: &Value) -> Value {
    let (api_version, kind, name) =
        (&owner["apiVersion"], &owner["kind"], &owner["metadata"]["name"]);
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": api_version, "kind": kind, "name": name, "controller": true}]);
    object
}
