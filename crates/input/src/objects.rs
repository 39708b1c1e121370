//! Keeps the fields that matter from each kind of object, and skips all others.

mod autoscaler_status;
mod bad_tolerations;
mod control_plane;
mod custom_owner;
mod fields;
mod karpenter;
mod lease;
mod new_pod;
mod node;
mod owner;
mod patch;
mod pod;
mod pod_spec;
mod quota;
mod replicas;
mod resize;
mod selectors;
mod shared;
mod storage;
pub mod stored;
mod traffic;
mod type_meta;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use nodeloss_model::{
    AUTOSCALER_STATUS, Cluster, ControlPlanePod, Name, Node, OwnerKind, Patch, Pod, RESCUE, Text,
    group_of, is_built_in,
};
use rayon::slice::ParallelSliceMut;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::Piece;
use crate::error::{Flaw, TEMPLATE};
use crate::limits::MOST_OBJECTS;
use crate::wire::{List, Or, Stamp, Word, version_number};
pub use control_plane::ETCD_NAMESPACES;
use fields::Meta;
use lease::LeaseSpec;
pub use new_pod::NewPod;
pub use owner::{read_job, read_template};
pub(crate) use shared::Shared;
pub(crate) use type_meta::TypeMeta;

#[derive(Default, Deserialize)]
#[serde(default, bound = "Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default")]
struct Object<Spec, Status = IgnoredAny> {
    metadata: Meta,
    spec: Or<Spec>,
    status: Or<Status>,
    webhooks: List<webhook::Fields>,
}

/// What is kept of one object, with its `resourceVersion`.
pub(crate) struct Kept(u64, Content);

enum Content {
    /// With the extended resources that it got from devices.
    Pod(Box<(Pod, Option<ControlPlanePod>, Vec<Text>)>),
    /// With its kind and name, unless it is one of many that count together.
    Other(Option<(Text, Name)>, Box<dyn FnOnce(&mut Objects) + Send>),
}

impl Shared {
    /// `None` for a kind that does not matter.
    pub fn parse(&self, of: &TypeMeta, object: Piece<'_>) -> Result<Option<Kept>, Flaw> {
        self.parse_strictly(of, object).or_else(|flaw| {
            let json = self.passes_bad_tolerations.then(|| bad_tolerations::left_out(object));
            self.parse_strictly(of, Piece { json: &json.flatten().ok_or(flaw)?, ..object })
        })
    }

