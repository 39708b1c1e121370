//! The pods that were put out of service, each with its cause and its replacement.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_engine::Fault;
use nodeloss_input::evidence::Disruption;
use nodeloss_input::stored::DELETION_BY_TAINT;
use nodeloss_model::Time;

use super::episodes::Episode;
use super::{Cause, Review, SLACK};
use crate::history::{EVICTION_API, Fact, PREEMPTION, PodProfile, Replaced, SHUTDOWN, Story, What};

type Pod = Story<PodProfile>;

/// One outage of one pod.
pub(super) struct Victim<'a> {
    pub story: &'a Pod,
    /// `None` if its node was sound.
    pub episode: Option<&'a Episode<'a>>,
    pub from: Time,
    /// The best evidence of when it was deleted or stopped.
    pub end: Option<&'a Fact>,
    pub cause: Option<Cause>,
    pub successor: Option<&'a Pod>,
}

impl Victim<'_> {
    /// Its first fact of a kind in this outage.
    pub fn fact(&self, what: What) -> Option<&Fact> {
        let until = self.episode.and_then(|own| own.back).filter(|_| self.end.is_none());
        let is_inside = |own: &&Fact| {
            own.time() >= self.from - SLACK && until.is_none_or(|back| own.time() <= back)
        };
        self.story.all(what).filter(is_inside).min_by_key(|own| own.at)
    }

    pub fn next(&self, what: What) -> Option<&Fact> {
        self.successor?.first(what)
    }

    /// When it was deleted or stopped, if that is known.
    pub fn ended(&self) -> Option<Time> {
        self.end.filter(|own| !own.or_earlier).map(Fact::time)
    }
}

/// Its owner, and its name if its replacement keeps that.
fn line_of_succession(pod: &Pod) -> Option<(&str, Option<&str>)> {
    let owner = pod.profile.owner.as_deref()?;
    Some((owner, owner.starts_with("StatefulSet/").then_some(&*pod.profile.name)))
}

fn end_of(pod: &Pod) -> Option<&Fact> {
    let gone = pod.first(What::Gone);
    // An attempt may fail, so it counts only for a pod that is gone.
    let attempt = pod.first(What::EvictionAttempted).filter(|_| gone.is_some());
    pod.first(What::Deleted).or(pod.first(What::Disrupted)).or(attempt).or(gone)
}

fn cause_of(pod: &Pod, end: &Fact) -> Cause {
    let reason = pod.first(What::Disrupted).filter(|own| own.time() <= end.time() + SLACK);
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
    pub(super) fn victims(&self) -> Vec<Victim<'_>> {
        let mut by_node: BTreeMap<&str, Vec<&Episode<'_>>> = BTreeMap::new();
        self.episodes.iter().for_each(|own| by_node.entry(own.name()).or_default().push(own));
        let mut victims = Vec::new();
        for story in
            self.history.pods.values().filter(|own| own.profile.replaced != Replaced::InPlace)
        {
            let (end, bound) = (end_of(story), story.time(What::Bound).unwrap_or(Time::MIN));
            let ended = end.map_or(Time::MAX, Fact::time);
            let cause = end.map(|end| cause_of(story, end));
            let episodes = story.profile.node.as_deref().and_then(|node| by_node.get(node));
            let mut is_explained = false;
            for &episode in episodes.into_iter().flatten().filter(|own| own.from <= ended) {
                if episode.back.is_some_and(|back| back <= bound) {
                    continue;
                }
                // A pod that is merely found gone went in the last failure that it lived to see.
                let is_vague = end.is_some_and(|own| own.what == What::Gone && own.or_earlier);
                let ends_here = end.is_some()
                    && !is_explained
                    && (episode.covers(ended - SLACK) || episode.covers(ended) || is_vague);
                let was_hit = episode.back.is_none()
                    || matches!(episode.verdict, Some((Fault::Unreachable, _)))
                    || story.all(What::NotReady).any(|own| episode.covers(own.time()));
                if ends_here || was_hit && !is_explained {
                    is_explained |= ends_here;
                    let is_deleted = episode.story.time(What::Gone).is_some_and(|at| at <= ended);
                    let cause = cause.map(|own| {
                        if own == Cause::Unknown && is_deleted { Cause::NodeDeleted } else { own }
                    });
                    let (end, cause) = (end.filter(|_| ends_here), cause.filter(|_| ends_here));
                    let from = episode.from.max(bound);
                    victims.push(Victim {
                        story,
                        episode: Some(episode),
                        from,
                        end,
                        cause,
                        successor: None,
                    });
                }
            }
            if !is_explained && cause.is_some_and(|own| own != Cause::Unknown) {
                victims.push(Victim {
                    story,
                    episode: None,
                    from: ended,
                    end,
                    cause,
                    successor: None,
                });
            }
        }
        self.find_successors(&mut victims);
        // A replacement that lands on a lost node is the same outage, and not another.
        let stillborn: BTreeSet<_> = (victims.iter().filter_map(|own| own.successor))
            .filter(|own| own.first(What::Ready).is_none())
            .map(|own| &own.profile.id)
            .collect();
        victims.retain(|own| !stillborn.contains(&own.story.profile.id));
        victims
    }

    /// An owner's pods are alike, so the first to go gets the first to come.
    fn find_successors<'a>(&'a self, victims: &mut [Victim<'a>]) {
        let mut free: BTreeMap<_, BTreeMap<(Time, &str), &Pod>> = BTreeMap::new();
        for pod in self.history.pods.values() {
            if let Some((line, created)) = line_of_succession(pod).zip(pod.time(What::Created)) {
                free.entry(line).or_default().insert((created, &pod.profile.id), pod);
            }
        }
        victims.sort_by_key(|victim| victim.end.map(|end| end.at));
        for victim in victims {
            let pods = line_of_succession(victim.story).and_then(|line| free.get_mut(&line));
            let Some((end, pods)) = victim.end.zip(pods) else { continue };
            let since = if end.what == What::Gone { victim.from } else { end.time() - SLACK };
            let mut later = pods.range((since, "")..).map(|(key, _)| *key);
            let next = later.find(|(_, id)| *id != &*victim.story.profile.id);
            victim.successor = next.and_then(|key| pods.remove(&key));
        }
    }
}
