//! Plans a rehearsed loss, and scores the forecast against it. Internal to nodeloss. It does no I/O.
//!
//! For a sandbox, a [`ClusterCopy`] holds the objects to load, at some [`Speed`]. For a real
//! cluster, [`objections`] say why not to start, and a [`Guard`] says when to stop. In both, an
//! [`Observer`] turns looks at the cluster into events, and a [`Score`] compares them with the
//! forecast.

mod copy;
mod guard;
mod observer;
mod report;
mod score;
mod speed;

pub use copy::{ClusterCopy, Originals, drift};
pub use guard::{Guard, objections};
pub use nodeloss_incident::fit as steps;
pub use observer::Observer;
pub use report::*;
pub use score::{Objectives, Progress, horizon, objectives, overdue_margin};
pub use speed::{SandboxSettings, Speed};
