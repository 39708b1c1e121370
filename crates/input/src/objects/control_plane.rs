//! Finds the flags on the cluster's own control-plane pods.

use nodeloss_model::Component;
use serde_json::Value;

use super::pod_spec::Spec;

/// Where distributions put etcd's pods. A static pod counts in any namespace.
pub const ETCD_NAMESPACES: [&str; 2] = ["kube-system", "openshift-etcd"];
const PROGRAMS: [(&str, Component); 3] = [
    ("etcd", Component::Etcd),
    ("kube-apiserver", Component::ApiServer),
    ("kube-controller-manager", Component::ControllerManager),
];

/// In other pods these programs run other clusters, as hosted control planes do.
pub(super) fn is_own(namespace: &str, is_static: bool) -> bool {
    is_static || ETCD_NAMESPACES.contains(&namespace) || namespace.starts_with("openshift-kube-")
}

pub(super) fn flags(spec: &Spec) -> Option<(Component, Vec<(String, String)>)> {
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

/// A k3s server runs its components in one process, and shows its arguments on its Node.
pub(super) fn k3s_flags(annotation: &str) -> Vec<(Component, Vec<(String, String)>)> {
    let words: Vec<String> = serde_json::from_str(annotation).unwrap_or_default();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let server_flags = parse(&words);
    let passed = |(program, component): (&str, Component)| {
        let is_off = server_flags
            .iter()
            .any(|(name, value)| *name == program.replace("kube-", "disable-") && value != "false");
        let flag = format!("--{program}-arg");
        let given = words.iter().enumerate().filter_map(|(position, word)| {
            match word.strip_prefix(&flag)? {
                "" => words.get(position + 1).copied(),
                joined => joined.strip_prefix('='),
            }
        });
        let pairs = given.map(|pair| pair.split_once('=').unwrap_or((pair, "true")));
        let pairs =
            pairs.map(|(name, value)| (name.trim_start_matches('-').to_owned(), value.to_owned()));
        (words.first() == Some(&"server") && !is_off).then(|| (component, pairs.collect()))
    };
    PROGRAMS
        .into_iter()
        .filter(|(_, component)| *component != Component::Etcd)
        .filter_map(passed)
        .collect()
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
