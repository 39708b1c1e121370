use nodeloss_input::manifest::Field;
use nodeloss_model::Name;

use super::{Check, Hit, Rule};
use crate::Severity;
use crate::scene::Scene;
use crate::subject::Subject;

pub(super) const RULE: Rule = Rule {
    id: "no-budget",
    severity: Severity::Note,
    summary: "No PodDisruptionBudget limits how many replicas a drain takes at once.",
    finds: "No budget in the input selects a workload with two or more replicas. In a dump that \
            has no budget at all they may just not have been dumped, so it keeps quiet there.",
    harm: "A budget does not stop eviction from a lost node. It stops a drain from taking the \
           remaining replicas while that one is missing.",
    remedy: "Add a budget with `maxUnavailable: 1` and `unhealthyPodEvictionPolicy: AlwaysAllow`.",
    checks: &[Check::Workload(check)],
};

fn check(scene: &Scene<'_>, subject: &Subject<'_>) -> Vec<Hit> {
    let Some(replicas) = subject.replicas().filter(|replicas| *replicas > 1) else {
        return Vec::new();
    };
    if !shows_budgets(scene, subject) || !budgets(scene, subject).is_empty() {
        return Vec::new();
    }
    let hit = subject.hit(Field::of("spec.replicas"), "has no PodDisruptionBudget").so(format!(
        "Drains may evict its {replicas} replicas together, even while one is on a lost node."
    ));
    vec![hit.help("Add one with maxUnavailable: 1 and unhealthyPodEvictionPolicy: AlwaysAllow.")]
}

/// Whether a budget for it would be in the input, if there were one.
pub(crate) fn shows_budgets(scene: &Scene<'_>, subject: &Subject<'_>) -> bool {
    let is_dumped = subject.site.object.is_stored() || subject.site.object.is("Pod");
    !scene.cluster.forbidden.contains("poddisruptionbudgets")
        && (scene.options.is_live || !is_dumped || !scene.cluster.budgets.is_empty())
}

pub(crate) fn budgets<'a>(scene: &'a Scene<'_>, subject: &'a Subject<'_>) -> Vec<&'a Name> {
    scene.budgets.selecting(subject.namespace(), subject.label_sets(scene))
}
