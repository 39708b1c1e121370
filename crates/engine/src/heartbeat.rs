//! When a kubelet counts as silent, which is normally well before it is marked Unknown.

use nodeloss_model::{Span, Time};

/// A kubelet renews its Lease at a quarter of the Lease's duration (`pkg/kubelet/kubelet.go`).
pub fn renewal_interval(lease_duration: Span) -> Span {
    lease_duration.scaled(0.25)
}

/// The longest that a working kubelet goes unheard: one heartbeat may be lost, but not two.
pub(crate) fn longest_gap(interval: Span) -> Span {
    interval * 2
}

/// Whether a kubelet that beats every `interval` has missed two heartbeats since it was `heard`.
pub fn is_silent(now: Time, heard: Time, interval: Span) -> bool {
    heard < now - longest_gap(interval)
}