    fn parse_strictly(&self, of: &TypeMeta, object: Piece<'_>) -> Result<Option<Kept>, Flaw> {
        let kind = of.kind.as_str();
        if kind == "Node" && of.api_version.starts_with("config.openshift.io/") {
            return self.keep("Node.config", object, Objects::add_node_config).map(Some);
        }
        let group = group_of(&of.api_version);
        let row = (kind != "Pod").then(|| OwnerKind::find(group, kind)).flatten();
        // A changed manifest also bears on a forecast through the tolerations that it hands down.
        let is_changed = |row: &OwnerKind| self.reads_manifests() && !row.tolerations.is_empty();
        if let Some(row) = row.filter(|row| row.is_read() || is_changed(row)) {
            let (name, version, owner) = self.owner(row, object)?;
            if let Some(pod_fields) =
                self.takes_patches.then(|| patch::fields(row, object)).flatten()
            {
                let (kind, values) = (self.text(kind), Box::new(owner));
                return Ok(Some(Kept::patches(vec![Patch::Owner {
                    kind,
                    name,
                    values,
                    pod_fields,
                }])));
            }
            let key = (self.text(kind), name);
            return Ok(Some(Kept::other(version, Some(key.clone()), |objects| {
                drop(objects.cluster.owners.insert(key, owner))
            })));
        }
        if !is_built_in(group) {
            return self.parse_custom(group, kind, object);
        }
        let kept = match kind {
            "Pod" => self.pod(object),
            "Node" => self.keep(kind, object, Objects::add_node),
            "Service" => self.keep(kind, object, Objects::add_service),
            "PodDisruptionBudget" => self.keep(kind, object, Objects::add_budget),
            "PersistentVolume" => self.keep(kind, object, Objects::add_volume),
            "PersistentVolumeClaim" => self.keep(kind, object, Objects::add_claim),
            "CSIDriver" => self.keep(kind, object, Objects::add_driver),
            "CSINode" => self.keep(kind, object, Objects::add_volume_limits),
            "ResourceQuota" => self.keep(kind, object, Objects::add_quota),
            "ConfigMap" => {
                let is_status = object.parse::<Named>().is_ok_and(|it| it.is(AUTOSCALER_STATUS));
                if !is_status {
                    return Ok(self.pass_over(kind, object));
                }
                let groups = autoscaler_status::groups(object);
                self.keep(kind, object, |objects, _, _: Object<IgnoredAny>| {
                    objects.cluster.autoscaling.groups = Some(groups)
                })
            }
            "Namespace" => self.keep(kind, object, Objects::add_namespace),
            "DeviceClass" => self.keep(kind, object, Objects::add_device_class),
            "Lease" => {
                let reports = lease::reports(object);
                self.keep(kind, object, |objects, name, lease| {
                    objects.add_lease(name, lease, reports)
                })
            }
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
                let shared_kind = self.text(kind);
                if let Some(patches) = self.webhook_patches(&shared_kind, object)? {
                    return Ok(Some(Kept::patches(patches)));
                }
                self.keep(kind, object, |objects, name, configuration: Object<IgnoredAny>| {
                    let webhooks =
                        configuration.webhooks.iter().filter_map(webhook::Fields::to_model);
                    objects.cluster.webhooks.insert((shared_kind, name.name), webhooks.collect());
                })
            }
            "Event" => {
                // An Event only helps to date the dump, so an odd one is not worth a refusal.
                let event: EventTimes = object.parse().unwrap_or_default();
                let at = event.last_timestamp.0.max(event.event_time.0);
                Ok(Kept::other(0, None, move |Objects { cluster, .. }| {
                    cluster.newest_event = cluster.newest_event.max(at)
                }))
            }
            _ => {
                // Without its pods or nodes, a cluster would be judged wrongly and in silence.
                let meant = ["Pod", "Node"]
                    .into_iter()
                    .find(|known| known.eq_ignore_ascii_case(kind.trim()));
                let misspelt = |meant| {
                    Err(Flaw::at(
                        object.line,
                        format!("there is no kind {kind:?}; did you mean {meant}?"),
                    ))
                };
                return meant.map_or_else(|| Ok(self.pass_over(kind, object)), misspelt);
            }
        };
        kept.map(Some)
    }

    /// A custom resource that owns no pods.
    fn parse_custom(
        &self,
        group: &str,
        kind: &str,
        object: Piece<'_>,
    ) -> Result<Option<Kept>, Flaw> {
        let kept = match (group, kind) {
            ("karpenter.sh", "NodePool") => {
                let pool = karpenter::pool(object, self);
                self.keep(kind, object, |objects, name, _: Object<IgnoredAny>| {
                    drop(objects.cluster.autoscaling.pools.insert(name.name, pool))
                })
            }
            // A claim only refines what its pool and its Node show, so an odd one is left out.
            ("karpenter.sh", "NodeClaim") => {
                return Ok(self.keep(kind, object, Objects::add_node_claim).ok());
            }
            ("longhorn.io", "Setting")
                if object.parse::<Named>().is_ok_and(|it| it.is(LONGHORN_DELETION_POLICY)) =>
            {
                let policy = object.parse::<SettingValue>()?.value.0;
                self.keep(kind, object, |objects, _, _: Object<IgnoredAny>| {
                    objects.cluster.longhorn_deletion_policy = Some(policy)
                })
            }
            _ => return Ok(self.pass_over(kind, object)),
        };
        kept.map(Some)
    }

    /// Whoever wrote a manifest expects it to count, so those that do not are named.
    fn pass_over(&self, kind: &str, object: Piece<'_>) -> Option<Kept> {
        self.reads_manifests().then_some(())?;
        let name = object.parse::<serde_json::Value>().ok()?["metadata"]["name"].take();
        let unread = format!("{kind} {}", name.as_str()?);
        Some(Kept::other(0, None, |objects| _ = objects.cluster.unread.insert(unread)))
    }

    fn keep<Spec, Status>(
        &self,
        kind: &str,
        piece: Piece<'_>,
        add: impl FnOnce(&mut Objects, Name, Object<Spec, Status>) + Send + 'static,
    ) -> Result<Kept, Flaw>
    where
        Spec: DeserializeOwned + Default + Send + 'static,
        Status: DeserializeOwned + Default + Send + 'static,
    {
        let (name, version, object) = self.identify(kind, piece)?;
        Ok(Kept::other(version, Some((self.text(kind), name.clone())), |objects| {
            add(objects, name, object)
        }))
    }

    fn identify<Spec, Status>(
        &self,
        kind: &str,
        piece: Piece<'_>,
    ) -> Result<(Name, u64, Object<Spec, Status>), Flaw>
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
        let name = [&meta.name, &meta.generate_name].into_iter().find(|name| !name.is_empty());
        let name = name.ok_or_else(|| Flaw::at(piece.line, format!("this {kind} has no name")))?;
        if [name, &meta.namespace]
            .iter()
            .any(|text| text.as_bytes().windows(2).any(|pair| pair == b"{{"))
        {
            return Err(Flaw::at(piece.line, TEMPLATE));
        }
        let name = Name { namespace: self.namespace(&meta.namespace), name: name.as_str().into() };
        Ok((name, version_number(&meta.resource_version), object))
    }
}

