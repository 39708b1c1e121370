//! What the collector learns beyond the output of the usual tools. It is stored as `facts.json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeloss_model::Quantity;
use serde::{Deserialize, Serialize};

use crate::Quote;
use crate::certs::Certificate;
use crate::view::View;

pub(crate) const SCHEMA: &str = "nodeloss.evidence/1";

/// `facts.json` in saved evidence.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub schema: String,
    pub host: Option<String>,
    /// By the node's own clock.
    pub collected_at: Option<Timestamp>,
    /// The unit that runs the kubelet.
    pub unit: Option<String>,
    pub runtime_unit: Option<String>,
    pub runtime_socket: Option<String>,
    /// Of k3s or RKE2.
    pub data_folder: Option<String>,
    /// Whether each of those starts at boot, by its link in `/etc/systemd`.
    pub enabled: BTreeMap<String, bool>,
    pub settings: Option<Settings>,
    /// Why the kubelet's config file cannot be loaded.
    pub broken_config: Option<Quote>,
    pub runtime_cgroup_driver: Option<Quote>,
    /// The state letter of the kubelet's process, or empty if there is none.
    pub kubelet_process: Option<String>,
    pub largest_processes: Vec<String>,
    pub load: Option<Load>,
    /// How many seconds old the journal's newest line is, of whatever unit.
    pub journal_age: Option<i64>,
    /// By the name of each flag, the file that gives it to the kubelet. Values are not kept.
    pub flag_files: BTreeMap<String, String>,
    /// Which of the programs that repairs use are installed.
    pub programs: Option<Vec<String>>,
    /// By mount point, what the kernel calls its device, such as `dm-0`.
    pub devices: BTreeMap<String, String>,
    /// With links resolved.
    pub kubelet_folder: Option<String>,
    pub runtime_folder: Option<String>,
    /// Their lines in the mount table.
    pub read_only_mounts: Vec<Quote>,
    /// Folders whose file system did not answer.
    pub hung_folders: Vec<String>,
    pub largest_folders: Vec<String>,
    /// What turns swap on at boot, other than fstab.
    pub swap_units: Vec<String>,
    pub certificates: Vec<Certificate>,
    pub api_path: Option<ApiPath>,
    pub clock_offset: Option<ClockOffset>,
    /// What could not be seen, and why.
    pub gaps: Vec<String>,
    /// Those of the gaps that leave the list of certificates in doubt.
    pub certificate_gaps: Vec<String>,
    pub cluster: Option<View>,
}

/// How a gap ends if its probe got no answer. Saved evidence has these words.
pub(crate) const TIMED_OUT: &str = "it timed out";
pub(crate) const STALLED: &str = "the ssh connection stalled or broke";

impl Facts {
    /// The gaps that are probes which got no answer.
    pub(crate) fn unanswered(&self) -> impl Iterator<Item = &String> {
        self.gaps.iter().filter(|gap| gap.ends_with(TIMED_OUT) || gap.ends_with(STALLED))
    }

    /// How much of `total` the kubelet wants free. Setting any threshold drops the defaults of the
    /// others, and 100% turns one off (`pkg/kubelet/eviction/helpers.go`).
    pub fn eviction_threshold(&self, signal: &str, default: &str, total: f64) -> f64 {
        let given = self
            .settings
            .as_ref()
            .map(|settings| &settings.eviction_hard)
            .filter(|all| !all.is_empty());
        let text = given.map_or(default, |all| all.get(signal).map_or("0", String::as_str));
        match text.strip_suffix('%').map(str::parse::<f64>) {
            Some(Ok(percent)) if percent < 100.0 => total * percent / 100.0,
            Some(_) => 0.0,
            None => text.parse::<Quantity>().map_or(0.0, |amount| amount.amount_of(signal) as f64),
        }
    }
}

/// The kubelet's own, from its flags and config files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub source: String,
    pub fail_swap_on: bool,
    pub cgroup_driver: Option<String>,
    /// By signal, such as `nodefs.available`. Empty for the defaults.
    pub eviction_hard: BTreeMap<String, String>,
}

/// A connection from the node to the server in the kubelet's kubeconfig.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct ApiPath {
    pub server: String,
    pub failure: Option<String>,
    /// The lines of `/etc/hosts` that have the server's name, also in a comment.
    #[serde(default, rename = "hostsLines")]
    pub hosts_lines: Vec<Quote>,
}

/// How busy the node is.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Load {
    /// Over the last minute. It also counts the tasks that wait for a disk.
    pub average: f64,
    pub runnable: u64,
    pub cpus: Option<u64>,
    /// The percentage of the last minute in which some task waited for a CPU.
    pub cpu_wait: Option<f64>,
    /// Processes and threads.
    pub tasks: u64,
    /// The lower of `kernel.pid_max` and `kernel.threads-max`.
    pub task_limit: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct ClockOffset {
    /// Positive if the node is ahead.
    pub seconds: i64,
    pub against: String,
}
