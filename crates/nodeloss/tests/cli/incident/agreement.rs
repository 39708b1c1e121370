//! `explain` and `forecast` drive the engine in different ways, and must agree on seeded incidents.

use serde_json::json;

use super::seconds;
use super::world::*;
use crate::build::*;
use crate::run::play;

const NOW: i64 = 100;

/// One zone, in which some nodes are tainted, some wait for that, and some are not yet Unknown.
fn incident(random: &mut fastrand::Rng) -> World {
    let nodes = random.usize(4..12);
    // The forecast's present is the newest heartbeat.
    let mut world = World::new(NOW, nodes).heard(&format!("a-{nodes}"), NOW);
    for name in names("a", random.usize(1..nodes)) {
        let pods = replicas(&format!("on-{name}"), &[&name], tolerating(random.i64(40..200)));
        world = match random.u8(..3) {
            0 => world.lost(&name, 20).tainted(&name, "unreachable", random.i64(70..NOW)),
            1 => world.lost(&name, random.i64(40..50)),
            _ => world.heard(&name, random.i64(55..75)),
        }
        .and(pods);
    }
    world
}

#[test]
fn a_deadline_lies_where_the_forecast_puts_it() {
    let (mut compared, mut halted) = (0, 0);
    for seed in 0..30 {
        let world = incident(&mut fastrand::Rng::with_seed(seed));
        let (answer, forecast) = (world.explain(""), play(&world.objects, "steps: []"));
        for (name, pod) in answer.json["pods"].as_object().unwrap() {
            let windows = forecast.windows("pod-evicted", name);
            let between = pod.get("evictBetween").cloned();
            let Some(between) = between.or(pod.get("evictAt").map(|at| json!([at, at]))) else {
                let is_halted = answer.node(pod["node"].as_str().unwrap()) == "halted";
                assert!(
                    !is_halted || windows.is_empty(),
                    "seed {seed}: {name} is due at {windows:?}"
                );
                halted += usize::from(is_halted);
                continue;
            };
            let [first, last] =
                [0, 1].map(|end| (seconds(&between[end]) - seconds(&json!(at(NOW)))) as i64);
            let meets =
                |&(earliest, latest, _): &(i64, i64, bool)| first <= latest && earliest <= last;
            assert!(
                windows.iter().any(meets),
                "seed {seed}: {name} at {first}-{last}, not {windows:?}"
            );
            compared += 1;
        }
    }
    assert!(compared > 50 && halted > 0, "{compared} {halted}");
}
