//! Lays changed manifests over a cluster, as though they had been rolled out.

use std::collections::BTreeMap;
use std::sync::Arc;

use nodeloss_index::{Configuration, Index, ordinal};
use nodeloss_model::{
    Cluster, Name, Owner, OwnerRef, Pod, PodSpec, PolicyMarks, ReportedPods, Text, listed,
};

use crate::placement::place;
use crate::{operated, patches};

/// Far above what a cluster can run.
pub(crate) const MOST_REPLICAS: usize = 150_000;

/// The cluster after the rollout, and notes on it. A workload's new pods stay on its old pods'
/// nodes where their rules allow, and are spread over the emptiest nodes otherwise.
pub fn overlay(
    cluster: &Cluster,
    changes: &Cluster,
    configuration: &Configuration,
) -> (Cluster, Vec<String>) {
    let changes = &*patches::with_whole_resources(cluster, changes);
    let (mut after, index) = (cluster.clone(), Index::new(cluster, configuration));
    lay_over_all_but_workloads(&mut after, changes);
    let old_pods: BTreeMap<_, _> =
        index.workloads().iter().map(|known| ((&known.kind, &known.name), &known.pods)).collect();
    let (mut replaced, mut made) = (vec![false; cluster.pods.len()], Vec::new());
    let rollouts = rollouts(cluster, changes);
    let operated = operated::apply(&index, changes, &mut after);
    let own_pods = |(kind, name): &(Text, Name)| old_pods.get(&(kind, name)).map(|pods| &pods[..]);
    let given = rollouts.iter().map(|(key, owner)| (key, owner, own_pods(key).unwrap_or_default()));
    let scaled = operated.scaled.iter().map(|(key, owner, pods)| (key, owner, &pods[..]));
    for ((kind, name), owner, old) in given.chain(scaled) {
        old.iter().for_each(|pod| replaced[*pod] = true);
        let mut old: Vec<&Pod> =
            old.iter().map(|pod| index.pod(*pod)).filter(|pod| !pod.terminating).collect();
        old.sort_by_key(|pod| ordinal(pod).filter(|_| &**kind == "StatefulSet"));
        made.extend(roll_out(&mut after, kind, name, owner, &old));
    }
    for pod in changes.pods.iter().filter(|pod| pod.owner.is_none()) {
        let old = cluster.pods.binary_search_by(|known| known.name.cmp(&pod.name)).ok();
        old.into_iter().for_each(|old| replaced[old] = true);
        let node = pod.node.clone().or_else(|| cluster.pods[old?].node.clone());
        made.push(Pod { node, ready: true, ..pod.clone() });
    }
    // The new pods start out unbound, each with the node that it would rather have.
    let old_nodes: BTreeMap<Name, Option<Text>> =
        made.iter_mut().map(|pod| (pod.name.clone(), pod.node.take())).collect();
    let mut is_replaced = replaced.into_iter();
    after
        .pods
        .retain(|pod| is_replaced.next() == Some(false) && !old_nodes.contains_key(&pod.name));
    after.pods.extend(made);
    after.pods.sort_by(|a, b| a.name.cmp(&b.name));
    let mut notes = place(&mut after, &old_nodes, configuration);
    let patched = patches::apply(&mut after, &changes.patches, configuration);
    notes.extend(place(&mut after, &patched.old_nodes, configuration));
    if !operated.changed.is_empty() {
        let names = listed(operated.changed, usize::MAX);
        notes.push(format!(
            "The pods of {names} keep the requests and affinity that they have today, \
             because only an operator knows how to make them."
        ));
    }
    if !operated.partly_applied.is_empty() {
        let parts = operated.partly_applied.join("; ");
        notes.insert(0, format!("These parts of the manifests were not applied: {parts}."));
    }
    let ignored =
        [operated.ignored, patched.ignored, ignored(cluster, changes, &rollouts)].concat();
    if !ignored.is_empty() {
        let names = listed(ignored, usize::MAX);
        notes.insert(
            0,
            format!("These manifests were not applied, so they have no effect here: {names}."),
        );
    }
    (after, notes)
}

