//! Whether the cluster has capacity for a workload's replacements, whichever of its nodes is lost.

use std::borrow::Cow;
use std::collections::BTreeSet;

use nodeloss_forecast::what_if::overlay;
use nodeloss_forecast::{Kind, Verdict, forecast};
use nodeloss_index::Index;
use nodeloss_model::{Action, Cluster, Name, Owner, Scenario, Step, Text, Time};
use nodeloss_model::{Replaces, count};
use nodeloss_scheduler::{Scheduler, Snapshot};

use super::{Answer, Status};
use crate::context::Context;
use crate::workload::CheckedWorkload;

/// Each costs a forecast of the whole cluster.
const MOST_NODES: usize = 30;

pub(super) fn spare_capacity(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Answer {
    match workload.replaces() {
        Replaces::OnSameNode | Replaces::FromFile | Replaces::Never => {
            return (Status::Pass, "its pods are not replaced elsewhere".into());
        }
        Replaces::Unknown => {
            let kind = workload.owner_kind();
            return (Status::Unknown, format!("how a {kind} replaces its pods is not known"));
        }
        _ if context.cluster.nodes.is_empty() => {
            return (
                Status::Unknown,
                "the input has no nodes; to check it against a cluster, pass this manifest with \
                 --with"
                    .into(),
            );
        }
        _ => {}
    }
    let (cluster, kind, name) = launched(context, workload);
    let index = Index::new(&cluster, context.configuration);
    let Some(running) =
        index.workloads().iter().find(|candidate| candidate.kind == kind && candidate.name == name)
    else {
        return (Status::Unknown, "it has no pods".into());
    };
    let pods = running.pods.iter().copied().filter(|pod| !index.pod(*pod).terminating);
    let (placed, pending): (Vec<_>, Vec<_>) = pods.partition(|pod| index.node_of(*pod).is_some());
    let unbound: Vec<_> =
        pending.into_iter().filter(|pod| index.pod(*pod).node.is_none()).collect();
    let scheduler = Scheduler::new(&index);
    let mut snapshot = Snapshot::new(&scheduler);
    if let Some(why) = unbound.iter().find_map(|pod| snapshot.why_pending(scheduler.class_of(*pod)))
    {
        let status = if context.has_autoscaler { Status::Unknown } else { Status::Fail };
        return (
            status,
            format!(
                "{} cannot be scheduled even before a loss: {why}",
                count(unbound.len(), "pod")
            ),
        );
    }
    let hosts: BTreeSet<&Text> =
        placed.iter().filter_map(|pod| index.pod(*pod).node.as_ref()).collect();
    let must_fence = context.silent_timeline(workload).back.is_some_and(|back| back.0.is_none());
    let answers = hosts
        .iter()
        .take(MOST_NODES)
        .map(|host| lose(context, &cluster, &running.title, host, must_fence));
    let tried = match hosts.len() {
        0 => return (Status::Unknown, "none of its pods is on a node of the input".into()),

        1 => "its node".to_owned(),
        all @ ..=MOST_NODES => format!("any one of its {all} nodes"),
        all => format!("any one of the first {MOST_NODES} of its {all} nodes"),
    };
    answers.flatten().max_by_key(|(status, _)| *status).unwrap_or_else(|| {
        match cluster.nodes.iter().any(|node| node.allocatable.is_empty()) {
            true => (Status::Unknown, "some nodes report no allocatable capacity".into()),
            false => (
                Status::Pass,
                format!(
                    "its replacements can be scheduled if {tried} is lost{}",
                    if must_fence { " and fenced" } else { "" }
                ),
            ),
        }
    })
}

/// The cluster with the workload running, and the kind and name that it has there.
fn launched<'a>(
    context: &Context<'a>,
    workload: &CheckedWorkload<'_>,
) -> (Cow<'a, Cluster>, Text, Name) {
    let site = &workload.site;
    // Changes that were laid over the cluster have not replaced a custom resource's pods.
    let is_stale = site.object.is_custom && context.options.first_objects.is_some();
    if !site.pods.is_empty() && !is_stale {
        return (Cow::Borrowed(context.cluster), site.kind.clone(), site.name.clone());
    }
    let kind: Text = match site.replaces {
        Replaces::OnRemoval { .. } => "StatefulSet",
        Replaces::AsJob(_) => "Job",
        _ => "Deployment",
    }
    .into();
    let owner = Owner {
        replicas: workload.replicas(),
        labels: workload.labels.clone(),
        template: workload.spec.clone(),
        job: site.job(),
        ..Owner::default()
    };
    let known = context
        .cluster
        .owners
        .get(&(kind.clone(), site.name.clone()))
        .filter(|existing| existing.template == owner.template);
    let owner = known.map_or(owner, |known| Owner {
        owner: None,
        replicas: workload.replicas(),
        ..known.clone()
    });
    let changes = Cluster {
        owners: [((kind.clone(), site.name.clone()), owner)].into(),
        ..Cluster::default()
    };
    let mut before = context.cluster.clone();
    let mut ids = context.index.pod_ids();
    before.pods.retain(|_| ids.next().is_some_and(|id| !site.pods.contains(&id)));
    (Cow::Owned(overlay(&before, &changes, context.configuration).0), kind, site.name.clone())
}

/// `None` if its replacements can be scheduled.
fn lose(
    context: &Context<'_>,
    cluster: &Cluster,
    title: &str,
    host: &Text,
    must_fence: bool,
) -> Option<Answer> {
    let step = |at, action| Step { at: Time::secs(at), action, nodes: vec![host.clone()] };
    let fence = must_fence.then(|| step(context.settings.grace.0 / 1000 * 2, Action::OutOfService));
    let steps = [step(0, Action::Silence)].into_iter().chain(fence).collect();
    let forecast = match forecast(
        cluster,
        &context.trials.without_repair,
        &Scenario { steps, ..Scenario::default() },
    ) {
        Ok(forecast) => forecast,
        Err(error) => return Some((Status::Unknown, error.to_string())),
    };
    let impact = forecast.workloads.iter().find(|impact| impact.name == title)?;
    let is_pending = forecast
        .events
        .iter()
        .any(|event| event.kind == Kind::ReplacementPending && event.object == title);
    let status = match impact.verdict {
        Verdict::NeverRecovers | Verdict::MayNotRecover if is_pending => Status::Fail,
        Verdict::NeverRecovers | Verdict::MayNotRecover | Verdict::Unknown => Status::Unknown,
        _ => return None,
    };
    Some((status, format!("if {host} is lost, {}", impact.why)))
}
