//! Cuts each node's timeline into failures.

use nodeloss_engine::Fault;
use nodeloss_model::{Settings, Span, Time};

use super::bounds::ROUNDING;
use crate::History;
use crate::history::{Fact, NodeProfile, Timeline, What};
use crate::rules::{Delays, TaintPeriod};

/// A taint that comes within this long of detection is the first.
const PROMPT: Span = Span::secs(15);

/// From a node's failure until it is Ready again.
pub(super) struct Episode<'a> {
    pub timeline: &'a Timeline<NodeProfile>,
    /// Its last heartbeat, as known or as the grace period implies, or when it reported NotReady.
    pub from: Time,
    pub has_last_heartbeat: bool,
    /// The earliest and the latest that it can have failed. [`Time::MIN`] where nothing says.
    pub loss: (Time, Time),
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

    /// Only its return shows that it had failed.
    pub fn is_undated(&self) -> bool {
        !self.has_last_heartbeat
            && matches!(self.detection, Some((Fault::Unreachable, fact)) if fact.or_earlier)
    }

    pub fn lasts_to(&self, time: Time) -> bool {
        let gone = self.timeline.all(What::Gone).map(Fact::time).filter(|at| *at >= self.from);
        gone.chain(self.back).min().is_none_or(|end| end >= time)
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

/// An episode's `from` and `loss`. `None` if there was no failure.
fn date(
    heard: Option<Time>,
    detection: Option<(Fault, &Fact)>,
    restarts: &[Time],
    settings: &Settings,
    delays: &Delays,
) -> Option<(Time, (Time, Time))> {
    // A kubelet adds up to 4% to each wait (`k8s.io/component-helpers/apimachinery/lease`).
    let interval = settings.heartbeat_interval.scaled(1.04);
    let (least, most) = delays.detection;
    Some(match (heard, detection) {
        (Some(heard), _) => (heard, (heard, heard + interval)),
        (None, Some((Fault::NotReady, report))) => (report.time(), (report.time(), report.time())),
        (None, Some((_, marked))) if marked.or_earlier => {
            (marked.time(), (Time::MIN, marked.time()))
        }
        (None, Some((_, marked))) => {
            // A new leader starts the grace period over, and the old one may have stopped a Lease before.
            let earliest = marked.time() - most - ROUNDING;
            let restart = restarts.iter().filter(|at| (earliest..marked.time()).contains(at)).min();
            let earliest = restart.map_or(earliest, |at| *at - settings.leader_lease - most);
            let heard = marked.time() - least;
            (heard, (earliest, (heard + interval + ROUNDING).min(marked.time())))
        }
        (None, None) => return None,
    })
}

/// In order of their starts.
pub(super) fn episodes<'a>(
    history: &'a History,
    settings: &Settings,
    delays: &Delays,
) -> Vec<Episode<'a>> {
    let (pods_by_node, mut all) = (history.pods_by_node(), Vec::new());
    let restarts = history.restarts();
    for (name, timeline) in &history.nodes {
        let pods = pods_by_node.get(&**name).map_or(&[][..], Vec::as_slice);
        let implied = history.taint_before_swap(name, pods, settings, delays);
        let taint_periods: Vec<TaintPeriod> =
            implied.iter().cloned().chain(history.taint_periods(name)).collect();
        let mut last_return = Time::MIN;
        let mut close = |heard: Option<Time>, detection, back: Option<Time>| {
            let Some((from, loss)) = date(heard, detection, &restarts, settings, delays) else {
                return;
            };
            let floor = std::mem::replace(&mut last_return, back.unwrap_or(Time::MIN));
            let (from, loss) = (from.max(floor), (loss.0.max(floor), loss.1.max(floor)));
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
                has_last_heartbeat: heard.is_some(),
                loss,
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
                (What::Ready, Some(_)) => close(silent.take(), detection.take(), Some(fact.time())),
                _ => {}
            }
        }
        close(silent, detection, None);
    }
    all.sort_by_key(|episode| episode.from);
    all
}
