//! The model and the evidence, kept up to date one object at a time.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use nodeloss_input::evidence::Evidence;
use nodeloss_input::stored::{Identity, Stored, Watched};
use nodeloss_input::{Error, Reader, Tapped, holds};
use nodeloss_model::{Cluster, Name, PodSpec, Text, is_built_in};

use crate::optional::autoscaler_namespace;

/// An object whose kind only its watch knows.
pub(super) struct Raw {
    identity: Identity,
    json: Vec<u8>,
}

impl Stored for Raw {
    fn parse(json: &[u8]) -> Result<Self, Error> {
        Ok(Self { identity: Identity::parse(json)?, json: json.to_vec() })
    }
}

impl Watched for Raw {
    fn identity(&self) -> &Identity {
        &self.identity
    }
}

/// One object, as a cluster that holds nothing else.
pub(super) struct Fragment {
    pub name: Name,
    cluster: Cluster,
    evidence: Evidence,
}

/// The reader puts what has no namespace in `default`.
pub(super) fn key(Identity { name, .. }: &Identity) -> Name {
    if name.namespace.is_empty() { Name::new("default", &name.name) } else { name.clone() }
}

impl Fragment {
    pub fn autoscaler_namespace(&self) -> Option<Text> {
        autoscaler_namespace(self.cluster.pods.first()?)
    }
}

impl Raw {
    /// An object that cannot be read leaves only a remark in the evidence.
    pub fn into_fragment(self, api_version: &str, kind: &str) -> Box<Fragment> {
        let head = format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}List","items":["#);
        let page = [head.as_bytes(), &self.json, b"]}"].concat();
        let (name, mut evidence) = (key(&self.identity), Evidence::default());
        let mut tap = |object: Tapped<'_>| evidence.take(object);
        let mut reader = Reader::tapped(Some(&mut tap));
        let failure = reader.read_page(&name.to_string(), &page).err();
        let mut cluster = reader.finish();
        evidence.unreadable.extend(failure.map(|error| error.to_string()));
        evidence.correct_clocks(&mut cluster);
        Box::new(Fragment { name, cluster, evidence })
    }
}

#[derive(Default)]
pub(super) struct Store {
    pub cluster: Cluster,
    pub evidence: Evidence,
    specs: HashSet<Arc<PodSpec>>,
    /// The extended resources that each DeviceClass or pod shows to be devices, by kind and name.
    devices: BTreeMap<(String, Name), BTreeSet<Text>>,
}

/// The API lists in about this order, so most of a list is appended.
fn put<T, K: Ord>(sorted: &mut Vec<T>, item: T, key: impl Fn(&T) -> &K) {
    match sorted.binary_search_by(|present| key(present).cmp(key(&item))) {
        Ok(position) => sorted[position] = item,
        Err(position) => sorted.insert(position, item),
    }
}

impl Store {
    pub fn apply(&mut self, group: &str, kind: &str, fragment: Fragment) {
        let Fragment { name, cluster, mut evidence } = fragment;
        let Cluster {
            nodes,
            pods,
            owners,
            services,
            budgets,
            claims,
            volumes,
            driver_attaches,
            volume_limits,
            longhorn_deletion_policy,
            quotas,
            autoscaling,
            namespaces,
            namespace_importance,
            webhooks,
            leases,
            control_plane,
            holds,
            newest_event,
            device_resources,
            latency_profile: _,
            server_version: _,
            forbidden: _,
            unavailable: _,
            unread: _,
            patches: _,
        } = cluster;
        if let Some(flaw) = evidence.unreadable.pop() {
            self.remove(group, kind, &name);
            self.evidence.unreadable = vec![flaw];
        } else if !is_built_in(group) {
            // The reader leaves out an odd NodeClaim, whose older version must not stay.
            self.remove(group, kind, &name);
        }
        self.set_devices(kind, &name, device_resources);
        let whole = &mut self.cluster;
        nodes.into_iter().for_each(|node| put(&mut whole.nodes, node, |node| &node.name));
        for mut pod in pods {
            pod.spec = self.specs.get(&pod.spec).cloned().unwrap_or(pod.spec);
            self.specs.insert(pod.spec.clone());
            whole.control_plane.remove(&pod.name);
            put(&mut whole.pods, pod, |pod| &pod.name);
        }
        if self.specs.len() > whole.pods.len() * 2 {
            self.specs.retain(|spec| Arc::strong_count(spec) > 1);
        }
        if leases.contains_key(&Name::new("kube-system", holds::LEASE)) {
            whole.holds = holds;
        }
        whole.owners.extend(owners);
        whole.services.extend(services);
        whole.budgets.extend(budgets);
        whole.claims.extend(claims);
        whole.volumes.extend(volumes);
        whole.driver_attaches.extend(driver_attaches);
        whole.volume_limits.extend(volume_limits);
        whole.longhorn_deletion_policy =
            longhorn_deletion_policy.or(whole.longhorn_deletion_policy.take());
        whole.quotas.extend(quotas);
        whole.autoscaling.pools.extend(autoscaling.pools);
        whole.autoscaling.claims.extend(autoscaling.claims);
        namespaces.keys().for_each(|name| drop(whole.namespace_importance.remove(name)));
        whole.namespace_importance.extend(namespace_importance);
        whole.namespaces.extend(namespaces);
        whole.webhooks.extend(webhooks);
        whole.leases.extend(leases);
        whole.control_plane.extend(control_plane);
        whole.newest_event = whole.newest_event.max(newest_event);
        self.evidence.absorb(evidence);
    }

