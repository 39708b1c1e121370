//! Patches under `--with`, and the gate on what gets worse.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{Answer, Ran, list};
use crate::sweep::sweep;

fn with(cluster: &[Value], changes: &[Value], arguments: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, list(changes)).unwrap();
    sweep(cluster, &format!("--only node --with {} {arguments}", file.path().display()))
}

fn patch(spec: Value) -> Value {
    object("apps/v1", "Deployment", "web", spec)
}

fn of_pods(spec: Value) -> Value {
    patch(json!({"template": {"spec": spec}}))
}

fn worst(answer: &Answer) -> (&str, &Value) {
    let node = &answer.named("workloads", "prod/web")["node"];
    (node["verdict"].as_str().unwrap(), &node["backAfter"][1])
}

#[test]
fn patches_of_one_object_add_up() {
    let cluster = [zone("a", 3), deployed("web", &["a-1"], json!({}))].concat();
    let patches = [of_pods(tolerating(30)), patch(json!({"replicas": 2}))];
    assert_eq!(worst(&with(&cluster, &patches[..1], "-o json").json()), ("down", &json!(95)));
    assert_eq!(worst(&with(&cluster, &patches, "-o json").json()), ("degraded", &json!(95)));
}

#[test]
fn a_patched_pod_keeps_the_sidecar_that_admission_gave_it() {
    let mut web = deployed("web", &["a-1"], json!({}));
    let sidecar = json!({"name": "proxy", "resources": {"requests": {"cpu": "3"}}});
    web[1]["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    let cluster = [zone("a", 2), web, deployed("other", &["a-2"], cpu("2"))].concat();
    assert_eq!(
        worst(&with(&cluster, &[of_pods(tolerating(30))], "-o json").json()).0,
        "never-recovers"
    );
}

#[test]
fn a_patch_that_cannot_be_played_is_named_and_changes_nothing() {
    let cluster = [zone("a", 3), deployed("web", &["a-1"], json!({}))].concat();
    let stranger = object("apps/v1", "Deployment", "other", json!({"replicas": 2}));
    for (patch, why) in [
        (
            of_pods(tolerating(30).with(json!({"hostNetwork": true}))),
            "only a whole manifest can change hostNetwork",
        ),
        (of_pods(json!({"priorityClassName": "new"})), "no pod shows the priority of new"),
        (stranger, "the input has no such workload"),
    ] {
        let answer = with(&cluster, &[patch], "-o json").json();
        answer.mentions("notes", why);
        assert_eq!(answer.0["changes"], json!([]));
    }
}

#[test]
fn the_gate_fails_only_on_what_gets_worse() {
    let old_fault = pods("StatefulSet", "db", &["a-1"], json!({}));
    let cluster =
        [zone("a", 3), old_fault, deployed("web", &["a-1", "a-2"], tolerating(60))].concat();
    let code = |change: Value| with(&cluster, &[change], "--max-recovery 10m --fail-on worse").code;
    assert_eq!(code(of_pods(tolerating(30))), Some(0));
    assert_eq!(code(owner("Deployment", "new", 2, json!({}))), Some(0));
    assert_eq!(code(of_pods(tolerating(70))), Some(1));
    assert_eq!(code(patch(json!({"replicas": 1}))), Some(1));
    assert_eq!(code(owner("Deployment", "new", 2, tolerating(3600))), Some(1));
    sweep(&cluster, "--fail-on worse").refuses("needs changes to compare with");
}
