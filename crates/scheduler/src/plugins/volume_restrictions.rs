//! `VolumeRestrictions`: only one pod in the cluster may use a ReadWriteOncePod claim.

use super::{Rule, RuleKind};
use crate::Unschedulable;
use crate::terms::{TermKey, TermsBuilder};
use crate::topology::Topologies;

pub(crate) fn add_rules(terms: &mut TermsBuilder<'_, '_>) {
    let index = terms.index;
    if !index.cluster.claims.values().any(|claim| claim.single_pod) {
        return;
    }
    let everywhere = Topologies::whole_cluster(index);
    for class in terms.class_ids() {
        let pod = index.pod(terms.classes[class].example);
        for name in pod.spec.claims.iter().map(|claim| pod.name.sibling(claim)) {
            if index.cluster.claims.get(&name).is_some_and(|claim| claim.single_pod) {
                let term = terms.with_class(TermKey::Claim(name), class);
                let (kind, reason) = (RuleKind::Avoid, Unschedulable::ClaimInUse);
                terms.classes[class].rules.push(Rule {
                    term,
                    topology: everywhere.clone(),
                    kind,
                    reason,
                });
            }
        }
    }
}
