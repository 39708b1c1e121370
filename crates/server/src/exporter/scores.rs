//! Counts the events of real losses that came inside and outside their forecast windows.

use std::collections::BTreeMap;

use nodeloss_forecast::Kind;
use nodeloss_incident::fit::{Fit, Subject};
use nodeloss_incident::postmortem::forecast_scores;
use nodeloss_incident::{History, SCORED, Stamp};
use nodeloss_model::Settings;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

/// A forecast, an event, and whether it came inside its window.
type Key = (Stamp, Subject, bool);

pub(super) struct Scores {
    events: Family<[(&'static str, String); 2], Counter>,
    /// `None` before the first count, which finds only what an earlier process has counted.
    counted: Option<BTreeMap<Key, u64>>,
}

impl Scores {
    pub fn new(registry: &mut Registry) -> Self {
        let scores = Self { events: Family::default(), counted: None };
        // So that `increase` sees the first loss.
        for kind in SCORED {
            [true, false].into_iter().for_each(|is_inside| scores.add(kind, is_inside, 0));
        }
        let help =
            "Events of real losses, by whether they came inside the window that was forecast";
        registry.register("nodeloss_forecast_events", help, scores.events.clone());
        scores
    }

    pub fn count(&mut self, history: &History, settings: &Settings) {
        let mut all: BTreeMap<Key, u64> = BTreeMap::new();
        for score in forecast_scores(history, settings) {
            for step in score.steps {
                *all.entry((score.from, step.subject, step.result == Fit::Inside)).or_default() +=
                    1;
            }
        }
        if let Some(counted) = self.counted.take() {
            for (key @ (_, subject, is_inside), events) in &all {
                let before = counted.get(key).copied().unwrap_or(0);
                self.add(subject.kind, *is_inside, events.saturating_sub(before));
            }
            // A step can drop out and come again, for as long as its loss is followed.
            for (key, events) in counted.into_iter().filter(|_| history.has_forecast()) {
                all.entry(key).and_modify(|now| *now = events.max(*now)).or_insert(events);
            }
        }
        self.counted = Some(all);
    }

    fn add(&self, kind: Kind, is_inside: bool, events: u64) {
        let kind = serde_json::to_value(kind).unwrap_or_default();
        let (kind, result) =
            (kind.as_str().unwrap_or_default(), if is_inside { "inside" } else { "outside" });
        self.events
            .get_or_create(&[("kind", kind.to_owned()), ("result", result.to_owned())])
            .inc_by(events);
    }
}
