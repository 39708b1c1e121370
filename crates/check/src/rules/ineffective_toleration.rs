use nodeloss_engine::Fault;
use nodeloss_input::manifest::Edit;
use nodeloss_model::{Effect, Toleration};

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::{CheckedWorkload, validity::Rejection};
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "ineffective-toleration",
    severity: Severity::Error,
    summary: "A toleration has a misspelt or obsolete key, or the API server would reject it.",
    finds: "A key that is a misspelling of `node.kubernetes.io/unreachable` or \
            `node.kubernetes.io/not-ready`, or one of their old `node.alpha.kubernetes.io` names, \
            unless a node has that taint. It is a note if the right key is tolerated too. The \
            rule also finds what the API server rejects: an unknown field, operator or effect, a \
            value with `Exists`, no key without `Exists`, and `tolerationSeconds` without \
            `NoExecute`.",
    harm: "A wrong key matches nothing, so the pod keeps the default. A rejected toleration stops \
           the manifest from being applied, or in a custom resource stops its pods from being \
           created.",
    remedy: "Correct it. `--fix` does so if there is only one possible correction.",
    checks: &[Check::Tolerations(rejected), Check::Timing(misspelt)],
};

/// Without case and punctuation.
const NAMES: [(&str, Fault); 4] = [
    ("notready", Fault::NotReady),
    ("unready", Fault::NotReady),
    ("unreachable", Fault::Unreachable),
    ("notreachable", Fault::Unreachable),
];
const PREFIXES: [&str; 7] = [
    "node.kubernetes.io",
    "node.alpha.kubernetes.io",
    "node.beta.kubernetes.io",
    "node-role.kubernetes.io",
    "node.k8s.io",
    "kubernetes.io",
    "",
];
const MOST_TYPOS: usize = 2;

fn rejected(_: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let hit = |Rejection { field, cause, correction }: &Rejection| {
        let hit = workload
            .hit(field.clone(), format!("has a toleration that the API server rejects: {cause}"))
            .so("No pod is created from this template.");
        match correction {
            Some((how, edit)) => {
                hit.help(format!("Correct it: {how}.")).fix(how, vec![edit.clone()])
            }
            None => hit.help("Correct the toleration, or remove it."),
        }
    };
    workload.rejections.iter().map(hit).collect()
}

fn misspelt(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let tolerations = &workload.tolerations;
    let hit = |(position, toleration): (usize, &Toleration)| {
        let fault = meant(context, toleration)?;
        let (field, taint) = (tolerations.field(position).key("key"), words::taint(fault));
        let is_covered = tolerations.author(fault).is_some() || workload.replaces().is_per_node();
        let flaw =
            if toleration.key.contains(".alpha.") { "is obsolete" } else { "no node ever gets" };
        let edits = vec![Edit::Set(field.clone(), fault.key().into())];
        let hit = workload
            .hit(field, format!("tolerates {}, which {flaw}", toleration.key))
            .subject(&toleration.key)
            .note_if(is_covered);
        Some(match is_covered {
            true => hit
                .so(format!("It does nothing, and another toleration covers {taint}."))
                .help("Remove it."),
            false => hit
                .so(format!(
                    "It matches nothing. If its node {}, the pod is {}.",
                    words::failure(fault),
                    context.timeline(workload, fault).deletion()
                ))
                .help(format!("The correct key is {}.", fault.key()))
                .fix(format!("spell the key as {}", fault.key()), edits),
        })
    };
    tolerations.written().filter_map(hit).collect()
}

/// The taint that its key misses.
pub(super) fn meant(context: &Context<'_>, toleration: &Toleration) -> Option<Fault> {
    let (prefix, name) = toleration.key.rsplit_once('/').unwrap_or(("", &toleration.key));
    let name: String = name.to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
    // A bare word may be anybody's own taint, so it has to be exact, and to be about eviction.
    let most = if prefix.is_empty() { 0 } else { MOST_TYPOS };
    let typos = |typed: &str, known: &str| strsim::damerau_levenshtein(typed, known);
    let by_name =
        NAMES.iter().find(|(known, _)| typos(&name, known) <= most).map(|(_, fault)| *fault);
    let fault = by_name
        .filter(|_| PREFIXES.iter().any(|known| typos(prefix, known) <= most))
        .filter(|_| !prefix.is_empty() || toleration.effect == Some(Effect::NoExecute))
        .or_else(|| {
            Fault::ALL.into_iter().find(|fault| typos(&toleration.key, fault.key()) <= MOST_TYPOS)
        })
        .filter(|fault| fault.key() != &*toleration.key)?;
    (!context.taint_keys.contains(&*toleration.key)).then_some(fault)
}
