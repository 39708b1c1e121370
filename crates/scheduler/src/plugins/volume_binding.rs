//! `VolumeBinding` and `VolumeZone`: a node must be able to reach each of a pod's volumes.

use nodeloss_index::NodeTemplate;
use nodeloss_model::{NodeId, NodeSelector, REGION_LABELS, Selector, Text, Volume, ZONE_LABELS};

use crate::{NodeSet, Scheduler};

/// All of a volume that decides where it can be used.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct VolumeTopology {
    affinity: Option<NodeSelector>,
    /// Its values of the zone labels, and then of the region labels.
    labels: [[Option<Text>; 2]; 2],
}

const LABELS: [[&str; 2]; 2] = [ZONE_LABELS, REGION_LABELS];

impl VolumeTopology {
    pub fn of(volume: &Volume) -> Self {
        let labels = LABELS.map(|keys| keys.map(|key| volume.labels.get(key).cloned()));
        Self { affinity: volume.node_affinity.clone(), labels }
    }

    pub fn admits(&self, node: &NodeTemplate<'_>) -> bool {
        let mut zones = self.labels[0].iter().flatten();
        self.affinity.as_ref().is_none_or(|affinity| node.matches(affinity))
            && zones.all(|all| {
                node.zone.as_ref().is_none_or(|zone| all.split("__").any(|it| *it == **zone))
            })
    }
}

impl Scheduler<'_> {
    pub(crate) fn nodes_reaching(&self, volume: &VolumeTopology) -> NodeSet {
        let mut nodes = self.nodes_matching(&Selector::default(), volume.affinity.as_ref());
        for (keys, values) in LABELS.iter().zip(&volume.labels) {
            for zones in values.iter().flatten() {
                nodes.keep(&self.nodes_where(|node: NodeId| {
                    let node = self.index.node(node);
                    let has_topology = LABELS.iter().any(|keys| node.first_label(keys).is_some());
                    let is_in =
                        |zone: &str| node.first_label(keys).is_some_and(|value| **value == *zone);
                    !has_topology || zones.split("__").any(is_in)
                }));
            }
        }
        nodes
    }
}
