//! The pods that were put out of service, each with its cause and its replacement.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_engine::Fault;
use nodeloss_input::evidence::Disruption;
use nodeloss_input::stored::DELETION_BY_TAINT;
use nodeloss_model::{OUT_OF_SERVICE, Span, Time};

use super::episodes::Episode;
use super::{Cause, Review, SLACK};
use crate::History;
use crate::history::{
    EVICTION_API, Fact, PREEMPTION, PodProfile, Replaced, SHUTDOWN, Timeline, What,
};

/// An owner that is free to replace a pod does so within this long, the garbage collector included.
const PROMPT_REPLACEMENT: Span = Span::secs(120);

type Pod = Timeline<PodProfile>;

/// One outage of one pod.
pub(super) struct Outage<'a> {
    pub timeline: &'a Pod,
    /// `None` if its node was healthy.
    pub episode: Option<&'a Episode<'a>>,
    pub from: Time,
    /// The best evidence of when it was deleted or stopped.
    pub end: Option<&'a Fact>,
    pub cause: Option<Cause>,
    pub successor: Option<&'a Pod>,
    /// That may be a later pod than the one that ended the outage.
    pub is_overtaken: bool,
}

impl Outage<'_> {
    /// Its first fact of a kind in this outage.
    pub fn fact(&self, what: What) -> Option<&Fact> {
        self.timeline.all(what).filter(|fact| self.covers(fact.time())).min_by_key(|fact| fact.at)
    }

    /// Whether something that happened to its pod then belongs to this outage.
    pub fn covers(&self, time: Time) -> bool {
        let until = self.episode.and_then(|episode| episode.back).filter(|_| self.end.is_none());
        time >= self.from - SLACK && until.is_none_or(|back| time <= back)
    }

    pub fn next(&self, what: What) -> Option<&Fact> {
        self.successor?.first(what)
    }

    /// When it was deleted or stopped, if that is known.
    pub fn ended(&self) -> Option<Time> {
        self.end.filter(|fact| !fact.or_earlier).map(Fact::time)
    }
}

/// The names that an owner which waits for its pods to go has given to more than one, with that owner.
fn reused_names(history: &History) -> BTreeSet<(&str, &str)> {
    let waited_for = history.pods.values().filter(|pod| pod.profile.replaced == Replaced::OnceGone);
    let names = waited_for.filter_map(|it| Some((it.profile.owner.as_deref()?, &*it.profile.name)));
    let mut seen = BTreeSet::new();
    names.filter(|name| !seen.insert(*name)).collect()
}

/// Its owner, and its name if its replacement keeps that, as a StatefulSet's and many operators' do.
fn replacement_key<'a>(
    pod: &'a Pod,
    reused: &BTreeSet<(&str, &str)>,
) -> Option<(&'a str, Option<&'a str>)> {
    let (owner, name) = (pod.profile.owner.as_deref()?, &*pod.profile.name);
    let keeps_name = owner.starts_with("StatefulSet/") || reused.contains(&(owner, name));
    Some((owner, keeps_name.then_some(name)))
}

pub(super) fn end_of(pod: &Pod) -> Option<&Fact> {
    let gone = pod.first(What::Gone);
    // An attempt may fail, so it counts only for a pod that is gone.
    let attempt = pod.first(What::EvictionAttempted).filter(|_| gone.is_some());
    pod.first(What::Deleted).or(pod.first(What::Disrupted)).or(attempt).or(gone)
}

fn cause_of(pod: &Pod, end: &Fact) -> Cause {
    let reason = pod.first(What::Disrupted).filter(|fact| fact.time() <= end.time() + SLACK);
    match reason.map(|fact| fact.detail.as_str()) {
        Some(DELETION_BY_TAINT) => Cause::TaintEviction,
        Some(EVICTION_API) => Cause::Drain,
        Some(PREEMPTION) => Cause::Preemption,
        Some(Disruption::BY_KUBELET) => Cause::NodePressure,
        Some(SHUTDOWN) => Cause::NodeShutdown,
        Some("DeletionByPodGC") => Cause::NodeDeleted,
        None if end.what == What::EvictionAttempted => Cause::TaintEviction,
        _ => Cause::Unknown,
    }
}

