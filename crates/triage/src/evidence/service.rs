//! A service's state and log together: what holds now, and what is history.

use super::journal::Journal;
use super::run::{Entry, Run, Streak};
use super::signs::Sign;
use super::stamp::Stamp;
use super::unit::{State, Unit};
use crate::Quote;
use crate::words::MINUTE;

/// A fault of the kubelet's own loops is logged again within this time, for as long as it lasts.
const REPEATS_WITHIN: i64 = 2 * MINUTE;
/// The same for calls that each wait out the kubelet's two-minute deadline.
const SLOW_REPEATS_WITHIN: i64 = 5 * MINUTE;
/// A complaint this recent may still hold, even if it is the only one.
pub(crate) const FRESH: i64 = 30;
/// Fewer lines than this are a blip.
const PERSISTENT: usize = 3;
/// In a log without times, the lines that count as recent.
const RECENT_LINES: usize = 20;
/// How long a run must outlast the one that failed before it, to have escaped its fate.
const ESCAPE: i64 = 15;

#[derive(Debug, Clone)]
pub(crate) struct Service {
    pub unit: Option<Unit>,
    pub journal: Journal,
    pub state: State,
    /// The node's clock, or else the time of the newest line.
    now: Option<Stamp>,
    /// When the running process started, where that can be set against the log.
    since: Option<Stamp>,
    /// Somebody picked these lines, and nothing tells how long ago they were written.
    pub is_excerpt: bool,
    /// The log was read just after the clock, so its silence is the program's own.
    pub is_collected: bool,
}

/// What the evidence knows of the present.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Present {
    /// The node's clock.
    pub date: Option<Stamp>,
    /// The newest line of the text that the log was part of.
    pub end: Option<Stamp>,
}

fn is_slow(sign: Sign) -> bool {
    [Sign::RuntimeTimesOut, Sign::ContainerTimesOut].contains(&sign)
}

/// The kubelet tries these again within seconds, and logs each failure. A heartbeat is the slowest:
/// it waits up to 10 s for an answer, and up to 7 s before the next try.
fn is_frequent(sign: Sign) -> bool {
    use Sign::*;
    [
        NetworkNotReady,
        RuntimeRefuses,
        RuntimeFails,
        Pleg,
        NotReady,
        ApiUnreachable,
        HeartbeatFails,
        NodeNotFound,
    ]
    .contains(&sign)
}

impl Service {
    /// `has_process` is what the process table says.
    pub fn new(
        unit: Option<Unit>,
        journal: Journal,
        Present { date, end }: Present,
        has_process: Option<bool>,
    ) -> Self {
        let since = unit.as_ref().and_then(|unit| unit.since);
        let since = since.filter(|since| date.is_some_and(|now| *since <= now));
        // The date may have been taken first, or in another zone.
        let now = date.or(end).max(journal.latest);
        let is_excerpt = date.is_none() && !journal.is_up_to_date;
        let mut service = Self {
            unit,
            journal,
            state: State::Unknown,
            now,
            since,
            is_excerpt,
            is_collected: false,
        };
        service.state = service.judge_state(has_process);
        service
    }

    fn judge_state(&self, has_process: Option<bool>) -> State {
        let run = self.journal.current();
        let logged = match () {
            () if run.has_failed() => State::Failing,
            () if run.stop.is_some() => State::Stopped,
            () if self.journal.length > 0 => State::Running,
            () => State::Unknown,
        };
        let state = match (&self.unit, has_process) {
            // Stopping a service that loops does not fix it.
            (Some(unit), _) if unit.state == State::Stopped && unit.since.is_some() => {
                if run.has_failed() && run.fatal().is_some() {
                    State::Failing
                } else {
                    State::Stopped
                }
            }
            // A program may answer a request to stop with a failure.
            (Some(unit), _) if unit.active.text.contains("failed") && logged == State::Stopped => {
                State::Stopped
            }
            (Some(unit), _) => unit.state,
            (None, Some(true)) => State::Running,
            (None, Some(false)) if logged != State::Failing => State::Stopped,
            (None, _) => logged,
        };
        if state >= State::Changing && self.is_between_crashes() { State::Failing } else { state }
    }

    /// A service in a loop is "running" for a moment in each round.
    fn is_between_crashes(&self) -> bool {
        let Some(failed) = self.journal.runs.iter().rev().take(2).find(|run| run.has_failed())
        else {
            return false;
        };
        let run = self.journal.current();
        // A start with nothing after it is no recovery.
        if self.is_excerpt && self.unit.is_none() && run.last_program_line.is_none() {
            return true;
        }
        let (Some(now), Some(began), Some(ended)) = (self.now, failed.began, failed.latest) else {
            return false;
        };
        let has_come_up = !run.has_failed()
            && [Sign::Registered, Sign::BecameReady]
                .iter()
                .any(|sign| run.last_of(*sign).is_some());
        let age = now - self.since.or(run.began).unwrap_or(ended);
        let lifetime = ended - began;
        !has_come_up && now - ended <= 2 * MINUTE && lifetime <= MINUTE && age <= lifetime + ESCAPE
    }

