//! Swap is on, and the kubelet does not allow it (`pkg/kubelet/cm/container_manager_linux.go`).

use super::assessment::{Assessment, Rank};
use crate::evidence::lines::Row;
use crate::evidence::run::Entry;
use crate::evidence::signs::Sign;
use crate::evidence::unit::State;
use crate::repair::{Part, Remedy};
use crate::words::MINUTE;
use crate::{Evidence, Quote, Suspect};

pub(super) fn examine(evidence: &Evidence, assessment: &mut Assessment) {
    let areas: Vec<Quote> = evidence.swap_areas.iter().flatten().map(Row::quote).collect();
    let is_off = evidence.swap_areas.is_some() && areas.is_empty();
    let returns = evidence.swap_at_boot();
    let refusal =
        evidence.failing_kubelet().and_then(|service| service.recent(Sign::SwapRefused, MINUTE));
    let setting = evidence.facts.settings.as_ref().filter(|settings| settings.fail_swap_on);
    let setting =
        setting.map(|settings| Quote::new(&settings.source, "failSwapOn is true, or not set"));
    let kubelet = &evidence.kubelet;
    let is_silent = kubelet.state != State::Stopped || kubelet.unit.is_none();
    let is_silent = is_silent && !kubelet.is_up() && kubelet.exit_message().is_none();

    let summary = "Swap is on, and the kubelet refuses to run with it.";
    if let Some(refusal) = refusal.filter(|_| !is_off) {
        (assessment.fault(Rank::Decisive, Remedy::SwapOff, summary).sure_if(true))
            .quoting([refusal.quote()])
            .quoting(areas.into_iter().chain(returns));
    } else if evidence.will_refuse_swap() && is_silent {
        let quotes = areas.into_iter().chain(setting).chain(returns);
        assessment.fault(Rank::Dependency, Remedy::SwapOff, summary).quoting(quotes);
    } else if !areas.is_empty() && !evidence.allows_swap() && may_be_refusal(evidence) {
        let summary =
            "The kubelet exits with swap on, and its error message is missing or cut short.";
        (assessment
            .fault(Rank::Crash, Remedy::SwapOff, summary)
            .lead_if(kubelet.exit_message().is_none()))
        .quoting(
            kubelet
                .exit_message()
                .map(Entry::quote)
                .into_iter()
                .chain(areas)
                .chain(kubelet.state_quote()),
        );
    } else if evidence.will_refuse_swap() {
        let summary = "Swap is on, so the kubelet will fail at its next start.";
        assessment.notice(Suspect::Swap, summary, areas.into_iter().chain(setting));
    } else if is_off && !returns.is_empty() && (setting.is_some() || refusal.is_some()) {
        let summary = "Swap is off, but comes back at the next boot, and the kubelet will then \
            refuse to start.";
        assessment.notice(Suspect::Swap, summary, returns);
    } else if is_off && !returns.is_empty() && !evidence.allows_swap() {
        let summary = "Swap is off, but comes back at the next boot. Unless failSwapOn is false, \
            the kubelet will then refuse to start.";
        assessment.notice(Suspect::Swap, summary, returns);
    } else if is_off {
        assessment.clear(Suspect::Swap, "it is off");
    } else if areas.is_empty() {
        assessment.unseen.push(Part::Swap);
    } else if evidence.allows_swap() {
        assessment.clear(Suspect::Swap, "it is on, and the kubelet allows it");
    } else if kubelet.is_up() {
        assessment.clear(Suspect::Swap, "it is on, and the kubelet runs anyway");
    } else {
        let summary = "Swap is on. Unless failSwapOn is false, the kubelet will refuse to start.";
        assessment.notice(Suspect::Swap, summary, areas);
    }
}

/// Whether the kubelet exits by itself, with nothing to show that it is over something else.
fn may_be_refusal(evidence: &Evidence) -> bool {
    let kubelet = &evidence.kubelet;
    let Some(words) = kubelet.exit_message() else {
        let mut exits = kubelet.unit.iter().flat_map(|unit| &unit.exits);
        let is_own_exit =
            |row: &Row| pattern!(r"code=exited, status=(1|255)\b").is_match(&row.text);
        return kubelet.state == State::Failing && exits.any(is_own_exit);
    };
    let message = words.message.to_lowercase();
    let reason =
        message.split_once("kubelet: ").map(|(_, reason)| reason.trim_end_matches(['>', '…', '.']));
    reason.is_some_and(|reason| !reason.is_empty() && "running with swap".starts_with(reason))
}

impl Evidence {
    /// Known to. k3s and RKE2 turn `failSwapOn` off.
    pub(crate) fn allows_swap(&self) -> bool {
        let by_default = self.distribution().is_some();
        self.facts.settings.as_ref().map_or(by_default, |settings| !settings.fail_swap_on)
    }

    pub(crate) fn will_refuse_swap(&self) -> bool {
        self.facts.settings.as_ref().is_some_and(|settings| settings.fail_swap_on)
            && self.swap_areas.as_ref().is_some_and(|areas| !areas.is_empty())
    }

    pub(crate) fn swap_at_boot(&self) -> Vec<Quote> {
        let units = self.facts.swap_units.iter().map(|unit| Quote::new("enabled at boot", unit));
        self.boot_swap.iter().flatten().map(Row::quote).chain(units).collect()
    }
}
