//! What was asked about: some nodes, pods, workloads or Services, and a namespace.

use std::collections::BTreeSet;

use nodeloss_index::WorkloadId;
use nodeloss_model::{Name, OwnerKind, OwnerRef, did_you_mean};
use nodeloss_model::{NodeId, PodId, listed};

use crate::Observation;

/// kubectl's names for Kubernetes' own kinds. Any other owner of pods can be asked about too.
const KINDS: [(&str, &[&str]); 9] = [
    ("Node", &["node", "nodes", "no"]),
    ("Pod", &["pod", "pods", "po"]),
    ("Service", &["svc", "service", "services"]),
    ("Deployment", &["deploy", "deployment", "deployments"]),
    ("StatefulSet", &["sts", "statefulset", "statefulsets"]),
    ("DaemonSet", &["ds", "daemonset", "daemonsets"]),
    ("ReplicaSet", &["rs", "replicaset", "replicasets"]),
    ("Job", &["job", "jobs"]),
    ("CronJob", &["cronjob", "cronjobs", "cj"]),
];

/// Those that do not follow from an owner's kind.
const SHORT_NAMES: [(&str, &str); 7] = [
    ("rc", "ReplicationController"),
    ("dc", "DeploymentConfig"),
    ("ro", "Rollout"),
    ("vm", "VirtualMachine"),
    ("vmi", "VirtualMachineInstance"),
    ("sps", "StrimziPodSet"),
    ("lws", "LeaderWorkerSet"),
];
/// Owners can form a loop.
const MOST_OWNERS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not KIND/NAME; the kinds are {kinds}, and owners of pods such as rollout", kinds = listed(KINDS.map(|kind| kind.1[0]), 9))]
    Malformed(String),
    #[error("there is no {subject}{hint}")]
    NotFound { subject: String, hint: String },
}

/// The default is everything.
#[derive(Debug, Clone, Default)]
pub struct Focus {
    pub(super) subjects: Vec<String>,
    namespace: Option<String>,
    nodes: BTreeSet<NodeId>,
    pods: BTreeSet<PodId>,
    workloads: BTreeSet<WorkloadId>,
    services: BTreeSet<String>,
}

/// The kind and name of each of the pod's owners, from the nearest up.
fn owners<'a>(
    observation: &'a Observation<'_>,
    id: PodId,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let (index, pod) = (&observation.index, observation.index.pod(id));
    let above = move |owner: &&OwnerRef| {
        index
            .cluster
            .owners
            .get(&(owner.kind.clone(), pod.name.sibling(&owner.name)))?
            .owner
            .as_deref()
    };
    let chain = std::iter::successors(pod.owner.as_deref(), above).take(MOST_OWNERS);
    let top = index.workload(id);
    chain.map(|owner| (&*owner.kind, &*owner.name)).chain([(&*top.kind, &*top.name.name)])
}

