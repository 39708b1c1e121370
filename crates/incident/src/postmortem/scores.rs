//! Holds each loss against the forecast that was made as it began.

use std::collections::BTreeSet;

use nodeloss_engine::Fault;
use nodeloss_forecast::Kind;
use nodeloss_model::{Span, Time};

use super::bounds::ROUNDING;
use super::episodes::Episode;
use super::outages::Outage;
use super::{Cause, ForecastScore, Review, SLACK, Suspect};
use crate::fit::{Fit, Step, Subject, Window, compare};
use crate::history::{DECIDING, Expectation, Fact, Replaced, What};
use crate::{Stamp, about};

impl Review<'_> {
    /// In order.
    pub(super) fn scores(&self, outages: &[&Outage<'_>]) -> Vec<ForecastScore> {
        let facts = self.history.nodes.values().flat_map(|node| node.all(What::Forecast));
        let mut forecasts: Vec<_> =
            facts.filter_map(|it| Some((it.time(), it.forecast.as_deref()?))).collect();
        forecasts.sort_by_key(|(zero, forecast)| (*zero, std::cmp::Reverse(forecast.nodes.len())));
        // Two recorders may each have forecast one failure, gathered with different others.
        let mut scored = BTreeSet::new();
        let score = |(zero, forecast): (Time, &Expectation)| {
            let is_named = |episode: &&Episode<'_>| {
                forecast.nodes.binary_search(&episode.timeline.profile.name).is_ok()
                    && episode.detection.is_some()
                    && episode.from <= zero + self.settings.grace
                    && episode.back.is_none_or(|back| back >= zero)
            };
            let episodes: Vec<_> = self.episodes.iter().filter(is_named).collect();
            let new = episodes.iter().filter(|it| scored.insert((it.name(), it.from))).count();
            (new > 0 && new == episodes.len())
                .then(|| self.score(zero, forecast, &episodes, outages))
        };
        forecasts.into_iter().filter_map(score).collect()
    }

    fn score(
        &self,
        zero: Time,
        forecast: &Expectation,
        episodes: &[&Episode<'_>],
        outages: &[&Outage<'_>],
    ) -> ForecastScore {
        let own: BTreeSet<_> = episodes.iter().map(|it| (it.name(), it.from)).collect();
        let is_own = |episode: &Episode<'_>| own.contains(&(episode.name(), episode.from));
        let outages: Vec<_> =
            outages.iter().copied().filter(|it| it.episode.is_some_and(is_own)).collect();
        let subject = |kind, object: &str| Subject { kind, object: object.to_owned(), taint: None };
        let mut happened = Vec::new();
        for episode in episodes {
            let marked =
                episode.timeline.all(What::Unknown).map(Fact::time).find(|at| episode.covers(*at));
            happened.extend(marked.map(|at| (subject(Kind::NodeUnknown, episode.name()), at)));
            happened.extend(
                episode
                    .fault_taints()
                    .map(|it| (subject(Kind::NodeTainted, episode.name()), it.from)),
            );
        }
        let mut known = BTreeSet::new();
        for outage in &outages {
            let pod = &outage.timeline.profile;
            let dated = |fact: Option<&Fact>| fact.filter(|it| !it.or_earlier).map(Fact::time);
            let is_judged =
                !forecast.unjudged.contains(&pod.workload) && pod.replaced != Replaced::InPlace;
            let times = [
                (Kind::PodNotReady, &pod.name, dated(outage.fact(What::NotReady)), true),
                (Kind::PodEvicted, &pod.name, outage.ended(), true),
                (Kind::ReplacementReady, &pod.workload, dated(outage.next(What::Ready)), is_judged),
            ];
            for (kind, object, at, _) in times.into_iter().filter(|time| time.3) {
                known.insert(subject(kind, object));
                happened.extend(at.map(|at| (subject(kind, object), at)));
            }
        }
        known.extend(episodes.iter().flat_map(|episode| {
            [Kind::NodeUnknown, Kind::NodeTainted].map(|kind| subject(kind, episode.name()))
        }));
        let windows = forecast.events.iter().map(|event| {
            let (earliest, latest, certain) =
                (event.earliest, event.latest.max(event.earliest), event.certain);
            (subject(event.kind, &event.object), Window { earliest, latest, certain })
        });
        let windows: Vec<_> = windows.filter(|(subject, _)| known.contains(subject)).collect();

        let others = self.episodes.iter().filter(|episode| !is_own(episode));
        let upset = self.upset(zero, forecast, episodes, others, &outages);
        let until = upset.as_ref().map_or(self.end, |(at, _)| *at);
        let seconds = |at: Time| (at - zero).as_secs_f64();
        // What upsets a forecast may be dated a moment after its first effects.
        let is_scored = |at: Time| upset.is_none() || at < until - SLACK;
        let happened = happened.into_iter().filter(|(_, at)| is_scored(*at));
        let happened: Vec<_> = happened.map(|(subject, at)| (subject, seconds(at))).collect();
        let steps = compare(&windows, &happened, seconds(until - SLACK), SLACK.as_secs_f64());
        let inside = steps.iter().filter(|step| step.result == Fit::Inside).count();
        ForecastScore {
            nodes: forecast.nodes.clone(),
            from: Stamp(zero),
            until: Stamp::whole(until),
            ended_by: upset.map(|(_, why)| why),
            inside,
            outside: steps.len() - inside,
            suspect: self.suspect(forecast, &steps),
            steps,
        }
    }

    /// The first thing that the forecast was not told of, after which it no longer applies.
    fn upset<'e>(
        &self,
        zero: Time,
        forecast: &Expectation,
        episodes: &[&Episode<'_>],
        others: impl Iterator<Item = &'e Episode<'e>>,
        outages: &[&Outage<'_>],
    ) -> Option<(Time, String)> {
        let mut all: Vec<(Time, String)> = Vec::new();
        for episode in episodes {
            let (node, timeline) = (episode.name(), episode.timeline);
            let heard = timeline.all(What::Heard).map(Fact::time).chain(episode.back);
            all.extend(heard.map(|at| (at, format!("{node} came back"))));
            all.extend(
                timeline.all(What::Gone).map(|it| (it.time(), format!("{node} was deleted"))),
            );
            let by_others =
                episode.taint_periods.iter().filter(|it| Fault::from_key(&it.taint.key).is_none());
            all.extend(
                by_others.map(|it| (it.from, format!("{node} was tainted {}", it.taint.key))),
            );
            if let Some((Fault::NotReady, _)) = episode.detection {
                let silent = timeline.all(What::LastHeartbeat);
                all.extend(silent.map(|it| (it.time(), format!("{node} fell silent too"))));
            }
        }
        let zones: BTreeSet<_> = episodes.iter().map(|it| &it.timeline.profile.zone).collect();
        for other in others.filter(|it| zones.contains(&it.timeline.profile.zone)) {
            let marked = other.detection.map(|(_, fact)| fact.time());
            all.extend(marked.map(|at| (at, format!("{} failed too", other.name()))));
        }
        for outage in outages {
            let name = &outage.timeline.profile.name;
            let by_others = outage.end.filter(|_| outage.cause != Some(Cause::TaintEviction));
            all.extend(
                by_others.map(|it| (it.time(), format!("{name} was deleted by other means"))),
            );
            let edit = outage.fact(What::TolerationsEdited);
            all.extend(
                edit.map(|it| (it.time(), format!("the tolerations of {name} were edited"))),
            );
        }
        all.extend(self.restarts.iter().map(|at| (*at, "the controller restarted".to_owned())));
        let gaps = self.history.views.iter().map(|view| view.1).filter(|at| *at < self.end);
        all.extend(gaps.map(|at| (at, "the recording has a gap".to_owned())));
        // Long after its last window, a forecast has nothing left to be wrong about.
        let last = forecast.events.iter().map(|event| event.latest).max().unwrap_or(0);
        let horizon = zero + Span::secs(last) + Span::secs(3600);
        all.extend(
            (horizon < self.end)
                .then(|| (horizon, "an hour had passed since its last window".to_owned())),
        );
        all.into_iter().filter(|(at, _)| *at > zero).min()
    }

    /// One wrong setting moves every later event, so only the first kind that misses is blamed.
    fn suspect(&self, forecast: &Expectation, steps: &[Step]) -> Option<Suspect> {
        let (step, kind, name) = DECIDING.into_iter().find_map(|(kind, name)| {
            let misses = |it: &&Step| it.subject.kind == kind && it.result != Fit::Inside;
            Some((steps.iter().find(misses)?, kind, name))
        })?;
        let (at, window) = step.at.zip(step.forecast)?;
        let (is_late, object) = (step.result == Fit::Late, &step.subject.object);
        let off = if is_late { at - window.latest as f64 } else { window.earliest as f64 - at };
        let off = format!(
            "{} {}",
            about(Span::from_secs_f64(off)),
            if is_late { "late" } else { "early" }
        );
        let used = forecast.settings.get(name);
        let stood = match used {
            None => format!("The forecast had no --{name}"),
            Some(used) if used.assumed => format!("The forecast assumed --{name}={}", used.value),
            Some(used) => format!("The forecast was given, or observed, --{name}={}", used.value),
        };
        let text = match kind {
            Kind::NodeUnknown => {
                let (most, period) = (Span::from_secs_f64(at), self.settings.monitor_period);
                let (least, most) = (about(most - period), about(most + ROUNDING));
                format!(
                    "{object} was marked Unknown {off}. {stood}, and this loss suggests {least} to {most}."
                )
            }
            Kind::NodeTainted => format!("{object} was tainted {off}. {stood}."),
            Kind::PodEvicted if is_late => format!("{object} was deleted {off}. {stood}."),
            Kind::ReplacementReady => format!(
                "A replacement for {object} was Ready {off}. {stood}{}.",
                if used.is_some() { "" } else { ", and went by the workload's other pods" }
            ),
            _ => return None,
        };
        Some(Suspect { setting: name, assumed: used.is_none_or(|used| used.assumed), text })
    }
}
