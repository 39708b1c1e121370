use nodeloss_engine::Fault;

use super::ineffective_toleration::meant;
use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::CheckedWorkload;
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "half-tolerated",
    severity: Severity::Warning,
    summary: "Only one of `unreachable` and `not-ready` is given a `tolerationSeconds`.",
    finds: "The template sets `tolerationSeconds` for `unreachable` or for `not-ready`, and the \
            other taint gets a different time from admission's default.",
    harm: "A node that goes silent gets `unreachable`. One whose kubelet reports a fault gets \
           `not-ready`. In one of these cases the pod is evicted after the default time. If one \
           taint replaces the other, the first eviction timer keeps running.",
    remedy: "Set both. `--fix` gives the other taint the same time.",
    checks: &[Check::Timing(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let tolerations = &workload.tolerations;
    let hit = |(given, left): (Fault, Fault)| {
        let (position, span) = (tolerations.author(given)?, tolerations.time(given)?);
        tolerations.all[position].seconds?;
        let default = tolerations
            .time(left)
            .filter(|default| tolerations.is_default(left) && *default != span)?;
        // Then the fault is the spelling, which has its own finding.
        if tolerations.written().any(|(_, toleration)| meant(context, toleration) == Some(left)) {
            return None;
        }
        let (seconds, other) = (span.0 / 1000, words::taint(left));
        let hit = workload
            .hit(
                tolerations.field(position),
                format!(
                    "tolerates {} for {seconds}s, but {other} keeps the default of {}s",
                    words::taint(given),
                    default.0 / 1000
                ),
            )
            .about([given, left])
            .so(format!(
                "If its node {}, the pod is {}. If it {}, the pod is {}.",
                words::failure(given),
                context.timeline(workload, given).deletion(),
                words::failure(left),
                context.timeline(workload, left).deletion(),
            ))
            .help(format!("Add a toleration for {}.", left.key()));
        Some(hit.fix(
            format!("tolerate {other} for {seconds}s too"),
            tolerations.set_time(&[left], seconds),
        ))
    };
    let [one, other] = Fault::ALL;
    [(one, other), (other, one)].into_iter().filter_map(hit).collect()
}
