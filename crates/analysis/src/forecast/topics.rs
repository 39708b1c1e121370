//! Adds up a world's runs for each workload, Service and budget.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{Budget, Name, Selector, Service};

use super::census::{Census, Subject};
use super::events::{Listings, OwnTraces};
use super::harm::{Harm, outcome_of};
use super::report::{BudgetForecast, Event, Forecast, Lasting, ServiceForecast, WorkloadForecast};
use super::study::Study;
use super::world::World;
use super::{budgets, traffic, why};
use crate::index::{Index, PodId};
use crate::workloads::WorkloadId;

/// Something that selects pods without owning them.
#[derive(Clone, Copy)]
enum Topic<'a> {
    Service(&'a Name, &'a Service),
    Budget(&'a Name, &'a Budget),
}

/// By the workloads that the scenario can change among their pods, so that they share runs.
type Topics<'a> = BTreeMap<Vec<WorkloadId>, Vec<(Topic<'a>, Vec<PodId>)>>;

pub(super) struct Tally<'a> {
    world: &'a World<'a>,
    study: &'a Study<'a>,
    forecast: &'a mut Forecast,
    listings: Listings,
    own_traces: OwnTraces,
}

impl<'a> Tally<'a> {
    pub fn add_up(
        world: &'a World<'a>,
        study: &'a Study<'a>,
        forecast: &'a mut Forecast,
    ) -> (Listings, OwnTraces) {
        let (index, stand_ins) = (world.index, study.stand_ins());
        let mut tally = Self {
            world,
            study,
            forecast,
            listings: Listings::default(),
            own_traces: OwnTraces::default(),
        };
        let mut topics = topics(index, study);
        let mut alike: BTreeMap<WorkloadId, Vec<WorkloadId>> = BTreeMap::new();
        for (id, workload) in index.workloads().iter().enumerate() {
            if study.involved.contains_key(&id) {
                alike.entry(*stand_ins.get(&id).unwrap_or(&id)).or_default().push(id);
            } else {
                let unchanged = Subject::new(index, study, &workload.pods).unchanged;
                tally
                    .forecast
                    .outcome
                    .insert(workload.title.clone(), outcome_of([unchanged].into_iter()));
            }
        }
        for (stand_in, workloads) in alike {
            tally.add_workloads(stand_in, &workloads, &mut topics);
        }
        for (focus, topics) in topics.into_iter().filter(|(_, topics)| !topics.is_empty()) {
            let runs = if focus.is_empty() { Vec::new() } else { study.runs(&focus) };
            let subject_of = |pods: &[PodId]| Subject::new(index, study, pods);
            let is_in_doubt = focus.iter().any(|id| {
                why::doubt(world, &subject_of(&index.workloads()[*id].pods), &runs).is_some()
            });
            for (topic, pods) in topics {
                let subject = subject_of(&pods);
                let censuses: Vec<_> = runs.iter().map(|run| subject.census(run)).collect();
                tally.add_topic(topic, &pods, &censuses, is_in_doubt);
            }
        }
        (tally.listings, tally.own_traces)
    }

    /// Also takes those of `topics` that the same runs answer.
    fn add_workloads(
        &mut self,
        stand_in: WorkloadId,
        workloads: &[WorkloadId],
        topics: &mut Topics<'a>,
    ) {
        let (world, index) = (self.world, self.world.index);
        let played = &index.workloads()[stand_in];
        let (subject, runs) =
            (Subject::new(index, self.study, &played.pods), self.study.own_runs(stand_in));
        let harm = Harm::new(world, played, &subject, &runs);
        let fate = harm
            .forecast()
            .map(|own| WorkloadForecast { serving_over_time: harm.serving_over_time(), ..own });
        let (outcome, events) = (harm.outcome(), harm.replacement_events());
        harm.add_own_traces(&mut self.own_traces);
        // Traffic turns on the gaps between events, which a lone loss's few runs do not span.
        let spans_gaps = !world.is_lone();
        for &id in workloads {
            let workload = &index.workloads()[id];
            let name = || workload.title.clone();
            self.forecast.outcome.insert(name(), outcome);
            let own = fate.clone().map(|own| WorkloadForecast {
                name: name(),
                kind: workload.kind.clone(),
                ..own
            });
            self.forecast.workloads.extend(own);
            self.forecast
                .events
                .extend(events.iter().map(|event| Event { object: name(), ..event.clone() }));
            let Some(own) = topics.get_mut(&[id][..]).filter(|_| spans_gaps) else { continue };
            for (topic, pods) in own.extract_if(.., |(_, pods)| *pods == workload.pods) {
                self.add_topic(topic, &pods, &harm.censuses, harm.doubt.is_some());
            }
        }
    }

    fn add_topic(
        &mut self,
        topic: Topic<'_>,
        pods: &[PodId],
        censuses: &[Census],
        is_in_doubt: bool,
    ) {
        let judged = |lasting: Lasting| if is_in_doubt { lasting.in_doubt() } else { lasting };
        match topic {
            Topic::Service(name, service) => {
                for pod in pods.iter().filter(|pod| self.study.follows(**pod)) {
                    self.listings.entry(*pod).or_default()
                        [usize::from(service.publishes_not_ready)] = true;
                }
                let own = traffic::service(self.world, name, service, pods, censuses);
                self.forecast.services.extend(
                    own.map(|own| ServiceForecast { empty_for: judged(own.empty_for), ..own }),
                );
            }
            Topic::Budget(name, budget) => {
                let own = budgets::budget(self.world.index, name, budget, pods, censuses);
                self.forecast.budgets.extend(
                    own.map(|own| BudgetForecast { broken_for: judged(own.broken_for), ..own }),
                );
            }
        }
    }
}

fn topics<'a>(index: &'a Index<'a>, study: &Study<'_>) -> Topics<'a> {
    let select = |name: &Name, selector: &Option<Selector>| {
        Some(index.select(&name.namespace, selector.as_ref()?))
    };
    let services = index
        .cluster
        .services
        .iter()
        .map(|(name, own)| Some((Topic::Service(name, own), select(name, &own.selector)?)));
    let budgets = index
        .cluster
        .budgets
        .iter()
        .map(|(name, own)| Some((Topic::Budget(name, own), select(name, &own.selector)?)));
    let mut topics = Topics::new();
    for (topic, pods) in services.chain(budgets).flatten() {
        let focus: BTreeSet<WorkloadId> = pods
            .iter()
            .filter(|pod| study.follows(**pod))
            .map(|pod| index.workload_id(*pod))
            .collect();
        topics.entry(focus.into_iter().collect()).or_default().push((topic, pods));
    }
    topics
}
