//! Which pods a controller leaves Ready when nearly every node goes silent.

use std::collections::BTreeMap;

use nodeloss_engine::controller::{Controller, Job, NodeView, Outcome, PodView};
use nodeloss_engine::{NodeConditions, NodeKey, PodKey, WorkloadKey, ZoneKey};
use nodeloss_model::{Effect, Ready, Rules, Settings, Time, Toleration, UNREACHABLE, Version};

const NODES: usize = 8;
const NEVER: i64 = i64::MAX;
/// Each pod's workload and node. Only workload 0 has a pod on the last node.
const PODS: [(u64, usize); 5] = [(0, 0), (0, 7), (1, 0), (1, 5), (2, 1)];

fn settings(rules: Rules, readiness_brake: bool) -> Settings {
    let mut settings = Settings::defaults(Version::NEWEST);
    (settings.rules, settings.readiness_brake) = (rules, readiness_brake);
    settings
}

fn ready_node(now: Time) -> NodeView {
    NodeView {
        zone: ZoneKey(0),
        excluded: false,
        created: Time::ZERO,
        conditions: NodeConditions { ready: Some(Ready::True), ..NodeConditions::default() },
        status_posted: Some(now),
        ready_changed: Some(now),
        taints: Vec::new(),
        missing_labels: Vec::new(),
    }
}

/// Node `n` is silent from second `100 + n` until `returns[n]`. Gives the second in which each pod
/// is marked not Ready.
fn marked(settings: &Settings, returns: [i64; NODES], new_leader: i64) -> Vec<(usize, i64)> {
    let (mut controller, mut marked) = (Controller::new(settings), BTreeMap::new());
    for (pod, (workload, node)) in PODS.into_iter().enumerate() {
        let view = PodView {
            node: NodeKey(node),
            workload: WorkloadKey(workload),
            tolerations: [Toleration::exists(UNREACHABLE, Effect::NoExecute, None)].into(),
            created: Time::ZERO,
            scheduled: None,
            ready: true,
            condemned: false,
            terminating: false,
        };
        controller.handle_pod(Time::ZERO, PodKey(pod), view, false);
    }
    for second in 0..400 {
        let now = Time::secs(second);
        controller.handle_contact(now, now);
        for (node, returns) in returns.into_iter().enumerate() {
            if second == 0 || second == returns {
                controller.handle_node(now, NodeKey(node), ready_node(now));
            }
            if second <= 100 + node as i64 || second >= returns {
                controller.handle_lease(now, NodeKey(node), Some(now));
            }
        }
        if second == 0 || second == new_leader {
            controller.take_over(now);
        }
        controller.handle_timeout(now);
        while let Some(job) = controller.poll_job(now) {
            if let Job::MarkNotReady { pod } = job {
                marked.insert(pod.0, second);
            }
            carry_out(&mut controller, now, &job);
            controller.handle_timeout(now);
        }
    }
    marked.into_iter().collect()
}

fn carry_out(controller: &mut Controller<'_>, now: Time, job: &Job) {
    if let Job::MarkNotReady { pod } = *job {
        let view = PodView { ready: false, ..controller.pod(pod).unwrap().clone() };
        controller.handle_pod(now, pod, view, true);
    } else if let Some(node) = job.node() {
        let mut view = controller.node(node).unwrap().clone();
        match job {
            Job::MarkUnknown { .. } => view.conditions.ready = Some(Ready::Unknown),
            Job::SetTaints { taints, .. } => view.taints.clone_from(taints),
            _ => {}
        }
        controller.handle_node(now, node, view);
    }
    controller.handle_outcome(now, job, Outcome::Done { sent: now });
}

/// The first `count` nodes are lost for good.
fn lost(count: usize) -> [i64; NODES] {
    std::array::from_fn(|node| if node < count { NEVER } else { 0 })
}

#[test]
fn only_in_a_mass_failure_does_a_workload_keep_its_last_ready_pods() {
    let default = settings(Rules::Nodeloss, false);
    assert_eq!(marked(&default, lost(8), NEVER), []);
    assert_eq!(marked(&default, lost(6), NEVER), [(0, 150)]);
    assert_eq!(marked(&default, lost(5), NEVER), [(0, 150), (2, 150), (4, 151)]);
    assert_eq!(marked(&settings(Rules::Nodeloss, true), lost(6), NEVER), []);
    assert_eq!(marked(&settings(Rules::Upstream, false), lost(8), NEVER).len(), PODS.len());
}

#[test]
fn kubelets_have_two_heartbeat_intervals_to_return_after_the_first() {
    let default = settings(Rules::Nodeloss, false);
    assert_eq!(marked(&default, [215, 215, 200, 200, 200, 200, 200, 200], NEVER), []);
    let two_stay_down = [NEVER, NEVER, 200, 200, 200, 200, 200, 200];
    assert_eq!(marked(&default, two_stay_down, NEVER), [(0, 220), (2, 220), (4, 220)]);
    let mut one_returns = lost(8);
    one_returns[5] = 200;
    assert_eq!(marked(&default, one_returns, NEVER), [(2, 220)]);
}

#[test]
fn a_new_leader_waits_until_it_can_tell_a_mass_failure() {
    let default = settings(Rules::Nodeloss, false);
    // It finds two nodes Unknown, and must take the other six for healthy at first.
    assert!(marked(&default, lost(8), 152).iter().all(|(pod, _)| ![1, 3, 4].contains(pod)));
    assert_eq!(marked(&default, lost(8), 200), []);
}
