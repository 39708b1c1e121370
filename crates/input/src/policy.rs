//! Policy files. They may hold no unknown key, and no empty one, since that would match every pod.

mod marks;
#[cfg(feature = "schemas")]
mod schema;
mod values;

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use nodeloss_model::{ByTaint, PolicyRule, Settings, TolerationPolicy, Version};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::Error;
use crate::document::Format;
use crate::error::Flaw;
pub(crate) use marks::opts_out;
pub use marks::{PolicyRecord, marks};
pub use values::namespace_name;
use values::{Allowance, LabelSelector, Namespace, OwnerKind, RuleName, Times};

const FORMAT: Format = Format {
    name: "policy",
    version: 1,
    expected: "expected one policy, such as `rules: [{namespaces: [prod], seconds: 60}]`",
};

/// As CEL they become one nested expression, whose depth the API server limits.
const MOST_RULES: usize = 100;

pub fn read_policy(path: &Path) -> Result<TolerationPolicy, Error> {
    let name = path.to_string_lossy();
    parse_policy(&name, File::open(path).map_err(|error| Flaw::from(error).in_file(&name))?)
}

/// `name` is for error messages.
pub fn parse_policy(name: &str, bytes: impl std::io::Read) -> Result<TolerationPolicy, Error> {
    let policy = FORMAT.read::<PolicyFile>(bytes).and_then(PolicyFile::into_model);
    policy.map_err(|flaw| flaw.in_file(name))
}

/// The tolerations of `not-ready` and `unreachable` that new pods get.
#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct PolicyFile {
    /// The format of this file: 1.
    #[serde(default, rename = "version")]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<u32>"))]
    _version: Option<IgnoredAny>,
    /// The API server's default toleration, if it is not 300 s. The policy replaces a toleration of
    /// exactly this length, and treats any other as the choice of the pod's author.
    cluster_default: Option<Times>,
    /// The first rule that matches a pod applies. A pod that no rule matches is left alone.
    rules: Vec<Rule>,
}

/// A pod matches if it meets every condition that is given.
#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a rule, such as `{namespaces: [prod], seconds: 60}`")]
struct Rule {
    /// The name that is recorded in each pod's annotation. By default `rule-1`, `rule-2` and so on.
    name: Option<RuleName>,
    /// The pod is in one of these. A name may end in `*`.
    #[serde(default, deserialize_with = "some_items")]
    #[cfg_attr(feature = "schemas", schemars(length(min = 1)))]
    namespaces: Vec<Namespace>,
    /// The pod's labels match this, written as for `kubectl -l`.
    #[serde(default)]
    selector: LabelSelector,
    /// The pod's owner is of one of these kinds. `Pod` stands for no owner.
    #[serde(default, deserialize_with = "some_items")]
    #[cfg_attr(feature = "schemas", schemars(length(min = 1)))]
    owners: Vec<OwnerKind>,
    /// The rule also covers the pods of StatefulSets, and pods with persistent volumes.
    #[serde(default)]
    stateful: bool,
    /// How long the pod tolerates a lost node, or `keep` to leave it as it is.
    seconds: Allowance,
}

fn some_items<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    let items = Option::<Vec<T>>::deserialize(from)?.filter(|items| !items.is_empty());
    items.ok_or_else(|| serde::de::Error::custom("this is empty; leave it out to match every pod"))
}

impl PolicyFile {
    fn into_model(self) -> Result<TolerationPolicy, Flaw> {
        if self.rules.len() > MOST_RULES {
            return Err(Flaw::new(format!("a policy has at most {MOST_RULES} rules")));
        }
        let rules: Vec<_> = self.rules.into_iter().zip(1..).map(Rule::into_model).collect();
        let mut names = HashSet::new();
        if let Some(rule) = rules.iter().find(|rule| !names.insert(&rule.name)) {
            return Err(Flaw::new(format!("two rules are named {:?}", rule.name)));
        }
        let upstream = Settings::defaults(Version::NEWEST);
        let upstream = ByTaint::from_keys(|key| upstream.default_toleration(key));
        let cluster_default = self.cluster_default.map_or(upstream, |times| times.0);
        Ok(TolerationPolicy { cluster_default, rules })
    }
}

impl Rule {
    fn into_model((rule, number): (Self, usize)) -> PolicyRule {
        PolicyRule {
            name: rule.name.map_or_else(|| format!("rule-{number}"), |name| name.0).into(),
            namespaces: rule.namespaces.into_iter().map(|namespace| namespace.0).collect(),
            selector: rule.selector.0,
            owners: rule.owners.into_iter().map(|kind| kind.0.into()).collect(),
            stateful: rule.stateful,
            seconds: rule.seconds.0,
        }
    }
}
