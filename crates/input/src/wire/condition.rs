//! An object's conditions, and the rule by which a pod's make it Ready.

use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::{List, Or, Scalar, Stamp, Word};

/// A view that keeps the message gives its type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition<Message: Default = IgnoredAny> {
    pub r#type: Or<Word>,
    pub reason: Or<Word>,
    pub message: Message,
    /// `None` is Unknown.
    #[serde(deserialize_with = "status")]
    pub status: Option<bool>,
    pub last_heartbeat_time: Stamp,
    pub last_transition_time: Stamp,
}

/// People who edit YAML by hand drop the quotes from "True".
fn status<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    const EXPECTED: &str = "True, False or Unknown";
    match Scalar::read(deserializer, EXPECTED)? {
        Scalar::Bool(status) => Ok(Some(status)),
        Scalar::Text(text) if text.eq_ignore_ascii_case("true") => Ok(Some(true)),
        Scalar::Text(text) if text.eq_ignore_ascii_case("false") => Ok(Some(false)),
        Scalar::Text(_) | Scalar::Null => Ok(None),
        Scalar::Number(_) => Err(Error::custom(format!("expected {EXPECTED}"))),
    }
}

pub(crate) fn condition<'a, Message: Default>(
    conditions: &'a [Condition<Message>],
    name: &str,
) -> Option<&'a Condition<Message>> {
    conditions.iter().find(|condition| *condition.r#type == name)
}

pub(crate) fn condition_that_is<'a, Message: Default>(
    conditions: &'a [Condition<Message>],
    name: &str,
    status: bool,
) -> Option<&'a Condition<Message>> {
    condition(conditions, name).filter(|condition| condition.status == Some(status))
}

/// A view of a pod's spec.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReadinessGates {
    readiness_gates: List<Gate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gate {
    condition_type: Or<Word>,
}

impl ReadinessGates {
    /// Whether the kubelet would call the pod Ready (`GeneratePodReadyCondition` in
    /// `pkg/kubelet/status/generate.go`).
    pub fn are_met_by<Message: Default>(&self, conditions: &[Condition<Message>]) -> bool {
        let holds = |name: &str| condition_that_is(conditions, name, true).is_some();
        holds("ContainersReady") && self.readiness_gates.iter().all(|it| holds(&it.condition_type))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_may_lack_its_quotes_or_its_capital() {
        for status in [r#""False""#, r#""false""#, "false"] {
            let json = format!(r#"{{"type": "Ready", "status": {status}}}"#);
            assert_eq!(serde_json::from_str::<Condition>(&json).unwrap().status, Some(false));
        }
    }
}
