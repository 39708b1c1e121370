//! `explain`: the states of nodes and pods, and what may be asked.

use serde_json::{Value, json};

use super::nodeloss;
use super::world::*;
use crate::build::*;
use crate::run::list;

fn web() -> Value {
    lost("ReplicaSet", "web", json!({}))
}

#[test]
fn a_healthy_cluster_gets_one_line_whatever_its_vendors_conditions() {
    let conditions = ["Ready", "KernelReady", "EtcdIsVoter", "NetworkingReady"]
        .map(|kind| condition(kind, "True", -60));
    let reserved = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoExecute"}]}});
    let answer = World::new(0, 3)
        .patch("Node", "a-1", json!({"status": {"conditions": conditions}}))
        .patch("Node", "a-2", json!({"spec": {"unschedulable": true}}))
        .patch("Node", "a-3", reserved)
        .and(replicas(
            "train",
            &["a-3"],
            json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]}),
        ))
        .explain("");
    assert_eq!((answer.code, &*answer.text), (Some(0), "All 3 nodes are healthy (1 cordoned)."));
}

#[test]
fn a_countdown_has_its_deadline_and_its_tolerations_origin() {
    let answer = World::one_lost(100)
        .and([web(), owner("ReplicaSet", "web", 1, json!({}))])
        .and([
            lost("ReplicaSet", "quick", tolerating(60)),
            owner("ReplicaSet", "quick", 1, tolerating(60)),
        ])
        .and([lost("DaemonSet", "logs", json!({})), lost("", "bare", tolerating(90))])
        .and([lost("ReplicaSet", "ruled", tolerating(80)).with(
            json!({"metadata": {"annotations": {
                "nodeloss.io/tolerations": r#"{"version":1,"rule":"all","unreachable":80}"#,
            }}}),
        )])
        .explain("");
    answer
        .finds(&[])
        .says("Last heartbeat 10:00:00 (1m40s ago)")
        .says("the next is deleted in 10s");
    let expected = [
        ("web-0", "counting-down", Some(350), "cluster-default"),
        ("quick-0", "counting-down", Some(110), "template"),
        ("ruled-0", "counting-down", Some(130), "policy"),
        ("bare-0", "counting-down", Some(140), "pod"),
        ("logs-0", "tolerates-forever", None, "daemonset"),
    ];
    for (pod, state, due, origin) in expected {
        assert_eq!(answer.expect_pod(pod, state, due)["toleration"]["origin"], origin);
    }
    assert_eq!(answer.next("web-0"), "kubectl delete pod/web-0 -n prod --wait=false");
    assert_eq!(answer.next("bare-0"), "kubectl get pod/bare-0 -n prod -o yaml");
}

#[test]
fn a_silent_node_is_overdue_and_then_shows_a_stalled_controller() {
    let silent = |now| World::new(now, 4).heard("a-1", 0).and(replicas("web", &["a-1"], json!({})));
    assert_eq!(silent(19).explain("").code, Some(0));
    let answer = silent(30).explain("");
    assert_eq!(answer.says("marked Unknown at 10:00:50-10:00:55").node("a-1"), "overdue");
    assert_eq!(
        answer.expect_pod("web-0", "waiting-for-taint", None)["evictBetween"],
        json!([at(350), at(356)])
    );

    let answer = silent(7200).and([leader(-900, 20)]).explain("");
    answer.finds(&["controller-stalled"]).says("Its leader, cp-2, last renewed at 10:00:20");
    assert_eq!(answer.node("a-1"), "controller-stalled");
    // A new leader gives every node a new grace period, and a longer one may be given.
    assert_eq!(silent(7200).and([leader(7180, 7199)]).explain("").node("a-1"), "overdue");
    assert_eq!(silent(100).explain("--node-monitor-grace-period=5m").node("a-1"), "overdue");
}

#[test]
fn a_nodes_wrong_clock_is_not_silence() {
    let slow = World::new(0, 3).heard("a-1", -7200);
    let version = |world: World, name, version: &str| {
        world.patch("Lease", name, json!({"metadata": {"resourceVersion": version}}))
    };
    let ordered = |of_slow_node| {
        version(version(version(slow.clone(), "a-1", of_slow_node), "a-2", "50"), "a-3", "52")
    };
    assert_eq!(ordered("51").explain("").node("a-1"), "healthy");
    assert_eq!(ordered("7").explain("").node("a-1"), "controller-stalled");
    let written = json!([{"manager": "kubelet", "time": at(-3), "fieldsV1": {"f:spec": {"f:renewTime": {}}}}]);
    assert_eq!(
        slow.patch("Lease", "a-1", json!({"metadata": {"managedFields": written}}))
            .explain("")
            .code,
        Some(0)
    );
}

