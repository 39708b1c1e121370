//! The two annotations on a pod that concern the policy.

use nodeloss_model::{ByTaint, Effect, PolicyMarks, Toleration};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const FORMAT: u32 = 1;

/// The annotation `nodeloss.io/tolerations`: what a policy gave a pod.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub struct PolicyRecord {
    /// The format of this annotation: 1.
    version: u32,
    /// The name of the rule that matched.
    rule: String,
    /// The seconds given. Absent if this toleration was left as it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    not_ready: Option<i64>,
    /// The seconds given. Absent if this toleration was left as it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    unreachable: Option<i64>,
}

impl PolicyRecord {
    pub fn new(rule: &str, ByTaint { not_ready, unreachable }: ByTaint<Option<i64>>) -> Self {
        Self { version: FORMAT, rule: rule.to_owned(), not_ready, unreachable }
    }
}

pub(crate) fn opts_out(keep: &Value) -> bool {
    !keep.is_null() && keep.as_str() != Some("false") && keep.as_bool() != Some(false)
}

/// From the values of `nodeloss.io/keep-tolerations` and `nodeloss.io/tolerations`, null if absent.
/// A record counts only as far as the tolerations bear it out.
pub fn marks(keep: &Value, record: &Value, tolerations: &[Toleration]) -> PolicyMarks {
    let record = record.as_str().and_then(|text| serde_json::from_str::<PolicyRecord>(text).ok());
    let recorded =
        record.filter(|record| record.version == FORMAT).map_or_else(ByTaint::default, |record| {
            ByTaint { not_ready: record.not_ready, unreachable: record.unreachable }
        });
    let is_given = |key| {
        let seconds = recorded.of(key);
        seconds.is_some()
            && tolerations.contains(&Toleration::exists(key, Effect::NoExecute, seconds))
    };
    PolicyMarks { opts_out: opts_out(keep), given: ByTaint::from_keys(is_given) }
}
