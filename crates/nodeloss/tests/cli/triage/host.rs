//! A node's root in a temporary folder, with stand-ins for systemd's tools.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

use super::{Report, ask};
use crate::run::command;

pub const CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const SOCKET: &str = "/run/containerd/containerd.sock";
pub const CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// However full the disk under the tests is, it is not short.
pub const LENIENT: &str =
    "kind: KubeletConfiguration\ncgroupDriver: systemd\nevictionHard: {memory.available: 100Mi}\n";
/// A busy machine must not make a sound node look hung.
pub const PATIENT: &str = "--timeout 60s";

/// A real `chroot` needs root. This one finds the tree's tools, and no others.
const CHROOT: &str = r#"root=$1 tool=$2; shift 2; [ -x "$root/bin/$tool" ] || exit 127; cd "$root" && exec "bin/$tool" "$@""#;
const SYSTEMCTL: &str = r#"for unit; do :; done; /bin/cat "units/$unit" 2>/dev/null || { echo "Unit $unit could not be found."; exit 4; }"#;
const JOURNALCTL: &str = r#"for unit; do :; done; /bin/cat "journal/${unit#--unit=}" 2>/dev/null || echo "-- No entries --""#;

pub struct Host(TempDir);

/// A certificate that is valid between these days from now, and its key, as PEM.
pub fn issue(from: i64, until: i64) -> (String, String) {
    let day =
        |days: i64| SystemTime::from(Timestamp::now() + SignedDuration::from_hours(24 * days + 1));
    let mut params = rcgen::CertificateParams::new(["node.test".to_owned()]).unwrap();
    (params.not_before, params.not_after) = (day(from).into(), day(until).into());
    let key = rcgen::KeyPair::generate().unwrap();
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

impl Host {
    /// A running machine with nothing of Kubernetes.
    pub fn bare() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        host.script(&host.tools().join("chroot"), CHROOT);
        host.tool("systemctl", SYSTEMCTL);
        host.tool("journalctl", JOURNALCTL);
        host.tool("dmesg", "echo '[1.0] Linux'");
        host.write("/etc/hostname", "w1\n");
        host.write("/etc/fstab", "/dev/vda1 / ext4 rw 0 1\n");
        host.write("/proc/swaps", "Filename\tType\tSize\tUsed\tPriority\n");
        host.write(
            "/proc/meminfo",
            "MemTotal: 8000000 kB\nMemFree: 90000 kB\nMemAvailable: 5000000 kB\n",
        );
        host.process(1, "systemd", "init");
        host.write("/proc/1/mounts", "/dev/vda1 / ext4 rw 0 0\n");
        host
    }

    /// Its runtime has no socket yet, and its kubeconfig no server.
    pub fn kubeadm() -> Self {
        let host = Self::bare();
        for unit in ["kubelet", "containerd"] {
            host.unit(unit, "enabled", "active (running)");
        }
        host.process(
            700,
            "kubelet",
            &format!("kubelet --config={CONFIG} --kubeconfig /etc/kubernetes/kubelet.conf"),
        );
        host.write(CONFIG, LENIENT);
        host.client_certificate(-10, 355);
        host.kubeconfig("");
        host
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join("root")
    }

    /// What is on `PATH` outside the tree.
    pub fn tools(&self) -> PathBuf {
        self.0.path().join("tools")
    }

    /// A path for something that is not on the node.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// With its folder made, and any old file gone.
    pub fn fresh(&self, path: &str) -> PathBuf {
        let path = self.root().join(&path[1..]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.fresh(path), text).unwrap();
    }

    /// Written by a child, since a file that any thread of this process has open cannot be run.
    pub fn script(&self, path: &Path, body: &str) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#;
        assert!(
            Command::new("sh").args(["-c", write]).arg(path).arg(body).status().unwrap().success()
        );
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn tool(&self, name: &str, body: &str) {
        self.script(&self.fresh(&format!("/bin/{name}")), body);
    }

    pub fn process(&self, id: u32, name: &str, arguments: &str) {
        self.write(
            &format!("/proc/{id}/status"),
            &format!("Name:\t{name}\nState:\tS (sleeping)\nVmRSS:\t {id}000 kB\n"),
        );
        self.write(&format!("/proc/{id}/cmdline"), &arguments.replace(' ', "\0"));
    }

    pub fn end_process(&self, id: u32) {
        fs::remove_dir_all(self.root().join(format!("proc/{id}"))).unwrap();
    }

    pub fn unit(&self, name: &str, boot: &str, active: &str) {
        let since = (Timestamp::now() - Duration::from_secs(7200)).strftime("%a %F %T UTC");
        let status = format!(
            "* {name}.service\n Loaded: loaded (/lib/{name}.service; {boot})\n Active: {active} since {since}; 2h ago\n"
        );
        self.write(&format!("/units/{name}.service"), &status);
        self.journal(name, &["I0101 all is well"]);
    }

    /// Its lines are a few seconds apart, and end now.
    pub fn journal(&self, unit: &str, messages: &[&str]) {
        let line = |(message, ago): (&&str, u64)| {
            format!(
                "{} w1 {unit}[700]: {message}\n",
                (Timestamp::now() - Duration::from_secs(ago * 4)).strftime("%b %d %T")
            )
        };
        let lines = messages.iter().zip((0..messages.len() as u64).rev()).map(line);
        self.write(&format!("/journal/{unit}.service"), &lines.collect::<String>());
    }

    /// As rotation leaves it: with its key, behind a link to an absolute path. Returns the key.
    pub fn client_certificate(&self, from: i64, until: i64) -> String {
        let ((certificate, key), dated) =
            (issue(from, until), "/var/lib/kubelet/pki/kubelet-client-2020.pem");
        self.write(dated, &format!("{certificate}{key}"));
        symlink(dated, self.fresh(CLIENT)).unwrap();
        key
    }

    pub fn kubeconfig(&self, address: &str) {
        let server = if address.is_empty() {
            String::new()
        } else {
            format!("    server: https://{address}\n")
        };
        let text = format!(
            "clusters:\n- cluster:\n{server}users:\n- user:\n    client-certificate: {CLIENT}\n    client-key: {CLIENT}\n"
        );
        self.write("/etc/kubernetes/kubelet.conf", &text);
    }

    pub fn nodeloss(&self, subcommand: &str) -> Command {
        let mut command = command();
        command.env("PATH", self.tools()).args([subcommand, "--root"]).arg(self.root());
        command
    }

    pub fn triage(&self, arguments: &str) -> Report {
        let limit = if arguments.contains("--timeout") { "" } else { PATIENT };
        Report::of(ask(self.nodeloss("triage"), &format!("-o json {limit} {arguments}")))
    }

    pub fn certs(&self, arguments: &str) -> Report {
        Report::of(ask(self.nodeloss("certs"), &format!("-o json {PATIENT} {arguments}")))
    }

    /// Every path in the tree, with when it last changed.
    pub fn changes(&self) -> Vec<u8> {
        Command::new("find").arg(self.root()).args(["-printf", "%p %C@\n"]).output().unwrap().stdout
    }
}
