//! One attempt to fence one node.

use nodeloss_model::{Settings, Span, Time};

use super::power::Attempts;
use super::release::Release;
use super::{
    Answer, End, FRESH_VIEW, Fingerprint, Mark, Means, NodeView, Objection, PendingOff, Policy,
    Power, PowerAction, Progress, Stage, Step,
};
use crate::Lifecycle;

/// A confirmation is good for this long, beyond the time that it takes to be sure of silence.
const FRESH_CONFIRMATION: Span = Span::secs(30);
/// For an agent that is past its timeout to be ended, and for a request that it sent to arrive.
const TIME_TO_END: Span = Span::secs(5);
const ATTEMPT: [PowerAction; 3] = [PowerAction::Status, PowerAction::Off, PowerAction::Confirm];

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
    /// The method that last said ON, to this run or to one that it took the fence up from.
    said_on: Option<Fingerprint>,
    /// Those that said ON in a check.
    checked: Vec<Fingerprint>,
    has_doubted_an_off: bool,
    has_switched: bool,
    /// Other runs' power-offs, and this run's that failed.
    pending_off: PendingOff,
    /// When the power-off of the present attempt is over at the latest.
    attempt_ends: Option<Time>,
    confirmed: Option<Time>,
    release: Release,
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
            attempts: Attempts::of(&ATTEMPT),
            said_on: None,
            checked: Vec::new(),
            has_doubted_an_off: false,
            has_switched: false,
            pending_off: PendingOff::default(),
            attempt_ends: None,
            confirmed: None,
            release: Release::default(),
            ending: None,
        }
    }

    /// What the last [`Step::Power`] gave, if that was clear. Returns whether it counts.
    ///
    /// A broken agent may say OFF whatever the truth, so OFF counts only from a method that has
    /// also said ON.
    pub fn handle_answer(&mut self, now: Time, answer: Option<Answer>) -> bool {
        let action = self.attempts.action();
        let counts = match (action, answer) {
            (PowerAction::Status, Some(Answer { power: Power::On, method })) => {
                self.said_on = Some(method);
                true
            }
            (_, Some(Answer { power: Power::Off, method })) => {
                let has_said_on = self.said_on == Some(method) || self.checked.contains(&method);
                self.has_doubted_an_off |= !has_said_on;
                has_said_on
            }
            _ => false,
        };
        self.has_switched |= action == PowerAction::Off;
        if self.attempts.handle_answer(now, counts) {
            (self.confirmed, self.attempt_ends) = (Some(now), None);
        } else if let Some(end) = self.attempt_ends.take_if(|_| !counts) {
            self.pending_off.extend(end);
        }
        if self.ignores_heartbeats() {
            self.beats = None;
        }
        counts
    }

    /// A step that failed, or was not taken, is simply asked for again.
    pub fn next(&mut self, now: Time, view: &NodeView<'_>) -> Step {
        if now - view.at > FRESH_VIEW {
            return Step::Wait;
        }
        let claim = view.progress.filter(|progress| progress.run == self.run);
        self.has_claimed |= claim.is_some();
        if !self.has_claimed {
            self.pending_off.observe(now, view.progress);
            self.said_on = view.progress.and_then(|progress| progress.said_on);
        }
        view.said_on.clone_into(&mut self.checked);
        if self.ending.is_none() {
            self.ending = self.reason_to_end(view, claim);
        }
        if let Some(end) = &self.ending {
            return self.wind_up(now, view, claim, end.clone());
        }
        let good_for = Lifecycle::settling_time(&self.settings) + FRESH_CONFIRMATION;
        match self.confirmed.map(|at| at + good_for) {
            Some(until) if now < until => self.release(now, view, until),
            // An operator's confirmation cannot be renewed, and with the taint Kubernetes releases the pods anyway.
            Some(_) if self.means == Means::Manual && view.mark != Mark::None => {
                self.release(now, view, now + FRESH_VIEW)
            }
            Some(_) if self.means == Means::Manual => Step::End(End::Expired),
            _ => {
                self.confirmed = None;
                self.power_off(now, view)
            }
        }
    }

    fn reason_to_end(&mut self, view: &NodeView<'_>, claim: Option<Progress>) -> Option<End> {
        let is_others = view.progress.is_some_and(|progress| !progress.is_resumable());
        if claim.is_none() && (self.has_claimed || is_others && self.policy().is_some()) {
            return Some(End::Overtaken);
        }
        let is_heard = *self.beats.get_or_insert(view.heartbeat.beats) != view.heartbeat.beats;
        let may_live = match self.policy() {
            Some(_) => view.heartbeat.lost_since.is_none(),
            None => !view.heartbeat.can_be_judged() && !self.ignores_heartbeats(),
        };
        match self.confirmed {
            Some(_) if is_heard || may_live => Some(End::Disproved),
            Some(at) if self.witnessed_answer(view) > Some(at) => Some(End::StillAnswers),
            None if (is_heard || may_live) && !self.ignores_heartbeats() => {
                Some(if self.has_switched { End::HeardLate } else { End::Alive })
            }
            _ => None,
        }
    }

    /// The progress stays stored while the node has the taint, or a power-off may be under way.
    /// Without either, a living node needs no entry.
    fn wind_up(&self, now: Time, view: &NodeView<'_>, claim: Option<Progress>, end: End) -> Step {
        let stage = (end == End::Done || view.mark == Mark::Own).then_some(Stage::Fenced);
        let is_switching = self.off_within(now) > Span::ZERO;
        match claim {
            Some(_) if stage.is_none() && is_switching => Step::End(end),
            Some(claim) if Some(claim.stage) != stage && end != End::Overtaken => {
                Step::Store(stage.map(|stage| self.progress(now, view, stage)))
            }
            _ => Step::End(end),
        }
    }

    fn power_off(&mut self, now: Time, view: &NodeView<'_>) -> Step {
        let method = match &self.means {
            Means::Methods(methods) => match self.attempts.method(methods) {
                None if self.has_doubted_an_off => return Step::End(End::NeverOn),
                None => return Step::End(End::PowerFailed),
                method => method,
            },
            Means::Manual => None,
        };
        let action = self.attempts.action();
        if let Some((method, timeout)) = method.filter(|_| action == PowerAction::Confirm) {
            return Step::Power { method, action, until: now + timeout };
        }
        let is_due = match self.policy() {
            Some(policy) => {
                policy.is_due(now, &view.heartbeat, view.progress.as_ref(), &self.settings)
            }
            None => self.ignores_heartbeats() || view.heartbeat.is_silent(now, &self.settings),
        };
        if !is_due || self.attempts.is_pausing(now) {
            return Step::Wait;
        }
        // A machine that is off already has nothing more to cost.
        let objection = match (&self.authority, method, view.cluster_view) {
            (Authority::Operator { even_without_quorum: true, .. }, ..) | (_, None, _) => None,
            (.., None) => return Step::ReadCluster,
            (Authority::Operator { .. }, _, Some(cluster_view)) => {
                match cluster_view.quorum_objection(view.name) {
                    None if cluster_view.must_watch_etcd_longer(view.name) => return Step::Wait,
                    objection => objection,
                }
            }
            (Authority::Controller(policy), _, Some(cluster_view)) => {
                policy.objection(view.name, view.is_held, cluster_view)
            }
        };
        if let Some(objection) = objection {
            return Step::End(End::Refused(objection));
        }
        let stage = match view.progress.map(|progress| progress.stage) {
            Some(Stage::Releasing | Stage::Fenced) => Stage::Releasing,
            _ => Stage::PoweringOff,
        };
        let progress = self.progress(now, view, stage);
        let Some(stored) = view.progress.filter(|_| self.has_claimed) else {
            return Step::Store(Some(progress));
        };
        let Some((method, timeout)) = method else {
            self.confirmed = Some(now);
            return self.next(now, view);
        };
        if action == PowerAction::Off {
            // Whoever reads the progress must learn of this power-off before it can begin.
            let end = now + timeout + TIME_TO_END;
            if stored.written + stored.off_within < end || stored.said_on != self.said_on {
                let off_within = progress.off_within.max(end + FRESH_VIEW - now);
                return Step::Store(Some(Progress { off_within, ..progress }));
            }
            self.attempt_ends = Some(end);
        }
        Step::Power { method, action, until: now + timeout }
    }

    fn release(&mut self, now: Time, view: &NodeView<'_>, until: Time) -> Step {
        // An answer from before the power-off gives way to a newer finding within seconds.
        if !view.heartbeat.is_silent(now, &self.settings) || self.witnessed_answer(view).is_some() {
            return Step::Wait;
        } else if view.is_held && self.policy().is_some() {
            return Step::End(End::Refused(Objection::Held));
        } else if view.progress.is_none_or(|stored| stored.stage != Stage::Releasing) {
            return Step::Store(Some(self.progress(now, view, Stage::Releasing)));
        }
        let Some(pods) = view.pods else { return Step::ListPods };
        let until = until.min(view.at + FRESH_VIEW);
        self.release.next(now, &self.settings, view, pods, until).unwrap_or_else(|| {
            self.ending = Some(End::Done);
            self.next(now, view)
        })
    }

    /// Another machine may have taken the address. The operator's own word then settles it.
    fn witnessed_answer(&self, view: &NodeView<'_>) -> Option<Time> {
        view.answered_after.filter(|_| self.means != Means::Manual)
    }

    fn off_within(&self, now: Time) -> Span {
        let attempt = self.attempt_ends.map_or(Span::ZERO, |end| end - now);
        self.pending_off.remaining(now).max(attempt)
    }

    fn progress(&self, now: Time, view: &NodeView<'_>, stage: Stage) -> Progress {
        Progress {
            stage,
            run: self.run,
            by_hand: self.policy().is_none(),
            written: now,
            renewed: view.heartbeat.renewed(),
            off_within: self.off_within(now),
            said_on: self.said_on,
        }
    }

    fn policy(&self) -> Option<&Policy> {
        match &self.authority {
            Authority::Controller(policy) => Some(policy),
            Authority::Operator { .. } => None,
        }
    }

    /// Nothing overrides a renewal that contradicts the operator's `--confirmed-off`.
    fn ignores_heartbeats(&self) -> bool {
        matches!(self.authority, Authority::Operator { even_if_alive: true, .. })
            && self.means != Means::Manual
    }
}
