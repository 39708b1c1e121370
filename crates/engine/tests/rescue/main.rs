//! Witnesses and a rescuer in a simulated cluster, which checks each write against the truth.

mod faults;
mod invariants;
mod world;

use nodeloss_engine::rescue::{Obstacle, Write};
use nodeloss_model::{Span, Time};

use faults::{Fault, Plan};
use world::World;

const FAILS: Time = Time::secs(12);

/// Nine nodes in three zones, with witnesses on the first three, and these faults for good.
fn play(faults: &[Fault]) -> World {
    World::play(Plan::plain(faults.iter().map(|fault| (FAILS..Time::MAX, *fault)).collect()))
}

fn seeded_runs(seeds: std::ops::Range<u64>) {
    let (mut rescued, mut undone, runs) = (0, 0, seeds.end - seeds.start);
    for seed in seeds {
        let world = World::play(Plan::draw(seed));
        rescued += u64::from(world.has_written(|write| matches!(write, Write::Delete(_))));
        undone += u64::from(world.has_written(|write| matches!(write, Write::Restore(_))));
    }
    // A rescuer that never acts would keep every invariant.
    assert!(rescued > runs / 20 && undone > runs / 50, "{rescued} rescued, {undone} undone");
}

#[test]
fn the_first_5000_seeded_runs_keep_every_invariant() {
    seeded_runs(0..5000);
}

#[test]
fn the_second_5000_seeded_runs_keep_every_invariant() {
    seeded_runs(5000..10_000);
}

#[test]
fn a_dead_node_leaves_its_services_in_15s_and_is_replaced_in_20s() {
    for node in 1..9 {
        let world = play(&[Fault::Dead(node)]);
        let after = |wanted| world.first(node, wanted).unwrap() - world.last_renewal(node);
        assert!(after(|write| matches!(write, Write::Mark(_))) <= Span::secs(15));
        assert!(after(|write| matches!(write, Write::Delete(_))) <= Span::secs(20));
    }
}

#[test]
fn a_new_leader_finishes_what_the_old_one_began() {
    let tainted = play(&[Fault::Dead(4)]).first(4, |write| *write == Write::Taint).unwrap();
    let dies = (tainted + Span(200)..Time::MAX, Fault::Paused(0));
    let world = World::play(Plan::plain(vec![(FAILS..Time::MAX, Fault::Dead(4)), dies]));
    assert!(world.first(4, |write| matches!(write, Write::Delete(_))).is_some());
}

#[test]
fn each_doubt_stops_the_rescue_and_is_named() {
    use Fault::*;
    let cases: [(&[Fault], Obstacle); 9] = [
        (
            &[Dead(4), SlowReports(1, Span::secs(9)), SlowReports(2, Span::secs(9))],
            Obstacle::StaleReports,
        ),
        (&[KubeletDown(4)], Obstacle::Answers),
        (&[KubeletDown(4), Blocked(0, 4), Blocked(1, 4)], Obstacle::Answers),
        (&[Dead(4), AddressReused(4)], Obstacle::Answers),
        (&[Dead(4), Paused(1), Paused(2)], Obstacle::TooFewWitnesses),
        (&[Dead(4), Isolated(1), Isolated(2)], Obstacle::WitnessIsolated),
        (&[Dead(4), StaleWatch(2), Isolated(2), Held(4)], Obstacle::Held),
        (&[Dead(4), SlowApi(Span(2200))], Obstacle::StaleView),
        (&[Dead(4), AllKubeletsDown], Obstacle::MassFailure),
    ];
    for (faults, obstacle) in cases {
        let world = play(faults);
        assert!(!world.has_written(|_| true), "{faults:?}");
        assert!(world.obstacles.contains(&(4, obstacle)), "{faults:?}: {:?}", world.obstacles);
    }
}

#[test]
fn a_node_behind_a_firewall_is_never_rescued() {
    let mut faults = vec![(FAILS..Time::MAX, Fault::Dead(4))];
    faults.extend([0, 1].map(|witness| (Time::MIN..Time::MAX, Fault::Blocked(witness, 4))));
    let world = World::play(Plan::plain(faults));
    assert!(!world.has_written(|_| true) && world.obstacles.contains(&(4, Obstacle::NotReached)));
}

#[test]
fn witnesses_in_the_nodes_own_zone_are_not_enough() {
    let plan = Plan::plain(vec![(FAILS..Time::MAX, Fault::Dead(4))]);
    let world = World::play(Plan { hosts: vec![1, 7], ..plan });
    assert!(!world.has_written(|_| true));
    assert!(world.obstacles.contains(&(4, Obstacle::NoWitnessOutsideZone)));
}

#[test]
fn two_seconds_without_an_answer_are_not_enough() {
    for from in (0..24).map(|step| FAILS + Span(500) * step) {
        let mut faults = vec![(FAILS..Time::secs(30), Fault::KubeletDown(4))];
        faults.extend([0, 1, 2].map(|it| (from..from + Span::secs(2), Fault::Blocked(it, 4))));
        // With this seed, each probe fails at once.
        let world = World::play(Plan { seed: 1, ..Plan::plain(faults) });
        assert!(!world.has_written(|_| true), "{from:?}");
    }
}

#[test]
fn nodes_of_one_zone_take_turns_and_a_workload_keeps_its_last_pods() {
    // The whole of the second zone, which has every pod of the workload `zone-1`.
    let world = play(&[1, 4, 7].map(Fault::Dead));
    let is_deletion = |write: &Write| matches!(write, Write::Delete(_));
    let mut turns = [1, 4, 7].map(|node| world.first(node, is_deletion).unwrap());
    turns.sort();
    assert!(turns.windows(2).all(|pair| pair[1] - pair[0] >= Span::secs(10)), "{turns:?}");
    let last_pods = Vec::from_iter(world.pods.iter().filter(|pod| pod.workload == "zone-1"));
    assert!(last_pods.len() == 3 && last_pods.iter().all(|pod| pod.ready && !pod.terminating));
}
