//! `explain`: each situation is found, and is told from its look-alikes.

use serde_json::{Value, json};

use super::world::*;
use crate::build::*;

const FENCE: &str = "nodeloss fence --confirmed-off a-1";

fn web(spec: Value) -> Value {
    lost("ReplicaSet", "web", spec)
}

/// The second pod of `app`, made at 350.
fn successor(app: &str, node: &str, spec: Value) -> Value {
    let fresh = json!({"metadata": {"creationTimestamp": at(350)}, "status": {"phase": "Pending", "conditions": []}});
    replicas(app, &["", node], spec).remove(1).with(fresh)
}

#[test]
fn a_new_leader_starts_the_countdown_again() {
    let world = World::one_lost(300).and([web(json!({}))]);
    let answer = world.clone().and([leader(240, 299)]).explain("");
    answer
        .finds(&["countdown-restarted"])
        .says("new leader, cp-2, at 10:04:00, 3m10s after a-1 failed");
    answer.expect_pod("web-0", "counting-down", Some(540));
    world.clone().and([leader(-900, 299)]).explain("").finds(&[]);
    world.and([leader(240, 299)]).explain("--rules nodeloss").finds(&[]).expect_pod(
        "web-0",
        "counting-down",
        Some(350),
    );
}

#[test]
fn a_running_timer_ignores_an_edit() {
    let edited = |now, seconds, metadata: Value| {
        let pod = web(tolerating(seconds)).with(json!({"metadata": metadata}));
        World::one_lost(now).and([pod, owner("ReplicaSet", "web", 1, json!({}))])
    };
    let by_hand = |second| {
        let fields = json!({"f:spec": {"f:tolerations": {}}});
        json!({"generation": 2, "managedFields": [{"manager": "kubectl-edit", "time": at(second), "fieldsV1": fields}]})
    };
    for seconds in [86_400, 0] {
        let answer = edited(200, seconds, by_hand(100)).explain("");
        answer
            .finds(&["edit-ignored"])
            .says("it is still due at 10:05:50")
            .says("/spec/tolerations/1/tolerationSeconds");
        assert_eq!(
            answer.expect_pod("web-0", "counting-down", Some(350))["evictBetween"],
            Value::Null
        );
    }
    edited(200, 900, by_hand(20)).explain("").finds(&[]).expect_pod(
        "web-0",
        "counting-down",
        Some(950),
    );
    edited(200, 900, json!({"generation": 1})).explain("").finds(&[]).expect_pod(
        "web-0",
        "counting-down",
        Some(950),
    );
    edited(200, 900, by_hand(100)).explain("--rules nodeloss").finds(&[]).expect_pod(
        "web-0",
        "counting-down",
        Some(950),
    );

    assert_eq!(
        edited(200, 900, by_hand(50)).explain("").pod("web-0")["evictBetween"],
        json!([at(350), at(950)])
    );

    // With no date on the edit both deadlines are open, until the first has gone by.
    let answer = edited(200, 900, json!({"generation": 2})).explain("");
    assert_eq!(
        answer.finds(&["edit-ignored"]).pod("web-0")["evictBetween"],
        json!([at(350), at(950)])
    );
    edited(500, 900, json!({"generation": 2})).explain("").finds(&[]).expect_pod(
        "web-0",
        "counting-down",
        Some(950),
    );
}

#[test]
fn a_failed_deletion_is_told_from_a_stalled_controller() {
    let tried = event(
        "Pod/web-0",
        "TaintManagerEviction",
        350,
        json!({"message": "Marking for deletion Pod prod/web-0"}),
    );
    let answer = World::one_lost(900).and([web(json!({})), tried]).explain("");
    answer.finds(&["eviction-failed"]).says("at 10:05:50").expect_pod(
        "web-0",
        "eviction-overdue",
        Some(350),
    );
    assert!(answer.next("web-0").starts_with("kubectl delete pod/web-0"));
}

#[test]
fn a_flapping_node_is_found_even_while_it_is_ready() {
    let failures = |count, first| {
        let repeats = json!({"count": count, "firstTimestamp": at(first), "source": {"component": "kubelet"}});
        let world = World::new(3600, 3).ready("a-1", "True", 3550).and(replicas(
            "web",
            &["a-1"],
            json!({}),
        ));
        world.and([event("Node/a-1", "NodeNotReady", 3400, repeats)]).explain("")
    };
    failures(9, 0)
        .finds(&["flapping"])
        .says("9 times in 1h")
        .says("never evicted")
        .says("kubectl drain node/a-1");
    assert_eq!(failures(2, 3000).code, Some(0));
    assert_eq!(failures(3, -86_400).code, Some(0));
}