    pub fn is_up(&self) -> bool {
        self.state >= State::Changing
    }

    pub fn is_down(&self) -> bool {
        [State::Stopped, State::Failing].contains(&self.state)
    }

    pub fn since(&self) -> Option<Stamp> {
        self.since
    }

    pub fn age(&self) -> Option<i64> {
        Some(self.now? - self.since?)
    }

    pub fn state_quote(&self) -> Option<Quote> {
        self.unit.as_ref().map(|unit| unit.active.quote())
    }

    /// The run that shows why the service is failing.
    pub fn failure(&self) -> Option<&Run> {
        if self.state != State::Failing {
            return None;
        }
        let runs = self.journal.runs.iter().rev();
        // What went wrong before a run that lasted is history.
        let is_brief =
            |run: &Run| run.began.zip(run.latest).is_none_or(|(from, to)| to - from <= MINUTE);
        let mut unsettled =
            runs.take_while(|run| run.has_failed() || run.stop.is_none() && is_brief(run));
        unsettled.find(|run| run.has_failed())
    }

    pub fn exit_message(&self) -> Option<&Entry> {
        self.failure()?.exit_message()
    }

    pub fn died_of(&self, sign: Sign) -> Option<&Entry> {
        self.exit_message().filter(|words| words.shows(sign))
    }

    /// The sign's last line, if that came within `seconds` of now, or of the failure.
    pub fn recent(&self, sign: Sign, seconds: i64) -> Option<&Entry> {
        let Some(run) = self.failure() else {
            return self.live_streak(sign, seconds).map(|streak| &streak.last);
        };
        let is_near =
            |entry: &&Entry| run.latest.zip(entry.at).is_none_or(|(a, b)| a - b <= seconds);
        run.last_of(sign).filter(is_near)
    }

    /// The sign's last line, if the running program keeps logging it. One line is enough in an
    /// excerpt that is too short to show a second.
    pub fn ongoing(&self, sign: Sign) -> Option<&Entry> {
        let run = self.journal.current();
        let within = if is_slow(sign) { SLOW_REPEATS_WITHIN } else { FRESH };
        let is_short = run.began.zip(run.latest).is_none_or(|(from, to)| to - from <= 2 * within);
        let picked = self.live_streak(sign, within).filter(|it| it.count > 1 || is_short);
        self.persistent(sign).or(picked.filter(|_| self.is_excerpt).map(|streak| &streak.last))
    }

    fn persistent(&self, sign: Sign) -> Option<&Entry> {
        let is_slow = is_slow(sign);
        let within = if is_slow { SLOW_REPEATS_WITHIN } else { REPEATS_WITHIN };
        let gap = if self.is_collected && is_frequent(sign) { FRESH } else { within };
        let streak = self.live_streak(sign, gap).filter(|streak| streak.count >= PERSISTENT)?;
        let Some(((now, began), last)) = self.now.zip(streak.began).zip(streak.last.at) else {
            return Some(&streak.last);
        };
        // Over for longer than it lasted, or the program has since gone on to other things.
        let has_moved_on = !is_slow && self.journal.latest.is_some_and(|at| at - last > within / 2);
        let has_passed = now - last > within / 2 && (now - last > last - began || has_moved_on);
        let was_one_moment = !is_slow && last - began < 3 && now - last > ESCAPE;
        (!has_passed && !was_one_moment).then_some(&streak.last)
    }

    fn live_streak(&self, sign: Sign, seconds: i64) -> Option<&Streak> {
        let streak = self.journal.current().streaks.get(&sign).filter(|_| self.is_up())?;
        let is_live = match self.now.zip(streak.last.at) {
            Some((now, at)) => {
                (now - at).abs() <= seconds && self.since.is_none_or(|since| at >= since)
            }
            None => self.journal.length - streak.position <= RECENT_LINES,
        };
        is_live.then_some(streak)
    }

    /// A complaint that the log ends on, where it may be the log that stops and not the complaint.
    pub fn cut_off_at(&self, sign: Sign) -> Option<&Entry> {
        let streak = self.journal.current().streaks.get(&sign)?;
        let ends = self.journal.latest.zip(streak.last.at);
        let is_last = ends.is_some_and(|(end, last)| end - last <= 2 * ESCAPE);
        (!self.journal.is_up_to_date && self.is_up() && is_last && streak.count >= PERSISTENT)
            .then_some(&streak.last)
    }
}
