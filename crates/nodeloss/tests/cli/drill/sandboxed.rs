//! `drill --sandbox`.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use nodeloss_sandbox::Programs;
use serde_json::{Value, json};

use super::*;
use crate::build::*;
use crate::run::list;
use crate::sandbox::take_turn;

fn sandboxed(arguments: &str) -> Command {
    let mut drill = command();
    for name in ["PATH", "KUBEBUILDER_ASSETS", "TMPDIR"] {
        drill.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    drill.args(["drill", "--sandbox", "-o", "json"]).args(arguments.split_whitespace());
    drill
}

#[test]
fn a_rescue_is_played_and_forecast() {
    let Some(_turn) = take_turn() else { return };
    // The node returns before any toleration but one runs out. The times are not judged, since a
    // rescue waits for as long as the API server is slow.
    let drill = report(&run(&mut sandboxed("--demo --speed 5 --rescue --for 225s"), b""), 0);
    let steps = drill["runs"][0]["steps"].as_array().unwrap();
    for (kind, object) in [("node-rescued", "a-1"), ("pod-evicted", "prod/web-kmf6qtgdd-7ckvw")] {
        let step = steps.iter().find(|step| step["kind"] == kind && step["object"] == object);
        assert!(
            step.is_some_and(|it| it["at"].is_number() && it["forecast"]["certain"] == true),
            "{drill}"
        );
    }
}

#[test]
fn the_demo_lands_inside_its_forecast_under_both_controllers() {
    let Some(_turn) = take_turn() else { return };
    let ran = run(&mut sandboxed("--demo --speed 10 --controller nodeloss --max-recovery 4m"), b"");
    let drill = report(&ran, 1);
    let runs = drill["runs"].as_array().unwrap();
    assert_eq!((&drill["speed"], &drill["notes"]), (&json!(10), &json!([])));
    assert_eq!(
        runs.iter().map(|run| &run["controller"]).collect::<Vec<_>>(),
        ["upstream", "nodeloss"]
    );
    for run in runs {
        assert_inside_forecast(run);
        for step in [
            "node-tainted a-1",
            "endpoint-removed prod/db-0",
            "pod-evicted prod/web-kmf6qtgdd-7ckvw",
            "replacement-ready prod/web",
        ] {
            assert!(steps(run).contains(&step.to_owned()), "{step}");
        }
        // The grace period, the toleration and the start-up, each a tenth of the demo's.
        assert!(workload(run, "prod/web")["backAfter"].as_f64().unwrap() >= 5.0 + 30.0 + 2.0);
        assert_eq!(workload(run, "prod/db")["backAfter"], Value::Null);
        let misses = ["prod/checkout", "prod/web", "prod/db"]
            .map(|name| &workload(run, name)["missesObjective"]);
        assert_eq!(misses, [false, true, true]);
        assert_eq!(run["postmortem"]["pods"].as_array().unwrap().len(), 4);
    }
}

/// It has no owner objects, and much that a sandbox must not take. `trap` must never be called.
fn messy_dump(trap: &str) -> Vec<Value> {
    let (quick, secret) = (tolerating(10), json!({"name": "TOKEN", "value": "hunter2"}));
    let container = json!({"name": "app", "image": "app", "env": [secret], "args": ["hunter2"]});
    let web = quick
        .clone()
        .with(json!({"containers": [container], "priorityClassName": "high", "priority": 9}));
    let stateful = |pod: Value| {
        let claim = format!("data-{}", pod["metadata"]["name"].as_str().unwrap());
        pod.with(json!({"spec": claiming(&claim)}))
    };
    let hook =
        json!({"name": "deny.example.com", "clientConfig": {"url": format!("https://{trap}")}});
    let addresses = json!([{"type": "InternalIP", "address": "hunter2"}]);
    let cloudy = node("b-1")
        .with(json!({"metadata": {"labels": {HOST: "ip-1"}}, "status": {"addresses": addresses}}));
    let sick =
        node("c-1").with(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    let operated = json!([{"apiVersion": "example.com/v1", "kind": "Database", "name": "pg", "controller": true}]);
    [
        zone("a", 3),
        vec![cloudy, sick],
        replicas("web", &["a-1", "a-1", "b-1"], web),
        pods("StatefulSet", "db", &["a-2", "a-3"], quick.clone().with(json!({"terminationGracePeriodSeconds": 0}))).into_iter().map(stateful).collect(),
        volume("data-db-0", "ReadWriteOnce", json!({"nodeAffinity": {"required": in_zone("a")}})),
        pods("DaemonSet", "logs", &["a-1", "b-1"], json!({})),
        pods("Job", "batch", &["a-3"], json!({})),
        pods("", "bare", &["a-1"], quick),
        pods("", "stray", &["z-9"], json!({})),
        pods("", "invalid", &["a-3"], json!({"restartPolicy": "Sometimes"})),
        vec![
            pods("", "pg", &["b-1"], json!({})).remove(0).with(json!({"metadata": {"ownerReferences": operated}})),
            service("web", json!({"type": "LoadBalancer"})),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": secret}),
            json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
                "metadata": {"name": "deny"}, "webhooks": [hook],
            }),
        ],
    ]
    .concat()
}

