//! Shorter tolerations: by one policy where many workloads have the default, and else by patches.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_check::fixes::{ADVISED, tolerate};
use nodeloss_engine::policy::{AdmittedPod, default_toleration};
use nodeloss_engine::rescue::Treatment;
use nodeloss_engine::{Fault, Stay, first_match, stay};
use nodeloss_forecast::{Hindrance, Verdict};
use nodeloss_index::{Index, Workload};
use nodeloss_input::manifest::Field;
use nodeloss_model::{Action, ByTaint, PodId, Replaces, Span, Text};
use serde_json::json;

use super::{Situation, chart_requests, part};
use crate::Kind;
use crate::draft::{Draft, Part};
use crate::misses::Miss;

/// Fewer workloads than this are not worth a webhook.
const WORTH_A_POLICY: usize = 4;
/// Times are rounded down to a multiple of this many seconds.
const STEP: i64 = 15;
/// An edit that cannot meet the objective has to save this many seconds.
const WORTH_AN_EDIT: i64 = 120;

const RISK: &str = "A node that stays Unknown or NotReady for longer than the new time \
    loses these pods, even if it then comes back. If it is only cut off, old and new pods run side \
    by side until then.";
const RESTART: &str = "Running pods keep their tolerations until they are created again, so then \
    run `kubectl rollout restart` on these workloads.";

/// A workload whose pods should leave a lost node sooner.
struct Late<'a> {
    workload: &'a Workload,
    pod: PodId,
    /// How long its pods stay now. `None` for ever.
    stays: Option<i64>,
    /// The longest stay that meets the objectives of all in `helps`.
    needs: i64,
    helps: BTreeSet<Text>,
}

impl Late<'_> {
    fn can_meet(&self) -> bool {
        self.needs >= ADVISED.0 / 1000
    }

    fn seconds(&self) -> i64 {
        (self.needs / STEP * STEP).max(ADVISED.0 / 1000)
    }
}

fn stays(index: &Index<'_>, pod: PodId, fault: Fault) -> Option<i64> {
    match stay(index.tolerations(pod), [fault.taint()]) {
        Stay::Forever => None,
        Stay::For { span, .. } => Some(span.0 / 1000),
        Stay::Untolerated(_) => Some(0),
    }
}

/// The late workloads, and those that they wait for.
fn late<'a>(situation: &Situation<'a>) -> Vec<Late<'a>> {
    let (misses, index) = (&situation.misses, situation.misses.index);
    let is_silent = situation.options.sweep.failure != Action::NotReady;
    let fault = if is_silent { Fault::Unreachable } else { Fault::NotReady };
    let late = |miss: &Miss<'_>, workload: &'a Workload| {
        let (pod, (_, outcome)) = (*workload.pods.first()?, miss.slowest()?);
        let stays = stays(index, pod, fault);
        // A Job loses work, a bare pod is gone for good, and data could get two writers.
        let is_safe = match index.replaces(pod) {
            Replaces::OnDeletion => !index.pod(pod).spec.keeps_data(),
            Replaces::OnRemoval { .. } => {
                stays.is_none() && index.pod(pod).spec.termination_grace > Span::ZERO
            }
            _ => false,
        };
        let needs = match (stays, outcome.back_after.1) {
            _ if is_silent && index.rescue_treatment(pod) == Treatment::Replace => return None,
            _ if !is_safe || outcome.verdict == Verdict::Unknown => return None,
            // A fence ends its stay first, so that the sum below would not hold.
            (Some(stays), Some(back)) if back < stays => 0,
            (Some(stays), Some(back)) => stays - (back - miss.objective()),
            (Some(_), None) => 0,
            (None, _) => {
                let others = index.settings.grace + index.startup(workload).1;
                let default = index.settings.default_toleration(fault.key());
                (miss.objective() - others.0 / 1000 - 2 * STEP).min(default)
            }
        };
        let helps = BTreeSet::from([miss.exposure.name.clone()]);
        let late = Late { workload, pod, stays, needs, helps };
        let gains = stays.is_none_or(|stays| stays > late.seconds());
        // A pod that never finds a node gains nothing by leaving sooner, unless some other loss ends.
        let ends = stays.is_none() || miss.losses.iter().any(|(_, it)| it.back_after.1.is_some());
        (gains && ends).then_some(late)
    };
    let (mut all, mut places) = (Vec::<Late<'a>>::new(), BTreeMap::new());
    for miss in &misses.all {
        let awaited = miss.hindrances().filter(|(_, it)| it.by == Hindrance::Awaited);
        let awaited: BTreeSet<&str> = awaited.map(|(_, it)| &*it.workload).collect();
        let awaited = awaited.into_iter().filter_map(|title| misses.workload(title));
        for found in [miss.workload].into_iter().chain(awaited).filter_map(|it| late(miss, it)) {
            let place = *places.entry(&found.workload.title).or_insert(all.len());
            match all.get_mut(place) {
                Some(known) => {
                    if found.can_meet() {
                        known.needs = if known.can_meet() {
                            known.needs.min(found.needs)
                        } else {
                            found.needs
                        };
                    }
                    known.helps.extend(found.helps);
                }
                None => all.push(found),
            }
        }
    }
    all
}

