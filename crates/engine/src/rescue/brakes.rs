//! What keeps rescue from acting when many nodes fall silent together. The fault is then more likely
//! the network's than the machines'.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{Reach, Ready, Settings, Text, Time, Zone};

use super::{LATE_AFTER, Nodes, Obstacle, Reports};
use crate::{Pace, ZoneHealth, is_mass_failure};

/// So many nodes are many, as in upstream's test for an unhealthy zone.
pub const MANY: usize = 3;

/// Why no node of `zone`, which is one of `all`, is rescued. Count silent nodes as down.
pub fn brake(settings: &Settings, all: &[ZoneHealth], zone: ZoneHealth) -> Option<Obstacle> {
    let pace = Pace::among(all, zone, settings);
    if is_mass_failure(all) {
        return Some(Obstacle::MassFailure);
    }
    (pace != Pace::Normal || pace.rate(settings) == 0.0).then_some(Obstacle::ZoneUnhealthy)
}

/// Where the other pods are that serve what one pod serves.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Peers {
    /// One is Ready on a node that is not silent.
    #[default]
    Serving,
    /// None is, and one is on another silent node.
    Silent,
    None,
}

/// Whether a pod is left as it is, since taking it would empty its Services only because several
/// nodes went silent together. `together` counts those, with the pod's own.
pub fn leaves_alone(together: usize, peers: Peers) -> bool {
    match peers {
        Peers::Serving => false,
        Peers::Silent => together > 1,
        Peers::None => together >= MANY,
    }
}

/// Which nodes are down at one instant.
pub(super) struct Census<'a> {
    /// By Leases and conditions alone, and with the nodes that have missed a probe too. A zone that
    /// is wholly down is not braked, so the second count could lift a brake that the first sets.
    zones: [BTreeMap<&'a Zone, ZoneHealth>; 2],
    /// Those that are late or have missed a probe, and when each was last heard from.
    silent: BTreeMap<&'a Text, Time>,
}

impl<'a> Census<'a> {
    pub fn new(now: Time, nodes: &'a Nodes, reports: &Reports) -> Self {
        let findings = reports.all().filter(|it| it.is_reporting(now));
        let missed: BTreeSet<_> = (findings.flat_map(|entry| &entry.report.findings))
            .filter(|it| matches!(it.reach, Reach::Missed | Reach::Probing | Reach::Unreachable))
            .map(|finding| (&finding.uid, finding.renewed))
            .collect();
        let mut census = Self { zones: Default::default(), silent: BTreeMap::new() };
        for (name, facts, lease) in nodes.iter() {
            let is_silent = lease.is_late(now) || missed.contains(&(&facts.uid, lease.renewed));
            if is_silent {
                census.silent.insert(name, lease.quiet_since);
            }
            for (zones, is_silent) in census.zones.iter_mut().zip([lease.is_late(now), is_silent]) {
                let (health, is_down) =
                    (zones.entry(&facts.zone).or_default(), facts.ready != Some(Ready::True));
                health.nodes += usize::from(!facts.excluded);
                health.not_ready += usize::from(!facts.excluded && (is_down || is_silent));
            }
        }
        census
    }

    pub fn has_several_zones(&self) -> bool {
        self.zones[0].len() > 1
    }

    pub fn is_silent(&self, name: &Text) -> bool {
        self.silent.contains_key(name)
    }

    /// How many nodes fell silent within a grace period of then.
    pub fn together(&self, settings: &Settings, quiet_since: Time) -> usize {
        let around = quiet_since - settings.grace..=quiet_since + settings.grace;
        self.silent.values().filter(|at| around.contains(at)).count()
    }

    pub fn brake(
        &self,
        now: Time,
        settings: &Settings,
        nodes: &Nodes,
        name: &str,
    ) -> Option<Obstacle> {
        let (facts, lease) = nodes.get(name)?;
        let braked = self.zones.iter().find_map(|zones| {
            brake(settings, &Vec::from_iter(zones.values().copied()), zones[&facts.zone])
        });
        // A node that failed at the same moment may have renewed its Lease a whole interval later.
        let all_are_late = lease.quiet_since + lease.interval * 2 + LATE_AFTER;
        let is_counting = now < all_are_late && self.together(settings, lease.quiet_since) >= MANY;
        braked.or(is_counting.then_some(Obstacle::Counting))
    }
}
