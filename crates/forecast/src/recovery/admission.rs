//! What refuses a new pod: a webhook with no backend, or a full ResourceQuota.

use nodeloss_index::Stage;
use nodeloss_model::{Replaces, Span, Time};

use super::{Simulation, Task, Wait};

/// An owner's gaps between tries double from the first to the longest
/// (`client-go/util/workqueue/default_rate_limiters.go`). The Job controller has its own longest.
const FIRST_GAP: Span = Span(5);
const LONGEST_GAP: Span = Span::secs(1000);
const LONGEST_JOB_GAP: Span = Span::secs(60);
/// For the tries themselves, and for a backend to reach its Service.
const RETRY_MARGIN: Span = Span::secs(3);
/// Deletions this close together can come in either order, as the garbage collector's do.
const RACE: Span = Span::secs(45);
/// `--resource-quota-sync-period`.
const QUOTA_RECOUNT: Span = Span::secs(300);

/// The first of an owner's pods that the API server refused.
pub(super) struct Refusals {
    pod: usize,
    at: Time,
    /// Had it not waited in any queue.
    earliest: Time,
    /// Others were refused too.
    several: bool,
}

impl Refusals {
    /// The longest that the owner may still wait, if the way is clear now. Nothing tells it so, but
    /// any change to its pods makes it try at once.
    fn longest_gap(&self, now: Time, is_job: bool) -> Span {
        let refused_for = now + RETRY_MARGIN - self.earliest;
        let tries = (refused_for.0 / FIRST_GAP.0 + 1).unsigned_abs().next_power_of_two();
        let on_schedule = self.at + FIRST_GAP * tries as i64 - now;
        match () {
            () if is_job => refused_for.min(LONGEST_JOB_GAP),
            // Each of those extra tries doubles the gap too.
            () if self.several || refused_for > LONGEST_GAP => (refused_for * 2).min(LONGEST_GAP),
            () => on_schedule.min(LONGEST_GAP),
        }
    }
}

impl Simulation<'_> {
    /// Whether the pod's replacement is created now. If not, its owner will try again.
    pub(super) fn admits_replacement(&mut self, pod: usize) -> bool {
        let origin = self.origin(pod);
        let is_full = |&&(quota, _, new): &&(usize, i64, i64)| {
            new > (self.quotas[quota] - self.left_to_others(pod, quota)).max(0)
        };
        let full = origin.quota_use.iter().find(is_full).map(|(quota, ..)| Wait::Quota(*quota));
        if let Some(wait) = self.blocker(pod, Stage::Admission).or(full) {
            let first = Refusals {
                pod,
                at: self.now,
                earliest: self.earliest_refusal(pod),
                several: false,
            };
            let refusals = self.refusals.entry(origin.owner).or_insert(first);
            refusals.several |= refusals.pod != pod;
            self.run.pods[pod].is_backing_off = true;
            self.wait(pod, wait, Task::Replace(pod));
            return false;
        }
        if std::mem::take(&mut self.run.pods[pod].is_backing_off) {
            let is_job = matches!(self.replaces(pod), Replaces::AsJob(_));
            let gap = self.refusals[&origin.owner].longest_gap(self.now, is_job);
            let wait = (gap + RETRY_MARGIN).scaled(self.run.pods[pod].delay_fraction);
            self.plan(self.now + wait, Task::Replace(pod));
            return false;
        }
        origin.quota_use.iter().for_each(|(quota, _, new)| self.quotas[*quota] -= new);
        true
    }

    /// Owners race for a quota, and chance seldom loses every race. So where the trial puts the pod
    /// last, it leaves what the other side is about to ask for.
    fn left_to_others(&self, pod: usize, quota: usize) -> i64 {
        let is_in_focus = self.is_in_focus(self.run.pods[pod].origin);
        if self.trial.at_front != Some(!is_in_focus) {
            return 0;
        }
        let soon = if is_in_focus { self.now + RACE } else { self.now };
        let asks = |other: &&usize| {
            let timeline = &self.run.pods[**other];
            let is_due = match self.replaces(**other) {
                Replaces::Never | Replaces::FromFile => false,
                it if it.waits_until_gone() => timeline.is_gone_by(soon),
                _ => timeline.is_deleted_by(soon),
            };
            self.is_in_focus(timeline.origin) != is_in_focus
                && is_due
                && timeline.successor.is_none()
        };
        let uses = self.latest.iter().filter(asks).flat_map(|other| &self.origin(*other).quota_use);
        uses.filter(|(own, ..)| *own == quota).map(|(.., new)| new).sum()
    }

    /// An earlier first refusal makes the last gap longer, so the pod's waits in queues are left out.
    fn earliest_refusal(&self, pod: usize) -> Time {
        let queued = || {
            let position = self.run.pods[pod].binding?.site.timeline?.position();
            let first = self.given.nodes.scenario.group(position).positions.start;
            let taint = |position: usize| self.nodes.timelines[position].first_taint();
            Some((taint(position)? - taint(first)?).max(Span::ZERO))
        };
        let lag = self.origin(pod).bound.map_or(Span::ZERO, |(_, eviction)| eviction.lags.eviction);
        self.now - queued().unwrap_or_default() - lag
    }

    /// A deleted pod counts until a grace period after its `deletionTimestamp`, which is itself a
    /// grace period away, and then until the next recount (`pkg/quota/v1/evaluator/core/pods.go`).
    pub(super) fn plan_recount(&mut self, pod: usize) {
        let is_counted = !self.origin(pod).quota_use.is_empty();
        if let Some((class, _)) = is_counted.then(|| self.eviction_class(pod)).flatten() {
            let recount = QUOTA_RECOUNT.scaled(self.run.pods[pod].delay_fraction);
            self.plan(self.now + class.pod.grace * 2 + recount, Task::Recount(pod));
        }
    }

    pub(super) fn release_quotas(&mut self, pod: usize, is_gone: bool) {
        let (origin, timeline) = (self.origin(pod), &mut self.run.pods[pod]);
        let was_counted = !std::mem::replace(&mut timeline.is_uncounted, true);
        for &(quota, own, new) in &origin.quota_use {
            let counts_objects = self.given.problem.quotas[quota].counts_objects;
            if counts_objects && is_gone || !counts_objects && was_counted {
                self.quotas[quota] += if timeline.generation == 0 { own } else { new };
            }
        }
        if !origin.quota_use.is_empty() {
            self.plan(self.now, Task::Retry { workload: None });
        }
    }
}
