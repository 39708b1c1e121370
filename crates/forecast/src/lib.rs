//! What happens, and when, if nodes are lost: pure functions from a cluster to a report. Internal to
//! nodeloss.
//!
//! A forecast is a pipeline. Each stage uses only those before it, which `tests/stages.rs` checks.
//!
//! | Stage | Runs once for each | Gives |
//! |---|---|---|
//! | `baseline` | Cluster | What every loss shares |
//! | `scenario` | Loss | Checked steps, and the affected nodes in classes |
//! | `nodes` | Distinct `NodeScenario` | Each node's timeline, in each trial of the lifecycle engine |
//! | `pods` | Loss | The pods on failing nodes, and when each is unready, deleted and gone |
//! | `partition` | Loss | `Problem`s that can be simulated apart |
//! | `recovery` | Distinct `Problem` and trial | Replacements, and when they are Ready |
//! | `summary` | Distinct `Problem` | Windows, verdicts and causes over all trials |
//! | `evaluation` | Workload and loss | The choice of trials that cover it |
//! | `report` | Row that is shown | Names, sentences and the JSON |
//!
//! [`forecast`], [`sweep`] and [`drain`] are built on those.

mod baseline;
mod direction;
pub mod drain;
mod evaluation;
mod forecast;
mod nodes;
mod partition;
mod pods;
#[cfg(test)]
mod properties;
mod rate_limits;
mod recovery;
mod report;
mod scenario;
mod summary;
pub mod sweep;

pub use direction::{Direction, Harm};
pub use forecast::forecast;
pub use rate_limits::deletion_lags;
pub use recovery::FORCE_DETACH;
pub use report::hindrance::{Hindered, Hindrance};
pub use report::json::*;
pub use scenario::{Error, Loss, require_namespace};
pub use summary::cost::Cost;
pub use summary::values::*;
