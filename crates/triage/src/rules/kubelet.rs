//! The kubelet is stopped, or exits over its own flags and config.

use super::assessment::{Assessment, Rank};
use crate::evidence::lines::Row;
use crate::evidence::run::Entry;
use crate::evidence::service::Service;
use crate::evidence::signs::Sign;
use crate::evidence::unit::State;
use crate::repair::{Part, Remedy};
use crate::words::{MINUTE, roughly};
use crate::{Cause, Evidence, Quote, Suspect};

/// Exit messages that point past the kubelet, to a suspect with rules of its own.
const BLAME_ELSEWHERE: [Sign; 17] = [
    Sign::CannotFork,
    Sign::LeadershipLost,
    Sign::EtcdFull,
    Sign::EtcdFails,
    Sign::SwapRefused,
    Sign::NoSpace,
    Sign::ReadOnly,
    Sign::OutOfMemory,
    Sign::RuntimeRefuses,
    Sign::RuntimeLacksCri,
    Sign::RuntimeTimesOut,
    Sign::RuntimeFails,
    Sign::ApiUnreachable,
    Sign::ApiRejects,
    Sign::Expired,
    Sign::NotYetValid,
    Sign::OutsideValidity,
];

pub(super) fn examine(evidence: &Evidence, assessment: &mut Assessment) {
    let (kubelet, name) = (&evidence.kubelet, evidence.unit_name());
    if kubelet.journal.length == 0 {
        assessment.unseen.push(Part::KubeletLog);
    }
    if kubelet.unit.is_none() {
        assessment.unseen.push(Part::KubeletState);
    }
    match (evidence.failing_kubelet(), kubelet.state) {
        (Some(service), _) => failing(evidence, service, assessment),
        (None, State::Stopped) => stopped(evidence, assessment),
        (None, State::Changing) => {
            assessment.doubt(
                format!("{name} has not finished starting or stopping."),
                kubelet.state_quote(),
            );
        }
        (None, State::Running) if evidence.facts.kubelet_process.as_deref() == Some("T") => {
            let summary =
                format!("{name} is frozen by a stop signal, though systemd shows it running.");
            let state = Quote::new("/proc", "State: T (stopped)");
            assessment
                .fault(Rank::Decisive, Remedy::RestartKubelet, summary)
                .sure_if(true)
                .quoting([state]);
        }
        (None, State::Running) if kubelet.unit.is_some() || !evidence.is_excerpt() => {
            let age = kubelet
                .age()
                .map(|age| format!(", and started {} ago", roughly(age)))
                .unwrap_or_default();
            assessment.clear(Suspect::Kubelet, format!("{name} is running{age}"));
        }
        (None, _) => {}
    }
    settings(evidence, assessment);
}

fn stopped(evidence: &Evidence, assessment: &mut Assessment) {
    let (kubelet, runtime) = (&evidence.kubelet, &evidence.runtime);
    let run = kubelet.journal.current();
    let unit = kubelet.unit.as_ref();
    let is_disabled = unit.and_then(|unit| unit.enabled) == Some(false);
    // With Requires=, systemd takes the kubelet down with the runtime.
    let went_together = runtime.state == State::Failing
        && kubelet
            .since()
            .or(run.latest)
            .zip(runtime.since())
            .is_some_and(|(a, b)| (a - b).abs() <= MINUTE);
    let dependency = run.last_of(Sign::DependencyFailed);
    let is_consequence = !is_disabled && (went_together || dependency.is_some());
    let how = match unit {
        Some(unit) if unit.masked => "is masked, so nothing can start it",
        _ if is_disabled => "is not running, and is disabled, so a reboot does not start it",
        _ if is_consequence => "is not running, because a unit that it requires has failed",
        _ if run.stop.is_some() => "was stopped, and nothing has started it again",
        _ => "is not running",
    };
    // Without systemd's word or the log's, the gap between two crashes looks the same.
    let is_known = unit.is_some() || run.stop.is_some();
    let rank = if is_consequence || !is_known { Rank::Crash } else { Rank::Decisive };
    let loaded = unit.and_then(|unit| unit.loaded.as_ref()).filter(|_| is_disabled);
    let finding =
        assessment.fault(rank, Remedy::StartKubelet, format!("{} {how}.", evidence.unit_name()));
    finding.is_consequence = rank == Rank::Crash;
    finding.sure_if(unit.is_some()).lead_if(!is_known);
    finding.quoting(kubelet.state_quote()).quoting(loaded.map(Row::quote));
    finding.quoting(dependency.or(run.stop.as_ref()).map(Entry::quote));
    finding.quoting((!is_known).then(|| Quote::new("/proc", "no kubelet process")));
}

