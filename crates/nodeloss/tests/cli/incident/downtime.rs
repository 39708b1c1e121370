//! `postmortem`: how long things were down, from dumps and from several recordings.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::nodeloss;
use super::world::*;
use crate::build::*;
use crate::run::{Answer, list};

fn report(world: &World) -> Answer {
    nodeloss("postmortem -f - -o json", &list(&world.objects)).json()
}

/// The pod of this number, made and bound at `second` on `a-2`, and Ready ten seconds later.
fn started(kind: &str, app: &str, number: usize, second: i64) -> Value {
    let conditions =
        [condition("PodScheduled", "True", second), condition("Ready", "True", second + 10)];
    let metadata =
        json!({"creationTimestamp": at(second), "uid": format!("{app}-{number}-{second}")});
    pods(kind, app, &vec!["a-2"; number + 1], json!({}))
        .remove(number)
        .with(json!({"metadata": metadata, "status": {"conditions": conditions}}))
}

fn evicted(kind: &str, app: &str) -> Value {
    deleted(lost(kind, app, json!({})), 350)
        .with(json!({"metadata": {"uid": app, "creationTimestamp": at(-900)}}))
}

#[test]
fn downtime_counts_from_the_loss_and_only_while_nothing_else_serves() {
    let quorum = json!({"metadata": {"annotations": {"nodeloss.io/min-serving": "2"}}});
    let world = World::one_lost(1002)
        .and([evicted("ReplicaSet", "web"), started("ReplicaSet", "web", 1, 350)])
        .and([
            evicted("ReplicaSet", "api"),
            started("ReplicaSet", "api", 1, 350),
            started("ReplicaSet", "api", 2, -900),
        ])
        .and([
            evicted("ReplicaSet", "vote"),
            started("ReplicaSet", "vote", 1, 350),
            started("ReplicaSet", "vote", 2, -900),
        ])
        .and([owner("ReplicaSet", "vote", 2, json!({})).with(quorum), evicted("StatefulSet", "db")])
        .and(["web", "api"].map(|name| service(name, json!({}))))
        .and([service("db", json!({"publishNotReadyAddresses": true}))]);
    let report = report(&world);
    let lengths = |list, name: &str, fields: &[&str]| -> Value {
        fields
            .iter()
            .map(|field| report.named(list, &format!("prod/{name}"))[field].clone())
            .collect()
    };
    // It failed within a heartbeat of 0, was marked at 50, and was replaced at 360.
    let (out, none, dead) = (json!([349, 361]), json!([0, 0]), json!([39, 52]));
    let service =
        |name| lengths("services", name, &["downFor", "emptyFor", "deadFor", "stillDown"]);
    assert_eq!(service("web"), json!([out, [308, 311], dead, false]));
    assert_eq!(service("api"), json!([none, none, dead, false]));
    assert_eq!(service("db"), json!([[989, 1000], none, [989, 1000], true]));
    let workload = |name| lengths("workloads", name, &["downFor", "degradedFor"]);
    assert_eq!([workload("api"), workload("vote")], [json!([none, out]), json!([out, out])]);
}

#[test]
fn recorded_outages_lie_within_their_ranges() {
    let ask = |dumps: &[&str]| {
        let files: String =
            dumps.iter().map(|dump| format!(" -f tests/traces/{dump}.json.gz")).collect();
        nodeloss(&format!("postmortem -o json{files}"), b"").json()
    };
    let covers = |range: &Value, truth: i64| {
        let [least, most] = [0, 1].map(|end| range[end].as_i64().unwrap());
        assert!((least..=most).contains(&truth) && most - least <= 20, "{range}");
    };
    // The node's return at 150 s overwrote its last heartbeat.
    covers(&ask(&["recovers-in-time/after"]).named("pods", "prod/db-0")["outFor"], 150);

    // A dump from before the loss is no watch, and so rules out nothing that the last one implies.
    assert_eq!(ask(&["taint-swap/before", "taint-swap/after"]), ask(&["taint-swap/after"]));

    let (during, after) = ("out-of-service/during", "out-of-service/after");
    let both = ask(&[during, after]);
    assert_eq!(both.all("pods").iter().filter(|pod| pod["outcome"] == "replaced").count(), 2);
    covers(&both.named("workloads", "prod/slow")["downFor"], 110);
    assert_eq!((both.all("pods").len(), &both), (2, &ask(&[after, during])));
}

