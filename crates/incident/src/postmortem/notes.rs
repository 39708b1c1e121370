//! What the evidence lacks, and what follows from that.

use std::collections::BTreeSet;

use nodeloss_engine::Fault;
use nodeloss_model::{Time, count, listed};

use super::episodes::Episode;
use super::{Gap, Review, SLACK};
use crate::history::What;
use crate::{Stamp, about};

const GAPS_NAMED: usize = 5;

impl Review<'_> {
    pub(super) fn missing_events(&self, episodes: &[&Episode<'_>]) -> Option<String> {
        let snapshots = self.history.snapshots?;
        let detections = episodes.iter().filter_map(|episode| Some(episode.detection?.1.time()));
        let has_expired =
            |at: Time| snapshots.oldest_event.is_none_or(|oldest| oldest > at + SLACK);
        let which = match detections.min() {
            _ if !snapshots.has_events => "There are no Events",
            Some(first) if has_expired(first) => {
                "The Events from the start of the loss are missing"
            }
            _ => return None,
        };
        Some(format!(
            "{which}, so this rests on conditions and creation times, and may leave out whole \
             outages. Events expire after an hour; `nodeloss exporter --record` keeps a record."
        ))
    }

    pub(super) fn gaps(&self, since: Time) -> Vec<Gap> {
        let views = if self.history.snapshots.is_none() { &self.history.views[..] } else { &[] };
        let ends = views.iter().skip(1).map(|view| Some(view.0)).chain([None]);
        let gap = |(&(_, from), until): (&(Time, Time), Option<Time>)| {
            let mut blind = self.history.general.all(What::Blind);
            let cause = blind.find(|it| it.time() >= from && until.is_none_or(|at| it.time() < at));
            let cause = cause.map(|fact| fact.detail.clone());
            let cause = cause.or(until.map(|_| "nothing was being recorded".to_owned()))?;
            Some(Gap { from: Stamp::whole(from), until: until.map(Stamp::whole), cause })
        };
        let gaps = views.iter().zip(ends).filter(|(_, until)| until.is_none_or(|at| at >= since));
        gaps.filter_map(gap).collect()
    }

    /// What a node's return or deletion wiped out.
    pub(super) fn lost_dates(&self, episodes: &[&Episode<'_>]) -> Vec<String> {
        let nodes = |lacks: &dyn Fn(&Episode<'_>) -> bool| {
            let names: BTreeSet<_> =
                episodes.iter().filter(|it| lacks(it)).map(|it| it.name()).collect();
            (!names.is_empty()).then(|| listed(names, 3))
        };
        let unheard = nodes(&|episode| {
            let is_marked = matches!(episode.detection, Some((Fault::Unreachable, _)));
            is_marked && !episode.has_last_heartbeat && !episode.is_undated()
        });
        let (least, most) = self.delays.detection;
        let mut notes = Vec::from_iter(unheard.map(|nodes| {
            format!(
                "The last heartbeat of {nodes} is unknown. It is taken to be {least} to {most} \
                 before the node was marked Unknown, as the grace period implies."
            )
        }));
        notes.extend(nodes(&|episode| episode.lost_first_taint()).map(|nodes| {
            format!(
                "The time of the first taint on {nodes} is unknown, so any wait in the queue may \
                 be counted as toleration."
            )
        }));
        notes
    }
}

/// The newest are named.
pub(super) fn of_gaps(gaps: &[Gap]) -> impl Iterator<Item = String> {
    let (older, newer) = gaps.split_at(gaps.len().saturating_sub(GAPS_NAMED));
    let note = |Gap { from, until, cause }: &Gap| {
        let length =
            until.map_or("to the end".to_owned(), |at| format!("for {}", about(at.0 - from.0)));
        format!("The watch had no view of the cluster from {} {length}: {cause}.", from.dated())
    };
    let more = (!older.is_empty())
        .then(|| format!("The recording has {}.", count(older.len(), "earlier gap")));
    newer.iter().map(note).chain(more)
}