fn failing(evidence: &Evidence, service: &Service, assessment: &mut Assessment) {
    let (name, run, words) = (evidence.unit_name(), service.failure(), service.exit_message());
    let says = |sign| words.is_some_and(|words| words.shows(sign));
    let exits = service.unit.iter().flat_map(|unit| &unit.exits);
    let cannot_execute = (run.and_then(|run| run.last_of(Sign::CannotExecute)).map(Entry::quote))
        .or_else(|| exits.clone().find(|row| row.text.contains("203/EXEC")).map(Row::quote));
    let is_elsewhere = BLAME_ELSEWHERE.into_iter().any(says);
    let panicked = words.is_some_and(|words| {
        words.message.starts_with("panic") || words.message.starts_with("fatal error")
    });
    // The runtimes, k3s and RKE2 log through logrus, and the kubelet never does.
    let is_another_programs = name == "kubelet"
        && service.unit.is_none()
        && run.is_some_and(|run| run.crash.is_none())
        && words.is_some_and(|words| pattern!(r"level=fatal|^FATA\[").is_match(&words.message));
    let is_explained = assessment.findings.iter().any(|finding| finding.rank == Rank::Decisive);
    let finding = if is_explained {
        return;
    } else if let Some(quote) = cannot_execute {
        let summary = format!(
            "systemd cannot execute {name}: the program is missing, or not allowed to run."
        );
        assessment
            .fault(Rank::Decisive, Remedy::RestoreProgram, summary)
            .sure_if(true)
            .quoting([quote])
    } else if says(Sign::CgroupMismatch) {
        let summary = "The kubelet exits because its cgroup driver differs from the runtime's.";
        assessment.fault(Rank::Decisive, Remedy::MatchCgroupDrivers, summary).sure_if(true)
    } else if says(Sign::CgroupV1Refused) {
        let summary =
            "This host uses cgroup v1, which the kubelet refuses by default from Kubernetes 1.35.";
        assessment.fault(Rank::Decisive, Remedy::UseCgroupV2, summary).sure_if(true)
    } else if says(Sign::CgroupMissing) {
        let summary =
            format!("{name} exits because the kernel lacks a cgroup controller that it needs.");
        assessment.fault(Rank::Decisive, Remedy::EnableCgroup, summary).sure_if(true)
    } else if says(Sign::BadStateFile) && !is_elsewhere {
        let summary = "The kubelet exits over a state file that is damaged, or that was written \
            under other settings.";
        assessment.fault(Rank::Decisive, Remedy::SetStateFileAside, summary).sure_if(true)
    } else if says(Sign::BadSysctl) {
        let summary =
            format!("{name} exits because some kernel parameters are not as it requires.");
        assessment.fault(Rank::Decisive, Remedy::SetSysctls, summary).sure_if(true)
    } else if says(Sign::KernelLimit) {
        let summary = "The kubelet exits at the kernel's limit on inotify watches or open files.";
        assessment.fault(Rank::Decisive, Remedy::RaiseLimits, summary)
    } else if says(Sign::BadConfig) && !is_elsewhere && !panicked {
        // A full disk leaves files empty, and they cannot be fixed until space is freed.
        let may_be_cut = words.is_some_and(|words| pattern!("empty|EOF").is_match(&words.message));
        let rank = if may_be_cut { Rank::Crash } else { Rank::Decisive };
        let summary =
            format!("{name} rejects its flags or configuration, and exits at each start.");
        assessment.fault(rank, Remedy::FixConfig, summary).sure_if(says(Sign::Fatal))
    } else if let Some(quote) = evidence.facts.broken_config.clone() {
        let summary = "The kubelet fails, and its config file cannot be loaded.";
        assessment.fault(Rank::Decisive, Remedy::FixConfig, summary).quoting([quote])
    } else if is_another_programs && !is_elsewhere {
        let summary = "Some program has exited with a fatal error. The line does not name it, and \
            is not in the kubelet's format.";
        return assessment.doubt(summary, words.map(Entry::quote));
    } else if says(Sign::Fatal) && !is_elsewhere && !panicked {
        let summary = format!(
            "{name} exits with an error that triage does not recognise. Most such errors are \
             about its configuration."
        );
        let finding = assessment.fault(Rank::Crash, Remedy::FixConfig, summary).lead_if(true);
        finding.is_consequence = true;
        finding
    } else {
        let how = match words {
            Some(_) if is_elsewhere => {
                "exited because something that it needs failed, and has not come back"
            }
            Some(_) if panicked => "crashes",
            Some(_) => {
                "exits, for a reason that triage does not recognise; its last log line is below"
            }
            None => "has failed, and nothing collected says why",
        };
        let finding =
            assessment.fault(Rank::Crash, Remedy::RestartKubelet, format!("{name} {how}."));
        finding.is_consequence = true;
        let was_killed = exits.clone().any(|row| row.text.contains("code=killed"));
        finding.lead_if(!panicked && !was_killed)
    };
    finding.quoting(words.map(Entry::quote)).quoting(service.state_quote());
    if words.is_none() {
        let crash = run.and_then(|run| run.crash.as_ref()).map(Entry::quote);
        finding.quoting(crash.or(exits.map(Row::quote).next_back()));
    }
}