#[test]
fn one_dump_may_be_several_files_and_a_later_pod_does_not_end_an_outage() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, objects: &[Value]| {
        fs::write(folder.path().join(name), list(objects)).unwrap();
        format!(" -f {}", folder.path().join(name).display())
    };
    let during = save("nodes-1", &World::one_lost(400).objects)
        + &save("pods-1", &[evicted("StatefulSet", "db")]);
    assert_eq!(
        nodeloss(&format!("postmortem -o json{during}"), b"").json().all("pods")[0]["outcome"],
        "down"
    );

    let born = json!({"metadata": {"creationTimestamp": at(-9000)}});
    let back = World::new(20_002, 4).patch("Node", "a-1", born).ready("a-1", "True", 600);
    let range = |made| {
        let after = save("nodes-2", &back.objects)
            + &save("pods-2", &[started("StatefulSet", "db", 0, made)]);
        let report = nodeloss(&format!("postmortem -o json{during}{after}"), b"").json();
        report.named("workloads", "prod/db")["downFor"].clone()
    };
    assert_eq!((range(605), range(19_000)), (json!([604, 616]), json!([339, 19_011])));
}

#[test]
fn without_events_it_says_so_first_and_uses_what_is_left() {
    let text = nodeloss(
        "postmortem -f tests/cases/production/postmortem-events-expired/cluster.yaml",
        b"",
    )
    .text();
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.starts_with("There are no Events"), "{text}");
    for words in [
        "a-1 failed at an unknown time",
        "shop/cart and shop/web got new pods together at 07:06:00",
    ] {
        assert!(text.contains(words), "{text}");
    }
    let later = World::one_lost(9000).and([event("Node/a-2", "NodeSchedulable", 8000, json!({}))]);
    assert!(
        report(&later).all("notes")[0].as_str().unwrap().starts_with("The Events from the start")
    );
}

/// The demo's recording, as a recorder has it that looked only between these times of day.
fn save_part(whole: &str, file: &Path, from: &str, until: &str) {
    let ends_a_look = |line: &&str, at: &str| line.contains("watched") && line[23..31] >= *at;
    let lines: Vec<&str> = whole.lines().collect();
    let [first, last] = [from, until]
        .map(|at| lines.iter().position(|it| ends_a_look(it, at)).unwrap_or(lines.len() - 1));
    let is_kept = |(number, line): &(usize, &&str)| *number >= first || !line.contains("watched");
    let kept: Vec<&str> =
        lines[..=last].iter().enumerate().filter(is_kept).map(|it| *it.1).collect();
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, kept.join("\n")).unwrap();
}

#[test]
fn recordings_are_merged_and_cut_and_their_gaps_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let (whole, parts) = (folder.path().join("whole.jsonl"), folder.path().join("parts"));
    nodeloss(&format!("watch --demo --record {}", whole.display()), b"").text();
    let ask = |path: &Path, flags: &str| {
        nodeloss(&format!("postmortem -o json {} {flags}", path.display()), b"")
    };
    let (expected, text) = (ask(&whole, "").json(), fs::read_to_string(&whole).unwrap());
    let score = &expected.all("forecasts")[0];
    assert!(score["inside"].as_u64() > Some(10) && score["outside"] == 0, "{score:#}");

    save_part(&text, &parts.join("one/a.jsonl"), "09", "10:03:00");
    save_part(&text, &parts.join("two/b.jsonl"), "10:02:00", "11");
    assert_eq!(ask(&parts, "").json(), expected);
    save_part(&text, &parts.join("two/b.jsonl"), "10:04:00", "11");
    let gapped = ask(&parts, "").json();
    assert_eq!(
        gapped.0["gaps"],
        json!([{"from": at(180), "until": at(240), "cause": "nothing was being recorded"}])
    );
    assert_eq!(gapped.0["services"], expected.0["services"]);

    let early = ask(&whole, &format!("--until {}", at(200))).json();
    let web = early.named("workloads", "prod/web");
    assert_eq!((&web["downFor"], &web["stillDown"]), (&json!([189, 200]), &json!(true)));
    let late = ask(&whole, &format!("--since {}", at(450))).json();
    assert_eq!(Vec::from_iter(late.all("pods").iter().map(|pod| &pod["name"])), ["prod/db-0"]);
    ask(&whole, &format!("--since {}", at(9000))).refuses("nothing between --since and --until");
    ask(&whole, "--since 1h --until 2h").refuses("--since is later than --until");
    ask(&whole, "--since yesterday").refuses("or a duration such as 24h");
    fs::create_dir(folder.path().join("empty")).unwrap();
    ask(&folder.path().join("empty"), "").refuses("has no recordings");
}
