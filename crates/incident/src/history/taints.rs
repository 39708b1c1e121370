//! When a node had which NoExecute taint.

use nodeloss_engine::Fault;
use nodeloss_model::{Effect, Rules, Settings, Span, Taint, Time};

use super::{History, PodProfile, SAME_TIME, Timeline, What};
use crate::rules::{Delays, TaintPeriod, swapped_from};

pub(super) fn spelled(Taint { key, value, .. }: &Taint) -> String {
    if value.is_empty() { key.to_string() } else { format!("{key}={value}") }
}

pub(super) fn taint_of(spelled: &str) -> Taint {
    let (key, value) = spelled.split_once('=').unwrap_or((spelled, ""));
    Taint { value: value.into(), ..Taint::new(key, Effect::NoExecute) }
}

impl History {
    /// Those that were seen, in the order in which they were.
    pub(crate) fn taint_periods(&self, node: &str) -> Vec<TaintPeriod> {
        let mut taint_periods: Vec<TaintPeriod> = Vec::new();
        let facts = self.nodes.get(node).into_iter().flat_map(|timeline| &timeline.facts);
        for fact in facts.filter(|fact| matches!(fact.what, What::Tainted | What::Untainted)) {
            let (taint, from) = (taint_of(&fact.detail), fact.time());
            // A taint that came again had gone just before, whenever that was noticed.
            let ended = if fact.what == What::Tainted { from - Span(1) } else { from };
            if let Some(last) =
                taint_periods.iter_mut().rfind(|taint_period| taint_period.taint == taint)
            {
                last.until = Some(last.until.map_or(ended, |until| until.min(ended)));
            }
            if fact.what == What::Tainted {
                taint_periods.push(TaintPeriod {
                    taint,
                    from,
                    is_undated: fact.or_earlier,
                    until: None,
                });
            }
        }
        taint_periods
    }

    /// A swap gives the new taint a new `timeAdded`, while upstream's countdowns run on from the
    /// old one. This is the old one, if the node went from one fault to the other unwatched.
    pub(crate) fn taint_before_swap(
        &self,
        node: &str,
        pods: &[&Timeline<PodProfile>],
        settings: &Settings,
        delays: &Delays,
    ) -> Option<TaintPeriod> {
        let (timeline, taint_periods) = (self.nodes.get(node)?, self.taint_periods(node));
        let (now_has, taint_period) = taint_periods
            .iter()
            .find_map(|period| Some((Fault::from_key(&period.taint.key)?, period)))?;
        let period = settings.monitor_period;
        let before = |time: Time| {
            timeline
                .failures()
                .filter(move |(_, fact)| fact.time() < time)
                .max_by_key(|failure| failure.1.at)
        };
        let (fault, change) = before(taint_period.from + SAME_TIME)?;
        let (had, failure) = before(change.time())?;
        // The swap itself cancels the countdown of a pod that tolerates the new taint for ever.
        let cancelled = pods.iter().flat_map(|pod| pod.all(What::EvictionCancelled));
        let resets = (timeline.all(What::Ready).chain(self.general.all(What::ControllerStarted)))
            .chain(cancelled.filter(|fact| fact.time() < taint_period.from - SAME_TIME));
        let is_swap = settings.rules == Rules::Upstream
            && (fault == now_has && had != fault)
            && taint_period.from - change.time() <= period + SAME_TIME
            && swapped_from(taint_period, &taint_periods).is_none()
            && !self.watched_before(taint_period.from)
            && !resets
                .into_iter()
                .any(|fact| (failure.time()..=taint_period.from).contains(&fact.time()));
        // The swap came in a health pass, and so tells when the earlier passes fell.
        let (least, most) = delays.queueing(had);
        let first_pass = Span((taint_period.from - failure.time()).0 % period.0);
        is_swap.then(|| TaintPeriod {
            taint: had.taint().clone(),
            from: failure.time() + first_pass.clamp(least, most.max(least)),
            is_undated: failure.or_earlier,
            until: Some(taint_period.from),
        })
    }
}