#[test]
fn owners_that_wait_for_a_deleted_pod_are_stuck() {
    let stuck = |objects: Vec<Value>| World::one_lost(900).and(objects).explain("");
    let gone = |kind, app| deleted(lost(kind, app, json!({})), 350);
    let answer = stuck(vec![gone("StatefulSet", "db"), gone("ReplicaSet", "web")]);
    answer.finds(&["statefulset-stuck"]);
    assert_eq!((answer.next("db-0"), &answer.pod("web-0")["stuck"]), (FENCE, &json!(false)));

    let job = |spec| vec![gone("Job", "report"), object("batch/v1", "Job", "report", spec)];
    assert_eq!(
        stuck(job(json!({"podReplacementPolicy": "Failed"})))
            .finds(&["job-stuck"])
            .next("report-0"),
        FENCE
    );
    stuck(job(json!({}))).finds(&[]);

    let recreate = |replicas| {
        let above = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop", "controller": true}]}});
        let deployment = owner("Deployment", "shop", 1, json!({}))
            .with(json!({"spec": {"strategy": {"type": "Recreate"}}}));
        stuck(vec![
            gone("ReplicaSet", "old"),
            owner("ReplicaSet", "old", replicas, json!({})).with(above),
            deployment,
        ])
    };
    assert_eq!(
        recreate(0).finds(&["recreate-stuck"]).says("starts no pod").pod("old-0")["stuck"],
        true
    );
    assert_eq!(recreate(1).says("Do not roll out prod/shop").pod("old-0")["stuck"], false);

    let fenced =
        World::one_lost(900).tainted("a-1", "out-of-service", 895).and([gone("StatefulSet", "db")]);
    fenced.explain("").finds(&[]).says("the garbage collector removes it next");
    let returned = World::new(900, 3).tainted("a-1", "out-of-service", 600).explain("");
    returned
        .says("Its kubelet still sends heartbeats, so the machine is on")
        .says("node.kubernetes.io/out-of-service-");
    let fence = json!({"key": "node.kubernetes.io/out-of-service", "value": "nodeloss", "effect": "NoExecute"});
    let returned = World::new(900, 3).patch("Node", "a-1", json!({"spec": {"taints": [fence]}}));
    returned.explain("").says("nodeloss unfence a-1");
}

#[test]
fn a_replacement_waits_for_a_volume() {
    let waiting = |mode| {
        World::one_lost(400).and(volume("data", mode, json!({}))).and([successor(
            "web",
            "a-2",
            claiming("data"),
        )])
    };
    let old = deleted(web(claiming("data")), 350);
    let answer = waiting("ReadWriteOnce").and([old.clone()]).explain("pod/web-1");
    answer
        .finds(&["waiting-for-volume"])
        .says("still held by prod/web-0, which waits for the kubelet on a-1");
    assert_eq!(answer.next("web-0"), FENCE);
    waiting("ReadWriteMany").and([old]).explain("").finds(&[]);

    let spec = json!({"nodeName": "a-1", "source": {"persistentVolumeName": "data"}});
    let attachment = object("storage.k8s.io/v1", "VolumeAttachment", "csi-1", spec)
        .with(json!({"status": {"attached": true}}));
    let forced = waiting("ReadWriteOnce").and([attachment]);
    forced
        .explain("")
        .finds(&["waiting-for-volume"])
        .says("detached by force 6m after")
        .says(FENCE);
    forced.explain("--disable-force-detach-on-timeout").says("the wait has no time limit");

    // Without the claims, only the Event tells.
    let starting = World::one_lost(400)
        .and([deleted(web(json!({})), 350), successor("web", "a-2", json!({}))]);
    for (start, kinds) in [
        ("Multi-Attach error", &["waiting-for-volume"][..]),
        ("Waiting for detach", &["waiting-for-volume"]),
        ("AttachVolume.Attach failed", &[]),
    ] {
        let message = json!({"message": format!("{start} for volume \"data\"")});
        starting
            .clone()
            .and([event("Pod/web-1", "FailedAttachVolume", 360, message)])
            .explain("")
            .finds(kinds);
    }
}

#[test]
fn the_kubelet_is_restarted_by_the_unit_that_runs_it() {
    for (build, role, unit) in [
        ("v1.34.3", "control-plane", "kubelet"),
        ("v1.34.3+k3s1", "worker", "k3s-agent"),
        ("v1.34.3+k3s1", "control-plane", "k3s"),
        ("v1.34.3+rke2r1", "etcd", "rke2-server"),
    ] {
        let labels = json!({format!("node-role.kubernetes.io/{role}"): "true"});
        let node = json!({"metadata": {"labels": labels}, "status": {"nodeInfo": {"kubeletVersion": build}}});
        let answer = World::one_lost(100).patch("Node", "a-1", node).explain("");
        let command = format!("sudo systemctl restart {unit}");
        assert!(answer.steps().iter().any(|step| step["command"] == *command), "{unit}");
    }
}