#[test]
fn a_messy_dump_keeps_its_layout_and_plays_a_scenario_and_the_users_cluster_is_left_alone() {
    let Some(_turn) = take_turn() else { return };
    let (folder, trap) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = trap.local_addr().unwrap().to_string();
    let write = |name: &str, text: Vec<u8>| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let users = json!({
        "current-context": "own",
        "clusters": [{"name": "own", "cluster": {"server": format!("http://{address}")}}],
        "contexts": [{"name": "own", "context": {"cluster": "own"}}],
    });
    let scenario = json!({"until": 110, "steps": [
        {"at": 0, "action": "silence", "nodes": ["a-1"]},
        {"at": 0, "action": "cordon", "nodes": ["a-1", "a-2"]},
        {"at": 10, "action": "out-of-service", "nodes": ["a-2"]},
        {"at": 90, "action": "recover", "nodes": ["a-1"]},
    ]});
    let (dump, scenario) = (
        write("dump.json", list(&messy_dump(&address))),
        write("scenario.json", scenario.to_string().into()),
    );
    let recording = folder.path().join("drill.jsonl");
    let mut drill = sandboxed(&format!(
        "-f {dump} --scenario {scenario} --speed 10 --keep --record {}",
        recording.display()
    ));
    let mut drill =
        Drilling::start(drill.env("KUBECONFIG", write("kubeconfig", users.to_string().into())));
    drill.wait_for("stays up");

    let log = drill.log();
    let kubeconfig = Path::new(log.rsplit_once("KUBECONFIG=").unwrap().1.trim());
    let kubectl = |arguments: &str| {
        let mut kubectl = Command::new(Programs::locate("kubectl").unwrap());
        kubectl.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", folder.path());
        run(kubectl.args(arguments.split(' ')), b"").text()
    };
    let homes = kubectl(
        "get pods -n prod web-2 db-1 logs-0 logs-1 batch-0 pg-0 -o jsonpath={.items[*].spec.nodeName}",
    );
    assert_eq!(homes, "b-1 a-3 a-1 b-1 a-3 b-1");
    assert_eq!(kubectl(&format!("get nodes -l {HOST}=ip-1 -o name")), "node/b-1\n");
    assert_eq!(kubectl("get secrets,validatingwebhookconfigurations -A -o name"), "");
    assert!(!kubectl("get nodes,pods,rs -A -o json").contains("hunter2"));
    drill.signal("INT");
    let drill = report(&drill.finish(), 0);
    assert!(!kubeconfig.exists());
    trap.set_nonblocking(true).unwrap();
    assert!(trap.accept().is_err());

    let played = &drill["runs"][0];
    assert_inside_forecast(played);
    for step in [
        "pod-gone prod/bare-0",
        "replacement-ready prod/db",
        "replacement-ready prod/web",
        "node-untainted a-1",
    ] {
        assert!(steps(played).contains(&step.to_owned()), "{step}");
    }
    let notes = drill["notes"].to_string();
    for named in [
        "Not loaded: Pod prod/invalid-0",
        "prod/stray-0",
        "prod/data-db-1",
        "loaded: deny",
        "prod/pg",
        "loss: c-1",
    ] {
        assert!(notes.contains(named), "{named} is not in {notes}");
    }
    assert!(!notes.contains("sandbox created before"), "{notes}");
    let again = run(command().args(["postmortem", "-o", "json"]).arg(recording), b"").json();
    assert_eq!(again.0["pods"], played["postmortem"]["pods"]);
}

#[test]
fn preemption_and_quotas_are_played_and_an_operators_pods_are_not_scored() {
    let Some(_turn) = take_turn() else { return };
    let sized = |amount, priority: i32| {
        let more = json!({"priority": priority, "terminationGracePeriodSeconds": 10});
        cpu(amount).with(tolerating(10)).with(more)
    };
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["capped"]});
    let quota = json!({"hard": {"count/pods": "1", "count/services": "0"}, "scopeSelector": {"matchExpressions": [scope]}});
    let monitoring =
        json!([{"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "name": "main"}]);
    let set = owner("StatefulSet", "tsdb", 1, json!({}));
    let dump = [
        zone("a", 2),
        replicas("web", &["a-1"], sized("3", 9)),
        replicas("spare", &["a-2"], sized("3", -1)),
        replicas("capped", &["a-1"], sized("1m", 0).with(json!({"priorityClassName": "capped"}))),
        operated("postgresql.cnpg.io/v1", "Cluster", "pg", &["a-1"], sized("1m", 0)),
        pods("StatefulSet", "tsdb", &["a-1"], sized("1m", 0)),
        vec![set.with(json!({"metadata": {"ownerReferences": monitoring}}))],
        vec![object("v1", "ResourceQuota", "team", quota)],
    ];
    let mut drill = sandboxed("-f - a-1 --speed 10 --max-recovery 10m");
    let drill = report(&run(&mut drill, &list(&dump.concat())), 1);
    let played = &drill["runs"][0];
    assert_inside_forecast(played);
    assert!(steps(played).contains(&"pod-evicted prod/spare-0".to_owned()), "{played}");
    let misses = ["prod/web", "prod/capped", "prod/main"]
        .map(|name| &workload(played, name)["missesObjective"]);
    assert_eq!(misses, [false, true, true]);
    assert!(!played["workloads"].to_string().contains("prod/pg"));
    assert!(drill["warnings"].to_string().contains("This loss harms prod/pg"), "{drill}");
    let notes = drill["notes"].to_string();
    assert!(notes.contains("promotes a standby") && !notes.contains("Not loaded"), "{notes}");
}
