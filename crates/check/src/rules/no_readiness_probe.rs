use nodeloss_model::Name;
use serde_json::Value;

use super::{Check, Hit, Rule};
use crate::Severity;
use crate::context::Context;
use crate::workload::CheckedWorkload;

pub(super) const RULE: Rule = Rule {
    id: "no-readiness-probe",
    severity: Severity::Note,
    summary: "A Service's replacement pods get traffic before they are ready.",
    finds: "A Service in the input selects a workload that has no readiness probe, start-up probe \
            or readiness gate.",
    harm: "The replacement counts as Ready once its containers start, so requests fail until the \
           application is ready.",
    remedy: "Add a `readinessProbe`.",
    checks: &[Check::Workload(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    if workload.replicas().is_none_or(|replicas| replicas == 0) || is_probed(workload) {
        return Vec::new();
    }
    let hit = |service: &Name| {
        workload
            .hit(
                workload.field("containers").item(0),
                format!("is behind Service {} without a readiness probe", service.name),
            )
            .so("A replacement gets traffic 0s after its containers start, even if it is not \
                 ready yet.")
            .help("Add a readinessProbe.")
    };
    service(context, workload).map(hit).into_iter().collect()
}

pub(crate) fn is_probed(workload: &CheckedWorkload<'_>) -> bool {
    let has_probe = |container: &Value| {
        container["readinessProbe"].is_object() || container["startupProbe"].is_object()
    };
    workload.containers().any(has_probe) || workload.get("readinessGates")[0].is_object()
}

/// One that sends it traffic only while it is Ready.
pub(crate) fn service<'a>(
    context: &'a Context<'_>,
    workload: &'a CheckedWorkload<'_>,
) -> Option<&'a Name> {
    context.services.selecting(workload.namespace(), workload.label_sets(context)).first().copied()
}
