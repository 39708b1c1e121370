//! The container runtime is down, offers no CRI, or lets calls time out.

use super::assessment::{Assessment, Rank};
use crate::evidence::call::Reply;
use crate::evidence::run::Entry;
use crate::evidence::signs::Sign;
use crate::evidence::unit::State;
use crate::repair::{Part, Remedy};
use crate::words::{HOUR, MINUTE};
use crate::{Evidence, Quote, Suspect};

/// Seconds for the kubelet to notice a runtime that has started. It dials again within 3 s
/// (`cri-client/pkg/remote_runtime.go`), and asks for the status every 5 s (`pkg/kubelet/kubelet.go`).
const RECONNECTS_WITHIN: i64 = 10;

/// What the kubelet's log says of the runtime.
struct Complaints<'a> {
    refused: Option<&'a Entry>,
    lacks_cri: Option<&'a Entry>,
    timed_out: Option<&'a Entry>,
}

impl<'a> Complaints<'a> {
    fn of(evidence: &'a Evidence) -> Self {
        let complaint =
            |sign| evidence.complaint(sign).filter(|entry| evidence.follows_runtime_start(entry));
        // A runtime that answers has recovered, once a whole call has had time to fail and has not.
        let answers = evidence.call.as_ref().is_some_and(|call| call.reply == Reply::Answered);
        let has_recovered =
            answers && evidence.recent(Sign::RuntimeTimesOut, 5 * MINUTE / 2).is_none();
        Self {
            refused: complaint(Sign::RuntimeRefuses),
            lacks_cri: complaint(Sign::RuntimeLacksCri),
            timed_out: complaint(Sign::RuntimeTimesOut).filter(|_| !has_recovered),
        }
    }

    fn any(&self) -> Option<&'a Entry> {
        self.lacks_cri.or(self.refused).or(self.timed_out)
    }

    /// Whether timeouts came last, where the kubelet has seen both those and refusals.
    fn ends_in_timeouts(&self) -> bool {
        self.timed_out.is_some_and(|late| self.refused.is_none_or(|refused| late.at > refused.at))
    }
}