/// Faults of configuration that do not stop the process, or have not yet.
fn settings(evidence: &Evidence, assessment: &mut Assessment) {
    let facts = &evidence.facts;
    let kubelets = facts
        .settings
        .as_ref()
        .and_then(|settings| Some((&settings.source, settings.cgroup_driver.as_ref()?)));
    let differing = (kubelets.zip(facts.runtime_cgroup_driver.as_ref()))
        .filter(|((_, driver), runtimes)| !runtimes.text.ends_with(*driver))
        .map(|((source, driver), runtimes)| {
            [Quote::new(source, &format!("cgroup driver: {driver}")), runtimes.clone()]
        });
    let logged =
        evidence.ongoing(Sign::CgroupMismatch).or(evidence.runtime.ongoing(Sign::CgroupMismatch));
    if let Some(entry) = logged {
        let summary =
            "No pod can start, because the kubelet's cgroup driver differs from the runtime's.";
        (assessment.fault(Rank::Dependency, Remedy::MatchCgroupDrivers, summary).sure_if(true))
            .quoting([entry.quote()])
            .quoting(differing.into_iter().flatten());
    } else if let Some(quotes) = differing {
        let summary = "Its cgroup driver differs from the runtime's. Unless both are new enough \
            to agree on a driver automatically, pods restart at random.";
        assessment.notice(Suspect::Kubelet, summary, quotes);
    }
    if let Some(quote) =
        facts.broken_config.clone().filter(|_| !assessment.has(Cause::KubeletConfig))
    {
        if evidence.kubelet.is_up() || evidence.kubelet.unit.is_some() {
            let summary = "Its config file cannot be loaded, so its next start will fail.";
            assessment.notice(Suspect::Kubelet, summary, [quote]);
        } else {
            let summary = "The kubelet's config file cannot be loaded.";
            assessment.fault(Rank::Dependency, Remedy::FixConfig, summary).quoting([quote]);
        }
    }
    let unit = evidence.kubelet.unit.as_ref();
    if let Some(unit) = unit.filter(|unit| unit.enabled == Some(false) && evidence.kubelet.is_up())
    {
        let summary =
            format!("{} is disabled, so a reboot will not start it.", evidence.unit_name());
        assessment.notice(Suspect::Kubelet, summary, unit.loaded.as_ref().map(Row::quote));
    }
}
