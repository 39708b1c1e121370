//! What happened, beside what the rules predict, and where the time went.

mod bounds;
mod downtime;
mod episodes;
mod node_chain;
mod notes;
mod outages;
mod periods;
mod phases;
mod pod_chain;
mod report;
mod savings;
mod scores;
mod zones;

use std::collections::BTreeMap;

use nodeloss_model::{Settings, Span, Time};

use crate::history::{Fact, Replaced};
use crate::rules::Delays;
use crate::{History, Stamp, Window, about};
use downtime::Downtime;
use episodes::Episode;
pub use report::*;
use zones::Zones;

/// The API keeps whole seconds, and a watch sees a change a moment late.
const SLACK: Span = Span::secs(2);

/// What every chain is made from.
struct Review<'a> {
    history: &'a History,
    settings: &'a Settings,
    delays: Delays,
    restarts: Vec<Time>,
    /// The last moment that the evidence covers.
    end: Time,
    /// Each failure of a node, in order.
    episodes: Vec<Episode<'a>>,
    zones: Zones<'a>,
}

/// `since` leaves out what was over before then.
pub fn postmortem(
    history: &History,
    settings: &Settings,
    namespace: Option<&str>,
    since: Time,
) -> Postmortem {
    let review = Review::new(history, settings);
    let mut all = review.outages();
    all.retain(|outage| review.recovery(outage).0 >= since);
    let forecasts = review.scores(&Vec::from_iter(&all));
    all.retain(|outage| namespace.is_none_or(|wanted| outage.timeline.profile.is_in(wanted)));
    let (in_place, outages): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|outage| outage.timeline.profile.replaced == Replaced::InPlace);
    let downtime = Downtime::new(&review, in_place.iter().chain(&outages));
    let mut pods = review.pod_chains(&outages);
    let savings = savings::savings(&review, &outages, &pods);
    pods.sort_by(|a, b| (b.seconds, &a.name).cmp(&(a.seconds, &b.name)));
    let episodes: Vec<_> =
        review.episodes.iter().filter(|episode| episode.lasts_to(since)).collect();
    let is_shown = |score: &ForecastScore| {
        episodes
            .iter()
            .any(|it| it.covers(score.from.0) && score.nodes.contains(&it.timeline.profile.name))
    };
    let (missing_events, gaps) = (review.missing_events(&episodes), review.gaps(since));
    let notes = missing_events.iter().chain(&history.notes).cloned();
    Postmortem {
        schema: "nodeloss.postmortem/1",
        until: Stamp::whole(review.end),
        zones: history.setup.zones.clone(),
        services: downtime.services(),
        workloads: downtime.workloads(),
        nodes: review.node_chains(&episodes),
        time: totals(&pods),
        pods,
        savings,
        forecasts: forecasts.into_iter().filter(is_shown).collect(),
        notes: notes.chain(notes::of_gaps(&gaps)).chain(review.lost_dates(&episodes)).collect(),
        gaps,
        lacks_events: missing_events.is_some(),
        basis: format!(
            "Predictions: Kubernetes {}, grace {}, {} rules.",
            settings.version, settings.grace, settings.rules
        ),
    }
}

/// Only how each loss went against its forecast, which takes no time while there is none.
pub fn forecast_scores(history: &History, settings: &Settings) -> Vec<ForecastScore> {
    if !history.has_forecast() {
        return Vec::new();
    }
    let review = Review::new(history, settings);
    review.scores(&Vec::from_iter(&review.outages()))
}

impl<'a> Review<'a> {
    fn new(history: &'a History, settings: &'a Settings) -> Self {
        let delays = Delays::new(settings);
        let episodes = episodes::episodes(history, settings, &delays);
        Self {
            history,
            settings,
            restarts: history.restarts(),
            end: history.last_look().unwrap_or_default(),
            zones: Zones::new(history, &episodes),
            episodes,
            delays,
        }
    }
}

fn totals(pods: &[PodChain]) -> BTreeMap<Phase, Spent> {
    let spent = |phase: &Phase| {
        let each = || pods.iter().map(|pod| pod.phases.get(phase).copied().unwrap_or(0));
        (*phase, Spent { pod_seconds: each().sum(), longest: each().max().unwrap_or(0) })
    };
    Phase::ALL.iter().map(spent).collect()
}

impl Link {
    fn of(step: Happening, fact: &Fact, detail: impl Into<String>) -> Self {
        let (at, source) = (Some(Stamp::whole(fact.time())), Some(fact.source));
        Self { at, or_earlier: fact.or_earlier, source, ..Self::missing(step, detail) }
    }

    /// A step that did not happen.
    fn missing(step: Happening, detail: impl Into<String>) -> Self {
        let (at, or_earlier, source, predicted, gap) = Default::default();
        Self { step, at, or_earlier, detail: detail.into(), source, predicted, gap }
    }

    /// Sets the prediction, and names any gap. `cause` is asked with whether it came late.
    fn against(mut self, predicted: Window, cause: impl FnOnce(bool) -> String) -> Self {
        let (Window(Stamp(earliest), Stamp(latest)), at) = (predicted, self.at.map(|at| at.0));
        self.predicted = Some(predicted);
        self.gap = match at {
            Some(at) if at < earliest - SLACK => {
                Some(format!("{} early: {}", about(earliest - at), cause(false)))
            }
            Some(at) if at > latest + SLACK && !self.or_earlier => {
                Some(format!("{} late: {}", about(at - latest), cause(true)))
            }
            _ => None,
        };
        self
    }

    fn with_gap(self, gap: impl Into<String>) -> Self {
        Self { gap: Some(gap.into()), ..self }
    }
}
