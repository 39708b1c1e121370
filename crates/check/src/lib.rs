//! Finds node-loss faults in manifests, dumps and clusters, and fixes them. Internal to nodeloss.
//!
//! `sites` finds each pod template, and `workload` reads it as admission would leave it. The `rules`
//! are pure functions of that, and get every time from a `trial`: a forecast on a small cluster.
//! `repair` keeps a fix only if checking again bears it out. `baseline` compares two checks.

mod baseline;
mod checklist;
pub mod command;
mod config;
mod context;
mod diff;
pub mod fixes;
mod repair;
mod report;
mod rules;
mod selectors;
mod silence;
mod sites;
mod trial;
mod unjudged;
pub mod words;
mod workload;

use std::collections::BTreeMap;

use nodeloss_index::Configuration;
use nodeloss_input::manifest::{KustomizeRole, Manifests, Object};
use nodeloss_model::{Name, Span, TolerationPolicy, listed};
use nodeloss_what_if::preview;

use baseline::Assessment;
pub use baseline::{BaselineState, Change, Comparison, Direction, Impact, Outcome, Recovery};
pub use checklist::{Checklist, ChoiceError, Status};
pub use config::{Config, ConfigError, FailOn, objective};
use context::Context;
pub use diff::diff;
pub use nodeloss_engine::Fault;
pub use report::*;
use rules::Hit;
pub use rules::{RULES, Rule, UnknownRule};
use silence::silences;
pub use silence::{Ignore, Suppression, SuppressionKind};
use sites::TemplateKind;
use workload::CheckedWorkload;

const KUSTOMIZED: &str = "Kustomizations were not applied, so a change that only they make can be \
    missed. To see it, compare what kubectl kustomize prints for each side.";

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// For the workloads that have no annotation of their own.
    pub max_recovery: Option<Span>,
    pub ignore: Vec<Ignore>,
    /// By rule, in place of its own.
    pub severity: BTreeMap<&'static str, Severity>,
    /// Keep what [`Report::compare_with`] needs.
    pub is_compared: bool,
    /// A fix may shorten a stateful workload's toleration.
    pub fix_stateful: bool,
    /// Report on this namespace only.
    pub namespace: Option<String>,
    /// Report on the first so many objects only. The others are the cluster that they go into.
    pub first_objects: Option<usize>,
    /// Every kind was listed, so what is absent does not exist.
    pub is_live: bool,
    /// The objects came from no file, so a fix can only be a command.
    pub is_fileless: bool,
    /// The flags with which kubectl reaches the same cluster.
    pub kubectl_flags: Vec<String>,
    /// The file that `--config` named.
    pub config: Option<String>,
    /// Report on this workload only, with its checklist. Empty for the only one that there is.
    pub checklist: Option<String>,
    /// Admission gives pods their tolerations from this.
    pub policy: Option<TolerationPolicy>,
}

pub fn check(
    manifests: &Manifests,
    configuration: &Configuration,
    options: &Options,
) -> Result<Report, ChoiceError> {
    let under_policy = (options.policy.as_ref())
        .map(|policy| preview(&manifests.cluster, policy, configuration, None).0);
    let cluster = under_policy.as_ref().unwrap_or(&manifests.cluster);
    let context = Context::new(manifests, cluster, configuration, options);
    let mut report = Report::default();
    let workloads = CheckedWorkload::all(&context, &mut report.notes);
    let covered: Vec<_> =
        workloads.iter().filter(|workload| context.covers(&workload.target())).collect();
    let chosen =
        options.checklist.as_ref().map(|name| checklist::choose(&covered, name)).transpose()?;
    report.notes.extend(workload::policy_notes(&context, &covered));
    if chosen.is_none() {
        unjudged::tally(&context, &covered, &mut report);
    }
    let mut repairer = repair::Repairer::default();
    for workload in chosen.map_or(covered, |chosen| vec![chosen]) {
        let hits: Vec<Hit> = rules::on_workload(&context, workload).collect();
        if options.is_compared {
            report.assessments.extend(Assessment::of(&context, workload, &hits));
        }
        let (silenced, hits): (Vec<_>, Vec<_>) =
            hits.into_iter().partition(|hit| silences(&context, hit));
        report.workloads += usize::from(workload.site.template_kind != TemplateKind::Copied);
        silenced.iter().for_each(|hit| report.add(silence::finding(&context, hit)));
        report.notes.extend(silence::misspelt(workload));
        let (findings, repair) = repairer.repair(&context, workload, hits);
        report.findings.extend(findings);
        report.fixes.extend(repair);
    }
    let is_wanted = |hit: &Hit| match chosen {
        Some(workload) => {
            let is_it = |name: &&Name| name.to_string() == hit.target.title;
            rules::no_budget::budgets(&context, workload).iter().any(is_it)
        }
        None => context.covers(&hit.target),
    };
    for hit in rules::on_cluster(&context, &workloads).filter(is_wanted) {
        report.add(silence::finding(&context, &hit));
    }
    let is_kustomized = |it: &Object| !matches!(it.kustomize, KustomizeRole::Unused);
    if options.is_compared && manifests.objects.iter().any(is_kustomized) {
        report.notes.push(KUSTOMIZED.to_owned());
    }
    report.notes.extend(context.worst_loss_note());
    if !manifests.cluster.forbidden.is_empty() {
        let resources = listed(&manifests.cluster.forbidden, usize::MAX);
        report.notes.push(format!("Not allowed to list {resources}, so those were not checked."));
    }
    report.basis = words::basis(configuration, manifests.cluster.nodes.len());
    report.put_in_order();
    report.checklist =
        chosen.map(|workload| checklist::checklist(&context, workload, &report.findings));
    Ok(report)
}
