//! Label and node selectors.

use nodeloss_model::{NodeSelector, NodeTerm, Operator, Requirement, Selector, Text};
use serde::Deserialize;

use super::shared::common;
use crate::wire::{List, StringMap, Word};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LabelSelector {
    match_labels: StringMap,
    match_expressions: List<Expression>,
}

#[derive(Deserialize)]
pub(super) struct Expression {
    #[serde(alias = "scopeName")]
    key: Word,
    #[serde(with = "OperatorName")]
    operator: Operator,
    #[serde(default)]
    values: List<Text>,
}

#[derive(Deserialize)]
#[serde(remote = "Operator")]
enum OperatorName {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeTerms {
    node_selector_terms: List<Term>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: List<Expression>,
    match_fields: List<Expression>,
}

pub(super) fn equalities(labels: &StringMap) -> Selector {
    let equals = |(key, value): (&Word, &super::Or<Word>)| {
        Requirement::equals(common(key), value.as_str().into())
    };
    Selector(labels.iter().map(equals).collect())
}

pub(super) fn expressions(list: &[Expression]) -> Selector {
    let requirement = |Expression { key, operator, values }: &Expression| Requirement {
        key: common(key),
        operator: *operator,
        values: values.0.clone(),
    };
    Selector(list.iter().map(requirement).collect())
}

impl LabelSelector {
    pub fn to_model(&self) -> Selector {
        Selector(
            [equalities(&self.match_labels).0, expressions(&self.match_expressions).0].concat(),
        )
    }
}

impl NodeTerms {
    pub fn to_model(&self) -> NodeSelector {
        let term = |term: &Term| NodeTerm {
            labels: expressions(&term.match_expressions),
            name: expressions(&term.match_fields),
        };
        NodeSelector(self.node_selector_terms.iter().map(term).collect())
    }
}
