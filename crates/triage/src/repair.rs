//! The commands that fix each fault, in order. nodeloss only prints them.

mod clock;
mod config;
mod credentials;
mod etcd;
mod further;
mod network;
mod resources;
mod tools;

use nodeloss_model::shell_word;

use crate::{Cause, Evidence, Step, Suspect};
pub(crate) use further::Part;
pub(crate) use resources::keep_swap_off;
pub(crate) use tools::PROGRAMS;

const STUCK_TASKS: &str = "ps -eo pid,stat,wchan:30,comm | awk '$2 ~ /^D/'";

#[derive(Debug, Clone)]
pub(crate) enum Remedy {
    StartKubelet,
    RestartKubelet,
    RestoreProgram,
    FixConfig,
    FixEndpoint,
    FixKubeconfig,
    MatchCgroupDrivers,
    UseCgroupV2,
    EnableCgroup,
    RaiseLimits,
    SetStateFileAside,
    SetSysctls,
    SwapOff,
    StartRuntime,
    EnableCri,
    RestartRuntime,
    /// With the mount point.
    FreeBytes(String),
    FreeInodes(String),
    RepairFilesystem,
    FreeMemory,
    FreePids,
    FreeCpu,
    ExamineKernel,
    Readmit,
    ResetNodePassword,
    /// With the name that the credentials are for.
    RestoreName(Option<String>),
    ShrinkEtcd,
    ExamineEtcd,
    RenewKubelet,
    RenewControlPlane,
    SetClock,
    ReachApi {
        /// Its URL.
        server: Option<String>,
        is_unresolved: bool,
    },
    StartCni,
    LookFurther(Vec<Part>),
}

impl Remedy {
    pub fn treats(&self) -> (Suspect, Cause) {
        use Remedy::*;
        match self {
            StartKubelet | RestartKubelet | RestoreProgram => {
                (Suspect::Kubelet, Cause::KubeletStopped)
            }
            FixConfig | FixEndpoint | FixKubeconfig | MatchCgroupDrivers | UseCgroupV2
            | EnableCgroup | RaiseLimits | SetStateFileAside | SetSysctls => {
                (Suspect::Kubelet, Cause::KubeletConfig)
            }
            SwapOff => (Suspect::Swap, Cause::SwapEnabled),
            StartRuntime | EnableCri => (Suspect::Runtime, Cause::RuntimeDown),
            RestartRuntime => (Suspect::Runtime, Cause::RuntimeHung),
            FreeBytes(_) => (Suspect::Disk, Cause::DiskFull),
            RepairFilesystem => (Suspect::Disk, Cause::FilesystemReadOnly),
            FreePids => (Suspect::Pids, Cause::PidsExhausted),
            FreeCpu => (Suspect::Cpu, Cause::CpuStarved),
            ExamineKernel => (Suspect::Kernel, Cause::KernelFault),
            Readmit | ResetNodePassword => (Suspect::Credentials, Cause::CredentialsRefused),
            RestoreName(_) => (Suspect::Credentials, Cause::NodeNameMismatch),
            ShrinkEtcd | ExamineEtcd => (Suspect::Etcd, Cause::EtcdUnhealthy),
            FreeInodes(_) => (Suspect::Disk, Cause::InodesExhausted),
            FreeMemory => (Suspect::Memory, Cause::MemoryExhausted),
            RenewKubelet | RenewControlPlane => (Suspect::Certificates, Cause::CertificateExpired),
            SetClock => (Suspect::Clock, Cause::ClockSkew),
            ReachApi { .. } => (Suspect::Api, Cause::ApiUnreachable),
            StartCni => (Suspect::Cni, Cause::CniNotReady),
            LookFurther(_) => (Suspect::Kubelet, Cause::Unknown),
        }
    }
}

/// Steps as they are written. In a command, a word in braces such as `{KUBELET}` or `{CRICTL}`
/// stands for what this node calls that: see [`Plan::expand`].
struct Plan<'a> {
    evidence: &'a Evidence,
    steps: Vec<Step>,
}

