use nodeloss_engine::{Fault, Stay};
use nodeloss_model::Span;

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::fixes::ADVISED;
use crate::workload::CheckedWorkload;
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "hair-trigger",
    severity: Severity::Warning,
    summary: "A toleration is so short that a brief outage evicts the pod.",
    finds: "A toleration of `unreachable` or `not-ready`, in the manifest or from a policy, is \
            under 10 s.",
    harm: "A kubelet posts its status every 10 s, and the node controller checks every 5 s. So \
           even if the node has already recovered, the pod is deleted before the taint can be \
           removed. Little is gained, because detecting the failure takes most of the time.",
    remedy: "Allow at least 10 s. `--fix` allows 30 s, or 10 s where 30 s would miss the recovery \
             objective.",
    checks: &[Check::Timing(check), Check::Timing(by_policy)],
};

pub(crate) const SHORTEST: Span = Span::secs(10);

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let tolerations = &workload.tolerations;
    let brief = |fault: Fault| match tolerations.stay(fault) {
        Stay::For { span, .. } if span < SHORTEST && !tolerations.is_by_policy(fault) => {
            Some((fault, span, tolerations.author(fault)?))
        }
        _ => None,
    };
    let all: Vec<_> = Fault::ALL.into_iter().filter_map(brief).collect();
    let Some(&(fault, span, position)) = all.iter().rev().min_by_key(|(_, span, _)| *span) else {
        return Vec::new();
    };
    let faults: Vec<Fault> = all.iter().map(|(fault, ..)| *fault).collect();
    let (taints, is_even) = (words::taints(&faults), all.iter().all(|other| other.1 == span));
    let length = if is_even { format!("only {span}") } else { format!("under {SHORTEST}") };
    let mut hit = workload
        .hit(
            tolerations.field(position).key("tolerationSeconds"),
            format!("tolerates {taints} for {length}"),
        )
        .about(faults.iter().copied())
        .so(harm(context, workload, fault))
        .help(format!("Allow at least {SHORTEST}."));
    for span in [ADVISED, SHORTEST] {
        hit = hit.fix(
            format!("tolerate {taints} for {span}"),
            tolerations.set_time(&faults, span.0 / 1000),
        );
    }
    vec![hit]
}

fn by_policy(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let tolerations = &workload.tolerations;
    let hit = |fault: Fault| {
        let span = tolerations.time(fault).filter(|span| *span < SHORTEST)?;
        let message = format!("gets only {span} for {} from the policy", words::taint(fault));
        let hit = workload
            .hit(tolerations.list.clone(), message)
            .about([fault])
            .so(harm(context, workload, fault));
        Some(hit.help(format!("Allow at least {SHORTEST} in the policy.")))
    };
    let faults = Fault::ALL.into_iter().rev();
    faults.filter(|fault| tolerations.is_by_policy(*fault)).filter_map(hit).take(1).collect()
}

fn harm(context: &Context<'_>, workload: &CheckedWorkload<'_>, fault: Fault) -> String {
    format!(
        "If its node {}, the pod is {}. That is too soon after the taint for the pod to \
         survive, even if the node recovers.",
        words::failure(fault),
        context.timeline(workload, fault).deletion(),
    )
}