type Owners = BTreeMap<(Text, Name), Owner>;

/// The owners that would replace their pods. One that another owner controls is that owner's to change.
fn rollouts(cluster: &Cluster, changes: &Cluster) -> Owners {
    let deployment = |name: &Name, owner: &Owner| {
        Some(("Deployment".into(), name.sibling(owner.template_from.as_ref()?)))
    };
    // A Rollout with a `workloadRef` also follows a change to that Deployment.
    let following = cluster.owners.iter().filter(|((_, name), owner)| {
        deployment(name, owner).is_some_and(|key| changes.owners.contains_key(&key))
    });
    let given =
        changes.owners.iter().filter(|(_, owner)| owner.owner.is_none() && !operated::is(owner));
    let with_template = |(key, owner): (&(Text, Name), &Owner)| {
        let source = match deployment(&key.1, owner) {
            Some(key) => changes.owners.get(&key).or(cluster.owners.get(&key))?,
            None => owner,
        };
        let Owner { template, labels, pinned_to, opts_out, .. } = source.clone();
        let reported = ReportedPods::default();
        Some((
            key.clone(),
            Owner { template, labels, pinned_to, opts_out, reported, ..owner.clone() },
        ))
    };
    following.chain(given).filter_map(with_template).collect()
}

/// Each object that changes nothing, whatever it says, as `Kind name`.
fn ignored(cluster: &Cluster, changes: &Cluster, rollouts: &Owners) -> Vec<String> {
    let owners = changes
        .owners
        .iter()
        .filter(|(key, owner)| !rollouts.contains_key(key) && !operated::is(owner));
    let owners = owners.map(|((kind, name), owner)| match &owner.owner {
        Some(above) => {
            format!("{kind} {name} (its owner, {} {}, would undo it)", above.kind, above.name)
        }
        None => format!("{kind} {name} (the Deployment in its workloadRef is not in the input)"),
    });
    let pods = changes.pods.iter().filter(|pod| pod.owner.is_some());
    let claims = changes.claims.keys().filter(|name| cluster.claims.contains_key(name));
    owners
        .chain(pods.map(|pod| format!("Pod {} (change its owner's template)", pod.name)))
        .chain(claims.map(|name| format!("PersistentVolumeClaim {name} (it exists already)")))
        .chain(changes.leases.keys().map(|name| format!("Lease {name}")))
        .chain(changes.unread.iter().cloned())
        .collect()
}

fn lay_over_all_but_workloads(cluster: &mut Cluster, changes: &Cluster) {
    cluster.services.extend(changes.services.clone());
    cluster.budgets.extend(changes.budgets.clone());
    cluster.volumes.extend(changes.volumes.clone());
    cluster.namespaces.extend(changes.namespaces.clone());
    cluster.namespace_importance.extend(changes.namespace_importance.clone());
    cluster.volume_limits.extend(changes.volume_limits.clone());
    cluster.quotas.extend(changes.quotas.clone());
    cluster.autoscaling.pools.extend(changes.autoscaling.pools.clone());
    cluster.autoscaling.claims.extend(changes.autoscaling.claims.clone());
    if let Some(groups) = &changes.autoscaling.groups {
        cluster.autoscaling.groups = Some(groups.clone());
    }
    if let Some(policy) = &changes.longhorn_deletion_policy {
        cluster.longhorn_deletion_policy = Some(policy.clone());
    }
    cluster.webhooks.extend(changes.webhooks.clone());
    cluster.device_resources.extend(changes.device_resources.clone());
    cluster.driver_attaches.extend(changes.driver_attaches.clone());
    for (name, claim) in &changes.claims {
        // A manifest does not show what a claim is bound to.
        cluster.claims.entry(name.clone()).or_insert_with(|| claim.clone());
    }
    for node in &changes.nodes {
        match cluster.nodes.binary_search_by(|known| known.name.cmp(&node.name)) {
            Ok(at) if node.allocatable.is_empty() => {
                let known = &mut cluster.nodes[at];
                let kept = known.labels.iter().filter(|(key, _)| node.labels.get(key).is_none());
                known.labels = kept.chain(node.labels.iter()).cloned().collect();
                (known.taints, known.cordoned) = (node.taints.clone(), node.cordoned);
            }
            Ok(at) => cluster.nodes[at] = node.clone(),
            Err(at) => cluster.nodes.insert(at, node.clone()),
        }
    }
}

