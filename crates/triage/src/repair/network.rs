//! Repairs of the path to the API server, and of the pod network.

use nodeloss_input::distribution::Distribution;
use nodeloss_input::shell_word;

use super::{Plan, Remedy};

impl Plan<'_> {
    pub(super) fn network(&mut self, remedy: &Remedy) {
        if let Remedy::ReachApi(server) = remedy {
            let url = shell_word(&format!(
                "{}/livez",
                server.as_deref().unwrap_or("https://API-SERVER:6443")
            ));
            let summary = "Try the path from the node, and from a healthy one. Any HTTP status \
                means that it is open.";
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
            let summary = "If all fail, look at the load balancer, and on a control-plane node \
                at the server.";
            let look = match self.evidence.distribution() {
                // Its control plane runs in its own process.
                Some(Distribution::K3s) => "systemctl status k3s",
                _ => "{CRICTL} ps -a --name 'kube-apiserver|etcd'",
            };
            self.step(summary, &[look]);
            self.step(
                "If the kubelet has not reconnected a minute after the path is open, restart it.",
                &["systemctl restart {KUBELET}"],
            );
            return;
        }
        let summary = "Find the network plugin's pod on this node, and read its log. If there \
            is none, install the plugin.";
        self.step(summary, &["kubectl get pods -A -o wide --field-selector spec.nodeName={NODE}"]);
        self.step(
            "That pod writes the configuration. Once it has, the runtime picks it up.",
            &["ls -l {CNI_ETC}"],
        );
        self.step(
            "If the file is there and nothing changes, restart the runtime.",
            &["systemctl restart {RUNTIME}"],
        );
    }
}
