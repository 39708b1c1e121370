//! Facts that only Events hold, many of them about pods that no longer exist.

use std::collections::BTreeMap;

use nodeloss_input::evidence::{Disruption, Event, Reason};
use nodeloss_model::{Name, PodId, Span, Text, Time};

use super::{Entry, Fact, History, PodProfile, SAME_TIME, Source, What};
use crate::Observation;

pub(crate) const PREEMPTION: &str = "PreemptionByScheduler";
pub(crate) const EVICTION_API: &str = "EvictionByEvictionAPI";
/// A node's pods are marked unready within this long of its turning Unknown.
const MARKING: Span = Span::secs(60);

/// By node, each time that it was cordoned or uncordoned.
type Cordons<'a> = BTreeMap<&'a Text, BTreeMap<Time, bool>>;

/// Each time that a node was marked Unknown, in order.
type Detections = [(Time, Text)];

/// One of the pods that have had the same name.
struct PodInstance {
    id: Text,
    since: Time,
    node: Option<Text>,
    /// `None` if it is gone.
    existing: Option<PodId>,
}

impl History {
    pub(super) fn observe_pod_events(&mut self, observation: &Observation<'_>) {
        let mut by_pod: BTreeMap<&Name, Vec<&Event>> = BTreeMap::new();
        for event in observation.evidence.events.values().filter(|event| &*event.kind == "Pod") {
            by_pod.entry(&event.object).or_default().push(event);
        }
        let mut cordons = Cordons::new();
        for (reason, is_on) in
            [(Reason::NodeNotSchedulable, true), (Reason::NodeSchedulable, false)]
        {
            for event in observation.events(reason) {
                cordons
                    .entry(&event.object.name)
                    .or_default()
                    .extend(event.times().map(|at| (at, is_on)));
            }
        }
        let detections = self.nodes.iter().flat_map(|(node, timeline)| {
            timeline.all(What::Unknown).map(move |fact| (fact.time(), node.clone()))
        });
        let mut detections: Vec<_> = detections.collect();
        detections.sort();
        for (name, events) in by_pod {
            let facts = events
                .iter()
                .flat_map(|event| facts_in(event, &cordons).map(move |it| (event, it)));
            let mut facts: Vec<_> = facts.collect();
            facts.sort_by_key(|(_, fact)| fact.source == Source::Inferred);
            if facts.is_empty() {
                continue;
            }
            let instances = instances(observation, name, &events);
            for (event, fact) in facts {
                // The taint controller's Events carry no UID.
                let by_time = instances
                    .iter()
                    .rfind(|instance| instance.since <= fact.time())
                    .or(instances.first());
                let by_uid =
                    instances.iter().find(|instance| Some(&instance.id) == event.uid.as_ref());
                let Some(instance) = by_uid.or(by_time) else { continue };
                match instance.existing {
                    Some(pod) => self.observe_pod(observation, pod, fact.time()),
                    None if self.pods.contains_key(&instance.id) => {}
                    None => self.add_vanished(observation, name, instance, &events, &detections),
                }
                self.pods
                    .entry(instance.id.clone())
                    .and_modify(|timeline| timeline.followed = observation.now);
                let ends = [What::Deleted, What::Disrupted, What::EvictionAttempted];
                let is_explained = instance.existing.is_some()
                    || self.pods[&instance.id].facts.iter().any(|known| ends.contains(&known.what));
                if fact.source != Source::Inferred || !is_explained {
                    self.note(fact.of_pod(&instance.id));
                }
            }
            // A pod of the same name has come and gone since, so the present one is a later one.
            for pair in instances.windows(2).filter(|pair| pair[1].existing.is_none()) {
                if self.pods.get(&pair[1].id).is_none_or(|next| next.first(What::Created).is_none())
                {
                    let by = instances.last().map_or(observation.now, |last| last.since);
                    let fact = Fact::new(by, What::Superseded, Source::Inferred);
                    self.note(Fact { or_earlier: true, ..fact }.of_pod(&pair[0].id));
                }
            }
        }
        self.observe_successors(observation);
    }

    /// Its owner, policy and tolerations are taken from a sibling.
    fn add_vanished(
        &mut self,
        observation: &Observation<'_>,
        name: &Name,
        instance: &PodInstance,
        events: &[&Event],
        detections: &Detections,
    ) {
        let marked = events.iter().find(|event| event.reason == Reason::NodeNotReady);
        let node =
            instance.node.clone().or_else(|| only_node_marked_before(detections, marked?.first));
        let unknown = || PodProfile { workload: name.to_string(), ..PodProfile::default() };
        let like = sibling(observation, name)
            .map_or_else(unknown, |pod| observation.profile(pod, instance.since));
        let (id, name) = (instance.id.clone(), name.to_string());
        self.add(Entry::Pod(PodProfile { id, name, node, startup: None, ..like }));
        let is_about_instance = |event: &&&Event| event.uid.as_ref() == Some(&instance.id);
        if let Some(bound) =
            events.iter().filter(is_about_instance).find(|event| event.reason == Reason::Scheduled)
        {
            self.note(Fact::new(bound.first, What::Bound, Source::Event).of_pod(&instance.id));
        }
    }
}

