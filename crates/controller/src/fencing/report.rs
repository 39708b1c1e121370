//! The report of `fence --check`.

use nodeloss_engine::fencing::Finding;
use serde::Serialize;

pub const SCHEMA: &str = "nodeloss.fence-check/1";

/// What each node's fence methods said when they were asked for their status.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub schema: &'static str,
    /// Whether every method of every checked node passed.
    pub passed: bool,
    /// Whether the result is stored in the cluster, where a later fence finds it.
    pub stored: bool,
    pub nodes: Vec<NodeResult>,
    /// The nodes that no entry selects, and that therefore cannot be fenced.
    pub not_selected: Vec<String>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct NodeResult {
    pub name: String,
    pub passed: bool,
    /// In the configuration's order.
    pub methods: Vec<MethodResult>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct MethodResult {
    pub program: String,
    pub status: Status,
    pub passed: bool,
    /// Why it failed.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    On,
    Off,
    /// The method gave no clear answer.
    Unknown,
}

impl From<Finding> for Status {
    fn from(finding: Finding) -> Self {
        match finding {
            Finding::On => Self::On,
            Finding::Off | Finding::NeverOn | Finding::OffWhileAlive => Self::Off,
            Finding::NoAnswer => Self::Unknown,
        }
    }
}
