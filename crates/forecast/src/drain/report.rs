//! A drain. What is serialised here is the stable `nodeloss.drain/1`.

use nodeloss_model::Text;
use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    pub schema: &'static str,
    pub nodes: Vec<Text>,
    /// Those of them that are already lost.
    pub lost: Vec<Text>,
    /// Given its flags. `None` if that is not known.
    pub finishes: Option<bool>,
    /// Without these, kubectl refuses to begin.
    pub flags: Vec<&'static str>,
    /// Those that it would evict, the worst first.
    pub pods: Vec<DrainedPod>,
    pub notes: Vec<String>,
}

impl Drain {
    pub fn keep_namespace(&mut self, namespace: &str) {
        self.pods
            .retain(|pod| pod.name.split_once('/').is_some_and(|(prefix, _)| prefix == namespace));
    }
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct DrainedPod {
    pub name: String,
    pub workload: String,
    pub fate: DrainOutcome,
    /// The budget that refuses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<String>,
    /// Its `emptyDir` data goes with it.
    pub loses_scratch: bool,
    pub why: String,
}

/// The worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum DrainOutcome {
    /// Its eviction is refused for ever.
    Blocked,
    StaysTerminating,
    /// It may hold the drain up.
    Unknown,
    /// It is evicted, and nothing replaces it.
    Lost,
    /// It is evicted, and its replacement finds no node.
    Pending,
    /// Its replacement comes back to a drained node.
    Returns,
    Leaves,
}
