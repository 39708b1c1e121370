//! The way from an object's root to one of its values.

use std::fmt;

use serde_json::Value;

use crate::yaml::Node;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Field(pub(super) Vec<Step>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    Key(String),
    Item(usize),
}

impl Field {
    /// From keys with dots between them, such as `spec.replicas`.
    pub fn of(keys: &str) -> Self {
        Self::default().then(keys)
    }

    /// Below this one, by keys with dots between them.
    pub fn then(&self, keys: &str) -> Self {
        keys.split('.').fold(self.clone(), |field, key| field.key(key))
    }

    /// Below this one, by a key that may itself have dots.
    pub fn key(&self, key: &str) -> Self {
        self.with(Step::Key(key.to_owned()))
    }

    pub fn item(&self, position: usize) -> Self {
        self.with(Step::Item(position))
    }

    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(1)].to_vec())
    }

    /// Null if it is absent.
    pub fn get<'a>(&self, root: &'a Value) -> &'a Value {
        self.0.iter().fold(root, |value, step| match step {
            Step::Key(key) => &value[key],
            Step::Item(position) => &value[position],
        })
    }

    /// Makes the mappings on the way. `None` if something else is in the way.
    pub(super) fn reach<'a>(&self, root: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Key(key) => (value.is_null() || value.is_object()).then(|| &mut value[key]),
            Step::Item(position) => value.get_mut(position),
        })
    }

    fn with(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl Node {
    pub(super) fn child(&self, step: &Step) -> Option<&Self> {
        match step {
            Step::Key(key) => self.get(key),
            Step::Item(position) => self.items().get(*position).map(|item| &**item),
        }
    }

    pub(super) fn descend(&self, way: &Field) -> Option<&Self> {
        way.0.iter().try_fold(self, |node, step| node.child(step))
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            Step::Key(key) if key.contains('.') => write!(f, "[{key:?}]"),
            Step::Key(key) if depth == 0 => write!(f, "{key}"),
            Step::Key(key) => write!(f, ".{key}"),
            Step::Item(position) => write!(f, "[{position}]"),
        })
    }
}
