//! A priority class, so that a replacement takes the capacity of work that matters less.

use nodeloss_forecast::Hindrance;
use nodeloss_index::{Dependencies, HIGHEST_USER_PRIORITY, Importances, Tier};
use nodeloss_input::manifest::Edit;

use super::{Situation, part};
use crate::Kind;
use crate::draft::{Draft, Part};
use crate::misses::Miss;

const RISK: &str = "It rolls these workloads out. Whenever the cluster is full, and not only after a \
    loss, their pods preempt those of a lower priority.";

pub(super) fn draft(situation: &Situation<'_>) -> Option<Draft> {
    let index = situation.misses.index;
    let lacks_capacity = |miss: &&Miss<'_>| {
        let mut own = miss.hindrances().filter(|(_, it)| it.workload == miss.workload.title);
        miss.exposure.importance.reason.tier() <= Tier::Normal
            && own.any(|(_, it)| it.by == Hindrance::Capacity)
    };
    let short: Vec<_> = situation.misses.all.iter().filter(lacks_capacity).collect();
    short.first()?;
    let importances = Importances::new(index, &Dependencies::new(index));
    let is_minor = |pod: &_| importances.of(index.workload_id(*pod)).reason.tier() == Tier::Low;
    let minor = index.pod_ids().filter(is_minor).map(|pod| index.pod(pod));
    let to_beat = minor.filter(|pod| !pod.finished).map(|pod| pod.spec.priority).max()?;
    let classes = index
        .cluster
        .pods
        .iter()
        .map(|pod| &pod.spec)
        .filter(|it| it.priority > to_beat && it.may_preempt);
    let (_, class) = classes
        .filter_map(|it| Some((it.priority, it.priority_class.as_ref()?)))
        .filter(|(priority, _)| *priority < HIGHEST_USER_PRIORITY)
        .min()?;
    let patch = |miss: &Miss<'_>| {
        let (object, template) = situation.template(miss.workload)?;
        (index.pod(miss.pod()?).spec.priority <= to_beat).then_some(())?;
        part(
            miss.workload,
            object,
            &[Edit::Set(template.then("spec.priorityClassName"), (**class).into())],
        )
    };
    let parts: Vec<Part> = short.into_iter().filter_map(patch).collect();
    let (mends, summary) = (parts.len(), format!("Give the priority class {class} to {{}}."));
    Draft::new(Kind::Priority, summary, RISK).of_parts(parts, mends)
}
