//! What could overturn a whole forecast.

use nodeloss_model::{Ready, Settings, Span, Time};

use super::{Notes, missing_pods};
use crate::forecast::fate::Tenancy;
use crate::index::PodId;
use crate::listed;
use crate::present::{Heard, Standing};

/// An eviction that is later than this is not merely slow.
const OVERDUE: Span = Span::secs(60);

impl Notes<'_> {
    pub fn warnings(&self) -> Vec<String> {
        [
            self.control_plane(),
            missing_pods(self.world.index),
            self.overdue_leases(),
            self.stalled_controller(),
            self.controllers_off(),
            self.short_grace(),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn control_plane(&self) -> Option<String> {
        let may_restart = self.world.ground.lifelines.touch_control_plane(self.steps)
            && self.world.index.cluster.manager_lease().is_none()
            && !self.forecast.knock_on.iter().any(|own| own.kind.is_control_plane());
        may_restart.then(|| {
            "A node of the control plane is lost. If its leader is there, detection starts over after an election.".to_owned()
        })
    }

    fn overdue_leases(&self) -> Option<String> {
        let nodes = self.nodes(|id, _| {
            self.world.cast.slot_of(id).is_some()
                && Standing::of(self.world.index, id).last_heard.is_some()
        })?;
        Some(format!(
            "Heartbeats are overdue from {nodes}: either a loss is under way, or a clock is wrong."
        ))
    }

    fn stalled_controller(&self) -> Option<String> {
        let (index, cast) = (self.world.index, &self.world.cast);
        let stale = self.nodes(|id, node| {
            node.ready == Some(Ready::True) && Heard::of(index, id) == Heard::LongAgo
        });
        let stale =
            stale.map(|nodes| format!("the Lease of {nodes} is stale, yet the node is Ready"));
        let is_overdue = |pod: PodId| {
            let node = index.node_of(pod).filter(|_| !index.pod(pod).terminating)?;
            let slot = cast
                .slot_of(node)
                .filter(|slot| cast.group(*slot).role.standing.tainted != [None; 2])?;
            let due = Tenancy::existing(index, pod, node)
                .deadline(index.settings, &self.world.courses()[0].histories[slot])?;
            Some(due < Time::ZERO - OVERDUE)
        };
        let overdue = self.workloads(|pod| is_overdue(pod) == Some(true));
        let overdue = overdue
            .map(|workloads| format!("pods of {workloads} should have been deleted already"));
        let signs: Vec<String> = [stale, overdue].into_iter().flatten().collect();
        (!signs.is_empty() && index.settings.controllers.node_lifecycle()).then(|| {
            format!("The controller may be stalled, or a clock wrong: {}. What follows assumes that it works.", signs.join("; "))
        })
    }

    fn controllers_off(&self) -> Option<String> {
        let controllers = &self.world.index.settings.controllers;
        let off = [
            ("node-lifecycle", controllers.node_lifecycle()),
            ("taint-eviction", controllers.taint_eviction()),
        ];
        let off = listed(off.iter().filter(|(_, on)| !on).map(|(name, _)| name), 2);
        (!off.is_empty()).then(|| {
            format!(
                "--controllers switches {off} off; what follows assumes that nothing stands in."
            )
        })
    }

    fn short_grace(&self) -> Option<String> {
        let Settings { grace, heartbeat_interval, .. } = self.world.index.settings;
        (grace <= heartbeat_interval).then(|| {
            format!("With {grace} of grace and a heartbeat every {heartbeat_interval}, healthy nodes would flap too.")
        })
    }
}
