//! Follows each pod's owners up to its workload, and finds the controller that would replace it.

use std::collections::{BTreeMap, HashMap};

use nodeloss_model::{
    Cluster, Name, Owner, OwnerKind, OwnerRef, Pod, PodId, Replaces, ReportedPods, Span, Text,
    count, define_id,
};

define_id!(
    /// A position in [`Ownership::workloads`].
    pub WorkloadId
);
define_id!(
    /// A position in [`Ownership::controllers`].
    pub ControllerId
);

/// By name and kind.
type TopOwner = (Name, Text);

/// Owner references can form a loop.
const LONGEST_CHAIN: usize = 8;

/// A top owner. A bare or static pod is its own.
#[derive(Debug)]
pub struct Workload {
    /// Its namespace and name.
    pub name: Name,
    /// Such as `Deployment`, or `Pod`.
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
    /// When it replaces a deleted pod.
    pub replaces: Replaces,
    /// `None` if the dump has only the reference to it.
    pub object: Option<&'a Owner>,
    /// Without finished ones.
    pub pods: Vec<PodId>,
}

impl Controller<'_> {
    /// The `nodeName` in its template, which binds each replacement without the scheduler.
    pub fn pinned_to(&self) -> Option<&Text> {
        self.object?.pinned_to.as_ref()
    }

    /// How a sentence names it, as the owner of `pod`.
    pub fn description(&self, pod: &Pod) -> String {
        match self.object.and_then(|job| job.managed_by.as_ref()) {
            Some(manager) => format!("a Job managed by {manager}"),
            None => pod.owner.as_ref().map(|owner| owner.kind.to_string()).unwrap_or_default(),
        }
    }
}

/// Who owns each pod of a cluster.
#[derive(Debug, Default)]
pub struct Ownership<'a> {
    /// The top owners.
    pub workloads: Vec<Workload>,
    /// The direct owners.
    pub controllers: Vec<Controller<'a>>,
    /// By pod.
    pub of_pod: Vec<(WorkloadId, ControllerId)>,
}

impl<'a> Ownership<'a> {
    /// Follows the owner references of every pod.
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
                        (workload, ControllerId::new(all.controllers.len() - 1))
                    })
                });
            all.of_pod.push((workload, controller));
            if !pod.finished {
                all.controllers[controller].pods.push(PodId::new(id));
                all.workloads[workload].add(PodId::new(id), pod);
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
            WorkloadId::new(self.workloads.len() - 1)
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
    let now = crate::dump_time(cluster);
    for ((kind, name), owner) in &cluster.owners {
        let is_newer_than_pods = owner.created.zip(now).is_some_and(|(made, now)| made > now);
        let above = owner.owner.as_ref();
        // The owner above counts the same pods again.
        if is_newer_than_pods || above.is_some_and(|owner| object(cluster, name, owner).is_some()) {
            continue;
        }
        let top = above.map_or((name.clone(), kind.clone()), |owner| {
            (name.sibling(&owner.name), owner.kind.clone())
        });
        let sum = reported.entry(top).or_default();
        (sum.all, sum.ready) = (sum.all + owner.reported.all, sum.ready + owner.reported.ready);
    }
    reported
}

impl Workload {
    /// Why it cannot be judged, if the input lacks some of its pods.
    pub fn why_incomplete(&self) -> Option<String> {
        let pods = count(self.missing_pods, "pod");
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
    cluster.owners.get(&key).filter(|_| owner.row().is_some())
}

fn controller_of<'a>(cluster: &'a Cluster, pod: &Pod) -> Controller<'a> {
    let object = pod.owner.as_ref().and_then(|owner| object(cluster, &pod.name, owner));
    let replaces = match &pod.owner {
        _ if pod.mirror => Replaces::FromFile,
        None => Replaces::Never,
        Some(_) if object.is_some_and(|job| job.managed_by.is_some()) => Replaces::Unknown,
        Some(owner) => match owner.row() {
            Some(row) if row.makes_new_claims && !pod.spec.claims.is_empty() => Replaces::Unknown,
            Some(row) => object.map_or(row.replaces, |object| object.replaces(row)),
            None => Replaces::Unknown,
        },
    };
    Controller { replaces, object, pods: vec![] }
}

fn top_owner(cluster: &Cluster, pod: &Pod) -> (Name, Text) {
    let Some(direct) = pod.owner.as_ref().filter(|_| !pod.mirror) else {
        return (pod.name.clone(), "Pod".into());
    };
    let mut top = match object(cluster, &pod.name, direct) {
        Some(_) => direct.clone(),
        None => above_replica_set(pod, direct).unwrap_or_else(|| direct.clone()),
    };
    for _ in 0..LONGEST_CHAIN {
        match object(cluster, &pod.name, &top).and_then(|object| object.owner.as_ref()) {
            Some(above) => top = above.clone(),
            None => break,
        }
    }
    (pod.name.sibling(&top.name), top.kind)
}

fn above_replica_set(pod: &Pod, owner: &OwnerRef) -> Option<OwnerRef> {
    let (row, name) = OwnerKind::above_replica_set(&owner.name, &pod.labels)?;
    (*owner.kind == *row.makes).then(|| OwnerRef::new(row.kind, name))
}

/// The number at the end of a StatefulSet pod's name.
pub fn ordinal(pod: &Pod) -> Option<u64> {
    pod.name.name.rsplit('-').next()?.parse().ok()
}
