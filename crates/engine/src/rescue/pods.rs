//! Which pods a rescue takes. A machine that is cut off from everything looks dead and may still be
//! running, so it takes only pods that can safely run twice.

use nodeloss_model::{
    Cluster, OwnerKind, OwnerRef, Pod, RESCUE, Settings, Span, Text, Toleration, is_built_in,
};

use crate::{Fault, Stay, stay};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Treatment {
    #[default]
    Leave,
    /// It is marked not Ready, and stays.
    Mark,
    /// It is marked not Ready, and then deleted.
    Replace,
}

/// One pod of the node, as just read from the API.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodState {
    pub uid: Text,
    /// `None` if something that decides it could not be read.
    pub treatment: Option<Treatment>,
    pub ready: bool,
    pub terminating: bool,
    /// It is not Ready only by rescue's mark: its containers and readiness gates are ready.
    pub is_restorable: bool,
    /// If asked for: the node of each pod that its Services surely select too, and whether that
    /// pod is Ready and not being deleted.
    pub peers: Vec<(Text, bool)>,
}

/// `cluster` needs the pod's namespace, claims and owners. A claim that it lacks keeps the pod out,
/// and a Deployment that it lacks has the default strategy. `tolerations` include those that admission adds.
pub fn treatment(
    settings: &Settings,
    cluster: &Cluster,
    pod: &Pod,
    tolerations: &[Toleration],
) -> Treatment {
    let Some(owner) = pod.owner.as_ref().filter(|_| !pod.mirror && !pod.finished) else {
        return Treatment::Leave;
    };
    let is_replicated = match (&*owner.group, &*owner.kind) {
        (group, "DaemonSet") if is_built_in(group) && !opts_out(cluster, pod) => {
            return Treatment::Mark;
        }
        (group, "ReplicaSet") if is_built_in(group) => may_overlap(cluster, pod, owner),
        ("apps.kruise.io", "CloneSet") => true,
        _ => false,
    };
    let is_shared =
        |claim| cluster.claims.get(&pod.name.sibling(claim)).is_some_and(|it| it.shared);
    let is_in_a_hurry = || match stay(tolerations, [Fault::Unreachable.taint()]) {
        Stay::Untolerated(_) => true,
        Stay::For { span, .. } => span <= Span::secs(settings.unreachable_toleration.max(0)),
        Stay::Forever => false,
    };
    let is_taken = is_replicated
        && !pod.spec.has_exclusive_volume
        && pod.spec.claims.iter().all(is_shared)
        && is_in_a_hurry()
        && !opts_out(cluster, pod);
    if is_taken { Treatment::Replace } else { Treatment::Leave }
}

fn opts_out(cluster: &Cluster, pod: &Pod) -> bool {
    let labels = [Some(&pod.labels), cluster.namespaces.get(&pod.name.namespace)];
    let mut values = labels.into_iter().flatten().filter_map(|labels| labels.get(RESCUE));
    pod.spec.opts_out_of_rescue || values.any(|value| value.eq_ignore_ascii_case("false"))
}

/// Whether no Deployment with the `Recreate` strategy is above the ReplicaSet.
fn may_overlap(cluster: &Cluster, pod: &Pod, set: &OwnerRef) -> bool {
    let find =
        |kind: &str, name: &str| cluster.owners.get(&(kind.into(), pod.name.sibling(&name.into())));
    let above = match find(&set.kind, &set.name) {
        Some(set) => set.owner.as_ref().map(|above| (&*above.kind, &*above.name)),
        None => OwnerKind::above_replica_set(&set.name, &pod.labels)
            .map(|(row, name)| (&*row.kind, name)),
    };
    match above {
        Some((kind @ "Deployment", name)) => find(kind, name).is_none_or(|it| !it.recreate),
        _ => true,
    }
}
