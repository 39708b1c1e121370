//! `watch`: its lines, its recording and its screen. `live` takes it through a real loss.

use nodeloss_incident::explain::{Depth, Explanation, Focus, Kubectl, explain};
use nodeloss_incident::{History, Observation, Present, changes};
use nodeloss_index::{Overrides, configure};
use nodeloss_input::evidence::Evidence;
use nodeloss_input::{Reader, Tapped};
use nodeloss_model::Time;
use nodeloss_render::incident::Screen;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde_json::json;

use super::world::*;
use super::{nodeloss, seconds};
use crate::build::*;
use crate::run::list;

fn time(second: i64) -> Time {
    Time::secs(seconds(&json!(at(second))) as i64)
}

/// The next look at a cluster.
fn look(history: &mut History, world: &World, second: i64) -> Explanation {
    look_after(history, world, second, None)
}

pub fn look_after(
    history: &mut History,
    world: &World,
    second: i64,
    last: Option<&Explanation>,
) -> Explanation {
    let mut evidence = Evidence::default();
    let mut tap = |object: Tapped<'_>| evidence.take(object);
    let mut reader = Reader::tapped(Some(&mut tap));
    reader.read("a test", &list(&world.objects)[..]).unwrap();
    let cluster = reader.finish();
    let configuration = configure(&cluster, &Overrides::default()).unwrap();
    let observation =
        Observation::new(&cluster, &evidence, &configuration, Present::Given(time(second)));
    history.observe(&observation);
    explain(
        &observation,
        history,
        &Focus::default(),
        &Kubectl::new(None, None),
        Depth::Impact { last, is_due: true },
    )
}

fn screen(
    report: &Explanation,
    now: i64,
    stale: Option<&str>,
    (width, height): (u16, u16),
) -> String {
    let (mut terminal, log) =
        (Terminal::new(TestBackend::new(width, height)).unwrap(), changes::states(None, report));
    let screen = Screen {
        explanation: Some(report),
        now: time(now),
        stale,
        log: &log,
        scrolled: 0,
        status: "",
    };
    terminal.draw(|frame| screen.draw(frame)).unwrap();
    terminal.backend().to_string()
}

#[test]
fn the_demo_prints_each_change_and_records_what_a_postmortem_needs() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("incident.jsonl").display().to_string();
    let lines = nodeloss(&format!("watch --demo -n prod --record {file}"), b"").text();
    let expected = [
        "10:00:21 workload/prod/db down, with 0 of 1 pod serving; never back unless someone acts",
        "10:00:21 node/a-1 overdue, last heartbeat 10:00:00",
        "10:00:55 node/a-1 marked Unknown",
        "10:00:55 pod/prod/db-0 counting-down, due at 10:05:55",
        "10:05:55 prod/db statefulset-stuck",
        "10:07:55 pod/prod/db-0 Ready",
        "10:07:55 workload/prod/db back, with 1 pod serving",
    ];
    assert!(
        expected
            .map(|line| lines.find(line).unwrap_or_else(|| panic!("{line} in {lines}")))
            .is_sorted()
    );
    assert!(!lines.contains("kube-system"));
    let pods =
        |source| nodeloss(&format!("postmortem {source} -o json"), b"").json().all("pods").to_vec();
    assert_eq!((pods(&*file).len(), pods(&*file)), (4, pods("--demo")));

    let recorded = std::fs::read(&file).unwrap();
    nodeloss(&format!("watch --demo --record {file}"), b"").refuses("exists");
    assert_eq!(std::fs::read(&file).unwrap(), recorded);
    nodeloss("watch -f cluster.json", b"").refuses("nothing to watch");
    nodeloss("watch", b"").refuses("cannot read the live cluster");
}

#[test]
fn what_a_watch_has_seen_settles_what_a_dump_leaves_open() {
    let pod = |seconds| [lost("ReplicaSet", "web", tolerating(seconds))];
    let sick = |now| World::new(now, 4).ready("a-1", "False", 0).tainted("a-1", "not-ready", 3);
    let swapped =
        World::new(100, 4).lost("a-1", 45).tainted("a-1", "unreachable", 95).and(pod(900));
    let due = |report: &Explanation| report.pods["prod/web-0"].evict_at.map(|at| at.0);
    assert_eq!(due(&look(&mut History::default(), &swapped, 100)), Some(time(995)));

    let mut history = History::default();
    look(&mut history, &sick(90).and(pod(200)), 90);
    look(&mut history, &sick(94).and(pod(900)), 94);
    let report = look(&mut history, &swapped, 100);
    assert_eq!((due(&report), report.findings[0].kind.name()), (Some(time(203)), "edit-ignored"));
}

#[test]
fn the_screen_shows_leases_countdowns_and_replacements_and_stands_still_when_stale() {
    let world = World::one_lost(100).heard("a-2", 70).and([
        lost("ReplicaSet", "web", json!({})),
        deleted(lost("StatefulSet", "db\u{1b}[2J", json!({})), 60),
        replicas("web", &["", ""], json!({})).remove(1),
    ]);
    let report = look(&mut History::default(), &world, 100);
    insta::assert_snapshot!(screen(&report, 101, None, (100, 24)));
    let stale = screen(&report, 160, Some("the API server does not answer"), (100, 24));
    assert!(
        stale.contains("STALE for 1m, as of 10:01:40: the API server does not answer"),
        "{stale}"
    );
    assert!(stale.contains("30s of 50s") && stale.contains("in 4m10s"), "{stale}");
    for size in [(1, 1), (20, 3), (40, 8), (300, 100)] {
        assert!(screen(&report, 101, None, size).lines().count() >= usize::from(size.1));
    }
}
