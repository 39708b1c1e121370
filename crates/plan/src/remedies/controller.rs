//! What nodeloss's controller can add: rescue for stateless pods, and fencing for the pods and
//! volumes that wait until their node is known to be off.

use nodeloss_check::fixes::ADVISED;
use nodeloss_engine::rescue::{Treatment, treatment};
use nodeloss_forecast::Hindrance;
use nodeloss_model::{Action, Rules, Span};

use super::{Situation, chart_requests};
use crate::Kind;
use crate::draft::Draft;
use crate::misses::Miss;

const WITNESSES: usize = 3;

const RESCUE: &str =
    "Rescue stateless pods from a node that no witness can reach, within about 20s.";
const RESCUE_RISK: &str = "A machine that is cut off from everything looks dead, and its pods then run \
    twice until it returns. A node that still answers is not rescued, and takes as long as today.";
const RESCUE_ALSO: &str = "The witnesses must be able to reach every kubelet's port. Watch it in \
    shadow mode first: see docs/reference/rescue.md.";
const FENCING: &str = "Fence a node 30s after it is marked Unknown.";
const FENCING_RISK: &str = "It powers machines off. A node that is only cut off from the API server for \
    that long is powered off too, and the controller holds the credentials to do that.";
const FENCING_ALSO: &str = "Its configuration needs your machines' power switches or your cloud's fence \
    agent: see docs/reference/fencing.md, and test it with `nodeloss fence --check`.";

/// `None` if the nodes of this sweep go on answering, since neither acts on those.
fn chart_values(
    Situation { misses, options, .. }: &Situation<'_>,
    value: &str,
) -> Option<Vec<String>> {
    let is_running = misses.index.settings.rules == Rules::Nodeloss;
    let mode = if is_running { "" } else { "controller.mode=alongside," };
    (options.sweep.failure != Action::NotReady).then(|| vec![format!("--set {mode}{value}")])
}

pub(super) fn fencing(situation: &Situation<'_>) -> Option<Draft> {
    let misses = &situation.misses;
    let waiting = misses.weighty().filter(|it| it.is_hindered_by(&Hindrance::Unconfirmed)).count();
    (waiting > 0 && misses.index.settings.fence_delay().is_none()).then_some(())?;
    Some(Draft {
        promise: (waiting, waiting),
        setting: Some(("fence-after", "30s")),
        chart_values: chart_values(situation, "fencing.config.after=30s")?,
        also: Some(FENCING_ALSO.to_owned()),
        cost: chart_requests(2, 20, 64),
        ..Draft::new(Kind::Fencing, FENCING, FENCING_RISK)
    })
}

/// It is only for what no safe toleration can mend, since a toleration is the smaller change.
pub(super) fn rescue(situation: &Situation<'_>) -> Option<Draft> {
    let (index, settings) = (situation.misses.index, situation.misses.index.settings);
    let is_new = !settings.rescue && !situation.options.overrides.supposes_rescue();
    (is_new && index.cluster.nodes.len() >= WITNESSES).then_some(())?;
    let needs_it = |miss: &&Miss<'_>| {
        let by_toleration =
            settings.grace + settings.monitor_period + ADVISED + index.startup(miss.workload).1;
        let is_taken = |pod| {
            treatment(settings, index.cluster, index.pod(pod), index.tolerations(pod))
                == Treatment::Replace
        };
        by_toleration > Span::secs(miss.objective()) && miss.pod().is_some_and(is_taken)
    };
    let late = situation.misses.weighty().filter(needs_it).count();
    (late > 0).then_some(())?;
    Some(Draft {
        promise: (late, late),
        setting: Some(("rescue", "true")),
        chart_values: chart_values(situation, "rescue.enabled=true")?,
        also: Some(RESCUE_ALSO.to_owned()),
        cost: chart_requests(WITNESSES as i64, 20, 64),
        ..Draft::new(Kind::Rescue, RESCUE, RESCUE_RISK)
    })
}
