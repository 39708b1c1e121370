//! `watch`, `exporter`, `explain` and `postmortem` through a real loss, under the exporter's RBAC.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use nodeloss_sandbox::{Programs, Sandbox, has_condition, signal};
use serde_json::{Value, json};

use super::seconds;
use super::world::{World, event, lease, lost};
use crate::build::*;
use crate::rig::{eventually, is_deleted, pause};
use crate::run::{command, run};
use crate::sandbox::{self, PODS};

/// The grace outlasts the API's outage, and leaves a busy machine time to see the node overdue.
const SETTINGS: [&str; 2] = ["--node-monitor-grace-period=18s", "--node-monitor-period=1s"];

/// Dropping it kills it, as `kill -9` does.
struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    fn start(kubeconfig: &Path, log: PathBuf, arguments: &[&str]) -> Self {
        let file = File::create(&log).unwrap();
        let mut command = command();
        command.env("KUBECONFIG", kubeconfig).args(arguments).args(SETTINGS);
        Self { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    fn says(&self, text: &str) {
        eventually(text, || self.log().contains(text));
    }

    #[track_caller]
    fn serves(&self, path: &str, text: &str) {
        self.says("address=127.0.0.1:");
        let log = self.log();
        let port: u16 = log
            .split_once("address=127.0.0.1:")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        eventually(text, || {
            let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
            std::io::read_to_string(stream).unwrap().contains(text)
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

/// `web`, `db`, `edited` and `held` start on `a-1`, and `moved` on `a-2`.
fn open_shop(sandbox: &Sandbox) {
    let ready = |wanted| {
        move |pods: &[Value]| {
            pods.iter().filter(|pod| has_condition(pod, "Ready", "True")).count() == wanted
        }
    };
    sandbox.add_nodes([node("a-1")]).unwrap();
    let secretive = json!({"containers": [{"name": "app", "image": "app", "env": [{"name": "KEY", "value": "not-for-the-recording"}]}]});
    let first = [
        owner("Deployment", "web", 1, tolerating(3).with(secretive)),
        owner("StatefulSet", "db", 1, tolerating(3)),
        owner("StatefulSet", "edited", 1, tolerating(20)),
        owner("StatefulSet", "held", 1, tolerating(20)),
        service("web", json!({})),
    ];
    sandbox.apply(first).unwrap();
    sandbox.wait_until("the shop", PODS, ready(4)).unwrap();
    sandbox.add_nodes(["a-2", "a-3"].map(node)).unwrap();
    sandbox
        .apply([owner("Deployment", "moved", 1, json!({"nodeSelector": {HOST: "a-2"}}))])
        .unwrap();
    sandbox.wait_until("the shop", PODS, ready(5)).unwrap();
}

/// Runs a step as its reader would, with `kubeconfig` in the environment.
fn paste(step: &Value, kubeconfig: &Path, home: &Path) {
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("HOME", home).env("KUBECONFIG", kubeconfig);
    let programs = [Programs::locate("kubectl").unwrap(), env!("CARGO_BIN_EXE_nodeloss").into()];
    let folders = programs.iter().map(|program| program.parent().unwrap());
    shell.env("PATH", std::env::join_paths(folders).unwrap());
    // There is no terminal for a fence to ask at.
    let command =
        step["command"].as_str().unwrap().replace("--confirmed-off", "--confirmed-off -y");
    let ran = run(shell.args(["-c", &command]), b"");
    assert_eq!(ran.code, Some(0), "{step}: {}", ran.stderr);
}

/// The steps that the loss did not call for, from made-up clusters with the same names.
fn paste_other_steps(sandbox: &Sandbox, home: &Path) {
    let status =
        json!({"status": {"disruptionsAllowed": 0, "currentHealthy": 0, "desiredHealthy": 1}});
    let budget = object(
        "policy/v1",
        "PodDisruptionBudget",
        "db",
        json!({"selector": selecting("db"), "minAvailable": 0}),
    );
    sandbox
        .apply([budget.clone(), lease("kube-system", "kube-controller-manager", json!({}))])
        .unwrap();
    let catch_all = json!({"tolerations": [{"operator": "Exists"}]});
    let flaps = event("Node/a-2", "NodeNotReady", 0, json!({"count": 9}));
    let worlds = [
        World::new(60, 2).lost("a-1", 0).lost("a-2", 0),
        World::new(900, 2).heard("a-1", 0),
        World::new(60, 2).and([flaps]).and(replicas("none", &["a-2"], json!({}))),
        World::new(60, 2).tainted("a-1", "out-of-service", 0),
        World::one_lost(60)
            .patch("Node", "a-1", json!({"spec": {"unschedulable": true}}))
            .and([lost("StatefulSet", "db", catch_all), budget.with(status)]),
        World::new(60, 4).lost("a-1", 0).lost("a-2", 0).lost("a-3", 0).and([lost(
            "StatefulSet",
            "db",
            json!({}),
        )]),
    ];
    let mut pasted = BTreeSet::new();
    for answer in worlds.map(|world| world.explain("")) {
        for step in answer.steps() {
            let is_kubectl = step["command"].as_str().unwrap().starts_with("kubectl");
            if is_kubectl && pasted.insert(step["action"].to_string()) {
                paste(step, &sandbox.kubeconfig(), home);
            }
        }
    }
    assert_eq!(pasted.len(), 7, "{pasted:#?}");
}

#[test]
fn a_real_loss_is_watched_exported_explained_and_reviewed() {
    let Some((sandbox, _turn)) = sandbox::start(&SETTINGS) else { return };
    let kubectl = |arguments: &str| sandbox.kubectl(arguments.split(' ')).unwrap();
    open_shop(&sandbox);
    crate::chart::apply(&sandbox, "controller.enabled=false,exporter.enabled=true", "none");
    kubectl("delete deployment nodeloss-exporter -n kube-system");
    let reader = sandbox.account_kubeconfig("kube-system", "nodeloss-exporter").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("incident.jsonl");
    let watch = Running::start(
        &reader,
        folder.path().join("watch"),
        &["watch", "--record", recording.to_str().unwrap()],
    );
    let mut exporter = Running::start(
        &reader,
        folder.path().join("exporter"),
        &["exporter", "--listen", "127.0.0.1:0"],
    );
    let explain = || -> Value {
        let mut explain = command();
        explain
            .args(["explain", "-o", "json", "--kubeconfig"])
            .arg(sandbox.kubeconfig())
            .args(SETTINGS);
        run(&mut explain, b"").stdout.parse().unwrap()
    };
    sandbox.skew_clock("a-1", 2);
    watch.says("cluster healthy, with 3 nodes");
    exporter.serves(
        "/metrics",
        r#"nodeloss_workload_worst_recovery_seconds{workload="prod/db",loss="node"} inf"#,
    );

    std::thread::scope(|scope| {
        scope.spawn(|| sandbox.interrupt_api(Duration::from_secs(9)).unwrap());
        exporter.serves("/readyz", "no current view");
        watch.says("api no current view, so everything shown is stale");
    });
    watch.says("api the view is current again");
    eventually("a node with a wrong clock to be healthy", || {
        explain()["nodes"]["a-1"]["state"] == "healthy"
    });

    sandbox.silence("a-1").unwrap();
    exporter.serves("/metrics", r#"nodeloss_node_state{node="a-1",state="overdue"} 1"#);
    watch.says("pod/prod/edited-0 counting-down");
    exporter.serves("/metrics", r#"nodeloss_next_eviction_seconds{node="a-1"}"#);
    // The API dates the taint and the edit to the second.
    pause(1.5);
    let longer =
        r#"[{"op":"replace","path":"/spec/tolerations/1/tolerationSeconds","value":3600}]"#;
    kubectl(&format!("patch pod edited-0 held-0 -n prod --type json -p {longer}"));
    let answer = explain();
    let edit = answer["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["kind"] == "edit-ignored" && finding["object"] == "prod/held");
    // The command must name its own cluster.
    let elsewhere = Path::new("/nonexistent/kubeconfig");
    paste(&edit.unwrap_or_else(|| panic!("{answer:#}"))["steps"][0], elsewhere, folder.path());

    let pod = |name: &str| {
        sandbox
            .list(PODS)
            .unwrap()
            .into_iter()
            .find(|pod| pod["metadata"]["name"] == name)
            .unwrap_or_default()
    };
    eventually("the old deadline", || is_deleted(&pod("edited-0")));
    let late = seconds(&pod("edited-0")["metadata"]["deletionTimestamp"])
        - 30.0
        - seconds(&answer["pods"]["prod/edited-0"]["evictAt"]);
    assert!((-1.0..10.0).contains(&late), "{late}");
    exporter.serves("/metrics", r#"nodeloss_stuck_pods{workload="prod/db",state="terminating"} 1"#);
    exporter.serves("/metrics", r#"nodeloss_workload_replicas_ready{workload="prod/web"} 1"#);
    let answer = explain();
    assert_eq!(answer["pods"]["prod/held-0"]["state"], "tolerates-forever");
    paste(&answer["pods"]["prod/db-0"]["next"], elsewhere, folder.path());
    kubectl("drain a-2 --pod-selector app=moved");
    exporter.serves("/metrics", r#"nodeloss_workload_replicas_ready{workload="prod/db"} 1"#);
    watch.says("pod/prod/db-0 Ready");

    signal(exporter.child.id(), "TERM").unwrap();
    assert!(exporter.child.wait().unwrap().success());
    drop(watch);
    assert!(!fs::read_to_string(&recording).unwrap().contains("not-for-the-recording"));
    let review = run(command().args(["postmortem", "-o", "json"]).arg(&recording), b"").json();
    let chain = |workload: &str| {
        review
            .all("pods")
            .iter()
            .find(|pod| pod["workload"] == workload)
            .unwrap_or_else(|| panic!("{:#}", review.0))
    };
    let steps = |chain: &Value| {
        chain["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| step["step"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(steps(review.named("nodes", "a-1")), "last-heartbeat verdict taint taint");
    assert!(
        steps(chain("prod/web")).starts_with(
            "not-ready endpoints disruption-target deletion replacement scheduled recovery"
        ),
        "{:#}",
        chain("prod/web")
    );
    assert_eq!(
        (&chain("prod/db")["cause"], &chain("prod/db")["outcome"]),
        (&json!("taint-eviction"), &json!("replaced"))
    );
    assert_eq!(chain("prod/moved")["cause"], "drain");
    assert!(chain("prod/edited").to_string().contains("by a timer that ignored the edit"));
    review.mentions("notes", "The watch had no view");
    paste_other_steps(&sandbox, folder.path());
}