#[test]
fn a_replacement_waits_for_room_or_is_refused() {
    let world = World::one_lost(400).and([deleted(web(cpu("3")), 350)]);
    let full = replicas("other", &["a-2", "a-3", "a-4"], cpu("2"));
    let answer = world
        .clone()
        .and(full)
        .and([successor("web", "", cpu("3")), successor("unrelated", "", cpu("9"))])
        .explain("");
    answer
        .finds(&["waiting-for-room"])
        .says("prod/web-1 has been Pending for 50s")
        .says("3 nodes short of cpu");

    let refusal =
        event("ReplicaSet/web", "FailedCreate", 380, json!({"message": "failed calling webhook"}));
    world.and([refusal]).explain("").finds(&["replacement-refused"]).says("failed calling webhook");
}

#[test]
fn pods_of_a_deleted_node_are_told_from_a_partial_dump() {
    let world = World::new(100, 2).and(replicas("web", &["a-9"], json!({})));
    assert!(world.explain("").json["notes"].to_string().contains("Not analysed: 1 pod on a-9"));
    world
        .and([event("Node/a-9", "RemovingNode", 80, json!({}))])
        .explain("")
        .finds(&["node-deleted"]);
}

#[test]
fn pods_on_a_dead_node_still_get_traffic() {
    let world = |pod, spec| World::one_lost(200).and([pod, service("web", spec)]);
    let ready = replicas("web", &["a-1"], json!({})).remove(0);
    world(ready.clone(), json!({}))
        .explain("")
        .finds(&["traffic-to-lost-node"])
        .says("Service prod/web still sends traffic to 1 pod");
    world(web(json!({})), json!({})).explain("").finds(&[]);
    world(web(json!({})), json!({"publishNotReadyAddresses": true}))
        .explain("")
        .says("publishNotReadyAddresses keeps");

    // An EndpointSlice has the last word.
    let slice = |ready: bool| {
        object("discovery.k8s.io/v1", "EndpointSlice", "web-x", json!(null)).with(json!({
            "metadata": {"labels": {"kubernetes.io/service-name": "front"}},
            "endpoints": [{"targetRef": {"name": "web-0"}, "conditions": {"ready": ready}}],
        }))
    };
    world(ready.clone(), json!({})).and([slice(true)]).explain("").says("Service prod/front still");
    world(ready, json!({})).and([slice(false)]).explain("").finds(&[]);
}

#[test]
fn pods_stay_unready_on_a_recovered_node() {
    let recovered = |now, pod| World::new(now, 3).ready("a-1", "True", 120).and([pod]).explain("");
    recovered(600, web(json!({}))).finds(&["unready-after-recovery"]).says("restart kubelet");
    let gated = web(json!({"readinessGates": [{"conditionType": "example.com/registered"}]}));
    let crashing =
        web(json!({})).with(json!({"status": {"conditions": [condition("Ready", "False", 50)]}}));
    for (now, pod) in
        [(125, web(json!({}))), (600, gated), (600, crashing), (2000, marked(web(json!({})), 1800))]
    {
        assert_eq!(recovered(now, pod).code, Some(0));
    }
}

#[test]
fn a_cordon_is_a_separate_fact_and_a_budget_blocks_the_drain() {
    let cordon = json!({"spec": {"unschedulable": true}});
    let world = World::one_lost(100).patch("Node", "a-1", cordon.clone()).and([web(json!({}))]);
    world
        .explain("")
        .finds(&["cordoned"])
        .says("NotReady,SchedulingDisabled, which are two separate things");

    let budget = |healthy, spec: Value| {
        let status = json!({"status": {"disruptionsAllowed": 0, "currentHealthy": healthy, "desiredHealthy": 1}});
        object(
            "policy/v1",
            "PodDisruptionBudget",
            "web",
            json!({"selector": selecting("web"), "minAvailable": 1}).with(spec),
        )
        .with(status)
    };
    let with = |budget| world.clone().and([budget]).explain("");
    with(budget(0, json!({})))
        .finds(&["drain-blocked", "cordoned"])
        .says("has 0 healthy and requires 1")
        .says("AlwaysAllow");
    with(budget(1, json!({}))).finds(&["cordoned"]);
    with(budget(0, json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"}))).finds(&["cordoned"]);
    // Either budget alone would let the pod go.
    let second = budget(1, json!({})).with(json!({"metadata": {"name": "web-too"}}));
    let both = world.clone().and([budget(1, json!({})), second]);
    both.explain("").finds(&["drain-blocked", "cordoned"]).says("overlap");

    let sound =
        World::new(100, 2).patch("Node", "a-1", cordon).and(replicas("web", &["a-1"], json!({})));
    sound
        .and([budget(1, json!({}))])
        .explain("")
        .finds(&["drain-blocked"])
        .says("needs another healthy replica");
}
