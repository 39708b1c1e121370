//! Labels, and the selectors that match them.

use std::str::FromStr;
use std::sync::Arc;

use crate::{ParseError, Text};

/// Cheap to clone: the pods of a workload share one set.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[(Text, Text)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Text> {
        self.0.binary_search_by(|(label, _)| (**label).cmp(key)).ok().map(|at| &self.0[at].1)
    }

    /// Quick where it matters: equal sets are mostly one allocation.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self == other
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Text, Text)> {
        self.0.iter()
    }
}

impl FromIterator<(Text, Text)> for Labels {
    fn from_iter<I: IntoIterator<Item = (Text, Text)>>(pairs: I) -> Self {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.sort();
        Self(pairs.into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Text,
    pub operator: Operator,
    pub values: Vec<Text>,
}

impl Requirement {
    pub fn equals(key: Text, value: Text) -> Self {
        Self { key, operator: Operator::In, values: vec![value] }
    }

    pub fn accepts(&self, value: Option<&Text>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(number, bound)| number > bound),
            Operator::Lt => numbers().is_some_and(|(number, bound)| number < bound),
        }
    }
}

/// Every requirement must hold, so an empty selector matches everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.accepts(labels.get(&requirement.key)))
    }
}

impl FromStr for Selector {
    type Err = ParseError;

    /// The grammar of `kubectl -l`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut in_set = false;
        let between_requirements = |c: char| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        text.split(between_requirements)
            .map(|part| parse_requirement(part.trim()))
            .collect::<Option<_>>()
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a selector such as pool=a or 'rack in (1,2)'"))
    }
}

fn parse_requirement(text: &str) -> Option<Requirement> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let word = |text: &str| text.trim().chars().all(in_word).then(|| Text::from(text.trim()));
    let build = |key: &str, operator, values| {
        Some(Requirement { key: word(key).filter(|key| !key.is_empty())?, operator, values })
    };
    if let Some(key) = text.strip_prefix('!') {
        return build(key, Operator::DoesNotExist, vec![]);
    }
    let (key, rest) = text.split_at(text.find(|c| !in_word(c)).unwrap_or(text.len()));
    let rest = rest.trim_start();
    if rest.is_empty() {
        return build(key, Operator::Exists, vec![]);
    }
    for (sign, operator) in [("!=", Operator::NotIn), ("==", Operator::In), ("=", Operator::In)] {
        if let Some(value) = rest.strip_prefix(sign) {
            return build(key, operator, vec![word(value)?]);
        }
    }
    for (sign, operator) in [('>', Operator::Gt), ('<', Operator::Lt)] {
        if let Some(bound) = rest.strip_prefix(sign) {
            return build(key, operator, vec![word(bound).filter(|b| b.parse::<i64>().is_ok())?]);
        }
    }
    let (operator, set) = match rest.strip_prefix("notin") {
        Some(set) => (Operator::NotIn, set),
        None => (Operator::In, rest.strip_prefix("in")?),
    };
    let values = set.trim().strip_prefix('(')?.strip_suffix(')')?.split(',');
    build(key, operator, values.map(word).collect::<Option<_>>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_as_kubectl_does() {
        let labels: Labels =
            [("pool", "a"), ("rack", "7")].map(|(k, v)| (k.into(), v.into())).into_iter().collect();
        let selects = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in
            ["pool=a", "pool == a", "pool", "!gpu", "gpu!=1", "rack in (6, 7),pool", "rack>6"]
        {
            assert!(selects(text), "{text}");
        }
        for text in ["pool=", "pool=a,gpu", "!pool", "pool notin (a,b)", "rack<7", "pool>1"] {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn an_empty_or_broken_selector_is_refused() {
        for text in ["", "=a", "a=b,", "a in b", "a in (b", "a b", "a=b=c", "a>x", "!a=b"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
