//! The controller in a sandbox, with the rights that the Helm chart gives it.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use nodeloss_sandbox::{Programs, Recorded, Sandbox, has_condition, signal};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::build::*;
use crate::run::{Ran, command, run};
use crate::sandbox::{self, PODS};

pub const BUILT_INS_OFF: &str =
    "--controllers=*,-node-lifecycle-controller,-taint-eviction-controller";
/// Where a controller is told that it runs.
pub const OWN_NODE: &str = "own-1";
pub const GRACE: f64 = 6.0;
const SETTINGS: [&str; 3] = [
    "--node-monitor-grace-period=6s",
    "--heartbeat-interval=1s",
    "--leader-elect-lease-duration=3s",
];

pub struct Rig {
    pub sandbox: Sandbox,
    kubeconfig: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

/// Dropping it kills it, as `kill -9` does.
pub struct Running {
    child: Child,
    log: NamedTempFile,
}

impl Rig {
    /// Installs the chart in this mode. The chart's own pods are accepted, and never run.
    pub fn start(mode: &str, manager_flags: &[&str]) -> Option<Self> {
        Self::with_values(&format!("controller.mode={mode}"), manager_flags)
    }

    /// `values` are as for `helm --set`.
    pub fn with_values(values: &str, manager_flags: &[&str]) -> Option<Self> {
        let (sandbox, turn) = sandbox::start(manager_flags)?;
        let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/helm/nodeloss");
        for (template, dry_run) in [("rbac", "none"), ("controller", "server")] {
            let mut helm = Command::new(Programs::locate("helm").unwrap());
            helm.env("KUBECONFIG", sandbox.kubeconfig())
                .args(["template", "nodeloss"])
                .arg(&chart)
                .args(["--namespace", "kube-system"]);
            helm.args([
                format!("--set={values}"),
                format!("--show-only=templates/{template}.yaml"),
            ]);
            let file = NamedTempFile::new().unwrap();
            fs::write(&file, run(&mut helm, b"").text()).unwrap();
            sandbox
                .kubectl([
                    "apply",
                    &format!("--dry-run={dry_run}"),
                    "-f",
                    file.path().to_str().unwrap(),
                ])
                .unwrap();
        }
        Some(Self {
            kubeconfig: sandbox.account_kubeconfig("kube-system", "nodeloss").unwrap(),
            sandbox,
            _turn: turn,
        })
    }

    pub fn controller(&self, arguments: &str) -> Running {
        Running::start(&mut self.controller_command(arguments))
    }

    pub fn controller_command(&self, arguments: &str) -> Command {
        let mut controller = command();
        controller
            .env("KUBECONFIG", &self.kubeconfig)
            .env("NODE_NAME", OWN_NODE)
            .arg("controller")
            .args(SETTINGS)
            .args(arguments.split_whitespace());
        controller
    }

    /// As the cluster's administrator.
    pub fn nodeloss(&self, arguments: &str) -> Ran {
        run(
            command()
                .env("KUBECONFIG", self.sandbox.kubeconfig())
                .args(arguments.split_whitespace()),
            b"",
        )
    }

    pub fn kubectl(&self, arguments: &str) -> String {
        String::from_utf8(self.sandbox.kubectl(arguments.split_whitespace()).unwrap()).unwrap()
    }

    /// Bare pods by name, node and seconds of toleration.
    pub fn bind(&self, pods: &[(&str, &str, i64)]) {
        let pod = |&(name, node, seconds): &(&str, &str, i64)| {
            object(
                "v1",
                "Pod",
                name,
                cpu("1m").with(tolerating(seconds)).with(json!({"nodeName": node})),
            )
        };
        self.sandbox.apply(pods.iter().map(pod)).unwrap();
    }

    pub fn run_pods(&self, pods: &[(&str, &str, i64)]) {
        self.bind(pods);
        pods.iter().for_each(|(name, ..)| {
            self.wait_for_pod(name, |pod| has_condition(pod, "Ready", "True"))
        });
    }

    pub fn pod(&self, name: &str) -> Value {
        self.sandbox
            .list(PODS)
            .unwrap()
            .into_iter()
            .find(|pod| pod["metadata"]["name"] == name)
            .unwrap_or_default()
    }

    pub fn node(&self, name: &str) -> Value {
        self.sandbox
            .list("/api/v1/nodes")
            .unwrap()
            .into_iter()
            .find(|node| node["metadata"]["name"] == name)
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_pod(&self, name: &str, holds: impl Fn(&Value) -> bool) {
        eventually(name, || holds(&self.pod(name)));
    }

    #[track_caller]
    pub fn wait_for_taint(&self, node: &str, key: &str) {
        eventually(node, || {
            taints(&self.node(node)).contains(&format!("node.kubernetes.io/{key}"))
        });
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn();
        Self { child: child.unwrap(), log }
    }

    /// Its [`Self::log`] stays empty.
    pub fn logging_to(command: &mut Command, stderr: Stdio) -> Self {
        let child = command.stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        Self { child, log: NamedTempFile::new().unwrap() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for it to end by itself.
    pub fn exit_code(mut self) -> Option<i32> {
        let child = RefCell::new(&mut self.child);
        eventually("its exit", || child.borrow_mut().try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(text, || self.log().contains(text));
    }

    pub fn signal(&self, name: &str) {
        signal(self.child.id(), name).unwrap();
    }

    /// Returns what it printed.
    pub fn stop(mut self) -> String {
        self.signal("TERM");
        let mut printed = String::new();
        self.child.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
        assert!(self.child.wait().unwrap().success());
        printed
    }

    /// From the loopback port that it logged.
    pub fn get(&self, path: &str) -> String {
        self.wait_for_log("address=127.0.0.1:");
        let log = self.log();
        let port = log.split_once("address=127.0.0.1:").unwrap().1.lines().next().unwrap();
        get(port.parse().unwrap(), path)
    }
}

/// The whole answer, or nothing if the port is not open yet.
pub fn get(port: u16, path: &str) -> String {
    let Ok(mut stream) = std::net::TcpStream::connect(("127.0.0.1", port)) else {
        return String::new();
    };
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up on {what}");
        pause(0.1);
    }
}

pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

pub fn is_deleted(pod: &Value) -> bool {
    pod.is_null() || pod["metadata"]["deletionTimestamp"].is_string()
}

/// Each as `key:effect`.
pub fn taints(node: &Value) -> Vec<String> {
    let all = node["spec"]["taints"].as_array().into_iter().flatten();
    all.map(|taint| {
        format!("{}:{}", taint["key"].as_str().unwrap(), taint["effect"].as_str().unwrap())
    })
    .collect()
}

pub fn times(events: &[Recorded], kind: &str, object: &str) -> Vec<f64> {
    events
        .iter()
        .filter(|event| event.kind == kind && event.object == object)
        .map(|event| event.at)
        .collect()
}

/// It happened once, not before `due`, and at most `lateness` after.
#[track_caller]
pub fn assert_on_time(events: &[Recorded], kind: &str, object: &str, due: f64, lateness: f64) {
    // The recorder's own watch may have shown the cause a little late.
    let window = due - 0.3..=due + lateness;
    assert!(
        matches!(times(events, kind, object)[..], [at] if window.contains(&at)),
        "{kind} {object} is not in {window:?}: {events:#?}"
    );
}
