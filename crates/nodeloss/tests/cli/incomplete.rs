//! Dumps that lack the pods which their owners report.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::answer;
use crate::sweep::{sweep, swept};

fn reporting(kind: &str, app: &str, status: Value) -> Vec<Value> {
    vec![owner(kind, app, 3, json!({})).with(json!({"status": status}))]
}

fn beside_web(more: Vec<Value>) -> Vec<Value> {
    [zone("a", 4), replicas("web", &["a-1", "a-2"], json!({})), more].concat()
}

#[test]
fn a_workload_whose_pods_are_missing_is_named_and_misses_its_objective() {
    let ready = json!({"replicas": 3, "readyReplicas": 3});
    let kinds = [
        ("StatefulSet", ready.clone(), 0),
        ("StatefulSet", ready.clone(), 2),
        ("Deployment", ready, 0),
        ("Job", json!({"active": 3, "ready": 3}), 1),
    ];
    for (kind, status, found) in kinds {
        let found_pods = pods(kind, "db", &["a-3", "a-4"][..found], json!({}));
        let cluster = beside_web([reporting(kind, "db", status), found_pods].concat());
        let text = sweep(&cluster, "--max-recovery 1h");
        assert_eq!(text.code, Some(1), "{kind}");
        assert!(text.stdout.contains("Objective missed: prod/db."), "{}", text.stdout);
        assert_eq!(swept(&cluster, "").named("workloads", "prod/db")["missingPods"], 3 - found);

        let forecast = answer(&cluster, "--node a-1");
        forecast.expect("db", "unknown", "the input lacks");
        forecast.expect("web", "degraded", "toleration");
        forecast.mentions("warnings", "prod/db");
    }
}

#[test]
fn missing_daemon_pods_are_named_and_no_objective_is_called_met() {
    let status = json!({"currentNumberScheduled": 4, "numberReady": 4});
    let text = sweep(&beside_web(reporting("DaemonSet", "agent", status)), "--max-recovery 1h");
    assert!(text.stdout.contains("prod/agent") && !text.stdout.contains("Every objective"));
}

#[test]
fn a_pod_that_was_made_while_the_dump_was_taken_is_not_missing() {
    let scaling = reporting("ReplicaSet", "web", json!({"replicas": 3, "readyReplicas": 2}));
    let idle = reporting("Deployment", "idle", json!({}));
    let text = sweep(&beside_web([scaling, idle].concat()), "--max-recovery 1h").text();
    assert!(text.contains("Every objective is met."), "{text}");
}
