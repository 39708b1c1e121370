//! Whether the cluster has capacity for a workload's replacements, whichever of its nodes is lost.

use std::borrow::Cow;
use std::collections::BTreeSet;

use fastrand::Rng;
use nodeloss_forecast::{Forecast, Kind, Verdict, forecast};
use nodeloss_index::Index;
use nodeloss_model::{Action, Cluster, Name, Owner, Scenario, Step, Text, Time};
use nodeloss_model::{PodId, Replaces, count, listed};
use nodeloss_scheduler::{Scheduler, Snapshot};
use nodeloss_what_if::overlay;

use super::{Answer, Status};
use crate::context::Context;
use crate::sites::TemplateKind;
use crate::trial::NewNode;
use crate::words;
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
        _ if workload.site.template_kind == TemplateKind::Resource
            && workload.site.pods.is_empty() =>
        {
            return (Status::Unknown, "only its operator knows what its pods request".into());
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
    let at_launch = at_launch(&index, &unbound);
    if let Some(answer) = at_launch.clone().filter(|(status, _)| *status != Status::Note) {
        return answer;
    }
    let hosts: BTreeSet<&Text> =
        placed.iter().filter_map(|pod| index.pod(*pod).node.as_ref()).collect();
    let must_fence = context.silent_timeline(workload).back.is_some_and(|back| back.0.is_none());
    let answers = hosts
        .iter()
        .take(MOST_NODES)
        .map(|host| lose(context, &index, &running.title, host, must_fence));
    let tried = match hosts.len() {
        0 => {
            let nowhere = (Status::Unknown, "none of its pods is on a node of the input".into());
            return at_launch.unwrap_or(nowhere);
        }
        1 => "its node".to_owned(),
        all @ ..=MOST_NODES => format!("any one of its {all} nodes"),
        all => format!("any one of the first {MOST_NODES} of its {all} nodes"),
    };
    answers.flatten().chain(at_launch).max_by_key(|(status, _)| *status).unwrap_or_else(|| {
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

/// For the pods that fit nowhere even before a loss. A note if all of them get a node in the end.
fn at_launch(index: &Index<'_>, unbound: &[PodId]) -> Option<Answer> {
    let scheduler = Scheduler::new(index);
    let (mut snapshot, mut rng) = (Snapshot::new(&scheduler), Rng::with_seed(0));
    let (mut ways, mut waiting) = (BTreeSet::new(), 0);
    for class in unbound.iter().map(|pod| scheduler.class_of(*pod)) {
        let Some(mut why) = snapshot.why_pending(class) else { continue };
        waiting += 1;
        if snapshot.preempt(class, 1, |_| true, &mut rng).is_some() {
            ways.insert("preempting pods of lower priority");
            continue;
        }
        let (status, doubt) = match NewNode::request(&mut snapshot, class) {
            NewNode::Added => {
                ways.insert("the autoscaler adds a node");
                continue;
            }
            NewNode::Perhaps => (Status::Unknown, ", unless the autoscaler can add a node"),
            NewNode::Never(reason) => {
                why.no_new_node = reason;
                (Status::Fail, "")
            }
        };
        let pods = count(unbound.len() + 1 - waiting, "pod");
        return Some((
            status,
            format!("{pods} cannot be scheduled even before a loss{doubt}: {why}"),
        ));
    }
    let pods = count(waiting, "pod");
    (waiting > 0).then(|| {
        (
            Status::Note,
            format!("even before a loss, {pods} can start only after {}", listed(ways, 2)),
        )
    })
}

/// The cluster with the workload running, and the kind and name that it has there.
fn launched<'a>(
    context: &Context<'a>,
    workload: &CheckedWorkload<'_>,
) -> (Cow<'a, Cluster>, Text, Name) {
    let site = &workload.site;
    // Changes that were laid over the cluster have not replaced a custom resource's pods.
    let is_stale = site.object.is_custom
        && site.template_kind.is_whole()
        && context.options.first_objects.is_some();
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

/// `None` if its replacements fit in the spare capacity.
fn lose(
    context: &Context<'_>,
    index: &Index<'_>,
    title: &str,
    host: &Text,
    must_fence: bool,
) -> Option<Answer> {
    let step = |at, action| Step { at: Time::secs(at), action, nodes: vec![host.clone()] };
    let fence = must_fence.then(|| step(context.settings.grace.0 / 1000 * 2, Action::OutOfService));
    let steps = [step(0, Action::Silence)].into_iter().chain(fence).collect();
    let forecast = match forecast(
        index.cluster,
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
        _ => {
            let (need, back) = (extra_need(index, &forecast, host)?, Some(impact.back_after));
            let answer = format!(
                "its replacements can be scheduled, but the loss of {host} needs {need}. It is \
                 then {}: {}",
                words::back(back),
                impact.why
            );
            return Some((Status::Pass, answer));
        }
    };
    Some((status, format!("if {host} is lost, {}", impact.why)))
}

/// What it takes to place the lost node's pods, if the spare capacity is not enough.
fn extra_need(index: &Index<'_>, forecast: &Forecast, host: &Text) -> Option<&'static str> {
    let on_host = index.pod_ids().filter(|pod| index.pod(*pod).node.as_ref() == Some(host));
    let hit: BTreeSet<&str> = on_host.map(|pod| &*index.workload(pod).title).collect();
    // A forecast lists no other workload, unless that is a preemption's victim.
    let preempts = forecast.workloads.iter().any(|impact| !hit.contains(&*impact.name));
    let adds_node = forecast.events.iter().any(|event| event.kind == Kind::NodeAdded);
    preempts.then_some("preemption").or(adds_node.then_some("a new node"))
}
