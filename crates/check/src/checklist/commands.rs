//! The commands that verify a checklist on the running pods.

use super::Command;
use crate::command::{kubectl, nodeloss, reference};
use crate::rules::{no_budget, no_readiness_probe};
use crate::scene::Scene;
use crate::subject::Subject;

/// Labels that differ between the pods of one workload.
const OWN_TO_A_POD: [&str; 4] = [
    "pod-template-hash",
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];

pub(super) fn commands(scene: &Scene<'_>, subject: &Subject<'_>) -> Vec<Command> {
    let run =
        |words: &[&str]| kubectl(scene.options, &[words, &["-n", subject.namespace()]].concat());
    let (selector, itself) = (selector(subject), reference(subject.site.object));
    let pods: &[&str] = match &*selector {
        _ if subject.site.object.is("Pod") && !subject.site.is_owned => &[&itself],
        "" => &["pods"],
        selector => &["pods", "-l", selector],
    };
    let on_pods = |verb, flags: &[&str]| run(&[&[verb], pods, flags].concat());
    let mut commands = vec![
        (
            "the tolerations that its pods really have",
            on_pods("describe", &[]) + " | grep -E '^Name:|op=Exists|:NoExecute'",
        ),
        ("their nodes, and whether they are Ready", on_pods("get", &["-o", "wide"])),
    ];
    for budget in no_budget::budgets(scene, subject) {
        commands.push((
            "the disruptions that are allowed",
            run(&["get", &format!("pdb/{}", budget.name)]),
        ));
    }
    if let Some(service) = no_readiness_probe::service(scene, subject) {
        let label = format!("kubernetes.io/service-name={}", service.name);
        commands.push(("the pods that get traffic", run(&["get", "endpointslices", "-l", &label])));
    }
    if subject.storage.has_any {
        commands.push(("the claims' access modes", run(&["get", "pvc"])));
    }
    let again = nodeloss(scene.options, &["check", "--checklist", &subject.site.title]);
    commands.push(("this sheet, from the running cluster", again));
    commands.into_iter().map(|(shows, command)| Command { shows, command }).collect()
}

fn selector(subject: &Subject<'_>) -> String {
    let chosen = subject.json["spec"]["selector"]["matchLabels"].as_object();
    let is_wanted =
        |key: &str| !OWN_TO_A_POD.contains(&key) && chosen.is_none_or(|own| own.contains_key(key));
    let labels = subject.labels.iter().filter(|(key, _)| is_wanted(key));
    labels.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}
