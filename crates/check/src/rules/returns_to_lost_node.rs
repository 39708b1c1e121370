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
    finds: "A pod is evicted from a lost node, but also tolerates the same taint with the effect \
            NoSchedule, as a catch-all toleration does. Required anti-affinity between its own \
            pods prevents this.",
    harm: "The scheduler ignores `tolerationSeconds`, so it may put the replacement on the lost \
           node. The replacement waits there until its toleration expires, and is then deleted \
           too.",
    remedy: "Tolerate only the NoSchedule taints that you need, by key.",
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
                "Each time that happens, recovery takes {}s longer. The workload is {}.",
                workload.tolerations.time(fault)?.0 / 1000,
                words::back(timeline.back)
            ));
        Some(hit.help("Tolerate only the NoSchedule taints that you need, by key."))
    };
    Fault::ALL.into_iter().rev().find_map(hit).into_iter().collect()
}
