//! When each pod on a troubled node is deleted.
//!
//! Upstream's timers leave no trace in the API, so a dump may fit several histories: a taint that
//! was swapped, a toleration that was edited. Each is replayed, and those whose deadline has passed
//! without a deletion are ruled out.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use nodeloss_engine::{Fault, Stay, add_default_tolerations, first_match, stay};
use nodeloss_forecast::deletion_lags;
use nodeloss_index::ControllerId;
use nodeloss_model::{NodeId, PodId, Rules, Span, Taint, Time, Toleration};

use super::PodState;
use super::zones::Zones;
use crate::history::{Fact, What};
use crate::rules::{CountdownInput, TaintPeriod, allowed_lag, deadline};
use crate::{History, Observation, Window};

type Versions = Vec<(Time, Arc<[Toleration]>)>;

#[derive(Debug, Clone)]
pub(super) struct Countdown {
    pub state: PodState,
    pub due: Option<Time>,
    pub window: Option<Window>,
    /// The taint that decides, and the tolerations that are held against it.
    pub taint: Option<Taint>,
    pub tolerations: Arc<[Toleration]>,
    /// It runs from a taint that was swapped for the present one.
    pub predates_swap: bool,
    pub edit: Option<Edit>,
    /// When the controller last tried to delete it.
    pub attempted: Option<Time>,
}

/// The running timer ignores an edit of the pod's tolerations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Edit {
    Ignored,
    /// Nothing says whether the edit came before the taint, or what it replaced.
    PerhapsIgnored,
}

/// The deadline that follows from one possible history.
struct Candidate {
    due: Time,
    is_undated: bool,
    taint: Taint,
    tolerations: Arc<[Toleration]>,
    predates_swap: bool,
    edit: Option<Edit>,
}

pub(super) fn countdowns(
    observation: &Observation<'_>,
    history: &History,
    zones: &Zones,
) -> BTreeMap<PodId, Countdown> {
    let (settings, pods_by_node, restarts) =
        (observation.index.settings, history.pods_by_node(), history.restarts());
    let siblings = &RefCell::default();
    let (mut all, mut candidates) = (BTreeMap::new(), BTreeMap::new());
    for (id, node, status) in observation.nodes().filter(|(.., status)| !status.is_healthy()) {
        let seen = history.taint_periods(&node.name);
        let pods = pods_by_node.get(&*node.name).map_or(&[][..], Vec::as_slice);
        let before = history.taint_before_swap(&node.name, pods, settings, &observation.delays);
        let swapped = before.map(|before| [vec![before], seen.clone()].concat());
        let histories: Vec<&[TaintPeriod]> =
            swapped.iter().chain([&seen]).map(Vec::as_slice).collect();
        for &pod in &observation.index.pods_on[id] {
            let case = Case { observation, history, restarts: &restarts, siblings, pod };
            let of_pod = if status.is_tainted { case.candidates(&histories) } else { Vec::new() };
            if of_pod.is_empty() {
                all.insert(pod, case.without_timer(zones, id, &seen));
            } else {
                candidates.insert(pod, of_pod);
            }
        }
    }
    let mut batches: BTreeMap<Time, usize> = BTreeMap::new();
    candidates.values().for_each(|of_pod| *batches.entry(of_pod[0].due).or_default() += 1);
    let batches: Vec<_> = batches.into_iter().collect();
    let lags: BTreeMap<_, _> =
        batches.iter().map(|(at, _)| *at).zip(deletion_lags(settings, &batches)).collect();
    for (pod, of_pod) in candidates {
        let (case, lag) = (
            Case { observation, history, restarts: &restarts, siblings, pod },
            lags[&of_pod[0].due],
        );
        all.insert(pod, case.with_timer(of_pod, lag));
    }
    all
}

/// What the pods of one controller show of the tolerations that they were made with.
struct Siblings {
    unedited: Option<PodId>,
    /// One pod for each list of tolerations.
    distinct: Vec<PodId>,
}

impl Siblings {
    fn of(observation: &Observation<'_>, pods: &[PodId]) -> Self {
        // The index keeps equal lists once.
        let lists = pods.iter().map(|pod| (observation.index.tolerations(*pod).as_ptr(), *pod));
        Self {
            unedited: pods
                .iter()
                .copied()
                .find(|pod| observation.detail(*pod).was_edited == Some(false)),
            distinct: lists.collect::<BTreeMap<_, _>>().into_values().collect(),
        }
    }
}

struct Case<'a> {
    observation: &'a Observation<'a>,
    history: &'a History,
    restarts: &'a [Time],
    siblings: &'a RefCell<BTreeMap<ControllerId, Siblings>>,
    pod: PodId,
}

