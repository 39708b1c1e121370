//! Forecasts the loss of each node and each zone, and ranks them.

mod cliffs;
mod report;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use nodeloss_model::{Action, Cluster, NODE_LEASES, Span, Text};
use rayon::prelude::*;

use crate::forecast::{self, Error, Fate, Fates, Ground, KnockOn, Verdict};
use crate::index::{Index, NodeId};
use crate::workloads::{Workload, WorkloadId};
use crate::{Configuration, count, listed};
pub use report::*;

#[derive(Debug, Clone)]
pub struct Options {
    pub failure: Action,
    /// The label whose values stand in for zones.
    pub by: Option<String>,
    pub only: Option<Domain>,
    pub namespace: Option<String>,
    /// For workloads with no objective of their own.
    pub max_recovery: Option<Span>,
}

impl Default for Options {
    fn default() -> Self {
        Self { failure: Action::Silence, by: None, only: None, namespace: None, max_recovery: None }
    }
}

/// Told how many losses are done, of how many.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

struct Played<'a> {
    domain: Domain,
    name: &'a Text,
    nodes: usize,
    fates: Vec<(WorkloadId, Fate)>,
    knock_on: Vec<KnockOn>,
}

pub fn sweep(
    cluster: &Cluster,
    configuration: &Configuration,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Sweep, Error> {
    forecast::require_nodes_and_pods(cluster)?;
    let index = Index::new(cluster, configuration);
    let ground = Ground::new(&index);
    let is_wanted = |workload: WorkloadId| {
        options
            .namespace
            .as_deref()
            .is_none_or(|own| *own == *index.workloads()[workload].name.namespace)
    };
    let objective = |(id, workload)| {
        if is_wanted(id) { objective(&index, workload, options.max_recovery) } else { Ok(None) }
    };
    let objectives =
        index.workloads().iter().enumerate().map(objective).collect::<Result<_, _>>()?;
    let ranking = Ranking::new(&index, objectives, is_wanted);

    let zones = zones(cluster, options.by.as_deref())?;
    let singles: Vec<[NodeId; 1]> = (0..cluster.nodes.len()).map(|node| [node]).collect();
    let losses = (zones.iter().map(|(name, nodes)| (Domain::Zone, *name, &nodes[..])))
        .chain(singles.iter().map(|node| (Domain::Node, &cluster.nodes[node[0]].name, &node[..])));
    let losses: Vec<_> =
        losses.filter(|(domain, ..)| options.only.is_none_or(|only| only == *domain)).collect();
    let (fates, done) = (Fates::new(&ground, configuration), AtomicUsize::new(0));
    // In order, so that the few long ones start first.
    let played = losses.iter().par_bridge().map(|&(domain, name, nodes)| {
        let (fates, knock_on) = fates.after(options.failure, nodes, &is_wanted);
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, losses.len());
        let played = Played { domain, name, nodes: nodes.len(), fates, knock_on };
        (ranking.loss(&played), played.fates)
    });
    let (mut played, cliffs) =
        rayon::join(|| played.collect::<Vec<_>>(), || cliffs::cliffs(&index));
    played.sort_by(|(a, _), (b, _)| a.rank().cmp(&b.rank()));

    let workloads = ranking.by_workload(&played);
    Ok(Sweep {
        schema: "nodeloss.sweep/1",
        failure: options.failure,
        by: options.by.clone(),
        namespace: options.namespace.clone(),
        missed_objectives: workloads.iter().filter(|own| own.misses_objective).count(),
        has_objectives: ranking.objectives.iter().any(Option::is_some),
        losses: played.into_iter().map(|(loss, _)| loss).collect(),
        workloads,
        before: None,
        cliffs,
        settings: forecast::settings(configuration),
        warnings: forecast::missing_pods(&index).into_iter().collect(),
        notes: [notes(&ground, &zones, &ranking), configuration.notes.clone()].concat(),
    })
}