impl Review<'_> {
    pub(super) fn outages(&self) -> Vec<Outage<'_>> {
        let mut by_node: BTreeMap<&str, Vec<&Episode<'_>>> = BTreeMap::new();
        self.episodes
            .iter()
            .for_each(|episode| by_node.entry(episode.name()).or_default().push(episode));
        let mut outages = Vec::new();
        for timeline in self.history.pods.values() {
            let (end, bound) = (end_of(timeline), timeline.time(What::Bound).unwrap_or(Time::MIN));
            let ended = end.map_or(Time::MAX, Fact::time);
            let cause = end.map(|end| cause_of(timeline, end));
            let episodes = timeline.profile.node.as_deref().and_then(|node| by_node.get(node));
            let mut is_explained = false;
            for &episode in episodes.into_iter().flatten().filter(|episode| episode.from <= ended) {
                if episode.back.is_some_and(|back| back <= bound) {
                    continue;
                }
                // A pod that is merely found gone went in the last failure that it lived to see.
                let is_vague = end.is_some_and(|fact| fact.what == What::Gone && fact.or_earlier);
                let ends_here = end.is_some()
                    && !is_explained
                    && (episode.covers(ended - SLACK) || episode.covers(ended) || is_vague);
                let came_back_with_it = |fact: &Fact| fact.time() >= episode.from - SLACK;
                let was_hit = episode.back.is_none()
                    || matches!(episode.detection, Some((Fault::Unreachable, _)))
                        && (!episode.is_undated()
                            || timeline.all(What::Ready).any(came_back_with_it))
                    || timeline.all(What::NotReady).any(|fact| episode.covers(fact.time()));
                if ends_here || was_hit && !is_explained {
                    is_explained |= ends_here;
                    let is_deleted =
                        episode.timeline.time(What::Gone).is_some_and(|at| at <= ended);
                    let cause = cause.map(|cause| {
                        if cause == Cause::Unknown && is_deleted {
                            Cause::NodeDeleted
                        } else {
                            cause
                        }
                    });
                    let (end, cause) = (end.filter(|_| ends_here), cause.filter(|_| ends_here));
                    let from = episode.from.max(bound);
                    outages.push(Outage {
                        timeline,
                        episode: Some(episode),
                        from,
                        end,
                        cause,
                        successor: None,
                        is_overtaken: false,
                    });
                }
            }
            if !is_explained && cause.is_some_and(|cause| cause != Cause::Unknown) {
                outages.push(Outage {
                    timeline,
                    episode: None,
                    from: ended,
                    end,
                    cause,
                    successor: None,
                    is_overtaken: false,
                });
            }
        }
        let failed = self.find_successors(&mut outages);
        // A replacement that lands on a lost node is the same outage, and not another.
        let never_ready: BTreeSet<_> = (outages.iter().filter_map(|outage| outage.successor))
            .chain(failed)
            .filter(|pod| pod.first(What::Ready).is_none())
            .map(|pod| &pod.profile.id)
            .collect();
        outages.retain(|outage| !never_ready.contains(&outage.timeline.profile.id));
        outages
    }

    /// An owner's pods are alike, so the first to go gets the first to come. Returns the
    /// replacements that went without having served, and were replaced in their turn.
    fn find_successors<'a>(&'a self, outages: &mut [Outage<'a>]) -> Vec<&'a Pod> {
        let reused = reused_names(self.history);
        let mut free: BTreeMap<_, BTreeMap<(Time, &str), &Pod>> = BTreeMap::new();
        for pod in self.history.pods.values() {
            if let Some((line, created)) =
                replacement_key(pod, &reused).zip(pod.time(What::Created))
            {
                free.entry(line).or_default().insert((created, &pod.profile.id), pod);
            }
        }
        outages.sort_by_key(|outage| outage.end.map(|end| end.at));
        let mut failed: BTreeMap<&str, &Pod> = BTreeMap::new();
        for outage in outages {
            let profile = &outage.timeline.profile;
            if profile.replaced == Replaced::InPlace || failed.contains_key(&*profile.id) {
                continue;
            }
            let pods =
                replacement_key(outage.timeline, &reused).and_then(|line| free.get_mut(&line));
            let Some((end, pods)) = outage.end.zip(pods) else { continue };
            let since = if end.what == What::Gone { outage.from } else { end.time() - SLACK };
            let later = pods.range((since, "")..).filter(|(key, _)| key.1 != &*profile.id);
            let has_served = |pod: &Pod| pod.first(What::Ready).is_some();
            let in_vain =
                later.clone().take_while(|(_, pod)| !has_served(pod) && end_of(pod).is_some());
            let in_vain = in_vain.count();
            let is_mended = later.clone().nth(in_vain).is_some_and(|(_, pod)| has_served(pod));
            let keys: Vec<_> =
                later.take(1 + if is_mended { in_vain } else { 0 }).map(|it| *it.0).collect();
            let mut taken: Vec<&Pod> = keys.iter().filter_map(|key| pods.remove(key)).collect();
            outage.successor = taken.pop();
            failed.extend(taken.into_iter().map(|pod| (&*pod.profile.id, pod)));
            outage.is_overtaken = self.is_overtaken(outage);
        }
        failed.into_values().collect()
    }

    /// Whether its successor came so late, and unwatched, that a rollout or a later deletion may
    /// have made it.
    fn is_overtaken(&self, outage: &Outage<'_>) -> bool {
        let Some(created) = outage.next(What::Created).map(Fact::time) else { return false };
        if self.history.was_watched(created) {
            return false;
        }
        let pod = outage.timeline;
        let due = match pod.profile.replaced {
            Replaced::OnceGone => {
                let dated = |fact: &&Fact| !fact.or_earlier;
                let of_node = outage.episode.into_iter().flat_map(|episode| {
                    let fences =
                        episode.taint_periods.iter().filter(|it| &*it.taint.key == OUT_OF_SERVICE);
                    let fences = fences.filter(|it| !it.is_undated).map(|it| it.from);
                    fences
                        .chain(episode.back)
                        .chain(episode.timeline.all(What::Gone).filter(dated).map(Fact::time))
                });
                let released = of_node.chain(pod.all(What::Gone).filter(dated).map(Fact::time));
                released
                    .filter(|at| (outage.from..=created + SLACK).contains(at))
                    .min()
                    .map(|at| at.max(outage.ended().unwrap_or(at)))
            }
            _ => outage.ended(),
        };
        // Events would show a pod that came in between.
        let oldest_event = self.history.snapshots.and_then(|snapshots| snapshots.oldest_event);
        let is_in_events =
            oldest_event.is_some_and(|at| at <= outage.end.map_or(outage.from, Fact::time));
        let is_late = due.map_or(!is_in_events, |due| created - due > PROMPT_REPLACEMENT);
        is_late || pod.time(What::Superseded).is_some_and(|at| created >= at - SLACK)
    }
}
