//! `controller --mode replace`, while a real kubelet joins, fails in both ways and comes back.

use nodeloss_sandbox::has_condition;

use crate::cluster::Cluster;
use crate::forecast::power_cut;
use crate::machine::NODE;
use crate::process::{Running, eventually};

pub fn replace(cluster: &mut Cluster) {
    cluster.machine.shell("kubeadm reset --force").text();
    cluster.kubectl(&format!("delete node {NODE}"));
    cluster.kubectl(&format!("delete pods -A --force --field-selector spec.nodeName={NODE}"));
    cluster
        .restart_manager(&["--controllers=-node-lifecycle-controller,-taint-eviction-controller"]);
    let mut command = cluster.command("controller --mode replace");
    let controller = Running::start(&mut command, &cluster.results.join("controller.log"));

    // Admission gives a new Node the not-ready taint, which only the controller now removes.
    cluster.join();

    cluster.machine.shell("systemctl stop containerd").text();
    eventually("the not-ready taint", || {
        let node = cluster.node(NODE);
        has_condition(&node, "Ready", "False")
            && node["spec"]["taints"].to_string().contains("NoExecute")
    });
    cluster.machine.shell("systemctl start containerd").text();
    cluster.wait_until_healthy();

    // The forecast takes the controller's rules from its Lease.
    power_cut(cluster);

    drop(controller);
    cluster.kubectl("delete lease -n kube-system nodeloss-controller");
    cluster.restart_manager(&[]);
}
