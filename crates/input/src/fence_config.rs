//! The fence configuration: which nodes may be fenced, and how each is switched.
//!
//! Only a node's name and its protected labels choose a program or its target, since a kubelet can
//! write nearly all else on its Node.

pub mod agents;
pub mod credentials;
mod method;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use nodeloss_model::{FencedNodes, NamePattern, Node, Selector, Span};
use serde::Deserialize;
use serde_json::Value;

use crate::Error;
use crate::document::Format;
use crate::error::Flaw;
pub use method::{Method, SecretKey, Setting, is_one_line};

const FORMAT: Format = Format {
    name: "fence configuration",
    version: 1,
    expected: "expected one fence configuration, with `version: 1` and `nodes`",
};
/// The NodeRestriction admission plugin keeps kubelets from setting these labels.
const PROTECTED: &str = "node-restriction.kubernetes.io";
const LONGEST: Span = Span::secs(24 * 3600);

/// Which nodes may be fenced, and how each is switched.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct FenceConfig {
    /// The format: 1.
    #[cfg_attr(feature = "schemas", schemars(range(min = 1, max = 1)))]
    version: u32,
    /// How long a controller waits to fence a node after it is marked Unknown, such as `30s`.
    /// A controller that fences requires it.
    #[serde(default, deserialize_with = "duration")]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<String>"))]
    pub after: Option<Span>,
    /// A controller fences nothing while more than this percentage of all nodes is down.
    /// By default `40%`.
    #[serde(default, rename = "max-down", deserialize_with = "percent")]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<String>"))]
    pub max_down_percent: Option<u32>,
    /// A controller starts no fence while this many nodes are still fenced. By default 1.
    pub max_fenced: Option<usize>,
    /// How often a controller asks every node's method for its status. By default `15m`.
    #[serde(default, deserialize_with = "duration")]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<String>"))]
    pub check_every: Option<Span>,
    /// The first entry that selects a node applies.
    #[cfg_attr(feature = "schemas", schemars(with = "Vec<RuleFields>"))]
    nodes: Vec<Rule>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "RuleFields")]
struct Rule {
    /// As they are written.
    names: Vec<String>,
    selector: Option<String>,
    nodes: FencedNodes,
    methods: Vec<Method>,
}

/// Some nodes, by `names`, `selector` or both, and how to switch them.
#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", schemars(rename = "Entry"))]
struct RuleFields {
    /// Node names. A trailing `*` matches any ending.
    #[serde(default)]
    names: Vec<String>,
    /// A label selector, of labels under `node-restriction.kubernetes.io/` only.
    selector: Option<String>,
    /// Tried in order, until one confirms.
    #[cfg_attr(feature = "schemas", schemars(with = "Vec<method::Fields>"))]
    methods: Vec<Method>,
}

impl TryFrom<RuleFields> for Rule {
    type Error = String;

    fn try_from(RuleFields { names, selector, methods }: RuleFields) -> Result<Self, String> {
        if names.is_empty() && selector.is_none() || methods.is_empty() {
            return Err("an entry needs `names` or `selector`, and `methods`".to_owned());
        }
        let parsed: Selector = (selector.as_deref())
            .map_or(Ok(Selector::default()), |text| text.parse())
            .map_err(|error| error.to_string())?;
        let is_protected = |key: &str| {
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            domain
                .strip_suffix(PROTECTED)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        if let Some(requirement) =
            parsed.0.iter().find(|requirement| !is_protected(&requirement.key))
        {
            return Err(format!(
                "a kubelet may set the label {}; use one under {PROTECTED}/",
                requirement.key
            ));
        }
        let is_pattern = |name: &str| {
            let is_plain =
                |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
            !name.is_empty() && name.strip_suffix('*').unwrap_or(name).chars().all(is_plain)
        };
        if let Some(name) = names.iter().find(|name| !is_pattern(name)) {
            return Err(format!("{name:?} is not a node's name, or a prefix followed by `*`"));
        }
        let nodes = FencedNodes {
            names: names.iter().map(|name| NamePattern::new(name)).collect(),
            selector: parsed,
        };
        let rule = Self { names, selector, nodes, methods };
        if rule.only_node().is_none() && !rule.methods.iter().all(Method::names_its_node) {
            return Err("this entry is for several nodes, so each method needs {node} in an option \
                        by which its agent picks the machine; otherwise all would switch the same machine"
                .to_owned());
        }
        Ok(rule)
    }
}

impl Rule {
    fn only_node(&self) -> Option<&str> {
        match &self.names[..] {
            [name] if !name.ends_with('*') => Some(name),
            _ => None,
        }
    }
}

impl FenceConfig {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let read = || {
            let config: Self = FORMAT.read(File::open(path)?)?;
            if config.check_every == Some(Span::ZERO) {
                return Err(Flaw::new("check-every must be above 0"));
            }
            config.check_targets().map(|()| config)
        };
        read().map_err(|flaw: Flaw| flaw.in_file(&path.to_string_lossy()))
    }

    /// Those of the first entry that selects the node, with its name filled in.
    pub fn methods_for(&self, node: &Node) -> Option<Vec<Method>> {
        let rule = self.nodes.iter().find(|rule| rule.nodes.selects(node))?;
        Some(rule.methods.iter().map(|method| method.for_node(&node.name)).collect())
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.nodes.iter().any(|rule| rule.nodes.selects(node))
    }

    /// The names and the selector of each entry.
    pub(crate) fn selections(&self) -> impl Iterator<Item = (&[String], Option<&str>)> {
        self.nodes.iter().map(|rule| (&rule.names[..], rule.selector.as_deref()))
    }

    pub fn programs(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().flat_map(|rule| &rule.methods).map(|method| &*method.program)
    }

    /// An entry that was copied and not edited would confirm that another machine is off.
    fn check_targets(&self) -> Result<(), Flaw> {
        let mut targets = BTreeMap::new();
        let mut seen = BTreeSet::new();
        let named =
            self.nodes.iter().flat_map(|rule| rule.names.iter().map(move |name| (rule, name)));
        for (rule, node) in named.filter(|(_, name)| !name.ends_with('*')) {
            // An earlier entry without a selector always takes the node.
            if seen.contains(node) {
                continue;
            }
            seen.extend(rule.selector.is_none().then_some(node));
            for method in &rule.methods {
                let other = *targets.entry(method.for_node(node).target()).or_insert(node);
                if other != node {
                    return Err(Flaw::new(format!(
                        "{other} and {node} have the very same method, or one that picks the same \
                         machine, so fencing one of them would switch off the wrong machine"
                    )));
                }
            }
        }
        Ok(())
    }
}

fn duration<'de, D: serde::Deserializer<'de>>(given: D) -> Result<Option<Span>, D::Error> {
    let value = Value::deserialize(given)?;
    let span = value.as_str().and_then(|text| text.parse().ok());
    span.filter(|span| (Span::ZERO..=LONGEST).contains(span)).map(Some).ok_or_else(|| {
        serde::de::Error::custom(format!("{value} is not a duration of up to a day, such as 30s"))
    })
}

fn percent<'de, D: serde::Deserializer<'de>>(given: D) -> Result<Option<u32>, D::Error> {
    let value = Value::deserialize(given)?;
    let number = value.as_str().and_then(|text| text.strip_suffix('%')?.trim().parse().ok());
    number.filter(|number| *number <= 100).map(Some).ok_or_else(|| {
        serde::de::Error::custom(format!("{value} is not a whole percentage, such as 40%"))
    })
}