#[test]
fn a_queue_has_no_order_upstream_and_has_one_under_nodeloss() {
    let queued = |now| {
        World::new(now, 9)
            .lost("a-1", 0)
            .tainted("a-1", "unreachable", 50)
            .lost("a-2", 2)
            .lost("a-3", 1)
    };
    let answer = queued(55).explain("");
    assert_eq!(answer.says("one of 2 in its zone's queue").node("a-2"), "queued");
    assert_eq!(answer.json["nodes"]["a-2"]["taintBetween"], json!([at(60), at(71)]));
    let answer = queued(55).explain("--rules nodeloss");
    assert_eq!(
        answer.says("number 2 of 2").json["nodes"]["a-2"]["taintBetween"],
        json!([at(70), at(71)])
    );
    assert_eq!(
        queued(900).explain("").says("should have been tainted").node("a-2"),
        "controller-stalled"
    );
}

#[test]
fn a_halted_zone_shows_its_arithmetic_and_its_cure() {
    let down = |nodes, lost| {
        names("a", lost).iter().fold(World::new(900, nodes), |world, name| world.lost(name, 0))
    };
    let answer = down(4, 3).and([web()]).explain("");
    answer
        .finds(&[])
        .says("3 of 4 down, 75%, in a small zone: eviction is halted until one node recovers or is deleted");
    assert_eq!(
        (answer.node("a-1"), &answer.json["zones"]["a"]["state"]),
        ("halted", &json!("halted"))
    );
    answer.expect_pod("web-0", "waiting-for-taint", None);
    down(10, 8).explain("").says("until 3 nodes recover, or 6 are deleted");
    let about_to = World::new(30, 4).heard("a-1", 0).heard("a-2", 0).heard("a-3", 0);
    about_to.explain("").says("Counting the 3 silent nodes, it will be 3 of 4 down");
}

#[test]
fn every_zone_down_is_told_from_leases_that_stop_together() {
    let stateful = lost("StatefulSet", "db", json!({}));
    let one_by_one =
        World::new(900, 3).lost("a-1", 0).lost("a-2", 300).lost("a-3", 600).explain("");
    assert_eq!(one_by_one.finds(&[]).node("a-3"), "all-zones-down");

    let master = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    let together = World::new(100, 3).lost("a-1", 0).lost("a-2", 3).lost("a-3", 8).and([stateful]);
    for (world, state) in [
        (together.clone(), "all-zones-down"),
        (together.up("a-4").patch("Node", "a-4", master), "halted"),
    ] {
        let answer = world.explain("");
        answer.finds(&["leases-stopped-together"]).says("Suspect the path to the API server");
        assert_eq!(answer.node("a-1"), state);
        assert!(answer.steps().iter().all(|step| step["stage"] == "triage"));
    }
}

#[test]
fn a_pod_that_no_timer_moves_is_stuck() {
    let catch_all = json!({"tolerations": [{"operator": "Exists"}]});
    let world = World::one_lost(900)
        .and([lost("ReplicaSet", "ever", catch_all.clone()), lost("StatefulSet", "db", catch_all)]);
    let answer = world.explain("");
    assert_eq!(answer.expect_pod("ever-0", "tolerates-forever", None)["stuck"], true);
    // The fence's taint is tolerated too, so that alone would do nothing.
    assert!(answer.next("db-0").contains("--confirmed-off a-1 && kubectl delete pod/db-0"));

    let world = World::one_lost(900).and([web()]);
    world.explain("--controllers=*,-taint-eviction-controller").finds(&[]).expect_pod(
        "web-0",
        "eviction-disabled",
        None,
    );
    let answer = world.and([leader(-900, 899)]).explain("");
    answer.finds(&["controller-stalled"]).says("Its leader is cp-2").expect_pod(
        "web-0",
        "eviction-overdue",
        Some(350),
    );
}

