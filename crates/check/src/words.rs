//! Times and names as findings give them.

use nodeloss_engine::Fault;
use nodeloss_forecast::{Lasting, Range};
use nodeloss_index::{Configuration, VersionSource};
use nodeloss_model::{Source, Taint, count};

use crate::{Impact, Outcome, Recovery};

/// `340-355s`.
pub fn window(Range(least, most): Range<i64>) -> String {
    if least == most { format!("{least}s") } else { format!("{least}-{most}s") }
}

/// A time to recover.
pub fn recovery(lasting: Option<Lasting>) -> String {
    match lasting {
        None => "unknown".to_owned(),
        Some(Lasting(Some(least), Some(most))) => window(Range(least, most)),
        Some(Lasting(Some(least), None)) => format!("{least}s at best, or never"),
        Some(Lasting(None, _)) => "never".to_owned(),
    }
}

/// The same, as the end of a sentence such as "it is ...".
pub(crate) fn back(lasting: Option<Lasting>) -> String {
    match lasting {
        None => "back when its owner replaces the pod".to_owned(),
        Some(Lasting(None, _)) => "not back until somebody acts".to_owned(),
        Some(_) => format!("back after {}", recovery(lasting)),
    }
}

/// As the end of a sentence such as "it is ...".
pub fn outcome(outcome: &Outcome, fault: Fault) -> String {
    let impact = outcome.impact.map(|impact| match impact {
        Impact::Degraded => "degraded".to_owned(),
        Impact::MayBeDown => "perhaps down".to_owned(),
        Impact::Down => "down".to_owned(),
    });
    let Recovery { deleted_after, back_after } = outcome.recovery(fault);
    let time = match back_after {
        Some(Lasting(None, _)) if deleted_after.is_none() => Some("never replaced".to_owned()),
        Some(Lasting(None, _)) => Some("never back".to_owned()),
        Some(_) => Some(back(back_after)),
        None => deleted_after.map(|at| format!("evicted after {}", window(at))),
    };
    impact.into_iter().chain(time).collect::<Vec<_>>().join(", and ")
}

/// `both`, or `all 3`.
pub(crate) fn all(number: usize) -> String {
    if number == 2 { "both".to_owned() } else { format!("all {number}") }
}

pub(crate) fn taint(fault: Fault) -> &'static str {
    Taint::short_key(fault.key())
}

pub(crate) fn taints(faults: &[Fault]) -> String {
    nodeloss_model::listed(faults.iter().map(|fault| taint(*fault)), 2)
}

/// What a node does to get this taint.
pub(crate) fn failure(fault: Fault) -> &'static str {
    match fault {
        Fault::NotReady => "reports NotReady",
        Fault::Unreachable => "goes silent",
    }
}

pub(crate) fn basis(configuration: &Configuration, nodes: usize) -> String {
    let settings = &configuration.settings;
    let assumed = |is_assumed| if is_assumed { " (assumed)" } else { "" };
    let flag = |name| match settings.source(name) {
        Source::Provider => format!(" ({}'s)", settings.provider.title),
        source => assumed(*source == Source::Assumed).to_owned(),
    };
    let repair = if settings.provider.repair.is_some() {
        " They assume no automatic node repair."
    } else {
        ""
    };
    let cluster = match nodes {
        0 => "The input has no nodes, so the checks that need nodes were skipped.".to_owned(),
        nodes => format!("Checked against {}.", count(nodes, "node")),
    };
    format!(
        "Times count from the node's failure, on {}{}, with a grace period of {}{} and a default \
         toleration of {}s{}.{repair} {cluster}",
        settings.version,
        assumed(configuration.version_source == VersionSource::Assumed),
        settings.grace,
        flag("node-monitor-grace-period"),
        settings.unreachable_toleration,
        flag("default-unreachable-toleration-seconds"),
    )
}
