//! The virtual machine: its power, its network cable and its shell.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nodeloss_sandbox::Programs;
use tempfile::TempDir;

use crate::beside;
use crate::process::{PATIENCE, Ran, Running, eventually, run};

/// The name that `image.sh` gives the machine, which has the address 10.0.2.15.
pub const NODE: &str = "oak-1";

/// Dropping it stops the machine and discards its disk.
pub struct Machine {
    _qemu: Running,
    folder: TempDir,
}

pub fn ip(arguments: &str) {
    run(Command::new(Programs::locate("ip").unwrap()).args(arguments.split(' '))).text();
}

/// One cable, from the test at 10.0.2.100 to the machine.
pub fn make_network() {
    let links = fs::read_to_string("/proc/net/route").unwrap();
    assert!(links.lines().count() <= 1, "this network namespace is not the test's own");
    ip("link set lo up");
    ip("tuntap add cable mode tap");
    ip("address add 10.0.2.100/24 dev cable");
}

impl Machine {
    /// Starts it from a copy of the image, and does not wait for it. Its `/dev/vdb` holds `program`,
    /// since ssh would take a minute to copy that.
    pub fn start(image: &Path, program: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (here, image) = (folder.path().display(), image.display());
        run(Command::new("cp").arg(format!("{image}/disk")).arg(folder.path())).text();
        // An emulated CPU needs seconds for each new connection, so they share one.
        let settings = format!(
            "HostName 10.0.2.15\nUser root\nIdentityFile {image}/key\nIdentitiesOnly yes\n\
             BatchMode yes\nUserKnownHostsFile {here}/known_hosts\nStrictHostKeyChecking accept-new\n\
             KexAlgorithms curve25519-sha256\nLogLevel ERROR\nConnectTimeout 30\n\
             ControlMaster auto\nControlPath {here}/ssh.sock\nControlPersist yes\n"
        );
        fs::write(folder.path().join("ssh_config"), settings).unwrap();
        let (ssh, wrapper) = (Programs::locate("ssh").unwrap(), folder.path().join("ssh"));
        let script = format!("#!/bin/sh\nexec '{}' -F '{here}/ssh_config' \"$@\"\n", ssh.display());
        fs::write(&wrapper, script).unwrap();
        fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755)).unwrap();

        let hardware = "-accel tcg,tb-size=768 -cpu Nehalem -smp 1 -m 1280 -nodefaults -display none \
            -serial file:console.log -monitor unix:monitor,server,nowait -device virtio-rng-pci \
            -drive file=disk,format=raw,if=virtio,cache=unsafe -device virtio-net-pci,netdev=net,romfile= \
            -netdev tap,id=net,ifname=cable,script=no,downscript=no";
        let mut qemu = Command::new(Programs::locate("qemu-system-x86_64").unwrap());
        qemu.current_dir(&folder).args(hardware.split_whitespace());
        qemu.args(["-kernel", &format!("{image}/vmlinuz"), "-initrd", &format!("{image}/initrd")]);
        qemu.args([
            "-append",
            "root=/dev/vda ro console=ttyS0 net.ifnames=0 mitigations=off quiet",
        ]);
        qemu.args([
            "-drive",
            &format!("file={},format=raw,if=virtio,readonly=on", program.display()),
        ]);
        let qemu = Running::start(&mut qemu, &folder.path().join("qemu.log"));
        let machine = Self { _qemu: qemu, folder };
        machine.connect();
        machine
    }

    /// It has the console's log, and an `ssh` that reaches only this machine.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn ssh(&self) -> Command {
        let mut ssh = Command::new("timeout");
        ssh.arg(PATIENCE.as_secs().to_string()).arg(self.folder().join("ssh")).arg(NODE);
        ssh
    }

    /// Runs a script in the machine, as root. It ends at the first command that fails.
    pub fn shell(&self, script: &str) -> Ran {
        run(self.ssh().arg(format!("set -e\n{script}")))
    }

    pub fn write(&self, to: &str, text: &str) {
        let file = self.folder().join("upload");
        fs::write(&file, text).unwrap();
        run(self.ssh().arg(format!("cat > {to}")).stdin(File::open(file).unwrap())).text();
    }

    /// Copies what one of its folders has into a new folder.
    pub fn copy_out(&self, folder: &str, to: &Path) {
        let archive = self.folder().join("download");
        let pack = format!("tar -C {folder} -c .");
        run(self.ssh().arg(pack).stdout(File::create(&archive).unwrap())).text();
        fs::create_dir(to).unwrap();
        run(Command::new("tar").arg("-xmf").arg(archive).current_dir(to)).text();
    }

    /// Waits until it takes a new connection, and returns the ID of this boot.
    pub fn log_in(&self) -> String {
        run(self.ssh().args(["-O", "exit"]));
        let mut boot = String::new();
        eventually("a login", || {
            boot = self.shell("cat /proc/sys/kernel/random/boot_id").stdout;
            !boot.is_empty()
        });
        boot
    }

    pub fn connect(&self) {
        ip("link set cable up");
    }

    /// The machine runs on, and is not told.
    pub fn disconnect(&self) {
        ip("link set cable down");
    }

    /// The command of its fence agent.
    pub fn power_switch(&self) -> [PathBuf; 2] {
        [beside("power.sh"), self.folder().join("monitor")]
    }

    /// `action` is `on`, `off` or `status`.
    pub fn power(&self, action: &str) -> Ran {
        let script = r#"echo "action=$0" | "$1" "$2""#;
        run(Command::new("sh").args(["-c", script, action]).args(self.power_switch()))
    }
}
