//! Taints and tolerations as data. The engine matches them.

use crate::Text;

pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Effect,
}

impl Taint {
    pub fn new(key: &str, effect: Effect) -> Self {
        Self { key: key.into(), value: Text::default(), effect }
    }

    /// The key without Kubernetes' own prefix.
    pub fn short_key(key: &str) -> &str {
        key.strip_prefix("node.kubernetes.io/").unwrap_or(key)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TolerationOperator {
    Equal,
    Exists,
    Gt,
    Lt,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// Empty for every key.
    pub key: Text,
    pub operator: TolerationOperator,
    pub value: Text,
    /// `None` for every effect.
    pub effect: Option<Effect>,
    /// `None` for ever.
    pub seconds: Option<i64>,
}

impl Toleration {
    pub fn exists(key: &str, effect: Effect, seconds: Option<i64>) -> Self {
        let operator = TolerationOperator::Exists;
        Self { key: key.into(), operator, value: Text::default(), effect: Some(effect), seconds }
    }
}
