//! Why has this pod not moved, when will it, and what is safe to do.

mod countdown;
mod findings;
mod focus;
mod nodes;
mod pods;
mod replicas;
mod report;
mod steps;
mod zones;

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_index::VersionSource;
use nodeloss_model::PodId;
use nodeloss_model::Source;

use crate::{History, Scene, Stamp};
use countdown::Countdown;
pub use focus::{Error, Focus};
pub use replicas::replicas;
pub use report::*;
pub use steps::Kubectl;
use zones::Zones;

/// All that is worked out about a scene, on the way to its report.
struct Analysis<'a> {
    scene: &'a Scene<'a>,
    history: &'a History,
    kubectl: &'a Kubectl,
    zones: Zones,
    /// By node.
    states: Vec<NodeState>,
    /// For each pod on a node that is not healthy.
    countdowns: BTreeMap<PodId, Countdown>,
}

/// `history` must have observed `scene`.
pub fn explain(
    scene: &Scene<'_>,
    history: &History,
    focus: &Focus,
    kubectl: &Kubectl,
) -> Explanation {
    let zones = Zones::new(scene, history);
    let states = scene.nodes().map(|(id, ..)| nodes::state(scene, &zones, id)).collect();
    let countdowns = countdown::countdowns(scene, history, &zones);
    let analysis = Analysis { scene, history, kubectl, zones, states, countdowns };

    let nodes = scene.nodes().filter(|(id, ..)| focus.has_node(*id));
    let nodes: BTreeMap<_, _> =
        nodes.map(|(id, node, _)| (node.name.to_string(), analysis.node(id))).collect();
    let pods = analysis.countdowns.iter().filter(|(pod, _)| focus.has_pod(scene, **pod));
    let name = |pod: PodId| scene.index.pod(pod).name.to_string();
    let findings = analysis.findings(focus);
    let named: BTreeSet<_> = findings.iter().map(|finding| &finding.object).collect();
    let is_hit = |workload: &Replicas| {
        workload.lost > 0 || workload.ready < workload.desired && named.contains(&workload.name)
    };
    let mut notes = scene.notes();
    notes.extend(findings::missing_nodes_note(scene));
    Explanation {
        schema: "nodeloss.explain/1",
        at: scene.index.now.map(Stamp::whole),
        has_trouble: nodes.values().any(|node| node.is_troubled) || !findings.is_empty(),
        subjects: focus.subjects.clone(),
        grace: scene.index.settings.grace,
        basis: basis(scene),
        zones: analysis.zone_reports(),
        nodes,
        pods: pods.map(|(pod, countdown)| (name(*pod), analysis.pod(*pod, countdown))).collect(),
        workloads: replicas(scene, focus).into_iter().filter(is_hit).collect(),
        findings,
        notes,
    }
}

/// The settings that the times rest on, each with its source.
fn basis(scene: &Scene<'_>) -> String {
    let settings = scene.index.settings;
    let version = match scene.configuration.version_source {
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
