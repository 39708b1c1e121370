//! Tells k3s and RKE2 from other nodes. They run the kubelet and containerd in a service of their
//! own, so the usual commands do not work there.

use nodeloss_model::Node;

/// The socket of the containerd inside both.
pub const EMBEDDED_SOCKET: &str = "/run/k3s/containerd/containerd.sock";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Distribution {
    K3s,
    Rke2,
}

impl Distribution {
    const ALL: [Self; 2] = [Self::K3s, Self::Rke2];

    /// By its kubelet's version, such as `v1.34.3+rke2r1`.
    pub fn of_node(node: &Node) -> Option<Self> {
        Self::of_name(node.build.split_once('+')?.1)
    }

    /// By a name that starts with its own, such as that of its unit or its program.
    pub fn of_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|distribution| name.starts_with(distribution.name()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::K3s => "k3s",
            Self::Rke2 => "rke2",
        }
    }

    pub fn unit(self, is_server: bool) -> &'static str {
        match (self, is_server) {
            (Self::K3s, true) => "k3s",
            (Self::K3s, false) => "k3s-agent",
            (Self::Rke2, true) => "rke2-server",
            (Self::Rke2, false) => "rke2-agent",
        }
    }

    pub fn config_file(self) -> String {
        format!("/etc/rancher/{}/config.yaml", self.name())
    }

    /// Unless `data-dir` names another.
    pub fn default_data_folder(self) -> String {
        format!("/var/lib/rancher/{}", self.name())
    }

    /// The command. `data` is the data folder, quoted for a shell.
    pub fn crictl(self, data: &str) -> String {
        match self {
            Self::K3s => "k3s crictl".to_owned(),
            Self::Rke2 => format!("{data}/bin/crictl --config {data}/agent/etc/crictl.yaml"),
        }
    }

    /// The same for `ctr`.
    pub fn ctr(self, data: &str) -> String {
        match self {
            Self::K3s => "k3s ctr".to_owned(),
            Self::Rke2 => format!("{data}/bin/ctr --address {EMBEDDED_SOCKET}"),
        }
    }
}

/// The systemd unit that runs this node's kubelet.
pub fn kubelet_unit(node: &Node) -> &'static str {
    let is_server =
        node.is_control_plane() || node.labels.get("node-role.kubernetes.io/etcd").is_some();
    Distribution::of_node(node).map_or("kubelet", |distribution| distribution.unit(is_server))
}
