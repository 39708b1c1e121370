//! Reads the cluster, and gives triage its view of one node.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use jiff::Timestamp;
use nodeloss_client::Resource;
use nodeloss_forecast::{Kind, forecast, require_namespace};
use nodeloss_index::{Configuration, Heartbeat, Index, Overrides, configure};
use nodeloss_input::Tapped;
use nodeloss_input::distribution::kubelet_unit;
use nodeloss_model::{Cluster, Name, Node, NodeId, Ready, Scenario, Span, Time, did_you_mean};
use nodeloss_triage::view::{self, Condition, Event, Eviction, Lease, View};
use serde_json::Value;

use crate::source::Source;

/// Events about nodes are kept in this namespace.
const NODE_EVENTS: Resource<'static> = ("/api/v1/namespaces/default", "events");
pub const SLICES: Resource<'static> = ("/apis/discovery.k8s.io/v1", "endpointslices");
/// Nodes that fail at one instant are marked within a grace period or two of each other.
const TOGETHER: Span = Span::secs(120);
const EVENTS_KEPT: usize = 20;

pub struct Snapshot {
    pub cluster: Cluster,
    pub configuration: Configuration,
    pub namespace: Option<String>,
    pub details: Details,
}

/// What triage needs, and the model does not keep.
#[derive(Default)]
pub struct Details {
    /// By node: its conditions and addresses.
    statuses: BTreeMap<String, [Value; 2]>,
    events: Vec<Value>,
    /// When each pod's grace period ends.
    pub deletions: BTreeMap<Name, Time>,
    /// Each Service, with its ready pods. `None` if there was no EndpointSlice.
    pub endpoints: Option<BTreeSet<(Name, String)>>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn time(value: &Value) -> Option<Time> {
    Some(Time(text(value).parse::<Timestamp>().ok()?.as_millisecond()))
}

impl Details {
    fn add(&mut self, object: &Tapped<'_>) {
        let is_deleted =
            || str::from_utf8(object.json).is_ok_and(|json| json.contains("deletionTimestamp"));
        let is_wanted = ["Node", "Event", "EndpointSlice"].contains(&object.kind)
            || object.kind == "Pod" && is_deleted();
        let Some(mut value) =
            is_wanted.then(|| serde_json::from_slice::<Value>(object.json).ok()).flatten()
        else {
            return;
        };
        let metadata = &value["metadata"];
        let name = Name::new(text(&metadata["namespace"]), text(&metadata["name"]));
        match object.kind {
            "Node" => {
                let parts = ["conditions", "addresses"].map(|part| value["status"][part].clone());
                self.statuses.insert(name.name.to_string(), parts);
            }
            "Pod" => {
                self.deletions.extend(time(&metadata["deletionTimestamp"]).map(|at| (name, at)))
            }
            "EndpointSlice" => {
                let service =
                    name.sibling(&text(&metadata["labels"]["kubernetes.io/service-name"]).into());
                let ready = items(&value["endpoints"])
                    .filter(|endpoint| endpoint["conditions"]["ready"] != false);
                let pods = ready.map(|endpoint| {
                    (service.clone(), text(&endpoint["targetRef"]["name"]).to_owned())
                });
                self.endpoints.get_or_insert_default().extend(pods);
            }
            _ if subject(&value)["kind"] == "Node" => self.events.push(value.take()),
            _ => {}
        }
    }
}

/// The two Event APIs name their fields differently.
fn subject(event: &Value) -> &Value {
    event.get("involvedObject").unwrap_or(&event["regarding"])
}

impl Snapshot {
    pub fn read(
        source: &Source,
        overrides: &Overrides,
        extra: &[Resource<'_>],
    ) -> anyhow::Result<Self> {
        let mut details = Details::default();
        let mut tap = |object: Tapped<'_>| details.add(&object);
        let cluster = source.read_tapped(&[&[NODE_EVENTS], extra].concat(), Some(&mut tap))?;
        if cluster.forbidden.contains("nodes") {
            bail!("not allowed to list nodes");
        }
        source.namespace.as_ref().map(|name| require_namespace(&cluster, name)).transpose()?;
        let configuration = configure(&cluster, overrides)?;
        Ok(Self { cluster, configuration, namespace: source.namespace.clone(), details })
    }

    pub fn index(&self) -> Index<'_> {
        Index::new(&self.cluster, &self.configuration)
    }

