//! How a pod's outage ended, and where its time went.

use std::collections::BTreeMap;

use nodeloss_engine::{Stay, stay};
use nodeloss_model::{Span, Time};

use super::victims::Victim;
use super::{Cause, Outcome, Phase, Review, SLACK};
use crate::Stamp;
use crate::history::{Fact, Replaced, What};

impl Review<'_> {
    /// And when its outage ended, or the evidence did.
    pub(super) fn outcome(&self, victim: &Victim<'_>) -> (Outcome, Time) {
        let back = victim.episode.and_then(|own| own.back);
        match (victim.end, victim.next(What::Ready), victim.story.profile.replaced) {
            (_, Some(ready), _) => (Outcome::Replaced, ready.time()),
            (Some(end), _, Replaced::Never) => (Outcome::Lost, end.time()),
            (Some(end), ..)
                if victim.successor.is_none() && victim.story.first(What::Gone).is_some() =>
            {
                let last_known =
                    if end.or_earlier { back.unwrap_or(victim.from) } else { end.time() };
                (Outcome::Unknown, last_known)
            }
            (None, ..) if let Some(back) = back => {
                let ready = victim
                    .story
                    .all(What::Ready)
                    .map(Fact::time)
                    .filter(|at| *at >= back - SLACK)
                    .min();
                // In a dump only its last return is dated.
                (Outcome::Returned, ready.filter(|at| *at - back <= Span::secs(60)).unwrap_or(back))
            }
            _ => (Outcome::Down, self.end),
        }
    }

    /// When its node was first tainted, or must have been.
    fn tainted(&self, victim: &Victim<'_>) -> Option<Time> {
        let episode = victim.episode?;
        if !episode.lost_first_taint() {
            return episode.fault_taints().map(|own| own.from).min();
        }
        let (fault, verdict) = episode.verdict?;
        let tolerations = victim.story.profile.toleration_history();
        let has_restart = self.restarts.iter().any(|at| episode.covers(*at));
        let allowed = match tolerations.first().map(|(_, own)| stay(own, [fault.taint()])) {
            Some(Stay::For { span, .. })
                if victim.cause == Some(Cause::TaintEviction) && !has_restart =>
            {
                Some(span)
            }
            _ => None,
        };
        let joined = verdict.time() + self.delays.queueing(fault).0;
        Some(victim.ended().zip(allowed).map_or(joined, |(ended, span)| joined.max(ended - span)))
    }

    /// A phase lasts until any later milestone, so one that never came takes the time up to the next.
    pub(super) fn phases(&self, victim: &Victim<'_>, until: Time) -> BTreeMap<Phase, i64> {
        let milestones = [
            victim.episode.and_then(|own| Some(own.verdict?.1.time())),
            self.tainted(victim),
            victim.ended().or(victim.next(What::Created).map(Fact::time)),
            victim.next(What::Created).map(Fact::time),
            victim.next(What::Bound).map(Fact::time),
            Some(until),
        ];
        let mut reached = Stamp::whole(victim.from).0;
        let phase = |(number, phase): (usize, &Phase)| {
            let next = milestones[number..]
                .iter()
                .flatten()
                .min()
                .map_or(reached, |at| Stamp::whole(*at).0);
            let began = reached;
            reached = next.max(began);
            (*phase, (next - began).0.max(0) / 1000)
        };
        Phase::ALL.iter().enumerate().map(phase).collect()
    }
}
