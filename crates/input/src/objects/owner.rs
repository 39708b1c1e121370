//! The built-in controllers that own pods, and the custom resources that are written as they are.

use nodeloss_model::{FailureAction, Job, Owner, PodSpec, ReportedPods, Text};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fields::is_false;
use super::{Object, Shared, pod_spec};
use crate::Piece;
use crate::error::Flaw;
use crate::policy::opts_out;
use crate::wire::{List, Or, StringMap};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    replicas: Option<u32>,
    template: Or<Template>,
    pod_management_policy: Or<String>,
    strategy: Or<Strategy>,
    volume_claim_templates: List<ClaimTemplate>,
    backoff_limit: Option<i32>,
    backoff_limit_per_index: Option<i32>,
    pod_replacement_policy: Option<String>,
    pod_failure_policy: Option<FailurePolicy>,
    managed_by: Option<Text>,
    ordinals: Or<Ordinals>,
    update_strategy: Or<UpdateStrategy>,
    workload_ref: Or<TemplateMeta>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: Or<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdateStrategy {
    rolling_update: Or<RollingUpdate>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: Or<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Or<TemplateMeta>,
    spec: Or<pod_spec::Spec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateMeta {
    name: Or<Text>,
    labels: StringMap,
    annotations: Or<TemplateAnnotations>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateAnnotations {
    #[serde(rename = "nodeloss.io/keep-tolerations")]
    keep_tolerations: Value,
    #[serde(rename = "nodeloss.io/rescue")]
    rescue: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimTemplate {
    metadata: Or<TemplateMeta>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Strategy {
    r#type: Or<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FailurePolicy {
    rules: List<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    action: Or<String>,
    on_pod_conditions: List<Pattern>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pattern {
    r#type: Or<String>,
    status: Or<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    failed: Or<i32>,
    /// The other names are a DaemonSet's and a Job's.
    #[serde(alias = "currentNumberScheduled", alias = "active")]
    replicas: Or<u32>,
    #[serde(alias = "numberReady", alias = "ready")]
    ready_replicas: Or<u32>,
    update_revision: Option<Text>,
}

/// A pod template from an object of any kind, as an owner that has nothing else. An error gives the
/// path within the template, and the cause.
pub fn read_template(template: &Value) -> Result<Owner, String> {
    let spec = Or(Spec { template: decode(template)?, ..Spec::default() });
    Ok(Object::<Spec, Status> { spec, ..Object::default() }.into_model("", &Shared::default()))
}

/// What a Job's spec, and its count of failed pods, say about retries.
pub fn read_job(spec: &Value, failed: &Value) -> Result<Job, String> {
    let status = Status { failed: decode(failed)?, ..Status::default() };
    Ok(decode::<Spec>(spec)?.job(&status))
}

/// By way of text, so that these types are compiled for one deserializer only.
pub(super) fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    Piece { json: value.to_string().as_bytes(), line: 1 }.parse().map_err(Flaw::into_cause)
}

impl Spec {
    /// With the defaults of `pkg/apis/batch/v1/defaults.go`.
    fn job(&self, status: &Status) -> Job {
        let disrupted = |pattern: &Pattern| {
            *pattern.r#type == "DisruptionTarget" && ["", "True"].contains(&pattern.status.as_str())
        };
        let mut rules = self.pod_failure_policy.iter().flat_map(|policy| policy.rules.iter());
        let rule = rules.find(|rule| rule.on_pod_conditions.iter().any(disrupted));
        let default_limit = match self.backoff_limit_per_index {
            Some(_) => i32::MAX.into(),
            None => Job::DEFAULT.retries_left,
        };
        Job {
            retries_left: self.backoff_limit.map_or(default_limit, i64::from)
                - i64::from(*status.failed),
            retries_per_index: self.backoff_limit_per_index.map(i64::from),
            failed: i64::from(*status.failed),
            waits_for_failed: self.pod_failure_policy.is_some()
                || self.pod_replacement_policy.as_deref() == Some("Failed"),
            on_disruption: match rule.map(|rule| rule.action.as_str()) {
                Some("Ignore") => FailureAction::Ignore,
                Some("FailIndex") => FailureAction::FailIndex,
                Some("FailJob") => FailureAction::FailJob,
                _ => FailureAction::Count,
            },
        }
    }
}

impl Object<Spec, Status> {
    pub(super) fn into_model(self, kind: &str, shared: &Shared) -> Owner {
        let Object { metadata, spec, status, .. } = self;
        let template = &spec.template.spec;
        Owner {
            replicas: spec.replicas.map(|count| count as usize),
            reported: ReportedPods {
                all: *status.replicas as usize,
                ready: *status.ready_replicas as usize,
            },
            first_ordinal: (*spec.ordinals.start).into(),
            partition: (*spec.update_strategy.rolling_update.partition).into(),
            revision: status.update_revision.clone(),
            template_from: Some(spec.workload_ref.name.0.clone()).filter(|name| !name.is_empty()),
            managed_by: spec
                .managed_by
                .clone()
                .filter(|name| &**name != "kubernetes.io/job-controller"),
            pinned_to: (!template.node_name.is_empty()).then(|| shared.text(&template.node_name)),
            labels: shared.labels(&spec.template.metadata.labels),
            template: shared.spec(PodSpec {
                opts_out_of_rescue: is_false(&spec.template.metadata.annotations.rescue),
                ..template.to_model()
            }),
            claim_templates: spec
                .volume_claim_templates
                .iter()
                .map(|claim| claim.metadata.name.0.clone())
                .collect(),
            opts_out: opts_out(&spec.template.metadata.annotations.keep_tolerations),
            parallel: *spec.pod_management_policy == "Parallel",
            recreate: *spec.strategy.r#type == "Recreate",
            job: (kind == "Job").then(|| spec.job(&status)),
            ..metadata.as_owner(shared)
        }
    }
}
