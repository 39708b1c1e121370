//! The workloads and Services that are harmed, and when each is back if nobody acts.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::{Lasting, Range, ServiceForecast, Serving, Verdict, Why, WorkloadForecast};
use nodeloss_index::{Dependencies, Importance, Importances, WorkloadId};
use nodeloss_model::{Name, Service, Span};

use super::{Analysis, Finding, Focus, Replicas, Standing};
use crate::{Stamp, about};

/// It may end at any time, or never.
const OPEN: Lasting = Lasting(Some(0), None);

/// `back in 3m30s`, or why that cannot be said.
pub fn back_in(verdict: Verdict, back_after: Lasting) -> String {
    let time = |seconds| about(Span::secs(seconds));
    match (verdict, back_after) {
        (Verdict::Unknown, _) => "when it is back is unknown".to_owned(),
        (_, Lasting(None, _)) => "never back unless someone acts".to_owned(),
        (_, Lasting(_, None)) => "perhaps never back unless someone acts".to_owned(),
        (_, Lasting(Some(least), Some(most))) if least == most => format!("back in {}", time(most)),
        (_, Lasting(Some(least), Some(most))) => {
            format!("back in {} to {}", time(least), time(most))
        }
    }
}

impl Analysis<'_> {
    /// The forecast's rows and those that it cannot see, all in its order.
    pub(super) fn impact(
        &self,
        focus: &Focus,
        replicas: &[Replicas],
        findings: &[Finding],
    ) -> (Vec<WorkloadForecast>, Vec<ServiceForecast>) {
        let (observation, index) = (self.observation, &self.observation.index);
        let (mut workloads, mut services) = self.forecast_rows();
        let hit: BTreeMap<&str, &Replicas> =
            replicas.iter().filter(|it| it.is_hit).map(|it| (&*it.name, it)).collect();
        if workloads.is_empty() && hit.is_empty() {
            return (workloads, services);
        }
        let ids: BTreeMap<&str, WorkloadId> =
            index.workloads().iter().map(|it| &*it.title).zip(index.workload_ids()).collect();
        workloads.retain(|row| {
            ids.get(&*row.name).is_some_and(|id| focus.has_workload(observation, *id))
        });
        let unreplaced: BTreeSet<_> =
            self.unreplaced().iter().map(|pod| index.workload_id(*pod)).collect();
        workloads.iter_mut().for_each(|row| self.correct(row, ids[&*row.name], &unreplaced));

        // The forecast follows only the pods on lost nodes, and these workloads' are gone or let go.
        let is_explained = |row: &WorkloadForecast| row.verdict != Verdict::Unharmed;
        let explained: BTreeSet<String> =
            workloads.iter().filter(|it| is_explained(it)).map(|it| it.name.clone()).collect();
        let short = hit
            .values()
            .filter(|it| it.standing() != Standing::Whole && !explained.contains(&it.name));
        let short: BTreeMap<&str, &Replicas> = short.map(|it| (&*it.name, *it)).collect();
        workloads.retain(|row| !short.contains_key(&*row.name));
        let kinds: BTreeMap<&str, _> =
            findings.iter().rev().map(|it| (&*it.object, it.kind)).collect();
        let mut known: BTreeSet<String> = services.iter().map(|it| it.name.clone()).collect();
        let importances = LazyCell::new(|| Importances::new(index, &Dependencies::new(index)));
        for (name, counts) in short {
            let importance = ids.get(name).map(|id| importances.of(*id)).unwrap_or_default();
            let cause = match kinds.get(name) {
                Some(kind) => format!("see its {} finding", kind.name()),
                None if counts.starting > 0 => "a pod is starting, or is not Ready".to_owned(),
                None if counts.pending > 0 => "a pod is Pending".to_owned(),
                None => "its owner has made no replacement yet".to_owned(),
            };
            workloads.push(open_row(counts, importance, cause));
            for (name, service) in self.services_of(counts, ids.get(name).copied()) {
                if known.insert(name.to_string()) && self.is_down(name) {
                    services.push(ServiceForecast {
                        name: name.to_string(),
                        endpoints: 0,
                        dead_share: 0.0,
                        dead_for: Lasting::NOT_AT_ALL,
                        empty_for: OPEN,
                        publishes_not_ready: service.publishes_not_ready,
                        external: None,
                        importance,
                    });
                }
            }
        }
        services.retain(|row| focus.has_service(&row.name));
        workloads.sort_by_key(WorkloadForecast::cost);
        services.sort_by_key(ServiceForecast::cost);
        (workloads, services)
    }

    /// By its pods, or by its template once it has none.
    fn services_of(&self, counts: &Replicas, id: Option<WorkloadId>) -> Vec<(&Name, &Service)> {
        let (observation, index) = (self.observation, &self.observation.index);
        if let Some(pods) = id.map(|id| &index.workloads()[id].pods).filter(|it| !it.is_empty()) {
            return pods.iter().flat_map(|pod| observation.services_of(*pod)).collect();
        }
        let (namespace, name) = counts.name.split_once('/').unwrap_or_default();
        let key = (counts.kind.clone(), Name::new(namespace, name));
        let owner = index.cluster.owners.get_key_value(&key);
        owner
            .into_iter()
            .flat_map(|((_, name), it)| observation.services_for(name, &it.labels))
            .collect()
    }

    /// Counted from now, though a watch keeps one forecast for some seconds.
    fn forecast_rows(&self) -> (Vec<WorkloadForecast>, Vec<ServiceForecast>) {
        let Some(outlook) = &self.outlook else { return Default::default() };
        let age = (self.observation.now - outlook.at).0.max(0) / 1000;
        let left = |Lasting(least, most): Lasting| {
            Lasting(least.map(|it| (it - age).max(0)), most.map(|it| (it - age).max(0)))
        };
        let workload = |row: &WorkloadForecast| WorkloadForecast {
            back_after: left(row.back_after),
            predates_loss: true,
            ..row.clone()
        };
        let service = |row: &ServiceForecast| match row.dead_for {
            Lasting::NOT_AT_ALL => {
                ServiceForecast { empty_for: left(row.empty_for), ..row.clone() }
            }
            _ => ServiceForecast { dead_for: left(row.dead_for), ..row.clone() },
        };
        (
            outlook.workloads.iter().map(workload).collect(),
            outlook.services.iter().map(service).collect(),
        )
    }

    /// The forecast was given changed pods, so its reason may not be the true one.
    fn correct(
        &self,
        row: &mut WorkloadForecast,
        id: WorkloadId,
        unreplaced: &BTreeSet<WorkloadId>,
    ) {
        let pods = || self.observation.index.workloads()[id].pods.iter().copied();
        let waits = self.outlook.as_ref().is_some_and(|it| it.waits_for.contains_key(&row.name));
        let (verdict, recovers) = (row.verdict, row.verdict > Verdict::Unknown);
        let mut unknown = |cause: &str| {
            let open = |lasting| if lasting == Lasting::NOT_AT_ALL { lasting } else { OPEN };
            (row.back_after, row.degraded_for, row.down_for) = (OPEN, OPEN, open(row.down_for));
            (row.verdict, row.if_terminated, row.why.cause) =
                (Verdict::Unknown, None, cause.to_owned());
        };
        let neglected = pods().find(|pod| self.is_neglected(*pod));
        match neglected.map(|pod| self.countdowns[&pod].attempted) {
            _ if verdict == Verdict::PerNode => {}
            Some(Some(_)) => {
                row.why.cause =
                    "the controller failed to delete its pod, and does not try again".into()
            }
            Some(None) => unknown("the controller seems to be stalled"),
            None if recovers && !waits && unreplaced.contains(&id) => {
                unknown("its pod is deleted, and its owner has made no replacement yet")
            }
            None if recovers && !waits => {
                let moved = pods().filter(|pod| self.tolerations_in_effect(*pod).is_some());
                if let Some(due) = moved.filter_map(|pod| self.countdowns[&pod].due).max() {
                    row.why.cause =
                        format!("its pod is deleted at {}", Stamp(due).near(self.observation.now));
                }
            }
            None => {}
        }
    }

    pub(super) fn down_services(&self, rows: &[ServiceForecast]) -> BTreeSet<String> {
        let is_down = |name: &&String| {
            name.split_once('/')
                .is_some_and(|(namespace, name)| self.is_down(&Name::new(namespace, name)))
        };
        rows.iter().map(|row| &row.name).filter(is_down).cloned().collect()
    }

    fn is_down(&self, service: &Name) -> bool {
        let (observation, index) = (self.observation, &self.observation.index);
        let selector = index.cluster.services.get(service).and_then(|it| it.selector.as_ref());
        selector.is_some_and(|it| {
            !index.select(&service.namespace, it).into_iter().any(|pod| observation.serves(pod))
        })
    }
}

fn open_row(counts: &Replicas, importance: Importance, cause: String) -> WorkloadForecast {
    let (now, all) = (counts.serving, counts.desired.max(counts.serving));
    WorkloadForecast {
        name: counts.name.clone(),
        kind: counts.kind.clone(),
        verdict: Verdict::Unknown,
        predates_loss: true,
        serving: Serving { before: all, lowest: Range(now, now), after: Range(now, all) },
        back_after: OPEN,
        down_for: if counts.is_down { OPEN } else { Lasting::NOT_AT_ALL },
        degraded_for: OPEN,
        why: Why { all_replicas: None, cause },
        if_terminated: None,
        partition: None,
        startup: None,
        importance,
        hindrances: Vec::new(),
        serving_over_time: Vec::new(),
    }
}
