//! Witnesses on a real control plane, under the chart's RBAC, with real sockets in a network namespace.

use std::collections::BTreeSet;

use nodeloss_engine::rescue::TAINT_KEY;
use nodeloss_sandbox::{Link, Network, has_condition};
use serde_json::{Value, json};

use crate::build::*;
use crate::rig::{Rig, Running, eventually, is_deleted, taints};
use crate::run::{command, program, run};
use crate::sandbox::take_turn;

/// The first has every workload's pod. The next two run on without their kubelets.
const NODES: [&str; 9] = ["a-1", "b-1", "c-1", "a-2", "b-2", "c-2", "a-3", "b-3", "c-3"];
const LOST: &str = NODES[0];
const WITNESSES: [&str; 3] = ["a-2", "b-2", "c-2"];
const LEFT_ALONE: [&str; 7] = ["db", "disk", "job", "opted-out", "patient", "quiet", "recreated"];

struct Site {
    rig: Rig,
    network: Network,
}

#[test]
fn a_node_is_rescued_only_when_it_is_dead_and_that_is_undone_when_it_returns() {
    let Some(_) = program("unshare").and(program("ip")).and(program("fence_dummy")) else { return };
    let Some(network) = Network::set_up().unwrap() else {
        let Some(_turn) = take_turn() else { return };
        let name = std::thread::current().name().unwrap().to_owned();
        let ran = Network::command().unwrap().args(["--exact", &name]).output().unwrap();
        let said = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
        return assert!(ran.status.success() && said.contains("1 passed"), "{said}");
    };
    // The built-in controllers run, and are too slow to interfere.
    let values = "controller.mode=alongside,rescue.enabled=true";
    let rig = Rig::with_values(values, &["--node-monitor-grace-period=10m"]).unwrap();
    let site = Site { rig, network };
    site.open();
    site.a_dry_run_only_logs();
    let mut witnesses = Vec::from(WITNESSES.map(|host| site.witness(host, "")));
    site.wait_for_witnesses(&witnesses);
    site.a_node_that_answers_is_left_alone(&witnesses);
    site.a_dead_node_is_rescued_once_its_hold_ends(&witnesses);

    // The next leader undoes it, for a kubelet that leaves the marks.
    witnesses.retain(|witness| !witness.log().contains("rescue deleted the pod"));
    site.network.set(0, Link::Up).unwrap();
    site.rig.sandbox.renew_only(LOST).unwrap();
    eventually("the taint to go", || taints(&site.rig.node(LOST)).is_empty());
    site.an_answer_stops_a_fence();
    eventually("the mark to go", || site.ready_on_lost_node().contains("agent"));
    eventually("the annotation to go", || !site.rig.node(LOST).to_string().contains("rescued-at"));
    assert_eq!(site.network.bytes_received(), 0);
    for witness in witnesses {
        assert!(!witness.log().contains("orbidden"), "{}", witness.log());
    }
}

