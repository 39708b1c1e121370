//! Runs the lifecycle engine for the affected nodes, once for each way that the unknown may turn out.

mod draws;
mod simulation;
mod timeline;
mod trial;
mod trials;

pub(crate) use draws::Sampling;
#[cfg(test)]
pub(crate) use draws::{Ages, NodeDraws, Order};
#[cfg(test)]
pub(crate) use simulation::simulate;
pub(crate) use simulation::{FENCE_TAKES, STARVATION};
pub(crate) use timeline::{Change, HEALTHY, NodeTimeline};
pub(crate) use trial::{NodeTrial, PaceChange};
pub(crate) use trials::NodeTrials;
