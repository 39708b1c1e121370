//! The webhook and the MutatingAdmissionPolicy, behind a real API server.

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nodeloss_sandbox::{Sandbox, has_condition};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::chart::{self, Rendered};
use super::pods::{Case, NAMESPACES, SERVER_FLAG, cases, outcome, timed};
use super::server::{identity, port_of, replace};
use super::{RECORD, sample, saved, with_policy};
use crate::build::*;
use crate::rig::{Running, assert_on_time, eventually, is_deleted, times};
use crate::run::{Answer, command, list};
use crate::sandbox::{PODS, QUICK, dump, options, start_with};

const GATE: [&str; 2] = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];

/// The chart's webhook, with the chart's arguments and files, on loopback in place of a pod.
struct Installed {
    running: Running,
    root: TempDir,
    chart: Rendered,
}

impl Installed {
    fn new(sandbox: &Sandbox) -> Self {
        let (chart, root) = (Rendered::new(sandbox, ""), TempDir::new().unwrap());
        let container = &chart.pod_spec()["containers"][0];
        for (mount, kind) in ["ConfigMap", "Secret"].into_iter().enumerate() {
            let path = container["volumeMounts"][mount]["mountPath"].as_str().unwrap();
            let folder = root.path().join(&path[1..]);
            fs::create_dir_all(&folder).unwrap();
            for (name, text) in chart.get(kind)["data"].as_object().unwrap() {
                let text = text.as_str().unwrap();
                let bytes =
                    if kind == "Secret" { STANDARD.decode(text).unwrap() } else { text.into() };
                fs::write(folder.join(name), bytes).unwrap();
            }
        }
        let here = |argument: &Value| match argument.as_str().unwrap() {
            argument if argument.starts_with("--listen=") => "--listen=127.0.0.1:0".to_owned(),
            argument => argument.replace("=/", &format!("={}/", root.path().display())),
        };
        let arguments = container["args"].as_array().unwrap().iter().map(here);
        let installed = Self { running: Running::start(command().args(arguments)), root, chart };
        let mut service = installed.chart.get("Service").clone();
        service["spec"] = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
        sandbox.apply([service, installed.chart.get("Secret").clone()]).unwrap();
        installed.register(sandbox, json!({}));
        installed
    }

    fn register(&self, sandbox: &Sandbox, client: Value) {
        let mut hooks = self.chart.get("MutatingWebhookConfiguration").clone();
        let port = json!({"service": {"port": port_of(&self.running)}});
        // A loaded machine must not make it fail open.
        let changes = json!({"clientConfig": client.with(port), "timeoutSeconds": 20});
        hooks["webhooks"][0] = hooks["webhooks"][0].take().with(changes);
        sandbox.apply([hooks]).unwrap();
    }

    fn file(&self, name: &str) -> PathBuf {
        self.root.path().join("etc/nodeloss").join(name)
    }
}

/// As admission leaves them. Nothing is stored.
fn admitted(sandbox: &Sandbox, pods: &[Value]) -> Vec<Value> {
    let file = saved(list(pods));
    let path = file.path().to_str().unwrap();
    let create = ["create", "--dry-run=server", "--validate=false", "-o", "json", "-f", path];
    let printed = sandbox.kubectl(create).unwrap();
    serde_json::Deserializer::from_slice(&printed).into_iter().map(Result::unwrap).collect()
}

/// The rule that a bare pod in `prod` gets, or nothing.
fn rule_in_force(sandbox: &Sandbox) -> String {
    let pod = &admitted(sandbox, &[object("v1", "Pod", "probe", cpu("1m"))])[0];
    let record = pod["metadata"]["annotations"][RECORD].as_str().unwrap_or("{}");
    serde_json::from_str::<Value>(record).unwrap()["rule"].as_str().unwrap_or_default().to_owned()
}

#[track_caller]
fn wait_for_rule(sandbox: &Sandbox, rule: &str) {
    eventually(&format!("rule {rule:?}"), || rule_in_force(sandbox) == rule);
}

struct Table {
    pods: Vec<Value>,
    expected: Vec<Value>,
}

impl Table {
    /// Before any policy is in force.
    fn new(sandbox: &Sandbox) -> Self {
        let namespace =
            |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        sandbox.apply(NAMESPACES.map(namespace)).unwrap();
        let cases = cases();
        let pods: Vec<Value> = cases.iter().map(|case| case.pod.clone()).collect();
        let plain = admitted(sandbox, &pods);
        let expected = |(case, plain): (&Case, &Value)| case.expected(plain);
        Self { expected: cases.iter().zip(&plain).map(expected).collect(), pods }
    }

    /// A second admission of what the first gave changes nothing.
    #[track_caller]
    fn holds(&self, sandbox: &Sandbox) {
        wait_for_rule(sandbox, "rule-6");
        let once = admitted(sandbox, &self.pods);
        for pods in [&admitted(sandbox, &once), &once] {
            assert_eq!(pods.len(), self.pods.len());
            for (pod, expected) in pods.iter().zip(&self.expected) {
                assert_eq!(outcome(pod), *expected);
            }
        }
    }

