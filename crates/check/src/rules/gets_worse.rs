use super::Rule;
use crate::Severity;

/// `baseline` reports it, because it takes two checks to find.
pub(crate) const RULE: Rule = Rule {
    id: "gets-worse",
    severity: Severity::Error,
    summary: "A lost node hurts a workload more than it did in the baseline.",
    finds: "Only with `--baseline`. A workload that is on both sides now goes down, or may go \
            down, where it was only degraded. Or it takes longer to recover, from a silent node \
            or from a NotReady one. No objective is needed. The time that it costs to correct a \
            `hair-trigger`, `default-suppressed`, `split-brain-risk` or `no-readiness-probe` \
            finding does not count.",
    harm: "The change makes the next lost node cost more, even if it breaks no other rule.",
    remedy: "Undo the change. If it is deliberate, silence this rule for the workload, with a \
             reason, and remove that again once the change is merged.",
    checks: &[],
};