impl Plan<'_> {
    fn step(&mut self, summary: &str, commands: &[&str]) -> &mut Step {
        let fill = |command: &&str| {
            let value = |found: &regex::Captures<'_>| {
                self.expand(&found[1]).unwrap_or_else(|| found[0].to_owned())
            };
            pattern!(r"\{([A-Z_]+)\}").replace_all(command, value).into_owned()
        };
        let commands = commands.iter().map(fill).collect();
        self.steps.push_mut(Step { summary: summary.to_owned(), commands, destructive: false })
    }

    fn destructive(&mut self, summary: &str, commands: &[&str]) {
        self.step(summary, commands).destructive = true;
    }

    /// `commands` read the journal, and any log that is a file follows them.
    fn read_logs(&mut self, summary: &str, commands: &[&str]) {
        let files = self.tail_of_log_files();
        self.step(summary, commands).commands.extend(files);
    }

    fn reboot(&mut self, summary: &str) {
        self.destructive(summary, &["kubectl cordon {NODE}", "systemctl reboot"]);
        self.step("After a reboot, let pods onto the node again.", &["kubectl uncordon {NODE}"]);
    }

    fn restart_kubelet(&mut self) {
        self.step("Restart the kubelet. Its pods keep running.", &["systemctl restart {KUBELET}"]);
    }

    /// Where the kubelet's flags and settings are written.
    fn config_files(&self) -> String {
        match (self.evidence.distribution(), &self.evidence.facts.settings) {
            (Some(distribution), _) => distribution.config_file(),
            (None, settings) => {
                let config = settings
                    .as_ref()
                    .map_or("/var/lib/kubelet/config.yaml", |settings| &settings.source);
                format!("{} /var/lib/kubelet/kubeadm-flags.env", shell_word(config))
            }
        }
    }

    fn kubelet(&mut self, remedy: &Remedy) {
        let files = self.config_files();
        match remedy {
            Remedy::StartKubelet => {
                let is_masked = self.evidence.kubelet.unit.as_ref().is_some_and(|unit| unit.masked);
                let commands = ["systemctl unmask {KUBELET}", "systemctl enable --now {KUBELET}"];
                let summary = "Unless it was stopped for maintenance, start the kubelet, and \
                    enable it at boot.";
                self.step(summary, &commands[usize::from(!is_masked)..]);
                return;
            }
            Remedy::RestartKubelet => {
                self.read_logs(
                    "Read the kubelet's log to see why it last exited.",
                    &["journalctl -u {KUBELET} -n 200 --no-pager"],
                );
            }
            Remedy::RestoreProgram => {
                let summary = "Reinstall the program that ExecStart names, at the cluster's \
                    version, or correct the path.";
                self.step(summary, &["systemctl cat {KUBELET}"]);
            }
            Remedy::FixConfig => self.fix_config(&files),
            Remedy::SetSysctls => self.set_sysctls(),
            Remedy::SetStateFileAside => return self.set_state_file_aside(),
            Remedy::EnableCgroup => {
                let summary = "Turn on the controller that the error names: add cgroup_enable=NAME \
                    to the kernel's command line, or take cgroup_disable out. If this list lacks \
                    it, the node needs a newer kernel.";
                self.step(summary, &["cat /proc/cgroups /proc/cmdline"]);
                return self.destructive(
                    "Reboot, which stops every pod on the node.",
                    &["systemctl reboot"],
                );
            }
            Remedy::FixEndpoint => {
                let summary = "Set the kubelet's runtime endpoint to the socket that answers.";
                let sockets = "ls -l /run/containerd/*.sock /run/crio/*.sock /run/cri-dockerd.sock 2>/dev/null";
                self.step(summary, &[sockets, &format!("grep -si 'runtime.\\?endpoint' {files}")]);
            }
            Remedy::MatchCgroupDrivers => {
                let search = "grep -rsiE 'SystemdCgroup|cgroup_manager|cgroupdriver' {CONTAINERD_ETC} /etc/crio /etc/docker";
                self.step(
                    "Set both drivers to systemd.",
                    &[&format!("grep -i 'cgroup.\\?driver' {files}"), search],
                );
                self.destructive(
                    "Drain the node, since running pods cannot change cgroup driver.",
                    &["kubectl drain {NODE} --ignore-daemonsets"],
                );
                self.step("Restart the runtime.", &["systemctl restart {RUNTIME}"]);
            }
            Remedy::UseCgroupV2 => return self.use_cgroup_v2(&files),
            _ => {
                let commands = [
                    "sysctl -w fs.inotify.max_user_instances=8192",
                    "sysctl -w fs.inotify.max_user_watches=1048576",
                ];
                self.step(
                    "Raise the limits, and keep them in /etc/sysctl.d. For open files, \
                    raise the unit's LimitNOFILE.",
                    &commands,
                );
            }
        }
        self.reload_kubelet();
    }

    fn use_cgroup_v2(&mut self, files: &str) {
        let setting = match self.evidence.distribution() {
            Some(_) => "add fail-cgroupv1=false under kubelet-arg in this file",
            None => "set failCgroupV1: false in the first of these files",
        };
        let summary = format!("To bring the node back now, allow cgroup v1: {setting}.");
        self.step(&summary, &[&format!("cat {files}")]);
        self.reload_kubelet();
        let summary = "Support for cgroup v1 will be removed. When you can, add \
            systemd.unified_cgroup_hierarchy=1 to the kernel's command line and reboot, or move to \
            a newer OS image. stat then prints cgroup2fs.";
        let commands = [
            "kubectl drain {NODE} --ignore-daemonsets",
            "systemctl reboot",
            "stat -fc %T /sys/fs/cgroup",
            "kubectl uncordon {NODE}",
        ];
        self.destructive(summary, &commands);
    }

    fn reload_kubelet(&mut self) {
        let commands = [
            "systemctl daemon-reload",
            "systemctl reset-failed {KUBELET}",
            "systemctl restart {KUBELET}",
        ];
        self.step("Restart the kubelet.", &commands);
    }

    fn runtime(&mut self, remedy: &Remedy) {
        let has_failed = self.evidence.runtime.failure().is_some();
        match remedy {
            Remedy::EnableCri => {
                let summary = "Take \"cri\" out of disabled_plugins, or fix what the plugin's \
                    error names. From 1.26, the kubelet needs containerd 1.6 or later.";
                self.step(
                    summary,
                    &[
                        "grep -n disabled_plugins {CONTAINERD_ETC}/config.toml",
                        "{CTR} plugins ls | grep cri",
                    ],
                );
                if self.embedded_containerd().is_some() {
                    self.step(
                        "That file is regenerated at each start, so edit the template beside it.",
                        &["ls {CONTAINERD_ETC}"],
                    );
                }
            }
            Remedy::RestartRuntime => {
                let summary = "Look for processes that are stuck in the kernel, and for the \
                    mount that they wait on.";
                self.step(summary, &[STUCK_TASKS, "dmesg -T | tail -n 50"]);
            }
            _ if has_failed => {
                self.read_logs(
                    "Read the runtime's last error, and fix what it names.",
                    &["journalctl -u {RUNTIME} -n 50 --no-pager"],
                );
            }
            _ => {}
        }
        let commands = [
            "systemctl enable {RUNTIME}",
            "systemctl reset-failed {RUNTIME}",
            "systemctl restart {RUNTIME}",
        ];
        let is_disabled =
            self.evidence.runtime.unit.as_ref().is_some_and(|unit| unit.enabled == Some(false));
        let commands = &commands[if is_disabled {
            0
        } else if has_failed {
            1
        } else {
            2
        }..];
        if self.evidence.runtime_name() == "docker" {
            self.destructive(
                "Restart the runtime. Without live-restore, Docker stops every container.",
                commands,
            );
        } else {
            self.step("Restart the runtime. Containers keep running.", commands);
        }
        if !self.evidence.kubelet.is_up() {
            self.restart_kubelet();
        }
        if matches!(remedy, Remedy::RestartRuntime) {
            self.reboot("Only if it hangs again: reboot, which stops every pod on the node.");
        }
    }
}

