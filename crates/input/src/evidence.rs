//! What an incident leaves behind that the lean model lacks: Events, endpoints, attachments, and
//! the finer points of nodes, pods and Leases.

mod event;
mod fields;
mod pod;

use std::collections::BTreeMap;

use nodeloss_model::{Cluster, NODE_LEASES, Name, Span, Text, Time};
use serde::de::DeserializeOwned;
use serde_json::Result;

use crate::Tapped;
pub use event::{Event, Reason};
use fields::{Head, Object};
pub use pod::{Disruption, PodDetail};

/// A node's clock counts as wrong beyond this.
const CLOCK_TOLERANCE: Span = Span::secs(5);

/// The resources that hold evidence, beside those that a forecast reads: API path and name.
pub const RESOURCES: [(&str, &str); 3] = [
    ("/api/v1", "events"),
    ("/apis/discovery.k8s.io/v1", "endpointslices"),
    ("/apis/storage.k8s.io/v1", "volumeattachments"),
];

#[derive(Debug, Clone, Default)]
pub struct Evidence {
    /// What each kubelet that reports Ready=False gives as the cause.
    pub complaints: Kept<Option<String>>,
    pub pods: Kept<PodDetail>,
    /// Only those with a [`Reason`].
    pub events: Kept<Event>,
    pub slices: Kept<Slice>,
    pub attachments: Kept<VolumeAttachment>,
    pub leases: Kept<LeaseDetail>,
    pub budgets: Kept<Option<BudgetStatus>>,
    /// Whether there was any Event at all.
    pub has_events: bool,
    /// The place and the cause, for each object that could not be read.
    pub unreadable: Vec<String>,
}

/// Objects of one kind, each in its newest version. Those with no namespace are in `default`.
#[derive(Debug, Clone)]
pub struct Kept<T>(BTreeMap<Name, (u64, T)>);

/// An EndpointSlice.
#[derive(Debug, Clone)]
pub struct Slice {
    pub service: Text,
    /// Each pod, and whether it gets new connections.
    pub pods: Vec<(Text, bool)>,
}

#[derive(Debug, Clone)]
pub struct VolumeAttachment {
    pub volume: Text,
    pub node: Text,
    pub attached: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct LeaseDetail {
    pub acquired: Option<Time>,
    /// Its last write by the API server's clock, where `managedFields` shows it.
    pub written: Option<Time>,
}

/// The figures that the Eviction API goes by.
#[derive(Debug, Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetStatus {
    pub disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
}

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Kept<T> {
    pub fn get(&self, name: &Name) -> Option<&T> {
        self.0.get(name).map(|(_, object)| object)
    }

    /// Its `resourceVersion`, or 0.
    pub fn version(&self, name: &Name) -> u64 {
        self.0.get(name).map_or(0, |(version, _)| *version)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &T)> {
        self.0.iter().map(|(name, (_, object))| (name, object))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, object)| object)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, name: Name, version: u64, object: T) {
        if version >= self.version(&name) {
            self.0.insert(name, (version, object));
        }
    }

    pub fn remove(&mut self, name: &Name) {
        self.0.remove(name);
    }

    /// Whatever their versions, which fall when etcd is restored.
    fn replace_with(&mut self, newer: Self) {
        self.0.extend(newer.0);
    }

    fn read<Fields: DeserializeOwned>(
        &mut self,
        json: &[u8],
        convert: impl FnOnce(&Head, Fields) -> Option<T>,
    ) -> Result<()> {
        let (Object { metadata }, fields) =
            (serde_json::from_slice(json)?, serde_json::from_slice(json)?);
        if let Some(object) = convert(&metadata, fields) {
            self.insert(metadata.name(), metadata.version(), object);
        }
        Ok(())
    }
}

impl Evidence {
    /// The reader's tap. An object that cannot be read is listed, and left out.
    pub fn take(&mut self, object: Tapped<'_>) {
        if let Err(error) = self.read(&object) {
            let line = object.line + error.line().saturating_sub(1);
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            self.unreadable.push(format!("{}:{line}: {}: {cause}", object.origin, object.kind));
        }
    }

    pub fn complaint(&self, node: &str) -> Option<&str> {
        self.complaints.get(&Name::new("default", node))?.as_deref()
    }

    /// Dates each node's Lease by the API server's clock, where the node's own is wrong.
    pub fn correct_clocks(&self, cluster: &mut Cluster) {
        let of_nodes =
            cluster.leases.iter_mut().filter(|(name, _)| &*name.namespace == NODE_LEASES);
        for (name, lease) in of_nodes {
            let written = self.leases.get(name).and_then(|detail| detail.written);
            if let Some((written, renewed)) = written.zip(lease.renewed)
                && (written - renewed).max(renewed - written) > CLOCK_TOLERANCE
            {
                lease.renewed = Some(written);
            }
        }
    }

    /// Takes in objects that a watch has just delivered.
    pub fn absorb(&mut self, newer: Self) {
        self.complaints.replace_with(newer.complaints);
        self.pods.replace_with(newer.pods);
        self.events.replace_with(newer.events);
        self.slices.replace_with(newer.slices);
        self.attachments.replace_with(newer.attachments);
        self.leases.replace_with(newer.leases);
        self.budgets.replace_with(newer.budgets);
        self.has_events |= newer.has_events;
    }

    pub fn remove(&mut self, kind: &str, name: &Name) {
        match kind {
            "Node" => self.complaints.remove(name),
            "Pod" => self.pods.remove(name),
            "Event" => self.events.remove(name),
            "EndpointSlice" => self.slices.remove(name),
            "VolumeAttachment" => self.attachments.remove(name),
            "Lease" => self.leases.remove(name),
            "PodDisruptionBudget" => self.budgets.remove(name),
            _ => {}
        }
    }

    fn read(&mut self, &Tapped { api_version, kind, json, .. }: &Tapped<'_>) -> Result<()> {
        // A list's items may come with no version, and a custom kind may borrow a built-in name.
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        match (group, kind) {
            ("", "Node") => {
                self.complaints.read(json, |_, node: fields::Node| Some(node.complaint()))
            }
            // Most of a dump is pods, so they are read in one pass.
            ("", "Pod") => serde_json::from_slice(json).map(|pod: pod::Fields| {
                self.pods.insert(pod.metadata.name(), pod.metadata.version(), PodDetail::new(pod));
            }),
            ("" | "events.k8s.io", "Event") => {
                self.has_events = true;
                self.events.read(json, Event::new)
            }
            ("" | "discovery.k8s.io", "EndpointSlice") => self.slices.read(json, fields::slice),
            ("" | "storage.k8s.io", "VolumeAttachment") => {
                self.attachments.read(json, |_, attachment| fields::attachment(attachment))
            }
            ("" | "coordination.k8s.io", "Lease") => self.leases.read(json, |head, lease| {
                let fields::Lease { spec } = lease;
                let acquired = spec.and_then(|spec| spec.acquire_time.0);
                let written = head.last_write_to("/f:spec/f:renewTime", |_| true);
                Some(LeaseDetail { acquired, written })
            }),
            ("" | "policy", "PodDisruptionBudget") => {
                self.budgets.read(json, |_, budget: fields::Budget| {
                    Some(budget.status.and_then(|status| serde_json::from_value(status).ok()))
                })
            }
            _ => Ok(()),
        }
    }
}
