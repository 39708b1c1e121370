//! What a controller that has just taken over waits for.

use nodeloss_engine::controller::{Controller, Job, NodeView, Outcome, PodView};
use nodeloss_engine::{NodeConditions, NodeKey, PodKey, WorkloadKey, ZoneKey};
use nodeloss_model::{Effect, Ready, Rules, Settings, Taint, Time, UNREACHABLE, Version};

const NODE: NodeKey = NodeKey(0);
const LONG_AGO: Time = Time::secs(-9000);

fn settings() -> Settings {
    let mut settings = Settings::defaults(Version::NEWEST);
    settings.rules = Rules::Nodeloss;
    settings
}

fn node(ready: Ready, tainted: Option<&str>) -> NodeView {
    NodeView {
        zone: ZoneKey(0),
        excluded: false,
        created: LONG_AGO,
        conditions: NodeConditions { ready: Some(ready), ..NodeConditions::default() },
        status_posted: Some(LONG_AGO),
        ready_changed: Some(LONG_AGO),
        taints: tainted
            .map(|key| (Taint::new(key, Effect::NoExecute), Some(LONG_AGO)))
            .into_iter()
            .collect(),
        missing_labels: Vec::new(),
    }
}

/// It takes over at 0, and finds this node with a pod that tolerates nothing, beside a healthy one.
fn taken_over(settings: &Settings, found: NodeView) -> Controller<'_> {
    let mut controller = Controller::new(settings);
    controller.handle_node(Time::ZERO, NODE, found);
    controller.handle_node(Time::ZERO, NodeKey(1), node(Ready::True, None));
    controller.handle_lease(Time::ZERO, NODE, Some(LONG_AGO));
    let pod = PodView {
        node: NODE,
        workload: WorkloadKey(0),
        tolerations: [].into(),
        created: LONG_AGO,
        scheduled: None,
        ready: false,
        condemned: false,
        terminating: false,
    };
    controller.handle_pod(Time::ZERO, PodKey(0), pod, false);
    controller.take_over(Time::ZERO);
    controller
}

/// The second in which it sets out to delete the pod.
fn condemned_at(controller: &mut Controller<'_>, renews_from: i64) -> Option<i64> {
    (0..90).find(|second| {
        let now = Time::secs(*second);
        controller.handle_contact(now, now);
        controller.handle_lease(now, NodeKey(1), Some(now));
        if *second >= renews_from {
            controller.handle_lease(now, NODE, Some(now));
        }
        controller.handle_timeout(now);
        while let Some(job) = controller.poll_job(now) {
            match &job {
                Job::Condemn { .. } => return true,
                Job::SetTaints { node, taints } => {
                    let view = NodeView {
                        taints: taints.clone(),
                        ..controller.node(*node).unwrap().clone()
                    };
                    controller.handle_node(now, *node, view);
                }
                _ => {}
            }
            controller.handle_outcome(now, &job, Outcome::Done { sent: now });
        }
        false
    })
}

#[test]
fn an_unknown_node_gets_time_to_be_heard_and_more_once_it_is() {
    let settings = settings();
    for tainted in [None, Some(UNREACHABLE)] {
        let condemned = |renews_from| {
            condemned_at(&mut taken_over(&settings, node(Ready::Unknown, tainted)), renews_from)
        };
        assert_eq!([condemned(i64::MAX), condemned(5)], [Some(20), Some(50)], "{tainted:?}");
    }
}

#[test]
fn a_taint_that_comes_with_a_wrong_date_is_dated_anew() {
    let settings = settings();
    let mut controller = taken_over(&settings, node(Ready::True, None));
    controller.handle_node(Time::ZERO, NODE, node(Ready::True, Some("example.com/repair")));
    assert_eq!(condemned_at(&mut controller, 0), Some(0));
    assert_eq!(controller.node(NODE).unwrap().taints[0].1, Some(Time::ZERO));
}