impl Kept {
    /// Several patches of one object add up, so none takes the place of another.
    fn patches(patches: Vec<Patch>) -> Self {
        Self::other(0, None, |objects| objects.cluster.patches.extend(patches))
    }

    fn other(
        version: u64,
        key: Option<(Text, Name)>,
        add: impl FnOnce(&mut Objects) + Send + 'static,
    ) -> Self {
        Self(version, Content::Other(key, Box::new(add)))
    }
}

#[derive(Default)]
pub(crate) struct Objects {
    pub shared: Arc<Shared>,
    cluster: Cluster,
    nodes: BTreeMap<Text, Node>,
    /// Every copy, with its version and its place in the input.
    pods: Vec<(Pod, u64, usize)>,
    /// The version kept of each other object, by kind and name.
    versions: HashMap<(Text, Name), u64>,
}

impl Objects {
    /// Of two copies of an object, the newer is kept, and failing that the later.
    pub fn add(&mut self, Kept(version, content): Kept, line: usize) -> Result<(), Flaw> {
        if self.pods.len() + self.versions.len() >= MOST_OBJECTS {
            return Err(Flaw::at(line, format!("the input has over {MOST_OBJECTS} objects")));
        }
        match content {
            Content::Pod(pod) => {
                let (pod, control_plane, devices) = *pod;
                self.cluster.device_resources.extend(devices);
                if let Some(component) = control_plane
                    .filter(|_| self.is_newest(("Pod".into(), pod.name.clone()), version))
                {
                    self.cluster.control_plane.insert(pod.name.clone(), component);
                }
                self.pods.push((pod, version, self.pods.len()));
            }
            Content::Other(key, add) => {
                if key.is_none_or(|key| self.is_newest(key, version)) {
                    add(self);
                }
            }
        }
        Ok(())
    }

    fn is_newest(&mut self, key: (Text, Name), version: u64) -> bool {
        let kept = self.versions.entry(key).or_default();
        *kept = version.max(*kept);
        *kept == version
    }

    pub fn into_cluster(mut self) -> Cluster {
        drop((self.versions, self.shared));
        let order = |a: &(Pod, u64, usize), b: &(Pod, u64, usize)| {
            (&a.0.name, b.1, b.2).cmp(&(&b.0.name, a.1, a.2))
        };
        if !self.pods.is_sorted_by(|a, b| order(a, b).is_le()) {
            self.pods.par_sort_unstable_by(order);
        }
        self.pods.dedup_by(|later, newest| later.0.name == newest.0.name);
        let pods = self.pods.into_iter().map(|(pod, ..)| pod).collect();
        // A map that was filled in order is half empty, and owners are large.
        let owners = self.cluster.owners.into_iter().collect();
        Cluster { nodes: self.nodes.into_values().collect(), pods, owners, ..self.cluster }
    }

    fn add_namespace(&mut self, name: Name, namespace: Object<IgnoredAny>) {
        let importance = namespace.metadata.annotations.importance.clone();
        self.cluster.namespace_importance.extend(importance.map(|it| (name.name.clone(), it)));
        let Meta { mut labels, annotations, .. } = namespace.metadata;
        // The label means the same, and only labels are kept.
        if fields::is_false(&annotations.rescue) {
            labels.0.insert(RESCUE.into(), Or("false".into()));
        }
        self.cluster.namespaces.insert(name.name, self.shared.labels(&labels));
    }

    fn add_device_class(&mut self, _: Name, class: Object<DeviceClassSpec>) {
        self.cluster.device_resources.extend(class.spec.0.extended_resource_name);
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceClassSpec {
    extended_resource_name: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EventTimes {
    last_timestamp: Stamp,
    event_time: Stamp,
}

/// The one Longhorn Setting that is read.
pub const LONGHORN_DELETION_POLICY: &str = "node-down-pod-deletion-policy";

#[derive(Default, Deserialize)]
#[serde(default)]
struct SettingValue {
    value: Or<Text>,
}

/// For a kind of which only one object matters. The others may hold anything.
#[derive(Deserialize)]
struct Named {
    metadata: OwnName,
}

#[derive(Deserialize)]
struct OwnName {
    name: Word,
}

impl Named {
    fn is(&self, name: &str) -> bool {
        self.metadata.name == name
    }
}
