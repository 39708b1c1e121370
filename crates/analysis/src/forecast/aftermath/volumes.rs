//! When a volume is free for another node (`pkg/controller/volume/attachdetach/reconciler`).

use nodeloss_model::{Span, Time};

use super::{Life, LifeId, Simulation};
use crate::index::NodeId;
use crate::node_state::NodeState;
use crate::placement::{Attachment, attachment};

/// How long a volume that is still mounted stays attached to an unhealthy node. It has no flag.
pub const FORCE_DETACH: Span = Span::secs(360);

impl Simulation<'_> {
    /// When all of a life's volumes can be attached to `node`. `None` for never.
    pub(super) fn volumes_free(&mut self, id: LifeId, node: NodeId) -> Option<Time> {
        let origin = self.run.lives[id].origin;
        let (pod, mut free) = (self.index.pod(origin), self.now);
        for claim in pod.spec.claims.iter().map(|claim| pod.name.sibling(claim)) {
            let exclusive = match attachment(self.index.cluster, &claim) {
                Attachment::Exclusive => true,
                Attachment::Free => false,
                Attachment::Unknown => (self.setup.luck)(origin).unknowns.flip(&mut self.rng),
            };
            for holder in self.claimants.get(&claim).into_iter().flatten().filter(|_| exclusive) {
                let holder = &self.run.lives[*holder];
                if let Some(home) =
                    holder.binding.as_ref().map(|binding| binding.node).filter(|home| *home != node)
                {
                    free = free.max(self.detached(holder, home)?);
                }
            }
        }
        Some(free)
    }

    /// A Terminating pod on a dead node still reports running containers, so it keeps its volume,
    /// and the clock for a forced detach starts only when its object is gone.
    fn detached(&self, holder: &Life, node: NodeId) -> Option<Time> {
        let was_mounted = holder.generation == 0
            && !self.world.roster.starting.contains(&holder.origin)
            || holder.running.is_some_and(|at| Some(at) <= holder.exit.deleted);
        if !was_mounted {
            return holder.exit.deleted;
        }
        let (gone, history) = (holder.exit.gone?, self.setup.staging.history(node));
        let released =
            history.when(gone, |node: &NodeState| node.is_working() || node.out_of_service);
        // Deleting the Node may or may not make the controller forget that the volume is mounted.
        let wait = if history.state_at(gone).deleted {
            FORCE_DETACH.scaled(holder.pace)
        } else {
            FORCE_DETACH
        };
        let forced = self.index.settings.force_detach.then(|| history.controller_waits(gone, wait));
        released.into_iter().chain(forced).min()
    }
}
