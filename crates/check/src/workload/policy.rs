//! What a toleration policy does to a workload's pods.

use nodeloss_engine::policy::{AdmittedPod, Decision};
use nodeloss_input::policy::marks;
use nodeloss_model::{BARE, ByTaint, KEEP_TOLERATIONS, Owner, POLICY_RECORD, Replaces};
use nodeloss_what_if::{PolicyChanges, missing_policy, readmit};
use serde_json::Value;

use super::{CheckedWorkload, Tolerations};
use crate::context::Context;
use crate::sites::{Site, TemplateKind, owner_of};

#[derive(Clone)]
pub(super) enum PolicyOutcome<'a> {
    NoPolicy,
    /// An operator gives its pods what labels and volumes it likes.
    Unknown,
    Made(Decision<'a>),
}

pub(super) fn apply<'a>(
    context: &Context<'a>,
    site: &Site<'_>,
    json: &Value,
    template: &Owner,
    tolerations: &mut Tolerations,
) -> PolicyOutcome<'a> {
    let annotations = &site.template.get(json)["metadata"]["annotations"];
    let marks =
        marks(&annotations[KEEP_TOLERATIONS], &annotations[POLICY_RECORD], &tolerations.all);
    let given =
        if site.template_kind == TemplateKind::Running { marks.given } else { ByTaint::default() };
    tolerations.mark_as_unwritten(given);
    tolerations.set_by_policy(given);
    let Some(policy) = &context.options.policy else { return PolicyOutcome::NoPolicy };
    let pods_owner = owner_of(site.object).map(|(kind, _)| kind);
    let owner = match site.replaces {
        _ if site.object.is("Pod") => pods_owner.as_deref().unwrap_or(BARE),
        Replaces::OnSameNode => return PolicyOutcome::Made(Decision::PerNode),
        _ => match site.object.row().filter(|row| row.template.is_some()) {
            Some(row) => row.direct_owner(),
            None => return PolicyOutcome::Unknown,
        },
    };
    let pod = AdmittedPod {
        namespace: &site.name.namespace,
        labels: &template.labels,
        owner,
        is_of_deployment: site.object.is("Deployment"),
        is_static: site.replaces == Replaces::FromFile,
        opts_out: marks.opts_out,
        spec: &template.template,
    };
    let decision = readmit(policy, &pod, &mut tolerations.all, given, context.configuration);
    tolerations.set_by_policy(decision.written());
    PolicyOutcome::Made(decision)
}

pub(crate) fn policy_notes<'a>(
    context: &Context<'a>,
    workloads: &[&CheckedWorkload<'a>],
) -> Vec<String> {
    let Some(policy) = &context.options.policy else {
        return missing_policy(context.cluster).into_iter().collect();
    };
    let mut tally = PolicyChanges::new(policy, context.configuration);
    for CheckedWorkload { site, policy_outcome, .. } in workloads {
        match policy_outcome {
            _ if site.template_kind == TemplateKind::Copied => {}
            PolicyOutcome::Made(decision) => tally.add(&site.title, decision),
            PolicyOutcome::Unknown => tally.leave(
                &site.title,
                "in this check, as only their operator knows their pods' labels and volumes",
            ),
            PolicyOutcome::NoPolicy => {}
        }
    }
    tally.notes()
}
