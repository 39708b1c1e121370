use std::collections::{BTreeMap, BTreeSet};

use nodeloss_input::manifest::Field;
use nodeloss_model::{Node, REGION_LABELS, Text, ZONE_LABELS};

use super::{Check, Hit, Rule};
use crate::Severity;
use crate::context::Context;
use crate::workload::CheckedWorkload;

pub(super) const RULE: Rule = Rule {
    id: "zone-labels",
    severity: Severity::Note,
    summary: "A node's labels put it in the wrong zone, or stop the controller from detecting a \
              full outage.",
    finds: "A node has no zone label while others do; its legacy \
            `failure-domain.beta.kubernetes.io` label disagrees with its `topology.kubernetes.io` \
            one; it lacks the region that others in its zone have; or it is a control-plane node \
            that counts towards zone health.",
    harm: "The node controller limits evictions zone by zone. It uses the legacy label if there \
           is one, and treats all unlabelled nodes as one zone. It stops evicting only when every \
           node that it counts is down. So if all workers lose their link to the control plane, \
           one Ready control-plane node is enough for their pods to be evicted.",
    remedy: "Give every node the same kinds of zone and region label. Label control-plane nodes \
             `node.kubernetes.io/exclude-disruption`. The drawback is that no pods fail over to \
             them when every worker is down.",
    checks: &[Check::Cluster(check)],
};

fn check(context: &Context<'_>, _: &[CheckedWorkload<'_>]) -> Vec<Hit> {
    let nodes = &context.cluster.nodes;
    let mut regions: BTreeMap<Text, BTreeSet<Text>> = BTreeMap::new();
    for zone in nodes.iter().map(Node::zone).filter(|zone| !zone.name.is_empty()) {
        regions.entry(zone.name).or_default().insert(zone.region);
    }
    let has_workers = nodes.iter().any(|node| !node.is_control_plane());
    let hits = |node| {
        [mislabelled(context, node, &regions), counted(context, node).filter(|_| has_workers)]
    };
    nodes.iter().flat_map(hits).flatten().collect()
}

fn mislabelled(
    context: &Context<'_>,
    node: &Node,
    regions: &BTreeMap<Text, BTreeSet<Text>>,
) -> Option<Hit> {
    let (labels, zone) = (Field::of("metadata.labels"), node.zone());
    let conflict = [ZONE_LABELS, REGION_LABELS].into_iter().find_map(|[legacy, current]| {
        let (old, new) = (node.labels.get(legacy)?, node.labels.get(current)?);
        (old != new).then_some((legacy, old, new))
    });
    let target = context.node_target(&node.name);
    if let Some((legacy, old, new)) = conflict {
        let hit = target
            .hit(labels.key(legacy), format!("is in {new:?}, but its legacy label says {old:?}"));
        return Some(
            hit.so(
                "The node controller uses the legacy label when it limits evictions in each zone.",
            )
            .help(format!("Correct or remove {legacy}.")),
        );
    }
    let (message, key) = match regions.get(&zone.name) {
        None if !regions.is_empty() => ("has no zone label, while other nodes do", ZONE_LABELS[1]),
        Some(all) if all.len() > 1 && zone.region.is_empty() => {
            ("has no region label, while others in its zone do", REGION_LABELS[1])
        }
        _ => return None,
    };
    let hit = target
        .hit(labels, message)
        .so("The node controller puts it in a separate zone, whose health and eviction rate are \
             worked out separately.");
    Some(hit.help(format!("Label it with {key}.")))
}

fn counted(context: &Context<'_>, node: &Node) -> Option<Hit> {
    (node.is_control_plane() && !node.excluded_from_zone_health()).then(|| {
        (context.node_target(&node.name))
            .hit(
                Field::of("metadata.labels"),
                "is a control-plane node that counts towards zone health",
            )
            .so("If every worker is cut off from it, it still counts as Ready, so the controller \
                 does not see a full outage and may evict.")
            .help(
                "Label it node.kubernetes.io/exclude-disruption, unless workloads should fail \
                 over to it.",
            )
    })
}
