//! Applies patches. They change the pods that exist, which so keep what admission gave them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nodeloss_index::{Configuration, Index, ordinal};
use nodeloss_model::{
    Annotations, Cluster, Name, Owner, Patch, Pod, PodId, PodSpec, ReportedPods, Text,
};

use crate::operated::{self, set_tolerations};
use crate::overlay::MOST_REPLICAS;

type Setter = fn(&mut PodSpec, &PodSpec);

/// The start of a path in the pods' spec, whether it bears on where a pod goes, and what it sets.
/// A list takes the place of the old one.
const FIELDS: [(&str, bool, Setter); 9] = [
    ("tolerations", false, |_, _| {}),
    ("priorityClassName", false, |to, from| to.priority_class = from.priority_class.clone()),
    ("terminationGracePeriodSeconds", false, |to, it| to.termination_grace = it.termination_grace),
    ("topologySpreadConstraints", true, |to, from| to.spread = from.spread.clone()),
    ("affinity.nodeAffinity.required", true, |to, it| to.node_affinity = it.node_affinity.clone()),
    ("affinity.podAffinity.required", true, |to, from| to.affinity = from.affinity.clone()),
    ("affinity.podAntiAffinity.required", true, |to, it| {
        to.anti_affinity = it.anti_affinity.clone()
    }),
    ("affinity.podAntiAffinity.preferred", true, |_, _| {}),
    ("nodeSelector", true, |to, from| {
        let new = &from.node_selector.0;
        to.node_selector.0.retain(|old| new.iter().all(|it| it.key != old.key));
        to.node_selector.0.extend(new.iter().cloned());
    }),
];

#[derive(Default)]
pub(crate) struct Patched {
    /// The pods that need a node, each with the one that it had.
    pub old_nodes: BTreeMap<Name, Option<Text>>,
    /// What had no effect, each with the reason.
    pub ignored: Vec<String>,
}

/// Turns each patch of an operator's resource into the whole resource that it leads to.
pub(crate) fn with_whole_resources<'a>(
    cluster: &Cluster,
    changes: &'a Cluster,
) -> Cow<'a, Cluster> {
    let mut whole = Cow::Borrowed(changes);
    for patch in &changes.patches {
        let Patch::Owner { kind, name, values, .. } = patch else { continue };
        if !operated::is(values) {
            continue;
        }
        let key = (kind.clone(), name.clone());
        let mut owner =
            whole.owners.get(&key).or(cluster.owners.get(&key)).unwrap_or(values).clone();
        merge(&mut owner, values);
        for (list, new) in owner.copied_tolerations.iter_mut().zip(&values.copied_tolerations) {
            *list = new.clone().or(list.take());
        }
        whole.to_mut().owners.insert(key, owner);
    }
    whole
}

fn merge(owner: &mut Owner, values: &Owner) {
    owner.replicas = values.replicas.or(owner.replicas);
    let (new, old) = (&values.annotations, &owner.annotations);
    owner.annotations = Arc::new(Annotations {
        max_recovery: new.max_recovery.clone().or(old.max_recovery.clone()),
        min_serving: new.min_serving.clone().or(old.min_serving.clone()),
        importance: new.importance.clone().or(old.importance.clone()),
    });
}

pub(crate) fn apply(
    cluster: &mut Cluster,
    patches: &[Patch],
    configuration: &Configuration,
) -> Patched {
    let mut patched = Patched::default();
    if patches.is_empty() {
        return patched;
    }
    let mut workloads = Workloads::take(cluster, patches, configuration);
    for patch in patches {
        let (object, applied) = match patch {
            Patch::Owner { values, .. } if operated::is(values) => continue,
            Patch::Owner { kind, name, values, pod_fields } => {
                let key = (kind.clone(), name.clone());
                (format!("{kind} {name}"), workloads.patch(cluster, &key, values, pod_fields))
            }
            Patch::Webhook { configuration, name, namespace_selector } => {
                let mut all = cluster.webhooks.get_mut(configuration).into_iter().flatten();
                let found = all.find(|webhook| webhook.name == *name);
                let applied = found.map(|it| it.namespace_selector = namespace_selector.clone());
                let why = || "the input has no such webhook that can stop a recovery".to_owned();
                (format!("webhook {name}"), applied.ok_or_else(why))
            }
        };
        patched.ignored.extend(applied.err().map(|why| format!("the patch of {object} ({why})")));
    }
    for (key, pods) in workloads.pods {
        let moves = workloads.moving.contains(&key);
        for mut pod in pods {
            if moves || pod.node.is_none() {
                patched.old_nodes.insert(pod.name.clone(), pod.node.take());
            }
            cluster.pods.push(pod);
        }
    }
    cluster.pods.sort_by(|a, b| a.name.cmp(&b.name));
    patched
}

/// The patched workloads' pods, taken out of the cluster.
struct Workloads {
    pods: BTreeMap<(Text, Name), Vec<Pod>>,
    moving: BTreeSet<(Text, Name)>,
    /// Admission resolves a priority class, so only the pods that have one show its value.
    priorities: BTreeMap<Text, (i32, bool)>,
}

