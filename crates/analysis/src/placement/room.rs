//! How much room the cluster has for pods of one shape, worked out once for all losses.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use nodeloss_model::{NodeSelector, Resources, Selector, Text, Toleration};
use rustc_hash::FxHashMap;

use super::{Applicant, Habits, Layout, Moment, Placer};
use crate::index::{NodeId, PodId};

/// In the units of [`super::Scale`]: the weight of other pods that it takes to leave no room.
#[derive(Debug, Clone, Default)]
pub(crate) struct Room {
    pub domains: Vec<Domain>,
    /// On any one node.
    pub most: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Domain {
    pub spare: f64,
    /// Its nodes that the pod's selector and affinity allow.
    pub selected: usize,
}

type Shape = (Selector, Option<NodeSelector>, Arc<[Toleration]>, Resources, Option<Text>);

#[derive(Default)]
pub(super) struct Rooms(Mutex<FxHashMap<Shape, Arc<OnceLock<Arc<Room>>>>>);

impl Placer<'_> {
    pub fn room(&self, pod: PodId, habits: &Habits) -> Arc<Room> {
        let (index, spec) = (self.index, &self.index.replacement(pod).spec);
        let key = habits.topology.as_ref().map(|topology| topology.key.clone());
        let shape = (
            spec.node_selector.clone(),
            spec.node_affinity.clone(),
            index.replacement(pod).tolerations.clone(),
            spec.requests.clone(),
            key,
        );
        let known = self
            .rooms
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(shape)
            .or_default()
            .clone();
        let survey = || {
            let domains = habits.topology.as_ref().map_or(1, |topology| topology.domains.len());
            let mut room = Room { domains: vec![Domain::default(); domains], most: 0.0 };
            for (domain, spare) in self.spare(pod, habits, 0..index.cluster.nodes.len()) {
                room.domains[domain].spare += spare;
                room.domains[domain].selected += 1;
                room.most = room.most.max(spare);
            }
            Arc::new(room)
        };
        known.get_or_init(survey).clone()
    }

    /// What is left of a pod's `room` without these nodes.
    pub fn room_without(&self, pod: PodId, habits: &Habits, room: &Room, nodes: &[NodeId]) -> Room {
        let mut left = room.clone();
        for (domain, spare) in self.spare(pod, habits, nodes.iter().copied()) {
            left.domains[domain].spare -= spare;
            left.domains[domain].selected -= 1;
        }
        left
    }

    /// The domain and the spare room of each of these nodes that the pod selects.
    fn spare(
        &self,
        pod: PodId,
        habits: &Habits,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Vec<(usize, f64)> {
        let moment = Moment { layout: &Layout::default(), node_state: &|_| None };
        let applicant = Applicant { index: self.index, pod, moment };
        let spare = |node: NodeId| {
            let domain = habits.domain_of(node).filter(|_| applicant.selects(node))?;
            // A node that states no capacity counts as one mean node.
            let least = applicant.slack(node).map(|left| self.scale.share(left)).reduce(f64::min);
            let is_open = applicant.untolerated_taint(node).is_none();
            Some((domain, if is_open { least.unwrap_or(1.0).max(0.0) } else { 0.0 }))
        };
        nodes.filter_map(spare).collect()
    }
}
