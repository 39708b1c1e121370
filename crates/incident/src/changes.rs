//! What changed from one look at a cluster to the next, in words.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{Span, Taint, Time, count};

use crate::explain::{Explanation, NodeState, PodReport, PodState, Standing, ZoneState, back_in};
use crate::history::{Fact, What};
use crate::{Entry, History, Stamp};

/// A deadline that moves by less than this has only been rounded another way.
const MOVED: Span = Span::secs(3);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub at: Stamp,
    /// `node/NAME`, `pod/NAMESPACE/NAME`, `zone/NAME`, `api`, or the like.
    pub object: String,
    pub text: String,
}

/// The new facts that are no older than `since`, of one namespace's pods if that is given.
pub fn facts(
    history: &History,
    news: &[Entry],
    since: Time,
    namespace: Option<&str>,
) -> Vec<Change> {
    let change = |entry: &Entry| {
        let Entry::Fact(fact) = entry else { return None };
        let pod =
            fact.pod.as_ref().and_then(|id| history.pods.get(id)).map(|timeline| &timeline.profile);
        let object = match (pod, &fact.node) {
            (Some(pod), _) if namespace.is_some_and(|wanted| !pod.is_in(wanted)) => return None,
            (Some(pod), _) => format!("pod/{}", pod.name),
            (_, Some(node)) => format!("node/{node}"),
            _ if fact.what == What::ControllerStarted => "controller".to_owned(),
            _ => "api".to_owned(),
        };
        let text = words(fact, pod.and_then(|profile| profile.node.as_deref()))?;
        (fact.time() >= since && !fact.or_earlier).then_some(Change {
            at: Stamp::whole(fact.time()),
            object,
            text,
        })
    };
    let mut changes: Vec<Change> = news.iter().filter_map(change).collect();
    changes.sort_by_key(|change| change.at);
    changes
}

fn words(Fact { what, detail, node, .. }: &Fact, bound_to: Option<&str>) -> Option<String> {
    let taint = Taint::short_key(detail);
    Some(match what {
        What::Blind => format!("no current view, so everything shown is stale: {detail}"),
        What::Sighted => "the view is current again".to_owned(),
        What::ControllerStarted => "restarted".to_owned(),
        What::Heard => "sends heartbeats again".to_owned(),
        What::Unknown => "marked Unknown".to_owned(),
        What::NotReady if node.is_some() && !detail.is_empty() => {
            format!("reports NotReady: {detail}")
        }
        What::NotReady => "not Ready".to_owned(),
        What::Cordoned => "cordoned".to_owned(),
        What::Tainted => format!("tainted {taint}:NoExecute"),
        What::Untainted => format!("{taint}:NoExecute taint removed"),
        What::EndpointRemoved => format!("removed from Service {detail}"),
        What::TolerationsEdited => "tolerations edited".to_owned(),
        What::EvictionCancelled => "countdown cancelled".to_owned(),
        What::Disrupted => format!("disrupted: {detail}"),
        What::Deleted => "deleted".to_owned(),
        What::Gone => "gone".to_owned(),
        What::Created => "created".to_owned(),
        What::Bound => format!("bound to {}", bound_to?),
        What::Ready => "Ready".to_owned(),
        What::LastHeartbeat
        | What::EvictionAttempted
        | What::Superseded
        | What::Forecast
        | What::Other => return None,
    })
}

/// The states and findings that are new in `now`. With nothing before it, all that is amiss.
pub fn states(before: Option<&Explanation>, now: &Explanation) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut add = |object: String, text: String| {
        changes.push(Change { at: now.at.unwrap_or_default(), object, text })
    };
    let was: BTreeMap<&str, Standing> = before
        .iter()
        .flat_map(|old| &old.replicas)
        .filter(|it| it.is_hit)
        .map(|it| (&*it.name, it.standing()))
        .collect();
    let counted: BTreeMap<&str, _> = now.replicas.iter().map(|it| (&*it.name, it)).collect();
    let listed = now.workloads.iter().filter_map(|row| Some((*counted.get(&*row.name)?, row)));
    for (counts, row) in listed.filter(|(it, _)| it.is_hit && it.standing() != Standing::Whole) {
        if was.get(&*row.name) != Some(&counts.standing()) {
            let (state, back) = (counts.standing().name(), back_in(row.verdict, row.back_after));
            let pods = format!("{} of {} serving", counts.serving, count(counts.desired, "pod"));
            add(format!("workload/{}", row.name), format!("{state}, with {pods}; {back}"));
        }
    }
    for (name, _) in was.iter().filter(|(_, standing)| **standing != Standing::Whole) {
        match counted.get(name).filter(|it| it.desired > 0) {
            Some(counts) if counts.standing() != Standing::Whole => {}
            Some(counts) => add(
                format!("workload/{name}"),
                format!("back, with {} serving", count(counts.serving, "pod")),
            ),
            None => add(format!("workload/{name}"), "has no pods any more".to_owned()),
        }
    }
    for (name, zone) in &now.zones {
        if before.and_then(|old| old.zones.get(name)).map_or(ZoneState::Normal, |old| old.state)
            != zone.state
        {
            add(format!("zone/{name}"), format!("{}: {}", zone.state.name(), zone.why));
        }
    }
    for (name, node) in &now.nodes {
        let old = before.and_then(|old| old.nodes.get(name)).filter(|old| old.is_troubled);
        let state = if node.is_troubled { node.state } else { NodeState::Healthy };
        // The fact of its taint says that.
        let is_told = before.is_some() && state == NodeState::Tainted;
        if !is_told && old.map_or(NodeState::Healthy, |old| old.state) != state {
            let heard = node
                .last_heartbeat
                .filter(|_| old.is_none())
                .map(|at| format!(", last heartbeat {at}"));
            add(format!("node/{name}"), format!("{}{}", state.name(), heard.unwrap_or_default()));
        }
    }
    for (name, pod) in now.pods.iter().filter(|(_, pod)| !pod.is_bystander) {
        let is_same = |old: &PodReport| {
            let moved = old.evict_at.zip(pod.evict_at).map(|(a, b)| (a.0 - b.0).max(b.0 - a.0));
            old.state == pod.state && moved.is_none_or(|moved| moved < MOVED)
        };
        // Its node's line says the one, and the fact of its deletion the other.
        let is_told = before.is_some()
            && matches!(pod.state, PodState::WaitingForTaint | PodState::Terminating);
        if !is_told && !before.and_then(|old| old.pods.get(name)).is_some_and(is_same) {
            let due = pod.evict_at.map(|at| format!(", due at {at}")).unwrap_or_default();
            add(format!("pod/{name}"), format!("{}{due}: {}", pod.state.name(), pod.why));
        }
    }
    let keys = |report: &Explanation| {
        report.findings.iter().map(|it| (it.kind, it.object.clone())).collect::<BTreeSet<_>>()
    };
    let (old, new) = (before.map(keys).unwrap_or_default(), keys(now));
    for finding in
        now.findings.iter().filter(|finding| !old.contains(&(finding.kind, finding.object.clone())))
    {
        add(finding.object.clone(), format!("{}: {}", finding.kind.name(), finding.text));
    }
    for (kind, object) in old.difference(&new) {
        add(object.clone(), format!("{} is resolved", kind.name()));
    }
    if !now.has_trouble && before.is_none_or(|old| old.has_trouble) {
        add("cluster".to_owned(), format!("healthy, with {}", count(now.nodes.len(), "node")));
    }
    changes
}
