//! Keeps replicas apart, and keeps a lost zone from blocking their replacements.

use std::collections::BTreeSet;

use nodeloss_check::fixes::{honor_taints, own_pods, prefer_another_node};
use nodeloss_forecast::sweep::Domain;
use nodeloss_forecast::{Hindrance, Verdict};
use nodeloss_index::Workload;
use nodeloss_input::manifest::{Edit, Field, Object};
use nodeloss_model::{Replaces, ZONE_LABELS};
use serde_json::{Value, json};

use super::{Situation, part};
use crate::Kind;
use crate::draft::Draft;
use crate::misses::Miss;

const CONSTRAINTS: &str = "spec.topologySpreadConstraints";
const SUMMARY: &str =
    "Spread the pods of {} so that one loss neither takes them all nor blocks their replacements.";
const RISK: &str = "It rolls these workloads out. A required spread over zones leaves a pod Pending \
    while the emptiest zone has no capacity for it.";

pub(super) fn draft(situation: &Situation<'_>) -> Option<Draft> {
    let mut mends = 0;
    let patch = |miss: &Miss<'_>| {
        let (object, template) = situation.template(miss.workload)?;
        let mut edits = unblocking(miss, object, &template);
        let is_blocked = !edits.is_empty();
        let is_together = |verdict| verdict == Verdict::Down && miss.workload.pods.len() > 1;
        let together = miss.losses.iter().filter(|(_, it)| is_together(it.verdict));
        let domain = together.map(|(loss, _)| loss.domain).max();
        edits.extend(domain.and_then(|domain| apart(situation, miss.workload, domain)));
        let part = part(miss.workload, object, &edits)?;
        mends += usize::from(is_blocked);
        Some(part)
    };
    let parts =
        situation.misses.all.iter().chain(&situation.misses.outages).filter_map(patch).collect();
    Draft::new(Kind::Spread, SUMMARY, RISK).of_parts(parts, mends)
}

fn constraints<'a>(object: &'a Object, template: &Field) -> &'a [Value] {
    template.then(CONSTRAINTS).get(&object.json).as_array().map_or(&[], Vec::as_slice)
}

fn is_required(constraint: &Value, key: &str) -> bool {
    constraint["topologyKey"] == key && constraint["whenUnsatisfiable"] != "ScheduleAnyway"
}

fn unblocking(miss: &Miss<'_>, object: &Object, template: &Field) -> Vec<Edit> {
    let own = miss.hindrances().filter(|(_, it)| it.workload == miss.workload.title);
    let keys: BTreeSet<_> = own
        .filter_map(|(_, it)| if let Hindrance::Spread(key) = &it.by { Some(key) } else { None })
        .collect();
    let blocks = |it: &Value| {
        it["nodeTaintsPolicy"] != "Honor" && keys.iter().any(|key| is_required(it, key))
    };
    let blocking = constraints(object, template).iter().enumerate().filter(|(_, it)| blocks(it));
    blocking.map(|(at, _)| honor_taints(&template.then(CONSTRAINTS).item(at))).collect()
}

/// The edit that keeps its pods from sharing a node, or from all being in one zone.
pub(super) fn apart(
    situation: &Situation<'_>,
    workload: &Workload,
    domain: Domain,
) -> Option<Edit> {
    let (index, pod) = (situation.misses.index, *workload.pods.first()?);
    let (object, template) = situation.template(workload)?;
    let spec = &index.pod(pod).spec;
    // Its volumes, or the pods that it has to be beside, decide where it runs.
    if index.replaces(pod) != Replaces::OnDeletion || spec.keeps_data() || !spec.affinity.is_empty()
    {
        return None;
    }
    let key = situation.options.sweep.by.as_deref().unwrap_or(ZONE_LABELS[1]);
    let known = constraints(object, &template);
    if domain == Domain::Node || known.iter().any(|it| is_required(it, key)) {
        return prefer_another_node(&object.json, &template);
    }
    let value = json!({
        "maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor", "labelSelector": own_pods(&object.json, &template),
    });
    Some(Edit::Insert { list: template.then(CONSTRAINTS), at: known.len(), value })
}
