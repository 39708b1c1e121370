//! Between which times each pod's outage began and ended.

use nodeloss_engine::Fault;
use nodeloss_forecast::Lasting;
use nodeloss_model::{Span, Time};

use super::outages::Outage;
use super::periods::{Period, Periods};
use super::{Outcome, Review, SLACK};
use crate::history::{Fact, What};

/// The API cuts its dates to the second.
pub(super) const ROUNDING: Span = Span::secs(1);

/// The evidence leaves times open, so each figure is worked out at its least and at its most.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Harm {
    Least,
    Most,
}

impl Harm {
    pub const BOTH: [Self; 2] = [Self::Least, Self::Most];

    /// For the start of something bad.
    pub fn start(self, (earliest, latest): (Time, Time)) -> Time {
        if self == Self::Least { latest } else { earliest }
    }

    pub fn end(self, (earliest, latest): (Time, Time)) -> Time {
        if self == Self::Least { earliest } else { latest }
    }
}

/// In whole seconds, rounded outwards.
pub(super) fn lasting([least, most]: [Periods; 2]) -> Lasting {
    let least = least.length().map_or(0, |span| span.0 / 1000);
    Lasting(Some(least), most.length().map(|span| (span.0.saturating_add(999) / 1000).max(least)))
}

impl Fact {
    /// When it happened, if it cannot have been before `floor`.
    pub(super) fn window(&self, floor: Time) -> (Time, Time) {
        let earliest = if self.or_earlier { floor.min(self.time()) } else { self.time() };
        (earliest, self.time() + ROUNDING)
    }
}

impl Review<'_> {
    /// From when it stopped serving until it, or its replacement, served again.
    pub(super) fn out(&self, outage: &Outage<'_>, harm: Harm) -> Period {
        (harm.start(self.start(outage)), harm.end(self.recovery(outage)).min(self.end))
    }

    pub(super) fn start(&self, outage: &Outage<'_>) -> (Time, Time) {
        let Some(episode) = outage.episode else { return (outage.from, outage.from + ROUNDING) };
        let bound = outage.timeline.time(What::Bound).unwrap_or(Time::MIN);
        let (earliest, latest) = match episode.detection {
            // The pods of a kubelet that reports NotReady may run on.
            Some((Fault::NotReady, _)) => {
                let silent = episode.timeline.all(What::Unknown).map(Fact::time);
                let silent = silent.filter(|at| episode.covers(*at)).min().unwrap_or(Time::MAX);
                (episode.loss.0, self.removal(outage, false).1.min(silent))
            }
            _ => episode.loss,
        };
        let ended = outage.end.map_or(Time::MAX, |end| end.time() + ROUNDING);
        (
            if earliest == Time::MIN { earliest } else { earliest.max(bound) },
            latest.min(ended).max(bound),
        )
    }

    /// When Services stopped sending it new connections. [`Time::MAX`] for never.
    pub(super) fn removal(&self, outage: &Outage<'_>, lists_unready: bool) -> (Time, Time) {
        let (pod, never) = (outage.timeline, (Time::MAX, Time::MAX));
        let detection = outage.episode.and_then(|episode| episode.detection);
        let floor =
            outage.ended().or(detection.map(|(_, fact)| fact.time())).unwrap_or(outage.from);
        if lists_unready {
            let gone = pod.first(What::Gone).filter(|_| outage.end.is_some());
            return gone.map_or(never, |gone| gone.window(floor));
        }
        let unready = pod.all(What::NotReady).filter(|fact| {
            let is_back =
                pod.all(What::Ready).any(|it| (fact.time()..outage.from).contains(&it.time()));
            !is_back && outage.episode.and_then(|it| it.back).is_none_or(|back| fact.time() <= back)
        });
        let dated = unready.chain(outage.end).map(|fact| fact.window(floor)).min().unwrap_or(never);
        // The EndpointSlice follows the pod a moment later.
        let seen = outage.fact(What::EndpointRemoved).filter(|fact| !fact.or_earlier);
        let latest = (dated.1 + ROUNDING).max(seen.map_or(Time::MIN, Fact::time));
        let was_ready = pod.all(What::Ready).any(|fact| fact.time() < outage.from);
        match detection {
            // Its marking has left no date, since the pod has been Ready again, or is gone.
            Some((Fault::Unreachable, fact)) if dated.0 > fact.time() + SLACK && !was_ready => {
                let is_dated = outage.fact(What::NotReady).is_some();
                (if is_dated { dated.0 } else { fact.window(Time::MIN).0 }, latest)
            }
            _ => (dated.0, latest),
        }
    }

    pub(super) fn recovery(&self, outage: &Outage<'_>) -> (Time, Time) {
        let (outcome, until) = self.outcome(outage);
        let superseded = outage.timeline.time(What::Superseded);
        match outcome {
            Outcome::Replaced => {
                (until, outage.next(What::Ready).map_or(until, Fact::time) + ROUNDING)
            }
            // Once a pod with no owner is deleted, nothing is left to be down.
            Outcome::Returned | Outcome::Lost => (until, until + ROUNDING),
            Outcome::Down => (Time::MAX, Time::MAX),
            Outcome::Unknown => {
                (until, superseded.map_or(Time::MAX, |at| at.max(until) + ROUNDING))
            }
        }
    }
}
