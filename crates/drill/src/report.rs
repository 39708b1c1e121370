//! A drill. What is serialised here is the stable `nodeloss.drill/1`.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::{Lasting, Range};
pub use nodeloss_incident::fit::{Fit, Step, Subject, Window};
use nodeloss_incident::postmortem::Postmortem;
use nodeloss_triage::verify::Checklist;
use serde::Serialize;

/// A rehearsed loss. Times are seconds from the loss, as measured.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Drill {
    pub schema: &'static str,
    /// Whether it ran on a copy of the cluster.
    pub sandbox: bool,
    /// What the settings, the steps and the objectives were divided by.
    pub speed: u32,
    /// One for each controller that was tried.
    pub runs: Vec<Run>,
    /// Anything that could make the whole result wrong.
    pub warnings: Vec<String>,
    /// How the sandbox's copy differed from the cluster.
    pub notes: Vec<String>,
}

impl Drill {
    pub const SCHEMA: &str = "nodeloss.drill/1";
}

/// The loss under one controller.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Run {
    /// `upstream` or `nodeloss`.
    pub controller: String,
    pub ending: Ending,
    /// Why it did not run to its end, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    #[serde(flatten)]
    pub score: Score,
    pub probes: Vec<Probe>,
    pub postmortem: Postmortem,
    /// On a real cluster, the repair checklist for the node after `--start`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checklist: Option<Checklist>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Completed,
    /// The harm was worse than the forecast.
    Aborted,
    /// A signal ended it.
    Interrupted,
    /// The node could not be taken down, watched or restored.
    Failed,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Score {
    /// How long the loss was scored for.
    pub seconds: f64,
    /// How far outside its window a time may be, for the delays of the API and the watch. A
    /// recovery gets twice this.
    pub slack: f64,
    /// Every step and every workload went as forecast.
    pub inside_forecast: bool,
    pub missed_objectives: usize,
    /// In order of time.
    pub steps: Vec<Step>,
    /// Those with a pod on a lost node, and any other that lost serving pods. DaemonSets and
    /// static pods are left out.
    pub workloads: Vec<WorkloadScore>,
    /// The workloads with a replacement that had no node at the end.
    #[serde(skip)]
    pub pending: BTreeSet<String>,
}

/// Pods count as serving while they are Ready, not being deleted, and on a node that is up.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct WorkloadScore {
    pub name: String,
    /// Serving pods before the loss.
    pub before: usize,
    /// The fewest at any time.
    pub lowest: usize,
    pub forecast_lowest: Range<usize>,
    /// When it had all its pods again. Null if it did not.
    pub back_after: Option<f64>,
    /// The earliest and the latest forecast recovery. Null means never.
    pub forecast_back_after: Lasting,
    pub inside_forecast: bool,
    /// Its objective, divided by the speed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_recovery: Option<f64>,
    pub misses_objective: bool,
}

/// What a client of one URL saw, until the node was back.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub url: String,
    pub requests: usize,
    pub errors: usize,
    /// When the first and the last failed request were sent.
    pub first_error: Option<f64>,
    pub last_error: Option<f64>,
    /// The longest time in which no request succeeded, from the first that failed.
    pub longest_outage: f64,
    /// The errors, by cause.
    pub causes: BTreeMap<String, usize>,
}

impl Probe {
    /// From when each request was sent, and why it failed if it did.
    pub fn new(url: String, mut samples: Vec<(f64, Option<String>)>) -> Self {
        samples.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut causes, mut since, mut longest) = (BTreeMap::new(), None, 0.0_f64);
        for (at, failure) in &samples {
            longest = longest.max(since.map_or(0.0, |since| at - since));
            since = failure.as_ref().and(since.or(Some(*at)));
            failure.iter().for_each(|cause| *causes.entry(cause.clone()).or_default() += 1);
        }
        let mut failed =
            samples.iter().filter(|(_, failure)| failure.is_some()).map(|sample| sample.0);
        Self {
            url,
            requests: samples.len(),
            errors: failed.clone().count(),
            first_error: failed.clone().next(),
            last_error: failed.next_back(),
            longest_outage: (longest * 1000.0).round() / 1000.0,
            causes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_lasts_from_its_first_error_to_the_next_success() {
        let pattern = "..x.xxx..xx";
        let sample = |(at, mark)| (f64::from(at), (mark == 'x').then(|| "refused".to_owned()));
        let mut samples: Vec<_> = (0..).zip(pattern.chars()).map(sample).collect();
        samples.reverse();
        let probe = Probe::new(String::new(), samples);
        assert_eq!((probe.requests, probe.errors, probe.longest_outage), (11, 6, 3.0));
        assert_eq!((probe.first_error, probe.last_error), (Some(2.0), Some(10.0)));
    }
}
