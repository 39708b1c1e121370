//! Cuts each node's timeline into failures.

use nodeloss_engine::Fault;
use nodeloss_model::{Settings, Span, Time};

use crate::History;
use crate::history::{Fact, NodeProfile, Timeline, What};
use crate::rules::{Delays, TaintPeriod};

/// A taint that comes within this long of detection is the first.
const PROMPT: Span = Span::secs(15);

/// From a node's failure until it is Ready again.
pub(super) struct Episode<'a> {
    pub timeline: &'a Timeline<NodeProfile>,
    /// Its last heartbeat if that is known, or else when it was marked Unknown or NotReady.
    pub from: Time,
    /// `None` if it fell silent and was never marked.
    pub detection: Option<(Fault, &'a Fact)>,
    pub back: Option<Time>,
    /// All of the node's, and first any that a swap implies.
    pub taint_periods: Vec<TaintPeriod>,
    pub has_implied_taint: bool,
    /// The first sign among its pods of a taint: an eviction tried or cancelled.
    pub taint_sign: Option<Time>,
}

impl Episode<'_> {
    pub fn name(&self) -> &str {
        &self.timeline.profile.name
    }

    pub fn covers(&self, time: Time) -> bool {
        self.from <= time && self.back.is_none_or(|back| time <= back)
    }

    pub fn fault_taints(&self) -> impl Iterator<Item = &TaintPeriod> {
        let covered =
            self.taint_periods.iter().filter(|taint_period| self.covers(taint_period.from));
        covered.filter(|taint_period| Fault::from_key(&taint_period.taint.key).is_some())
    }

    /// Whether it had a taint earlier than any whose date survives.
    pub fn lost_first_taint(&self) -> bool {
        let first = self.fault_taints().map(|taint_period| taint_period.from).min();
        let has_other =
            self.taint_periods.iter().any(|period| Fault::from_key(&period.taint.key).is_none());
        self.taint_sign.is_some_and(|sign| {
            first.map_or(!has_other, |first| sign <= first && self.waited(first))
        })
    }

    /// A taint that evicts at once leaves its sign in the same second, and lost nothing.
    fn waited(&self, taint: Time) -> bool {
        self.detection.is_some_and(|(_, fact)| taint - fact.time() > PROMPT)
    }
}

/// In order of their starts.
pub(super) fn episodes<'a>(
    history: &'a History,
    settings: &Settings,
    delays: &Delays,
) -> Vec<Episode<'a>> {
    let (pods_by_node, mut all) = (history.pods_by_node(), Vec::new());
    for (name, timeline) in &history.nodes {
        let pods = pods_by_node.get(&**name).map_or(&[][..], Vec::as_slice);
        let implied = history.taint_before_swap(name, pods, settings, delays);
        let taint_periods: Vec<TaintPeriod> =
            implied.iter().cloned().chain(history.taint_periods(name)).collect();
        let mut close = |from: Time, detection, back: Option<Time>| {
            let facts = pods.iter().flat_map(|pod| &pod.facts);
            let signs = facts.filter(|fact| {
                matches!(fact.what, What::EvictionAttempted | What::EvictionCancelled)
            });
            let is_inside = |at: &Time| {
                from <= *at && back.is_none_or(|back| *at <= back + settings.monitor_period * 2)
            };
            all.push(Episode {
                timeline,
                from,
                detection,
                back,
                taint_periods: taint_periods.clone(),
                has_implied_taint: implied.is_some(),
                taint_sign: signs.map(Fact::time).filter(is_inside).min(),
            });
        };
        let mut facts: Vec<&Fact> = timeline.facts.iter().collect();
        facts.sort_by_key(|fact| (fact.at, fact.what));
        let (mut silent, mut detection) = (None, None::<(Fault, &Fact)>);
        for fact in facts {
            match (fact.what, detection) {
                (What::LastHeartbeat, None) => silent = Some(fact.time()),
                (What::Heard, None) => silent = None,
                (What::Unknown, None) => detection = Some((Fault::Unreachable, fact)),
                (What::NotReady, None) => {
                    (silent, detection) = (None, Some((Fault::NotReady, fact)))
                }
                (What::Ready, Some((_, failure))) => {
                    close(
                        silent.take().unwrap_or(failure.time()),
                        detection.take(),
                        Some(fact.time()),
                    );
                }
                _ => {}
            }
        }
        if let Some(from) = silent.or(detection.map(|(_, fact)| fact.time())) {
            close(from, detection, None);
        }
    }
    all.sort_by_key(|episode| episode.from);
    all
}
