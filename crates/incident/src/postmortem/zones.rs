//! What the other failures in a zone were doing at any moment, without a scan of them all.

use std::collections::BTreeMap;

use nodeloss_engine::{Pace, ZoneHealth};
use nodeloss_model::{Settings, Span, Time};

use super::episodes::Episode;
use crate::History;
use crate::history::What;

/// Periods that include their start and not their end.
#[derive(Default)]
struct Periods {
    starts: Vec<Time>,
    ends: Vec<Time>,
}

impl Periods {
    fn add(&mut self, from: Time, until: Option<Time>) {
        self.starts.push(from);
        self.ends.extend(until.map(|until| until.max(from)));
    }

    fn sort(&mut self) {
        self.starts.sort_unstable();
        self.ends.sort_unstable();
    }

    fn count_at(&self, time: Time) -> usize {
        self.starts.partition_point(|at| *at <= time) - self.ends.partition_point(|at| *at <= time)
    }
}

/// Moments in order, each with its node.
#[derive(Default)]
pub(super) struct Moments<'a>(Vec<(Time, &'a str)>);

impl Moments<'_> {
    /// The last by `time` that is another node's.
    pub fn last_by(&self, time: Time, except: &str) -> Option<Time> {
        let past = &self.0[..self.0.partition_point(|(at, _)| *at <= time)];
        past.iter().rfind(|(_, node)| *node != except).map(|(at, _)| *at)
    }
}

#[derive(Default)]
pub(super) struct ZoneHistory<'a> {
    pub detections: Moments<'a>,
    pub taints: Moments<'a>,
    /// A node was Ready again, or was deleted.
    pub returns: Moments<'a>,
    /// Counted nodes that were down, and still existed at the end.
    down: Periods,
    /// Counted nodes that were down, and were deleted later.
    down_until_deleted: Periods,
}

pub(super) struct Zones<'a> {
    /// The counted nodes in each at the end.
    sizes: &'a BTreeMap<String, usize>,
    by_name: BTreeMap<&'a str, ZoneHistory<'a>>,
    failures: Periods,
}

impl<'a> Zones<'a> {
    pub fn new(history: &'a History, episodes: &[Episode<'a>]) -> Self {
        let mut by_name: BTreeMap<_, ZoneHistory<'a>> = BTreeMap::new();
        let mut failures = Periods::default();
        for episode in episodes {
            failures.add(episode.from, episode.back.map(|back| back + Span(1)));
            let timeline = episode.timeline;
            let Some(zone) = timeline.profile.zone.as_deref() else { continue };
            let (zone, node) = (by_name.entry(zone).or_default(), &*timeline.profile.name);
            let (detection, gone) =
                (episode.detection.map(|(_, fact)| fact.time()), timeline.time(What::Gone));
            let ends = || [episode.back, gone].into_iter().flatten();
            zone.detections.0.extend(detection.map(|at| (at, node)));
            zone.taints.0.extend(episode.fault_taints().map(|taint| (taint.from, node)));
            zone.returns.0.extend(ends().map(|at| (at, node)));
            if let Some(detection) = detection.filter(|_| !timeline.profile.excluded) {
                let down =
                    if gone.is_some() { &mut zone.down_until_deleted } else { &mut zone.down };
                down.add(detection, ends().min());
            }
        }
        failures.sort();
        for ZoneHistory { detections, taints, returns, down, down_until_deleted } in
            by_name.values_mut()
        {
            [detections, taints, returns].into_iter().for_each(|moments| moments.0.sort_unstable());
            [down, down_until_deleted].into_iter().for_each(Periods::sort);
        }
        Self { sizes: &history.setup.zones, by_name, failures }
    }

    pub fn get(&self, zone: &str) -> Option<&ZoneHistory<'a>> {
        self.by_name.get(zone)
    }

    /// How many nodes were silent or down, in all zones.
    pub fn failures_at(&self, time: Time) -> usize {
        self.failures.count_at(time)
    }

    pub fn pace_at(
        &self,
        zone: &str,
        time: Time,
        settings: &Settings,
    ) -> Option<(Pace, ZoneHealth)> {
        let health = |(zone, size): (&String, &usize)| {
            let (down, deleted) = self.get(zone).map_or((0, 0), |zone| {
                (zone.down.count_at(time), zone.down_until_deleted.count_at(time))
            });
            ZoneHealth { nodes: down.max(*size) + deleted, not_ready: down + deleted }
        };
        let all: Vec<_> = self.sizes.iter().map(health).collect();
        let health = health(self.sizes.get_key_value(zone)?);
        // Eviction is never slowed in a zone without counted nodes.
        let pace =
            if health.nodes == 0 { Pace::Normal } else { Pace::among(&all, health, settings) };
        Some((pace, health))
    }
}
