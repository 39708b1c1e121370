//! The findings that a user has asked not to see.

use nodeloss_input::manifest::Field;
use serde_json::Value;

use crate::Rule;
use crate::context::Context;
use crate::rules::Hit;
use crate::workload::CheckedWorkload;

/// Rule ids with commas between them, or `all`.
pub(crate) const ANNOTATION: &str = "nodeloss.io/ignore";
const ALL: &str = "all";

/// Only `*` is special.
type Glob = wildmatch::WildMatchPattern<'*', '\0'>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ignore {
    pub rule: &'static str,
    /// Names such as `prod/web`, in which `*` stands for any text. None for every object.
    pub objects: Vec<String>,
}

pub(crate) fn silences(context: &Context<'_>, hit: &Hit) -> bool {
    let title = &hit.target.title;
    let plain = title.split_once('#').map_or(&**title, |(name, _)| name);
    let applies = |ignore: &Ignore| {
        ignore.rule == hit.rule
            && (ignore.objects.is_empty()
                || ignore.objects.iter().any(|pattern| {
                    let pattern = Glob::new(pattern);
                    pattern.matches(title) || pattern.matches(plain)
                }))
    };
    let on_object = hit.target.source.map(|source| listed(&context.objects[source].json));
    let annotated =
        on_object.into_iter().flatten().chain(hit.target.ignores.iter().map(String::as_str));
    context.options.ignore.iter().any(applies)
        || annotated.into_iter().any(|id| id == hit.rule || id == ALL)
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
