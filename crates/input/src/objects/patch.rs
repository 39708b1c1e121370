//! Tells a patch from a whole manifest.

use nodeloss_model::{OwnerKind, Patch, Text};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Shared;
use crate::Piece;
use crate::error::Flaw;
use crate::manifest::Field;

/// The fields that it sets in the pods' spec. `None` if it is whole.
pub(super) fn fields(row: &OwnerKind, piece: Piece<'_>) -> Option<Vec<String>> {
    let json: Value = piece.parse().ok()?;
    let Some(template) = &row.template else {
        let is_patch = leaves(&json["spec"], "spec").iter().all(|it| row.tolerations.contains(it));
        return (is_patch && json["spec"] != json!({})).then(Vec::new);
    };
    let spec = Field::of(template).key("spec").get(&json);
    let parts = [&spec["containers"], &json["spec"]["selector"], &json["spec"]["workloadRef"]];
    let within = |path: String| path.strip_prefix('.').map(str::to_owned);
    let fields = leaves(spec, "").into_iter().filter_map(within);
    parts.iter().all(|part| part.is_null()).then(|| fields.collect())
}

/// The path to each list and each plain value.
fn leaves(value: &Value, path: &str) -> Vec<String> {
    let below = |(key, inner)| leaves(inner, &format!("{path}.{key}"));
    value
        .as_object()
        .map_or_else(|| vec![path.to_owned()], |it| it.iter().flat_map(below).collect())
}

impl Shared {
    /// `None` if the configuration is whole.
    pub(super) fn webhook_patches(
        &self,
        kind: &Text,
        piece: Piece<'_>,
    ) -> Result<Option<Vec<Patch>>, Flaw> {
        if !self.takes_patches {
            return Ok(None);
        }
        let (name, _, object) = self.identify::<IgnoredAny, IgnoredAny>(kind, piece)?;
        let patches =
            object.webhooks.iter().map(|it| it.as_patch((kind.clone(), name.name.clone())));
        Ok(patches.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()))
    }
}
