use nodeloss_engine::{Fault, Stay, add_default_tolerations};
use nodeloss_input::manifest::Edit;
use nodeloss_model::Toleration;

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::CheckedWorkload;
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "default-suppressed",
    severity: Severity::Error,
    summary: "A toleration does not match the taint, yet stops admission from adding the default \
              one.",
    finds: "A toleration names `unreachable` or `not-ready` and requires a value, such as `value: \
            \"true\"`. The node controller's taints have no value.",
    harm: "Admission looks only at the key and the effect, so it adds no default. Nothing then \
           tolerates the taint, so the pod is deleted as soon as the node is tainted, whatever \
           `tolerationSeconds` says.",
    remedy: "Use `operator: Exists` and no value. `--fix` does that. It keeps \
             `tolerationSeconds`, or sets the cluster's default if there is none.",
    checks: &[Check::Timing(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let tolerations = &workload.tolerations;
    let hit = |fault: Fault| {
        let Stay::Untolerated(_) = tolerations.stay(fault) else { return None };
        let suppresses = |toleration: &Toleration| {
            let mut admitted = vec![toleration.clone()];
            add_default_tolerations(&mut admitted, context.settings);
            admitted[1..].iter().all(|added| &*added.key != fault.key())
        };
        let (position, toleration) =
            tolerations.written().find(|(_, toleration)| suppresses(toleration))?;
        let (field, taint) = (tolerations.field(position), words::taint(fault));
        let seconds =
            toleration.seconds.unwrap_or(context.settings.default_toleration(fault.key()));
        let mut edits = vec![
            Edit::Set(field.key("operator"), "Exists".into()),
            Edit::Remove(field.key("value")),
        ];
        if toleration.seconds.is_none() {
            edits.extend(tolerations.limit(position, seconds));
        }
        let hit = workload
            .hit(field, format!("does not tolerate {taint} at all"))
            .about([fault])
            .so(format!(
                "The taint has no value, so this toleration does not match it. Admission still \
                 adds no default. If its node {}, the pod is {}, as soon as the node is tainted.",
                words::failure(fault),
                context.timeline(workload, fault).deletion(),
            ))
            .help("Use operator: Exists, and no value.");
        Some(hit.fix(format!("match {taint} with Exists, for {seconds}s"), edits))
    };
    Fault::ALL.into_iter().filter_map(hit).collect()
}
