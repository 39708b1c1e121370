//! How long the controllers' writes wait for their clients' rate limits.
//!
//! Each controller has its own token bucket (`--kube-api-qps`, `--kube-api-burst`). The counts of
//! requests follow `pkg/controller/nodelifecycle` and `pkg/controller/tainteviction`.

use nodeloss_engine::REQUESTS_PER_EVICTION;
use nodeloss_model::{Settings, Span, Time};

/// A health pass handles this many nodes at once.
const WORKERS: usize = 8;
/// A taint is a read and a patch.
const TAINT_REQUESTS: usize = 2;
/// The garbage collector patches and deletes.
const COLLECT_REQUESTS: usize = 2;

fn delay(settings: &Settings, requests: usize) -> Span {
    Span::from_secs_f64(requests.saturating_sub(settings.api_burst) as f64 / settings.api_qps)
}

/// The writes of one health pass.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PassWork {
    pub marked_unknown: usize,
    /// The least and the most pods to mark unready.
    pub pods: (usize, usize),
    pub taint_changes: usize,
    /// Leases that it reads afresh.
    pub lease_reads: usize,
}

impl PassWork {
    /// The least and the most time that the pass takes.
    pub fn duration(&self, settings: &Settings) -> (Span, Span) {
        let requests = |pods| self.marked_unknown + pods + self.taint_changes * TAINT_REQUESTS;
        // Events go one at a time, so they get one turn for each round of the workers.
        let events =
            (self.marked_unknown + self.pods.1).div_ceil(self.marked_unknown.clamp(1, WORKERS));
        // The NoSchedule taints and the first NoExecute one share the bucket too.
        let beside = (self.marked_unknown + self.taint_changes / 2 + 1) * TAINT_REQUESTS
            + events
            + self.lease_reads;
        (delay(settings, requests(self.pods.0)), delay(settings, requests(self.pods.1) + beside))
    }

    /// The longest that a node waits for a worker, in a pass that takes `duration`.
    pub fn turn(&self, duration: Span) -> Span {
        if self.marked_unknown.max(self.lease_reads) + self.taint_changes > WORKERS {
            duration
        } else {
            Span::ZERO
        }
    }

    /// The longest that a taint waits behind the pass's other requests.
    pub fn taint_delay(&self, settings: &Settings, duration: Span) -> Span {
        let ahead = 2 * self.marked_unknown.max(1) + 1;
        let wait = Span::from_secs_f64((ahead * TAINT_REQUESTS) as f64 / settings.api_qps);
        wait.min(duration).max(self.turn(duration))
    }
}

/// The longest that the deletions of each batch wait, given when it is due and its size, in order.
pub fn deletion_lags(settings: &Settings, due: &[(Time, usize)]) -> Vec<Span> {
    let (mut lags, burst) = (Vec::with_capacity(due.len()), settings.api_burst as f64);
    let (mut tokens, mut longest_queue) = (burst, Span::ZERO);
    let mut reached = 0;
    for batches in due.chunk_by(|a, b| a.0 == b.0) {
        reached += batches.len();
        let (at, pods) = (batches[0].0, batches.iter().map(|(_, pods)| pods).sum::<usize>());
        tokens -= (pods * REQUESTS_PER_EVICTION + pods.min(WORKERS)) as f64;
        let queue = Span::from_secs_f64((-tokens).max(0.0) / settings.api_qps);
        longest_queue = longest_queue.max(queue);
        let (drained, next) = (at + queue, due.get(reached).map_or(Time::MAX, |(at, _)| *at));
        if drained <= next {
            // Each of a deletion's requests queues anew, behind deletions that fell due later.
            let most = std::mem::take(&mut longest_queue) * REQUESTS_PER_EVICTION as i64;
            lags.extend(due[lags.len()..reached].iter().map(|(at, _)| (drained - *at).min(most)));
        }
        tokens = burst.min(tokens + (next - at).as_secs_f64() * settings.api_qps);
    }
    lags
}

/// The longest that the garbage collector takes over so many pods.
pub(crate) fn collection_lag(settings: &Settings, pods: usize) -> Span {
    // It stays in the controller manager when nodeloss's controller, with its own limits, runs.
    let built_in = Settings::defaults(settings.version);
    delay(
        if settings.rules == nodeloss_model::Rules::Nodeloss { &built_in } else { settings },
        pods * COLLECT_REQUESTS,
    )
}

#[cfg(test)]
mod tests {
    use nodeloss_model::Version;

    use super::*;

    #[test]
    fn a_lone_deletion_does_not_wait_for_a_later_crowd() {
        let due = [(Time::secs(60), 1), (Time::secs(300), 40), (Time::secs(300), 60)];
        let lags = deletion_lags(&Settings::defaults(Version::NEWEST), &due);
        assert_eq!((lags[0], lags[1], lags[2]), (Span::ZERO, Span(13_900), Span(13_900)));
    }

    #[test]
    fn a_backlog_carries_over_to_the_next_node() {
        let due = [(Time::secs(0), 100), (Time::secs(10), 100)];
        let lags = deletion_lags(&Settings::defaults(Version::NEWEST), &due);
        assert_eq!((lags[0], lags[1]), (Span(29_300), Span(19_300)));
    }
}
