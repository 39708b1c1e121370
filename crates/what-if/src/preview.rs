//! A cluster as it will be once each of its pods has been created again under a policy.

use std::sync::Arc;

use nodeloss_engine::policy::{AdmittedPod, Decision, decide, default_toleration};
use nodeloss_engine::{Fault, first_match};
use nodeloss_index::{Configuration, Index};
use nodeloss_model::{ByTaint, Cluster, Pod, PodId, PodSpec, Toleration, TolerationPolicy, count};
use rustc_hash::FxHashSet;

use crate::PolicyChanges;

/// Takes back what an earlier policy has `given`, and applies this one.
pub fn readmit<'a>(
    policy: &'a TolerationPolicy,
    pod: &AdmittedPod<'_>,
    tolerations: &mut Vec<Toleration>,
    given: ByTaint<bool>,
    configuration: &Configuration,
) -> Decision<'a> {
    for fault in Fault::ALL.into_iter().filter(|fault| given.of(fault.key())) {
        let default = configuration.settings.default_toleration(fault.key());
        match first_match(tolerations, fault.taint()) {
            Some(at) if configuration.admits_defaults => tolerations[at].seconds = Some(default),
            Some(at) => drop(tolerations.remove(at)),
            None => {}
        }
    }
    let decision = decide(policy, pod, tolerations);
    for change in decision.changes() {
        match change.replaces {
            Some(position) => tolerations[position].seconds = Some(change.seconds),
            None => tolerations.push(default_toleration(change.key, change.seconds)),
        }
    }
    decision
}

/// A note for a report that judges templates with no policy, if the pods show that there is one.
pub fn missing_policy(cluster: &Cluster) -> Option<String> {
    let pods = cluster.pods.iter().filter(|pod| pod.marks.given != ByTaint::both(false)).count();
    (pods > 0).then(|| {
        let pods = count(pods, "pod");
        format!("A policy gave {pods} tolerations that no template shows. Give it with --policy.")
    })
}

/// With notes on the workloads of `namespace`, or on all.
pub fn preview(
    cluster: &Cluster,
    policy: &TolerationPolicy,
    configuration: &Configuration,
    namespace: Option<&str>,
) -> (Cluster, Vec<String>) {
    let (mut after, index) = (cluster.clone(), Index::new(cluster, configuration));
    let mut tally = PolicyChanges::new(policy, configuration);
    let mut specs: FxHashSet<Arc<PodSpec>> = FxHashSet::default();
    for (id, pod) in index.pod_ids().zip(&cluster.pods).filter(|(_, pod)| !pod.finished) {
        let workload = index.workload(id);
        let is_of_deployment = &*workload.kind == "Deployment";
        let admitted_pod = AdmittedPod { is_of_deployment, ..AdmittedPod::of(pod) };
        let mut tolerations = index.tolerations(id).to_vec();
        let decision =
            readmit(policy, &admitted_pod, &mut tolerations, pod.marks.given, configuration);
        if namespace.is_none_or(|namespace| namespace == admitted_pod.namespace) {
            tally.add(&workload.title, &decision);
            if matches!(decision, Decision::Matched(rule, _) if rule.seconds.is_some()) {
                defaults_of(&index, id).for_each(|(key, seconds)| tally.saw_default(key, seconds));
            }
        }
        let Pod { spec, admitted, marks, .. } = &mut after.pods[id];
        marks.given = decision.written();
        if tolerations[..] != index.tolerations(id)[..] {
            let changed = PodSpec { tolerations, ..(**spec).clone() };
            *spec = specs.get(&changed).cloned().unwrap_or_else(|| Arc::new(changed));
            specs.insert(spec.clone());
            *admitted = true;
        }
    }
    (after, tally.notes())
}

/// The seconds that a pod has, but neither from its template nor from a policy.
fn defaults_of<'a>(
    index: &'a Index<'_>,
    id: PodId,
) -> impl Iterator<Item = (&'static str, i64)> + 'a {
    Fault::ALL.into_iter().filter_map(move |fault| {
        let (key, all) = (fault.key(), index.tolerations(id));
        let toleration = &all[first_match(all, fault.taint())?];
        let is_default = *toleration == default_toleration(key, toleration.seconds?)
            && !index.pod(id).marks.given.of(key)
            && !index.controller(id).object?.template.tolerations.contains(toleration);
        is_default.then_some((key, toleration.seconds?))
    })
}
