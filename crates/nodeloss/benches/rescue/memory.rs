//! The peak memory of the largest of three replicas, with and without `--rescue`, in each mode. With
//! it, they also rescue a node.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use nodeloss_sandbox::{Link, Network, Options, Programs, Sandbox};
use serde_json::{Value, json};

use crate::common::pod_spec::pod_spec;
use crate::{NAMESPACE, name, node, start_replicas};

const MOST: f64 = 1.25;
const WARM_UP: Duration = Duration::from_secs(35);
/// One thread renews every Lease, and on a small machine it falls behind at the usual pace.
const SLOW_HEARTBEATS: [&str; 2] = ["--heartbeat-interval=30s", "--node-monitor-grace-period=150s"];
const PODS: &str = "/api/v1/pods";

/// Returns whether the target is met.
pub fn measure(network: &Network, nodes: usize, pods_per_node: usize) -> Result<bool> {
    ensure!(nodes >= 12, "NODELOSS_NODES must be at least 12");
    // It would taint each new node, and no controller is there yet to take that off.
    let server_flags = vec!["--disable-admission-plugins=TaintNodesByCondition".to_owned()];
    let sandbox = Sandbox::start_idle(
        &Programs::find()?,
        &Options { server_flags, heartbeat_seconds: 30, ..Options::default() },
    )?;
    sandbox.kubectl(["create", "namespace", NAMESPACE])?;
    for number in 0..nodes {
        let refusals = sandbox.load(&node_with_pods(network, number, pods_per_node))?;
        ensure!(refusals.is_empty(), "the API server refused {refusals:?}");
        if (number + 1) % 100 == 0 || number + 1 == nodes {
            let starting = format!("{PODS}?fieldSelector=status.phase%3DPending");
            sandbox.wait_until("the pods to run", &starting, <[Value]>::is_empty)?;
            eprintln!("Loaded {} of {nodes} nodes", number + 1);
        }
    }
    // Alongside mode needs some work. This selects no node.
    let fences = tempfile::NamedTempFile::new()?;
    let entry = json!({"names": ["none"], "methods": [{"command": ["/bin/false"]}]});
    std::fs::write(&fences, json!({"version": 1, "after": "30s", "nodes": [entry]}).to_string())?;
    let fencing = format!("--fence-config={}", fences.path().display());

    println!("\nPeak memory at {nodes} nodes and {} pods\n", nodes * pods_per_node);
    println!("{:18}{:>10}{:>14}{:>8}{:>9}", "", "Without", "With rescue", "Ratio", "At most");
    let mut is_met = true;
    for (lost, flags) in [(3, &["--mode=alongside", &fencing][..]), (4, &["--mode=replace"])] {
        let without = peak(&sandbox, flags, || Ok(()))?;
        let with =
            peak(&sandbox, &[flags, &["--rescue"]].concat(), || rescue(&sandbox, network, lost))?;
        let (mode, ratio) = (flags[0], with / without);
        println!("{mode:18}{without:>7.1} MB{with:>11.1} MB{ratio:>8.2}{MOST:>9}");
        is_met &= ratio <= MOST;
    }
    Ok(is_met)
}

/// In megabytes.
fn peak(sandbox: &Sandbox, flags: &[&str], meanwhile: impl Fn() -> Result<()>) -> Result<f64> {
    let mut replicas = start_replicas(sandbox, &[flags, &SLOW_HEARTBEATS].concat())?;
    sleep(WARM_UP);
    meanwhile()?;
    replicas.iter_mut().try_fold(0.0, |most, it| Ok(f64::max(most, it.peak_bytes()? / 1e6)))
}

fn rescue(sandbox: &Sandbox, network: &Network, lost: usize) -> Result<()> {
    let (node, is_deleted) =
        (name(lost), |pod: &Value| pod["metadata"]["deletionTimestamp"].is_string());
    sandbox.silence(&node)?;
    network.set(lost, Link::Dropping)?;
    let pods = format!("{PODS}?fieldSelector=spec.nodeName%3D{node}");
    sandbox.wait_until("the rescue", &pods, |pods| pods.iter().all(is_deleted))?;
    network.set(lost, Link::Up)?;
    Ok(sandbox.recover(&node)?)
}

/// No controller manager runs, so the ReplicaSet only has to exist.
fn node_with_pods(network: &Network, number: usize, pods: usize) -> Vec<Value> {
    let (app, spec) = (format!("app-{number}"), pod_spec(&format!("app-{number}"), Some(300), 100));
    let metadata =
        |name: &str| json!({"name": name, "namespace": NAMESPACE, "labels": {"app": app}});
    let template = json!({"metadata": {"labels": {"app": app}}, "spec": spec});
    let set = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata(&app),
        "spec": {"selector": {"matchLabels": {"app": app}}, "template": template},
    });
    let pod = |slot: usize| {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata(&format!("{app}-{slot}")), "spec": spec});
        pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": true}]);
        pod["spec"]["nodeName"] = json!(name(number));
        pod
    };
    [node(network, number), set].into_iter().chain((0..pods).map(pod)).collect()
}
