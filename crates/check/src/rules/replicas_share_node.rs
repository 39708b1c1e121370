use std::collections::BTreeSet;

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::{CheckedWorkload, HOSTNAME, PinnedBy};
use crate::{Impact, Severity, fixes, words};

pub(super) const RULE: Rule = Rule {
    id: "replicas-share-node",
    severity: Severity::Warning,
    summary: "Nothing spreads the replicas, or all of them now run on one node.",
    finds: "Two or more replicas have no anti-affinity, topology spread or host port that keeps \
            them apart. Required and preferred rules both count, if their selector matches the \
            pods. It is a note while the running pods happen to be on several nodes. A workload \
            whose pods all run on one node is reported even if it has such a rule.",
    harm: "Losing that node takes down every replica. Kubernetes does not move running pods \
           apart.",
    remedy: "Add a topology spread or an anti-affinity over `kubernetes.io/hostname`, and restart \
             pods that are already together. `--fix` adds a preferred anti-affinity, which never \
             leaves a pod Pending.",
    checks: &[Check::Workload(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let is_pinned = workload.pin.as_ref().is_some_and(|pin| !matches!(pin.by, PinnedBy::Volume(_)));
    let Some(replicas) = workload.replicas().filter(|replicas| *replicas > 1 && !is_pinned) else {
        return Vec::new();
    };
    let (placed, hosts) =
        (workload.hosts(context).count(), workload.hosts(context).collect::<BTreeSet<_>>());
    let is_spread = !workload.anti_affinity_terms(&workload.with_preferences).is_empty()
        || !workload.spreads(&workload.with_preferences).is_empty()
        || !workload.spec.host_ports.is_empty();
    let has_choice =
        context.selected(&workload.spec.node_selector, &workload.spec.node_affinity).len() > 1;
    let will_spread = workload.is_patched(context) && is_spread && has_choice;
    let only_host = hosts.first().filter(|_| hosts.len() == 1 && placed > 1 && !will_spread);
    let all = words::all(placed);
    let has_unmatched_spread = !workload.with_preferences.spread.is_empty();
    let (field, message) = match only_host {
        Some(host) => (workload.replicas_field(), format!("runs {all} of its pods on node {host}")),
        None if is_spread => return Vec::new(),
        None if has_unmatched_spread => (
            workload.field("topologySpreadConstraints"),
            "has a spread whose labelSelector does not select its own pods".to_owned(),
        ),
        None => (
            workload.replicas_field(),
            format!("has nothing to keep its {replicas} replicas on different nodes"),
        ),
    };
    let back = words::back(context.silent_timeline(workload).back);
    let hit = workload.hit(field, message).note_if(hosts.len() > 1).so(match hosts.len() {
        _ if only_host.is_some() => {
            format!("If that node goes silent, no replica is left, and the workload is {back}.")
        }
        0 | 1 => format!(
            "The scheduler may put them together. If their node then goes silent, the workload is \
             {back}."
        ),
        nodes => format!(
            "They are on {nodes} nodes now, but after a rollout may share one. If that node goes \
             silent, the workload is {back}."
        ),
    });
    let claim = workload
        .storage
        .exclusive
        .as_ref()
        .filter(|(claim, _)| workload.spec.claims.contains(claim));
    let hit = match claim {
        Some((claim, _)) => hit.help(format!(
            "They share the ReadWriteOnce claim {claim}, so they must run on one node. Give each \
             replica its own claim."
        )),
        None if is_spread => hit.help(
            "Restart the rollout once other nodes have capacity. Kubernetes does not move \
                   running pods.",
        ),
        None if has_unmatched_spread => {
            hit.help("Make the labelSelector match the template's labels.")
        }
        None => with_fix(
            workload,
            hit.help(format!("Add a topology spread or an anti-affinity over {HOSTNAME}.")),
        ),
    };
    vec![hit.impact(if only_host.is_some() { Impact::Down } else { Impact::MayBeDown })]
}

fn with_fix(workload: &CheckedWorkload<'_>, hit: Hit) -> Hit {
    if workload.labels.iter().next().is_none()
        || workload.spec.affinity.iter().any(|term| workload.is_selected_by(&term.selector))
    {
        return hit;
    }
    let edit = fixes::prefer_another_node(&workload.json, &workload.site.template);
    hit.fix("prefer a node without another replica", edit.into_iter().collect())
}
