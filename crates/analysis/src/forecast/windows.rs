//! Turns the times that an event has in many runs into the windows that cover them all.

use std::collections::BTreeMap;

use nodeloss_model::{Span, Time};

use super::report::{Event, Kind, Lasting, Range};

/// An event's kind and taint.
pub(super) type Key = (Kind, Option<&'static str>);

/// One object's events in one run, in order for each key.
pub(super) type Trace = Vec<(Key, Time)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Window {
    pub key: Key,
    pub seconds: Range<i64>,
    pub certain: bool,
}

impl Window {
    pub fn event(self, object: String) -> Event {
        let Self { key: (kind, taint), seconds: Range(earliest, latest), certain } = self;
        Event { kind, object, taint, earliest, latest, certain, workload: None, detail: None }
    }
}

/// Rounded outwards.
pub(super) fn seconds(Range(least, most): Range<i64>) -> Range<i64> {
    Range(least.div_euclid(1000), most.saturating_add(999).div_euclid(1000))
}

/// `None` is for ever.
pub(super) fn lasting(spans: impl Iterator<Item = Option<Span>> + Clone) -> Lasting {
    let finite = Range::over(spans.clone().flatten().map(|span| span.0)).map(seconds);
    let ends = spans.into_iter().all(|span| span.is_some());
    Lasting(finite.map(|range| range.0), finite.filter(|_| ends).map(|range| range.1))
}

/// Where one window may end and another begin: at a step of the scenario, if no run has the
/// event for `gap` around it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Breaks<'a> {
    pub steps: &'a [Time],
    pub gap: Span,
}

pub(super) fn windows(traces: &[Trace], breaks: Breaks<'_>) -> Vec<Window> {
    let mut by_key: BTreeMap<Key, Vec<(Time, usize)>> = BTreeMap::new();
    for (run, trace) in traces.iter().enumerate() {
        for &(key, at) in trace {
            by_key.entry(key).or_default().push((at, run));
        }
    }
    let mut all = Vec::new();
    for (key, mut times) in by_key {
        times.sort_unstable();
        let stays_together = |(a, _): &(Time, usize), (b, _): &(Time, usize)| {
            *b - *a <= breaks.gap || !breaks.steps.iter().any(|step| a < step && step <= b)
        };
        let parts = times.chunk_by(stays_together);
        let apart: Vec<_> = parts.flat_map(|part| by_occurrence(key, part, traces.len())).collect();
        let whole = by_occurrence(key, &times, traces.len());
        // Narrow windows are better, unless they hide that the event is sure to come.
        let certain = |windows: &[Window]| windows.iter().filter(|window| window.certain).count();
        all.extend(if certain(&apart) >= certain(&whole) { apart } else { whole });
    }
    all
}

/// A window for each run's first time, one for its second, and so on.
fn by_occurrence(key: Key, times: &[(Time, usize)], runs: usize) -> Vec<Window> {
    let mut seen = vec![0; runs];
    let mut occurrences: Vec<(Range<i64>, usize)> = Vec::new();
    for &(at, run) in times {
        match occurrences.get_mut(seen[run]) {
            Some((range, count)) => (range.1, *count) = (at.0, *count + 1),
            None => occurrences.push((Range(at.0, at.0), 1)),
        }
        seen[run] += 1;
    }
    let window = |(range, count)| Window { key, seconds: seconds(range), certain: count == runs };
    occurrences.into_iter().map(window).collect()
}