impl Case<'_> {
    /// The state, where the pod's deadline plays no part in it.
    fn settled(&self) -> Option<PodState> {
        let index = &self.observation.index;
        let status = self.observation.statuses[index.node_of(self.pod)?];
        match () {
            () if index.pod(self.pod).terminating => Some(PodState::Terminating),
            () if !status.is_tainted => Some(PodState::WaitingForTaint),
            () if !index.settings.controllers.taint_eviction() => Some(PodState::EvictionDisabled),
            () => None,
        }
    }

    fn blank(&self, state: PodState, taint: Option<Taint>) -> Countdown {
        let tolerations = self.observation.index.tolerations(self.pod).clone();
        let (due, window, predates_swap, edit, attempted) = Default::default();
        Countdown { state, due, window, taint, tolerations, predates_swap, edit, attempted }
    }

    fn play(&self, taint_periods: &[TaintPeriod], tolerations: &Versions) -> Option<(Time, Taint)> {
        let bound = self.observation.bound(self.pod).unwrap_or(Time::MIN);
        let input = CountdownInput { taint_periods, restarts: self.restarts, bound, tolerations };
        deadline(self.observation.index.settings, input, Time::MAX)
            .map(|(at, deletion)| (at, deletion.taint))
    }

    fn without_timer(&self, zones: &Zones, id: NodeId, taint_periods: &[TaintPeriod]) -> Countdown {
        let index = &self.observation.index;
        let (node, status) = (index.node(id), self.observation.statuses[id]);
        let open = || {
            taint_periods.iter().filter(|period| period.until.is_none()).map(|period| &period.taint)
        };
        let has = open().find(|taint| Fault::from_key(&taint.key).is_some());
        let awaited = node.ready.and_then(Fault::of).unwrap_or(Fault::Unreachable).taint();
        let awaits = has.is_none() && status.is_lost();
        let taint = if awaits { Some(awaited) } else { has.or(open().next()) };
        let after = |from| {
            let taint_period =
                TaintPeriod { taint: awaited.clone(), from, is_undated: false, until: None };
            let tolerations = vec![(Time::MIN, index.tolerations(self.pod).clone())];
            self.play(&[taint_period], &tolerations).map(|(at, _)| at)
        };
        let state = match self.settled() {
            Some(state) => state,
            // Another taint on a lost node changes nothing for a pod that tolerates it.
            None if awaits && after(self.observation.now).is_some() => PodState::WaitingForTaint,
            None => PodState::ToleratesForever,
        };
        let evicts =
            state == PodState::WaitingForTaint && index.settings.controllers.taint_eviction();
        let is_moving = super::nodes::overdue_action(self.observation, zones, id).is_none();
        let turn = zones.turns.get(&id).filter(|_| evicts && is_moving);
        let window = turn
            .and_then(|turn| Some(Window::new(after(turn.window.0.0)?, after(turn.window.1.0)?)));
        Countdown { window, ..self.blank(state, taint.cloned()) }
    }

    /// `candidates` are not empty, and the likeliest is first.
    fn with_timer(&self, mut candidates: Vec<Candidate>, lag: Span) -> Countdown {
        let (observation, index) = (self.observation, &self.observation.index);
        if let Some(state) = self.settled() {
            return self.blank(state, Some(candidates.swap_remove(0).taint));
        }
        let hold = index.node_of(self.pod).and_then(|node| index.hold_on_deletions(node));
        candidates
            .iter_mut()
            .for_each(|candidate| candidate.due = candidate.due.max(hold.unwrap_or(Time::MIN)));
        let has_passed = |due: Time| observation.now > due + lag + allowed_lag(index.settings, 0);
        let timeline = self.history.pods.get(&observation.pod_id(self.pod));
        let last = |what| {
            timeline.into_iter().flat_map(|timeline| timeline.all(what).map(Fact::time)).max()
        };
        let node = index.node_of(self.pod).map(|node| index.node(node));
        let tainted =
            node.into_iter().flat_map(|node| &node.taints).filter_map(|(_, added)| *added).min();
        let attempted = last(What::EvictionAttempted)
            .filter(|at| Some(*at) >= tainted.max(last(What::EvictionCancelled)))
            .filter(|at| self.restarts.iter().all(|restart| restart <= at) && has_passed(*at));
        let is_overdue =
            attempted.is_some() || candidates.iter().all(|candidate| has_passed(candidate.due));
        candidates.retain(|candidate| is_overdue || !has_passed(candidate.due));
        let earliest = |candidate: &Candidate| {
            if candidate.is_undated { candidate.due.min(observation.now) } else { candidate.due }
        };
        let window = Window::new(
            candidates.iter().map(earliest).min().unwrap_or(observation.now),
            candidates.iter().map(|candidate| candidate.due + lag).max().unwrap_or(observation.now),
        );
        let perhaps = candidates
            .iter()
            .find_map(|candidate| candidate.edit)
            .filter(|edit| *edit == Edit::PerhapsIgnored);
        let likeliest = candidates.swap_remove(0);
        // An inferred swap still gives the best guess there is. A taint with no date gives none.
        let is_dated =
            !likeliest.is_undated || likeliest.predates_swap || likeliest.due <= observation.now;
        Countdown {
            state: if is_overdue { PodState::EvictionOverdue } else { PodState::CountingDown },
            due: is_dated.then_some(likeliest.due),
            window: Some(window).filter(|window| !is_overdue && window.0 != window.1),
            taint: Some(likeliest.taint),
            tolerations: likeliest.tolerations,
            predates_swap: likeliest.predates_swap,
            edit: likeliest.edit.or(perhaps),
            attempted,
        }
    }

    fn candidates(&self, histories: &[&[TaintPeriod]]) -> Vec<Candidate> {
        let current = self.observation.index.tolerations(self.pod);
        let unedited = vec![(Time::MIN, current.clone())];
        let mut candidates = Vec::new();
        for (number, taint_periods) in histories.iter().enumerate() {
            let Some(plain) = self.play(taint_periods, &unedited) else { continue };
            let began = taint_periods
                .iter()
                .filter(|period| period.taint == plain.1)
                .map(|period| period.from)
                .max();
            let mut add = |(due, taint): (Time, Taint), tolerations, edit, is_vague: bool| {
                let is_undated = is_vague
                    || taint_periods
                        .iter()
                        .any(|period| period.taint == taint && period.is_undated);
                let predates_swap = number + 1 < histories.len() && taint == taint_periods[0].taint;
                candidates.push(Candidate {
                    due,
                    is_undated,
                    taint,
                    tolerations,
                    predates_swap,
                    edit,
                });
            };
            let Some((versions, edit)) = self.edits(began.unwrap_or(Time::MIN), &plain.1) else {
                add(plain, current.clone(), None, false);
                continue;
            };
            let Some(old) = versions.iter().rev().nth(1).map(|(_, old)| old.clone()) else {
                add(plain, current.clone(), Some(Edit::PerhapsIgnored), edit == Edit::Ignored);
                continue;
            };
            match self.play(taint_periods, &versions).filter(|edited| edited.0 != plain.0) {
                None => add(plain, current.clone(), None, false),
                // An unlimited toleration has no timer, so the edit that limits it starts one.
                Some(edited) if stay(&old, [&edited.1]) == Stay::Forever => {
                    add(edited, current.clone(), None, edit == Edit::PerhapsIgnored);
                }
                Some(edited) => {
                    add(edited, old, Some(edit), false);
                    add(plain, current.clone(), None, false);
                }
            }
        }
        // Where the edit is certain, its deadline is the only one for as long as it can be true.
        if candidates.first().is_some_and(|candidate| {
            candidate.edit == Some(Edit::Ignored) && candidate.due >= self.observation.now
        }) {
            candidates.retain(|candidate| candidate.edit.is_some());
        }
        candidates
    }

    /// The tolerations that it has had, if they may have been edited after the taint `began`. Only
    /// the present ones, if nothing tells the old.
    fn edits(&self, began: Time, taint: &Taint) -> Option<(Versions, Edit)> {
        let (observation, index) = (self.observation, &self.observation.index);
        let (current, detail) = (index.tolerations(self.pod), observation.detail(self.pod));
        if index.settings.rules != Rules::Upstream || index.replaces(self.pod).is_per_node() {
            return None;
        }
        let watched = self.history.pods.get(&observation.pod_id(self.pod));
        if let Some(timeline) = watched.filter(|timeline| timeline.profile.tolerations.len() > 1) {
            return Some((timeline.profile.toleration_history(), Edit::Ignored));
        }
        let (at, edit) = match (detail.tolerations_written, detail.was_edited) {
            (_, Some(false)) => return None,
            _ if self.history.watched_before(began) => return None,
            (Some(at), _) if at < began => return None,
            // Both are dated to the second.
            (Some(at), _) if at == began => (at + Span(1), Edit::PerhapsIgnored),
            (Some(at), _) => (at, Edit::Ignored),
            (None, _) => (observation.now, Edit::PerhapsIgnored),
        };
        let is_proven = detail.tolerations_written.is_some() || detail.was_edited.is_some();
        let Some(original) = self.original(taint, is_proven) else {
            return is_proven.then(|| (vec![(Time::MIN, current.clone())], edit));
        };
        Some((vec![(Time::MIN, original), (at, current.clone())], edit))
    }

    /// The tolerations that it was made with. Admission's defaults are no proof of an edit, since
    /// the cluster's may not be known.
    fn original(&self, taint: &Taint, is_proven: bool) -> Option<Arc<[Toleration]>> {
        let (observation, index) = (self.observation, &self.observation.index);
        let controller = index.controller(self.pod);
        let mut known = self.siblings.borrow_mut();
        let siblings = known
            .entry(index.controller_id(self.pod))
            .or_insert_with(|| Siblings::of(observation, &controller.pods));
        if let Some(sibling) = siblings.unedited.filter(|_| is_proven) {
            return Some(index.tolerations(sibling).clone());
        }
        let mut tolerations = controller.object?.template.tolerations.clone();
        let is_written = first_match(&tolerations, taint).is_some();
        add_default_tolerations(&mut tolerations, index.settings);
        let is_like = |sibling: &PodId| {
            stay(index.tolerations(*sibling), [taint]) == stay(&tolerations, [taint])
        };
        (is_proven || is_written || siblings.distinct.iter().any(is_like))
            .then(|| tolerations.into())
    }
}
