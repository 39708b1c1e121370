//! `fence` and `unfence`, with the virtual machine's power as the switch.

use nodeloss_sandbox::has_condition;
use serde_json::json;

use crate::cluster::Cluster;
use crate::forecast::{Loss, recover};
use crate::machine::NODE;

pub fn fence_and_unfence(cluster: &mut Cluster) {
    let machine = &cluster.machine;
    let methods = json!([{"command": machine.power_switch()}]);
    let config = json!({"version": 1, "nodes": [{"names": [NODE], "methods": methods}]});
    cluster.save("fence.json", &config.to_string());
    let nodeloss =
        |arguments: &str| cluster.nodeloss(&format!("{arguments} --fence-config fence.json"));
    let power = || machine.power("status").stdout;
    // One for each pod's sandbox, and one for its container.
    let containers = || machine.shell("pidof sleep").text().split_whitespace().count();

    cluster.save("check.txt", &nodeloss("fence --check").text());
    let refused = nodeloss(&format!("fence {NODE} --yes"));
    assert!(refused.code == Some(2) && refused.stderr.contains("--even-if-alive"), "{refused:?}");

    // The node is only cut off, so the StatefulSet's pod runs on.
    let loss = Loss::begin(cluster);
    let boot = machine.log_in();
    assert_eq!(containers(), 6);
    machine.disconnect();
    loss.wait_for_evictions();
    assert_eq!(power(), "Status: ON\n");

    cluster.save("fence.txt", &nodeloss(&format!("fence {NODE} --yes")).text());
    assert_eq!(power(), "Status: OFF\n");
    assert!(cluster.has_moved("db"));
    let node = cluster.node(NODE);
    assert!(has_condition(&node, "Ready", "Unknown"));
    assert!(node["spec"]["taints"].to_string().contains("out-of-service"), "{node}");

    machine.connect();
    cluster.save("unfence.txt", &nodeloss(&format!("unfence {NODE}")).text());
    assert_ne!(machine.log_in(), boot);
    recover(cluster);
    // The real kubelet has started the DaemonSet's pod again, and neither of those that moved.
    assert_eq!(containers(), 2);
}
