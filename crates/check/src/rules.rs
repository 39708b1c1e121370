//! The rules. Each has one file, with the words that `--explain` and the manual show.

mod bare_pod;
mod budget_blocks_drain;
mod default_suppressed;
mod gets_worse;
mod hair_trigger;
mod half_tolerated;
mod hit;
mod ineffective_toleration;
mod job_loses_retries;
mod needs_fencing;
mod never_evicted;
pub(crate) mod no_budget;
pub(crate) mod no_readiness_probe;
mod pinned_to_node;
mod quorum_at_risk;
mod replicas_share_node;
mod replicas_share_zone;
mod returns_to_lost_node;
mod shadowed_toleration;
mod single_replica;
mod single_replica_dependency;
mod slow_recovery;
mod split_brain_risk;
mod spread_blocks_replacement;
mod unsafe_settings;
mod webhook_deadlock;
mod zone_labels;

use nodeloss_model::did_you_mean;

use crate::Severity;
use crate::context::Context;
use crate::sites::TemplateKind;
use crate::workload::CheckedWorkload;
pub(crate) use gets_worse::RULE as GETS_WORSE;
pub(crate) use hair_trigger::SHORTEST;
pub(crate) use hit::{Fix, Hit, Target};
pub(crate) use spread_blocks_replacement::strands_after_one_node;

pub(crate) const SPREAD_BLOCKS: &str = spread_blocks_replacement::RULE.id;

/// Their findings are on something that other workloads need in order to recover.
pub(crate) const DEPENDENCIES: [&str; 2] =
    [single_replica_dependency::RULE.id, webhook_deadlock::RULE.id];

/// What these find makes recovery look quick, and is unsafe. Correcting it takes time.
pub(crate) const SHORTCUTS: [&str; 4] = [
    hair_trigger::RULE.id,
    default_suppressed::RULE.id,
    split_brain_risk::RULE.id,
    no_readiness_probe::RULE.id,
];

/// Fixes are tried in this order, so a cause comes before its effects.
pub static RULES: [Rule; 26] = [
    ineffective_toleration::RULE,
    default_suppressed::RULE,
    shadowed_toleration::RULE,
    never_evicted::RULE,
    hair_trigger::RULE,
    half_tolerated::RULE,
    returns_to_lost_node::RULE,
    pinned_to_node::RULE,
    single_replica::RULE,
    single_replica_dependency::RULE,
    bare_pod::RULE,
    replicas_share_node::RULE,
    replicas_share_zone::RULE,
    quorum_at_risk::RULE,
    spread_blocks_replacement::RULE,
    slow_recovery::RULE,
    needs_fencing::RULE,
    split_brain_risk::RULE,
    job_loses_retries::RULE,
    no_readiness_probe::RULE,
    no_budget::RULE,
    budget_blocks_drain::RULE,
    webhook_deadlock::RULE,
    unsafe_settings::RULE,
    zone_labels::RULE,
    GETS_WORSE,
];

pub struct Rule {
    pub id: &'static str,
    /// At its most severe. A finding that is harmless, deliberate or in doubt is a note.
    pub severity: Severity,
    /// One sentence.
    pub summary: &'static str,
    /// What it reports, and what it does not.
    pub finds: &'static str,
    /// What happens when a node is lost.
    pub harm: &'static str,
    /// What to do, and what `--fix` does.
    pub remedy: &'static str,
    checks: &'static [Check],
}

type OnWorkload = fn(&Context<'_>, &CheckedWorkload<'_>) -> Vec<Hit>;

enum Check {
    /// On any list of tolerations, even in a patch.
    Tolerations(OnWorkload),
    /// The same, if the API server would accept the list.
    Timing(OnWorkload),
    /// On a whole workload, and on a resource that shows only its tolerations and its replicas.
    Recovery(OnWorkload),
    /// On a whole workload.
    Workload(OnWorkload),
    /// Once, with every workload.
    Cluster(fn(&Context<'_>, &[CheckedWorkload<'_>]) -> Vec<Hit>),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("there is no rule {0:?}{hint}", hint = did_you_mean(.0, RULES.iter().map(|rule| rule.id)))]
pub struct UnknownRule(String);

impl Rule {
    pub fn named(id: &str) -> Result<&'static Self, UnknownRule> {
        RULES.iter().find(|rule| rule.id == id).ok_or_else(|| UnknownRule(id.to_owned()))
    }

    pub(crate) fn claim(&self, context: &Context<'_>, hit: Hit) -> Hit {
        let severity = context.options.severity.get(self.id).unwrap_or(&self.severity);
        Hit { rule: self.id, severity: hit.severity.min(*severity), ..hit }
    }
}

fn checks() -> impl Iterator<Item = (&'static Rule, &'static Check)> {
    RULES.iter().flat_map(|rule| rule.checks.iter().map(move |check| (rule, check)))
}

pub(crate) fn on_workload(
    context: &Context<'_>,
    workload: &CheckedWorkload<'_>,
) -> impl Iterator<Item = Hit> {
    let kind = workload.site.template_kind;
    checks().flat_map(move |(rule, check)| {
        let hits = match check {
            Check::Tolerations(run) => run(context, workload),
            Check::Timing(run) if workload.rejections.is_empty() => run(context, workload),
            Check::Recovery(run) if kind == TemplateKind::Resource => run(context, workload),
            Check::Recovery(run) | Check::Workload(run) if kind.is_whole() => {
                run(context, workload)
            }
            _ => Vec::new(),
        };
        hits.into_iter().map(move |hit| rule.claim(context, hit))
    })
}

pub(crate) fn on_cluster(
    context: &Context<'_>,
    workloads: &[CheckedWorkload<'_>],
) -> impl Iterator<Item = Hit> {
    checks().flat_map(move |(rule, check)| {
        let hits =
            if let Check::Cluster(run) = check { run(context, workloads) } else { Vec::new() };
        hits.into_iter().map(move |hit| rule.claim(context, hit))
    })
}
