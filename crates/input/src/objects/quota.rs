//! ResourceQuotas.

use nodeloss_model::{Name, Operator, Quota, Requirement, Selector, Text};
use serde::Deserialize;

use super::fields::ResourceList;
use super::selectors::{Expression, expressions};
use super::{Object, Objects};
use crate::wire::{List, Or};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    hard: ResourceList,
    scopes: List<Text>,
    scope_selector: Or<ScopeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: List<Expression>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    used: ResourceList,
}

impl Objects {
    pub(super) fn add_quota(&mut self, name: Name, quota: Object<Spec, Status>) {
        let Spec { hard, scopes, scope_selector } = quota.spec.0;
        let exists = |key| Requirement { key, operator: Operator::Exists, values: Vec::new() };
        let selected = expressions(&scope_selector.match_expressions).0;
        let scopes = Selector(scopes.0.into_iter().map(exists).chain(selected).collect());
        self.cluster
            .quotas
            .insert(name, Quota { hard: hard.0, used: quota.status.0.used.0, scopes });
    }
}
