//! The cluster as it would be after a change: new manifests, patches, or a toleration policy.
//! Internal to nodeloss.

mod operated;
mod overlay;
mod patches;
mod placement;
mod policy_changes;
mod preview;

use nodeloss_index::Configuration;
use nodeloss_model::{Cluster, TolerationPolicy};

pub use overlay::overlay;
pub use policy_changes::PolicyChanges;
pub use preview::{missing_policy, preview, readmit};

/// What `--with` and `--policy` propose.
#[derive(Default)]
pub struct Proposal {
    pub manifests: Option<Cluster>,
    pub policy: Option<TolerationPolicy>,
    /// The notes on the policy are about this one only.
    pub namespace: Option<String>,
}

impl Proposal {
    pub fn is_empty(&self) -> bool {
        self.manifests.is_none() && self.policy.is_none()
    }

    /// The cluster after it, with notes. `None` if it is empty.
    pub fn apply(
        &self,
        cluster: &Cluster,
        configuration: &Configuration,
    ) -> Option<(Cluster, Vec<String>)> {
        let rolled_out =
            self.manifests.as_ref().map(|manifests| overlay(cluster, manifests, configuration));
        let Some(policy) = &self.policy else {
            let (after, mut notes) = rolled_out?;
            notes.extend(missing_policy(cluster));
            return Some((after, notes));
        };
        let (changed, earlier) = rolled_out.unzip();
        let cluster = changed.as_ref().unwrap_or(cluster);
        let (after, notes) = preview(cluster, policy, configuration, self.namespace.as_deref());
        Some((after, [earlier.unwrap_or_default(), notes].concat()))
    }
}
