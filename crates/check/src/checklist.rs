//! A pre-launch checklist for one workload, with each line answered from the input.

mod capacity;
mod commands;

use std::collections::BTreeSet;

use nodeloss_engine::{Fault, Stay};
use nodeloss_model::{Replaces, Text, count, did_you_mean, listed};
use serde::Serialize;

use crate::context::Context;
use crate::rules::{no_budget, no_readiness_probe};
use crate::sites::TemplateKind;
use crate::workload::CheckedWorkload;
use crate::{Finding, Severity, words};

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Checklist {
    pub object: String,
    pub kind: String,
    pub lines: Vec<Line>,
    pub commands: Vec<Command>,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Line {
    pub item: &'static str,
    pub status: Status,
    pub answer: String,
}

/// The worst last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    /// The input does not show it.
    Unknown,
    Note,
    Fail,
}

/// It verifies a line on the running pods.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Command {
    pub shows: &'static str,
    pub command: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChoiceError {
    #[error("the input has no workload")]
    Empty,
    #[error("there is no workload {name:?}{hint}")]
    NotFound { name: String, hint: String },
    #[error("a checklist is for one workload; name one of {0}")]
    Several(String),
}

/// By `name`, `namespace/name` or `namespace/name#Kind`. With no name there must be only one.
pub(crate) fn choose<'s, 'a>(
    workloads: &[&'s CheckedWorkload<'a>],
    name: &str,
) -> Result<&'s CheckedWorkload<'a>, ChoiceError> {
    let is_named = |workload: &&&CheckedWorkload<'_>| {
        ["", &workload.site.title, &workload.site.name.name, &workload.site.name.to_string()]
            .contains(&name)
    };
    let mut named: Vec<_> = workloads.iter().filter(is_named).collect();
    named.retain(|workload| workload.site.template_kind != TemplateKind::Copied);
    let titles: BTreeSet<&str> = named.iter().map(|workload| &*workload.site.title).collect();
    match named.first() {
        _ if workloads.is_empty() => Err(ChoiceError::Empty),
        None => {
            let hint = did_you_mean(
                name,
                workloads.iter().map(|workload| {
                    if name.contains('/') {
                        &*workload.site.title
                    } else {
                        &workload.site.name.name
                    }
                }),
            );
            Err(ChoiceError::NotFound { name: name.to_owned(), hint })
        }
        Some(_) if titles.len() > 1 => Err(ChoiceError::Several(listed(titles, 8))),
        Some(workload) => Ok(workload),
    }
}

type Answer = (Status, String);

/// `findings` are those on the workload and its budgets.
pub(crate) fn checklist(
    context: &Context<'_>,
    workload: &CheckedWorkload<'_>,
    findings: &[Finding],
) -> Checklist {
    let line = |item, rules: &[&str], (status, answer): Answer| {
        let related: Vec<_> =
            findings.iter().filter(|finding| rules.contains(&finding.rule)).collect();
        let grade = |finding: &&Finding| {
            if finding.severity == Severity::Note { Status::Note } else { Status::Fail }
        };
        let status = related.iter().map(grade).fold(status, Status::max);
        let ids: BTreeSet<_> = related.iter().map(|finding| finding.rule).collect();
        let answer =
            if ids.is_empty() { answer } else { format!("{answer}. See {}", listed(ids, 9)) };
        Line { item, status, answer }
    };
    let for_taint = |fault| {
        let rules = [
            "ineffective-toleration",
            "default-suppressed",
            "shadowed-toleration",
            "never-evicted",
            "hair-trigger",
            "half-tolerated",
        ];
        let is_about = |rule: &&str| {
            let names = |finding: &Finding| finding.faults.contains(&fault) || *rule == rules[0];
            findings.iter().any(|finding| finding.rule == *rule && names(finding))
        };
        line(
            words::taint(fault),
            &rules.into_iter().filter(is_about).collect::<Vec<_>>(),
            toleration(workload, fault),
        )
    };
    let placement = [
        "single-replica",
        "single-replica-dependency",
        "quorum-at-risk",
        "bare-pod",
        "pinned-to-node",
        "replicas-share-node",
        "replicas-share-zone",
        "spread-blocks-replacement",
    ];
    let delays = [
        "slow-recovery",
        "returns-to-lost-node",
        "webhook-deadlock",
        "job-loses-retries",
        "unsafe-settings",
    ];
    let lines = vec![
        for_taint(Fault::Unreachable),
        for_taint(Fault::NotReady),
        line("spread", &placement, spread(context, workload)),
        line("spare-room", &[], capacity::spare_capacity(context, workload)),
        line("budget", &["no-budget", "budget-blocks-drain"], budget(context, workload)),
        line("readiness", &["no-readiness-probe"], readiness(context, workload)),
        line("stateful-safety", &["needs-fencing", "split-brain-risk"], state(workload)),
        line("timeline", &delays, timeline(context, workload)),
    ];
    Checklist {
        object: workload.site.title.clone(),
        kind: workload.site.kind.to_string(),
        lines,
        commands: commands::commands(context, workload),
    }
}

