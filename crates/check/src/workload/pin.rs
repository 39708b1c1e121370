//! Whether a workload's pods can run on only one node.

use nodeloss_input::manifest::Field;
use nodeloss_model::{NodeSelector, NodeTerm, Operator, Owner, Requirement, Selector, Text};

use super::Storage;
use crate::context::Context;
use crate::sites::{Site, TemplateKind};

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Debug, Clone)]
pub(crate) struct Pin {
    pub node: Text,
    pub by: PinnedBy,
    pub field: Field,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PinnedBy {
    NodeName,
    Selector,
    /// By the name of its claim.
    Volume(Text),
}

impl Pin {
    pub fn of(
        context: &Context<'_>,
        site: &Site<'_>,
        owner: &Owner,
        storage: &Storage,
    ) -> Option<Self> {
        let (spec, field) = (&owner.template, |keys| site.template.key("spec").then(keys));
        // The scheduler has given every running pod a node's name.
        if let Some(node) =
            owner.pinned_to.clone().filter(|_| site.template_kind != TemplateKind::Running)
        {
            return Some(Self { node, by: PinnedBy::NodeName, field: field("nodeName") });
        }
        if let Some(node) = only_node(context, &spec.node_selector, &spec.node_affinity) {
            let by_selector = only_node(context, &spec.node_selector, &None).is_some();
            let field = field(if by_selector { "nodeSelector" } else { "affinity.nodeAffinity" });
            return Some(Self { node, by: PinnedBy::Selector, field });
        }
        storage.claims.iter().find_map(|(claim, field)| {
            let volume =
                context.cluster.volumes.get(context.cluster.claims.get(claim)?.volume.as_ref()?)?;
            let node = only_node(context, &Selector::default(), &volume.node_affinity)?;
            Some(Self { node, by: PinnedBy::Volume(claim.name.clone()), field: field.clone() })
        })
    }
}

/// By its name, or because no other node of the cluster has the labels.
fn only_node(
    context: &Context<'_>,
    selector: &Selector,
    affinity: &Option<NodeSelector>,
) -> Option<Text> {
    let by_affinity = || {
        let mut names = affinity.as_ref()?.0.iter().map(named_by_term);
        let first = names.next()??;
        names.all(|name| name == Some(first)).then_some(first)
    };
    let by_count = || match *context.selected(selector, affinity) {
        [node] if context.cluster.nodes.len() > 1 => Some(&context.cluster.nodes[node].name),
        _ => None,
    };
    named_by(selector).or_else(by_affinity).or_else(by_count).cloned()
}

fn named_by_term(term: &NodeTerm) -> Option<&Text> {
    named_by(&term.labels).or_else(|| term.name.0.iter().find_map(only_value))
}

fn named_by(selector: &Selector) -> Option<&Text> {
    selector.0.iter().filter(|requirement| &*requirement.key == HOSTNAME).find_map(only_value)
}

fn only_value(requirement: &Requirement) -> Option<&Text> {
    match (requirement.operator, &requirement.values[..]) {
        (Operator::In, [value]) => Some(value),
        _ => None,
    }
}
