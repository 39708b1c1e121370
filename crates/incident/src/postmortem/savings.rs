//! Which change would have saved most. Each is judged alone, on the times that were observed.

use nodeloss_engine::Fault;
use nodeloss_model::{Rules, Settings, Span};

use super::victims::Victim;
use super::{Outcome, Phase, PodChain, Review, Saving};
use crate::history::Replaced;

/// Long enough for most blips to pass, short enough to matter.
const SHORT_TOLERATION: i64 = 30;
/// From the verdict until someone has confirmed that the machine is off, and its pods are removed.
const FENCED_WITHIN: i64 = 120;
/// Any step takes this long.
const NOISE: i64 = 5;

/// `chains` are those of `victims`, in their order.
pub(super) fn savings(
    review: &Review<'_>,
    victims: &[Victim<'_>],
    chains: &[PodChain],
) -> Vec<Saving> {
    let settings = review.settings;
    let usual_grace = Settings::defaults(settings.version).grace;
    let needs_fence = |own: &Victim<'_>| {
        let profile = &own.story.profile;
        profile.replaced == Replaced::OnceGone || profile.exclusive_volume
    };
    let fails_over = |own: &Victim<'_>| {
        matches!(own.story.profile.replaced, Replaced::AtOnce | Replaced::AfterBackOff)
            && !needs_fence(own)
    };
    // Hurrying a pod along saves nothing if it then finds no node.
    let gets_placed =
        |chain: &PodChain| chain.outcome != Outcome::Down || chain.phases[&Phase::Scheduling] == 0;
    let mut all = Vec::new();
    let mut weigh = |change, text: String, saves: &dyn Fn(&Victim<'_>, &PodChain) -> i64| {
        let each = victims.iter().zip(chains).map(|(victim, chain)| saves(victim, chain));
        let each: Vec<i64> = each.filter(|seconds| *seconds > NOISE).collect();
        let saving = Saving { change, pod_seconds: each.iter().sum(), pods: each.len(), text };
        all.extend((!each.is_empty()).then_some(saving));
    };
    weigh(
        "shorter-toleration",
        format!(
            "Tolerate not-ready and unreachable for {SHORT_TOLERATION}s. Longer blips then move pods."
        ),
        &|victim, chain| {
            i64::from(fails_over(victim) && gets_placed(chain))
                * (chain.phases[&Phase::Toleration] - SHORT_TOLERATION)
        },
    );
    weigh(
        "fence-sooner",
        format!(
            "Fence within {} of the verdict: first confirm that the machine is off, then taint it out-of-service.",
            Span::secs(FENCED_WITHIN)
        ),
        &|victim, chain| {
            let usual = victim.story.profile.startup.map_or(0, |(_, most)| most);
            let volume = i64::from(victim.story.profile.exclusive_volume)
                * (chain.phases[&Phase::StartUp] - usual).max(0);
            let waited: i64 = [Phase::Queue, Phase::Toleration, Phase::Release]
                .iter()
                .map(|own| chain.phases[own])
                .sum();
            i64::from(needs_fence(victim) && victim.episode.is_some())
                * (waited + volume - FENCED_WITHIN)
        },
    );
    weigh(
        "keep-countdowns",
        "Keep the controller from restarting in an incident, or run nodeloss's, whose deadlines survive one.".to_owned(),
        &|victim, chain| {
            let restart = review.restarts.iter().filter(|at| victim.ended().is_none_or(|ended| **at < ended));
            let last = restart.filter(|at| victim.episode.is_some_and(|own| own.covers(**at))).max();
            let tainted = chain.from.0 + Span::secs(chain.phases[&Phase::Detection] + chain.phases[&Phase::Queue]);
            let lost = last.filter(|_| settings.rules == Rules::Upstream && fails_over(victim));
            lost.map_or(0, |at| ((*at - tainted).0 / 1000).min(chain.phases[&Phase::Toleration]))
        },
    );
    weigh(
        "faster-queue",
        "Spread nodes over more zones, or raise the eviction rates and the unhealthy-zone threshold.".to_owned(),
        &|victim, chain| {
            let unavoidable = review.delays.queueing(Fault::Unreachable).1.0 / 1000;
            i64::from(fails_over(victim) && gets_placed(chain)) * (chain.phases[&Phase::Queue] - unavoidable)
        },
    );
    weigh(
        "spare-room",
        "Keep room for a lost node's pods, where their placement rules let them go.".to_owned(),
        &|_, chain| chain.phases[&Phase::Scheduling],
    );
    weigh("faster-start-up", "Halve the time from bound to Ready.".to_owned(), &|victim, chain| {
        let is_own = chain.outcome == Outcome::Replaced && !victim.story.profile.exclusive_volume;
        i64::from(is_own) * chain.phases[&Phase::StartUp] / 2
    });
    weigh(
        "default-grace",
        format!("Go back to the default grace period of {usual_grace}."),
        &|_, chain| ((settings.grace - usual_grace).0 / 1000).min(chain.phases[&Phase::Detection]),
    );
    all.sort_by_key(|saving| std::cmp::Reverse(saving.pod_seconds));
    all
}
