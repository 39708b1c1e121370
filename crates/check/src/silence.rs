//! The findings that a user has asked not to see.

use nodeloss_input::manifest::Field;
use serde::Serialize;
use serde_json::Value;

use crate::context::Context;
use crate::rules::Hit;
use crate::workload::CheckedWorkload;
use crate::{Finding, Rule, plain_name};

/// Rule ids with commas between them, or `all`.
pub(crate) const ANNOTATION: &str = "nodeloss.io/ignore";
const REASON: &str = "nodeloss.io/ignore-reason";
const ALL: &str = "all";

/// Only `*` is special.
type Glob = wildmatch::WildMatchPattern<'*', '\0'>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ignore {
    pub rule: &'static str,
    /// Names such as `prod/web`, in which `*` stands for any text. None for every object.
    pub objects: Vec<String>,
    pub reason: Option<String>,
}

/// How a finding was silenced.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Suppression {
    pub kind: SuppressionKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// With SARIF's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum SuppressionKind {
    /// By an annotation.
    InSource,
    /// By a flag, or by the configuration.
    External,
}

pub(crate) fn silences(context: &Context<'_>, hit: &Hit) -> bool {
    suppression(context, hit).is_some()
}

/// With its suppression, if it has one.
pub(crate) fn finding(context: &Context<'_>, hit: &Hit) -> Finding {
    Finding { suppression: suppression(context, hit), ..hit.finding() }
}

/// Of several, the first that gives a reason.
fn suppression(context: &Context<'_>, hit: &Hit) -> Option<Suppression> {
    let target = &hit.target;
    let object = target.source.map(|source| &context.objects[source].json);
    let mut ids =
        object.into_iter().flat_map(listed).chain(target.ignores.iter().map(String::as_str));
    let annotated = ids.any(|id| id == hit.rule || id == ALL).then(|| Suppression {
        kind: SuppressionKind::InSource,
        reason: target.ignore_reason.clone().or_else(|| reason(object?)),
    });
    let applies = |ignore: &&Ignore| {
        ignore.rule == hit.rule
            && (ignore.objects.is_empty()
                || ignore.objects.iter().any(|pattern| {
                    let pattern = Glob::new(pattern);
                    pattern.matches(&target.title) || pattern.matches(plain_name(&target.title))
                }))
    };
    let configured = context.options.ignore.iter().filter(applies).map(|ignore| Suppression {
        kind: SuppressionKind::External,
        reason: ignore.reason.clone(),
    });
    annotated.into_iter().chain(configured).min_by_key(|it| it.reason.is_none())
}

/// The reason in the annotation of an object or a template.
pub(crate) fn reason(holder: &Value) -> Option<String> {
    let reason = Field::of("metadata.annotations").key(REASON).get(holder).as_str()?.trim();
    (!reason.is_empty()).then(|| reason.to_owned())
}

/// The ids in the annotation of an object or a template.
pub(crate) fn listed(holder: &Value) -> impl Iterator<Item = &str> {
    let ids = Field::of("metadata.annotations").key(ANNOTATION).get(holder).as_str();
    ids.unwrap_or_default().split([',', ' ', '\n']).filter(|id| !id.is_empty())
}

/// A misspelt id silences nothing, which its writer should hear of.
pub(crate) fn misspelt(workload: &CheckedWorkload<'_>) -> Vec<String> {
    let ids = workload.target().ignores.into_iter().filter(|id| id != ALL);
    let errors = ids.filter_map(|id| Rule::named(&id).err());
    errors.map(|error| format!("{ANNOTATION} on {}: {error}", workload.site.title)).collect()
}
