//! Holds a forecast against what a real control plane did.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::run::Answer;

/// Seconds of watch and API delay in a recording.
const SLACK: f64 = 1.5;
/// The widest range of pods, where a race decides the outcome.
const LOOSEST_COUNT: u64 = 2;
const KINDS: [&str; 9] = [
    "node-unknown",
    "node-not-ready",
    "node-ready",
    "node-tainted",
    "node-untainted",
    "pod-not-ready",
    "endpoint-removed",
    "pod-evicted",
    "pod-gone",
];

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Subject {
    pub kind: String,
    pub object: String,
    pub taint: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Happened {
    #[serde(flatten)]
    pub subject: Subject,
    pub at: f64,
}

#[derive(Debug, Deserialize)]
pub struct Recording {
    pub events: Vec<Happened>,
    /// Pods by workload and state, at the end.
    pub outcome: BTreeMap<String, BTreeMap<String, u64>>,
}

#[derive(Debug, Deserialize)]
struct Window {
    #[serde(flatten)]
    subject: Subject,
    earliest: f64,
    latest: f64,
    certain: bool,
}

/// How tight a forecast must be.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub widest: f64,
    /// Every event is certain, and the outcome exact.
    pub certain: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self { widest: 6.0, certain: true }
    }
}

impl Window {
    fn covers(&self, event: &Happened) -> bool {
        self.subject == event.subject
            && (self.earliest - SLACK..=self.latest + SLACK).contains(&event.at)
    }
}

/// `originals` are the nodes and pods that existed at the start.
pub fn faults(
    answer: &Answer,
    recording: &Recording,
    originals: &BTreeSet<String>,
    until: f64,
    limits: Limits,
) -> Vec<String> {
    // A pod that is deleted at the verdict may be marked unready a pass late.
    let when = |kind: &str, object: &str| {
        recording
            .events
            .iter()
            .find(|event| event.subject.kind == kind && event.subject.object == object)
            .map(|event| event.at)
    };
    let raced = |pod: &str| {
        when("pod-evicted", pod)
            .zip(when("pod-not-ready", pod))
            .is_some_and(|(gone, marked)| gone < marked + SLACK)
    };
    let judged = |Subject { kind, object, .. }: &Subject| {
        KINDS.contains(&kind.as_str())
            && originals.contains(object)
            && !(kind == "pod-not-ready" && raced(object))
    };
    let mut windows: Vec<Window> = serde_json::from_value(answer.0["events"].clone()).unwrap();
    windows.retain(|window| judged(&window.subject));
    let events: Vec<&Happened> =
        recording.events.iter().filter(|event| judged(&event.subject)).collect();

    let mut faults = Vec::new();
    for event in &events {
        if !windows.iter().any(|window| window.covers(event) && (window.certain || !limits.certain))
        {
            let near: Vec<_> =
                windows.iter().filter(|window| window.subject == event.subject).collect();
            faults.push(format!("{event:?} was forecast as {near:?}"));
        }
    }
    for window in &windows {
        let must_happen = (window.certain || limits.certain) && window.latest + SLACK < until;
        if must_happen && !events.iter().any(|event| window.covers(event)) {
            faults.push(format!("{window:?} did not happen"));
        }
        if window.latest.min(until) - window.earliest > limits.widest {
            faults.push(format!("{window:?} is wider than {} s", limits.widest));
        }
    }
    for (workload, counts) in &recording.outcome {
        for (state, count) in counts {
            let (least, most): (u64, u64) =
                serde_json::from_value(answer.0["outcome"][workload][state].clone()).unwrap();
            if !(least..=most).contains(count)
                || most - least > if limits.certain { 0 } else { LOOSEST_COUNT }
            {
                faults.push(format!(
                    "{workload} ended with {count} {state}; forecast: {least}-{most}"
                ));
            }
        }
    }
    faults
}
