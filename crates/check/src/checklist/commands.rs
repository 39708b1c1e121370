//! The commands that verify a checklist on the running pods.

use super::Command;
use crate::command::{kubectl, nodeloss, reference};
use crate::context::Context;
use crate::rules::{no_budget, no_readiness_probe};
use crate::workload::CheckedWorkload;

/// Labels that differ between the pods of one workload.
const PER_POD_LABELS: [&str; 4] = [
    "pod-template-hash",
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];

pub(super) fn commands(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Command> {
    let run =
        |words: &[&str]| kubectl(context.options, &[words, &["-n", workload.namespace()]].concat());
    let (selector, itself) = (selector(workload), reference(workload.site.object));
    let pods: &[&str] = match &*selector {
        _ if workload.site.object.is("Pod") && !workload.site.is_owned => &[&itself],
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
    for budget in no_budget::budgets(context, workload) {
        commands.push((
            "the disruptions that are allowed",
            run(&["get", &format!("pdb/{}", budget.name)]),
        ));
    }
    if let Some(service) = no_readiness_probe::service(context, workload) {
        let label = format!("kubernetes.io/service-name={}", service.name);
        commands.push(("the pods that get traffic", run(&["get", "endpointslices", "-l", &label])));
    }
    if workload.storage.has_any {
        commands.push(("the claims' access modes", run(&["get", "pvc"])));
    }
    let again = nodeloss(context.options, &["check", "--checklist", &workload.site.title]);
    commands.push(("this checklist, from the running cluster", again));
    commands.into_iter().map(|(shows, command)| Command { shows, command }).collect()
}

fn selector(workload: &CheckedWorkload<'_>) -> String {
    let chosen = workload.json["spec"]["selector"]["matchLabels"].as_object();
    let is_wanted = |key: &str| {
        !PER_POD_LABELS.contains(&key) && chosen.is_none_or(|labels| labels.contains_key(key))
    };
    let labels = workload.labels.iter().filter(|(key, _)| is_wanted(key));
    labels.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}
