//! Where an object keeps its pod templates, and how it replaces their pods.

use nodeloss_analysis::workloads::Policy;
use nodeloss_input::manifest::{Field, Object};
use nodeloss_model::Job;
use serde_json::Value;

/// Custom resources that replace a pod at once, as a Deployment does, by group and kind.
const LIKE_DEPLOYMENTS: [(&str, &str); 3] = [
    ("argoproj.io", "Rollout"),
    ("apps.kruise.io", "CloneSet"),
    ("apps.openshift.io", "DeploymentConfig"),
];

/// Below a key with one of these words, a policy engine keeps patterns that only look like pods.
const PATTERNS: [&str; 3] = ["pattern", "patch", "schema"];

/// A Job's policy is filled in when its template is read.
pub(super) fn in_object(object: &Object) -> Vec<(Field, Policy)> {
    let (spec, usual) = (&object.json["spec"], Field::of("spec.template"));
    let is_like_deployment = LIKE_DEPLOYMENTS.contains(&(&object.group, &object.kind));
    let known = match &*object.kind {
        _ if is_like_deployment => (usual, Policy::Replicas),
        "StatefulSet" => {
            (usual, Policy::Stateful { ordered: spec["podManagementPolicy"] != "Parallel" })
        }
        _ if object.is_custom => {
            let mut found = Vec::new();
            search(spec, Field::of("spec"), is_per_node(&object.kind), &mut found);
            let policy = |per_node| match per_node {
                true => Policy::Daemon,
                false => Policy::Unknown(object.kind.as_str().into()),
            };
            return found.into_iter().map(|(field, per_node)| (field, policy(per_node))).collect();
        }
        "Deployment" | "ReplicaSet" | "ReplicationController" => (usual, Policy::Replicas),
        "DaemonSet" => (usual, Policy::Daemon),
        "Job" => (usual, Policy::Job(Job::default())),
        "CronJob" => (Field::of("spec.jobTemplate.spec.template"), Policy::Job(Job::default())),
        _ => return Vec::new(),
    };
    Some(known)
        .filter(|(field, _)| field.get(&object.json)["spec"].is_object())
        .into_iter()
        .collect()
}

fn is_per_node(word: &str) -> bool {
    ["daemon", "broadcast"].iter().any(|part| word.to_lowercase().contains(part))
}

fn search(value: &Value, field: Field, per_node: bool, found: &mut Vec<(Field, bool)>) {
    for (position, item) in value.as_array().into_iter().flatten().enumerate() {
        search(item, field.item(position), per_node, found);
    }
    let per_node =
        per_node || ["kind", "mode"].iter().any(|key| value[key].as_str().is_some_and(is_per_node));
    for (key, inner) in value.as_object().into_iter().flatten() {
        let (word, spec) = (key.to_lowercase(), &inner["spec"]);
        let per_node = per_node || is_per_node(key);
        // An operator's template may leave the containers to the operator.
        let is_template = spec["containers"].is_array()
            || word.ends_with("template") && spec["tolerations"].is_array();
        match is_template {
            _ if PATTERNS.iter().any(|part| word.contains(part)) => {}
            true => found.push((field.key(key), per_node)),
            false => search(inner, field.key(key), per_node, found),
        }
    }
}