impl Site {
    fn open(&self) {
        let sandbox = &self.rig.sandbox;
        let machine = |number: usize| {
            let mut status = self.network.status(number);
            // Nothing listens there, so the connection is reset.
            if NODES[number] == "c-1" {
                status["daemonEndpoints"]["kubeletEndpoint"]["Port"] = json!(9);
            }
            node(NODES[number]).with(json!({"status": status}))
        };
        sandbox.add_nodes([machine(0)]).unwrap();
        let out = json!({"nodeloss.io/rescue": "false"});
        let deployment = |app, spec| owner("Deployment", app, 1, spec);
        let mut agent = owner("DaemonSet", "agent", 1, json!({}));
        agent["spec"].as_object_mut().unwrap().remove("replicas");
        let job = json!({"metadata": {"labels": {"app": "job"}}, "spec": cpu("1m").with(json!({"restartPolicy": "Never"}))});
        let objects = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "quiet", "annotations": out}}),
            deployment("quiet", json!({})).with(json!({"metadata": {"namespace": "quiet"}})),
            deployment("web", json!({})),
            service("web", json!({})),
            deployment("shared", claiming("many")),
            deployment("disk", claiming("one")),
            deployment("patient", tolerating(600)),
            deployment("recreated", json!({}))
                .with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
            deployment("opted-out", json!({}))
                .with(json!({"spec": {"template": {"metadata": {"annotations": out}}}})),
            owner("StatefulSet", "db", 1, json!({})),
            object("batch/v1", "Job", "job", json!({"template": job})),
            agent,
        ];
        let volumes =
            [volume("many", "ReadWriteMany", json!({})), volume("one", "ReadWriteOnce", json!({}))];
        sandbox.apply(volumes.concat().into_iter().chain(objects)).unwrap();
        eventually("the pods to run", || self.ready_on_lost_node().len() == LEFT_ALONE.len() + 3);
        sandbox.add_nodes((1..NODES.len()).map(machine)).unwrap();
    }

    fn witness(&self, host: &str, flags: &str) -> Running {
        let kubeconfig = self.rig.sandbox.account_kubeconfig("kube-system", "nodeloss").unwrap();
        let own = kubeconfig.with_file_name(format!("{host}-kubeconfig"));
        std::fs::copy(kubeconfig, &own).unwrap();
        let arguments =
            format!("controller --mode alongside --rescue --listen 127.0.0.1:0 {flags}");
        let mut witness = command();
        witness.env("KUBECONFIG", own).env("NODE_NAME", host).args(arguments.split_whitespace());
        Running::start(&mut witness)
    }

    fn wait_for_witnesses(&self, witnesses: &[Running]) {
        let wanted = format!("nodeloss_rescue_witnesses {}", witnesses.len());
        witnesses
            .iter()
            .for_each(|it| eventually(&wanted, || it.get("/metrics").contains(&wanted)));
    }

    fn pods(&self) -> Vec<Value> {
        self.rig.sandbox.list("/api/v1/pods").unwrap()
    }

    /// The apps whose pods on the lost node are as wanted.
    fn apps(&self, wanted: impl Fn(&Value) -> bool) -> BTreeSet<String> {
        let pods =
            self.pods().into_iter().filter(|it| it["spec"]["nodeName"] == LOST && wanted(it));
        pods.map(|pod| pod["metadata"]["labels"]["app"].as_str().unwrap().to_owned()).collect()
    }

    fn ready_on_lost_node(&self) -> BTreeSet<String> {
        self.apps(|pod| has_condition(pod, "Ready", "True"))
    }

    #[track_caller]
    fn assert_untouched(&self) {
        assert_eq!(self.ready_on_lost_node().len(), LEFT_ALONE.len() + 3);
        assert!(!self.pods().iter().any(is_deleted));
        assert!(NODES.iter().all(|node| taints(&self.rig.node(node)).is_empty()));
    }

    fn kill(&self, link: Link) {
        self.rig.sandbox.silence(LOST).unwrap();
        self.network.set(0, link).unwrap();
    }

    fn wait_for_event(&self, text: &str) {
        let events = || json!(self.rig.sandbox.list("/api/v1/events").unwrap()).to_string();
        eventually(text, || events().contains(text));
    }

    fn a_dry_run_only_logs(&self) {
        let witnesses = ["a-2", "b-2"].map(|host| self.witness(host, "--dry-run"));
        self.wait_for_witnesses(&witnesses);
        self.kill(Link::Unreachable);
        witnesses[0].wait_for_log("would delete the pod");
        let log = witnesses[0].log();
        assert!(
            log.lines().any(|it| it.contains("would delete") && it.contains("sooner=5m")),
            "{log}"
        );
        self.assert_untouched();
        self.network.set(0, Link::Up).unwrap();
        self.rig.sandbox.recover(LOST).unwrap();
        witnesses[0].wait_for_log("would undo the rescue");
    }

    fn a_node_that_answers_is_left_alone(&self, witnesses: &[Running]) {
        for node in ["b-1", "c-1"] {
            self.rig.sandbox.silence(node).unwrap();
            self.wait_for_event(&format!(
                "{node} has a late Lease, and is not rescued: it answers"
            ));
        }
        let metric = r#"nodeloss_rescue_blocked{reason="answers"} 2"#;
        eventually(metric, || witnesses.iter().any(|it| it.get("/metrics").contains(metric)));
        self.assert_untouched();
        for command in ["explain", "triage b-1"] {
            eventually(command, || {
                self.rig.nodeloss(command).stdout.contains("answers the witnesses on")
            });
        }
        ["b-1", "c-1"].iter().for_each(|node| self.rig.sandbox.recover(node).unwrap());
    }

    fn a_dead_node_is_rescued_once_its_hold_ends(&self, witnesses: &[Running]) {
        let forecast = self.rig.nodeloss("forecast --node a-1 -o json").json();
        assert_eq!(forecast.named("settings", "rescue")["source"], "observed");
        forecast.expect("web", "down", "rescued");

        self.rig.nodeloss("hold a-1 --for 1h").text();
        self.kill(Link::Dropping);
        let reports = || self.rig.kubectl("get lease -n kube-system nodeloss-witnesses -o yaml");
        eventually("three findings", || reports().matches(r#""unreachable""#).count() >= 3);
        self.wait_for_event("is not rescued: it is under a hold");
        self.assert_untouched();
        self.rig.nodeloss("release a-1").text();

        let replaced =
            || self.apps(|pod| is_deleted(pod) && has_condition(pod, "DisruptionTarget", "True"));
        eventually("the deletions", || replaced().len() == 2);
        let is_new_web = |pod: &Value| {
            pod["metadata"]["labels"]["app"] == "web"
                && pod["spec"]["nodeName"] != LOST
                && has_condition(pod, "Ready", "True")
        };
        eventually("the replacement", || self.pods().iter().any(is_new_web));
        assert_eq!(Vec::from_iter(self.apps(is_deleted)), ["shared", "web"]);
        assert_eq!(Vec::from_iter(self.ready_on_lost_node()), LEFT_ALONE);
        let node = self.rig.node(LOST);
        assert_eq!(taints(&node), [format!("{TAINT_KEY}:NoSchedule")]);
        assert!(node["spec"]["unschedulable"].is_null());
        self.wait_for_event("its stateless pods are being replaced");
        let metric = r#"nodeloss_rescue_actions_total{action="deleted"} 2"#;
        assert!(witnesses.iter().any(|it| it.get("/metrics").contains(metric)));
    }

    /// The agent's switch is wired to another machine, so the node's address goes on answering.
    fn an_answer_stops_a_fence(&self) {
        let sandbox = &self.rig.sandbox;
        sandbox.wire_power("b-1").unwrap();
        sandbox.silence("b-1").unwrap();
        let reports = || self.rig.kubectl("get lease -n kube-system nodeloss-witnesses -o yaml");
        eventually("an answer", || reports().contains(r#""answers""#));
        let method = json!({"agent": "fence_dummy", "options": {"status_file": sandbox.power_switch("b-1")}});
        let file = sandbox.power_switch("config");
        let config = json!({"version": 1, "nodes": [{"names": ["b-1"], "methods": [method]}]});
        std::fs::write(&file, config.to_string()).unwrap();
        let mut fence = command();
        fence.env("KUBECONFIG", sandbox.kubeconfig()).args([
            "fence",
            "b-1",
            "--yes",
            "--fence-config",
        ]);
        let ran = run(fence.arg(file), b"");
        assert!(
            ran.code == Some(2) && ran.stderr.contains("it answered a witness"),
            "{}",
            ran.stderr
        );
        assert!(taints(&self.rig.node("b-1")).is_empty());
    }
}