/// Those that a policy would reach, if they are enough to be worth one.
fn for_policy<'a, 'b>(situation: &Situation<'_>, late: &'b [Late<'a>]) -> Vec<&'b Late<'a>> {
    let index = situation.misses.index;
    let has_default = |it: &&Late<'_>| {
        let (all, key) = (index.tolerations(it.pod), Fault::Unreachable.key());
        let default = default_toleration(key, index.settings.default_toleration(key));
        first_match(all, Fault::Unreachable.taint()).is_some_and(|at| all[at] == default)
            && index.replaces(it.pod) == Replaces::OnDeletion
            && !index.pod(it.pod).marks.opts_out
    };
    // A cluster has one policy, and a second would take the place of its rules.
    let has_policy = index.cluster.pods.iter().any(|pod| pod.marks.given != ByTaint::both(false));
    let reached: Vec<_> = late.iter().filter(has_default).collect();
    let is_wanted = situation.may_add_policy && !has_policy && reached.len() >= WORTH_A_POLICY;
    if is_wanted { reached } else { Vec::new() }
}

pub(super) fn by_policy(situation: &Situation<'_>) -> Option<Draft> {
    let (index, late) = (situation.misses.index, late(situation));
    let reached = for_policy(situation, &late);
    let mendable = || reached.iter().filter(|it| it.can_meet());
    // A few that are late whatever is done should not shorten everybody's time.
    let is_mostly_mendable = mendable().count() * 4 >= reached.len() * 3;
    let counted = reached.iter().filter(|it| it.can_meet() || !is_mostly_mendable);
    let seconds = counted.map(|it| it.seconds()).min()?;
    let owners: BTreeSet<&str> =
        reached.iter().map(|it| AdmittedPod::of(index.pod(it.pod)).owner).collect();
    let mut rule = json!({"name": "stateless", "owners": owners, "seconds": seconds});
    let mut scope = String::new();
    if let Some(namespace) = &situation.options.sweep.namespace {
        let namespaces: BTreeSet<_> =
            reached.iter().map(|it| &it.workload.name.namespace).collect();
        rule["namespaces"] = json!(namespaces);
        scope = format!(" that {namespace} has or needs");
    }
    let mut policy = json!({"version": 1, "rules": [rule]});
    let default = ByTaint::from_keys(|key| index.settings.default_toleration(key));
    if default != ByTaint::both(300) {
        policy["cluster-default"] =
            json!({"not-ready": default.not_ready, "unreachable": default.unreachable});
    }
    let summary = format!(
        "Evict the stateless pods{scope} after {seconds}s in place of {}s, with one toleration policy.",
        default.unreachable
    );
    Some(Draft {
        promise: (mendable().count(), reached.len()),
        policy: Some(policy),
        chart_values: vec!["--set webhook.enabled=true".to_owned()],
        also: Some(RESTART.to_owned()),
        cost: chart_requests(2, 10, 32),
        ..Draft::new(Kind::Policy, summary, RISK)
    })
}

pub(super) fn by_patches(situation: &Situation<'_>) -> Option<Draft> {
    let (index, late) = (situation.misses.index, late(situation));
    let by_policy: BTreeSet<_> = for_policy(situation, &late).iter().map(|it| it.pod).collect();
    let patch = |it: &Late<'_>| {
        let (object, seconds) = (situation.objects.source_of(it.workload)?, it.seconds());
        let owner =
            index.cluster.owners.get(&(object.kind.as_str().into(), object.name.clone()))?;
        let (list, written) =
            match (situation.template(it.workload), &object.row()?.tolerations[..]) {
                (Some((_, template)), _) => {
                    (template.then("spec.tolerations"), &owner.template.tolerations[..])
                }
                (None, [path]) => (
                    Field::of(path),
                    owner.copied_tolerations.first()?.as_deref().unwrap_or_default(),
                ),
                _ => return None,
            };
        // The edits go by position, so both must show the same list.
        (list.get(&object.json).as_array().map_or(0, Vec::len) == written.len()).then_some(())?;
        let is_longer =
            |fault: &Fault| stays(index, it.pod, *fault).is_none_or(|now| now > seconds);
        let faults: Vec<Fault> = Fault::ALL.into_iter().filter(is_longer).collect();
        let part = part(it.workload, object, &tolerate(list, written, &faults, seconds))?;
        let name = format!("{} (to {})", part.name, Span::secs(seconds));
        Some((Part { name, helps: it.helps.clone(), ..part }, it.can_meet()))
    };
    let is_worth_it = |it: &&Late<'_>| {
        !by_policy.contains(&it.pod)
            && (it.can_meet() || it.stays.is_none_or(|stays| stays - it.seconds() >= WORTH_AN_EDIT))
    };
    let (parts, mends): (Vec<_>, Vec<_>) =
        late.iter().filter(is_worth_it).filter_map(patch).unzip();
    let mends = mends.into_iter().filter(|it| *it).count();
    Draft::new(Kind::Tolerations, "Shorten the tolerations of {}.", RISK).of_parts(parts, mends)
}
