//! A volume for each claim, with the original's reach and on the sandbox's own driver.

use std::collections::BTreeSet;

use nodeloss_index::{Attachment, attachment};
use nodeloss_model::Name;
use nodeloss_model::PodId;
use serde_json::{Value, json};

use super::{Builder, labels, object};

const DRIVER: &str = "disk.sandbox.nodeloss.io";

impl Builder<'_> {
    pub(super) fn volumes(&mut self, pods: &[PodId]) -> Vec<Value> {
        let pods = pods.iter().map(|pod| self.index.pod(*pod));
        let claims: BTreeSet<Name> = pods
            .flat_map(|pod| pod.spec.claims.iter().map(|claim| pod.name.sibling(claim)))
            .collect();
        claims.iter().enumerate().flat_map(|(number, claim)| self.volume(number, claim)).collect()
    }

    fn volume(&mut self, number: usize, name: &Name) -> [Value; 2] {
        let cluster = self.index.cluster;
        let claim = cluster.claims.get(name);
        let original =
            claim.and_then(|claim| cluster.volumes.get_key_value(claim.volume.as_ref()?));
        let mode = match attachment(cluster, name) {
            _ if claim.is_some_and(|claim| claim.single_pod) => "ReadWriteOncePod",
            Attachment::Exclusive => "ReadWriteOnce",
            Attachment::Free | Attachment::Unknown => "ReadWriteMany",
        };
        let (volume_name, size) = (format!("volume-{number}"), json!({"storage": "1Gi"}));
        let mut volume = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume_name},
            "spec": {
                "accessModes": [mode], "capacity": size, "csi": {"driver": DRIVER, "volumeHandle": volume_name},
                "claimRef": {"namespace": name.namespace, "name": name.name},
            },
        });
        match original {
            Some((name, original)) => {
                volume["metadata"]["labels"] = labels(&original.labels).into();
                volume["spec"]["nodeAffinity"] =
                    self.originals.get("PersistentVolume", &Name::new("", name)).clone();
            }
            None => self
                .differs("Claims whose volume is not in the input, so any node of the sandbox can mount them", name),
        }
        let spec = json!({"accessModes": [mode], "volumeName": volume_name, "resources": {"requests": size}});
        let mut claim = object("v1", "PersistentVolumeClaim", name, spec);
        claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
        [claim, volume]
    }
}
