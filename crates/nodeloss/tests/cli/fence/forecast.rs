//! `forecast --fence-after`.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{Answer, CERTAIN, POSSIBLE, answer, forecast, list, play};

const FENCING: &str = "--fence-after 30s --startup-time 10s";

fn shop(nodes: Vec<Value>) -> Vec<Value> {
    let agent = json!({"tolerations": [{"operator": "Exists"}]});
    [
        nodes,
        volume("data", "ReadWriteOnce", json!({})),
        pods("StatefulSet", "db", &["a-1"], claiming("data")),
        pods("StatefulSet", "clinger", &["a-1"], agent),
        replicas("web", &["a-1", "b-1"], json!({})),
    ]
    .concat()
}

fn eight_nodes() -> Vec<Value> {
    [zone("a", 4), zone("b", 4)].concat()
}

fn lose(cluster: &[Value], arguments: &str) -> Answer {
    answer(cluster, &format!("{FENCING} {arguments}"))
}

fn fences(answer: &Answer) -> Vec<(&str, i64, i64, bool)> {
    let all = answer.all("events").iter();
    all.filter(|event| event["taint"] == "node.kubernetes.io/out-of-service")
        .map(|event| {
            let [earliest, latest] = ["earliest", "latest"].map(|end| event[end].as_i64().unwrap());
            (event["object"].as_str().unwrap(), earliest, latest, event["certain"] == true)
        })
        .collect()
}

#[test]
fn a_fence_frees_pods_and_volumes_at_once() {
    let cluster = shop(eight_nodes());
    let fenced = lose(&cluster, "--node a-1");
    // Marked Unknown at 40-55, the delay, a poll and the agent.
    assert_eq!(fences(&fenced), [("a-1", 70, 96, CERTAIN)]);
    assert_eq!(fenced.windows("pod-gone", "prod/db-0"), [(70, 96, CERTAIN)]);
    assert_eq!(fenced.expect("db", "down", "node is fenced")["backAfter"], json!([80, 106]));
    assert_eq!(fenced.named("before", "prod/db")["verdict"], "never-recovers");
    fenced.expect("clinger", "never-recovers", "for ever");

    let text = forecast(&format!("-f - --node a-1 {FENCING}"), &list(&cluster)).text();
    assert!(text.contains("a-1 powered off and fenced") && text.contains("BEFORE"), "{text}");
    let unevicted = lose(&cluster, "--node a-1 --controllers=*,-taint-eviction-controller");
    // The fence waits 16 s, and 0.15 s for each pod, for an eviction that does not come.
    assert_eq!(unevicted.windows("pod-gone", "prod/db-0"), [(86, 113, CERTAIN)]);

    // 110 evictions and 8 Events take 338 requests, of which 30 go at once and then 20 a second.
    let crowd = pods("StatefulSet", "crowd", &["a-1"; 110], json!({}));
    let crowded = lose(&[eight_nodes(), crowd].concat(), "--node a-1");
    assert_eq!(crowded.windows("pod-gone", "prod/crowd-0"), [(70, 112, CERTAIN)]);
}

#[test]
fn a_job_that_waits_for_failure_still_waits_for_the_garbage_collector() {
    let job = object("batch/v1", "Job", "report", json!({"podReplacementPolicy": "Failed"}));
    let mut pod = pods("Job", "report", &["a-1"], json!({}));
    pod[0]["metadata"]["ownerReferences"][0]["apiVersion"] = json!("batch/v1");
    let fenced = lose(&[eight_nodes(), pod, vec![job]].concat(), "--node a-1");
    assert_eq!(fenced.windows("pod-gone", "prod/report-0"), [(70, 116, CERTAIN)]);
}

#[test]
fn only_a_node_that_stays_silent_is_fenced_and_then_it_stays_off() {
    let cluster = shop(eight_nodes());
    for spared in ["--for 60s", "--failure not-ready", "--failure terminated"] {
        let answer = lose(&cluster, &format!("--node a-1 {spared}"));
        assert_eq!(fences(&answer), [], "{spared}");
        answer.mentions("notes", "No node is fenced");
    }
    assert_eq!(lose(&cluster, "--node a-1 --for 5m").windows("node-ready", "a-1"), []);
    let text = forecast(&format!("-f - --node a-1 --for 5m {FENCING}"), &list(&cluster)).text();
    assert!(text.contains("a-1 returns, unless fenced by then"), "{text}");
}

#[test]
fn the_controllers_limits_apply() {
    let cluster = shop(eight_nodes());
    let two = lose(&cluster, "--node a-1 b-1");
    assert_eq!(fences(&two), [("a-1", 70, 96, POSSIBLE), ("b-1", 70, 96, POSSIBLE)]);
    two.mentions("notes", "max-fenced is reached");
    two.expect("db", "may-not-recover", "StatefulSet");

    let mut members = eight_nodes();
    for member in [0, 4] {
        members[member]["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = json!("");
    }
    for (cluster, lost, because) in [
        (&cluster, "a-1 a-2 a-3", "evictions in its zone are halted"),
        (&cluster, "a-1 a-2 b-1 b-2", "4 of 8 nodes are down"),
        (&shop(members), "a-1", "(1 of 2 members"),
    ] {
        let answer = lose(cluster, &format!("--node {lost}"));
        assert_eq!(fences(&answer), [], "{lost}");
        answer.mentions("notes", because);
    }

    let steps = "[{at: 0, action: silence, nodes: [a-1, a-2, b-1, b-2]}, {at: 200, action: recover, nodes: [a-2, b-1, b-2]}]";
    let lifted = play(&cluster, &format!("{{settings: {{fence-after: 30s}}, steps: {steps}}}"));
    assert_eq!(fences(&lifted), [("a-1", 200, 211, CERTAIN)]);
}
