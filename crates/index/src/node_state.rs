//! A node at one instant of a forecast.

use std::sync::LazyLock;

use nodeloss_engine::{Fault, NodeConditions, is_condition_taint};
use nodeloss_model::{Effect, Node, OUT_OF_SERVICE, Ready, Taint};

/// What a node's kubelet really does, whatever the API says of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kubelet {
    /// It renews its Lease, and starts and stops pods.
    Healthy,
    /// It renews its Lease, but starts and stops nothing.
    NotReady,
    /// It is not heard from.
    Silent,
}

/// The part of a node that a loss changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeState {
    /// What its kubelet does.
    pub kubelet: Kubelet,
    /// Its Ready condition.
    pub ready: Option<Ready>,
    /// Whether it has each NoExecute taint, in the order of [`Fault::ALL`].
    pub tainted: [bool; 2],
    /// It has the `out-of-service` taint, with any effect.
    pub out_of_service: bool,
    /// It has that taint as NoExecute.
    pub fenced: bool,
    /// A fence in the forecast added that taint, so it has nodeloss's value.
    pub has_nodeloss_taint: bool,
    /// It has rescue's taint.
    pub is_rescued: bool,
    /// By the scenario. An earlier cordon is on the node itself.
    pub cordoned: bool,
    /// Its Node object is gone.
    pub deleted: bool,
    /// A hold stops the deletion of its pods.
    pub held: bool,
}

static FENCE: LazyLock<Taint> = LazyLock::new(|| Taint {
    value: "nodeshutdown".into(),
    ..Taint::new(OUT_OF_SERVICE, Effect::NoExecute)
});

static NODELOSS_FENCE: LazyLock<Taint> = LazyLock::new(nodeloss_engine::fencing::taint);

static RESCUE: LazyLock<Taint> = LazyLock::new(nodeloss_engine::rescue::taint);

static CONDITION_TAINTS: LazyLock<Vec<Taint>> = LazyLock::new(|| {
    let all = |ready| NodeConditions {
        ready,
        cordoned: true,
        pressures: [true; 3],
        network_unavailable: true,
    };
    let keys = [Ready::False, Ready::Unknown].map(|ready| all(Some(ready)).no_schedule_keys());
    keys.into_iter().flatten().map(|key| Taint::new(key, Effect::NoSchedule)).collect()
});

/// The NoSchedule taint with this key that mirrors a condition or a cordon.
pub fn condition_taint<'a>(key: &str) -> Option<&'a Taint> {
    CONDITION_TAINTS.iter().find(|taint| &*taint.key == key)
}

/// The NoExecute taints on a node that its health does not decide.
pub fn lasting_no_execute(node: &Node) -> impl Iterator<Item = &Taint> + Clone {
    let taints = node.taints.iter().map(|(taint, _)| taint);
    taints
        .filter(|taint| taint.effect == Effect::NoExecute && Fault::from_key(&taint.key).is_none())
}

impl NodeState {
    /// Whether it can start and stop pods.
    pub fn is_working(&self) -> bool {
        self.kubelet == Kubelet::Healthy && !self.deleted
    }

    /// The NoExecute taints that it has, given those that it had anyway.
    pub fn no_execute<'a>(
        self,
        lasting: impl Iterator<Item = &'a Taint> + Clone,
    ) -> impl Iterator<Item = &'a Taint> {
        let newly_fenced = self.fenced && !lasting.clone().any(|taint| taint.key == FENCE.key);
        let faults = Fault::ALL.into_iter().filter(move |fault| self.tainted[*fault as usize]);
        let fence = if self.has_nodeloss_taint { &*NODELOSS_FENCE } else { &*FENCE };
        lasting.chain(faults.map(Fault::taint)).chain(newly_fenced.then_some(fence))
    }

    /// Every taint that the scheduler would see on `node` in this state.
    pub fn taints(self, node: &Node) -> impl Iterator<Item = &Taint> {
        let before = node.taints.iter().map(|(taint, _)| taint);
        let conditions = NodeConditions {
            ready: self.ready,
            cordoned: self.cordoned || node.cordoned,
            ..NodeConditions::from_taints(before.clone())
        };
        (conditions.no_schedule_keys().filter_map(condition_taint))
            .chain(before.filter(|taint| {
                taint.effect == Effect::NoSchedule
                    && !is_condition_taint(taint)
                    && taint.key != RESCUE.key
            }))
            .chain(self.is_rescued.then_some(&*RESCUE))
            .chain(self.no_execute(lasting_no_execute(node)))
    }
}
