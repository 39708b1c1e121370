//! One attempt to fence one node.

use nodeloss_model::{Settings, Span, Time};

use super::power::Attempts;
use super::{
    End, FRESH_SIGHT, Mark, Means, Objection, Policy, PowerAction, Progress, Sight, Stage, Step,
};
use crate::Lifecycle;

/// A confirmation is good for this long, beyond the time that it takes to be sure of silence.
const FRESH_CONFIRMATION: Span = Span::secs(30);

#[derive(Debug, Clone, PartialEq)]
pub enum Authority {
    Controller(Policy),
    Operator { even_if_alive: bool, even_without_quorum: bool },
}

#[derive(Debug)]
pub struct Fence {
    settings: Settings,
    authority: Authority,
    means: Means,
    run: u64,
    /// The stored progress has been this run's.
    has_claimed: bool,
    /// The node's signs of life so far. One more ends the fence.
    beats: Option<u64>,
    attempts: Attempts,
    has_switched: bool,
    confirmed: Option<Time>,
    has_released: bool,
    /// It only has its progress to put right before it ends so.
    ending: Option<End>,
}

impl Fence {
    /// No two machines may have the same `run`.
    pub fn new(settings: &Settings, authority: Authority, means: Means, run: u64) -> Self {
        Self {
            settings: settings.clone(),
            authority,
            means,
            run,
            has_claimed: false,
            beats: None,
            attempts: Attempts::default(),
            has_switched: false,
            confirmed: None,
            has_released: false,
            ending: None,
        }
    }

    /// Whether the last [`Step::Power`] gave the very answer that it should.
    pub fn handle_answer(&mut self, now: Time, is_as_wanted: bool) {
        self.has_switched = true;
        if self.attempts.handle_answer(now, is_as_wanted) {
            self.confirmed = Some(now);
        }
        if self.overrides_life() {
            self.beats = None;
        }
    }

    /// Every pod of the last [`Step::DeletePods`] is deleted.
    pub fn handle_pods_deleted(&mut self) {
        self.has_released = true;
    }

    /// A step that failed, or was not taken, is simply asked for again.
    pub fn next(&mut self, now: Time, sight: &Sight<'_>) -> Step {
        if now - sight.at > FRESH_SIGHT {
            return Step::Wait;
        }
        let own = sight.progress.filter(|progress| progress.run == self.run);
        self.has_claimed |= own.is_some();
        if self.ending.is_none() {
            self.ending = self.reason_to_end(sight, own);
        }
        if let Some(end) = &self.ending {
            return self.wind_up(now, sight, own, end.clone());
        }
        let good_for = Lifecycle::settling_time(&self.settings) + FRESH_CONFIRMATION;
        match self.confirmed.map(|at| at + good_for) {
            Some(until) if now < until => self.release(now, sight, until),
            Some(_) if self.means == Means::Word => Step::End(End::Expired),
            _ => {
                self.confirmed = None;
                self.power_off(now, sight)
            }
        }
    }

    fn reason_to_end(&mut self, sight: &Sight<'_>, own: Option<Progress>) -> Option<End> {
        let is_others = sight.progress.is_some_and(|progress| !progress.is_resumable());
        if own.is_none() && (self.has_claimed || is_others && self.policy().is_some()) {
            return Some(End::Overtaken);
        }
        let is_heard = *self.beats.get_or_insert(sight.pulse.beats) != sight.pulse.beats;
        let may_live = match self.policy() {
            Some(_) => sight.pulse.lost_since.is_none(),
            None => !sight.pulse.can_be_judged() && !self.overrides_life(),
        };
        match self.confirmed {
            Some(_) if is_heard || may_live => Some(End::Disproved),
            None if (is_heard || may_live) && !self.overrides_life() => {
                Some(if self.has_switched { End::HeardLate } else { End::Alive })
            }
            _ => self.has_released.then_some(End::Done),
        }
    }

    /// A taint stays on the books until it is removed. Without one, a living node needs no entry.
    fn wind_up(&self, now: Time, sight: &Sight<'_>, own: Option<Progress>, end: End) -> Step {
        let stage = (end == End::Done || sight.mark == Mark::Own).then_some(Stage::Fenced);
        match own {
            Some(own) if Some(own.stage) != stage && end != End::Overtaken => {
                Step::Store(stage.map(|stage| self.progress(now, sight, stage)))
            }
            _ => Step::End(end),
        }
    }

    fn power_off(&mut self, now: Time, sight: &Sight<'_>) -> Step {
        let method = match &self.means {
            Means::Methods(attempts) => match self.attempts.method(attempts) {
                None => return Step::End(End::PowerFailed),
                method => method,
            },
            Means::Word => None,
        };
        if let Some(method) = method.filter(|_| self.attempts.is_asking) {
            return Step::Power { method, action: PowerAction::ConfirmOff };
        }
        let is_due = match self.policy() {
            Some(policy) => {
                policy.is_due(now, &sight.pulse, sight.progress.as_ref(), &self.settings)
            }
            None => self.overrides_life() || sight.pulse.is_silent(now, &self.settings),
        };
        if !is_due || self.attempts.is_pausing(now) {
            return Step::Wait;
        }
        // A machine that is off already has nothing more to cost.
        let objection = match (&self.authority, method, sight.survey) {
            (Authority::Operator { even_without_quorum: true, .. }, ..) | (_, None, _) => None,
            (.., None) => return Step::Survey,
            (Authority::Operator { .. }, _, Some(survey)) => {
                match survey.quorum_objection(sight.name) {
                    None if survey.is_hasty_about(sight.name) => return Step::Wait,
                    objection => objection,
                }
            }
            (Authority::Controller(policy), _, Some(survey)) => {
                policy.objection(sight.name, sight.is_held, survey)
            }
        };
        if let Some(objection) = objection {
            return Step::End(End::Refused(objection));
        }
        if !self.has_claimed {
            let stage = match sight.progress.map(|progress| progress.stage) {
                Some(Stage::Releasing | Stage::Fenced) => Stage::Releasing,
                _ => Stage::PoweringOff,
            };
            return Step::Store(Some(self.progress(now, sight, stage)));
        }
        let Some(method) = method else {
            self.confirmed = Some(now);
            return self.next(now, sight);
        };
        Step::Power { method, action: PowerAction::Off }
    }

    fn release(&self, now: Time, sight: &Sight<'_>, until: Time) -> Step {
        if !sight.pulse.is_silent(now, &self.settings) {
            Step::Wait
        } else if sight.is_held && self.policy().is_some() {
            Step::End(End::Refused(Objection::Held))
        } else if sight.progress.is_none_or(|own| own.stage != Stage::Releasing) {
            Step::Store(Some(self.progress(now, sight, Stage::Releasing)))
        } else if sight.mark == Mark::None {
            Step::Taint
        } else {
            Step::DeletePods { until: until.min(sight.at + FRESH_SIGHT) }
        }
    }

    fn progress(&self, now: Time, sight: &Sight<'_>, stage: Stage) -> Progress {
        let (by_hand, renewed) = (self.policy().is_none(), sight.pulse.renewed());
        Progress { stage, run: self.run, by_hand, written: now, renewed }
    }

    fn policy(&self) -> Option<&Policy> {
        match &self.authority {
            Authority::Controller(policy) => Some(policy),
            Authority::Operator { .. } => None,
        }
    }

    /// Nothing overrides a renewal that contradicts the operator's word.
    fn overrides_life(&self) -> bool {
        matches!(self.authority, Authority::Operator { even_if_alive: true, .. })
            && self.means != Means::Word
    }
}
