//! Each kind of step, as a function from what still misses to a draft.

mod capacity;
mod controller;
mod priority;
mod replicas;
mod spread;
mod tolerations;
mod webhook;

use std::collections::BTreeSet;

use nodeloss_index::Workload;
use nodeloss_input::manifest::{Edit, Field, Object};
use nodeloss_model::{Resources, Text};

use crate::draft::{Draft, Part, Patch};
use crate::misses::Misses;
use crate::{Kind, Objects, Options};

type Remedy = fn(&Situation<'_>) -> Option<Draft>;

const REMEDIES: [(Kind, Remedy); 9] = [
    (Kind::Webhook, webhook::draft),
    (Kind::Policy, tolerations::by_policy),
    (Kind::Tolerations, tolerations::by_patches),
    (Kind::Spread, spread::draft),
    (Kind::Replicas, replicas::draft),
    (Kind::Priority, priority::draft),
    (Kind::Capacity, capacity::draft),
    (Kind::Rescue, controller::rescue),
    (Kind::Fencing, controller::fencing),
];

/// The cluster with the steps so far.
pub(crate) struct Situation<'a> {
    pub misses: Misses<'a>,
    pub objects: &'a Objects,
    pub options: &'a Options,
    pub may_add_policy: bool,
}

pub(crate) fn drafts(situation: &Situation<'_>, is_open: impl Fn(Kind) -> bool) -> Vec<Draft> {
    let open = REMEDIES.iter().filter(|(kind, _)| is_open(*kind));
    open.filter_map(|(_, remedy)| remedy(situation)).collect()
}

/// What may undo a step's harm to these workloads. Pods that return sooner take the capacity that
/// others counted on, and each added node lengthens its zone's eviction queue.
pub(crate) fn shield(
    situation: &Situation<'_>,
    harmed: &BTreeSet<Text>,
    is_open: impl Fn(Kind) -> bool,
) -> Option<Draft> {
    let nodes =
        is_open(Kind::Capacity).then(|| capacity::for_workloads(situation, harmed)).flatten();
    nodes.or_else(|| {
        let mut draft =
            is_open(Kind::Tolerations).then(|| tolerations::by_patches(situation))??;
        draft.parts.retain(|part| !part.helps.is_disjoint(harmed));
        (!draft.parts.is_empty()).then_some(draft)
    })
}

impl<'a> Situation<'a> {
    /// The workload's own object and its pod template, if an edit there reaches its pods.
    fn template(&self, workload: &Workload) -> Option<(&'a Object, Field)> {
        let object = self.objects.source_of(workload).filter(|it| it.kind == *workload.kind)?;
        let row = object.row().filter(|row| row.written_as_built_in)?;
        let template = Field::of(row.template.as_ref()?);
        template.get(&object.json).is_object().then_some((object, template))
    }
}

/// The edit of one workload, for its own sake.
fn part(workload: &Workload, object: &Object, edits: &[Edit]) -> Option<Part> {
    Some(Part {
        name: workload.title.clone(),
        helps: BTreeSet::from([Text::from(&*workload.title)]),
        patches: vec![Patch::new(object, edits)?],
        ..Part::default()
    })
}

/// The requests of so many pods of nodeloss's chart, each in thousandths of a core and in MiB.
fn chart_requests(pods: i64, cpu: i64, memory: i64) -> Resources {
    let mut requests = Resources::default();
    requests.set(&"cpu".into(), pods * cpu);
    requests.set(&"memory".into(), pods * (memory << 20));
    requests
}
