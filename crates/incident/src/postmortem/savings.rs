//! Which change would have saved most. Each is judged alone, on the times that were observed.

use nodeloss_engine::Fault;
use nodeloss_model::{Rules, Settings, Span};

use super::outages::Outage;
use super::{Outcome, Phase, PodChain, Review, Saving};
use crate::history::Replaced;

/// Long enough for most blips to pass, short enough to matter.
const SHORT_TOLERATION: i64 = 30;
/// From detection until someone has confirmed that the machine is off, and its pods are removed.
const FENCED_WITHIN: i64 = 120;
/// Any step takes this long.
const NOISE: i64 = 5;

/// `chains` are those of `outages`, in their order.
pub(super) fn savings(
    review: &Review<'_>,
    outages: &[Outage<'_>],
    chains: &[PodChain],
) -> Vec<Saving> {
    let settings = review.settings;
    let usual_grace = Settings::defaults(settings.version).grace;
    let needs_fence = |outage: &Outage<'_>| {
        let profile = &outage.timeline.profile;
        profile.replaced == Replaced::OnceGone || profile.exclusive_volume
    };
    let fails_over = |outage: &Outage<'_>| {
        matches!(outage.timeline.profile.replaced, Replaced::AtOnce | Replaced::AfterBackOff)
            && !needs_fence(outage)
    };
    // Hurrying a pod along saves nothing if it then finds no node.
    let gets_placed =
        |chain: &PodChain| chain.outcome != Outcome::Down || chain.phases[&Phase::Scheduling] == 0;
    let mut all = Vec::new();
    let mut weigh = |change, text: String, saves: &dyn Fn(&Outage<'_>, &PodChain) -> i64| {
        let each = outages.iter().zip(chains).map(|(outage, chain)| saves(outage, chain));
        let each: Vec<i64> = each.filter(|seconds| *seconds > NOISE).collect();
        let saving = Saving { change, pod_seconds: each.iter().sum(), pods: each.len(), text };
        all.extend((!each.is_empty()).then_some(saving));
    };
    weigh(
        "shorter-toleration",
        format!(
            "Tolerate not-ready and unreachable for only {SHORT_TOLERATION}s. Any longer node \
             outage then evicts the pods."
        ),
        &|outage, chain| {
            i64::from(fails_over(outage) && gets_placed(chain))
                * (chain.phases[&Phase::Toleration] - SHORT_TOLERATION)
        },
    );
    weigh(
        "fence-sooner",
        format!(
            "Fence within {} of the node being marked Unknown or NotReady: first confirm that \
             the machine is off, then taint it out-of-service.",
            Span::secs(FENCED_WITHIN)
        ),
        &|outage, chain| {
            let usual = outage.timeline.profile.startup.map_or(0, |(_, most)| most);
            let volume = i64::from(outage.timeline.profile.exclusive_volume)
                * (chain.phases[&Phase::StartUp] - usual).max(0);
            let waited: i64 = [Phase::Queue, Phase::Toleration, Phase::Release]
                .iter()
                .map(|phase| chain.phases[phase])
                .sum();
            i64::from(needs_fence(outage) && outage.episode.is_some())
                * (waited + volume - FENCED_WITHIN)
        },
    );
    weigh(
        "keep-countdowns",
        "Avoid restarting the controller during an incident, or run nodeloss's controller, whose \
         deadlines survive a restart."
            .to_owned(),
        &|outage, chain| {
            let restart =
                review.restarts.iter().filter(|at| outage.ended().is_none_or(|ended| **at < ended));
            let last = restart
                .filter(|at| outage.episode.is_some_and(|episode| episode.covers(**at)))
                .max();
            let tainted = chain.from.0
                + Span::secs(chain.phases[&Phase::Detection] + chain.phases[&Phase::Queue]);
            let lost = last.filter(|_| settings.rules == Rules::Upstream && fails_over(outage));
            lost.map_or(0, |at| ((*at - tainted).0 / 1000).min(chain.phases[&Phase::Toleration]))
        },
    );
    weigh(
        "faster-queue",
        "Spread nodes over more zones, or raise the eviction rates and the unhealthy-zone threshold.".to_owned(),
        &|outage, chain| {
            let unavoidable = review.delays.queueing(Fault::Unreachable).1.0 / 1000;
            i64::from(fails_over(outage) && gets_placed(chain)) * (chain.phases[&Phase::Queue] - unavoidable)
        },
    );
    weigh(
        "spare-room",
        "Keep spare capacity for a lost node's pods, on nodes that their placement rules allow."
            .to_owned(),
        &|_, chain| chain.phases[&Phase::Scheduling],
    );
    weigh(
        "faster-start-up",
        "Halve the time that a scheduled pod takes to become Ready.".to_owned(),
        &|outage, chain| {
            let is_plain_start =
                chain.outcome == Outcome::Replaced && !outage.timeline.profile.exclusive_volume;
            i64::from(is_plain_start) * chain.phases[&Phase::StartUp] / 2
        },
    );
    weigh(
        "default-grace",
        format!("Go back to the default grace period of {usual_grace}."),
        &|_, chain| ((settings.grace - usual_grace).0 / 1000).min(chain.phases[&Phase::Detection]),
    );
    all.sort_by_key(|saving| std::cmp::Reverse(saving.pod_seconds));
    all
}
