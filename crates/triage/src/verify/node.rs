//! The checks that need the node itself: is the fault gone, and will it stay gone after a reboot?

use nodeloss_model::shell_word;

use super::{Check, Outcome, check};
use crate::evidence::service::Service;
use crate::words::some_of;
use crate::{Cause, Evidence, diagnose};

pub(super) fn checks(evidence: &Evidence) -> [Check; 3] {
    [cause(evidence), units(evidence), swap(evidence)]
}

fn cause(evidence: &Evidence) -> Check {
    let diagnosis = diagnose(evidence);
    match diagnosis.cause {
        Cause::Healthy => check("cause", Outcome::Pass, "Triage finds no fault on the node."),
        Cause::Unknown => check("cause", Outcome::Unknown, diagnosis.summary),
        cause => check("cause", Outcome::Fail, format!("{}: {}", cause.id(), diagnosis.summary)),
    }
}

fn units(evidence: &Evidence) -> Check {
    let starts = |service: &Service, name: &str| {
        let by_systemd = service.unit.as_ref().and_then(|unit| unit.enabled);
        (name.to_owned(), by_systemd.or(evidence.facts.enabled.get(name).copied()))
    };
    let mut all = vec![starts(&evidence.kubelet, evidence.unit_name())];
    if evidence.runtime_name() != evidence.unit_name() {
        all.push(starts(&evidence.runtime, evidence.runtime_name()));
    }
    let named = |state| -> Vec<&str> {
        all.iter().filter(|unit| unit.1 == state).map(|unit| &*unit.0).collect()
    };
    match (named(Some(false)), named(None)) {
        (off, _) if !off.is_empty() => check(
            "boot-units",
            Outcome::Fail,
            format!("Not enabled, and so may not start after a reboot: {}.", some_of(&off)),
        )
        .fixed_by(off.iter().map(|name| format!("systemctl enable {}", shell_word(name)))),
        (_, unknown) if !unknown.is_empty() => check(
            "boot-units",
            Outcome::Unknown,
            format!("Not known to start at boot: {}.", some_of(&unknown)),
        ),
        _ => {
            check("boot-units", Outcome::Pass, format!("Enabled: {}.", some_of(&named(Some(true)))))
        }
    }
}

fn swap(evidence: &Evidence) -> Check {
    let returns = evidence.swap_at_boot();
    let sources: Vec<String> =
        returns.iter().map(|quote| format!("{} ({})", quote.text, quote.source)).collect();
    let is_on = evidence.swap_areas.as_ref().is_some_and(|areas| !areas.is_empty());
    let is_tolerated = evidence.facts.settings.is_none() && is_on && evidence.kubelet.is_up();
    match () {
        () if evidence.allows_swap() => {
            check("boot-swap", Outcome::Pass, "The kubelet allows swap.")
        }
        () if is_tolerated => {
            check("boot-swap", Outcome::Unknown, "Swap is on, and failSwapOn could not be read.")
        }
        () if !returns.is_empty() => check(
            "boot-swap",
            Outcome::Fail,
            format!("Swap comes back at boot: {}.", some_of(&sources)),
        )
        .fixed_by(crate::repair::keep_swap_off(evidence)),
        () if is_on => {
            let summary = "Swap is on, so the kubelet will fail at its next start.";
            check("boot-swap", Outcome::Fail, summary).fixed_by(["swapoff -a".to_owned()])
        }
        () if evidence.boot_swap.is_none() && evidence.facts.collected_at.is_none() => {
            check("boot-swap", Outcome::Unknown, "fstab was not collected.")
        }
        () => check("boot-swap", Outcome::Pass, "Neither fstab nor a unit turns swap on."),
    }
}