impl Workloads {
    fn take(cluster: &mut Cluster, patches: &[Patch], configuration: &Configuration) -> Self {
        let target = |patch: &Patch| match patch {
            Patch::Owner { kind, name, values, .. } if !operated::is(values) => {
                Some(((kind.clone(), name.clone()), Vec::new()))
            }
            _ => None,
        };
        let mut pods: BTreeMap<_, Vec<Pod>> = patches.iter().filter_map(target).collect();
        let (index, mut is_taken) =
            (Index::new(cluster, configuration), vec![false; cluster.pods.len()]);
        for workload in index.workloads() {
            let Some(own) = pods.get_mut(&(workload.kind.clone(), workload.name.clone())) else {
                continue;
            };
            for &id in workload.pods.iter().filter(|id: &&PodId| !index.pod(**id).terminating) {
                own.push(index.pod(id).clone());
                is_taken[id] = true;
            }
            own.sort_by_key(|pod| ordinal(pod).filter(|_| &*workload.kind == "StatefulSet"));
        }
        let class = |Pod { spec, .. }: &Pod| {
            Some((spec.priority_class.clone()?, (spec.priority, spec.may_preempt)))
        };
        let priorities = cluster.pods.iter().filter_map(class).collect();
        let mut is_taken = is_taken.into_iter();
        cluster.pods.retain(|_| is_taken.next() == Some(false));
        Self { pods, moving: BTreeSet::new(), priorities }
    }

    /// An error says why nothing was changed.
    fn patch(
        &mut self,
        cluster: &mut Cluster,
        key: &(Text, Name),
        values: &Owner,
        fields: &[String],
    ) -> Result<(), String> {
        let pods = self.pods.get_mut(key).filter(|pods| !pods.is_empty());
        let pods = pods.ok_or("the input has no such workload with pods")?;
        let row = |field: &String| {
            let found = FIELDS.iter().find(|(start, ..)| field.starts_with(start));
            found.ok_or_else(|| format!("only a whole manifest can change {field}"))
        };
        let (rows, new) =
            (fields.iter().map(row).collect::<Result<Vec<_>, _>>()?, &*values.template);
        let resolved = |class: &Text| {
            self.priorities
                .get(class)
                .ok_or_else(|| format!("no pod shows the priority of {class}"))
        };
        let priority = new.priority_class.as_ref().map(resolved).transpose()?;
        let change = |spec: &mut Arc<PodSpec>| {
            let spec = Arc::make_mut(spec);
            rows.iter().for_each(|(.., set)| set(spec, new));
            spec.has_preferences |= new.has_preferences;
            (spec.priority, spec.may_preempt) =
                *priority.unwrap_or(&(spec.priority, spec.may_preempt));
        };
        let sets_tolerations = fields.iter().any(|field| field == "tolerations");
        let old = cluster.owners.get(key).map(|owner| owner.template.clone()).unwrap_or_default();
        for pod in pods.iter_mut() {
            change(&mut pod.spec);
            if sets_tolerations {
                set_tolerations(pod, &old.tolerations, &new.tolerations);
            }
        }
        if let Some(replicas) =
            values.replicas.filter(|_| values.row.is_some_and(|it| it.replicas.is_some()))
        {
            scale(pods, replicas.min(MOST_REPLICAS), &*key.0 == "StatefulSet");
        }
        // Pods that are alike share a spec, which is what makes them cheap to play.
        for at in 1..pods.len() {
            if pods[at].spec == pods[at - 1].spec {
                pods[at].spec = pods[at - 1].spec.clone();
            }
        }
        let direct =
            |pod: &Pod| pod.owner.as_ref().map(|it| (it.kind.clone(), pod.name.sibling(&it.name)));
        let owners: BTreeSet<_> = pods.iter().filter_map(direct).chain([key.clone()]).collect();
        for known in &owners {
            let Some(owner) = cluster.owners.get_mut(known) else { continue };
            change(&mut owner.template);
            if sets_tolerations {
                Arc::make_mut(&mut owner.template).tolerations = new.tolerations.clone();
            }
            // In mid-rollout each ReplicaSet has only some of the pods.
            let own = pods.iter().filter(|pod| known == key || direct(pod).as_ref() == Some(known));
            merge(owner, values);
            owner.replicas = values.replicas.map(|_| own.count()).or(owner.replicas);
            owner.reported = ReportedPods::default();
        }
        if rows.iter().any(|(_, moves, _)| *moves) {
            self.moving.insert(key.clone());
        }
        Ok(())
    }
}

/// A further pod is like the last, with claims of its own where that has some.
fn scale(pods: &mut Vec<Pod>, replicas: usize, is_numbered: bool) {
    let Some(last) = pods.last().cloned() else { return };
    let numbered = last.name.name.rsplit_once('-').zip(ordinal(&last)).filter(|_| is_numbered);
    let further = (1..=replicas.saturating_sub(pods.len()) as u64).map(|number| {
        let name: Text = match numbered {
            Some(((stem, _), ordinal)) => {
                format!("{stem}-{}", ordinal.saturating_add(number)).into()
            }
            None => format!("{}-new{number}", last.name.name).into(),
        };
        let mut pod = Pod { name: last.name.sibling(&name), node: None, ..last.clone() };
        for claim in &mut Arc::make_mut(&mut pod.spec).claims {
            if let Some(stem) = claim.strip_suffix(&*last.name.name) {
                *claim = format!("{stem}{name}").into();
            }
        }
        pod
    });
    pods.extend(further.collect::<Vec<_>>());
    pods.truncate(replicas);
}
