//! Sets of periods, each of which includes its start and not its end.

use nodeloss_model::{Span, Time};

pub(super) type Period = (Time, Time);

/// In order, and apart.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Periods(Vec<Period>);

impl Periods {
    /// When at least `least` of these hold, which is at least one.
    pub fn where_at_least(least: usize, periods: impl IntoIterator<Item = Period>) -> Self {
        let periods = periods.into_iter().filter(|(from, until)| from < until);
        // At one instant, starts sort before ends, so that periods which touch are joined.
        let mut edges: Vec<_> =
            periods.flat_map(|(from, until)| [(from, false), (until, true)]).collect();
        edges.sort_unstable();
        let (mut found, mut holding, mut began) = (Vec::new(), 0, Time::MIN);
        for (at, is_end) in edges {
            holding += usize::from(!is_end);
            match (holding == least, is_end) {
                (true, false) => began = at,
                (true, true) if began < at => found.push((began, at)),
                _ => {}
            }
            holding -= usize::from(is_end);
        }
        Self(found)
    }

    pub fn union(periods: impl IntoIterator<Item = Period>) -> Self {
        Self::where_at_least(1, periods)
    }

    pub fn without(&self, other: &Self) -> Self {
        let starts = [Time::MIN].into_iter().chain(other.iter().map(|period| period.1));
        let ends = other.iter().map(|period| period.0).chain([Time::MAX]);
        Self::where_at_least(2, self.iter().chain(starts.zip(ends)))
    }

    pub fn iter(&self) -> impl Iterator<Item = Period> + use<'_> {
        self.0.iter().copied()
    }

    /// `None` if one of them has no known start.
    pub fn length(&self) -> Option<Span> {
        let each = self.iter().map(|(from, until)| (from > Time::MIN).then(|| until - from));
        each.into_iter().try_fold(Span::ZERO, |sum, span| Some(sum + span?))
    }

    pub fn reaches(&self, time: Time) -> bool {
        self.0.last().is_some_and(|(_, until)| *until >= time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_agree_with_a_count_at_each_instant() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut some = || -> Vec<Period> {
                let period = |_| (Time(random.i64(0..20)), Time(random.i64(0..20)));
                (0..5).map(period).collect()
            };
            let (first, second) = (some(), some());
            let holding = |all: &[Period], at| {
                all.iter().filter(|it| (it.0..it.1).contains(&Time(at))).count()
            };
            let left =
                Periods::where_at_least(2, first.clone()).without(&Periods::union(second.clone()));
            let counted =
                (0..20).filter(|at| holding(&first, *at) >= 2 && holding(&second, *at) == 0);
            assert_eq!(left, Periods::union(counted.map(|at| (Time(at), Time(at + 1)))));
        }
    }
}
