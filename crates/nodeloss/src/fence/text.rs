//! The plans of `fence` and `unfence`, as text.

use nodeloss_controller::fencing::plan::{Deleted, Plan, is_serving};
use nodeloss_engine::fencing::Mark;
use nodeloss_input::fence_config::{Method, Setting};
use nodeloss_model::{Node, OUT_OF_SERVICE, Ready, Replaces, count, listed};
use nodeloss_model::{OwnerRef, inert};

const WIDTH: usize = 100;
const NAMES_SHOWN: usize = 5;

pub fn wrapped(line: &str) -> String {
    let hanging = " ".repeat(line.len() - line.trim_start().len() + 3);
    let options = textwrap::Options::new(WIDTH)
        .subsequent_indent(&hanging)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&inert(line), options) + "\n"
}

pub fn remark(line: &str) {
    wrapped(line).lines().for_each(crate::output::remark);
}

pub fn fence_plan(node: &Node, methods: &[Method], plan: &Plan<'_>) -> String {
    let state = match node.ready {
        Some(Ready::True) => "Ready",
        Some(Ready::False) => "NotReady",
        Some(Ready::Unknown) | None => "unreachable",
    };
    let serving = plan.deleted.iter().map(|deleted| deleted.pod).chain(plan.kept.iter().copied());
    let serving = count(serving.filter(|pod| is_serving(pod)).count(), "pod");
    let mut lines =
        vec![format!("{} is {state}, with {serving} still serving. To fence it:", node.name)];
    lines.push(match methods {
        [] => "  1. Take your word that it is off. If it is not, two copies of a pod may write at once.",
        _ => "  1. Power it off, and confirm that it is off, with:",
    }.to_owned());
    lines.extend(method_lines(methods));
    lines.push(format!("  2. Add the taint {OUT_OF_SERVICE}, which frees its volumes."));
    let end = if plan.deleted.is_empty() { '.' } else { ':' };
    lines.push(format!("  3. Force-delete {}{end}", count(plan.deleted.len(), "pod")));
    lines.extend(plan.deleted.iter().map(|deleted| format!("       {}", pod_line(deleted))));
    if !plan.kept.is_empty() {
        let mark = |serves| if serves { " (still serving)" } else { "" };
        let names = plan.kept.iter().map(|pod| format!("{}{}", pod.name, mark(is_serving(pod))));
        lines.push(format!(
            "  Not deleted, because they tolerate the taint: {}.",
            listed(names, NAMES_SHOWN)
        ));
    }
    lines.iter().map(|line| wrapped(line)).collect()
}

pub fn unfence_plan(node: &str, methods: &[Method], mark: Mark) -> String {
    let mut lines = vec![
        format!("To unfence {node}:"),
        "  1. Wait until the released pods and volumes have left it, and any power-off is over."
            .to_owned(),
        match methods {
            [] => "  2. Leave it to you to power it on, as there is no --fence-config.",
            _ => "  2. Power it on, with:",
        }
        .to_owned(),
    ];
    lines.extend(method_lines(methods));
    lines.extend((mark == Mark::Own).then(|| format!("  3. Remove the taint {OUT_OF_SERVICE}.")));
    lines.iter().map(|line| wrapped(line)).collect()
}

/// With the plain options, so that the operator sees which machine is meant.
fn method_lines(methods: &[Method]) -> impl Iterator<Item = String> {
    methods.iter().enumerate().map(|(position, method)| {
        let options = method.options.iter().map(|(key, setting)| match setting {
            Setting::Plain(value) => format!("{key}={value}"),
            Setting::File(path) => format!("{key}=<{}>", path.display()),
            Setting::Secret(secret) => {
                format!("{key}=<{}/{}:{}>", secret.namespace, secret.name, secret.key)
            }
        });
        let words: Vec<String> = [method.program.clone()]
            .into_iter()
            .chain(method.arguments.clone())
            .chain(options)
            .collect();
        format!("       {}{}", if position > 0 { "or else " } else { "" }, words.join(" "))
    })
}

fn pod_line(Deleted { pod, replaces, lacks, restarted_by, is_primary }: &Deleted<'_>) -> String {
    let unknown = |owner: &OwnerRef| format!("what its {} will do is unknown", owner.kind);
    let outcome = match replaces {
        _ if pod.finished => Some("finished".to_owned()),
        _ if lacks.is_some() => {
            lacks.map(|kind| format!("its {kind} was not read, and decides whether it returns"))
        }
        _ if restarted_by.is_some() => {
            restarted_by.as_ref().map(|kind| format!("its {kind} restarts its whole group"))
        }
        Replaces::Never => Some("NOTHING will replace it".to_owned()),
        Replaces::OnSameNode | Replaces::FromFile => Some("returns with the node".to_owned()),
        Replaces::AsJob(_) => {
            Some("its Job may retry it; nodeloss does not wait for that".to_owned())
        }
        Replaces::Unknown => pod.owner.as_deref().map(unknown),
        Replaces::OnDeletion | Replaces::OnRemoval { .. } => None,
    };
    let flags = [
        (is_serving(pod), "STILL SERVING"),
        (*is_primary && !pod.finished, "the primary"),
        (pod.terminating, "Terminating"),
        (pod.held_by_finalizer, "has a finalizer, which blocks its removal"),
    ];
    let flags = flags.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned());
    let remarks: Vec<String> = flags.chain(outcome).collect();
    if remarks.is_empty() {
        pod.name.to_string()
    } else {
        format!("{}  ({})", pod.name, remarks.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_plan_goes_by_the_table_of_owners() {
        let pod = |name: &str, api_version: &str, kind: &str| {
            let owner = json!({"apiVersion": api_version, "kind": kind, "name": name});
            let metadata =
                json!({"name": name, "labels": {"role": "primary"}, "ownerReferences": [owner]});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": "a"}})
        };
        let items = [
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}),
            pod("pg", "postgresql.cnpg.io/v1", "Cluster"),
            pod("vm", "kubevirt.io/v1", "VirtualMachineInstance"),
        ];
        let mut reader = nodeloss_input::Reader::default();
        reader
            .read("dump", json!({"kind": "List", "items": items}).to_string().as_bytes())
            .unwrap();
        let cluster = reader.finish();
        let plan = Plan::new(&cluster, &cluster.nodes[0]);
        assert_eq!(
            Vec::from_iter(plan.deleted.iter().map(pod_line)),
            [
                "default/pg  (STILL SERVING; the primary)",
                "default/vm  (STILL SERVING; its VirtualMachineInstance was not read, and decides whether it returns)"
            ]
        );
    }
}
