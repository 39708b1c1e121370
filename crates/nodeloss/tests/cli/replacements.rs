//! A replacement comes from its owner's template, through admission.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::answer;

/// One pod on a-1, whose replacement has b-1 with 2 free CPUs to go to.
fn is_placed(owners: Vec<Value>, pod: Value, arguments: &str) -> bool {
    let cluster =
        [vec![node("a-1"), node("b-1"), pod], replicas("other", &["b-1"], cpu("2")), owners];
    let forecast = answer(&cluster.concat(), &format!("--node a-1 {arguments}"));
    match forecast.0["outcome"]["prod/app"]["ready"].as_array().unwrap().as_slice() {
        [least, most] if least == most => *least == 1,
        other => panic!("it may end with {other:?} Ready"),
    }
}

fn pod(kind: &str, spec: Value, metadata: Value) -> Value {
    pods(kind, "app", &["a-1"], spec).remove(0).with(json!({"metadata": metadata}))
}

fn under_deployment(template: Value) -> Vec<Value> {
    let above = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"}]);
    vec![
        owner("ReplicaSet", "app", 1, template)
            .with(json!({"metadata": {"ownerReferences": above}})),
    ]
}

fn hashed(generation: u32) -> Value {
    json!({"generation": generation, "labels": {"pod-template-hash": "x"}})
}

#[test]
fn a_resize_is_undone_in_both_directions() {
    assert!(is_placed(under_deployment(cpu("1")), pod("ReplicaSet", cpu("3"), hashed(2)), ""));
    assert!(!is_placed(under_deployment(cpu("3")), pod("ReplicaSet", cpu("1"), hashed(2)), ""));
}

#[test]
fn what_admission_gave_the_old_pod_it_gives_the_new_one() {
    let template = || under_deployment(cpu("1"));
    assert!(!is_placed(template(), pod("ReplicaSet", cpu("3"), hashed(1)), ""));

    let autoscaled = hashed(2).with(json!({"annotations": {"vpaUpdates": "container 0: cpu"}}));
    assert!(!is_placed(template(), pod("ReplicaSet", cpu("3"), autoscaled), ""));

    let mut with_sidecar = cpu("100m");
    let proxy = json!({"name": "proxy", "resources": {"requests": {"cpu": "1500m"}}});
    with_sidecar["containers"].as_array_mut().unwrap().push(proxy);
    assert!(!is_placed(template(), pod("ReplicaSet", with_sidecar, hashed(2)), ""));
}

#[test]
fn a_statefulset_uses_its_new_template_unless_a_partition_holds_the_pod_back() {
    let set = |selector: &str, partition: u32| {
        vec![owner("StatefulSet", "app", 1, json!({"nodeSelector": {ZONE: selector}})).with(
            json!({
                "spec": {"updateStrategy": {"rollingUpdate": {"partition": partition}}},
                "status": {"updateRevision": "new"},
            }),
        )]
    };
    let old = |selector: &str| {
        let revision = json!({"labels": {"controller-revision-hash": "old"}});
        pod("StatefulSet", json!({"nodeSelector": {ZONE: selector}}), revision)
    };
    assert!(is_placed(set("b", 0), old("a"), "--failure terminated"));
    assert!(!is_placed(set("b", 1), old("a"), "--failure terminated"));
}

#[test]
fn a_resize_under_way_holds_the_larger_amount() {
    let shrinking = replicas("shrinking", &["b-1"], cpu("100m")).remove(0).with(json!({"status": {
        "conditions": [{"type": "Ready", "status": "True"}, {"type": "PodResizeInProgress", "status": "True"}],
        "containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "1500m"}}}],
    }}));
    assert!(!is_placed(vec![shrinking], pod("ReplicaSet", cpu("1"), json!({})), ""));
}

#[test]
fn a_feature_is_needed_only_where_the_scheduler_checks_for_it() {
    let pod = || pod("ReplicaSet", json!({"hostNetwork": true, "hostUsers": false}), json!({}));
    assert!(is_placed(vec![], pod(), "--kubernetes-version 1.35"));
    assert!(!is_placed(vec![], pod(), "--kubernetes-version 1.36"));
}

#[test]
fn a_pods_claim_status_shows_a_device_backed_resource_without_its_deviceclass() {
    let gpu =
        json!({"containers": [{"name": "app", "resources": {"limits": {"example.com/gpu": 1}}}]});
    let claim = json!({"requestMappings": [{"resourceName": "example.com/gpu"}]});
    let pod = pod("ReplicaSet", gpu, json!({}))
        .with(json!({"status": {"extendedResourceClaimStatus": claim}}));
    answer(&[node("a-1"), node("b-1"), pod], "--node a-1").expect("app", "unknown", "devices");
}