    fn set_devices(&mut self, kind: &str, name: &Name, resources: BTreeSet<Text>) {
        if resources.is_empty() && self.devices.is_empty() {
            return;
        }
        let key = (kind.to_owned(), name.clone());
        let before = self.devices.remove(&key).unwrap_or_default();
        let has_fewer = !before.is_subset(&resources);
        self.cluster.device_resources.extend(resources.iter().cloned());
        self.devices.extend((!resources.is_empty()).then_some((key, resources)));
        if has_fewer {
            self.cluster.device_resources = self.devices.values().flatten().cloned().collect();
        }
    }

    /// A custom kind may borrow the name of another kind.
    fn remove_custom(&mut self, group: &str, kind: &str, name: &Name) {
        let whole = &mut self.cluster;
        match (group, kind) {
            ("karpenter.sh", "NodePool") => drop(whole.autoscaling.pools.remove(&name.name)),
            ("karpenter.sh", "NodeClaim") => drop(whole.autoscaling.claims.remove(&name.name)),
            ("longhorn.io", "Setting") => whole.longhorn_deletion_policy = None,
            _ => self.remove_owner(group, kind, name),
        }
    }

    fn remove_owner(&mut self, group: &str, kind: &str, name: &Name) {
        let key = (Text::from(kind), name.clone());
        let row = self.cluster.owners.get(&key).and_then(|owner| owner.row);
        if row.is_some_and(|row| row.is(group, kind)) {
            self.cluster.owners.remove(&key);
        }
    }

    pub fn remove(&mut self, group: &str, kind: &str, name: &Name) {
        if !is_built_in(group) {
            return self.remove_custom(group, kind, name);
        }
        self.evidence.remove(kind, name);
        self.set_devices(kind, name, BTreeSet::new());
        let (whole, short) = (&mut self.cluster, &name.name);
        match kind {
            "Node" => {
                // A k3s server's flags are filed under its name.
                whole.control_plane.retain(|name, _| name.namespace != *short);
                drop(whole.node_index(short).map(|position| whole.nodes.remove(position)));
            }
            "Pod" => {
                whole.control_plane.remove(name);
                let position = whole.pods.binary_search_by(|pod| pod.name.cmp(name));
                drop(position.map(|position| whole.pods.remove(position)));
            }
            "Lease" if *name == Name::new("kube-system", holds::LEASE) => {
                whole.holds.clear();
                whole.leases.remove(name);
            }
            "Lease" => drop(whole.leases.remove(name)),
            "Service" => drop(whole.services.remove(name)),
            "PodDisruptionBudget" => drop(whole.budgets.remove(name)),
            "PersistentVolumeClaim" => drop(whole.claims.remove(name)),
            "PersistentVolume" => drop(whole.volumes.remove(short)),
            "CSIDriver" => drop(whole.driver_attaches.remove(short)),
            "CSINode" => drop(whole.volume_limits.remove(short)),
            "ResourceQuota" => drop(whole.quotas.remove(name)),
            "Namespace" => {
                drop((whole.namespaces.remove(short), whole.namespace_importance.remove(short)))
            }
            _ => {
                whole.webhooks.remove(&(Text::from(kind), short.clone()));
                self.remove_owner(group, kind, name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use nodeloss_model::group_of;
    use serde_json::json;

    use super::*;

    #[test]
    fn whatever_an_object_adds_goes_with_it_and_not_with_a_namesake() {
        let kinds = [
            ("v1", "ResourceQuota"),
            ("storage.k8s.io/v1", "CSINode"),
            ("resource.k8s.io/v1", "DeviceClass"),
            ("karpenter.sh/v1", "NodePool"),
            ("karpenter.sh/v1", "NodeClaim"),
            ("longhorn.io/v1beta2", "Setting"),
            ("apps/v1", "StatefulSet"),
            ("apps.kruise.io/v1beta1", "StatefulSet"),
        ];
        let name = Name::new("prod", nodeloss_input::LONGHORN_DELETION_POLICY);
        let object = json!({
            "metadata": {"namespace": "prod", "name": &*name.name, "resourceVersion": "1", "labels": {"karpenter.sh/nodepool": "a"}},
            "spec": {"extendedResourceName": "example.com/gpu"},
        });
        let is_empty =
            |store: &Store| format!("{:?}", store.cluster) == format!("{:?}", Cluster::default());
        for (api_version, kind) in kinds {
            let (mut store, raw) = (Store::default(), Raw::parse(object.to_string().as_bytes()));
            store.apply(
                group_of(api_version),
                kind,
                *raw.unwrap().into_fragment(api_version, kind),
            );
            store.remove("example.com", kind, &name);
            assert!(!is_empty(&store), "{kind}");
            store.remove(group_of(api_version), kind, &name);
            assert!(is_empty(&store), "{kind}");
        }
    }
}
