//! One row of the table of owner kinds, as `owners.json` and `.nodeloss.yaml` write it.

use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;

use crate::{Job, Labels, ParseError, Replaces, Selector, Span};

/// A kind that owns pods, itself or through another kind.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct OwnerKind {
    /// Its API group, without the version. Kubernetes' own kinds have none here.
    pub group: Option<String>,
    pub kind: String,
    /// The row is only about pods with these labels, which the owner has beside its usual ones.
    pub pods: Option<Parsed<Selector>>,
    /// Those pods are a workload of their own, named after the owner with this suffix.
    pub part: Option<String>,
    /// When it replaces a deleted pod.
    pub replaces: Option<ReplacementRule>,
    /// How an object's own fields change that. The first that holds applies.
    #[serde(default)]
    pub exceptions: Vec<Exception>,
    /// The exceptions are only about pods that have volume claims.
    #[serde(default)]
    pub exceptions_need_claims: bool,
    /// The kind that it makes, if it does not own its pods directly.
    pub makes: Option<String>,
    /// Each object that it makes is a workload of its own.
    #[serde(default)]
    pub separate_parts: bool,
    /// It names each ReplicaSet after itself and this label's value, which the pods have too.
    pub hash_label: Option<String>,
    /// Its spec and status have the fields of a Deployment or a StatefulSet.
    #[serde(default)]
    pub written_as_built_in: bool,
    /// The path to its pod template, such as `spec.template`.
    pub template: Option<String>,
    /// The paths to the lists of tolerations that it copies into its pods.
    #[serde(default)]
    pub tolerations: Vec<String>,
    /// The path to its number of pods.
    pub replicas: Option<String>,
    /// How many of its pods must serve: a count, a percentage, or `majority`.
    pub min_serving: Option<Parsed<MinServing>>,
    /// What has to be running for a pod to be replaced.
    pub operator: Option<OperatorPods>,
    /// It deletes a pod itself once the pod has been silent for this long.
    pub gives_up_after: Option<Parsed<Span>>,
    pub restarts_together: Option<RestartGroups>,
    pub failover: Option<Failover>,
    /// The file in the project's source that shows all this.
    pub source: Option<String>,
}

/// When an owner replaces a deleted pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ReplacementRule {
    /// At once, as a ReplicaSet does.
    OnDeletion,
    /// Once the old pod's object is gone.
    OnRemoval,
    /// The same, and once every lower ordinal is Ready, unless `podManagementPolicy` is `Parallel`.
    InOrder,
    /// After a back-off, while it has retries left.
    AsJob,
    /// On the same node only, as a DaemonSet does.
    OnSameNode,
    Never,
}

/// What an object does differently, if one of its fields has one of some values.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Exception {
    /// A path such as `spec.runStrategy`.
    pub field: String,
    /// `null` stands for a field that is absent.
    pub is: Vec<Value>,
    pub replaces: Option<ReplacementRule>,
    /// A replacement gets new, empty volumes.
    #[serde(default)]
    pub new_claims: bool,
    /// A lost pod does not restart its group, unless it is the group's leader.
    #[serde(default)]
    pub restarts_alone: bool,
}

/// How to find an operator's pods: any one selector or image is enough.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct OperatorPods {
    /// How reports name it.
    pub name: String,
    #[serde(default)]
    pub selectors: Vec<Parsed<Selector>>,
    /// The last parts of an image's name, without its registry or tag.
    #[serde(default)]
    pub images: Vec<String>,
}

/// Pods that are all deleted and made again when their leader is gone, or their Job fails.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct RestartGroups {
    /// A workload's pods with the same values of these labels are one group.
    #[serde(default)]
    pub labels: Vec<String>,
    /// The deletion of any member restarts the group too.
    #[serde(default)]
    pub after_any_pod: bool,
}

/// The operator promotes a standby once the primary is not Ready, and moves a label to it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Failover {
    /// The keys of the label that has a pod's role.
    pub labels: Vec<String>,
    /// The primary's value of that label.
    pub primary: String,
    /// The path to the seconds that it waits first.
    pub delay: Option<String>,
}

/// How many of a workload's pods must serve for it to be up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MinServing {
    Pods(usize),
    Percent(usize),
    Majority,
}

/// The annotation that gives a workload's [`MinServing`].
pub const MIN_SERVING: &str = "nodeloss.io/min-serving";

/// A value that is written as text, or as a bare number.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value", bound = "T: FromStr<Err = ParseError>")]
pub struct Parsed<T>(pub T);

impl<T: FromStr<Err = ParseError>> TryFrom<Value> for Parsed<T> {
    type Error = ParseError;

    fn try_from(written: Value) -> Result<Self, ParseError> {
        written.as_str().map_or_else(|| written.to_string().parse(), str::parse).map(Self)
    }
}

#[cfg(feature = "schemas")]
impl<T> schemars::JsonSchema for Parsed<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "TextOrNumber".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "integer"]})
    }
}

impl OwnerKind {
    /// The kind that is its pods' direct owner.
    pub fn direct_owner(&self) -> &str {
        self.makes.as_ref().unwrap_or(&self.kind)
    }

    /// With the kind's defaults. An object's spec may say otherwise.
    pub fn default_replaces(&self) -> Replaces {
        self.replaces.map_or(Replaces::Unknown, Replaces::from)
    }

    /// Whether a forecast reads its objects. Of the others, the pods' references are enough.
    pub fn is_read(&self) -> bool {
        self.written_as_built_in
            || self.group.is_some()
                && !self.separate_parts
                && self.replaces != Some(ReplacementRule::OnSameNode)
    }
}

impl From<ReplacementRule> for Replaces {
    fn from(rule: ReplacementRule) -> Self {
        match rule {
            ReplacementRule::OnDeletion => Self::OnDeletion,
            ReplacementRule::OnRemoval => Self::OnRemoval { ordered: false },
            ReplacementRule::InOrder => Self::OnRemoval { ordered: true },
            ReplacementRule::AsJob => Self::AsJob(Job::DEFAULT),
            ReplacementRule::OnSameNode => Self::OnSameNode,
            ReplacementRule::Never => Self::Never,
        }
    }
}

impl Failover {
    pub fn is_primary(&self, labels: &Labels) -> bool {
        self.labels.iter().any(|key| labels.get(key).is_some_and(|role| **role == self.primary))
    }
}

impl MinServing {
    /// Of a workload with so many pods. A percentage rounds up.
    pub fn of(self, pods: usize) -> usize {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => (pods * percent).div_ceil(100),
            Self::Majority => pods / 2 + 1,
        }
    }
}

impl FromStr for MinServing {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let read = match text.trim() {
            "majority" => Some(Self::Majority),
            text => match text.strip_suffix('%') {
                Some(share) => share.parse().ok().filter(|it| *it <= 100).map(Self::Percent),
                None => text.parse().ok().map(Self::Pods),
            },
        };
        read.ok_or_else(|| ParseError::new(text, "a count, a percentage up to 100%, or majority"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn min_serving_rounds_up_and_half_is_no_majority() {
        let of = |text: &str, pods| text.parse::<MinServing>().map(|needs| needs.of(pods)).ok();
        assert_eq!([of("70%", 5), of("majority", 4), of(" 2", 9)], [Some(4), Some(3), Some(2)]);
        assert_eq!([of("101%", 5), of("-1", 5), of("most", 5)], [None; 3]);
    }
}
