//! How many pods each workload needs, where one is not enough.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use nodeloss_model::{
    Cluster, MIN_SERVING, MinServing, Owner, Pod, PodId, Replaces, Role, Selector, Text,
};

use crate::{Ownership, Workload, WorkloadId};

/// A workload is down while fewer pods than this serve.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Needs {
    /// The fewest that will do.
    pub pods: usize,
    /// Out of so many.
    pub of: usize,
    /// The workloads whose pods count, in order. It is one of them.
    pub members: Vec<WorkloadId>,
    /// What shows this, as a phrase.
    pub evidence: String,
    /// What its operator does about a member that stays lost, which no forecast plays.
    pub afterwards: Option<&'static str>,
}

/// Voters that an operator labels. Those of one namespace with the same `cluster` label vote together.
struct Labelled {
    title: &'static str,
    selector: &'static str,
    cluster: &'static str,
    afterwards: Option<&'static str>,
}

#[rustfmt::skip]
const LABELLED: [Labelled; 4] = [
    // strimzi/strimzi-kafka-operator: Labels.java
    Labelled { title: "Kafka controllers", selector: "strimzi.io/controller-role=true", cluster: "strimzi.io/cluster", afterwards: None },
    Labelled { title: "ZooKeeper servers", selector: "strimzi.io/component-type=zookeeper", cluster: "strimzi.io/cluster", afterwards: None },
    // bitnami/charts: bitnami/kafka/templates/controller-eligible/statefulset.yaml
    Labelled { title: "Kafka controllers", selector: "app.kubernetes.io/component=controller-eligible,app.kubernetes.io/part-of=kafka", cluster: "app.kubernetes.io/instance", afterwards: None },
    // rook/rook: pkg/operator/ceph/cluster/mon/spec.go, health.go
    Labelled { title: "Ceph monitors", selector: "app=rook-ceph-mon,mon,mon_canary!=true", cluster: "mon_cluster",
        afterwards: Some("Rook makes another monitor after 10 to 20 minutes, if it has a node for one") },
];

static SELECTORS: LazyLock<[Selector; 4]> =
    LazyLock::new(|| LABELLED.map(|row| row.selector.parse().expect("the selectors are tested")));

pub(crate) fn add_needs(cluster: &Cluster, all: &mut Ownership<'_>) {
    let mut labelled: BTreeMap<_, Vec<(WorkloadId, usize)>> = BTreeMap::new();
    for (position, workload) in all.workloads.iter_mut().enumerate() {
        let Some(&first) = workload.pods.first() else { continue };
        let (id, pod) = (WorkloadId::new(position), &cluster.pods[first]);
        let replaces = all.controllers[all.of_pod[first].1].replaces;
        let object = cluster.owners.get(&(workload.kind.clone(), workload.name.clone()));
        let size = || size(cluster, workload, object, replaces);
        let written = object.and_then(|owner| owner.annotations.min_serving.as_ref());
        let stated = match written
            .or(pod.annotations.min_serving.as_ref())
            .map(|text| (text, text.parse()))
        {
            Some((text, Ok(needs))) => Some((needs, format!("it has {MIN_SERVING}: {text}"))),
            Some((_, Err(cause))) => {
                workload.needs = Some(Box::new(Err(format!("annotation {MIN_SERVING}: {cause}"))));
                continue;
            }
            None => (workload.row.and_then(|row| row.min_serving.as_ref()))
                .map(|needs| (needs.0, format!("that is stated for each {}", workload.kind))),
        };
        let may_vote = matches!(replaces, Replaces::OnDeletion | Replaces::OnRemoval { .. });
        let row = SELECTORS.iter().position(|selector| selector.matches(&pod.labels));
        if let Some(row) = row.filter(|_| may_vote && stated.is_none()) {
            let key = (row, &pod.name.namespace, pod.labels.get(LABELLED[row].cluster));
            labelled.entry(key).or_default().push((id, size()));
            continue;
        }
        let by_program =
            || Some((MinServing::Majority, voter(pod, replaces).filter(|_| may_vote)?));
        workload.needs = stated.or_else(by_program).and_then(|(needs, evidence)| {
            let of = size();
            Needs { pods: needs.of(of), of, members: vec![id], evidence, afterwards: None }
                .if_several()
        });
    }
    for ((row, ..), members) in labelled {
        let Labelled { title, selector, afterwards, .. } = LABELLED[row];
        let (of, label) = (members.iter().map(|(_, size)| size).sum(), selector.split(',').next());
        let needs = Needs {
            afterwards,
            pods: MinServing::Majority.of(of),
            of,
            members: members.iter().map(|(id, _)| *id).collect(),
            evidence: format!("the label {} marks {title}", label.unwrap_or(selector)),
        };
        for (id, _) in members {
            all.workloads[id].needs = needs.clone().if_several();
        }
    }
}

impl Needs {
    fn if_several(self) -> Option<Box<Result<Self, String>>> {
        (self.pods > 1).then(|| Box::new(Ok(self)))
    }
}

/// A member that is down still counts towards the majority.
fn size(
    cluster: &Cluster,
    workload: &Workload,
    object: Option<&Owner>,
    replaces: Replaces,
) -> usize {
    let stays = |pod: &&PodId| replaces.waits_until_gone() || !cluster.pods[**pod].terminating;
    let counted = || workload.pods.iter().filter(stays).count();
    object.and_then(|owner| owner.replicas).unwrap_or_else(counted)
}

/// What shows that the pod is a server which needs a majority. Its image alone is not enough.
fn voter(pod: &Pod, replaces: Replaces) -> Option<String> {
    pod.spec.programs.iter().find_map(|program| {
        let (Role::Voter { claim }, title) = (program.role, program.title) else { return None };
        let is_own = |name: &&Text| {
            claim.is_some_and(|start| name.starts_with(start)) && name.ends_with(&*pod.name.name)
        };
        let own_claim = pod.spec.claims.iter().find(is_own).filter(|_| replaces.waits_until_gone());
        let by_claim = own_claim.map(|_| format!("it runs {title} with a volume for each server"));
        program.sign.map(|sign| format!("it runs {title} with {sign}")).or(by_claim)
    })
}
