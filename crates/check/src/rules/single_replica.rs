use nodeloss_model::PodId;

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::CheckedWorkload;
use crate::{Impact, Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "single-replica",
    severity: Severity::Note,
    summary: "A workload has one replica, so it is down while that pod is replaced.",
    finds: "A Deployment, StatefulSet or the like has one replica. If a HorizontalPodAutoscaler \
            or a KEDA ScaledObject scales it, `replicas` is first brought within that \
            autoscaler's minimum and maximum. So a minimum of 2 clears the finding, and a minimum \
            of 1 does not cause one while `replicas` is higher. A member of a quorum, such as \
            a Ceph monitor, is left to `quorum-at-risk`.",
    harm: "It is down from the moment that its node fails until the replacement is Ready.",
    remedy: "Run two or more replicas if the application allows it, or shorten its tolerations.",
    checks: &[Check::Recovery(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let is_one_of_several =
        |pod: &PodId| context.index.workload(*pod).quorum().is_some_and(|it| it.of > 1);
    if workload.replicas() != Some(1) || workload.site.pods.first().is_some_and(is_one_of_several) {
        return Vec::new();
    }
    let hit = workload.hit(workload.replicas_field(), "has one replica").so(format!(
        "If its node goes silent, no replica is left, and the workload is {}.",
        words::back(context.silent_timeline(workload).back)
    ));
    vec![hit.impact(Impact::Down).help("Run two or more replicas if the application allows it.")]
}
