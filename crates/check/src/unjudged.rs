//! Counts the custom resources that the table of owner kinds does not explain.

use std::collections::{BTreeSet, HashSet};

use nodeloss_input::manifest::{KustomizeRole, Object};
use nodeloss_model::{Replaces, count, listed};
use serde_json::Value;

use crate::Report;
use crate::context::Context;
use crate::sites::{TemplateKind, has_tolerations};
use crate::workload::CheckedWorkload;

const SHOWN: usize = 5;

pub(crate) fn tally(context: &Context<'_>, covered: &[&CheckedWorkload<'_>], report: &mut Report) {
    let sites = covered.iter().map(|workload| &workload.site);
    let sites = sites.filter(|site| site.template_kind != TemplateKind::Copied);
    let checked: HashSet<usize> = sites.clone().map(|site| site.source).collect();
    let unknown = sites.filter(|site| site.replaces == Replaces::Unknown);
    let mut unjudged: BTreeSet<_> = unknown.map(|site| (&*site.kind, &site.name)).collect();

    let is_left_out = |(source, object): &(usize, &Object)| {
        object.is_custom
            && !checked.contains(source)
            && !context.has_made_something(*source)
            && !matches!(object.kustomize, KustomizeRole::Patch(_))
            && context.covers(&context.target(&object.kind, &object.name))
    };
    let mut others = BTreeSet::new();
    for (_, object) in context.objects.iter().enumerate().filter(is_left_out) {
        // Its parts may have other owners, as a Kafka's have, and a cluster shows them all.
        if object.row().is_some() && context.takes_patches(object) {
            continue;
        }
        if is_run_by(object, checked.iter().map(|source| &context.objects[*source])) {
            continue;
        }
        if object.row().is_some() || has_tolerations(&object.json["spec"]) {
            unjudged.insert((&*object.kind, &object.name));
        } else if !object.is_stored() {
            others.insert((&*object.kind, &object.name));
        }
    }
    report.unjudged = unjudged.len();
    if !unjudged.is_empty() {
        report.notes.push(format!(
            "Could not judge how {} would recover: {}. If nodeloss does not know a kind, add it to \
             `owners` in .nodeloss.yaml. Otherwise, check a cluster in which its pods run.",
            count(unjudged.len(), "resource"),
            listed(unjudged.iter().map(|(kind, name)| format!("{kind} {name}")), SHOWN),
        ));
    }
    if !others.is_empty() {
        report.notes.push(format!(
            "Skipped {} with no sign of running pods: {}.",
            count(others.len(), "custom resource"),
            listed(others.iter().map(|(kind, _)| kind).collect::<BTreeSet<_>>(), SHOWN),
        ));
    }
}

/// Whether some of `others` describe all its pods, as a Kafka's node pools do. Those name it in a
/// label, and it must set no replicas or tolerations of its own.
fn is_run_by<'a>(object: &Object, mut others: impl Iterator<Item = &'a Object>) -> bool {
    let Some(row) = object.row().filter(|row| row.separate_parts) else { return false };
    let spec = &object.json["spec"];
    let is_its_pool = |other: &Object| {
        other.name.namespace == object.name.namespace
            && other.row().is_some_and(|it| it.separate_parts && it.group == row.group)
            && values(&other.json["metadata"]["labels"]).any(|label| *label == *object.name.name)
    };
    !has_tolerations(spec)
        && values(spec).all(|part| part["replicas"].is_null())
        && others.any(is_its_pool)
}

fn values(map: &Value) -> impl Iterator<Item = &Value> {
    map.as_object().into_iter().flat_map(|entries| entries.values())
}