/// For a cause that is only a lead. The steps after a destructive one rely on it, so they go too.
pub(crate) fn withhold_destructive(steps: &mut Vec<Step>) {
    if let Some(first) = steps.iter().position(|step| step.destructive) {
        let summary = "The rest of this repair deletes data or stops pods, so it is shown only \
            once more evidence confirms the cause.";
        steps.truncate(first);
        steps.push(Step { summary: summary.to_owned(), commands: Vec::new(), destructive: false });
    }
}

pub(crate) fn steps(evidence: &Evidence, remedy: &Remedy) -> Vec<Step> {
    let mut plan = Plan { evidence, steps: Vec::new() };
    if let Remedy::LookFurther(unseen) = remedy {
        plan.look_further(unseen);
        return plan.steps;
    }
    if !evidence.is_from_node || evidence.is_excerpt() {
        plan.go_to_node("Confirm the cause on the node first.");
    }
    if evidence.will_refuse_swap() && !matches!(remedy, Remedy::SwapOff) {
        plan.step(
            "Turn swap off first, or the kubelet will refuse to start again.",
            &["swapoff -a"],
        );
    }
    match remedy.treats().0 {
        _ if matches!(remedy, Remedy::FixKubeconfig) => plan.credentials(remedy),
        Suspect::Kubelet => plan.kubelet(remedy),
        Suspect::Runtime => plan.runtime(remedy),
        Suspect::Swap
        | Suspect::Disk
        | Suspect::Memory
        | Suspect::Pids
        | Suspect::Cpu
        | Suspect::Kernel => plan.resources(remedy),
        Suspect::Certificates | Suspect::Credentials => plan.credentials(remedy),
        Suspect::Clock => plan.set_clock(),
        Suspect::Etcd => plan.etcd(remedy),
        Suspect::Api | Suspect::Cni => plan.network(remedy),
    }
    let summary = "Check that the repair worked. This needs a kubeconfig; on a node that has none, \
        leave out the name.";
    plan.step(summary, &["nodeloss triage --verify {NODE}"]);
    plan.steps
}
