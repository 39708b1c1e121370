use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use nodeloss_index::{Needs, Ownership};
use nodeloss_input::manifest::Field;
use nodeloss_model::{Annotations, Cluster, MIN_SERVING, Node, OwnerRef, Pod, Text, count};

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::{CheckedWorkload, HOSTNAME, ZONE};
use crate::{Impact, Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "quorum-at-risk",
    severity: Severity::Warning,
    summary: "Losing one node or one zone leaves a workload with fewer pods than it needs.",
    finds: "A workload needs a majority, as etcd and ZooKeeper do, or states a number in the \
            annotation `nodeloss.io/min-serving`. Either it has no pod to spare, or one node or \
            zone now runs more of its pods than it can spare. The finding gives the evidence for \
            the number. It is a note if no placement over the cluster's zones would survive the \
            loss of one. A cluster with one zone is checked for nodes only.",
    harm: "The workload is down although some of its pods still run. A StatefulSet stays down \
           until the node returns or is fenced.",
    remedy: "Run an odd number of voters, and at least three. Require an anti-affinity over \
             `kubernetes.io/hostname`, spread them over three zones, and move one pod at a time.",
    checks: &[Check::Workload(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let first = workload.site.pods.first();
    let needs = match first {
        Some(pod) => context.index.workload(*pod).needs.as_deref().cloned(),
        None => needs_once_running(context, workload),
    };
    // Workloads that vote together are reported once.
    let leads = |needs: &Needs| {
        first.is_none_or(|pod| needs.members.first() == Some(&context.index.workload_id(*pod)))
    };
    let hit = match needs {
        Some(Err(cause)) => Some(
            workload
                .hit(
                    Field::of("metadata.annotations").key(MIN_SERVING),
                    format!("has a bad {cause}"),
                )
                .so("How many pods it needs is not known, so forecasts cannot judge it.")
                .help("Correct the annotation."),
        ),
        Some(Ok(needs)) if !leads(&needs) || workload.replicas() == Some(0) => None,
        Some(Ok(needs)) if needs.pods >= needs.of => Some(
            workload
                .hit(
                    workload.replicas_field(),
                    format!("needs {} pods and has {}", needs.pods, needs.of),
                )
                .so(format!("Losing any one of them takes it down ({}).", needs.evidence))
                .help("Add replicas, until it has one more than it needs.")
                .impact(Impact::Down),
        ),
        Some(Ok(needs)) if first.is_some() => crowded(context, workload, &needs),
        _ => None,
    };
    hit.into_iter().collect()
}

/// Asks the index about one pod of a manifest that has none yet.
fn needs_once_running(
    context: &Context<'_>,
    workload: &CheckedWorkload<'_>,
) -> Option<Result<Needs, String>> {
    let object = workload.site.object;
    let key = (Text::from(&*object.kind), object.name.clone());
    let mut owner = context.cluster.owners.get(&key)?.clone();
    (owner.owner, owner.replicas) = (None, Some(workload.replicas()?));
    let name = object.name.sibling(&format!("{}-0", object.name.name).into());
    let mut spec = (*workload.spec).clone();
    let own_claims = owner.claim_templates.iter().map(|claim| format!("{claim}-{}", name.name));
    spec.claims.extend(own_claims.map(Text::from));
    let annotations = workload.site.template.then("metadata.annotations");
    let min_serving = annotations.key(MIN_SERVING).get(&workload.json).as_str().map(Text::from);
    let pod = Pod {
        name,
        labels: workload.labels.clone(),
        owner: Some(OwnerRef::new(&object.kind, &object.name.name).into()),
        spec: Arc::new(spec),
        annotations: Arc::new(Annotations { min_serving, ..Annotations::default() }),
        ..Pod::default()
    };
    let cluster = Cluster { pods: vec![pod], owners: [(key, owner)].into(), ..Cluster::default() };
    Ownership::new(&cluster).workloads.first()?.needs.as_deref().cloned()
}

fn crowded(context: &Context<'_>, workload: &CheckedWorkload<'_>, needs: &Needs) -> Option<Hit> {
    let index = &context.index;
    let pods = needs.members.iter().flat_map(|member| &index.workloads()[*member].pods);
    let hosts = pods.filter(|pod| !index.pod(**pod).terminating);
    let hosts: Vec<&Node> =
        hosts.filter_map(|pod| Some(index.node(index.node_of(*pod)?))).collect();
    // A pod that is missing now will be back, so only where the others run is at fault.
    let spare = needs.of.max(hosts.len()) - needs.pods;
    let hit = |unit: &str, key: &str, (name, pods): (&Text, usize)| {
        let message = format!(
            "needs {} of {} pods, and has {} in one {unit}, {name}",
            needs.pods,
            needs.of,
            if pods == needs.of { words::all(pods) } else { pods.to_string() },
        );
        workload
            .hit(workload.replicas_field(), message)
            .so(format!("Losing that {unit} takes it down ({}).", needs.evidence))
            .help(format!("Spread its pods over {key}, and move them one at a time."))
    };
    if let Some(fullest) = fullest(hosts.iter().map(|node| &node.name), spare) {
        return Some(hit("node", HOSTNAME, fullest).impact(Impact::Down));
    }
    let zones = context.domains(workload, ZONE);
    let zones = Some(zones.open + zones.unselected).filter(|zones| *zones > 1)?;
    let hit = hit("zone", ZONE, fullest(hosts.iter().filter_map(|it| it.labels.get(ZONE)), spare)?);
    if needs.of.div_ceil(zones) <= spare {
        return Some(hit);
    }
    let zones = count(zones, "zone");
    let help = format!("No placement of {} pods over {zones} survives the loss of each.", needs.of);
    Some(hit.help(help).note_if(true))
}

/// The domain with the most pods, if that is more than `spare`.
fn fullest<'a>(domains: impl Iterator<Item = &'a Text>, spare: usize) -> Option<(&'a Text, usize)> {
    let mut pods: BTreeMap<&Text, usize> = BTreeMap::new();
    domains.for_each(|domain| *pods.entry(domain).or_default() += 1);
    pods.into_iter().min_by_key(|(_, pods)| Reverse(*pods)).filter(|(_, pods)| *pods > spare)
}
