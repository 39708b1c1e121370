//! Tolerations that the API server refuses (`ValidateTolerations` in `pkg/apis/core/validation`).

use nodeloss_input::manifest::{Edit, Field};
use nodeloss_model::{Version, nearest};
use serde_json::Value;

use crate::context::Context;

const KEYS: [&str; 5] = ["key", "operator", "value", "effect", "tolerationSeconds"];
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const OPERATORS: [&str; 2] = ["Equal", "Exists"];
/// From here on a feature gate may allow the operators `Gt` and `Lt`.
const COMPARISONS: Version = Version(35);
const LONGEST_NAME: usize = 63;
const LONGEST_PREFIX: usize = 253;

#[derive(Debug, Clone)]
pub(crate) struct Rejection {
    pub field: Field,
    pub cause: String,
    /// In words and as an edit, where only one thing can have been meant.
    pub correction: Option<(String, Edit)>,
}

/// The first fault of each toleration.
pub(super) fn rejections(context: &Context<'_>, list: &Field, json: &Value) -> Vec<Rejection> {
    let may_compare = context.settings.version >= COMPARISONS
        || context.configuration.version_source == nodeloss_index::VersionSource::Assumed;
    match list.get(json) {
        Value::Null => Vec::new(),
        Value::Array(items) => (items.iter().enumerate())
            .filter_map(|(at, toleration)| {
                Entry { toleration, field: list.item(at), may_compare }.check().err()
            })
            .map(|rejection| *rejection)
            .collect(),
        _ => {
            vec![Rejection {
                field: list.clone(),
                cause: "this must be a list".into(),
                correction: None,
            }]
        }
    }
}

struct Entry<'a> {
    toleration: &'a Value,
    field: Field,
    may_compare: bool,
}

type Checked<T = ()> = Result<T, Box<Rejection>>;

impl Entry<'_> {
    fn check(&self) -> Checked {
        self.check_keys()?;
        let [key, operator, value, effect] =
            ["key", "operator", "value", "effect"].map(|key| self.text(key));
        let (key, operator, value, effect) = (key?, operator?, value?, effect?);
        let seconds = &self.toleration["tolerationSeconds"];
        if !seconds.is_null() && !seconds.is_i64() {
            let number = seconds.as_str().and_then(|text| text.trim().parse::<i64>().ok());
            let cause = format!("tolerationSeconds must be a whole number, not {seconds}");
            return self.refuse("tolerationSeconds", cause, number.map(Value::from));
        }
        if !(self.may_compare && ["Gt", "Lt"].contains(&operator)) {
            self.check_word("operator", operator, &OPERATORS)?;
        }
        self.check_word("effect", effect, &EFFECTS)?;
        if key.is_empty() && operator != "Exists" {
            return self.refuse(
                "operator",
                "without a key the operator must be Exists".into(),
                None,
            );
        }
        if !key.is_empty() && !is_qualified_name(key) {
            let trimmed = Some(key.trim()).filter(|key| is_qualified_name(key));
            return self.refuse(
                "key",
                format!("{key:?} is not a valid key"),
                trimmed.map(Value::from),
            );
        }
        if operator == "Exists" && !value.is_empty() {
            let (field, cause) =
                (self.field.key("value"), "the operator Exists takes no value".into());
            // For any other key it may be the operator that is wrong.
            let correction = key
                .starts_with("node.kubernetes.io/")
                .then(|| ("remove the value".into(), Edit::Remove(field.clone())));
            return Err(Rejection { field, cause, correction }.into());
        }
        if ["", "Equal"].contains(&operator) && !value.is_empty() && !is_name(value) {
            return self.refuse("value", format!("{value:?} is not a valid value"), None);
        }
        if !seconds.is_null() && effect != "NoExecute" {
            let is_meant = effect.is_empty() && !key.is_empty()
                || nodeloss_engine::Fault::from_key(key).is_some();
            let cause = "tolerationSeconds needs the effect NoExecute".into();
            return self.refuse("effect", cause, is_meant.then(|| "NoExecute".into()));
        }
        Ok(())
    }

    /// kubectl refuses an unknown field. Other clients drop it, which is no better.
    fn check_keys(&self) -> Checked {
        let Some(entries) = self.toleration.as_object() else {
            let cause = "a toleration must be a mapping".into();
            return Err(Rejection { field: self.field.clone(), cause, correction: None }.into());
        };
        let Some(unknown) = entries.keys().find(|key| !KEYS.contains(&&***key)) else {
            return Ok(());
        };
        let field = self.field.key(unknown);
        let meant = closest(unknown, &KEYS).filter(|meant| !entries.contains_key(*meant));
        let correction = meant.map(|meant| {
            (format!("spell {unknown} as {meant}"), Edit::Rename(field.clone(), meant.to_owned()))
        });
        Err(Rejection { field, cause: format!("there is no field {unknown:?}"), correction }.into())
    }

    fn text(&self, key: &str) -> Checked<&str> {
        match &self.toleration[key] {
            Value::Null => Ok(""),
            Value::String(text) => Ok(text),
            // Its text is lost: `yes` and `true` are the same here, as are `010` and `8`.
            other => {
                self.refuse(key, format!("the {key} must be in quotes, or it is {other}"), None)
            }
        }
    }

    fn check_word(&self, key: &str, word: &str, known: &[&str]) -> Checked {
        if word.is_empty() || known.contains(&word) {
            return Ok(());
        }
        self.refuse(
            key,
            format!("there is no {key} {word:?}"),
            closest(word, known).map(Value::from),
        )
    }

    fn refuse<T>(&self, key: &str, cause: String, meant: Option<Value>) -> Checked<T> {
        let field = self.field.key(key);
        let correction =
            meant.map(|value| (format!("set {key} to {value}"), Edit::Set(field.clone(), value)));
        let field = if self.toleration[key].is_null() { self.field.clone() } else { field };
        Err(Rejection { field, cause, correction }.into())
    }
}

fn closest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    let lower: Vec<String> = known.iter().map(|word| word.to_lowercase()).collect();
    let near = nearest(typed, lower.iter().map(String::as_str));
    let exact = near.iter().find(|word| word.eq_ignore_ascii_case(typed));
    let meant = exact.or(near.first().filter(|_| near.len() == 1))?;
    known.iter().copied().find(|word| word.eq_ignore_ascii_case(meant))
}

fn is_name(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= LONGEST_NAME
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || "-_.".contains(c))
}

fn is_qualified_name(key: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |part: &str| {
        part.starts_with(is_edge)
            && part.ends_with(is_edge)
            && part.chars().all(|c| is_edge(c) || c == '-')
    };
    match key.split_once('/') {
        Some((prefix, name)) => {
            prefix.len() <= LONGEST_PREFIX && prefix.split('.').all(is_label) && is_name(name)
        }
        None => is_name(key),
    }
}