/// Stores the owner, and gives its pods, each on the node of the old pod that it follows.
fn roll_out(
    cluster: &mut Cluster,
    kind: &Text,
    name: &Name,
    owner: &Owner,
    old: &[&Pod],
) -> Vec<Pod> {
    let key = (kind.clone(), name.clone());
    // Without `replicas` an autoscaler has the say.
    let running = Some(old.len()).filter(|pods| *pods > 0);
    let replicas = owner
        .replicas
        .or(running)
        .or(cluster.owners.get(&key).and_then(|known| known.replicas))
        .unwrap_or(1);
    let owner = Owner { replicas: Some(replicas), ..owner.clone() };
    let group = owner.row.and_then(|row| row.group.as_deref()).unwrap_or_default().into();
    let mut reference = OwnerRef { group, kind: kind.clone(), name: name.name.clone() };
    if let Some(row) = owner.row.filter(|row| row.makes.is_some()) {
        let set = OwnerRef::new(row.direct_owner(), &format!("{}-new", name.name));
        let above = Some(std::mem::replace(&mut reference, set).into());
        cluster.owners.insert(
            (reference.kind.clone(), name.sibling(&reference.name)),
            Owner { owner: above, row: reference.row(), ..owner.clone() },
        );
    }
    // A CloneSet's pods have random names, and their claims are named after them.
    let keeps_names = !owner.claim_templates.is_empty() && &**kind != "StatefulSet";
    let kept_name = |number: usize| old.get(number).filter(|_| keeps_names).map(|it| &it.name);
    let pod = |number: usize, old: Option<&Pod>, node: Option<Text>| {
        let ordinal = owner.first_ordinal + number as u64;
        let numbered = || name.sibling(&format!("{}-{ordinal}", reference.name).into());
        let name = kept_name(number).cloned().unwrap_or_else(numbered);
        let own_claims =
            owner.claim_templates.iter().map(|claim| format!("{claim}-{}", name.name).into());
        let spec = PodSpec {
            claims: owner.template.claims.iter().cloned().chain(own_claims).collect(),
            // Admission resolves the priority class, which a manifest only names.
            priority: old.map_or(owner.template.priority, |old| old.spec.priority),
            ..(*owner.template).clone()
        };
        Pod {
            name,
            labels: owner.labels.clone(),
            owner: Some(reference.clone().into()),
            node,
            spec: if spec == *owner.template { owner.template.clone() } else { Arc::new(spec) },
            ready: true,
            marks: PolicyMarks { opts_out: owner.opts_out, ..PolicyMarks::default() },
            startup: old.and_then(|old| old.startup),
            annotations: old.map(|old| old.annotations.clone()).unwrap_or_default(),
            ..Pod::default()
        }
    };
    let pods = match &**kind {
        "DaemonSet" => (cluster.nodes.iter().enumerate())
            .map(|(number, node)| pod(number, old.first().copied(), Some(node.name.clone())))
            .collect(),
        _ => (0..replicas.min(MOST_REPLICAS))
            .map(|number| {
                pod(
                    number,
                    old.get(number).or(old.first()).copied(),
                    old.get(number).and_then(|old| old.node.clone()),
                )
            })
            .collect(),
    };
    cluster.owners.insert(key, owner);
    pods
}
