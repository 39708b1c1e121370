//! A plan. What is serialised here is the stable `nodeloss.plan/1`.

use nodeloss_forecast::sweep::{Change, Sweep};
use nodeloss_model::Text;
use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub schema: &'static str,
    /// In seconds, the objective of the workloads that have none of their own.
    pub max_recovery: Option<f64>,
    pub before: Tally,
    pub after: Tally,
    pub steps: Vec<Step>,
    /// The workloads that still miss their objective, the worst first.
    pub unfixed: Vec<Unfixed>,
    /// What could overturn the whole answer.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    /// Of the cluster as it is.
    #[serde(skip)]
    pub today: Sweep,
    /// With every step applied, if there is any.
    #[serde(skip)]
    pub planned: Option<Sweep>,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub missed_objectives: usize,
}

impl Tally {
    pub(crate) fn of(sweep: &Sweep) -> Self {
        Self { missed_objectives: sweep.missed_objectives }
    }
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub kind: Kind,
    /// What to do, in words for people.
    pub summary: String,
    /// Those that it helps, the worst first.
    pub workloads: Vec<Text>,
    /// How each fares before and after this step.
    pub changes: Vec<Change>,
    /// With this step and all earlier ones.
    pub after: Tally,
    pub cost: Cost,
    pub risk: String,
    /// For `--with`. There are none without `--out`.
    pub files: Vec<String>,
    /// With which `sweep` and `forecast` play the rest of it.
    pub flags: Vec<String>,
    /// That apply it to the cluster.
    pub commands: Vec<String>,
    /// One command that applies its file, in place of `commands`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub apply_file: Option<String>,
    /// The flags for `helm upgrade` of nodeloss's chart that apply it.
    pub chart_values: Vec<String>,
    /// What else applying it takes, in words for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub also: Option<String>,
    /// The objects in which an edit in the cluster would be undone.
    pub managed: Vec<Managed>,
    /// The path and the text of each file to write.
    #[serde(skip)]
    pub to_write: Vec<(String, String)>,
}

/// The least intrusive first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Webhook,
    Policy,
    Tolerations,
    Spread,
    Replicas,
    Priority,
    Capacity,
    Rescue,
    Fencing,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Webhook => "webhook",
            Self::Policy => "policy",
            Self::Tolerations => "tolerations",
            Self::Spread => "spread",
            Self::Replicas => "replicas",
            Self::Priority => "priority",
            Self::Capacity => "capacity",
            Self::Rescue => "rescue",
            Self::Fencing => "fencing",
        }
    }
}

/// What it adds in requests or in nodes, in cores and in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Cost {
    pub cpu: f64,
    pub memory: i64,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Managed {
    pub object: String,
    /// Such as `Helm` or `Argo CD`.
    pub by: &'static str,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Unfixed {
    pub name: Text,
    pub why: String,
}
