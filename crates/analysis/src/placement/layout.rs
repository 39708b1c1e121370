//! Where pods are, as changes to where they were. A replacement goes by the pod that it copies.

use nodeloss_model::PodSpec;
use rustc_hash::FxHashMap;

use crate::index::{Index, NodeId, PodId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Seat {
    pub node: NodeId,
    pub terminating: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// Every copy of each pod that has changed.
    seats: FxHashMap<PodId, Vec<Seat>>,
    arrived: FxHashMap<NodeId, Vec<PodId>>,
    left: FxHashMap<NodeId, Vec<PodId>>,
}

fn first_seat(index: &Index<'_>, pod: PodId) -> Option<Seat> {
    Some(Seat { node: index.node_of(pod)?, terminating: index.pod(pod).terminating })
}

impl Layout {
    pub fn bind(&mut self, index: &Index<'_>, pod: PodId, node: NodeId) {
        self.seats_mut(index, pod).push(Seat { node, terminating: false });
        self.arrived.entry(node).or_default().push(pod);
    }

    pub fn terminate(&mut self, index: &Index<'_>, pod: PodId, node: NodeId) {
        let running = Seat { node, terminating: false };
        if let Some(seat) = self.seats_mut(index, pod).iter_mut().find(|seat| **seat == running) {
            seat.terminating = true;
        }
    }

    pub fn remove(&mut self, index: &Index<'_>, pod: PodId, node: NodeId) {
        let seats = self.seats_mut(index, pod);
        let Some(seat) = seats.iter().position(|seat| seat.node == node && seat.terminating) else {
            return;
        };
        seats.remove(seat);
        let arrived = self.arrived.entry(node).or_default();
        match arrived.iter().position(|other| *other == pod) {
            Some(copy) => drop(arrived.swap_remove(copy)),
            None => self.left.entry(node).or_default().push(pod),
        }
    }

    pub fn seats(&self, index: &Index<'_>, pod: PodId) -> impl Iterator<Item = Seat> {
        let changed = self.seats.get(&pod);
        let unchanged = if changed.is_none() { first_seat(index, pod) } else { None };
        changed.into_iter().flatten().copied().chain(unchanged)
    }

    /// Terminating pods too, since they keep their room and their ports.
    pub fn pods_on<'a>(
        &'a self,
        index: &'a Index<'a>,
        node: NodeId,
    ) -> impl Iterator<Item = PodId> {
        let left = self.left.get(&node);
        let stays =
            move |pod: &&PodId| !index.pod(**pod).finished && left.is_none_or(|l| !l.contains(pod));
        index.pods_on[node]
            .iter()
            .filter(stays)
            .chain(self.arrived.get(&node).into_iter().flatten())
            .copied()
    }

    pub fn requested(&self, index: &Index<'_>, node: NodeId, resource: &str) -> i64 {
        let amount = |spec: &PodSpec| spec.requests.get(resource);
        let arrived = self.arrived.get(&node).into_iter().flatten();
        let added = arrived.map(|pod| amount(&index.replacement(*pod).spec));
        let freed =
            self.left.get(&node).into_iter().flatten().map(|pod| amount(&index.pod(*pod).spec));
        freed.fold(
            added.fold(index.requested[node].get(resource), i64::saturating_add),
            i64::saturating_sub,
        )
    }

    fn seats_mut(&mut self, index: &Index<'_>, pod: PodId) -> &mut Vec<Seat> {
        self.seats.entry(pod).or_insert_with(|| first_seat(index, pod).into_iter().collect())
    }
}
