//! `nodeloss check`.

mod baseline;
mod checklist;
mod cluster;
mod fix;
mod input;
mod kustomize;
mod layouts;
mod live;
mod operators;
mod output;
mod silence;
mod tolerations;
mod workflow;
mod workloads;

use std::path::Path;

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{Ran, command, list, run};

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// `arguments` follow `check`, and are split at spaces.
fn check_in(folder: &Path, arguments: &str, stdin: &[u8]) -> Ran {
    run(command().current_dir(folder).arg("check").args(arguments.split_whitespace()), stdin)
}

/// In a folder without a configuration.
fn check(arguments: &str, stdin: &[u8]) -> Ran {
    check_in(tempfile::tempdir().unwrap().path(), arguments, stdin)
}

fn folder(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

/// A report as JSON.
#[derive(Debug)]
struct Found(Value);

#[track_caller]
fn found(objects: &[Value], arguments: &str) -> Found {
    Found::of(check(&format!("-f - -o json {arguments}"), &list(objects)))
}

impl Found {
    #[track_caller]
    fn of(ran: Ran) -> Self {
        assert!(matches!(ran.code, Some(0 | 1)), "{}", ran.stderr);
        Self(serde_json::from_str(&ran.stdout).unwrap())
    }

    fn all(&self) -> &[Value] {
        self.0["findings"].as_array().unwrap()
    }

    /// Asserts that the rule has exactly these findings, each as `severity object`. The object's
    /// namespace is left out if it is `prod`.
    #[track_caller]
    fn only(&self, rule: &str, expected: &[&str]) -> &Self {
        let brief = |finding: &Value| {
            let object = finding["object"].as_str().unwrap();
            format!(
                "{} {}",
                finding["severity"].as_str().unwrap(),
                object.trim_start_matches("prod/")
            )
        };
        let mut actual: Vec<_> =
            self.all().iter().filter(|finding| finding["rule"] == rule).map(brief).collect();
        let mut expected = expected.to_vec();
        actual.sort();
        expected.sort();
        assert_eq!(actual, expected, "{rule}; notes: {}", self.0["notes"]);
        self
    }

    #[track_caller]
    fn says(&self, rule: &str, object: &str, text: &str) -> &Self {
        let is_it = |finding: &&Value| {
            finding["rule"] == rule
                && finding["object"].as_str().unwrap().trim_start_matches("prod/") == object
        };
        let finding =
            self.all().iter().find(is_it).unwrap_or_else(|| panic!("no {rule} on {object}"));
        assert!(finding.to_string().contains(text), "expected {text:?} in {finding}");
        self
    }

    fn grave(&self) -> Vec<&Value> {
        self.all().iter().filter(|finding| finding["severity"] != "note").collect()
    }
}

fn deployment(app: &str, replicas: usize, spec: Value) -> Value {
    owner("Deployment", app, replicas, spec)
}

fn with_tolerations(kind: &str, app: &str, tolerations: Value) -> Value {
    owner(kind, app, 1, json!({"tolerations": tolerations}))
}

fn timed(key: &str, seconds: impl Into<Value>) -> Value {
    json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds.into()})
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    object.with(json!({"metadata": {"annotations": {key: value}}}))
}

/// As an API server returns it.
fn stored(object: Value) -> Value {
    let metadata =
        json!({"uid": "1", "resourceVersion": "7", "creationTimestamp": "2026-01-05T09:00:00Z"});
    object.with(json!({"metadata": metadata}))
}

fn budget(name: &str, app: &str, spec: Value) -> Value {
    object("policy/v1", "PodDisruptionBudget", name, json!({"selector": selecting(app)}).with(spec))
}

fn probed() -> Value {
    json!({"containers": [{"name": "app", "image": "app", "readinessProbe": {"tcpSocket": {"port": 80}}}]})
}

/// A Deployment that does everything right, with its Service and its budget.
fn sound(app: &str) -> Vec<Value> {
    let spec =
        tolerating(60).with(spread(app, HOST, json!({"nodeTaintsPolicy": "Honor"}))).with(probed());
    vec![
        deployment(app, 3, spec),
        service(app, json!({})),
        budget(app, app, json!({"maxUnavailable": 1})),
    ]
}

#[test]
fn a_sound_deployment_has_no_finding() {
    for nodes in [0, 3, 6] {
        let objects = [sound("web"), zone("a", nodes)].concat();
        let ran = check("-f - -o json --max-recovery 3m --fail-on note", &list(&objects));
        assert_eq!(ran.code, Some(0), "{}", ran.stdout);
        let found = Found::of(ran);
        assert_eq!((found.all(), &found.0["workloads"]), (&[][..], &json!(1)));
    }
}
