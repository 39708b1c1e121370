//! Runs the binary.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nodeloss_sandbox::Programs;
use serde_json::{Value, json};

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `None` if it is missing, which in CI is a failure.
pub fn program(name: &'static str) -> Option<PathBuf> {
    if has_no_server() {
        return None;
    }
    let found = Programs::locate(name).ok();
    if found.is_none() {
        skip(&format!("{name} is not installed"));
    }
    found
}

/// `scripts/test --no-server` leaves out each test that needs a server or another program.
pub fn has_no_server() -> bool {
    std::env::var_os("NODELOSS_NO_SERVER").is_some()
}

pub fn skip(because: &str) {
    assert!(std::env::var_os("CI").is_none(), "{because}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // Past the harness, which would hide it.
    let notice = format!("SKIPPED {test}: {because}. .ci/run installs what the tests need.\n");
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
}

/// It can find no cluster unless a test gives it one.
pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodeloss"));
    command.env_clear().env("KUBECONFIG", "/nonexistent/kubeconfig");
    command
}

pub fn run(command: &mut Command, stdin: &[u8]) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // It may refuse its arguments and never read.
    let _ = child.stdin.take().unwrap().write_all(stdin);
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let stdout = text(output.stdout);
    crate::schemas::assert_valid_if_a_report(&stdout);
    Ran { code: output.status.code(), stdout, stderr: text(output.stderr) }
}

/// `arguments` follow `forecast`, and are split at spaces.
pub fn forecast(arguments: &str, stdin: &[u8]) -> Ran {
    run(command().arg("forecast").args(arguments.split_whitespace()), stdin)
}

pub fn list(objects: &[Value]) -> Vec<u8> {
    serde_json::to_vec_pretty(&json!({"apiVersion": "v1", "items": objects, "kind": "List"}))
        .unwrap()
}

impl Ran {
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Answer {
        Answer(serde_json::from_str(&self.text()).unwrap())
    }

    #[track_caller]
    pub fn refuses(self, because: &str) {
        assert_eq!((self.code, &*self.stdout), (Some(2), ""), "{}", self.stderr);
        assert!(self.stderr.contains(because), "expected {because:?} in {:?}", self.stderr);
    }
}

/// A forecast as JSON.
#[derive(Debug, PartialEq)]
pub struct Answer(pub Value);

#[track_caller]
pub fn answer(cluster: &[Value], arguments: &str) -> Answer {
    forecast(&format!("-f - -o json {arguments}"), &list(cluster)).json()
}

#[track_caller]
pub fn play(cluster: &[Value], scenario: &str) -> Answer {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scenario).unwrap();
    answer(cluster, &format!("--scenario {}", file.path().display()))
}

pub const CERTAIN: bool = true;
pub const POSSIBLE: bool = false;

impl Answer {
    pub fn windows(&self, kind: &str, object: &str) -> Vec<(i64, i64, bool)> {
        let events = self
            .all("events")
            .iter()
            .filter(|event| event["kind"] == kind && event["object"] == object);
        let seconds = |value: &Value| value.as_i64().unwrap();
        events
            .map(|event| {
                (seconds(&event["earliest"]), seconds(&event["latest"]), event["certain"] == true)
            })
            .collect()
    }

    pub fn all(&self, field: &str) -> &[Value] {
        self.0[field].as_array().unwrap()
    }

    #[track_caller]
    pub fn named(&self, field: &str, name: &str) -> &Value {
        self.all(field)
            .iter()
            .find(|entry| entry["name"] == name)
            .unwrap_or_else(|| panic!("no {name} in {}", self.0[field]))
    }

    /// Checks a workload in `prod`, and returns it.
    #[track_caller]
    pub fn expect(&self, workload: &str, verdict: &str, why: &str) -> &Value {
        let row = self.named("workloads", &format!("prod/{workload}"));
        assert!(row["verdict"] == verdict && row["why"].as_str().unwrap().contains(why), "{row}");
        row
    }

    #[track_caller]
    pub fn mentions(&self, field: &str, text: &str) {
        assert!(self.0[field].to_string().contains(text), "expected {text:?} in {}", self.0[field]);
    }
}
