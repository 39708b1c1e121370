//! What each kind of owner does about a deleted pod (`pkg/controller/replicaset`, `statefulset`,
//! `job` and `daemon`).

use nodeloss_model::{FailureAction, Job, Span, Time};

use super::{LifeId, Simulation, Task, Wait};
use crate::forecast::fate::{Cause, Exit};
use crate::index::PodId;
use crate::node_state::Kubelet;
use crate::workloads::{ControllerId, Policy, ordinal};

/// The Job controller gathers changes for this long.
const JOB_BATCH: Span = Span::secs(1);
/// It doubles with each failure.
const JOB_BACKOFF: Span = Span::secs(10);
const LONGEST_JOB_BACKOFF: Span = Span::secs(600);

/// A replacement that is evicted in its turn is followed this far past the scenario's end,
const GENERATIONS_SHOWN: usize = 3;
/// and this far in all, after which it skips to its node's next change.
const MOST_GENERATIONS: usize = 500;

#[derive(Debug, Default)]
pub(super) struct JobRun {
    failures: i64,
    counted_failures: i64,
    not_before: Time,
    failed: bool,
}

impl Simulation<'_> {
    pub(super) fn after_deletion(&mut self, id: LifeId) {
        let origin = self.run.lives[id].origin;
        match self.index.policy(origin) {
            Policy::Replicas => self.replace(id),
            Policy::Job(job) if !job.waits_for_failed => self.count_failure(id, job),
            Policy::Unknown(_) if !(self.setup.luck)(origin).unknowns.flip(&mut self.rng) => {
                self.replace(id)
            }
            _ => {}
        }
    }

    pub(super) fn after_removal(&mut self, id: LifeId) {
        match self.index.policy(self.run.lives[id].origin) {
            // It may be leaving because its owner is scaling down.
            _ if self.run.lives[id].generation == 0
                && self.is_surplus(self.run.lives[id].origin) => {}
            Policy::Job(job) if job.waits_for_failed => self.count_failure(id, job),
            policy if policy.waits_until_gone() => self.replace(id),
            _ => {}
        }
    }

    pub(super) fn replace(&mut self, id: LifeId) {
        let (index, life) = (self.index, &self.run.lives[id]);
        let (origin, generation) = (life.origin, life.generation);
        let controller = index.controller(origin);
        let pinned = controller.object.and_then(|owner| owner.pinned_to.as_ref());
        let mut node = pinned.and_then(|name| index.cluster.node_index(name));
        if self.is_locked_out(origin) {
            self.run.lives[id].wait = Some(Wait::Webhook);
            return self.hold(id, Task::Replace(id));
        }
        match &controller.policy {
            Policy::Stateful { ordered: true } if self.waits_for_predecessor(origin) => {
                self.run.lives[id].wait = Some(Wait::Predecessor);
                return self.hold(id, Task::Replace(id));
            }
            Policy::Job(_) => {
                let job = self.jobs.entry(index.controller_id(origin)).or_default();
                if job.failed {
                    return self.run.lives[id].wait = Some(Wait::JobFailed);
                }
                if job.not_before > self.now {
                    let at = job.not_before;
                    self.run.lives[id].wait = Some(Wait::Backoff);
                    return self.plan(at, Task::Replace(id));
                }
            }
            Policy::Daemon => {
                node = index.node_of(origin);
                let state = node.map(|node| self.setup.staging.history(node).state_at(self.now));
                if !state.is_some_and(|state| state.is_working() && !state.out_of_service) {
                    return self.hold(id, Task::Replace(id));
                }
            }
            _ => {}
        }
        let scenario_ends =
            self.setup.staging.course.turning_points.last().copied().max(self.world.until);
        let home = self.run.lives[id]
            .binding
            .as_ref()
            .map(|binding| self.setup.staging.history(binding.node));
        let is_home_again = home.is_some_and(|history| history.state_at(self.now).is_working());
        let points = &self.setup.staging.course.turning_points;
        if generation >= MOST_GENERATIONS && points.last().is_some_and(|last| *last > self.now) {
            return self.hold(id, Task::Replace(id));
        }
        if generation >= MOST_GENERATIONS + 2 * points.len()
            || generation >= GENERATIONS_SHOWN && Some(self.now) > scenario_ends && !is_home_again
        {
            return self.run.endless = true;
        }
        let successor = self.add_life(origin, generation + 1);
        self.run.lives[id].successor = Some(successor);
        match node {
            Some(node) => self.bind(successor, node, true),
            None => self.plan(self.now, Task::Schedule(successor)),
        }
    }

    /// Whether a copy of the pod needs a webhook that cannot get its own pods back.
    fn is_locked_out(&self, pod: PodId) -> bool {
        let (world, index) = (self.world, self.index);
        let answers = |backend: &PodId| {
            let Some((node, tenancy)) =
                index.node_of(*backend).zip(world.ground.tenancy_id(*backend))
            else {
                return false;
            };
            let history = self.setup.staging.history(node);
            let deadline = || world.ground.deadline(tenancy, history);
            match history.state_at(self.now).kubelet {
                Kubelet::Healthy => {
                    world.is_exposed(*backend) && deadline().is_none_or(|at| at > self.now)
                }
                // It stops no container, so a deleted backend still admits its own replacement.
                Kubelet::Sick => true,
                Kubelet::Silent => false,
            }
        };
        let gate = world.gate_for(pod).map(|gate| &world.ground.lifelines.gates[gate]);
        gate.is_some_and(|gate| gate.locks_itself && !gate.backends.iter().any(answers))
    }

    fn is_surplus(&self, pod: PodId) -> bool {
        let controller = self.index.controller(pod);
        let wanted = controller.object.and_then(|owner| {
            Some(owner.first_ordinal..owner.first_ordinal + owner.replicas? as u64)
        });
        let pod = self.index.pod(pod);
        pod.terminating
            && matches!(controller.policy, Policy::Stateful { .. })
            && wanted.zip(ordinal(pod)).is_some_and(|(wanted, ordinal)| !wanted.contains(&ordinal))
    }

    fn waits_for_predecessor(&self, pod: PodId) -> bool {
        let is_up = |other: PodId| match self.latest.get(&other) {
            Some(life) => {
                let presence =
                    self.run.lives[*life].presence.iter().rfind(|(at, _)| *at <= self.now);
                presence.is_some_and(|(_, look)| look.is_endpoint(false))
            }
            None => self.index.pod(other).ready && !self.index.pod(other).terminating,
        };
        let own = ordinal(self.index.pod(pod));
        self.index
            .controller(pod)
            .pods
            .iter()
            .any(|other| ordinal(self.index.pod(*other)) < own && !is_up(*other))
    }

    fn count_failure(&mut self, id: LifeId, job: &Job) {
        let life = &self.run.lives[id];
        if life.exit.cause == Some(Cause::JobFailed) {
            return;
        }
        // The back-off runs from when the pod turned unready, so a long toleration has used it up.
        // The API keeps that time in whole seconds.
        let unready = life
            .presence
            .windows(2)
            .rfind(|pair| pair[0].1.ready && !pair[1].1.ready && pair[1].1.listed);
        let was_unready = self.index.past(self.index.pod(life.origin).ready_changed);
        let was_unready =
            was_unready.filter(|_| life.generation == 0 && !self.index.pod(life.origin).ready);
        let finished =
            unready.map(|pair| pair[1].0).or(was_unready).unwrap_or(self.now).min(self.now);
        let finished = finished - Span::secs(1).scaled(1.0 - life.pace);

        let controller = self.index.controller_id(life.origin);
        let run = self.jobs.entry(controller).or_default();
        run.failures += 1;
        run.counted_failures += i64::from(job.on_disruption != FailureAction::Ignore);
        // Earlier failures count unless a pod has succeeded since, which the dump does not show.
        let doublings = run.failures - 1 + if life.pace < 0.5 { 0 } else { job.failed };
        let backoff = (JOB_BACKOFF * (1 << doublings.clamp(0, 16))).min(LONGEST_JOB_BACKOFF);
        run.not_before = run.not_before.max(finished + backoff);

        let index_is_spent = job.on_disruption == FailureAction::FailIndex
            || job.on_disruption == FailureAction::Count
                && job.retries_per_index.is_some_and(|retries| life.generation as i64 >= retries);
        let synced = self.now + JOB_BATCH.scaled(life.pace);
        if job.on_disruption == FailureAction::FailJob
            || run.counted_failures > job.retries_left.max(0)
        {
            run.failed = true;
            self.plan(synced, Task::JobSync(controller));
        }
        if index_is_spent {
            self.run.lives[id].wait = Some(Wait::JobFailed);
        } else {
            self.plan(synced, Task::Replace(id));
        }
    }

    /// A failed Job deletes the pods that it has left, on healthy nodes too.
    pub(super) fn sync_job(&mut self, job: ControllerId) {
        for id in 0..self.run.lives.len() {
            let (now, life) = (self.now, &mut self.run.lives[id]);
            if self.index.controller_id(life.origin) != job
                || life.exit.deleted.is_some_and(|at| at <= now)
            {
                continue;
            }
            let mut exit =
                Exit { deleted: Some(now), cause: Some(Cause::JobFailed), gone: Some(now) };
            if let Some(binding) = &life.binding {
                let (history, lags) =
                    (self.setup.staging.history(binding.node), self.world.lags(life.origin));
                exit =
                    binding.tenancy.exit_after(self.index.settings, history, exit, lags, life.pace);
                life.presence = binding.tenancy.presence(history, &exit, life.started, life.pace);
            }
            life.wait = Some(Wait::JobFailed);
            self.leave(id, exit);
        }
    }
}
