//! Lets heartbeats gather while there is nothing to do. Waking for each of them, with cold caches,
//! is most of a large cluster's cost.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A fact is noticed at most this much later.
const LONGEST: Duration = Duration::from_millis(100);

thread_local! {
    static IDLE_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// `None` while an answer is awaited.
pub(crate) fn allow_until(deadline: Option<Instant>) {
    IDLE_UNTIL.set(deadline);
}

/// For the runtime to call before it waits.
pub(crate) fn wait() {
    if let Some(deadline) = IDLE_UNTIL.get() {
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()).min(LONGEST));
    }
}
