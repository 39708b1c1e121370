//! Whether the Eviction API lets a pod go (`pkg/registry/core/pod/storage/eviction.go`).
//! Taint-based eviction does not use that API.

use nodeloss_model::{Budget, Pod};

/// The figures in a PodDisruptionBudget's status.
#[derive(Debug, Clone, Copy, Default)]
pub struct BudgetCounts {
    pub disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
}

/// The budgets that have a say in a pod's eviction, given all that select it. With none the pod
/// goes, with one [`allows`] decides, and with several the API refuses whatever they allow.
pub fn budgets_consulted<'a, T>(pod: &Pod, selecting: &'a [T]) -> Consulted<'a, T> {
    match selecting {
        _ if pod.finished || pod.starting || pod.terminating => Consulted::None,
        [] => Consulted::None,
        [only] => Consulted::One(only),
        several => Consulted::Overlapping(several),
    }
}

/// See [`budgets_consulted`].
pub enum Consulted<'a, T> {
    None,
    One(&'a T),
    Overlapping(&'a [T]),
}

/// Whether a pod's only budget lets it go. One that is not Ready may need no allowed disruption.
pub fn allows(budget: &Budget, counts: BudgetCounts, pod: &Pod) -> bool {
    let is_met = counts.desired_healthy > 0 && counts.current_healthy >= counts.desired_healthy;
    counts.disruptions_allowed > 0 || !pod.ready && (budget.lets_unready_go || is_met)
}
