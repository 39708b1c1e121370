//! Pods, and the templates that copy them.

use nodeloss_model::{Pod, Text, Toleration};
use nodeloss_model::{PodId, Replaces};
use nodeloss_sandbox::{STARTED_IN, STARTUP_SECONDS};
use serde_json::{Map, Value, json};

use super::{Builder, labels, object};

impl Builder<'_> {
    /// `marks` are the labels by which its owners select it.
    pub(super) fn pod(&self, id: PodId, marks: &Map<String, Value>) -> Value {
        let pod = self.index.pod(id);
        let mut copy = object("v1", "Pod", &pod.name, self.spec(id));
        let meta = &mut copy["metadata"];
        meta["labels"] = labels(&pod.labels).into_iter().chain(marks.clone()).collect();
        meta["annotations"][if pod.node.is_some() { STARTED_IN } else { STARTUP_SECONDS }] =
            self.startup(id);
        match self.index.replaces(id) {
            Replaces::FromFile => {
                meta["annotations"]["kubernetes.io/config.mirror"] = json!("sandbox")
            }
            Replaces::AsJob(_) => meta["finalizers"] = json!(["batch.kubernetes.io/job-tracking"]),
            _ => {}
        }
        if let Some(node) = &pod.node {
            copy["spec"]["nodeName"] = json!(node);
        }
        copy
    }

    /// Made from the pods, which have what webhooks added and an owner's own template lacks.
    pub(super) fn template(&self, pods: &[PodId], marks: &Map<String, Value>) -> Value {
        let mut common = labels(&self.index.pod(pods[0]).labels);
        common.retain(|key, value| {
            pods.iter().all(|pod| {
                self.index.pod(*pod).labels.get(key).is_some_and(|label| *value == **label)
            })
        });
        common.extend(marks.clone());
        let mut spec = self.spec(pods[0]);
        spec["nodeName"] =
            json!(self.index.controller(pods[0]).object.and_then(|owner| owner.pinned_to.as_ref()));
        json!({"metadata": {"labels": common, "annotations": {STARTUP_SECONDS: self.startup(pods[0])}}, "spec": spec})
    }

    /// The longest that its workload's pods took.
    fn startup(&self, pod: PodId) -> Value {
        let (_, longest) = self.index.startup(self.index.workload(pod));
        json!(self.speed.span(longest).as_secs_f64().round().to_string())
    }

    fn spec(&self, id: PodId) -> Value {
        let pod = self.index.pod(id);
        let mut spec = self.originals.get("Pod", &pod.name).clone();
        if spec["containers"][0].is_null() {
            spec["containers"] = json!([{"name": "container-0", "image": "none"}]);
        }
        spec["tolerations"] = self
            .index
            .tolerations(id)
            .iter()
            .map(|toleration| self.toleration(toleration))
            .collect();
        spec["terminationGracePeriodSeconds"] =
            json!(self.speed.seconds(pod.spec.termination_grace.0 / 1000));
        let volume = |(number, claim): (usize, &Text)| {
            let name = claim_template(pod, claim)
                .map_or_else(|| format!("volume-{number}"), str::to_owned);
            json!({"name": name, "persistentVolumeClaim": {"claimName": claim}})
        };
        spec["volumes"] = pod.spec.claims.iter().enumerate().map(volume).collect();
        if matches!(self.index.replaces(id), Replaces::AsJob(_))
            && spec["restartPolicy"] != "OnFailure"
        {
            spec["restartPolicy"] = json!("Never");
        }
        spec
    }

    fn toleration(&self, toleration: &Toleration) -> Value {
        json!({
            "key": toleration.key,
            "operator": format!("{:?}", toleration.operator),
            "value": toleration.value,
            "effect": toleration.effect.map(|effect| format!("{effect:?}")),
            "tolerationSeconds": toleration.seconds.map(|seconds| self.speed.seconds(seconds)),
        })
    }
}

/// A StatefulSet names a pod's own claims `TEMPLATE-POD`.
pub(super) fn claim_template<'a>(pod: &Pod, claim: &'a str) -> Option<&'a str> {
    claim.strip_suffix(&*pod.name.name)?.strip_suffix('-')
}
