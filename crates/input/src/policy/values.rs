//! The values in a policy file. Each is checked as it is read, so that an error has its line.

use nodeloss_model::{BARE, ByTaint, NamePattern, Operator, PER_NODE_OWNERS, ParseError, Selector};
use serde::Deserialize;
use serde_json::Value;

const LONGEST_NAME: usize = 63;

const BUILT_IN_KINDS: [&str; 8] = [
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
    BARE,
];

fn is_name(text: &str, allows: impl Fn(char) -> bool) -> bool {
    (1..=LONGEST_NAME).contains(&text.len()) && text.chars().all(allows)
}

pub fn namespace_name(text: &str) -> Result<String, ParseError> {
    let is_valid = is_name(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    is_valid.then(|| text.to_owned()).ok_or_else(|| ParseError::new(text, "a namespace's name"))
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
pub(super) struct RuleName(pub String);

impl TryFrom<String> for RuleName {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        match is_name(&text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            true => Ok(Self(text)),
            false => Err(ParseError::new(&text, "a name of up to 63 letters, digits, -, _ and .")),
        }
    }
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
pub(super) struct Namespace(
    #[cfg_attr(feature = "schemas", schemars(with = "String"))] pub NamePattern,
);

impl TryFrom<String> for Namespace {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        let pattern = match text.strip_suffix('*') {
            Some("") => Ok(NamePattern::Prefix("".into())),
            Some(start) => namespace_name(start).map(|start| NamePattern::Prefix(start.into())),
            None => namespace_name(&text).map(|name| NamePattern::Exact(name.into())),
        };
        let expected = "a namespace's name, or a prefix followed by *";
        pattern.map(Self).map_err(|_| ParseError::new(&text, expected))
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct LabelSelector(pub Selector);

impl TryFrom<Value> for LabelSelector {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let compares = |selector: &Selector| {
            selector
                .0
                .iter()
                .any(|requirement| matches!(requirement.operator, Operator::Gt | Operator::Lt))
        };
        let selector = value.as_str().and_then(|text| text.parse().ok());
        selector.filter(|selector| !compares(selector)).map(Self).ok_or_else(|| {
            format!("{value} is not a selector such as \"tier=web,track notin (canary)\"")
        })
    }
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
pub(super) struct OwnerKind(pub String);

impl TryFrom<String> for OwnerKind {
    type Error = String;

    /// Any custom kind may own pods, so only those that surely match nothing are refused.
    fn try_from(kind: String) -> Result<Self, String> {
        let is_near = |known: &&str| {
            strsim::damerau_levenshtein(&known.to_lowercase(), &kind.to_lowercase()) <= 1
        };
        // A policy that names an operator's resource matches nothing, and is still a valid one.
        let row = nodeloss_model::OwnerKind::named(&kind).filter(|row| row.template.is_some());
        let direct = row.map_or(&*kind, |row| row.direct_owner());
        if PER_NODE_OWNERS.contains(&&*kind) {
            Err("DaemonSet and static pods belong to their node, and are always left alone".into())
        } else if direct != kind && kind != "Deployment" {
            Err(format!(
                "a new pod names only its {direct} as its owner, not the {kind} above it; name {direct}, and \
                 narrow the rule with a selector"
            ))
        } else if let Some(near) = BUILT_IN_KINDS.into_iter().find(is_near).filter(|n| *n != kind) {
            Err(format!("{kind:?} is not a kind; did you mean {near}?"))
        } else if !kind.starts_with(char::is_uppercase)
            || !is_name(&kind, |c| c.is_ascii_alphanumeric())
        {
            Err(format!("{kind:?} is not a kind such as Deployment"))
        } else {
            Ok(Self(kind))
        }
    }
}

/// One time for both taints, or one for each.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Times(pub ByTaint<i64>);

impl TryFrom<Value> for Times {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let Some(each) = value.as_object() else {
            return seconds(&value).map(|both| Self(ByTaint::both(both)));
        };
        match (each.get("not-ready"), each.get("unreachable"), each.len()) {
            (Some(not_ready), Some(unreachable), 2) => Ok(Self(ByTaint {
                not_ready: seconds(not_ready)?,
                unreachable: seconds(unreachable)?,
            })),
            _ => Err("expected the two keys not-ready and unreachable".to_owned()),
        }
    }
}

fn seconds(value: &Value) -> Result<i64, String> {
    crate::scenario::span(value)
        .filter(|span| span.0 % 1000 == 0)
        .map(|span| span.0 / 1000)
        .ok_or_else(|| format!("{value} is not a whole number of seconds from 0 to a year"))
}

/// `None` is `keep`.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Allowance(pub Option<ByTaint<i64>>);

impl TryFrom<Value> for Allowance {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        if value == "keep" {
            return Ok(Self(None));
        }
        let times = Times::try_from(value).map_err(|cause| format!("{cause}, or `keep`"))?;
        Ok(Self(Some(times.0)))
    }
}