pub(super) fn examine(evidence: &Evidence, assessment: &mut Assessment) {
    let (runtime, logged) = (&evidence.runtime, Complaints::of(evidence));
    let reply = evidence.call.as_ref().map(|call| call.reply);
    let call = evidence.call.as_ref().map(|call| call.row.quote());
    let is_embedded = evidence.runtime_name() == evidence.unit_name();
    let name = if is_embedded { "The embedded containerd" } else { evidence.runtime_name() };
    let blames_runtime = logged.any().or(evidence
        .complaint(Sign::RuntimeFails)
        .filter(|entry| evidence.follows_runtime_start(entry)));
    if reply.is_none() {
        assessment.unseen.push(Part::RuntimeCall);
    }
    // k3s and RKE2 start their containerd late, and take it down with them.
    if is_embedded && evidence.kubelet.state != State::Running && blames_runtime.is_none() {
        return;
    }
    let is_content = evidence.hears_kubelet()
        && blames_runtime.is_none()
        && [Sign::Pleg, Sign::RuntimeFails, Sign::RuntimeRefuses, Sign::RuntimeTimesOut]
            .iter()
            .all(|sign| evidence.recent(*sign, 5 * MINUTE).is_none());
    let complaint = blames_runtime.map(Entry::quote);
    let pleg = evidence
        .recent(Sign::Pleg, MINUTE)
        .filter(|entry| evidence.follows_runtime_start(entry))
        .map(Entry::quote);
    let is_confirmed = reply.is_some_and(|reply| reply != Reply::Answered) && complaint.is_some();

    let plugin = runtime.journal.current().last_of(Sign::RuntimeLacksCri).map(Entry::quote);
    let lacks_cri = reply.map_or(plugin.is_some(), |reply| reply == Reply::LacksCri);

    if runtime.is_down()
        && (reply != Some(Reply::Answered) || complaint.is_some())
        && is_trusted(evidence, is_content)
    {
        down(evidence, name, assessment, call.into_iter().chain(complaint));
    } else if lacks_cri && !is_content || logged.lacks_cri.is_some() {
        let summary = format!("{name} runs, but offers no CRI service that the kubelet can use.");
        let call = call.filter(|_| reply != Some(Reply::Answered));
        (assessment.fault(Rank::Dependency, Remedy::EnableCri, summary).sure_if(true))
            .quoting(plugin.into_iter().chain(call).chain(complaint));
    } else if let Some(refused) = logged.refused.filter(|entry| dials_elsewhere(evidence, entry)) {
        let summary = format!("{name} runs, but the kubelet is set to call another socket.");
        (assessment.fault(Rank::Dependency, Remedy::FixEndpoint, summary))
            .quoting([refused.quote()].into_iter().chain(call));
    } else if reply == Some(Reply::TimedOut) && (runtime.is_up() || logged.refused.is_none())
        || reply != Some(Reply::Refused) && logged.ends_in_timeouts()
    {
        let summary = if reply == Some(Reply::Answered) {
            format!("{name} answers a simple call, but the kubelet's calls to it time out.")
        } else {
            format!("{name} is hung: calls to it time out.")
        };
        let quotes = call.into_iter().chain(logged.timed_out.map(Entry::quote)).chain(pleg);
        (assessment.fault(Rank::Dependency, Remedy::RestartRuntime, summary).sure_if(is_confirmed))
            .quoting(quotes.chain(runtime.state_quote()));
    } else if reply == Some(Reply::Refused) && !is_content
        || reply != Some(Reply::Answered)
            && blames_runtime
                .is_some_and(|entry| logged.refused.is_some() || entry.shows(Sign::Fatal))
    {
        let has_exited = reply.is_none() && logged.refused.is_none();
        let how = if has_exited { "exits" } else { "accepts no connections on its socket" };
        let summary = format!("{name} {how}.");
        let words = runtime.journal.current().fatal().map(Entry::quote);
        (assessment.fault(Rank::Dependency, Remedy::StartRuntime, summary).sure_if(is_confirmed))
            .quoting(words.into_iter().chain(call).chain(complaint).chain(runtime.state_quote()));
    } else if let Some((pleg, stuck)) = pleg.zip(stuck_container(evidence)) {
        let summary =
            format!("{name} is stuck on some containers, which blocks the kubelet's PLEG.");
        assessment
            .fault(Rank::Dependency, Remedy::RestartRuntime, summary)
            .quoting([stuck.quote(), pleg]);
    } else if reply.is_some_and(|reply| reply != Reply::Answered) {
        let summary = "A call to the runtime failed, but the kubelet logs no errors about it. The \
            call may have gone to another socket.";
        assessment.notice(Suspect::Runtime, summary, call);
        if !runtime.is_up() && !is_embedded {
            assessment.doubt(
                "The runtime does not answer, though the kubelet logs no errors about it.",
                [],
            );
        }
    } else if let Some(refused) = logged.refused {
        assessment
            .doubt("The runtime answers, yet the kubelet cannot connect to it.", [refused.quote()]);
    } else if reply.is_some() {
        assessment.clear(Suspect::Runtime, "it answers a CRI call");
    } else if is_content {
        assessment.clear(Suspect::Runtime, "the kubelet logs no errors about it");
    }
}

/// A unit that is down may be a leftover, such as Docker's, that the kubelet does not use.
fn is_trusted(evidence: &Evidence, kubelet_is_content: bool) -> bool {
    let is_unused = evidence.distribution().is_some() && evidence.runtime.state == State::Stopped;
    !(kubelet_is_content && is_unused)
}

