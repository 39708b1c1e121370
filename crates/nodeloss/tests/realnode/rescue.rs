//! `controller --rescue`, for a real machine that loses its kubelet, and then its network for a while.

use std::fs;

use serde_json::json;

use crate::cluster::Cluster;
use crate::machine::{NODE, ip};
use crate::process::{Running, eventually, pause};

const WITNESSES: [&str; 2] = ["oak-2", "oak-3"];

/// Whether the DaemonSet's Service sends traffic to the real node.
fn is_in_service(cluster: &Cluster) -> bool {
    let path =
        "/apis/discovery.k8s.io/v1/endpointslices?labelSelector=kubernetes.io/service-name%3Dagent";
    let slices = cluster.sandbox.list(path).unwrap();
    let mut endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
    endpoints.any(|it| it["nodeName"] == NODE && it["conditions"]["ready"] == true)
}

pub fn undone(cluster: &mut Cluster) {
    // A witness must reach some other node. The test's own end of the cable resets the connection.
    let set_addresses = |addresses| {
        let patch = json!({"status": {"addresses": addresses}});
        cluster.kubectl(&format!(
            "patch node {} --subresource status -p {patch}",
            WITNESSES.join(" ")
        ));
    };
    set_addresses(json!([{"type": "InternalIP", "address": "10.0.2.100"}]));
    cluster.start_workloads();
    let log = |host: &str| cluster.results.join(format!("{host}.log"));
    let witnesses = WITNESSES.map(|host| {
        let mut command = cluster.command("controller --mode alongside --rescue");
        Running::start(command.env("NODE_NAME", host), &log(host))
    });
    let have_said =
        |text| WITNESSES.iter().any(|it| fs::read_to_string(log(it)).unwrap().contains(text));
    eventually("both witnesses", || have_said("witnesses=2"));
    pause(3);

    cluster.machine.shell("systemctl stop kubelet").text();
    eventually("an answer", || have_said("it answers a witness"));
    assert!(is_in_service(cluster) && cluster.serves_on("web") == [NODE]);
    cluster.machine.shell("systemctl start kubelet").text();
    let renewed = || {
        cluster.kubectl(&format!(
            "get lease -n kube-node-lease {NODE} -o jsonpath={{.spec.renewTime}}"
        ))
    };
    for _ in 0..2 {
        let before = renewed();
        eventually("a heartbeat", || renewed() != before);
    }
    cluster.wait_until_healthy();

    // With the cable down the witnesses have no route, which is a doubt. A router would say this.
    ip("route add unreachable 10.0.2.15");
    cluster.machine.disconnect();
    eventually("the replacement", || cluster.has_moved("web"));
    assert!(have_said("rescue deleted the pod") && !is_in_service(cluster));
    assert_eq!(cluster.serves_on("db"), [NODE]);

    ip("route delete unreachable 10.0.2.15");
    cluster.machine.connect();
    eventually("the pod to return to its Service", || is_in_service(cluster));
    eventually("the rescue to be undone", || {
        !cluster.node(NODE).to_string().contains("rescued-at")
    });
    cluster.wait_until_healthy();
    assert!(is_in_service(cluster));

    drop(witnesses);
    cluster.kubectl("delete lease -n kube-system nodeloss-rescuer nodeloss-witnesses");
    set_addresses(json!(null));
    cluster.delete_workloads();
}
