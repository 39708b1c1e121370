//! A pod's chain, from its endpoints to its replacement.

use std::collections::BTreeMap;

use nodeloss_engine::Fault;
use nodeloss_forecast::deletion_lags;
use nodeloss_model::{BARE, Rules, Span, Time};

use super::bounds::{Harm, lasting};
use super::outages::Outage;
use super::periods::Periods;
use super::{Cause, Happening, Link, Outcome, PodChain, Review, SLACK};
use crate::history::{Fact, Replaced, SHUTDOWN, What};
use crate::rules::{CountdownInput, allowed_lag, deadline};
use crate::{Source, Stamp, Window};

impl Review<'_> {
    pub(super) fn pod_chains(&self, outages: &[Outage<'_>]) -> Vec<PodChain> {
        let deadlines: Vec<_> = outages.iter().map(|outage| self.deadline(outage)).collect();
        let mut batches: BTreeMap<Time, usize> = BTreeMap::new();
        deadlines.iter().flatten().for_each(|due| *batches.entry(*due).or_default() += 1);
        let batches: Vec<_> = batches.into_iter().collect();
        let lags = deletion_lags(self.settings, &batches);
        let lags: BTreeMap<_, _> = batches.iter().map(|(at, _)| *at).zip(lags).collect();
        let chain = |(outage, due): (&Outage<'_>, Option<Time>)| {
            let (profile, (outcome, until)) = (&outage.timeline.profile, self.outcome(outage));
            let phases = self.phases(outage, until);
            let mut steps = self.exit(outage, due.map(|at| Window::new(at, at + lags[&at])));
            steps.extend(self.replacement(outage, outcome, until));
            // The object may outlast its replacement's start.
            if let Some(gone) = steps.iter().position(|link| link.step == Happening::Gone) {
                let at = steps[gone].at;
                let earlier = steps[gone + 1..]
                    .iter()
                    .take_while(|link| link.at.is_some() && link.at < at)
                    .count();
                steps[gone..=gone + earlier].rotate_left(1);
            }
            PodChain {
                name: profile.name.clone(),
                workload: profile.workload.clone(),
                node: profile.node.clone(),
                cause: outage.cause,
                outcome,
                from: Stamp::whole(outage.from),
                out_for: lasting(Harm::BOTH.map(|harm| Periods::union([self.out(outage, harm)]))),
                seconds: phases.values().sum(),
                phases,
                steps,
            }
        };
        outages.iter().zip(deadlines).map(chain).collect()
    }

    /// The deadline of the countdown that was running as its outage turned.
    fn deadline(&self, outage: &Outage<'_>) -> Option<Time> {
        let (episode, tolerations) =
            (outage.episode?, outage.timeline.profile.toleration_history());
        let moment = outage.ended().or(episode.back).unwrap_or(self.end);
        let bound = outage.timeline.time(What::Bound).unwrap_or(Time::MIN);
        let dated: Vec<_> = episode
            .taint_periods
            .iter()
            .filter(|period| !period.is_undated || episode.has_implied_taint)
            .cloned()
            .collect();
        let input = CountdownInput {
            taint_periods: &dated,
            restarts: &self.restarts,
            bound,
            tolerations: &tolerations,
        };
        // A deletion is dated to the second, and a taint that a watch saw may be dated later.
        let after = outage.ended().and_then(|_| deadline(self.settings, input, moment + SLACK));
        let is_due = |countdown: &(Time, _)| countdown.0 <= moment + SLACK;
        let countdown = after.filter(is_due).or_else(|| deadline(self.settings, input, moment));
        countdown.map(|(at, _)| at).filter(|_| self.settings.controllers.taint_eviction())
    }

    /// From its turning unready to its object's going.
    fn exit(&self, outage: &Outage<'_>, due: Option<Window>) -> Vec<Link> {
        let seen = |what, step, detail: &dyn Fn(&Fact) -> String| {
            outage.fact(what).map(|fact| Link::of(step, fact, detail(fact)))
        };
        let left = seen(What::EndpointRemoved, Happening::Endpoints, &|fact| {
            format!("removed from Service {}", fact.detail)
        });
        let reason = |fact: &Fact| match (fact.source, fact.detail.as_str()) {
            (Source::Inferred, _) => "stopped on a cordoned node, so probably drained".to_owned(),
            (_, SHUTDOWN) => "DisruptionTarget: TerminationByKubelet, at shutdown".to_owned(),
            (_, reason) => format!("DisruptionTarget: {reason}"),
        };
        let gone = outage.timeline.first(What::Gone).filter(|_| outage.end.is_some()).map(|fact| {
            // A name is used again only once it is free.
            let reused = outage
                .next(What::Created)
                .filter(|_| outage.timeline.profile.replaced == Replaced::OnceGone);
            let by = reused.map_or(fact.at, |created| fact.at.min(created.at));
            Link::of(Happening::Gone, &Fact { at: by, ..fact.clone() }, "object removed")
        });
        let links = [
            self.marking(outage),
            left,
            seen(What::TolerationsEdited, Happening::TolerationEdit, &|_| {
                "tolerations edited".to_owned()
            }),
            seen(What::Disrupted, Happening::DisruptionTarget, &reason),
            self.deletion(outage, due),
            gone,
        ];
        links.into_iter().flatten().collect()
    }

    fn marking(&self, outage: &Outage<'_>) -> Option<Link> {
        let marked = outage
            .fact(What::NotReady)
            .map(|fact| Link::of(Happening::NotReady, fact, "marked not Ready"));
        let Some((fault, detection)) = outage.episode.and_then(|episode| episode.detection) else {
            return marked;
        };
        if fault == Fault::NotReady {
            let unmarked = || {
                Link::missing(
                    Happening::NotReady,
                    "left Ready, as on any node that reports NotReady",
                )
            };
            return marked.or_else(|| outage.timeline.first(What::Ready).map(|_| unmarked()));
        }
        let busy = self.allowed_lag_at(detection.time()) - allowed_lag(self.settings, 0);
        let predicted = Window::after(detection.time(), (Span::ZERO, busy));
        let is_before_end =
            |link: &Link| outage.ended().is_none_or(|ended| link.at <= Some(Stamp(ended)));
        Some(marked.filter(is_before_end)?.against(predicted, |is_late| match is_late {
            true => "the controller was slow to mark it".to_owned(),
            false => "it was unready before its node was marked Unknown".to_owned(),
        }))
    }

    fn deletion(&self, outage: &Outage<'_>, due: Option<Window>) -> Option<Link> {
        let was_edited = outage.fact(What::TolerationsEdited).is_some()
            && self.settings.rules == Rules::Upstream;
        let Some((end, cause)) = outage.end.zip(outage.cause) else {
            let moment = outage.episode?.back.unwrap_or(self.end);
            let link = |detail: &str| Link {
                predicted: due,
                ..Link::missing(Happening::Deletion, detail)
            };
            return Some(match due {
                Some(due) if moment > due.1.0 + allowed_lag(self.settings, 0) => {
                    link("not deleted").with_gap(match outage.fact(What::EvictionAttempted) {
                        Some(attempt) => {
                            format!("the controller tried at {}, and failed", attempt.at)
                        }
                        None => "it never happened: the controller was stalled".to_owned(),
                    })
                }
                Some(_) => link("not deleted: its toleration had not run out"),
                None if !self.settings.controllers.taint_eviction() => {
                    link("not deleted: taint eviction is off")
                }
                None if outage.episode?.fault_taints().next().is_some() => {
                    link("not deleted: it tolerates the taint for ever")
                }
                None if outage.episode?.is_undated() => link("not deleted"),
                None if outage.episode?.back.is_some() => {
                    link("not deleted: its node returned first")
                }
                None => link("not deleted: its node had no taint"),
            });
        };
        let action = match cause {
            Cause::TaintEviction if was_edited => {
                "deleted by taint eviction, by a timer that ignored the edit"
            }
            Cause::TaintEviction => "deleted by taint eviction",
            Cause::Drain => "evicted through the Eviction API, as by a drain",
            Cause::Preemption => "preempted by the scheduler",
            Cause::NodePressure => "evicted by its kubelet, under node pressure",
            Cause::NodeShutdown => "stopped by its kubelet, as the node shut down",
            Cause::NodeDeleted => "garbage-collected, because its Node was deleted",
            Cause::Unknown => "deleted; the evidence does not say by whom",
        };
        let replaced = outage.next(What::Created).filter(|_| end.or_earlier);
        let by = replaced.map_or(end.at, |created| created.at.min(end.at));
        let link = Link::of(Happening::Deletion, &Fact { at: by, ..end.clone() }, action);
        let is_fenced = outage
            .episode
            .is_some_and(|episode| episode.taint_periods.iter().any(|it| it.is_undated));
        Some(match due {
            None => link,
            Some(due) => link.against(due, |is_late| match (cause, is_late) {
                (Cause::TaintEviction, true) => {
                    "the controller was stalled, or a toleration was edited without a record"
                        .to_owned()
                }
                (Cause::TaintEviction, false) if is_fenced => {
                    "another taint, which has no timeAdded, came first".to_owned()
                }
                (Cause::TaintEviction, false) => {
                    "its countdown began earlier, or a toleration was edited without a record"
                        .to_owned()
                }
                (_, true) => "the taint should have deleted it earlier".to_owned(),
                (_, false) => "that came before its toleration ran out".to_owned(),
            }),
        })
    }

    /// From its replacement to its recovery.
    fn replacement(&self, outage: &Outage<'_>, outcome: Outcome, until: Time) -> Vec<Link> {
        let profile = &outage.timeline.profile;
        let Some(successor) = outage.successor else {
            let kind = profile.owner.as_deref().and_then(|owner| owner.split('/').next());
            let owner = kind.filter(|kind| *kind != BARE).unwrap_or("owner");
            let detail = match (outcome, profile.replaced) {
                (Outcome::Returned, _) => {
                    let ready = outage.timeline.all(What::Ready).find(|fact| fact.time() == until);
                    let with_node = Fact::new(until, What::Ready, Source::Node);
                    return vec![Link::of(
                        Happening::Recovery,
                        ready.unwrap_or(&with_node),
                        "back with its node",
                    )];
                }
                _ if outage.end.is_none() => return Vec::new(),
                (Outcome::Lost, _) if kind.is_none() => "not replaced: it has no owner",
                (Outcome::Lost, _) => &format!("not replaced: its {owner} makes no other"),
                (Outcome::Unknown, _) if outage.timeline.first(What::Superseded).is_some() => {
                    "any replacement is gone, as after a rollout, so nothing dates its recovery"
                }
                (Outcome::Unknown, _) => "no replacement is in the evidence",
                (_, Replaced::OnceGone) => {
                    &format!("not replaced: its {owner} waits until it is gone")
                }
                _ => "not replaced yet",
            };
            return vec![Link::missing(Happening::Replacement, detail)];
        };
        if let Some(ready) = outage.next(What::Ready).filter(|_| outage.is_overtaken) {
            let detail = format!(
                "{} is Ready, but an earlier replacement may have come and gone",
                successor.profile.name
            );
            return vec![Link { or_earlier: true, ..Link::of(Happening::Recovery, ready, detail) }];
        }
        let gone =
            outage.timeline.first(What::Gone).filter(|fact| !fact.or_earlier).map(Fact::time);
        let released = match profile.replaced {
            Replaced::AtOnce => outage.ended(),
            Replaced::OnceGone if successor.profile.name == profile.name => gone,
            _ => None,
        };
        let after = |link: Link, since: Option<Time>, span, cause: &str| match since {
            Some(since) => link.against(Window::after(since, span), |is_late| {
                if is_late { cause } else { "it was quicker than the workload's other pods" }
                    .to_owned()
            }),
            None => link,
        };
        let (created, bound) = (outage.next(What::Created), outage.next(What::Bound));
        let name = successor.profile.name.split_once('/').map_or("", |(_, name)| name);
        let node = successor.profile.node.as_deref().unwrap_or_default();
        let startup = profile.startup.map(|(least, most)| (Span::secs(least), Span::secs(most)));
        let slow = if profile.exclusive_volume {
            "it waited for its volume"
        } else {
            "it started more slowly than the workload's other pods"
        };
        let prompt = (Span::ZERO, SLACK);
        let links = [
            created.map(|fact| {
                after(
                    Link::of(Happening::Replacement, fact, format!("replaced by {name}")),
                    released,
                    prompt,
                    "its owner was slow to create it",
                )
            }),
            Some(match bound {
                Some(fact) => after(
                    Link::of(Happening::Scheduled, fact, format!("which is bound to {node}")),
                    created.map(Fact::time),
                    prompt,
                    "no node could take it",
                ),
                None => Link::missing(Happening::Scheduled, "which has no node yet"),
            }),
            bound.map(|bound| match outage.next(What::Ready) {
                Some(fact) if fact.or_earlier => Link::of(
                    Happening::Recovery,
                    fact,
                    "and is Ready; it may have been so before, and restarted",
                ),
                Some(fact) => after(
                    Link::of(Happening::Recovery, fact, "and is Ready"),
                    startup.map(|_| bound.time()),
                    startup.unwrap_or_default(),
                    slow,
                ),
                None => Link::missing(Happening::Recovery, "and is not Ready yet"),
            }),
        ];
        links.into_iter().flatten().collect()
    }
}
