//! The order of workloads in every report.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::answer;
use crate::sweep::{sweep, swept};

fn annotated(objects: Vec<Value>, importance: &str) -> Vec<Value> {
    let metadata = json!({"metadata": {"annotations": {"nodeloss.io/importance": importance}}});
    let mark = |it: Value| if it["kind"] == "Deployment" { it.with(metadata.clone()) } else { it };
    objects.into_iter().map(mark).collect()
}

fn shop() -> Vec<Value> {
    let top = json!({"priority": 1000, "priorityClassName": "top"});
    let mut job = owner("Job", "backfill", 1, json!({})).with(json!({"apiVersion": "batch/v1"}));
    job["spec"]["backoffLimit"] = json!(0);
    [
        zone("a", 4),
        vec![job],
        pods("Job", "backfill", &["a-1"], json!({})),
        pods("StatefulSet", "stuck", &["a-1", "a-2", "a-3"], json!({})),
        deployed("reduced", &["a-1", "a-2"], top.clone()),
        deployed("idle", &["a-1"], json!({})),
        deployed("dashboard", &["a-1"], tolerating(Value::Null)),
        deployed("payments", &["a-1"], top),
        ["dashboard", "payments", "stuck", "reduced"].map(|app| service(app, json!({}))).to_vec(),
    ]
    .concat()
}

/// Without the namespace. It is the same in a forecast and in a sweep.
#[track_caller]
fn order(cluster: &[Value]) -> Vec<String> {
    let names = |rows: &[Value]| {
        Vec::from_iter(rows.iter().map(|it| it["name"].as_str().unwrap()[5..].to_owned()))
    };
    let order = names(answer(cluster, "--node a-1").all("workloads"));
    assert_eq!(names(swept(cluster, "--only node").all("workloads")), order);
    order
}

#[test]
fn no_service_comes_before_reduced_service_and_batch_work_comes_last() {
    assert_eq!(order(&shop()), ["payments", "dashboard", "idle", "stuck", "reduced", "backfill"]);
    let text = sweep(&shop(), "").text().replace("\n  ", " ");
    let why = "prod/payments is first because it can be left with no service, and it has the cluster's highest";
    assert!(text.contains(why), "{text}");
}

#[test]
fn what_others_need_comes_before_what_serves_traffic() {
    let mut hook = admitting("hook");
    hook[0]["webhooks"][0]["objectSelector"] = selecting("payments");
    let cluster = [shop(), deployed("hook", &["a-1"], json!({})), hook].concat();
    assert_eq!(order(&cluster)[..2], ["hook", "payments"]);
}

#[test]
fn an_annotation_on_the_workload_or_its_namespace_overrides_the_guess() {
    let marked = |importance| {
        [shop(), annotated(deployed("mine", &["a-1"], json!({})), importance)].concat()
    };
    assert_eq!(order(&marked("critical"))[0], "mine");
    assert_eq!(order(&marked("low")).last().unwrap(), "mine");
    let low = json!({"name": "prod", "annotations": {"nodeloss.io/importance": "low"}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": low});
    assert_eq!(order(&[marked("normal"), vec![namespace]].concat())[0], "mine");
    answer(&marked("vital"), "--node a-1").mentions("notes", "it must be critical, normal or low");
}

#[test]
fn a_long_node_name_is_never_broken() {
    let long = "a-10-42-146-159.eu-west-1.compute.internal.and-a-much-longer-suffix.example.com";
    let cluster = [zone("b", 2), vec![node(long)], deployed("web", &[long], json!({}))].concat();
    let text = sweep(&cluster, "").text();
    assert!(text.matches("a-10-42").count() >= 3, "{text}");
    assert_eq!(text.matches("a-10-42").count(), text.matches(long).count(), "{text}");
    assert!(text.lines().all(|line| line.len() <= 100), "{text}");
}
