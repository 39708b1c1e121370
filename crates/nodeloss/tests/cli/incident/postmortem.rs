//! `postmortem`, and the recordings that it reads.

use std::io::Write;

use serde_json::{Value, json};

use super::nodeloss;
use super::world::*;
use crate::build::*;
use crate::run::list;

/// Made by the first release. It must never be changed.
const FROZEN: &str = include_str!("../../samples/recording-1.jsonl");

fn report(world: &World) -> Value {
    nodeloss("postmortem -f - -o json", &list(&world.objects)).json().0
}

fn disrupted(app: &str, reason: &str, message: &str) -> Value {
    let target = condition("DisruptionTarget", "True", 10)
        .with(json!({"reason": reason, "message": message}));
    deleted(replicas(app, &["a-2"], json!({})).remove(0), 10)
        .with(json!({"status": {"conditions": [target]}}))
}

fn gaps(chain: &Value) -> Vec<&str> {
    chain["steps"].as_array().unwrap().iter().filter_map(|step| step["gap"].as_str()).collect()
}

#[test]
fn it_tells_the_causes_of_a_deletion_apart() {
    let by_kubelet = |reason, message| json!({"source": {"component": "kubelet", "host": "a-3"}, "reason": reason, "message": message});
    let world = World::new(100, 3).and([
        disrupted("tainted", "DeletionByTaintManager", ""),
        disrupted("drained", "EvictionByEvictionAPI", ""),
        disrupted("preempted", "PreemptionByScheduler", ""),
        disrupted("squeezed", "TerminationByKubelet", "The node was low on resource: memory."),
        disrupted(
            "stopped",
            "TerminationByKubelet",
            "Pod was terminated in response to imminent node shutdown.",
        ),
        deleted(replicas("rolled-out", &["a-2"], json!({})).remove(0), 10),
        // Of these only Events are left.
        event(
            "Pod/gone-squeezed",
            "Evicted",
            10,
            by_kubelet("Evicted", "The node was low on resource: memory."),
        ),
        event("Pod/gone-preempted", "Preempted", 10, json!({})),
        event("Pod/gone-early", "Killing", 2, by_kubelet("Killing", "Stopping container app")),
        event("Node/a-3", "NodeNotSchedulable", 8, json!({})),
        event("Node/a-3", "NodeSchedulable", 60, json!({})),
        event("Pod/gone-late", "Killing", 70, by_kubelet("Killing", "Stopping container app")),
        event("Pod/gone-preempted", "Killing", 9, by_kubelet("Killing", "Stopping container app")),
        event("Pod/gone-drained", "Killing", 10, by_kubelet("Killing", "Stopping container app")),
    ]);
    let report = report(&world);
    let causes = report["pods"]
        .as_array()
        .unwrap()
        .iter()
        .map(|pod| (pod["name"].as_str().unwrap().to_owned(), pod["cause"].clone()));
    let expected = json!({
        "prod/tainted-0": "taint-eviction", "prod/drained-0": "drain", "prod/preempted-0": "preemption",
        "prod/squeezed-0": "node-pressure", "prod/stopped-0": "node-shutdown",
        "prod/gone-squeezed": "node-pressure", "prod/gone-preempted": "preemption", "prod/gone-drained": "drain",
    });
    assert_eq!(Value::Object(causes.collect()), expected);
}