#[test]
fn nothing_fences_a_kubelet_that_is_still_heard() {
    let complaint = condition("Ready", "False", 0).with(json!({"message": "PLEG is not healthy"}));
    let sick = World::new(100, 4).tainted("a-1", "not-ready", 3).patch(
        "Node",
        "a-1",
        json!({"status": {"conditions": [complaint]}}),
    );
    let answer = sick.and(pods("StatefulSet", "db", &["a-1"], json!({}))).explain("");
    answer
        .says("(PLEG is not healthy). The machine is up")
        .says("The machine is still running. To abandon it, power it off");
    assert_eq!(answer.next("db-0"), "sudo nodeloss triage");
    // With no grace, a plain delete is a force-delete.
    let hasty = lost("ReplicaSet", "hasty", json!({"terminationGracePeriodSeconds": 0}));
    assert_eq!(
        World::one_lost(100).and([hasty]).explain("").pod("hasty-0")["next"]["stage"],
        "fence"
    );
}

#[test]
fn what_is_missing_is_named() {
    let answer = World::one_lost(100).and([web()]).without("Lease").explain("");
    answer
        .says("There are no node Leases")
        .says("There are no Events")
        .says("can be minutes older");
    assert_eq!(answer.json["nodes"]["a-1"]["lastHeartbeat"], Value::Null);
    answer.expect_pod("web-0", "counting-down", Some(350));

    let undated = json!({"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}});
    let answer = World::one_lost(100).patch("Node", "a-1", undated).and([web()]).explain("");
    assert_eq!(
        answer.expect_pod("web-0", "counting-down", None)["evictBetween"],
        json!([at(100), at(400)])
    );

    let odd = event("Node/a-1", "NodeReady", 0, json!({"count": "many"}));
    World::one_lost(100)
        .and([odd])
        .explain("")
        .says("Left out 1 object that could not be read, such as standard input:");
    nodeloss("explain -f -", &list(&[web()])).refuses("events,endpointslices,volumeattachments -A");
}

#[test]
fn subjects_narrow_the_answer_and_its_status() {
    let world = World::one_lost(100)
        .and([web(), lost("StatefulSet", "db", json!({}))])
        .and(replicas("calm", &["a-2"], json!({})));
    let pods = |subject| {
        world.explain(subject).json["pods"].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(pods("sts/db"), ["prod/db-0"]);
    assert_eq!(pods("pod/prod/web-0 rs/calm"), ["prod/web-0"]);
    assert_eq!(pods("node/a-1"), ["prod/db-0", "prod/web-0"]);
    for subject in ["a-2", "pod/calm-0", "replicaset.apps/calm -n prod"] {
        assert_eq!(
            (world.explain(subject).code, &*world.explain(subject).text),
            (Some(0), "a-2 is healthy.")
        );
    }
    let refuses = |subject, why| {
        nodeloss(&format!("explain -f - {subject}"), &list(&world.objects)).refuses(why)
    };
    refuses("sts/bd", "did you mean db");
    refuses("ingress/web", "the kinds are node, pod, svc, deploy");
    refuses("svc/web", "there is no svc \"web\" with any pod");
    refuses("-n prdo", "did you mean prod");
    refuses("--at yesterday", "not a time such as");
}

#[test]
fn five_hundred_lost_nodes_fit_on_a_page() {
    let lost_nodes = names("a", 500);
    let world = lost_nodes.iter().fold(World::new(60, 900), |world, name| world.lost(name, 0));
    let pods = lost_nodes
        .iter()
        .flat_map(|node| pods("StatefulSet", &format!("db-{node}"), &[node], json!({})));
    let answer = world.and(pods.map(|pod| deleted(marked(pod, 50), 55))).explain("");
    answer
        .says("500 nodes are in trouble (500 queued): 500 pods stuck")
        .says("one taint every 1m40s");
    assert!(answer.lines < 100, "{}", answer.lines);
}

#[test]
fn a_hostile_name_stays_one_word_in_a_command() {
    let name = "-x'; touch $(id) `id` \u{1b}[2J";
    let answer =
        World::one_lost(100).and([web().with(json!({"metadata": {"name": name}}))]).explain("");
    assert!(!answer.text.contains('\u{1b}'));
    let script = format!("kubectl() {{ printf '%s\\n' \"$@\"; }}; {}", answer.next(name));
    let folder = tempfile::tempdir().unwrap();
    let words = crate::run::run(
        std::process::Command::new("sh").args(["-c", &script]).current_dir(&folder),
        b"",
    )
    .text();
    assert_eq!(words, format!("delete\npod/{name}\n-n\nprod\n--wait=false\n"));
}

#[test]
fn the_demo_reads_as_it_did() {
    let ran = nodeloss("explain --demo", b"");
    assert_eq!(ran.code, Some(1));
    insta::assert_snapshot!(ran.stdout);
    insta::assert_snapshot!(nodeloss("explain --demo sts/db -o json", b"").stdout);
}
