//! Follows each pod's owners up to its workload, and finds the controller that would replace it.

use std::collections::{BTreeMap, HashMap};

use nodeloss_model::{
    Cluster, Job, Name, Owner, OwnerRef, Pod, ReportedPods, Span, TEMPLATE_HASH, Text,
};

use crate::index::PodId;

pub type WorkloadId = usize;
pub type ControllerId = usize;

/// By name and kind.
type TopOwner = (Name, Text);

/// The kinds that make a ReplicaSet for each version of their template, and the label that tells them apart.
pub(crate) const HASH_LABELS: [(&str, &str); 2] =
    [("Deployment", TEMPLATE_HASH), ("Rollout", "rollouts-pod-template-hash")];

/// Owner references can form a loop.
const LONGEST_CHAIN: usize = 8;

/// A top owner. A bare or static pod is its own.
#[derive(Debug)]
pub struct Workload {
    pub name: Name,
    pub kind: Text,
    /// `namespace/name`, with `#Kind` where two kinds share a name.
    pub title: String,
    /// Without finished ones.
    pub pods: Vec<PodId>,
    /// The least and the most that its pods took to start.
    pub startup: Option<(Span, Span)>,
    /// The pods that its owners report, and the input lacks.
    pub missing_pods: usize,
}

/// A pod's direct owner.
#[derive(Debug)]
pub struct Controller<'a> {
    pub policy: Policy,
    /// `None` if the dump has only the reference to it.
    pub object: Option<&'a Owner>,
    pub pods: Vec<PodId>,
}

/// When a deleted pod is replaced.
#[derive(Debug, Clone, PartialEq)]
pub enum Policy {
    /// At once, as by a ReplicaSet.
    Replicas,
    /// Once the object is gone, and if `ordered` once every lower ordinal is Ready.
    Stateful {
        ordered: bool,
    },
    Job(Job),
    /// On the same node only.
    Daemon,
    Static,
    Bare,
    /// By a controller whose rules are not known here.
    Unknown(Text),
}

impl Policy {
    /// Whether its pods belong to their node, and are not missed elsewhere.
    pub fn is_per_node(&self) -> bool {
        matches!(self, Self::Daemon | Self::Static)
    }

    /// Whether a deleted pod's successor may come to look for a node.
    pub fn looks_for_nodes(&self) -> bool {
        !matches!(self, Self::Daemon | Self::Static | Self::Bare)
    }

    /// Whether a pod that is still Terminating has yet to be replaced.
    pub fn waits_until_gone(&self) -> bool {
        match self {
            Self::Stateful { .. } | Self::Daemon => true,
            Self::Job(job) => job.waits_for_failed,
            _ => false,
        }
    }
}

#[derive(Debug, Default)]
pub struct Ownership<'a> {
    pub workloads: Vec<Workload>,
    pub controllers: Vec<Controller<'a>>,
    pub of_pod: Vec<(WorkloadId, ControllerId)>,
}

impl<'a> Ownership<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut all = Self::default();
        let mut workload_ids: BTreeMap<TopOwner, WorkloadId> = BTreeMap::new();
        let mut by_owner: HashMap<(Name, Text), (WorkloadId, ControllerId)> = HashMap::new();
        for (id, pod) in cluster.pods.iter().enumerate() {
            let before =
                id.checked_sub(1).filter(|before| have_one_owner(&cluster.pods[*before], pod));
            let (workload, controller) =
                before.map(|before| all.of_pod[before]).unwrap_or_else(|| {
                    let direct = match pod.owner.as_ref().filter(|_| !pod.mirror) {
                        Some(owner) => (pod.name.sibling(&owner.name), owner.kind.clone()),
                        None => (pod.name.clone(), Text::default()),
                    };
                    *by_owner.entry(direct).or_insert_with(|| {
                        let workload = all.workload(&mut workload_ids, top_owner(cluster, pod));
                        all.controllers.push(controller_of(cluster, pod));
                        (workload, all.controllers.len() - 1)
                    })
                });
            all.of_pod.push((workload, controller));
            if !pod.finished {
                all.controllers[controller].pods.push(id);
                all.workloads[workload].add(id, pod);
            }
        }
        for (top, reported) in reported_pods(cluster) {
            let found = workload_ids.get(&top).map_or(0, |id| all.workloads[*id].pods.len());
            // Pods are listed before their owners. One made in between is seldom Ready by then.
            let missing = if found == 0 {
                reported.all.max(reported.ready)
            } else {
                reported.ready.saturating_sub(found)
            };
            if missing > 0 {
                let id = all.workload(&mut workload_ids, top);
                all.workloads[id].missing_pods = missing;
            }
        }
        let ids: Vec<_> = workload_ids.into_values().collect();
        let namesakes = ids.chunk_by(|a, b| all.workloads[*a].name == all.workloads[*b].name);
        for id in namesakes.filter(|ids| ids.len() > 1).flatten().collect::<Vec<_>>() {
            let workload = &mut all.workloads[*id];
            workload.title = format!("{}#{}", workload.name, workload.kind);
        }
        all
    }

    fn workload(&mut self, ids: &mut BTreeMap<TopOwner, WorkloadId>, top: TopOwner) -> WorkloadId {
        *ids.entry(top).or_insert_with_key(|(name, kind)| {
            let (name, kind, title) = (name.clone(), kind.clone(), name.to_string());
            self.workloads.push(Workload {
                name,
                kind,
                title,
                pods: vec![],
                startup: None,
                missing_pods: 0,
            });
            self.workloads.len() - 1
        })
    }
}

