//! Tolerations and their timers.

use nodeloss_engine::*;
use nodeloss_model::{
    Effect, NOT_READY, Rules, Settings, Taint, Time, Toleration, TolerationOperator, UNREACHABLE,
    Version,
};

const NODE: NodeKey = NodeKey(0);
const POD: PodKey = PodKey(0);

fn toleration(key: &str, seconds: impl Into<Option<i64>>) -> Toleration {
    Toleration::exists(key, Effect::NoExecute, seconds.into())
}

fn taints(keys: &[&str]) -> Vec<DatedTaint> {
    keys.iter()
        .map(|key| DatedTaint {
            taint: Taint::new(key, Effect::NoExecute),
            since: Time::ZERO,
            swapped: None,
        })
        .collect()
}

/// The pod's node is tainted unreachable at 0.
fn tainted(tolerations: &[Toleration]) -> Eviction {
    let mut engine = Eviction::new(Rules::Upstream);
    engine.handle_pod(Time::ZERO, POD, NODE, Time::MIN, tolerations.into());
    engine.handle_taints(Time::ZERO, NODE, taints(&[UNREACHABLE]));
    engine
}

fn deleted_at(mut engine: Eviction) -> Option<i64> {
    let at = engine.poll_timeout().unwrap_or(Time::ZERO);
    engine.handle_timeout(at);
    engine.poll_action().map(|_| at.0 / 1000)
}

#[test]
fn the_first_matching_toleration_counts() {
    let cases = [
        (vec![toleration(UNREACHABLE, 300), toleration(UNREACHABLE, 30)], Some(300)),
        (vec![toleration("", None), toleration(UNREACHABLE, 30)], None),
        (vec![toleration(UNREACHABLE, 30), toleration("", None)], Some(30)),
        (vec![toleration(UNREACHABLE, -5)], Some(0)),
        (vec![toleration(UNREACHABLE, i64::MAX)], None),
        (vec![toleration(NOT_READY, None)], Some(0)),
    ];
    for (tolerations, expected) in cases {
        assert_eq!(deleted_at(tainted(&tolerations)), expected, "{tolerations:?}");
    }
}

#[test]
fn a_running_timer_is_never_moved_and_only_for_ever_cancels_it() {
    for (edited, expected) in [(Some(0), Some(300)), (Some(900), Some(300)), (None, None)] {
        let mut engine = tainted(&[toleration(UNREACHABLE, 300)]);
        engine.handle_pod(
            Time::secs(10),
            POD,
            NODE,
            Time::MIN,
            [toleration(UNREACHABLE, edited)].into(),
        );
        assert_eq!(deleted_at(engine), expected);
    }
}

#[test]
fn a_countdown_starts_again_after_a_healthy_spell_even_beside_a_lasting_taint() {
    let mut engine = tainted(&[toleration(UNREACHABLE, 60), toleration("dedicated", None)]);
    engine.handle_taints(Time::secs(50), NODE, taints(&["dedicated"]));
    assert_eq!(engine.poll_timeout(), None);
    engine.handle_taints(Time::secs(55), NODE, taints(&["dedicated", UNREACHABLE]));
    assert_eq!(deleted_at(engine), Some(115));
}

#[test]
fn a_timer_outlives_its_node_but_not_its_pod() {
    let mut engine = tainted(&[toleration(UNREACHABLE, 60)]);
    engine.handle_node_deleted(Time::ZERO, NODE);
    assert_eq!(engine.poll_timeout(), Some(Time::secs(60)));
    engine.handle_pod_gone(POD);
    assert_eq!(deleted_at(engine), None);
}

#[test]
fn a_toleration_can_suppress_the_default_and_still_not_match() {
    let wrong_value = Toleration {
        operator: TolerationOperator::Equal,
        value: "true".into(),
        ..toleration(UNREACHABLE, 500)
    };
    let wrong_effect = Toleration::exists(UNREACHABLE, Effect::NoSchedule, None);
    for (written, expected) in
        [(wrong_value, 0), (wrong_effect, 300), (toleration(NOT_READY, 60), 300)]
    {
        let mut tolerations = vec![written];
        add_default_tolerations(&mut tolerations, &Settings::defaults(Version::NEWEST));
        assert_eq!(deleted_at(tainted(&tolerations)), Some(expected), "{tolerations:?}");
    }
}

#[test]
fn a_daemon_pod_loses_its_own_seconds_and_stays() {
    let mut tolerations = vec![toleration(UNREACHABLE, 30)];
    add_daemon_tolerations(&mut tolerations, false);
    assert_eq!(deleted_at(tainted(&tolerations)), None);
    assert_eq!(deleted_at(tainted(&[static_pod_toleration()])), None);
}

#[test]
fn under_own_rules_a_deadline_follows_from_the_facts() {
    // Seconds of not-ready and of unreachable, when the pod was bound, when the taints were swapped.
    let cases = [
        ((300, 300), 0, None, 300),
        ((300, 300), 40, None, 340),
        ((300, 300), 0, Some(60), 300),
        ((150, 20), 0, Some(60), 80),
        ((70, 20), 0, Some(60), 70),
        ((100, 130), 0, Some(60), 130),
    ];
    for ((not_ready, unreachable), bound, swapped, expected) in cases {
        let (mut engine, now) = (Eviction::new(Rules::Nodeloss), Time::secs(65));
        let taint =
            DatedTaint { swapped: swapped.map(Time::secs), ..taints(&[UNREACHABLE]).remove(0) };
        engine.handle_taints(now, NODE, vec![taint]);
        engine.handle_pod(
            now,
            POD,
            NODE,
            Time::secs(bound),
            [toleration(UNREACHABLE, 9000)].into(),
        );
        engine.handle_pod(
            now,
            POD,
            NODE,
            Time::secs(bound),
            [toleration(NOT_READY, not_ready), toleration(UNREACHABLE, unreachable)].into(),
        );
        assert_eq!(deleted_at(engine), Some(expected));
    }
}

#[test]
fn only_a_later_twin_of_the_same_key_dates_a_swap() {
    let swap_time = |key, effect, at: Option<i64>| {
        let taints = [(Taint::new(key, effect), at.map(Time::secs))];
        DatedTaint::swap_time(&taints, Fault::Unreachable, Time::secs(10))
    };
    assert_eq!(swap_time(UNREACHABLE, Effect::NoSchedule, Some(11)), Some(Time::secs(11)));
    assert_eq!(swap_time(UNREACHABLE, Effect::NoSchedule, Some(10)), None);
    assert_eq!(swap_time(UNREACHABLE, Effect::NoSchedule, None), None);
    assert_eq!(swap_time(UNREACHABLE, Effect::NoExecute, Some(11)), None);
    assert_eq!(swap_time(NOT_READY, Effect::NoSchedule, Some(11)), None);
}
