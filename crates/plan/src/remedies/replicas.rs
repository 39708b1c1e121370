//! A second replica, where the cluster shows that two can run at once.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::sweep::Domain;
use nodeloss_forecast::{Hindrance, Verdict};
use nodeloss_index::{Dependencies, PrerequisiteKind, Workload};
use nodeloss_input::manifest::{Edit, Field, Object};
use nodeloss_model::{Name, PodId, Replaces, Text};

use super::{Situation, part, spread};
use crate::Kind;
use crate::draft::{Draft, Part, Patch};

/// A part of a name that suggests that only one should run.
const SINGLETON_WORDS: [&str; 24] = [
    "singleton",
    "single",
    "writer",
    "leader",
    "master",
    "primary",
    "scheduler",
    "cron",
    "beat",
    "migrat",
    "operator",
    "controller",
    "manager",
    "consumer",
    "worker",
    "exporter",
    "metrics",
    "sync",
    "redis",
    "memcache",
    "sql",
    "postgres",
    "db",
    "queue",
];

const RISK: &str = "The application has to work with two copies at once. Each of these has no volume, \
    and is autoscaled, serves a webhook or DNS, or already runs two copies behind a Service in every rollout.";

const UNSEEN_AUTOSCALERS: &str = "The input has no HorizontalPodAutoscalers. If one does scale such \
    a workload, raise its minReplicas to 2, or it will undo this step.";

pub(super) fn draft(situation: &Situation<'_>) -> Option<Draft> {
    let (misses, index) = (&situation.misses, situation.misses.index);
    // Each workload with one pod, in order, with whom it would help and the widest loss that matters.
    let (mut singles, mut places) =
        (Vec::<(&Workload, BTreeSet<Text>, Domain)>::new(), BTreeMap::new());
    for miss in misses.weighty().chain(&misses.outages) {
        let down = miss.losses.iter().filter(|(_, it)| it.verdict == Verdict::Down);
        let awaited = miss.hindrances().filter(|(_, it)| it.by == Hindrance::Awaited);
        let awaited = awaited.filter_map(|(loss, it)| Some((loss, misses.workload(&it.workload)?)));
        let all = down.map(|(loss, _)| (*loss, miss.workload)).chain(awaited);
        for (loss, workload) in all.filter(|(_, it)| it.pods.len() == 1) {
            let place = *places.entry(&workload.title).or_insert(singles.len());
            if place == singles.len() {
                singles.push((workload, BTreeSet::new(), Domain::Node));
            }
            singles[place].1.insert(miss.exposure.name.clone());
            singles[place].2 = singles[place].2.max(loss.domain);
        }
    }
    if singles.is_empty() {
        return None;
    }
    let dependencies = Dependencies::new(index);
    let hooks = dependencies
        .prerequisites
        .iter()
        .filter(|it| matches!(it.kind, PrerequisiteKind::Webhook(_)));
    let replicable: BTreeSet<PodId> =
        hooks.flat_map(|it| &it.backends).chain(&dependencies.dns).copied().collect();
    let patch = |(workload, helps, domain): (&Workload, BTreeSet<Text>, Domain)| {
        let ((object, _), pod) = (situation.template(workload)?, workload.pods[0]);
        let autoscaler = situation.objects.autoscaler_of(object);
        let is_shown = match autoscaler {
            Some((_, (_, most))) => most > 1,
            None => replicable.contains(&pod) || overlaps_in_rollouts(situation, object, pod),
        };
        let spec = &index.pod(pod).spec;
        let is_safe = index.replaces(pod) == Replaces::OnDeletion
            && !spec.keeps_data()
            && object.json["spec"]["strategy"]["type"] != "Recreate";
        (is_shown && is_safe).then_some(())?;
        let two = Edit::Set(Field::of(object.row()?.replicas.as_ref()?), 2.into());
        let edits: Vec<_> =
            [two].into_iter().chain(spread::apart(situation, workload, domain)).collect();
        let mut part = part(workload, object, &edits)?;
        // Otherwise the autoscaler would take the second replica away again.
        if let Some((autoscaler, _)) = autoscaler {
            let least =
                if autoscaler.is_custom { "spec.minReplicaCount" } else { "spec.minReplicas" };
            part.patches
                .splice(0..0, Patch::new(autoscaler, &[Edit::Set(Field::of(least), 2.into())]));
        }
        Some(Part { helps, cost: spec.requests.clone(), ..part })
    };
    let parts = singles.into_iter().filter_map(patch).collect();
    let also = (!situation.objects.has_autoscalers()).then(|| UNSEEN_AUTOSCALERS.to_owned());
    Draft { also, ..Draft::new(Kind::Replicas, "Run a second replica of {}.", RISK) }
        .of_parts(parts, 0)
}

/// Whether it serves a Service, and each rollout starts a new pod before it stops the old one.
fn overlaps_in_rollouts(situation: &Situation<'_>, object: &Object, pod: PodId) -> bool {
    let (index, surge) =
        (situation.misses.index, &object.json["spec"]["strategy"]["rollingUpdate"]["maxSurge"]);
    let is_suggestive =
        |word: &str| SINGLETON_WORDS.iter().any(|it| word.starts_with(it) || word.ends_with(it));
    let (namespace, labels) = (&object.name.namespace, &index.pod(pod).labels);
    let services = index.cluster.services.range(Name::new(namespace, "")..);
    let mut services = services.take_while(|(name, _)| name.namespace == *namespace);
    object.is("Deployment")
        && *surge != 0
        && *surge != "0%"
        && !object.name.name.split(['-', '.']).any(is_suggestive)
        && services.any(|(_, it)| {
            !it.headless && it.selector.as_ref().is_some_and(|it| it.matches(labels))
        })
}
