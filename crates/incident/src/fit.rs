//! Compares the events that happened with the windows that were forecast.

use std::collections::BTreeMap;

use nodeloss_forecast::Kind;
use serde::Serialize;

/// Something that happened, or should have.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Step {
    #[serde(flatten)]
    pub subject: Subject,
    /// Null if it did not happen.
    pub at: Option<f64>,
    /// Null if it was not forecast.
    pub forecast: Option<Window>,
    pub result: Fit,
}

/// An event, under the forecast's names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Subject {
    pub kind: Kind,
    /// A node, a pod, or for a replacement its workload.
    pub object: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Window {
    pub earliest: i64,
    pub latest: i64,
    pub certain: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    Inside,
    Early,
    Late,
    Unforecast,
    /// The forecast was certain of it, and its window passed without it.
    Missing,
}

/// A replacement waits in turn for its owner, the scheduler, its volumes and its kubelet.
pub fn slack_for(kind: Kind, slack: f64) -> f64 {
    if kind == Kind::ReplacementReady { slack * 2.0 } else { slack }
}

impl Window {
    /// Seconds before it, which are negative, or after it.
    fn distance(self, at: f64) -> f64 {
        at - at.clamp(self.earliest as f64, self.latest as f64)
    }
}

/// A step for each event, and one for each certain window that ended before `until` with none.
pub fn compare(
    windows: &[(Subject, Window)],
    events: &[(Subject, f64)],
    until: f64,
    slack: f64,
) -> Vec<Step> {
    let mut all: BTreeMap<&Subject, (Vec<Window>, Vec<f64>)> = BTreeMap::new();
    windows.iter().for_each(|(subject, window)| all.entry(subject).or_default().0.push(*window));
    events.iter().for_each(|(subject, at)| all.entry(subject).or_default().1.push(*at));
    // A pod that is deleted as soon as its node is marked Unknown may be marked unready a pass
    // late.
    let was_raced = |subject: &Subject, marks: &[f64]| {
        let evicted = all.get(&Subject { kind: Kind::PodEvicted, ..subject.clone() });
        let times = evicted.and_then(|(_, times)| times.first()).zip(marks.first());
        subject.kind == Kind::PodNotReady
            && times.is_some_and(|(gone, marked)| *gone < marked + slack)
    };
    let mut steps = Vec::new();
    for (subject, (windows, times)) in &all {
        let fitted = fits(windows, times, until, slack_for(subject.kind, slack));
        let counts = |(.., fit): &(_, _, Fit)| *fit == Fit::Inside || !was_raced(subject, times);
        let step =
            |(at, forecast, result)| Step { subject: (*subject).clone(), at, forecast, result };
        steps.extend(fitted.into_iter().filter(counts).map(step));
    }
    let when =
        |step: &Step| step.at.or(step.forecast.map(|window| window.latest as f64)).unwrap_or(0.0);
    steps.sort_by(|a, b| when(a).total_cmp(&when(b)));
    steps
}

fn fits(
    windows: &[Window],
    times: &[f64],
    until: f64,
    slack: f64,
) -> Vec<(Option<f64>, Option<Window>, Fit)> {
    let covers = |window: &Window, at: f64| window.distance(at).abs() <= slack;
    let mut unmet: Vec<Window> = windows
        .iter()
        .copied()
        .filter(|window| !times.iter().any(|at| covers(window, *at)))
        .collect();
    let mut fits = Vec::new();
    for &at in times {
        let covering =
            windows.iter().filter(|window| covers(window, at)).max_by_key(|window| window.certain);
        let off = |place: &usize| unmet[*place].distance(at).abs();
        let nearest = (0..unmet.len()).min_by(|a, b| off(a).total_cmp(&off(b)));
        fits.push(match (covering, nearest) {
            (Some(window), _) => (Some(at), Some(*window), Fit::Inside),
            (None, Some(place)) => {
                let window = unmet.remove(place);
                let fit = if window.distance(at) < 0.0 { Fit::Early } else { Fit::Late };
                (Some(at), Some(window), fit)
            }
            (None, None) => (Some(at), None, Fit::Unforecast),
        });
    }
    let missed =
        unmet.into_iter().filter(|window| window.certain && window.latest as f64 + slack < until);
    fits.extend(missed.map(|window| (None, Some(window), Fit::Missing)));
    fits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(kind: Kind) -> Subject {
        Subject { kind, object: "prod/web-0".to_owned(), taint: None }
    }

    #[test]
    fn each_way_to_miss_a_window_has_its_name() {
        let results = |certain, times: &[f64], until| -> Vec<Fit> {
            let windows = [(subject(Kind::PodGone), Window { earliest: 50, latest: 55, certain })];
            let events: Vec<_> = times.iter().map(|at| (subject(Kind::PodGone), *at)).collect();
            compare(&windows, &events, until, 1.0).iter().map(|step| step.result).collect()
        };
        assert_eq!(results(true, &[49.0, 56.0], 99.0), [Fit::Inside; 2]);
        assert_eq!(results(true, &[48.9], 99.0), [Fit::Early]);
        assert_eq!(results(false, &[56.1], 99.0), [Fit::Late]);
        assert_eq!(results(true, &[52.0, 70.0], 99.0), [Fit::Inside, Fit::Unforecast]);
        assert_eq!(results(true, &[], 56.1), [Fit::Missing]);
        assert_eq!((results(true, &[], 56.0), results(false, &[], 99.0)), (vec![], vec![]));
    }

    #[test]
    fn a_pod_that_is_already_deleted_may_be_marked_at_any_time() {
        let unforecast = |evicted| {
            let events = [(subject(Kind::PodEvicted), evicted), (subject(Kind::PodNotReady), 55.0)];
            compare(&[], &events, 99.0, 1.0).len()
        };
        assert_eq!((unforecast(50.0), unforecast(60.0)), (1, 2));
    }
}
