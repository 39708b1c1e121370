//! Seconds as positions, in percent of the width.

use std::collections::BTreeMap;
use std::fmt::Write;

use nodeloss_forecast::Range;
use nodeloss_model::Span;

const TICKS: i64 = 7;
const STEPS: [i64; 14] = [5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400];
/// A chart is drawn at this many points, however many changes there are.
const RESOLUTION: i64 = 1000;

#[derive(Clone)]
pub(super) struct Axis {
    end: i64,
    /// Each position, and its label.
    pub ticks: Vec<(f64, String)>,
}

/// Something that lasts, or happens within a window.
pub(super) struct Mark {
    pub class: &'static str,
    pub left: f64,
    pub width: f64,
    /// It may not happen, or not for so long.
    pub is_unsure: bool,
    pub title: String,
}

/// Replicas over time, as SVG paths in a box of 100 by 100.
pub(super) struct Chart {
    pub title: String,
    pub axis: Axis,
    /// The top and the bottom of the scale.
    pub most: i64,
    pub base: i64,
    pub lowest: i64,
    pub floor: String,
    pub ceiling: String,
}

impl Axis {
    /// It runs a little past `last`, to show what never ends.
    pub fn new(last: i64) -> Self {
        let end = (last + last / 12).max(30);
        let step = STEPS
            .into_iter()
            .find(|step| end / step < TICKS)
            .unwrap_or(end / TICKS / 86_400 * 86_400 + 86_400);
        let mut axis = Self { end, ticks: Vec::new() };
        let ticks = (0..=end * 19 / 20 / step).map(|tick| tick * step);
        axis.ticks = ticks.map(|at| (axis.place(at), Span::secs(at).to_string())).collect();
        axis
    }

    fn place(&self, second: i64) -> f64 {
        (second.clamp(0, self.end) as f64 * 10_000.0 / self.end as f64).round() / 100.0
    }

    /// `until` is `None` for ever.
    pub fn mark(&self, class: &'static str, from: i64, until: Option<i64>, title: String) -> Mark {
        let (left, right) = (self.place(from), self.place(until.unwrap_or(self.end)));
        Mark {
            class,
            left,
            width: ((right - left) * 100.0).round() / 100.0,
            is_unsure: false,
            title,
        }
    }

    /// Sums series, each of which starts at its number and then changes at the seconds given.
    pub fn chart<'a>(
        &self,
        title: String,
        series: impl Iterator<Item = (usize, &'a [(i64, Range<usize>)])>,
    ) -> Chart {
        let (mut changes, mut start) = (BTreeMap::<i64, [i64; 2]>::new(), 0);
        for (first, points) in series {
            start += first as i64;
            let mut last = Range(first, first);
            for &(at, now) in points {
                let change =
                    changes.entry(at.clamp(0, self.end) * RESOLUTION / self.end).or_default();
                change[0] += now.0 as i64 - last.0 as i64;
                change[1] += now.1 as i64 - last.1 as i64;
                last = now;
            }
        }
        let totals = changes.into_iter().scan([start; 2], |total, (at, change)| {
            *total = [total[0] + change[0], total[1] + change[1]];
            Some((at, *total))
        });
        let totals: Vec<_> = totals.collect();
        let most = totals.iter().map(|(_, total)| total[1]).fold(start, i64::max).max(1);
        let lowest = totals.iter().map(|(_, total)| total[0]).fold(start, i64::min).max(0);
        // A dip of a few among thousands would not show on a scale from zero.
        let base = if lowest * 10 > most * 9 { (lowest - (most - lowest) - 1).max(0) } else { 0 };
        let path = |side: usize| {
            let height = |pods: i64| 100.0 - (pods - base) as f64 * 100.0 / (most - base) as f64;
            let mut path = format!("M-1,101V{:.1}", height(start));
            for (at, total) in &totals {
                let _ = write!(
                    path,
                    "H{:.1}V{:.1}",
                    *at as f64 * 100.0 / RESOLUTION as f64,
                    height(total[side])
                );
            }
            path + "H101V101Z"
        };
        Chart { title, axis: self.clone(), most, base, lowest, floor: path(0), ceiling: path(1) }
    }
}

impl Mark {
    pub fn unsure(self, is_unsure: bool) -> Self {
        Self { is_unsure, ..self }
    }
}
