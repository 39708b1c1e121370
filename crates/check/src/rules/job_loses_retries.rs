use nodeloss_model::FailureAction;

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::CheckedWorkload;
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "job-loses-retries",
    severity: Severity::Warning,
    summary: "Losing a node uses up a Job's last retry.",
    finds: "A Job has no retry left: its `backoffLimit` or `backoffLimitPerIndex` is 0, or \
            earlier failures have used up its retries. It is a note if its `podFailurePolicy` \
            says that a disruption should fail the Job.",
    harm: "The evicted pod counts as a failure, so the Job fails, and its pods on healthy nodes \
           are deleted too.",
    remedy: "Raise `backoffLimit` if the work is safe to repeat. A `podFailurePolicy` that \
             ignores `DisruptionTarget` saves the retries, but then the Job waits for fencing.",
    checks: &[Check::Workload(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let Some(job) = workload.site.job() else { return Vec::new() };
    let (key, message) = match job.on_disruption {
        FailureAction::FailJob | FailureAction::FailIndex => {
            ("podFailurePolicy", "is set to fail if a pod is disrupted")
        }
        FailureAction::Count if job.retries_left <= 0 => {
            ("backoffLimit", "has no retry left for a lost node")
        }
        FailureAction::Count if job.retries_per_index == Some(0) => {
            ("backoffLimitPerIndex", "has no retry for an index on a lost node")
        }
        FailureAction::Count | FailureAction::Ignore => return Vec::new(),
    };
    let (fault, timeline) = context.slowest(workload);
    if timeline.deleted.is_none() {
        return Vec::new();
    }
    let when = if job.waits_for_failed { "once the node is fenced, that" } else { "that" };
    let hit = workload
        .hit(workload.site.template.parent().key(key), message)
        .so(format!(
            "If its node {}, the pod is {}, and {when} fails the Job.",
            words::failure(fault),
            timeline.deletion()
        ))
        .help("Allow a retry, if the work is safe to repeat.");
    vec![hit.note_if(job.on_disruption != FailureAction::Count)]
}