#[test]
fn it_totals_the_phases_and_ranks_the_changes() {
    let conditions = [condition("PodScheduled", "True", 950), condition("Ready", "True", 990)];
    let new =
        json!({"metadata": {"creationTimestamp": at(380)}, "status": {"conditions": conditions}});
    let world = World::new(1002, 4).lost("a-1", 0).tainted("a-1", "unreachable", 80).and([
        deleted(lost("ReplicaSet", "web", json!({})), 380),
        replicas("web", &["", "a-2"], json!({})).remove(1).with(new),
    ]);
    let report = report(&world);
    let phases = json!({"detection": 50, "queue": 30, "toleration": 300, "release": 0, "scheduling": 570, "start-up": 40});
    assert_eq!(
        (&report["pods"][0]["phases"], &report["pods"][0]["seconds"]),
        (&phases, &json!(990))
    );
    let savings = report["savings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|saving| json!([saving["change"], saving["podSeconds"]]));
    let expected = json!([
        ["spare-room", 570],
        ["shorter-toleration", 270],
        ["faster-queue", 30],
        ["faster-start-up", 20]
    ]);
    assert_eq!(savings.collect::<Value>(), expected);
    assert_eq!(gaps(&report["pods"][0]), ["9m28s late: no node could take it"]);
    assert!(gaps(&report["nodes"][0])[0].starts_with("30s late"));
}

#[test]
fn a_step_that_never_came_is_a_gap_unless_the_rules_say_so() {
    let stalled = report(&World::new(900, 4).heard("a-1", 0));
    assert_eq!(gaps(&stalled["nodes"][0]), ["it never happened: the controller was stalled"]);
    let halted = report(&World::new(900, 4).lost("a-1", 0).lost("a-2", 0).lost("a-3", 0));
    assert_eq!(gaps(&halted["nodes"][0]), [""; 0]);
    assert_eq!(
        halted["nodes"][0]["steps"][2]["detail"],
        "not tainted: eviction was halted in its zone, with 3 of 4 down"
    );
    let calm = nodeloss("postmortem -f -", &list(&World::new(0, 2).objects)).text();
    assert!(calm.contains("The evidence shows no node loss"), "{calm}");
}

#[test]
fn the_demo_reads_as_it_did() {
    insta::assert_snapshot!(nodeloss("postmortem --demo", b"").text());
}

#[test]
fn markdown_keeps_cluster_text_as_text() {
    let complaint = condition("Ready", "False", 0)
        .with(json!({"message": "a|b <img src=x> [l](http://e) @all\n# h"}));
    let world =
        World::new(100, 2).patch("Node", "a-1", json!({"status": {"conditions": [complaint]}}));
    let text = nodeloss("postmortem -f - -o markdown", &list(&world.objects)).text();
    assert!(text.contains(r"a\|b \<img src=x\> \[l\](http\://e) \@&#8203;all\\n\# h |"), "{text}");
}

#[test]
fn the_first_format_is_still_read_however_it_was_saved() {
    let read = |bytes: &[u8]| nodeloss("postmortem - -o json", bytes).json();
    let clean = read(FROZEN.as_bytes());
    assert_eq!(clean.named("pods", "prod/db-0")["phases"]["release"], 85);
    assert_eq!(clean.all("savings")[0]["change"], "shorter-toleration");

    let windows = format!("\u{feff}{}\r\n", FROZEN.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(FROZEN.as_bytes()).unwrap();
    for saved in [
        windows.into_bytes(),
        utf16,
        gzip.finish().unwrap(),
        [FROZEN.as_bytes(), &[0; 99]].concat(),
    ] {
        assert_eq!(read(&saved), clean);
    }
    assert_eq!(
        nodeloss("postmortem -f tests/samples/recording-1.jsonl -o json", b"").json(),
        clean
    );
}

#[test]
fn a_recording_is_read_up_to_any_crash() {
    let mut random = fastrand::Rng::with_seed(5);
    let header = FROZEN.find('\n').unwrap();
    for _ in 0..25 {
        let cut = &FROZEN[..random.usize(header..FROZEN.len())];
        let report = nodeloss("postmortem - -o json", cut.as_bytes()).json();
        let is_whole = cut.trim_end().rsplit('\n').next().unwrap().parse::<Value>().is_ok();
        assert_eq!(report.0["notes"].to_string().contains("is cut short"), !is_whole);
        for pod in report.all("pods") {
            let phases = pod["phases"].as_object().unwrap().values();
            assert_eq!(phases.map(|phase| phase.as_u64().unwrap()).sum::<u64>(), pod["seconds"]);
        }
    }
}

#[test]
fn a_damaged_or_foreign_recording_is_refused() {
    let refuses = |text: &str, why| nodeloss("postmortem -", text.as_bytes()).refuses(why);
    refuses(&FROZEN.replacen("\"watched\":\"", "\"watched\":\"x", 1), "standard input:4: ");
    refuses(&FROZEN.replacen("recording/1", "recording/2", 1), "needs a newer nodeloss");
    refuses("", "not a recording");
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packer.write_all(&[b'\n'; 1 << 20]).unwrap();
    let bomb =
        [crate::input::gzip(FROZEN.as_bytes()), packer.finish().unwrap().repeat(300)].concat();
    nodeloss("postmortem -", &bomb).refuses("decompresses to over 400 times its size");
    nodeloss("postmortem - -n prdo", FROZEN.as_bytes()).refuses("no pod in the namespace \"prdo\"");
    nodeloss("postmortem nowhere.jsonl", b"").refuses("nowhere.jsonl: ");
}
