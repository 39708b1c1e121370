//! What a toleration policy does to a workload's pods.

use nodeloss_analysis::policy::{Decision, Newcomer, Tally, missing_policy, readmit};
use nodeloss_analysis::workloads::Policy;
use nodeloss_input::policy::marks;
use nodeloss_model::{BARE, ByTaint, KEEP_TOLERATIONS, Owner, POLICY_RECORD, direct_owner};
use serde_json::Value;

use super::{CheckedWorkload, Tolerations};
use crate::context::Context;
use crate::sites::{Nature, Site, owner_of};

#[derive(Clone)]
pub(super) enum Ruling<'a> {
    NoPolicy,
    /// An operator may make its pods itself, or through a StatefulSet, and label them as it likes.
    Unknown,
    Made(Decision<'a>),
}

pub(super) fn apply<'a>(
    context: &Context<'a>,
    site: &Site<'_>,
    json: &Value,
    template: &Owner,
    tolerations: &mut Tolerations,
) -> Ruling<'a> {
    let annotations = &site.template.get(json)["metadata"]["annotations"];
    let marks =
        marks(&annotations[KEEP_TOLERATIONS], &annotations[POLICY_RECORD], &tolerations.all);
    let given = if site.nature == Nature::Running { marks.given } else { ByTaint::default() };
    tolerations.disown(given);
    tolerations.credit_policy(given);
    let Some(policy) = &context.options.policy else { return Ruling::NoPolicy };
    let pods_owner = owner_of(site.object).map(|(kind, _)| kind);
    let owner = match site.policy {
        _ if site.object.is("Pod") => pods_owner.as_deref().unwrap_or(BARE),
        Policy::Daemon => return Ruling::Made(Decision::PerNode),
        Policy::Unknown(_) => return Ruling::Unknown,
        _ => direct_owner(&site.object.kind),
    };
    let pod = Newcomer {
        namespace: &site.name.namespace,
        labels: &template.labels,
        owner,
        is_of_deployment: site.object.is("Deployment"),
        is_static: site.policy == Policy::Static,
        opts_out: marks.opts_out,
        spec: &template.template,
    };
    let decision = readmit(policy, &pod, &mut tolerations.all, given, context.configuration);
    tolerations.credit_policy(decision.written());
    Ruling::Made(decision)
}

pub(crate) fn policy_notes<'a>(
    context: &Context<'a>,
    workloads: &[&CheckedWorkload<'a>],
) -> Vec<String> {
    let Some(policy) = &context.options.policy else {
        return missing_policy(context.cluster).into_iter().collect();
    };
    let mut tally = Tally::new(policy, context.configuration);
    for CheckedWorkload { site, ruling, .. } in workloads {
        match ruling {
            Ruling::Made(decision) => tally.add(&site.title, decision),
            Ruling::Unknown => {
                tally.leave(&site.title, "in this check, as their pods' owner is not known")
            }
            Ruling::NoPolicy => {}
        }
    }
    tally.notes()
}
