use nodeloss_engine::{Fault, first_match};
use nodeloss_forecast::Lasting;
use nodeloss_model::{Effect, Taint};

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::CheckedWorkload;
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "returns-to-lost-node",
    severity: Severity::Note,
    summary: "A replacement may be scheduled on the lost node.",
    finds: "A pod is evicted after a time, but also tolerates the NoSchedule twin of the taint, \
            as a catch-all does. Required anti-affinity between its own pods prevents this.",
    harm: "To the scheduler a toleration with a time is a toleration. It may put the replacement \
           on the lost node, where it waits out the time and is deleted in its turn.",
    remedy: "Name the NoSchedule taints that you meant.",
    checks: &[Check::Timing(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let hit = |fault: Fault| {
        let position =
            first_match(&workload.tolerations.all, &Taint::new(fault.key(), Effect::NoSchedule))?;
        let timeline = context.timeline(workload, fault);
        let Lasting(Some(_), None) = timeline.back? else { return None };
        let hit = workload
            .hit(
                workload.tolerations.field(position),
                format!(
                    "tolerates {} as NoSchedule, so a replacement may land on the lost node",
                    words::taint(fault)
                ),
            )
            .so(format!(
                "Each time that it does, it waits {}s more. It is {}.",
                workload.tolerations.time(fault)?.0 / 1000,
                words::back(timeline.back)
            ));
        Some(hit.help("Name the NoSchedule taints that you meant."))
    };
    Fault::ALL.into_iter().rev().find_map(hit).into_iter().collect()
}