fn down(
    evidence: &Evidence,
    name: &str,
    assessment: &mut Assessment,
    effects: impl Iterator<Item = Quote>,
) {
    let runtime = &evidence.runtime;
    let words = runtime.exit_message();
    let summary = match (runtime.state, words) {
        (State::Failing, Some(_)) => format!("{name} exits with an error."),
        (State::Failing, None) => format!("{name} has failed."),
        _ => format!("{name} is stopped."),
    };
    let effects: Vec<Quote> = effects.collect();
    (assessment.fault(Rank::Dependency, Remedy::StartRuntime, summary))
        .sure_if(!effects.is_empty())
        .since(evidence.onset(Sign::RuntimeRefuses).filter(|_| !effects.is_empty()))
        .quoting(words.map(Entry::quote).into_iter().chain(runtime.state_quote()).chain(effects));
}

/// Whether the kubelet's complaint is about a socket that the working runtime never had.
fn dials_elsewhere(evidence: &Evidence, complaint: &Entry) -> bool {
    let answers = evidence.call.as_ref().is_some_and(|call| call.reply == Reply::Answered);
    let runtime = &evidence.runtime;
    let is_missing = complaint.message.contains("no such file");
    let family = evidence.runtime_name().trim_start_matches("cri-");
    let socket = pattern!(r"dial unix(?: /\S+|: missing address)").find(&complaint.message);
    let is_foreign =
        runtime.unit.is_some() && socket.is_some_and(|socket| !socket.as_str().contains(family));
    let is_settled = runtime.age().is_none_or(|age| age > MINUTE);
    runtime.state == State::Running
        && (answers && is_missing && is_settled
            || is_foreign && (answers || evidence.call.is_none()))
}

fn stuck_container(evidence: &Evidence) -> Option<&Entry> {
    let sign = Sign::ContainerTimesOut;
    let kernel = evidence.kernel_said(sign).filter(|(_, age)| age.is_none_or(|age| age < HOUR));
    (evidence.recent(sign, 10 * MINUTE))
        .or(evidence.recent(Sign::RuntimeTimesOut, 10 * MINUTE))
        .or(evidence.runtime.recent(sign, 10 * MINUTE))
        .or(kernel.map(|(entry, _)| entry))
}

impl Evidence {
    /// What the kubelet said of an earlier process of the runtime, or before it had connected to
    /// this one, is history.
    pub(super) fn follows_runtime_start(&self, entry: &Entry) -> bool {
        let started = self.runtime.since().filter(|_| self.runtime.state == State::Running);
        started.zip(entry.at).is_none_or(|(start, at)| at - start > RECONNECTS_WITHIN)
    }

    /// Whether calls to the runtime take too long, as opposed to failing at once.
    pub(super) fn is_stalling(&self) -> bool {
        let is_late = self.call.as_ref().is_some_and(|call| call.reply == Reply::TimedOut)
            || [Sign::RuntimeTimesOut, Sign::Pleg].iter().any(|sign| self.ongoing(*sign).is_some());
        is_late && !self.runtime.is_down()
    }

    /// Whether the kubelet or the runtime fails as it might on a starved node.
    pub(super) fn is_struggling(&self) -> bool {
        self.runtime_is_starved() || self.kubelet.state == State::Failing
    }

    /// Whether the runtime is failing in a way that a starved node would bring about.
    pub(super) fn runtime_is_starved(&self) -> bool {
        let runtime = &self.runtime;
        let has_own_reason = runtime.state == State::Stopped
            || runtime.died_of(Sign::BadConfig).is_some_and(|words| !words.shows(Sign::NoSpace));
        let replies = [Reply::Refused, Reply::TimedOut];
        let fails = runtime.state == State::Failing
            || self.call.as_ref().is_some_and(|call| replies.contains(&call.reply))
            || [Sign::RuntimeRefuses, Sign::RuntimeTimesOut, Sign::Pleg]
                .iter()
                .any(|sign| self.complaint(*sign).is_some());
        fails && !has_own_reason
    }
}
