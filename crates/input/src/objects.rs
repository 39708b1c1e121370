//! Keeps the fields that matter from each kind of object, and skips all others.

mod control_plane;
mod fields;
mod node;
mod owner;
mod pod;
mod pod_spec;
mod selectors;
mod storage;
pub mod stored;
mod traffic;
mod webhook;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use nodeloss_model::{Cluster, Labels, Lease, Name, Node, Pod, PodSpec, Span, Text, Time};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Piece;
use crate::error::Flaw;
pub(crate) use fields::Or;
use fields::{Meta, Stamp};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TypeMeta {
    pub api_version: Or<String>,
    pub kind: Or<String>,
}

impl TypeMeta {
    /// `PodList` holds `Pod`. A plain `List` gives no kind.
    pub fn of_items(self) -> Self {
        Self { kind: Or(self.kind.strip_suffix("List").unwrap_or_default().to_owned()), ..self }
    }

    /// For the two kinds that no forecast can do without.
    pub fn by_shape(item: Piece<'_>) -> Self {
        let object: serde_json::Value = item.parse().unwrap_or_default();
        let shapes = [("/spec/containers", "Pod"), ("/status/nodeInfo", "Node")];
        let kind = shapes.iter().find(|(field, _)| object.pointer(field).is_some());
        Self { kind: Or(kind.map_or("", |(_, kind)| kind).to_owned()), ..Self::default() }
    }
}

/// Longhorn has a `Node` and Knative a `Service`.
fn is_built_in(api_version: &str) -> bool {
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    !group.contains('.') || group.ends_with(".k8s.io")
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default")]
struct Object<Spec, Status = serde::de::IgnoredAny> {
    metadata: Meta,
    spec: Or<Spec>,
    status: Or<Status>,
    webhooks: fields::List<webhook::Fields>,
}

#[derive(Default)]
pub(crate) struct Objects {
    cluster: Cluster,
    nodes: BTreeMap<Text, Node>,
    pods: BTreeMap<Name, Pod>,
    /// The `resourceVersion` kept of each object, by kind and name.
    versions: HashMap<(Text, Name), u64>,
    shared: Shared,
}

impl Objects {
    pub fn add(&mut self, of: &TypeMeta, object: Piece<'_>) -> Result<(), Flaw> {
        if !is_built_in(&of.api_version) {
            return Ok(());
        }
        let kind = of.kind.as_str();
        match kind {
            "Node" => self.keep(kind, object, Self::add_node),
            "Pod" => self.keep(kind, object, Self::add_pod),
            "Deployment"
            | "ReplicaSet"
            | "ReplicationController"
            | "StatefulSet"
            | "DaemonSet"
            | "Job" => {
                self.keep(kind, object, |objects, name, owner| objects.add_owner(kind, name, owner))
            }
            "Service" => self.keep(kind, object, Self::add_service),
            "PodDisruptionBudget" => self.keep(kind, object, Self::add_budget),
            "PersistentVolume" => self.keep(kind, object, Self::add_volume),
            "PersistentVolumeClaim" => self.keep(kind, object, Self::add_claim),
            "CSIDriver" => self.keep(kind, object, Self::add_driver),
            "Namespace" => self.keep(kind, object, Self::add_namespace),
            "Lease" => self.keep(kind, object, Self::add_lease),
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
                self.keep(kind, object, |objects, name, own: Object<serde::de::IgnoredAny>| {
                    let webhooks =
                        own.webhooks.iter().filter_map(webhook::Fields::to_model).collect();
                    objects.cluster.webhooks.insert((kind.into(), name.name), webhooks);
                })
            }
            "Event" => {
                // An Event only helps to date the dump, so an odd one is not worth a refusal.
                let event: EventTimes = object.parse().unwrap_or_default();
                let newest = &mut self.cluster.newest_event;
                *newest = (*newest).max(event.last_timestamp.0).max(event.event_time.0);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub fn into_cluster(self) -> Cluster {
        let (nodes, pods) = (self.nodes.into_values().collect(), self.pods.into_values().collect());
        Cluster { nodes, pods, ..self.cluster }
    }

    /// Of two copies of an object, the newer is kept.
    fn keep<Spec, Status>(
        &mut self,
        kind: &str,
        piece: Piece<'_>,
        add: impl FnOnce(&mut Self, Name, Object<Spec, Status>),
    ) -> Result<(), Flaw>
    where
        Spec: DeserializeOwned + Default,
        Status: DeserializeOwned + Default,
    {
        let object: Object<Spec, Status> = piece.parse().map_err(|flaw| {
            let loose: serde_json::Value = piece.parse().unwrap_or_default();
            let name = loose["metadata"]["name"].as_str().unwrap_or_default();
            flaw.about(format!("{kind} {name}").trim_end())
        })?;
        let meta = &object.metadata;
        let own_name = [&meta.name, &meta.generate_name].into_iter().find(|name| !name.is_empty());
        let own_name =
            own_name.ok_or_else(|| Flaw::at(piece.line, format!("this {kind} has no name")))?;
        let namespace = if meta.namespace.is_empty() { "default" } else { &meta.namespace };
        let name = Name { namespace: self.shared.text(namespace), name: own_name.as_str().into() };
        let version =
            meta.resource_version.as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
        let kept = self.versions.entry((self.shared.text(kind), name.clone())).or_default();
        if version >= *kept {
            *kept = version;
            add(self, name, object);
        }
        Ok(())
    }

    fn add_namespace(&mut self, name: Name, namespace: Object<serde::de::IgnoredAny>) {
        self.cluster.namespaces.insert(name.name, self.shared.labels(&namespace.metadata.labels));
    }

    fn add_lease(&mut self, name: Name, Object { metadata, spec, .. }: Object<LeaseSpec>) {
        let lease = Lease {
            holder: spec.holder_identity.clone(),
            declaration: metadata
                .annotations
                .declaration
                .as_deref()
                .and_then(stored::Declaration::settings_in_force),
            renewed: spec.renew_time.0,
            duration: spec.lease_duration_seconds.map(Span::secs),
        };
        if name == Name::new("kube-system", crate::holds::LEASE) {
            let holds = metadata
                .annotations
                .holds
                .as_deref()
                .and_then(|json| crate::holds::Holds::parse(json).ok());
            let all = holds.unwrap_or_default().holds.into_iter();
            self.cluster.holds =
                all.map(|(node, hold)| (node.into(), Time(hold.until.as_millisecond()))).collect();
        }
        self.cluster.leases.insert(name, lease);
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    holder_identity: Option<Text>,
    renew_time: Stamp,
    lease_duration_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EventTimes {
    last_timestamp: Stamp,
    event_time: Stamp,
}

/// One copy of each value that many objects repeat.
#[derive(Default)]
struct Shared {
    texts: HashSet<Text>,
    labels: HashSet<Labels>,
    specs: HashSet<Arc<PodSpec>>,
}

impl Shared {
    fn text(&mut self, text: &str) -> Text {
        self.texts.get(text).cloned().unwrap_or_else(|| share(&mut self.texts, text.into()))
    }

    fn labels(&mut self, labels: &fields::StringMap) -> Labels {
        let labels = labels.iter().map(|(key, value)| (self.text(key), self.text(value))).collect();
        share(&mut self.labels, labels)
    }

    fn spec(&mut self, spec: PodSpec) -> Arc<PodSpec> {
        share(&mut self.specs, Arc::new(spec))
    }
}

fn share<T: Clone + Eq + std::hash::Hash>(known: &mut HashSet<T>, value: T) -> T {
    known.get(&value).cloned().unwrap_or_else(|| {
        known.insert(value.clone());
        value
    })
}