/// Its own annotation, then its pods', then `otherwise`.
pub fn objective(
    index: &Index<'_>,
    workload: &Workload,
    otherwise: Option<Span>,
) -> Result<Option<Span>, Error> {
    let owner = index.cluster.owners.get(&(workload.kind.clone(), workload.name.clone()));
    let of_pods = || workload.pods.iter().find_map(|pod| index.pod(*pod).max_recovery.as_ref());
    let Some(written) = owner.and_then(|owner| owner.max_recovery.as_ref()).or_else(of_pods) else {
        return Ok(otherwise);
    };
    written
        .trim()
        .parse()
        .map(Some)
        .map_err(|cause| Error::Objective { workload: workload.title.clone(), cause })
}

/// The members of each, in order, as `forecast --zone` or `-l` chooses them.
fn zones<'a>(
    cluster: &'a Cluster,
    by: Option<&str>,
) -> Result<BTreeMap<&'a Text, Vec<NodeId>>, Error> {
    let mut zones: BTreeMap<&Text, Vec<NodeId>> = BTreeMap::new();
    for (id, node) in cluster.nodes.iter().enumerate() {
        let mut names: Vec<&Text> = match by {
            Some(label) => node.labels.get(label).into_iter().collect(),
            None => node.zone_names().filter(|name| !name.is_empty()).collect(),
        };
        names.dedup();
        names.into_iter().for_each(|name| zones.entry(name).or_default().push(id));
    }
    match by {
        Some(label) if zones.is_empty() => {
            let keys =
                cluster.nodes.iter().flat_map(|node| node.labels.iter()).map(|(key, _)| &**key);
            Err(forecast::not_found("node label", label, keys))
        }
        _ => Ok(zones),
    }
}

struct Ranking<'a> {
    index: &'a Index<'a>,
    titles: Vec<Text>,
    objectives: Vec<Option<Span>>,
    /// Of the wanted workloads, apart from DaemonSets, which have no objective to miss.
    missing_pods: Vec<usize>,
}

impl<'a> Ranking<'a> {
    fn new(
        index: &'a Index<'a>,
        objectives: Vec<Option<Span>>,
        is_wanted: impl Fn(WorkloadId) -> bool,
    ) -> Self {
        let titles = index.workloads().iter().map(|own| own.title.as_str().into()).collect();
        let missing = |(id, workload): (WorkloadId, &Workload)| {
            if is_wanted(id) && &*workload.kind != "DaemonSet" { workload.missing_pods } else { 0 }
        };
        let missing_pods = index.workloads().iter().enumerate().map(missing).collect();
        Self { index, titles, objectives, missing_pods }
    }

    /// What cannot be shown to meet it, misses it. Nothing could once every node is lost.
    fn misses(&self, workload: WorkloadId, fate: &Fate, nodes: usize) -> bool {
        nodes < self.index.cluster.nodes.len()
            && self.objectives[workload]
                .is_some_and(|most| Span::secs(fate.back_after.worst()) > most)
    }

    fn loss(&self, Played { domain, name, nodes, fates, knock_on }: &Played<'_>) -> Loss {
        let harmed = fates.iter().filter(|(_, fate)| fate.verdict < Verdict::PerNode);
        let mut harmed: Vec<_> = harmed.collect();
        harmed.sort_by_key(|(id, fate)| (fate.rank(), *id));
        let is_listed = |(place, (id, fate)): &(usize, &&(WorkloadId, Fate))| {
            *place == 0 || fate.verdict < Verdict::Degraded || self.misses(*id, fate, *nodes)
        };
        let listed = harmed.iter().enumerate().filter(is_listed).map(|(_, (id, fate))| Harmed {
            name: self.titles[*id].clone(),
            outcome: Outcome(fate.clone()),
            misses_objective: self.misses(*id, fate, *nodes),
        });
        let longest = |of: fn(&Fate) -> Option<i64>| {
            harmed.iter().filter_map(|(_, fate)| of(fate)).max().unwrap_or(0)
        };
        Loss {
            domain: *domain,
            name: (*name).clone(),
            nodes: *nodes,
            verdict: harmed.first().map_or(Verdict::Unharmed, |(_, fate)| fate.verdict),
            counts: Counts::of(harmed.iter().map(|(_, fate)| fate.verdict)),
            longest_down: longest(|fate| fate.down_for.1),
            longest_recovery: longest(|fate| fate.back_after.1),
            knock_on: knock_on.clone(),
            workloads: listed.collect(),
        }
    }

