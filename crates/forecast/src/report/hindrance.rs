//! What holds a recovery up beside its tolerations, as values that a plan can act on.

use nodeloss_index::PrerequisiteKind;
use nodeloss_model::{PodId, Text};
use nodeloss_scheduler::{Diagnosis, Unschedulable};

use crate::pods::{DeletionCause, ResolvedScenario};
use crate::recovery::Wait;
use crate::summary::{Cause, Doubt, Obstacle, WorkloadImpact};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hindrance {
    /// Nothing confirms that the old pod has stopped, or has let go of its volume.
    Unconfirmed,
    /// Its replacement finds no node or waits for a new one, or it preempts or is preempted.
    Capacity,
    /// Its spread constraint over this key rules nodes out.
    Spread(Text),
    /// Another workload waits for this one.
    Awaited,
    /// Its replacement needs this webhook, which needs that replacement.
    Webhook(Text),
}

/// Of the workload itself, or of one that it waits for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hindered {
    pub workload: String,
    /// Where its pod was.
    pub node: Option<Text>,
    pub by: Hindrance,
}

/// `pods` are those that the impact names.
pub(super) fn hindrances(
    scenario: &ResolvedScenario<'_>,
    impact: &WorkloadImpact,
    pods: &[PodId],
) -> Vec<Hindered> {
    let (index, dependencies) = (scenario.index, &scenario.baseline.dependencies);
    let links = impact.chain.iter().map(|link| {
        let of_loop = || match dependencies.prerequisites[link.prerequisite].kind {
            PrerequisiteKind::Webhook(webhook) => vec![Hindrance::Webhook(webhook.name.clone())],
            _ => Vec::new(),
        };
        [vec![Hindrance::Awaited], link.cause.as_ref().map_or_else(of_loop, of_cause)].concat()
    });
    let of_pod = |(all, pod): (Vec<Hindrance>, &PodId)| {
        let (workload, node) = (&index.workload(*pod).title, &index.pod(*pod).node);
        all.into_iter().map(|by| Hindered { workload: workload.clone(), node: node.clone(), by })
    };
    let all = [of_cause(&impact.cause)].into_iter().chain(links).zip(pods).flat_map(of_pod);
    let mut all = Vec::from_iter(all);
    // A sweep keeps a row for each workload in each loss.
    all.shrink_to_fit();
    all
}

fn of_cause(cause: &Cause) -> Vec<Hindrance> {
    let of_wait = |wait: &Wait| match wait {
        Wait::NoNode(why) => of_diagnosis(why),
        Wait::Outbid
        | Wait::NewNode
        | Wait::Victims
        | Wait::Unexplained { lacks_capacity: true } => {
            vec![Hindrance::Capacity]
        }
        Wait::Volume => vec![Hindrance::Unconfirmed],
        _ => Vec::new(),
    };
    match cause {
        Cause::Stuck(Obstacle::Terminating(_) | Obstacle::Volume(_) | Obstacle::Group, _)
        | Cause::WaitsForRepair => vec![Hindrance::Unconfirmed],
        Cause::Stuck(Obstacle::NoNode(why), _)
        | Cause::Unknown(Doubt::NewNode(why) | Doubt::Autoscaler(why)) => of_diagnosis(why),
        Cause::Stuck(Obstacle::Outbid, _) => vec![Hindrance::Capacity],
        Cause::Recovers(recovery) => {
            let until_gone = recovery.waits_until_gone.then_some(Hindrance::Unconfirmed);
            let is_victim =
                recovery.is_preempted || recovery.deleted_by == Some(DeletionCause::Preempted);
            let victim = is_victim.then_some(Hindrance::Capacity);
            recovery.waits.iter().flat_map(of_wait).chain(until_gone).chain(victim).collect()
        }
        _ => Vec::new(),
    }
}

fn of_diagnosis(diagnosis: &Diagnosis) -> Vec<Hindrance> {
    let of_reason = |reason: &Unschedulable| match reason {
        Unschedulable::Spread(key) => Some(Hindrance::Spread(key.clone())),
        Unschedulable::Short(_) | Unschedulable::AntiAffinity | Unschedulable::HostPort => {
            Some(Hindrance::Capacity)
        }
        _ => None,
    };
    diagnosis.reasons.keys().filter_map(of_reason).collect()
}
