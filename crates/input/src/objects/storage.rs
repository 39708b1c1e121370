//! Volumes, claims and CSI drivers.

use std::collections::BTreeMap;

use nodeloss_model::{Backing, Claim, Name, Text, Volume};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::selectors::NodeTerms;
use super::{Object, Objects};
use crate::wire::{List, Or};

const ATTACHED_DISKS: [&str; 10] = [
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "fc",
    "flexVolume",
    "gcePersistentDisk",
    "iscsi",
    "photonPersistentDisk",
    "rbd",
    "vsphereVolume",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSpec {
    access_modes: List<String>,
    node_affinity: Or<Affinity>,
    csi: Option<Csi>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affinity {
    required: Option<NodeTerms>,
}

#[derive(Deserialize)]
struct Csi {
    driver: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimSpec {
    volume_name: Option<Text>,
    access_modes: List<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DriverSpec {
    attach_required: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeSpec {
    drivers: List<NodeDriver>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeDriver {
    name: Or<String>,
    allocatable: Or<Allocatable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allocatable {
    count: Option<i64>,
}

impl Objects {
    pub(super) fn add_volume_limits(&mut self, name: Name, node: Object<NodeSpec>) {
        let limit = |it: &NodeDriver| Some((self.shared.text(&it.name), it.allocatable.count?));
        self.cluster
            .volume_limits
            .insert(name.name, node.spec.drivers.iter().filter_map(limit).collect());
    }

    pub(super) fn add_volume(
        &mut self,
        name: Name,
        Object { metadata, spec, .. }: Object<VolumeSpec>,
    ) {
        let is_disk = ATTACHED_DISKS.iter().any(|source| spec.others.contains_key(*source));
        let volume = Volume {
            labels: self.shared.labels(&metadata.labels),
            node_affinity: spec.node_affinity.required.as_ref().map(NodeTerms::to_model),
            single_node: !spec.access_modes.iter().any(|mode| mode.ends_with("Many")),
            backing: match &spec.csi {
                Some(csi) => Backing::Csi(csi.driver.clone()),
                None if is_disk => Backing::Disk,
                None => Backing::Mount,
            },
        };
        self.cluster.volumes.insert(name.name, volume);
    }

    pub(super) fn add_claim(&mut self, name: Name, Object { spec, .. }: Object<ClaimSpec>) {
        let claim = Claim {
            volume: spec.volume_name.clone().filter(|volume| !volume.is_empty()),
            single_pod: spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"),
            shared: !spec.access_modes.is_empty()
                && spec.access_modes.iter().all(|mode| mode.ends_with("Many")),
        };
        self.cluster.claims.insert(name, claim);
    }

    pub(super) fn add_driver(&mut self, name: Name, driver: Object<DriverSpec>) {
        self.cluster.driver_attaches.insert(name.name, driver.spec.attach_required.unwrap_or(true));
    }
}
