//! How a pod's outage ended, and where its time went.

use std::collections::BTreeMap;

use nodeloss_engine::{Stay, stay};
use nodeloss_model::Time;

use super::outages::Outage;
use super::{Cause, Outcome, Phase, Review, SLACK};
use crate::Stamp;
use crate::history::{Fact, PodProfile, Replaced, Timeline, WITH_NODE, What};

impl Review<'_> {
    /// And the earliest that its outage can have ended, or when the evidence did.
    pub(super) fn outcome(&self, outage: &Outage<'_>) -> (Outcome, Time) {
        let back = outage.episode.and_then(|episode| episode.back);
        let detection = outage.episode.and_then(|episode| episode.detection);
        let detection = detection.filter(|(_, fact)| !fact.or_earlier).map(|(_, fact)| fact.time());
        let last_known = outage.ended().or(detection).unwrap_or(outage.from);
        let is_over = |pod: &Timeline<PodProfile>| {
            pod.first(What::Gone).or(pod.first(What::Superseded)).is_some()
        };
        let has_no_sequel = is_over(outage.successor.unwrap_or(outage.timeline));
        let followed = outage.successor.unwrap_or(outage.timeline).followed;
        match (outage.end, outage.next(What::Ready), outage.timeline.profile.replaced) {
            (Some(_), Some(_), _) if outage.is_overtaken => (Outcome::Replaced, last_known),
            (_, Some(ready), _) if ready.or_earlier => {
                (Outcome::Replaced, outage.next(What::Bound).map_or(last_known, Fact::time))
            }
            (_, Some(ready), _) => (Outcome::Replaced, ready.time()),
            (Some(end), _, Replaced::Never) => (Outcome::Lost, end.time()),
            (Some(_), ..) if has_no_sequel => (Outcome::Unknown, last_known),
            (None, ..) if let Some(back) = back => {
                let ready = outage
                    .timeline
                    .all(What::Ready)
                    .map(Fact::time)
                    .filter(|at| *at >= back - SLACK)
                    .min();
                // In a dump only its last return is dated.
                (Outcome::Returned, ready.filter(|at| *at - back <= WITH_NODE).unwrap_or(back))
            }
            // Whoever recorded it stopped, and those who went on did not know of it.
            _ if followed < self.end - WITH_NODE => (Outcome::Unknown, followed.max(last_known)),
            _ => (Outcome::Down, self.end),
        }
    }

    /// When its node was first tainted, or must have been.
    fn tainted(&self, outage: &Outage<'_>) -> Option<Time> {
        let episode = outage.episode?;
        if !episode.lost_first_taint() {
            return episode.fault_taints().map(|period| period.from).min();
        }
        let (fault, detection) = episode.detection?;
        let tolerations = outage.timeline.profile.toleration_history();
        let has_restart = self.restarts.iter().any(|at| episode.covers(*at));
        let allowed = match tolerations.first().map(|(_, list)| stay(list, [fault.taint()])) {
            Some(Stay::For { span, .. })
                if outage.cause == Some(Cause::TaintEviction) && !has_restart =>
            {
                Some(span)
            }
            _ => None,
        };
        let joined = detection.time() + self.delays.queueing(fault).0;
        Some(outage.ended().zip(allowed).map_or(joined, |(ended, span)| joined.max(ended - span)))
    }

    /// A phase lasts until any later milestone, so one that never came takes the time up to the next.
    pub(super) fn phases(&self, outage: &Outage<'_>, until: Time) -> BTreeMap<Phase, i64> {
        let milestones = [
            outage.episode.and_then(|episode| Some(episode.detection?.1.time())),
            self.tainted(outage),
            outage.ended().or(outage.next(What::Created).map(Fact::time)),
            outage.next(What::Created).map(Fact::time),
            outage.next(What::Bound).map(Fact::time),
            Some(until),
        ];
        let mut reached = Stamp::whole(outage.from).0;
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
