use nodeloss_model::Name;
use serde_json::Value;

use super::{Check, Hit, Rule};
use crate::Severity;
use crate::scene::Scene;
use crate::subject::Subject;

pub(super) const RULE: Rule = Rule {
    id: "no-readiness-probe",
    severity: Severity::Note,
    summary: "A Service's replacement pods get traffic before they are ready.",
    finds: "A Service in the input selects a workload that has no readiness probe, start-up probe \
            or readiness gate.",
    harm: "The replacement counts as Ready once its containers start, so requests fail until it \
           really is.",
    remedy: "Add a `readinessProbe`.",
    checks: &[Check::Workload(check)],
};

fn check(scene: &Scene<'_>, subject: &Subject<'_>) -> Vec<Hit> {
    if subject.replicas().is_none_or(|replicas| replicas == 0) || is_probed(subject) {
        return Vec::new();
    }
    let hit = |service: &Name| {
        subject
            .hit(
                subject.field("containers").item(0),
                format!("is behind Service {} without a readiness probe", service.name),
            )
            .so("A replacement gets traffic 0s after its containers start, ready or not.")
            .help("Add a readinessProbe.")
    };
    service(scene, subject).map(hit).into_iter().collect()
}

pub(crate) fn is_probed(subject: &Subject<'_>) -> bool {
    let has_probe =
        |own: &Value| own["readinessProbe"].is_object() || own["startupProbe"].is_object();
    subject.containers().any(has_probe) || subject.get("readinessGates")[0].is_object()
}

/// One that sends it traffic only while it is Ready.
pub(crate) fn service<'a>(scene: &'a Scene<'_>, subject: &'a Subject<'_>) -> Option<&'a Name> {
    scene.services.selecting(subject.namespace(), subject.label_sets(scene)).first().copied()
}