fn only_node_marked_before(detections: &Detections, marked: Time) -> Option<Text> {
    let since = &detections[detections.partition_point(|(at, _)| *at < marked - MARKING)..];
    let mut nodes =
        since.iter().take_while(|(at, _)| *at <= marked + SAME_TIME).map(|(_, node)| node);
    let first = nodes.next()?;
    nodes.all(|node| node == first).then(|| first.clone())
}

fn facts_in(event: &Event, cordons: &Cordons<'_>) -> impl Iterator<Item = Fact> + use<> {
    let changes = event.host.as_ref().and_then(|host| cordons.get(host));
    let cordon = changes.and_then(|changes| changes.range(..=event.first + SAME_TIME).next_back());
    let meaning = match event.reason {
        Reason::NodeNotReady => Some((What::NotReady, "", Source::Event)),
        Reason::TaintManagerEviction if event.message.starts_with("Cancelling") => {
            Some((What::EvictionCancelled, "", Source::Event))
        }
        Reason::TaintManagerEviction => Some((What::EvictionAttempted, "", Source::Event)),
        Reason::Preempted => Some((What::Disrupted, PREEMPTION, Source::Event)),
        Reason::Evicted if event.from_kubelet => {
            Some((What::Disrupted, Disruption::BY_KUBELET, Source::Event))
        }
        // A drain leaves no Event of its own: only a cordon, and containers stopping after it.
        Reason::Killing
            if event.message.starts_with("Stopping container")
                && cordon.is_some_and(|(_, is_on)| *is_on) =>
        {
            Some((What::Disrupted, EVICTION_API, Source::Inferred))
        }
        _ => None,
    };
    event.times().filter_map(move |at| {
        meaning.map(|(what, detail, source)| Fact::new(at, what, source).saying(detail))
    })
}

/// The oldest first.
fn instances(observation: &Observation<'_>, name: &Name, events: &[&Event]) -> Vec<PodInstance> {
    let existing = observation.find_pod(name).map(|pod| PodInstance {
        id: observation.pod_id(pod),
        since: observation.detail(pod).created.unwrap_or(Time::MIN),
        node: None,
        existing: Some(pod),
    });
    let has_uid =
        observation.find_pod(name).is_none_or(|pod| observation.detail(pod).uid.is_some());
    let mut instances = Vec::from_iter(existing);
    for event in events.iter().filter(|_| has_uid) {
        let Some(id) = event.uid.clone() else { continue };
        let node = match event.reason {
            Reason::Scheduled => event.message.rsplit_once(" to ").map(|(_, node)| node.into()),
            _ => event.host.clone().filter(|_| event.from_kubelet),
        };
        match instances.iter_mut().find(|instance| instance.id == id) {
            Some(instance) => {
                (instance.since, instance.node) =
                    (instance.since.min(event.first), instance.node.take().or(node));
            }
            None => instances.push(PodInstance { id, since: event.first, node, existing: None }),
        }
    }
    instances.sort_by_key(|instance| instance.since);
    let earliest = events.iter().map(|event| event.first).min().unwrap_or_default();
    if instances.first().is_none_or(|instance| earliest < instance.since - SAME_TIME) {
        let id = format!("{name}@{}", earliest.0).into();
        instances.insert(0, PodInstance { id, since: earliest, node: None, existing: None });
    }
    instances
}

/// A pod of the same owner, which names its pods after itself.
fn sibling(observation: &Observation<'_>, name: &Name) -> Option<PodId> {
    let index = &observation.index;
    let (stem, _) = name.name.rsplit_once('-')?;
    let pods = &index.cluster.pods;
    let first = pods.partition_point(|pod| pod.name < name.sibling(&stem.into()));
    let alike = (first..pods.len()).map(PodId::new).take_while(|pod| {
        pods[*pod].name.namespace == name.namespace && pods[*pod].name.name.starts_with(stem)
    });
    let is_sibling =
        |pod: &PodId| pods[*pod].owner.as_ref().is_some_and(|owner| &*owner.name == stem);
    observation.find_pod(name).or(alike.into_iter().find(is_sibling))
}
