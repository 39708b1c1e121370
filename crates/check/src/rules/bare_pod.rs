use nodeloss_input::manifest::Field;
use nodeloss_model::Replaces;

use super::{Check, Hit, Rule};
use crate::Severity;
use crate::context::Context;
use crate::workload::CheckedWorkload;

pub(super) const RULE: Rule = Rule {
    id: "bare-pod",
    severity: Severity::Warning,
    summary: "A pod has no owner, so nothing replaces it.",
    finds: "A pod without an owner, other than a static pod, a finished one or a Helm hook.",
    harm: "It is deleted when its toleration expires, and never comes back.",
    remedy: "Run it from a Deployment, or from a Job if it is meant to end.",
    checks: &[Check::Workload(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let annotations = &workload.json["metadata"]["annotations"];
    let is_hook =
        ["helm.sh/hook", "argocd.argoproj.io/hook"].iter().any(|key| annotations[key].is_string());
    let is_leaving = workload.json["metadata"]["deletionTimestamp"].is_string();
    if workload.replaces() != Replaces::Never || is_hook || is_leaving {
        return Vec::new();
    }
    let hit = workload.hit(Field::of("kind"), "is a pod without an owner").so(format!(
        "If its node goes silent, it is {}, and nothing replaces it.",
        context.silent_timeline(workload).deletion()
    ));
    vec![hit.help("Run it from a Deployment, or from a Job if it is meant to end.")]
}