    /// `played` are in order, the worst first.
    fn by_workload(&self, played: &[(Loss, Vec<(WorkloadId, Fate)>)]) -> Vec<Exposure> {
        type ByDomain<'a> = [Option<(&'a Loss, &'a Fate)>; 2];
        let mut worst: Vec<(ByDomain<'_>, bool)> = vec![Default::default(); self.titles.len()];
        for (loss, fates) in played {
            for (id, fate) in fates {
                let (by_domain, misses) = &mut worst[*id];
                let known = &mut by_domain[loss.domain as usize];
                if known.is_none_or(|(_, known)| fate.rank() < known.rank()) {
                    *known = Some((loss, fate));
                }
                *misses |= self.misses(*id, fate, loss.nodes);
            }
        }
        let missing_pods = |id: WorkloadId| self.missing_pods[id];
        let struck = worst.into_iter().enumerate().filter(|(id, (by_domain, _))| {
            by_domain.iter().any(Option::is_some) || missing_pods(*id) > 0
        });
        let exposures = struck.map(|(id, (by_domain, misses_objective))| {
            let [node, zone] = by_domain.map(|own: Option<(&Loss, &Fate)>| {
                own.map(|(loss, fate)| Worst {
                    loss: loss.name.clone(),
                    outcome: Outcome(fate.clone()),
                })
            });
            Exposure {
                name: self.titles[id].clone(),
                kind: self.index.workloads()[id].kind.clone(),
                node,
                zone,
                max_recovery: self.objectives[id].map(Span::as_secs_f64),
                misses_objective: misses_objective
                    || missing_pods(id) > 0 && self.objectives[id].is_some(),
                missing_pods: missing_pods(id),
            }
        });
        let mut exposures: Vec<_> = exposures.collect();
        exposures.sort_by_cached_key(Exposure::rank);
        exposures
    }
}

fn notes(
    ground: &Ground<'_>,
    zones: &BTreeMap<&Text, Vec<NodeId>>,
    ranking: &Ranking<'_>,
) -> Vec<String> {
    let (index, cluster) = (ground.index, ground.index.cluster);
    let down = ground.troubled.iter().map(|node| &cluster.nodes[*node].name);
    let mut is_zoned = vec![false; cluster.nodes.len()];
    zones.values().flatten().for_each(|node| is_zoned[*node] = true);
    let unzoned = is_zoned.iter().filter(|is_zoned| !**is_zoned).count();
    let has_total_loss =
        cluster.nodes.len() == 1 || zones.values().any(|nodes| nodes.len() == cluster.nodes.len());
    let strays = (0..cluster.pods.len())
        .filter(|pod| index.pod(*pod).node.is_some() && index.node_of(*pod).is_none())
        .count();
    let assumed = index
        .workloads()
        .iter()
        .filter(|own| own.startup.is_none() && !own.pods.is_empty())
        .count();
    let has_leases = cluster.leases.keys().any(|name| &*name.namespace == NODE_LEASES);
    let notes = [
        forecast::fencer(index.settings),
        (down.len() > 0).then(|| {
            let how_far = if has_leases { "" } else { " Without Leases, how far their countdowns have run is not known." };
            format!("Already down, and counted in every loss: {}. A row lists only the workloads on its own nodes.{how_far}", listed(down, 3))
        }),
        (unzoned > 0).then(|| format!("Swept one by one only, for want of the label: {}.", count(unzoned, "node"))),
        (has_total_loss && ranking.objectives.iter().any(Option::is_some))
            .then(|| "Objectives leave out a loss that takes every node.".to_owned()),
        (assumed > 0 && index.settings.startup_time.is_none()).then(|| {
            format!("A start-up of {} is assumed for {} (--startup-time sets it).", crate::index::ASSUMED_STARTUP, count(assumed, "workload"))
        }),
        (!cluster.forbidden.is_empty()).then(|| format!("Not judged: not allowed to list {}.", listed(&cluster.forbidden, usize::MAX))),
        (strays > 0).then(|| format!("Not judged: {} on nodes that are not in the input.", count(strays, "pod"))),
    ];
    notes.into_iter().flatten().collect()
}
