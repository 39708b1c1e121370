//! What happened, beside what the rules predict, and where the time went.

mod episodes;
mod node_chain;
mod outages;
mod phases;
mod pod_chain;
mod report;
mod savings;
mod zones;

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_engine::Fault;
use nodeloss_model::{Settings, Span, Time, listed};

use crate::history::{Fact, What};
use crate::rules::Delays;
use crate::{History, Stamp, Window, about};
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

pub fn postmortem(history: &History, settings: &Settings, namespace: Option<&str>) -> Postmortem {
    let delays = Delays::new(settings);
    let episodes = episodes::episodes(history, settings, &delays);
    let review = Review {
        history,
        settings,
        restarts: history.restarts(),
        end: history.span.map_or(Time::ZERO, |(_, last)| last),
        zones: Zones::new(history, &episodes),
        episodes,
        delays,
    };
    let mut outages = review.outages();
    outages.retain(|outage| namespace.is_none_or(|wanted| outage.timeline.profile.is_in(wanted)));
    let mut pods = review.pod_chains(&outages);
    let savings = savings::savings(&review, &outages, &pods);
    pods.sort_by(|a, b| (b.seconds, &a.name).cmp(&(a.seconds, &b.name)));
    let mut notes = history.notes.clone();
    notes.extend(history.general.all(What::Blind).map(|blind| {
        let back =
            history.general.all(What::Sighted).map(Fact::time).find(|at| *at >= blind.time());
        let length =
            back.map_or("to the end".to_owned(), |at| format!("for {}", about(at - blind.time())));
        format!(
            "The watch had no view of the cluster from {} {length}: {}.",
            blind.at, blind.detail
        )
    }));
    notes.extend(review.lost_dates());
    Postmortem {
        schema: "nodeloss.postmortem/1",
        until: Stamp::whole(review.end),
        zones: history.setup.zones.clone(),
        nodes: review.node_chains(),
        time: totals(&pods),
        pods,
        savings,
        notes,
        basis: format!(
            "Predictions: Kubernetes {}, grace {}, {} rules.",
            settings.version, settings.grace, settings.rules
        ),
    }
}

impl Review<'_> {
    /// What the totals lack, since a node's return or deletion wiped it out.
    fn lost_dates(&self) -> impl Iterator<Item = String> {
        let nodes = |lacks: &dyn Fn(&Episode<'_>) -> bool| {
            let names: BTreeSet<_> =
                self.episodes.iter().filter(|episode| lacks(episode)).map(Episode::name).collect();
            (!names.is_empty()).then(|| listed(names, 3))
        };
        let unheard = nodes(
            &|episode| matches!(episode.detection, Some((Fault::Unreachable, at)) if at.time() == episode.from),
        );
        let (least, most) = self.delays.detection;
        let notes = [
            unheard.map(|nodes| {
                format!(
                    "The last heartbeat of {nodes} is unknown, so the totals leave out \
                     {least}-{most} of detection time."
                )
            }),
            nodes(&|episode| episode.lost_first_taint()).map(|nodes| {
                format!(
                    "The time of the first taint on {nodes} is unknown, so any wait in the queue \
                     may be counted as toleration."
                )
            }),
        ];
        notes.into_iter().flatten()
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
