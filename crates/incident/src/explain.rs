//! Why has this pod not moved, when will it, and what is safe to do.

mod countdown;
mod findings;
mod focus;
mod gains;
mod impact;
mod nodes;
mod outlook;
mod owners;
mod pods;
mod replicas;
mod report;
mod steps;
mod zones;

use std::collections::BTreeMap;
use std::sync::Arc;

use nodeloss_index::VersionSource;
use nodeloss_model::PodId;
use nodeloss_model::Source;

use crate::{History, Observation, Stamp};
use countdown::Countdown;
pub use focus::{Error, Focus};
use gains::Trials;
pub use impact::back_in;
pub use outlook::Outlook;
pub use report::*;
pub use steps::Kubectl;
use zones::Zones;

/// All that is worked out about an observation, on the way to its report.
struct Analysis<'a> {
    observation: &'a Observation<'a>,
    history: &'a History,
    kubectl: &'a Kubectl,
    zones: Zones,
    /// By node.
    states: Vec<NodeState>,
    /// For each pod on a node that is not healthy.
    countdowns: BTreeMap<PodId, Countdown>,
    /// `None` if all is well, or the cluster cannot be forecast.
    outlook: Option<Arc<Outlook>>,
    /// `None` where nobody reads the steps.
    trials: Option<Trials>,
}

/// How much to work out. A forecast of a large loss can take seconds.
#[derive(Clone, Copy)]
pub enum Depth<'a> {
    /// The states and the findings, with no forecast.
    States,
    /// The impact too. It goes on from the `last` look, and keeps its forecast unless `is_due`.
    Impact { last: Option<&'a Explanation>, is_due: bool },
    /// The impact, and the steps that a forecast shows to gain something.
    Advice,
}

/// `history` must already include `observation`.
pub fn explain(
    observation: &Observation<'_>,
    history: &History,
    focus: &Focus,
    kubectl: &Kubectl,
    depth: Depth<'_>,
) -> Explanation {
    let zones = Zones::new(observation, history);
    let states =
        observation.nodes().map(|(id, ..)| nodes::state(observation, &zones, id)).collect();
    let countdowns = countdown::countdowns(observation, history, &zones);
    let trials = matches!(depth, Depth::Advice).then(Trials::default);
    let mut analysis = Analysis {
        observation,
        history,
        kubectl,
        zones,
        states,
        countdowns,
        outlook: None,
        trials,
    };
    let last = if let Depth::Impact { last, .. } = depth { last } else { None };
    analysis.outlook = match depth {
        Depth::States => None,
        _ if !observation.index.node_ids().any(|id| analysis.is_troubled(id)) => None,
        Depth::Impact { is_due: false, .. } => last.and_then(|last| last.outlook.clone()),
        Depth::Impact { .. } | Depth::Advice => analysis.forecast_outlook().map(Arc::new),
    };

    let nodes = observation.nodes().filter(|(id, ..)| focus.has_node(*id));
    let nodes: BTreeMap<_, _> =
        nodes.map(|(id, node, _)| (node.name.to_string(), analysis.node(id))).collect();
    let pods = analysis.countdowns.iter().filter(|(pod, _)| focus.has_pod(observation, **pod));
    let name = |pod: PodId| observation.index.pod(pod).name.to_string();
    let findings = analysis.findings(focus);
    let replicas = analysis.replicas(focus, &findings, last);
    let (workloads, services) = analysis.impact(focus, &replicas, &findings);
    let mut notes = observation.notes();
    if !observation.evidence.has_events && observation.statuses.iter().any(|it| !it.is_healthy()) {
        notes.push(format!(
            "{}: flapping, controller restarts and failed deletions may not be detected.",
            observation.missing("Events", "events")
        ));
    }
    notes.extend(findings::missing_nodes_note(observation));
    Explanation {
        schema: "nodeloss.explain/1",
        at: observation.index.now.map(Stamp::whole),
        has_trouble: nodes.values().any(|node| node.is_troubled) || !findings.is_empty(),
        subjects: focus.subjects.clone(),
        grace: observation.index.settings.grace,
        basis: basis(observation),
        zones: analysis.zone_reports(),
        nodes,
        pods: pods.map(|(pod, countdown)| (name(*pod), analysis.pod(*pod, countdown))).collect(),
        down_services: analysis.down_services(&services),
        workloads,
        services,
        replicas,
        outlook: analysis.outlook.clone(),
        findings,
        notes,
    }
}

/// The settings that the times rest on, each with its source.
fn basis(observation: &Observation<'_>) -> String {
    let settings = observation.index.settings;
    let version = match observation.configuration.version_source {
        VersionSource::Flag => "as given",
        VersionSource::ApiServer => "from the API server",
        VersionSource::NewestKubelet => "from the newest kubelet",
        VersionSource::Assumed => "assumed",
    };
    let grace = match settings.source("node-monitor-grace-period") {
        Source::Assumed => "assumed default".to_owned(),
        Source::Observed(object) => format!("from {object}"),
        Source::Provider => "the provider's default".to_owned(),
        Source::Scenario | Source::Flag => "as given".to_owned(),
    };
    let (release, period, rules) = (settings.version, settings.grace, settings.rules);
    format!("Kubernetes {release} ({version}), grace {period} ({grace}), {rules} rules.")
}
