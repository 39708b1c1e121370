use nodeloss_input::manifest::Field;

use super::{Check, Hit, Rule};
use crate::scene::Scene;
use crate::subject::Subject;
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "single-replica",
    severity: Severity::Note,
    summary: "A workload has one replica, so nothing serves while it is replaced.",
    finds: "A Deployment, StatefulSet or the like has one replica. An autoscaler's minimum counts.",
    harm: "It is down from the moment that its node fails until the replacement is Ready.",
    remedy: "Run two or more if it can, or shorten its tolerations.",
    checks: &[Check::Workload(check)],
};

fn check(scene: &Scene<'_>, subject: &Subject<'_>) -> Vec<Hit> {
    if subject.replicas() != Some(1) {
        return Vec::new();
    }
    let hit = subject.hit(Field::of("spec.replicas"), "has one replica").so(format!(
        "If its node goes silent, nothing serves, and it is {}.",
        words::back(scene.silence(subject).back)
    ));
    vec![hit.help("Run two or more if it can.")]
}
