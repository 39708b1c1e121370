//! What a fence will do to a node's pods, and which workloads should then come back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nodeloss_engine::fencing::releases;
use nodeloss_index::Ownership;
use nodeloss_model::{Cluster, Name, Node, OwnerRef, Pod, Replaces, Text};

#[derive(Debug)]
pub struct Plan<'a> {
    /// Those that are still serving come first.
    pub deleted: Vec<Deleted<'a>>,
    /// They tolerate the taint.
    pub kept: Vec<&'a Pod>,
    pub goals: Vec<Goal>,
}

#[derive(Debug)]
pub struct Deleted<'a> {
    pub pod: &'a Pod,
    pub replaces: Replaces,
    /// The kind of an object that decides whether it comes back, and that could not be read.
    pub lacks: Option<&'static str>,
    /// Its workload's kind, if the operator then restarts pods on other nodes too.
    pub restarted_by: Option<Text>,
    /// An operator would promote a standby in its place.
    pub is_primary: bool,
}

/// An owner that should get its Ready pods back.
#[derive(Debug)]
pub struct Goal {
    pub workload: String,
    pub namespace: Text,
    owner: Arc<OwnerRef>,
    pub wanted: usize,
}

pub fn is_serving(pod: &Pod) -> bool {
    pod.ready && !pod.terminating && !pod.finished
}

impl<'a> Plan<'a> {
    pub fn new(cluster: &'a Cluster, node: &Node) -> Self {
        let ownership = Ownership::new(cluster);
        let (mut deleted, mut kept, mut goals) = (Vec::new(), Vec::new(), BTreeMap::new());
        let is_here = |pod: &Pod| pod.node.as_ref() == Some(&node.name);
        for (id, pod) in cluster.pods.iter().enumerate().filter(|(_, pod)| is_here(pod)) {
            if !releases(&pod.spec.tolerations) {
                kept.push(pod);
                continue;
            }
            let (workload, position) = ownership.of_pod[id];
            let controller = &ownership.controllers[position];
            let top = &ownership.workloads[workload];
            let failover = controller.row.and_then(|row| row.failover.as_ref());
            deleted.push(Deleted {
                pod,
                replaces: controller.replaces,
                lacks: controller.lacks,
                restarted_by: controller.restarts_group.map(|_| top.kind.clone()),
                is_primary: failover.is_some_and(|it| it.is_primary(&pod.labels)),
            });
            // A set of virtual machines makes a new owner for each replacement.
            let gets_new_owner = controller.replaces == Replaces::OnDeletion
                && controller.row.is_some_and(|row| row.group.is_some() && *row.kind != *top.kind);
            // A Job's pod may finish, and never be seen Ready.
            let is_followed = controller.replaces.looks_for_nodes()
                && !matches!(controller.replaces, Replaces::AsJob(_))
                && !gets_new_owner;
            let Some(owner) = pod.owner.clone().filter(|_| is_followed && !pod.finished) else {
                continue;
            };
            let is_replaced =
                |sibling: &Pod| sibling.terminating && controller.replaces == Replaces::OnDeletion;
            let standing = controller
                .pods
                .iter()
                .filter(|sibling| !is_replaced(&cluster.pods[**sibling]))
                .count();
            let wanted = controller.object.and_then(|object| object.replicas).unwrap_or(standing);
            let (workload, namespace) =
                (ownership.workloads[workload].title.clone(), pod.name.namespace.clone());
            goals.insert(position, Goal { workload, namespace, owner, wanted });
        }
        deleted.sort_by_key(|entry| !is_serving(entry.pod));
        Self { deleted, kept, goals: goals.into_values().filter(|goal| goal.wanted > 0).collect() }
    }

    /// The volumes of the pods that stay, which therefore stay attached.
    pub fn kept_volumes(&self, cluster: &Cluster) -> BTreeSet<Text> {
        let claims = |pod: &&Pod| {
            pod.spec.claims.iter().map(|claim| pod.name.sibling(claim)).collect::<Vec<Name>>()
        };
        let staying = self.kept.iter().filter(|pod| !pod.terminating);
        staying
            .flat_map(claims)
            .filter_map(|claim| cluster.claims.get(&claim)?.volume.clone())
            .collect()
    }
}

impl Goal {
    /// Its pods that are not on the fenced node, in a later reading of the cluster.
    pub fn pods_elsewhere<'a>(
        &'a self,
        cluster: &'a Cluster,
        node: &'a str,
    ) -> impl Iterator<Item = &'a Pod> {
        cluster.pods.iter().filter(move |pod| {
            pod.name.namespace == self.namespace
                && pod.owner.as_ref() == Some(&self.owner)
                && pod.node.as_deref() != Some(node)
        })
    }
}
