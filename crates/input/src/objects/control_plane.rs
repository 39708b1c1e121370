//! Finds the flags on the cluster's own control-plane pods.

use nodeloss_model::Component;
use serde_json::Value;

use super::pod_spec::Spec;

const PROGRAMS: [(&str, Component); 2] = [
    ("kube-apiserver", Component::ApiServer),
    ("kube-controller-manager", Component::ControllerManager),
];

pub(super) fn flags(namespace: &str, spec: &Spec) -> Option<(Component, Vec<(String, String)>)> {
    // Elsewhere these programs run other clusters, as hosted control planes do.
    if namespace != "kube-system" && !namespace.starts_with("openshift-kube-") {
        return None;
    }
    spec.containers.iter().find_map(|container| {
        // Splitting at spaces also finds the flags inside `sh -c`.
        let words: Vec<&str> = [&container.command, &container.args]
            .into_iter()
            .flat_map(|list| list.as_array().into_iter().flatten().filter_map(Value::as_str))
            .flat_map(str::split_whitespace)
            .collect();
        let runs = |program: &str| {
            *container.name == program
                || words.first().is_some_and(|word| word.rsplit('/').next() == Some(program))
        };
        let (_, component) = PROGRAMS.into_iter().find(|(program, _)| runs(program))?;
        Some((component, parse(&words)))
    })
}

fn parse(words: &[&str]) -> Vec<(String, String)> {
    let flag = |(position, word): (usize, &&str)| {
        let word = word.strip_prefix("--")?;
        let next = words.get(position + 1).copied().filter(|next| !next.starts_with(['-', '\\']));
        let (name, value) = word.split_once('=').unwrap_or((word, next.unwrap_or("true")));
        Some((name.replace('_', "-"), value.trim_matches(['"', '\'']).to_owned()))
    };
    words.iter().enumerate().filter_map(flag).collect()
}