fn toleration(workload: &CheckedWorkload<'_>, fault: Fault) -> Answer {
    let is_written = workload.tolerations.author(fault).is_some();
    match workload.tolerations.stay(fault) {
        _ if !workload.rejections.is_empty() => {
            (Status::Unknown, "the tolerations are not valid".into())
        }
        Stay::For { span, .. } if workload.tolerations.is_by_policy(fault) => {
            (Status::Pass, format!("tolerated for {}s, by policy", span.0 / 1000))
        }
        Stay::For { span, .. } if is_written => {
            (Status::Pass, format!("tolerated for {}s", span.0 / 1000))
        }
        Stay::For { span, .. } => {
            (Status::Note, format!("not set, so it gets the default of {}s", span.0 / 1000))
        }
        Stay::Forever => (Status::Pass, "tolerated for ever".into()),
        Stay::Untolerated(_) => (Status::Fail, "not tolerated at all".into()),
    }
}

fn spread(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Answer {
    let Some(replicas) = workload.replicas() else {
        return match workload.replaces() {
            Replaces::Unknown => {
                let kind = workload.owner_kind();
                (Status::Unknown, format!("how a {kind} places its pods is not known"))
            }
            _ => (Status::Pass, "it has no replicas to spread".into()),
        };
    };
    if workload.site.template_kind == TemplateKind::Resource {
        let replicas = count(replicas, "replica");
        return (Status::Unknown, format!("{replicas}, which its operator places"));
    }
    let keys = |spec| -> BTreeSet<&Text> {
        let anti_affinity_terms =
            workload.anti_affinity_terms(spec).into_iter().map(|(_, term)| &term.topology_key);
        anti_affinity_terms
            .chain(workload.spreads(spec).into_iter().map(|(_, rule)| &rule.topology_key))
            .collect()
    };
    let hard = keys(&workload.spec);
    let rule = |key: &Text| {
        let firmness = if hard.contains(key) { "required" } else { "preferred" };
        format!("{firmness} over {}", key.rsplit('/').next().unwrap_or(key))
    };
    let rules = listed(keys(&workload.with_preferences).into_iter().map(rule), 4);
    let hosts = workload.hosts(context).collect::<BTreeSet<_>>().len();
    let placed = if hosts > 0 { format!(" on {}", count(hosts, "node")) } else { String::new() };
    let rules = if rules.is_empty() {
        "no rule spreads them".to_owned()
    } else {
        format!("spread is {rules}")
    };
    let rules = if replicas > 1 { format!("; {rules}") } else { String::new() };
    (Status::Pass, format!("{}{placed}{rules}", count(replicas, "replica")))
}

fn budget(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Answer {
    let describe = |name: &nodeloss_model::Name| {
        let budget = &context.cluster.budgets[name];
        let needs =
            workload.replicas().and_then(|replicas| Some((budget.required(replicas)?, replicas)));
        let needs =
            needs.map_or("covers it".to_owned(), |(needs, of)| format!("requires {needs} of {of}"));
        format!("{} {needs}", name.name)
    };
    match no_budget::budgets(context, workload) {
        names if !names.is_empty() => (Status::Pass, listed(names.into_iter().map(describe), 4)),
        _ if workload.replicas().is_none_or(|replicas| replicas < 2) => {
            (Status::Pass, "none, and only a workload with several replicas needs one".into())
        }
        _ if workload.site.template_kind == TemplateKind::Resource => {
            (Status::Unknown, "its operator may make one".into())
        }
        _ if no_budget::shows_budgets(context, workload) => (Status::Note, "none".into()),
        _ => (Status::Unknown, "the input shows no budgets".into()),
    }
}

fn readiness(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Answer {
    match (no_readiness_probe::is_probed(workload), no_readiness_probe::service(context, workload))
    {
        (true, Some(service)) => (
            Status::Pass,
            format!("it has a probe, so Service {} sends traffic only to Ready pods", service.name),
        ),
        (true, None) => (Status::Pass, "it has a probe".into()),
        (false, Some(service)) => {
            (Status::Note, format!("no probe, and Service {} selects it", service.name))
        }
        (false, None) if workload.site.template_kind == TemplateKind::Resource => {
            (Status::Unknown, "its operator sets its probes".into())
        }
        (false, None) if context.options.is_live => {
            (Status::Pass, "no probe, and no Service needs one".into())
        }
        (false, None) => {
            (Status::Unknown, "no probe, and no Service in the input selects it".into())
        }
    }
}

fn state(workload: &CheckedWorkload<'_>) -> Answer {
    let storage = &workload.storage;
    match (workload.replaces(), &storage.exclusive, &storage.shared, &storage.unknown) {
        _ if workload.site.template_kind == TemplateKind::Resource => {
            (Status::Unknown, "its operator sets its volumes and its termination grace".into())
        }
        (Replaces::OnRemoval { .. }, ..) => (
            Status::Pass,
            format!(
                "a {} with a termination grace of {}s",
                workload.owner_kind(),
                workload.spec.termination_grace.0 / 1000
            ),
        ),
        (_, Some((claim, _)), ..) => {
            (Status::Pass, format!("claim {claim} can be used by only one node at a time"))
        }
        (.., Some(claim)) => (Status::Unknown, format!("claim {claim} is not in the input")),
        (_, _, Some((volume, _)), _) => {
            (Status::Pass, format!("it writes to the shared volume {volume}"))
        }
        _ if storage.has_any => {
            (Status::Pass, "none of its volumes stays attached to a lost node".into())
        }
        _ => (Status::Pass, "it claims no storage".into()),
    }
}

fn timeline(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Answer {
    if !workload.rejections.is_empty() {
        return (
            Status::Unknown,
            "it cannot be worked out, because the tolerations are not valid".into(),
        );
    }
    let (silent, not_ready) =
        (context.silent_timeline(workload), context.timeline(workload, Fault::NotReady));
    let at = |what: &str, when: Option<_>| {
        when.map(|when| format!("{what} after {}, ", words::window(when)))
    };
    let early = [at("out of its Services", silent.unready), at("node tainted", silent.tainted)];
    let back = |timeline: &crate::trial::Timeline| match workload.replaces().is_per_node() {
        true => "back when its node returns".to_owned(),
        false => words::back(timeline.back),
    };
    let guess = match silent.assumed_startup {
        0 => String::new(),
        seconds => format!(", and a start-up time of {seconds}s"),
    };
    let answer = format!(
        "if its node goes silent: {}{}, {}. If its node reports NotReady: {}, {}. This assumes \
         spare capacity{guess}",
        early.into_iter().flatten().collect::<String>(),
        silent.deletion(),
        back(&silent),
        not_ready.deletion(),
        back(&not_ready),
    );
    let status = match context.slowest(workload).1.back {
        None if !workload.replaces().is_per_node() => Status::Unknown,
        Some(back) if back.1.is_none() => Status::Note,
        _ => Status::Pass,
    };
    (status, answer)
}