impl Focus {
    pub fn namespace(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::default() }
    }

    /// A subject is `KIND/NAME`, `KIND/NAMESPACE/NAME`, or a node's name.
    pub fn new(
        observation: &Observation<'_>,
        subjects: &[String],
        namespace: Option<&str>,
    ) -> Result<Self, Error> {
        let mut focus = Self { subjects: subjects.to_vec(), ..Self::namespace(namespace) };
        for subject in subjects {
            let (kind, name) = subject.split_once('/').unwrap_or(("node", subject));
            let kind = kind.split('.').next().unwrap_or_default().to_lowercase();
            let known = KINDS.iter().find(|(_, names)| names.contains(&kind.as_str()));
            let custom = || {
                let is_it = |other: &&str| {
                    let ending = kind.strip_prefix(&other.to_lowercase());
                    ending.is_some_and(|ending| ["", "s", "es"].contains(&ending))
                        || SHORT_NAMES.contains(&(&kind, other))
                };
                let seen = observation.index.pod_ids().flat_map(|id| owners(observation, id));
                let mut kinds = OwnerKind::all().map(|row| &*row.kind).chain(seen.map(|it| it.0));
                kinds.find(is_it).map(|kind| (kind, kind))
            };
            let known = known.map(|(kind, names)| (*kind, names[0])).or_else(custom);
            let (kind, called) = known.ok_or_else(|| Error::Malformed(subject.clone()))?;
            focus.add(observation, kind, name).map_err(|hint| {
                let place = namespace
                    .filter(|_| kind != "Node")
                    .map(|namespace| format!(" in {namespace}"));
                let subject = format!("{called} {name:?}{}", place.unwrap_or_default());
                Error::NotFound { subject, hint }
            })?;
        }
        Ok(focus)
    }

    pub(super) fn has_node(&self, node: NodeId) -> bool {
        self.subjects.is_empty() || self.nodes.contains(&node)
    }

    pub(super) fn has_pod(&self, observation: &Observation<'_>, pod: PodId) -> bool {
        (self.subjects.is_empty() || self.pods.contains(&pod))
            && self.is_inside(&observation.index.pod(pod).name)
    }

    pub(super) fn has_workload(&self, observation: &Observation<'_>, workload: WorkloadId) -> bool {
        (self.subjects.is_empty() || self.workloads.contains(&workload))
            && self.is_inside(&observation.index.workloads()[workload].name)
    }

    /// `name` is `namespace/name`.
    pub(super) fn has_service(&self, name: &str) -> bool {
        (self.subjects.is_empty() || self.services.contains(name))
            && self.namespace.as_deref().is_none_or(|it| name.split('/').next() == Some(it))
    }

    pub(super) fn is_inside(&self, name: &Name) -> bool {
        self.namespace.as_deref().is_none_or(|wanted| wanted == &*name.namespace)
    }

    fn add_services(&mut self, observation: &Observation<'_>, pods: &[PodId]) {
        let services = pods.iter().flat_map(|pod| observation.services_of(*pod));
        self.services.extend(services.map(|(name, _)| name.to_string()));
    }

    /// Fails with a hint.
    fn add(&mut self, observation: &Observation<'_>, kind: &str, name: &str) -> Result<(), String> {
        let (index, cluster) = (&observation.index, observation.index.cluster);
        if kind == "Node" {
            let names = cluster.nodes.iter().map(|node| &*node.name);
            let node = index.node_named(name).ok_or_else(|| did_you_mean(name, names))?;
            self.nodes.insert(node);
            self.pods.extend(&index.pods_on[node]);
            self.workloads.extend(index.pods_on[node].iter().map(|pod| index.workload_id(*pod)));
            self.add_services(observation, &index.pods_on[node]);
            return Ok(());
        }
        let (namespace, name) =
            name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name));
        let is_there = |other: &Name| {
            self.is_inside(other) && namespace.is_none_or(|wanted| wanted == &*other.namespace)
        };
        // The pod's own name, or those of its owners or its Services, by the kind.
        let names = |id: PodId| -> Vec<&str> {
            match kind {
                _ if !is_there(&index.pod(id).name) => Vec::new(),
                "Pod" => vec![&index.pod(id).name.name],
                "Service" => observation.services_of(id).map(|(name, _)| &*name.name).collect(),
                _ => owners(observation, id).filter(|it| it.0 == kind).map(|it| it.1).collect(),
            }
        };
        let pods: Vec<PodId> = index.pod_ids().filter(|id| names(*id).contains(&name)).collect();
        if pods.is_empty() {
            let hint = did_you_mean(name, index.pod_ids().flat_map(names).collect::<BTreeSet<_>>());
            return Err(if kind == "Pod" { hint } else { format!(" with any pod{hint}") });
        }
        match kind {
            "Service" => self.services.extend(
                pods.iter().map(|pod| format!("{}/{name}", index.pod(*pod).name.namespace)),
            ),
            _ => self.add_services(observation, &pods),
        }
        self.nodes.extend(pods.iter().filter_map(|pod| index.node_of(*pod)));
        self.workloads.extend(pods.iter().map(|pod| index.workload_id(*pod)));
        // A replacement that has not started may be waiting for a pod on a lost node.
        let waiting = pods
            .iter()
            .filter(|pod| !index.pod(**pod).ready && !observation.is_on_lost_node(**pod));
        for workload in waiting.map(|pod| index.workload_id(*pod)).collect::<BTreeSet<_>>() {
            let lost = index.workloads()[workload]
                .pods
                .iter()
                .filter(|pod| observation.is_on_lost_node(**pod));
            self.nodes.extend(lost.clone().filter_map(|pod| index.node_of(*pod)));
            self.pods.extend(lost);
        }
        self.pods.extend(pods);
        Ok(())
    }
}
