//! A node's chain: last heartbeat, detection, taint, and how it ended.

use nodeloss_engine::{Pace, ZoneHealth};
use nodeloss_model::{Rules, Span, Taint, Time};

use super::episodes::Episode;
use super::{Happening, Link, NodeChain, Review, SLACK};
use crate::history::{Fact, What};
use crate::rules::{TaintPeriod, allowed_lag, interval, swapped_from};
use crate::{Source, Stamp, Window};

const CHECK_FLAGS: &str = "the cluster's settings may differ from those used here";

impl Review<'_> {
    pub(super) fn node_chains(&self, episodes: &[&Episode<'_>]) -> Vec<NodeChain> {
        let chain = |episode: &&Episode<'_>| NodeChain {
            name: episode.timeline.profile.name.clone(),
            zone: episode.timeline.profile.zone.clone(),
            from: Stamp::whole(episode.from),
            or_earlier: episode.is_undated(),
            back: episode.back.map(Stamp::whole),
            steps: self.node_links(episode),
        };
        episodes.iter().map(chain).collect()
    }

    /// How late a busy controller may have been then.
    pub(super) fn allowed_lag_at(&self, time: Time) -> Span {
        let each = self.history.pods.len() / self.history.nodes.len().max(1);
        allowed_lag(self.settings, self.zones.failures_at(time) * each)
    }

    fn node_links(&self, episode: &Episode<'_>) -> Vec<Link> {
        let period = self.settings.monitor_period;
        let until = episode.back.map_or(Time::MAX, |back| back + period * 2 + SLACK);
        let facts =
            episode.timeline.facts.iter().chain(self.history.general.all(What::ControllerStarted));
        let is_inside = |fact: &&Fact| match fact.what {
            What::Untainted => (episode.from..=until).contains(&fact.time()),
            What::Ready => Some(fact.time()) == episode.back,
            _ => episode.covers(fact.time()),
        };
        let link = |fact: &Fact| {
            let short = || Taint::short_key(fact.detail.split('=').next().unwrap_or_default());
            Some(match fact.what {
                What::LastHeartbeat => Link::of(Happening::LastHeartbeat, fact, "last heartbeat"),
                What::Unknown if fact.or_earlier => {
                    let detail = format!("not Ready; nothing shows since when. {}", fact.detail);
                    Link::of(Happening::Verdict, fact, detail.trim_end_matches([' ', '.']))
                }
                What::Unknown => self.detection(episode, Some(fact)),
                What::NotReady => {
                    let complaint = Some(&fact.detail).filter(|message| !message.is_empty());
                    let complaint =
                        complaint.map(|message| format!(": {message}")).unwrap_or_default();
                    Link::of(Happening::Verdict, fact, format!("reports Ready=False{complaint}"))
                }
                What::Cordoned => Link::of(Happening::Cordon, fact, "cordoned"),
                What::Tainted => {
                    let link = Link::of(Happening::Taint, fact, format!("tainted {}", short()));
                    match episode.fault_taints().find(|period| {
                        period.from == fact.time() && *period.taint.key == fact.detail
                    }) {
                        Some(taint_period) => self.taint(episode, taint_period, link),
                        None => link,
                    }
                }
                What::Untainted => {
                    Link::of(Happening::Untaint, fact, format!("{} taint removed", short()))
                }
                What::ControllerStarted => {
                    Link::of(Happening::ControllerRestart, fact, "the controller restarts")
                }
                What::Gone => Link::of(Happening::NodeDeleted, fact, "Node deleted"),
                What::Ready => Link::of(Happening::NodeReady, fact, "Ready again"),
                _ => return None,
            })
        };
        let mut facts: Vec<&Fact> = facts.filter(is_inside).collect();
        facts.sort_by_key(|fact| (Stamp::whole(fact.time()), fact.what));
        let mut links: Vec<Link> = facts.into_iter().filter_map(link).collect();
        links.extend(self.unseen(episode));
        let likely =
            |link: &Link| link.predicted.filter(|_| link.or_earlier).map(|window| window.0);
        links.sort_by_key(|link| likely(link).or(link.at).unwrap_or(Stamp(Time::MAX)));
        links
    }

    /// The steps that left no date, or never came.
    fn unseen(&self, episode: &Episode<'_>) -> Option<Link> {
        let Some((fault, detection)) = episode.detection else {
            return episode
                .timeline
                .first(What::Gone)
                .is_none()
                .then(|| self.detection(episode, None));
        };
        let inferred = |at, detail: &str| {
            Link::of(Happening::Taint, &Fact::new(at, What::Tainted, Source::Inferred), detail)
        };
        let joined = Window::after(detection.time(), self.delays.queueing(fault));
        if let Some(taint_period) = episode
            .fault_taints()
            .next()
            .filter(|period| episode.has_implied_taint && **period == episode.taint_periods[0])
        {
            let detail =
                format!("tainted {}, later swapped", Taint::short_key(&taint_period.taint.key));
            return Some(Link { predicted: Some(joined), ..inferred(taint_period.from, &detail) });
        }
        if let Some(sign) = episode.taint_sign.filter(|_| episode.lost_first_taint()) {
            let link = inferred(sign, "tainted; the taint is gone, so its time is unknown");
            return Some(Link { or_earlier: true, predicted: Some(joined), ..link });
        }
        let end = episode.back.or(episode.timeline.time(What::Gone)).unwrap_or(self.end);
        let was_seen = self.history.views.iter().any(|view| view.0 <= end && view.1 >= joined.0.0);
        let was_seen =
            was_seen && !detection.or_earlier || episode.back.is_none() && end == self.end;
        if episode.fault_taints().next().is_some() || !was_seen {
            return None;
        }
        Some(match self.pace(episode, end - Span(1)) {
            Some((Pace::AllZonesDown, _)) => {
                Link::missing(Happening::Taint, "not tainted: every zone was down")
            }
            Some((pace, ZoneHealth { nodes, not_ready }))
                if interval(self.settings, pace).is_none() =>
            {
                Link::missing(
                    Happening::Taint,
                    format!(
                        "not tainted: eviction was halted in its zone, with {not_ready} of \
                         {nodes} down"
                    ),
                )
            }
            _ => match self.turn(episode, joined, end) {
                Some(turn) if end > turn.1.0 + self.allowed_lag_at(end) => {
                    let link = Link {
                        predicted: Some(turn),
                        ..Link::missing(Happening::Taint, "not tainted")
                    };
                    link.with_gap("its zone's queue did not move: the controller was stalled")
                }
                _ => {
                    Link::missing(Happening::Taint, "not tainted: it was still in its zone's queue")
                }
            },
        })
    }

    fn detection(&self, episode: &Episode<'_>, fact: Option<&Fact>) -> Link {
        let at = fact.map_or(self.end, Fact::time);
        let link = match fact {
            Some(fact) => Link::of(Happening::Verdict, fact, "marked Unknown"),
            None => Link::missing(Happening::Verdict, "not marked Unknown"),
        };
        let heartbeats = episode.timeline.all(What::LastHeartbeat).map(Fact::time);
        let Some(heard) = heartbeats.filter(|time| (episode.from..=at).contains(time)).max() else {
            return link;
        };
        let restart = self.restarts.iter().copied().filter(|time| (heard..at).contains(time)).max();
        let predicted = Window::after(heard, self.delays.detection);
        let link = link.against(predicted, |is_late| match restart {
            Some(at) if is_late => {
                format!(
                    "the controller restarted at {}, and the grace period started over",
                    Stamp(at)
                )
            }
            _ if is_late && at - predicted.1.0 <= self.allowed_lag_at(at) => {
                "the controller was busy".to_owned()
            }
            _ if is_late => format!("the controller was stalled, or {CHECK_FLAGS}"),
            _ => format!("the node's clock was fast, or {CHECK_FLAGS}"),
        });
        match fact.is_none() && at > predicted.1.0 + self.allowed_lag_at(at) {
            true => link.with_gap("it never happened: the controller was stalled"),
            false => link,
        }
    }

    fn taint(&self, episode: &Episode<'_>, taint_period: &TaintPeriod, link: Link) -> Link {
        let before = episode
            .timeline
            .failures()
            .filter(|(_, fact)| fact.time() <= taint_period.from + SLACK);
        let Some((fault, failure)) = before.max_by_key(|(_, fact)| fact.at) else { return link };
        let joined = Window::after(failure.time(), self.delays.queueing(fault));
        if swapped_from(taint_period, &episode.taint_periods).is_some() {
            let link =
                Link { detail: format!("{}, replacing the previous taint", link.detail), ..link };
            return link.against(joined, |_| CHECK_FLAGS.to_owned());
        }
        let since = self
            .restarts
            .iter()
            .filter(|at| (failure.time()..=taint_period.from + SLACK).contains(at));
        if let Some(restart) = since.max().filter(|_| self.settings.rules == Rules::Upstream) {
            let cause = format!(
                "the controller restarted at {}, and removed any earlier taint",
                Stamp(*restart)
            );
            return link.against(joined, |_| cause);
        }
        let is_halted = |at| {
            self.pace(episode, at).is_some_and(|pace| interval(self.settings, pace.0).is_none())
        };
        match self.turn(episode, joined, taint_period.from) {
            Some(turn) => {
                let slipped = if is_halted(taint_period.from + SLACK) {
                    ", just before eviction halted in its zone"
                } else {
                    ""
                };
                let link = Link { detail: format!("{}{slipped}", link.detail), ..link };
                link.against(turn, |is_late| match is_late {
                    true => format!(
                        "it was queued behind nodes whose taints are not in the evidence, or \
                         {CHECK_FLAGS}"
                    ),
                    false => CHECK_FLAGS.to_owned(),
                })
            }
            None if episode.timeline.profile.zone.is_none() => link,
            None => link
                .with_gap(format!("eviction should have been halted in its zone: {CHECK_FLAGS}")),
        }
    }

    /// When it could be tainted, given what its zone did before `time`. `None` at rate 0.
    fn turn(&self, episode: &Episode<'_>, joined: Window, time: Time) -> Option<Window> {
        // A lower eviction rate applies only once a pass has ended.
        let earlier = time - self.settings.monitor_period - self.allowed_lag_at(time);
        let pace = self.pace(episode, time)?.0;
        let gap = interval(self.settings, pace)
            .or(interval(self.settings, self.pace(episode, earlier)?.0))?;
        let (zone, node) =
            (self.zones.get(episode.timeline.profile.zone.as_deref()?)?, episode.name());
        let previous = zone.taints.last_by(time - Span(1), node);
        // A change of pace starts a new bucket, which may be empty.
        let slowed = zone.detections.last_by(time, node).filter(|_| pace == Pace::Slowed);
        let emptied = zone.returns.last_by(time, node).max(slowed);
        let soonest = previous
            .zip(interval(self.settings, Pace::Normal))
            .map(|(at, least)| at + least.min(gap));
        let latest = previous.max(emptied).map(|at| at + gap + self.settings.monitor_period);
        Some(Window::new(
            soonest.map_or(joined.0.0, |at| at.max(joined.0.0)),
            latest.map_or(joined.1.0, |at| at.max(joined.1.0)),
        ))
    }

    fn pace(&self, episode: &Episode<'_>, time: Time) -> Option<(Pace, ZoneHealth)> {
        self.zones.pace_at(episode.timeline.profile.zone.as_deref()?, time, self.settings)
    }
}
