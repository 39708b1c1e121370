//! The one order of every report: by what a workload's harm costs the cluster's users.

use nodeloss_index::{Importance, Tier};

use super::values::{Lasting, Verdict};

/// The worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    NoService,
    /// Reduced service of what is annotated as critical.
    Critical,
    ReducedForGood,
    Reduced,
    /// Any harm to batch work, and to what is annotated as low.
    Minor,
    NoHarm,
}

/// Lower is worse. Among equals, the longer harm is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    class: Class,
    tier: Tier,
    ends: bool,
    importance: Importance,
}

impl Cost {
    /// `down_for` is how long it gives no service.
    pub fn new(importance: Importance, verdict: Verdict, down_for: Lasting) -> Self {
        let (tier, ends) = (importance.reason.tier(), verdict > Verdict::MayNotRecover);
        let class = match tier {
            _ if verdict >= Verdict::PerNode => Class::NoHarm,
            Tier::Low => Class::Minor,
            _ if verdict == Verdict::Down || down_for != Lasting::NOT_AT_ALL => Class::NoService,
            Tier::Critical => Class::Critical,
            _ if ends => Class::Reduced,
            _ => Class::ReducedForGood,
        };
        Self { class, tier, ends, importance }
    }

    /// Why it ranks where it does, as a clause.
    pub fn words(self) -> String {
        let harm = match (self.class, self.ends) {
            (Class::NoService, true) => "it can be left with no service, and ",
            (Class::NoService, false) => "it can be left with no service for good, and ",
            (Class::Minor, _) => "nothing that matters more is harmed, and ",
            (Class::NoHarm, _) => "",
            (_, true) => "it loses some of its pods, and ",
            (_, false) => "it can stay short of pods for good, and ",
        };
        format!("{harm}{}", self.importance.reason.words())
    }
}
