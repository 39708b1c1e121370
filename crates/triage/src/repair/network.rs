//! Repairs of the path to the API server, and of the pod network.

use nodeloss_input::distribution::Distribution;
use nodeloss_model::shell_word;

use super::{Plan, Remedy};

impl Plan<'_> {
    pub(super) fn network(&mut self, remedy: &Remedy) {
        if let Remedy::ReachApi(server) = remedy {
            let url = shell_word(&format!(
                "{}/livez",
                server.as_deref().unwrap_or("https://API-SERVER:6443")
            ));
            let summary = "Call the API server from this node, and from a healthy one. Any HTTP \
                status means that it is reachable.";
            self.step(summary, &[&format!("curl -ksS -m 5 {url}")]);
            let summary =
                "If only this node fails, look at its routes, DNS, firewall and proxy settings.";
            self.step(
                summary,
                &[
                    "ip route",
                    "cat /etc/resolv.conf",
                    "iptables -S OUTPUT",
                    "systemctl show {KUBELET} -p Environment",
                ],
            );
            let summary = "If every node fails, check the load balancer, and check the API server \
                on a control-plane node.";
            let look = match self.evidence.distribution() {
                // Its control plane runs in its own process.
                Some(Distribution::K3s) => "systemctl status k3s",
                _ => "{CRICTL} ps -a --name 'kube-apiserver|etcd'",
            };
            self.step(summary, &[look]);
            self.step(
                "If the kubelet has not reconnected a minute after the API server is reachable, \
                 restart it.",
                &["systemctl restart {KUBELET}"],
            );
            return;
        }
        let summary = "Find the network plugin's pod on this node, and read its log. If there \
            is none, install the plugin.";
        self.step(summary, &["kubectl get pods -A -o wide --field-selector spec.nodeName={NODE}"]);
        self.step(
            "Check that the pod has written the CNI configuration. The runtime picks it up by \
             itself.",
            &["ls -l {CNI_ETC}"],
        );
        self.step(
            "If the file is there and nothing changes, restart the runtime.",
            &["systemctl restart {RUNTIME}"],
        );
    }
}
