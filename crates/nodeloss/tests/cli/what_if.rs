//! What `--with` applies and names, and what BEFORE means.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{Answer, answer, list};
use crate::sweep::swept;

fn with(cluster: &[Value], manifests: &[Value], arguments: &str) -> Answer {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, list(manifests)).unwrap();
    answer(cluster, &format!("--node a-1 --with {} {arguments}", file.path().display()))
}

fn rollout(spec: Value) -> Value {
    object("argoproj.io/v1alpha1", "Rollout", "web", spec)
}

/// As `kubectl get` gives it without Argo's kinds, or the ReplicaSets.
fn cluster() -> Vec<Value> {
    let labels = json!({"metadata": {"labels": {"rollouts-pod-template-hash": "x"}}});
    let pods = replicas("web-x", &["a-1", "a-2"], json!({})).into_iter();
    [zone("a", 4), pods.map(|pod| pod.with(labels.clone())).collect()].concat()
}

#[test]
fn a_rollout_follows_the_deployment_in_its_workload_ref() {
    let reference =
        rollout(json!({"replicas": 2, "workloadRef": {"kind": "Deployment", "name": "base"}}));
    let base = owner("Deployment", "base", 0, tolerating(30));
    let both = with(&cluster(), &[reference.clone(), base.clone()], "");
    both.expect("web", "degraded", "30s toleration");

    let running = [cluster(), vec![reference.clone()]].concat();
    with(&running, &[base], "").expect("web", "degraded", "30s toleration");

    let alone = with(&cluster(), &[reference], "");
    alone.expect("web", "degraded", "300s toleration");
    alone.mentions("notes", "Rollout prod/web (the Deployment in its workloadRef");
}

#[test]
fn each_manifest_that_is_not_applied_is_named() {
    let operator = json!([{"apiVersion": "example.com/v1", "kind": "Cache", "name": "main"}]);
    let manifests = [
        object("v1", "ConfigMap", "settings", json!({})),
        object("batch/v1", "CronJob", "nightly", json!({})),
        object("serving.knative.dev/v1", "Service", "hello", json!({})),
        owner("Deployment", "cache", 1, json!({}))
            .with(json!({"metadata": {"ownerReferences": operator}})),
        service("web", json!({})),
    ];
    let forecast = with(&cluster(), &manifests, "");
    for name in ["ConfigMap settings", "CronJob nightly", "Service hello", "Deployment prod/cache"]
    {
        forecast.mentions("notes", name);
    }
    assert!(!forecast.0["notes"].to_string().contains("Service prod/web"));
}

#[test]
fn before_never_has_the_proposed_fencing() {
    let cluster = [zone("a", 4), pods("StatefulSet", "db", &["a-1"], json!({}))].concat();
    let forecast = with(&cluster, &[service("db", json!({}))], "--fence-after 30s");
    forecast.expect("db", "down", "fenced");
    assert_eq!(forecast.named("before", "prod/db")["verdict"], "never-recovers");

    let sweep = swept(&cluster, "--fence-after 30s");
    assert_eq!(sweep.named("workloads", "prod/db")["node"]["verdict"], "down");
    assert_eq!(sweep.named("before", "prod/db")["node"]["verdict"], "never-recovers");
}