    fn holds_with_no_server(&self, sandbox: &Sandbox) {
        let printed =
            with_policy(sample(), "webhook -n nodeloss --print-policy v1beta1", b"").text();
        // An expression that fails must not pass for a pod that is left alone.
        let file = saved(printed.replace("failurePolicy: Ignore", "failurePolicy: Fail"));
        let path = file.path().to_str().unwrap();
        assert!(printed.contains("failurePolicy: Ignore"));
        sandbox.kubectl(["apply", "-f", path]).unwrap();
        self.holds(sandbox);

        let rule = |n| {
            format!("- {{name: r{n}, selector: 'a!=b', namespaces: [n{n}, n{n}-*], seconds: 9}}\n")
        };
        let longest = format!(
            "cluster-default: 200\nrules:\n{}- {{name: last, seconds: 5}}",
            (1..100).map(rule).collect::<String>()
        );
        replace(
            file.path(),
            with_policy(saved(longest), "webhook --print-policy v1beta1", b"").text(),
        );
        sandbox.kubectl(["apply", "-f", path]).unwrap();
        wait_for_rule(sandbox, "last");
        sandbox.kubectl(["delete", "-f", path]).unwrap();
        wait_for_rule(sandbox, "");
    }
}

#[test]
fn pods_get_their_tolerations_and_are_evicted_at_the_new_time() {
    let Some((sandbox, _turn)) = start_with(&options(&[GATE[0], GATE[1], SERVER_FLAG], &QUICK))
    else {
        return;
    };
    let table = Table::new(&sandbox);
    chart::is_sound_with_cert_manager_and_without(&sandbox);
    table.holds_with_no_server(&sandbox);
    let webhook = Installed::new(&sandbox);
    table.holds(&sandbox);
    let upgraded = Rendered::new(&sandbox, "--dry-run=server --take-ownership");
    assert_eq!(upgraded.get("Secret"), webhook.chart.get("Secret"));

    let (certificate, key) = identity("nodeloss-webhook.nodeloss.svc");
    webhook.register(&sandbox, json!({"caBundle": STANDARD.encode(&certificate)}));
    wait_for_rule(&sandbox, "");
    webhook.running.wait_for_log("a TLS handshake failed");
    replace(&webhook.file("tls/tls.crt"), certificate);
    replace(&webhook.file("tls/tls.key"), key);
    wait_for_rule(&sandbox, "rule-6");

    let policy = webhook.file("policy/policy.yaml");
    let defaults = "cluster-default: {not-ready: 200, unreachable: 300}";
    let rules = "rules: [{name: quick, owners: [Deployment, Pod], seconds: 4}]";
    replace(&policy, format!("{defaults}\n{rules}"));
    wait_for_rule(&sandbox, "quick");
    lose_a_node(&sandbox, &policy);

    webhook.running.stop();
    sandbox.apply([object("v1", "Pod", "unaided", cpu("1m"))]).unwrap();
    let pods = sandbox.list(PODS).unwrap();
    let unaided = pods.iter().find(|pod| pod["metadata"]["name"] == "unaided").unwrap();
    assert_eq!(
        unaided["spec"]["tolerations"],
        json!([timed("not-ready", 200), timed("unreachable", 300)])
    );
}

fn lose_a_node(sandbox: &Sandbox, policy: &std::path::Path) {
    sandbox.add_nodes(zone("a", 2)).unwrap();
    let on_it = || json!({"nodeSelector": {HOST: "a-1"}});
    sandbox
        .apply([owner("Deployment", "web", 1, on_it()), owner("StatefulSet", "db", 1, on_it())])
        .unwrap();
    let ready =
        |pods: &[Value]| pods.iter().filter(|pod| has_condition(pod, "Ready", "True")).count() == 2;
    sandbox.wait_until("both pods", PODS, ready).unwrap();
    let pods = sandbox.list(PODS).unwrap();
    let web = format!("prod/{}", pods[1]["metadata"]["name"].as_str().unwrap());
    assert_eq!(pods[1]["spec"]["tolerations"], tolerating(4)["tolerations"]);

    // The pods have what this policy gives, so a forecast finds nothing to change.
    let arguments = "forecast -f - --node a-1 -o json";
    let forecast: Answer = with_policy(policy, arguments, &dump(sandbox)).json();
    assert_eq!(forecast.0["before"], forecast.0["workloads"]);

    let recorder = sandbox.record().unwrap();
    sandbox.silence("a-1").unwrap();
    sandbox.wait_until("the eviction", PODS, |pods| pods.iter().any(is_deleted)).unwrap();
    crate::rig::pause(1.0);
    let events = recorder.finish();
    let tainted = times(&events, "node-tainted", "a-1")[0];
    assert_on_time(&events, "pod-evicted", &web, tainted + 4.0, 5.0);
    assert_eq!(times(&events, "pod-evicted", "prod/db-0"), [0.0; 0]);
}

#[test]
fn without_the_api_servers_defaults_both_tolerations_are_added() {
    let off = "--disable-admission-plugins=DefaultTolerationSeconds";
    let Some((sandbox, _turn)) = start_with(&options(&[GATE[0], GATE[1], off], &[])) else {
        return;
    };
    let table = Table::new(&sandbox);
    table.holds_with_no_server(&sandbox);
    let _webhook = Installed::new(&sandbox);
    table.holds(&sandbox);
}
