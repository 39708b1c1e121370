use nodeloss_engine::{Fault, Stay, stay};
use nodeloss_model::{Effect, OUT_OF_SERVICE, Replaces, Taint};

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::CheckedWorkload;
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "never-evicted",
    severity: Severity::Warning,
    summary: "A workload that could be replaced stays on a lost node for ever.",
    finds: "The first toleration that matches `unreachable` or `not-ready` has no \
            `tolerationSeconds`. A common case is the catch-all `{operator: Exists}`. DaemonSets, \
            static pods, bare pods and pods that can run nowhere else are not reported. It is a \
            note for a StatefulSet that names the taints, because a StatefulSet waits for fencing \
            anyway.",
    harm: "The pod is never deleted, so nothing replaces it. Admission adds no default, as the \
           taint is already tolerated.",
    remedy: "Name the taints that you meant, and set `tolerationSeconds` for these two. `--fix` \
             gives them the cluster's default, and puts them above any catch-all. It keeps the \
             catch-all, because it cannot know which taints that was for: see \
             `returns-to-lost-node`.",
    checks: &[Check::Timing(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let tolerations = &workload.tolerations;
    let is_endless = |fault: &Fault| tolerations.stay(*fault) == Stay::Forever;
    let endless: Vec<Fault> = Fault::ALL.into_iter().filter(is_endless).collect();
    let is_replaceable =
        !workload.replaces().is_per_node() && workload.replaces() != Replaces::Never;
    let Some((fault, position)) =
        endless.last().and_then(|fault| Some((*fault, tolerations.author(*fault)?)))
    else {
        return Vec::new();
    };
    if !is_replaceable || workload.is_operators_pod() || workload.pin.is_some() {
        return Vec::new();
    }
    let is_catch_all = tolerations.all[position].key.is_empty();
    let is_set = matches!(workload.replaces(), Replaces::OnRemoval { .. });
    let outlasts_fence =
        stay(&tolerations.all, [&Taint::new(OUT_OF_SERVICE, Effect::NoExecute)]) == Stay::Forever;
    let fence = if is_set && outlasts_fence {
        " It tolerates out-of-service too, so even fencing the node does not remove the pod."
    } else {
        ""
    };
    let unready = context
        .timeline(workload, fault)
        .unready
        .map_or(String::new(), |at| format!(" is marked unready after {}, but", words::window(at)));
    let written_time = Fault::ALL.into_iter().find_map(|other| tolerations.time(other));
    let seconds =
        written_time.map_or(context.settings.default_toleration(fault.key()), |span| span.0 / 1000);
    let taints = words::taints(&endless);
    let hit = workload
        .hit(tolerations.field(position), format!("tolerates {taints} for ever"))
        .about(endless.iter().copied())
        .so(format!(
            "If its node {}, the pod{unready} is never deleted or replaced.{fence}",
            words::failure(fault)
        ))
        .help(match is_catch_all {
            true => {
                "A toleration without a key matches every taint. Name the taints that you meant."
            }
            false => "Add tolerationSeconds.",
        })
        .note_if(is_set && !outlasts_fence)
        .fix(format!("tolerate {taints} for {seconds}s"), tolerations.set_time(&endless, seconds));
    vec![hit]
}