/// What each workload's status counts. A live list is complete whatever they say.
fn reported_pods(cluster: &Cluster) -> BTreeMap<TopOwner, ReportedPods> {
    let mut reported: BTreeMap<TopOwner, ReportedPods> = BTreeMap::new();
    let counts = |owner: &Owner| owner.reported != ReportedPods::default();
    if cluster.server_version.is_some() || !cluster.owners.values().any(counts) {
        return reported;
    }
    let now = crate::present::now(cluster);
    for ((kind, name), owner) in &cluster.owners {
        let is_newer_than_pods = owner.created.zip(now).is_some_and(|(made, now)| made > now);
        let above = owner.owner.as_ref();
        // The owner above counts the same pods again.
        if is_newer_than_pods || above.is_some_and(|it| object(cluster, name, it).is_some()) {
            continue;
        }
        let top = above
            .map_or((name.clone(), kind.clone()), |it| (name.sibling(&it.name), it.kind.clone()));
        let sum = reported.entry(top).or_default();
        (sum.all, sum.ready) = (sum.all + owner.reported.all, sum.ready + owner.reported.ready);
    }
    reported
}

impl Workload {
    pub fn why_incomplete(&self) -> Option<String> {
        let pods = crate::count(self.missing_pods, "pod");
        (self.missing_pods > 0).then(|| format!("the input lacks {pods} that its owner reports"))
    }

    fn add(&mut self, id: PodId, pod: &Pod) {
        self.pods.push(id);
        if let Some(took) = pod.startup {
            let (least, most) = self.startup.unwrap_or((took, took));
            self.startup = Some((least.min(took), most.max(took)));
        }
    }
}

fn have_one_owner(a: &Pod, b: &Pod) -> bool {
    a.owner.is_some()
        && !a.mirror
        && !b.mirror
        && a.owner == b.owner
        && a.name.namespace == b.name.namespace
}

fn object<'a>(cluster: &'a Cluster, owned: &Name, owner: &OwnerRef) -> Option<&'a Owner> {
    let key = (owner.kind.clone(), owned.sibling(&owner.name));
    cluster.owners.get(&key).filter(|_| owner.built_in)
}

fn controller_of<'a>(cluster: &'a Cluster, pod: &Pod) -> Controller<'a> {
    let object = pod.owner.as_ref().and_then(|owner| object(cluster, &pod.name, owner));
    let policy = match &pod.owner {
        _ if pod.mirror => Policy::Static,
        None => Policy::Bare,
        Some(owner) => match if owner.built_in { &*owner.kind } else { "" } {
            "ReplicaSet" | "ReplicationController" => Policy::Replicas,
            "StatefulSet" => Policy::Stateful { ordered: object.is_none_or(|set| !set.parallel) },
            "Job" => match object.and_then(|job| job.managed_by.as_ref()) {
                Some(manager) => Policy::Unknown(format!("a Job managed by {manager}").into()),
                None => Policy::Job(object.and_then(|job| job.job).unwrap_or_default()),
            },
            "DaemonSet" => Policy::Daemon,
            _ => Policy::Unknown(owner.kind.clone()),
        },
    };
    Controller { policy, object, pods: vec![] }
}

fn top_owner(cluster: &Cluster, pod: &Pod) -> (Name, Text) {
    let Some(direct) = pod.owner.as_ref().filter(|_| !pod.mirror) else {
        return (pod.name.clone(), "Pod".into());
    };
    let mut top = match object(cluster, &pod.name, direct) {
        Some(_) => direct.clone(),
        None => deployment_by_name(pod, direct).unwrap_or_else(|| direct.clone()),
    };
    for _ in 0..LONGEST_CHAIN {
        match object(cluster, &pod.name, &top).and_then(|object| object.owner.as_ref()) {
            Some(above) => top = above.clone(),
            None => break,
        }
    }
    (pod.name.sibling(&top.name), top.kind)
}

/// These kinds name a ReplicaSet after themselves and the hash that they label its pods with.
fn deployment_by_name(pod: &Pod, owner: &OwnerRef) -> Option<OwnerRef> {
    let kinds = HASH_LABELS.into_iter().filter(|_| &*owner.kind == "ReplicaSet");
    kinds.into_iter().find_map(|(kind, label)| {
        let name = owner.name.strip_suffix(&**pod.labels.get(label)?)?.strip_suffix('-')?;
        Some(OwnerRef { kind: kind.into(), name: name.into(), built_in: true })
    })
}

/// The number at the end of a StatefulSet pod's name.
pub fn ordinal(pod: &Pod) -> Option<u64> {
    pod.name.name.rsplit('-').next()?.parse().ok()
}