    pub fn is_reported(&self, name: &Name) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| **namespace == *name.namespace)
    }

    pub fn view(&self, name: &str) -> anyhow::Result<View> {
        let (id, index) = (find(&self.cluster, name)?, self.index());
        let (node, now) = (index.node(id), index.now);
        let age = |at: Option<Time>| Some((now? - at?).0 / 1000);
        let [conditions, addresses] = self.details.statuses.get(name).cloned().unwrap_or_default();
        let condition = |json: &Value| Condition {
            kind: text(&json["type"]).to_owned(),
            status: text(&json["status"]).to_owned(),
            message: text(&json["message"]).to_owned(),
            age: age(time(&json["lastTransitionTime"])),
        };
        let event = |json: &Value| Event {
            reason: text(&json["reason"]).to_owned(),
            message: text(json.get("message").unwrap_or(&json["note"])).to_owned(),
            count: json["count"].as_u64().or(json["series"]["count"].as_u64()).unwrap_or(1),
            age: age([
                &json["series"]["lastObservedTime"],
                &json["lastTimestamp"],
                &json["eventTime"],
            ]
            .into_iter()
            .find_map(time)),
        };
        let mut events: Vec<Event> = self
            .details
            .events
            .iter()
            .filter(|event| subject(event)["name"] == name)
            .map(event)
            .collect();
        events.sort_by_key(|event| event.age.unwrap_or(i64::MAX));
        events.truncate(EVENTS_KEPT);
        let heartbeat = match Heartbeat::of(&index, id) {
            Heartbeat::Lately => view::Heartbeat::Fresh,
            Heartbeat::Overdue(_) => view::Heartbeat::Overdue,
            Heartbeat::LongAgo => view::Heartbeat::Stale,
        };
        let renewed = self.cluster.node_lease(node).and_then(|lease| lease.renewed);
        let forbidden = ["leases", "events", "pods"]
            .into_iter()
            .filter(|resource| self.cluster.forbidden.contains(*resource));
        let mut view = View {
            name: name.to_owned(),
            as_of: now.and_then(|now| Timestamp::from_second(now.0 / 1000).ok()),
            address: items(&addresses)
                .find(|address| address["type"] == "InternalIP")
                .map(|address| text(&address["address"]).to_owned()),
            unit: Some(kubelet_unit(node).to_owned()),
            conditions: items(&conditions).map(condition).collect(),
            lease: age(renewed).map(|age| Lease { age, heartbeat }),
            witnesses: nodeloss_index::witnesses_say(&self.cluster, node),
            cordoned: node.cordoned,
            taints: node
                .taints
                .iter()
                .map(|(taint, _)| format!("{}:{:?}", taint.key, taint.effect))
                .collect(),
            events,
            gaps: forbidden
                .map(|resource| format!("{resource}: not allowed to list them"))
                .collect(),
            ..View::default()
        };
        self.add_neighbours(node, &mut view);
        let is_troubled = node.ready != Some(Ready::True) || heartbeat == view::Heartbeat::Overdue;
        view.eviction = is_troubled.then(|| self.eviction(&index, id, view.as_of)).flatten();
        Ok(view)
    }

    fn add_neighbours(&self, node: &Node, view: &mut View) {
        let all = &self.cluster.nodes;
        let is_down = |other: &&Node| other.ready.is_some_and(|ready| ready != Ready::True);
        let down: Vec<&Node> =
            all.iter().filter(|other| other.name != node.name).filter(is_down).collect();
        let is_close = |other: &&Node| {
            let changes =
                other.ready_changed.zip(node.ready_changed).filter(|_| other.ready == node.ready);
            changes.is_some_and(|(a, b)| a.max(b) - a.min(b) <= TOGETHER)
        };
        let together: Vec<&Node> = down.iter().copied().filter(is_close).collect();
        let is_beside = |other: &Node| other.zone() == node.zone();
        let is_one_zone = !together.is_empty()
            && together.iter().all(|other| is_beside(other))
            && !all.iter().all(is_beside);
        let names = |nodes: &[&Node]| nodes.iter().map(|other| other.name.to_string()).collect();
        view.neighbours = all.len() - 1;
        view.shared_zone = is_one_zone.then(|| node.zone().to_string());
        (view.also_down, view.went_together) = (names(&down), names(&together));
    }

    /// From a forecast in which nothing more happens.
    fn eviction(
        &self,
        index: &Index<'_>,
        node: NodeId,
        as_of: Option<Timestamp>,
    ) -> Option<Eviction> {
        let forecast = forecast(&self.cluster, &self.configuration, &Scenario::default()).ok()?;
        let pods = index.pods_on[node].iter().map(|pod| index.pod(*pod));
        let (leaving, present): (Vec<_>, Vec<_>) = pods
            .filter(|pod| !pod.finished && self.is_reported(&pod.name))
            .partition(|pod| pod.terminating);
        let names: BTreeSet<String> = present.iter().map(|pod| pod.name.to_string()).collect();
        let evictions = forecast
            .events
            .iter()
            .filter(|event| event.kind == Kind::PodEvicted && names.contains(&event.object));
        let evicted: BTreeSet<&String> = evictions.clone().map(|event| &event.object).collect();
        let windows = evictions.clone().map(|event| [event.earliest, event.latest]);
        Some(Eviction {
            as_of,
            pods: evicted.len(),
            first: windows.clone().reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1])]),
            last: windows.reduce(|a, b| [a[0].max(b[0]), a[1].max(b[1])]),
            certain: evictions.clone().all(|event| event.certain),
            terminating: leaving.len(),
            staying: names.len() - evicted.len(),
            warnings: forecast.warnings.clone(),
        })
    }
}

pub fn find(cluster: &Cluster, name: &str) -> anyhow::Result<NodeId> {
    let hint = || did_you_mean(name, cluster.nodes.iter().map(|node| &*node.name));
    cluster
        .node_index(name)
        .map(NodeId::new)
        .ok_or_else(|| anyhow::anyhow!("there is no node {name:?}{}", hint()))
}
