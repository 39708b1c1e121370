//! Whether a claim's volume can follow its pod to another node at once.

use nodeloss_model::{Backing, Cluster, Name, Volume};

/// How a volume is tied to the node that uses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Attachment {
    /// It must be detached from one node before another can use it.
    Exclusive,
    /// Several nodes can use it at once.
    Free,
    /// The claim or its volume is not in the dump.
    Unknown,
}

/// The volume that the claim is bound to.
pub fn volume<'a>(cluster: &'a Cluster, claim: &Name) -> Option<&'a Volume> {
    cluster.volumes.get(cluster.claims.get(claim)?.volume.as_ref()?)
}

/// How the claim's volume is tied to a node.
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
