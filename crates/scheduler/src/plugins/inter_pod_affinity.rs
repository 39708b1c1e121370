//! `InterPodAffinity`: a pod's required affinity and anti-affinity, and other pods' anti-affinity
//! to it. Terminating pods count.

use std::cell::LazyCell;
use std::slice;

use nodeloss_index::{Index, Interner};
use nodeloss_model::{AffinityTerm, Labels, Pod, PodId, Text};

use super::{Rule, RuleKind};
use crate::Unschedulable;
use crate::terms::{TermKey, TermsBuilder};
use crate::topology::Topologies;

pub(crate) fn add_rules<'a>(terms: &mut TermsBuilder<'a, '_>, topologies: &Topologies) {
    let index = terms.index;
    let namespaces = LazyCell::new(|| namespaces(index));
    let matching = |terms: &mut TermsBuilder<'a, '_>, home: &'a Text, all: &'a [AffinityTerm]| {
        terms.of_pods(TermKey::Matching(home, all), || {
            let (first, mut pods) = (&all[0], Vec::new());
            let Some(selector) = &first.selector else { return pods };
            if is_local(first) {
                pods = index.select(home, selector);
            } else {
                let covered = namespaces
                    .iter()
                    .filter(|(name, labels)| covers(first, home, name, || labels.clone()));
                pods.extend(covered.flat_map(|(name, _)| index.select(name, selector)));
            }
            pods.retain(|pod: &PodId| {
                all[1..].iter().all(|term| matches(index, term, home, index.pod(*pod)))
            });
            pods
        })
    };
    let rule = |term, of: &AffinityTerm, kind, reason| Rule {
        term,
        topology: topologies.get(index, &of.topology_key),
        kind,
        reason,
    };
    let mut held = Interner::default();
    for class in terms.class_ids() {
        let (pod, spec) =
            (index.pod(terms.classes[class].example), &terms.classes[class].admitted.spec);
        let home = &pod.name.namespace;
        let may_be_first = spec.affinity.iter().all(|term| matches(index, term, home, pod));
        for affinity in &spec.affinity {
            let (term, kind) =
                (matching(terms, home, &spec.affinity), RuleKind::Join { may_be_first });
            terms.classes[class].rules.push(rule(term, affinity, kind, Unschedulable::Affinity));
        }
        for anti in &spec.anti_affinity {
            let avoided = matching(terms, home, slice::from_ref(anti));
            held.insert((anti, avoided, terms.with_class(TermKey::Holding(home, anti), class)));
            terms.classes[class].rules.push(rule(
                avoided,
                anti,
                RuleKind::Avoid,
                Unschedulable::AntiAffinity,
            ));
        }
    }
    for (anti, avoided, holders) in held {
        // Pods that avoid exactly one another have this rule already.
        if terms.members(avoided) != terms.members(holders) {
            for class in terms.members(avoided).to_vec() {
                terms.classes[class].rules.push(rule(
                    holders,
                    anti,
                    RuleKind::Avoid,
                    Unschedulable::AntiAffinity,
                ));
            }
        }
    }
}

/// Those that have pods, with their labels.
fn namespaces<'a>(index: &Index<'a>) -> Vec<(&'a Text, Labels)> {
    let each = index.cluster.pods.chunk_by(|a, b| a.name.namespace == b.name.namespace);
    let names = each.map(|pods| &pods[0].name.namespace);
    names.map(|name| (name, index.cluster.namespace_labels(name))).collect()
}

fn is_local(term: &AffinityTerm) -> bool {
    term.namespaces.is_empty() && term.namespace_selector.is_none()
}

/// Whether a term of a pod in `home` looks at the namespace.
fn covers(term: &AffinityTerm, home: &Text, namespace: &Text, labels: impl Fn() -> Labels) -> bool {
    is_local(term) && namespace == home
        || term.namespaces.contains(namespace)
        || term.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&labels()))
}

fn matches(index: &Index<'_>, term: &AffinityTerm, home: &Text, pod: &Pod) -> bool {
    let namespace = &pod.name.namespace;
    term.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        && covers(term, home, namespace, || index.cluster.namespace_labels(namespace))
}
