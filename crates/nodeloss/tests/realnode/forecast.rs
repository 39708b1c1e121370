//! Holds forecasts against what the control plane does when the real node fails.

use std::collections::BTreeSet;

use nodeloss_drill::{Fit, Subject, Window, steps};
use nodeloss_sandbox::{Recorded, Recorder, has_condition};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::machine::NODE;
use crate::process::{eventually, pause};

/// Seconds of delay in the API and in watches, on a host that also emulates a CPU.
const SLACK: f64 = 3.0;
/// Seconds between a kubelet's tries to report on its node (`nodeStatusUpdateFrequency`).
const NODE_STATUS_PERIOD: f64 = 10.0;
/// The events that a [`Recorder`] times.
const KINDS: &str = "node-unknown node-not-ready node-ready node-tainted node-untainted \
    pod-not-ready endpoint-removed pod-evicted pod-gone";

pub fn power_cut(cluster: &mut Cluster) {
    let loss = Loss::begin(cluster);
    cluster.machine.power("off").text();
    loss.wait_for_evictions();
    loss.assert_forecast(|_| vec![(0.0, "silence")]);

    cluster.machine.power("on").text();
    cluster.machine.log_in();
    recover(cluster);
}

/// A forecast's `not-ready` starts when the kubelet says so, which is well after its runtime hangs.
pub fn hung_runtime(cluster: &mut Cluster) {
    let loss = Loss::begin(cluster);
    cluster.machine.shell("systemctl kill --kill-whom=main -s STOP containerd").text();
    loss.wait_for_evictions();
    loss.assert_forecast(|events| vec![(first(events, "node-not-ready"), "not-ready")]);

    cluster.machine.shell("systemctl restart containerd").text();
    recover(cluster);
}

/// A forecast's `recover` is when the kubelet reports its node Ready again.
pub fn return_from_a_partition(cluster: &mut Cluster) {
    let loss = Loss::begin(cluster);
    cluster.machine.disconnect();
    loss.wait_for_evictions();
    cluster.machine.connect();
    cluster.wait_until_healthy();
    eventually("the StatefulSet's replacement", || cluster.serves_on("db").len() == 1);
    loss.assert_forecast(|events| vec![(0.0, "silence"), (first(events, "node-ready"), "recover")]);

    cluster.machine.log_in();
    recover(cluster);
}

/// Once the node is back, its kubelet confirms the deletions, and the StatefulSet's pod is replaced.
pub fn recover(cluster: &Cluster) {
    eventually("the StatefulSet's replacement", || cluster.serves_on("db").len() == 1);
    cluster.verify();
    cluster.delete_workloads();
}

/// When an event of this kind first happened to the real node.
fn first(events: &[Recorded], kind: &str) -> f64 {
    let found = events.iter().find(|event| event.kind == kind && event.object == NODE);
    found.unwrap_or_else(|| panic!("no {kind} in {events:#?}")).at
}

/// A kubelet that returns does two things which `docs/limits.md` lists as not forecast. It may report
/// on its pods before it reports on its node, and it calls them Ready for a moment before it stops them.
fn allow_for_return(events: &mut Vec<Recorded>) {
    let Some(ready) = events.iter().find(|it| it.kind == "node-ready").map(|it| it.at) else {
        return;
    };
    let may_be_back = ready - NODE_STATUS_PERIOD;
    events.retain(|it| it.kind != "pod-not-ready" || it.at < may_be_back);
    for gone in events.iter_mut().filter(|it| it.kind == "pod-gone" && it.at >= may_be_back) {
        gone.at = gone.at.max(ready);
    }
}

/// A dump of the healthy cluster, and a recording of what follows.
pub struct Loss<'a> {
    cluster: &'a Cluster,
    /// The nodes and pods that the dump has.
    originals: BTreeSet<String>,
    recorder: Recorder,
}

impl<'a> Loss<'a> {
    pub fn begin(cluster: &'a Cluster) -> Self {
        cluster.start_workloads();
        cluster.machine.shell("sync").text();
        let kinds = "nodes,leases,pods,deployments,replicasets,statefulsets,daemonsets,services";
        cluster.save("cluster.json", &cluster.kubectl(&format!("get {kinds} -A -o json")));
        let name = |pod: Value| format!("prod/{}", pod["metadata"]["name"].as_str().unwrap());
        let originals = cluster.pods().into_iter().map(name).chain([NODE.to_owned()]).collect();
        Self { cluster, originals, recorder: cluster.sandbox.record().unwrap() }
    }

    /// The Deployment's pod is replaced. The StatefulSet's is not, since it stays Terminating.
    pub fn wait_for_evictions(&self) {
        let cluster = self.cluster;
        eventually("the Deployment's replacement", || cluster.has_moved("web"));
        // Longer than the pods' grace period.
        pause(10);
        assert!(!has_condition(&cluster.node(NODE), "Ready", "True"));
        assert_eq!(cluster.serves_on("db"), [""; 0]);
    }

    /// Each event so far is inside its window, and each certain one has happened. `steps` gives the
    /// scenario's actions on the node, with their times.
    pub fn assert_forecast(self, steps: impl Fn(&[Recorded]) -> Vec<(f64, &str)>) {
        let until = self.recorder.started.elapsed().as_secs_f64();
        let mut events = self.recorder.finish();
        events.retain(|event| self.originals.contains(&event.object));
        allow_for_return(&mut events);
        let step =
            |(at, action): (f64, &str)| json!({"at": at as u64, "action": action, "nodes": [NODE]});
        let scenario = json!({"steps": Vec::from_iter(steps(&events).into_iter().map(step))});
        self.cluster.save("scenario.json", &scenario.to_string());
        let printed =
            self.cluster.nodeloss("forecast -f cluster.json --scenario scenario.json -o json");
        let printed = printed.text();
        self.cluster.save("forecast.json", &printed);

        let forecast: Value = serde_json::from_str(&printed).unwrap();
        let is_timed = |event: &&Value| {
            KINDS.split_whitespace().any(|kind| event["kind"] == kind)
                && self.originals.contains(event["object"].as_str().unwrap())
        };
        let windows = forecast["events"].as_array().unwrap().iter().filter(is_timed).map(window);
        let happened = |event: &Recorded| {
            (
                subject(&json!({"kind": event.kind, "object": event.object, "taint": event.taint})),
                event.at,
            )
        };
        let happened: Vec<_> = events.iter().map(happened).collect();
        let compared = steps::compare(&windows.collect::<Vec<_>>(), &happened, until, SLACK);
        let lines: Vec<String> = compared.iter().map(|step| json!(step).to_string()).collect();
        self.cluster.save("compared.jsonl", &lines.join("\n"));
        assert_eq!(events.iter().filter(|event| event.kind == "pod-evicted").count(), 2);
        assert!(compared.iter().all(|step| step.result == Fit::Inside), "{}", lines.join("\n"));
    }
}

fn subject(event: &Value) -> Subject {
    Subject {
        kind: serde_json::from_value(event["kind"].clone()).unwrap(),
        object: event["object"].as_str().unwrap().to_owned(),
        taint: event["taint"].as_str().map(str::to_owned),
    }
}

fn window(event: &Value) -> (Subject, Window) {
    let [earliest, latest] = ["earliest", "latest"].map(|end| event[end].as_i64().unwrap());
    (subject(event), Window { earliest, latest, certain: event["certain"] == true })
}
