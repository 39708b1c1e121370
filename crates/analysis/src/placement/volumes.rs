//! What a pod's claims mean for where it can go, and for when it can start.

use nodeloss_model::{Backing, Cluster, Name, REGION_LABELS, Volume, ZONE_LABELS};

use crate::index::{Index, NodeId, PodId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    /// It must be detached from one node before another can use it.
    Exclusive,
    Free,
    /// The claim or its volume is not in the dump.
    Unknown,
}

fn volume<'a>(cluster: &'a Cluster, claim: &Name) -> Option<&'a Volume> {
    cluster.volumes.get(cluster.claims.get(claim)?.volume.as_ref()?)
}

pub fn attachment(cluster: &Cluster, claim: &Name) -> Attachment {
    let Some(volume) = volume(cluster, claim) else { return Attachment::Unknown };
    let attaches = match &volume.backing {
        // A driver with no CSIDriver object attaches.
        Backing::Csi(driver) => cluster.driver_attaches.get(driver).copied().unwrap_or(true),
        Backing::Disk => true,
        Backing::Mount => false,
    };
    if attaches && volume.single_node { Attachment::Exclusive } else { Attachment::Free }
}

/// The scheduler's `VolumeBinding` and `VolumeZone` filters.
pub(super) fn reachable(index: &Index<'_>, pod: PodId, node: NodeId) -> bool {
    let (pod, node) = (index.pod(pod), index.node(node));
    let has_topology =
        || node.first_label(&ZONE_LABELS).or(node.first_label(&REGION_LABELS)).is_some();
    let claims = pod.spec.claims.iter();
    claims.filter_map(|claim| volume(index.cluster, &pod.name.sibling(claim))).all(|volume| {
        let within = |keys: &[&str; 2]| {
            let mut allowed = keys.iter().filter_map(|key| volume.labels.get(key));
            allowed.all(|zones| {
                !has_topology()
                    || zones
                        .split("__")
                        .any(|zone| node.first_label(keys).is_some_and(|own| **own == *zone))
            })
        };
        volume.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
            && within(&ZONE_LABELS)
            && within(&REGION_LABELS)
    })
}
