//! Reads any pod template into the model, by dressing it as a built-in controller's.

use std::sync::Arc;

use nodeloss_input::Reader;
use nodeloss_model::{Owner, PodSpec};
use serde_json::{Value, json};

use crate::sites::Site;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The template, and its rules about other pods with each preference made a requirement.
pub(super) fn read(
    site: &Site<'_>,
    json: &Value,
    with_tolerations: bool,
) -> Result<(Owner, Arc<PodSpec>), String> {
    let written = site.template.get(json);
    let mut spec = written["spec"].as_object().cloned().unwrap_or_default();
    if !with_tolerations {
        spec.remove("tolerations");
    }
    let template = json!({"metadata": {"labels": written["metadata"]["labels"]}, "spec": spec});
    let mut wrapper = json!({"kind": "ReplicaSet", "metadata": {"name": "own"}, "spec": {}});
    if site.job().is_some() && !site.object.is("Pod") {
        wrapper["kind"] = "Job".into();
        wrapper["spec"] = site.template.parent().get(json).clone();
        wrapper["status"] = json!({"failed": json["status"]["failed"]});
    }
    wrapper["spec"]["template"] = template;
    let with_preferences = json!({"template": {"spec": as_requirements(&written["spec"])}});
    let with_preferences =
        json!({"kind": "ReplicaSet", "metadata": {"name": "wishes"}, "spec": with_preferences});
    Ok((owner(&wrapper)?, owner(&with_preferences)?.template))
}

fn owner(object: &Value) -> Result<Owner, String> {
    let mut reader = Reader::default();
    // The place that the reader names is in the dressed copy, so only the cause is kept.
    let cause = |error: nodeloss_input::Error| {
        let text = error.to_string();
        text.split_once("spec.template.").map_or(&*text, |(_, cause)| cause).to_owned()
    };
    reader.read_page("template", object.to_string().as_bytes()).map_err(cause)?;
    Ok(reader.finish().owners.into_values().next().unwrap_or_default())
}

fn as_requirements(spec: &Value) -> Value {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let anti_affinity = &spec["affinity"]["podAntiAffinity"];
    let preferred =
        items(&anti_affinity[PREFERRED]).into_iter().map(|term| term["podAffinityTerm"].clone());
    let terms: Value = items(&anti_affinity[REQUIRED])
        .into_iter()
        .chain(preferred)
        .filter(Value::is_object)
        .collect();
    let mut spread = items(&spec["topologySpreadConstraints"]);
    for constraint in spread.iter_mut().filter_map(Value::as_object_mut) {
        constraint.remove("whenUnsatisfiable");
    }
    json!({"affinity": {"podAntiAffinity": {REQUIRED: terms}}, "topologySpreadConstraints": spread})
}
