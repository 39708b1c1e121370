//! The real `fence_virsh`, against a real `sshd` on loopback. Without `virsh` it always says OFF.

use std::fs;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::by_hand::{is_refused, lose};
use super::site::*;
use crate::rig::*;

pub const NODE: &str = "guest-1";

/// Returns the agent's options. The `PATH` of a login has only `folder`.
fn open_sshd(folder: &Path) -> Option<Value> {
    let (sshd, keygen) = (program("sshd")?, program("ssh-keygen")?);
    for key in ["host-key", "user-key"] {
        let mut make = Command::new(&keygen);
        assert!(
            make.args(["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(folder.join(key))
                .status()
                .unwrap()
                .success()
        );
    }
    let (here, config) = (folder.display(), folder.join("sshd.conf"));
    let settings = format!(
        "HostKey {here}/host-key\nAuthorizedKeysFile {here}/user-key.pub\nStrictModes no\nUsePAM no\n\
         PermitUserRC no\nPermitTTY no\nSetEnv PATH={here} HOME={here}\n"
    );
    fs::write(&config, settings).unwrap();
    // As root, sshd wants this empty folder, which its service would have made.
    let _ = fs::create_dir_all("/run/sshd");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut server = Command::new(&sshd);
            server.args(["-i", "-e", "-f"]).arg(&config).stderr(Stdio::null());
            server.stdin(OwnedFd::from(stream.try_clone().unwrap())).stdout(OwnedFd::from(stream));
            std::thread::spawn(move || server.status());
        }
    });
    let user = Command::new(program("id")?).arg("-un").output().unwrap().stdout;
    // With no terminal, the login is not written to this machine's records.
    let ssh_options = format!(
        "-F /dev/null -o UserKnownHostsFile={here}/known -o StrictHostKeyChecking=accept-new -T \
         '/usr/bin/env PS1=ready: /bin/bash --noprofile --norc -i 2>&1'"
    );
    Some(json!({
        "ip": "127.0.0.1", "ipport": port, "username": String::from_utf8(user).unwrap().trim(),
        "identity_file": folder.join("user-key"), "ssh_path": program("ssh")?, "ssh_options": ssh_options,
        "command_prompt": "ready:", "login_timeout": 30, "shell_timeout": 30, "plug": "{node}",
    }))
}

pub fn off_is_not_believed_from_a_host_without_virsh(rig: &Rig) {
    let folder = tempfile::tempdir().unwrap();
    let Some(options) = program("fence_virsh").and_then(|_| open_sshd(folder.path())) else {
        return;
    };
    let method = json!({"agent": "fence_virsh", "options": options, "attempts": 1});
    let flag = config(rig, "virsh", json!({"nodes": [{"names": [NODE], "methods": [method]}]}));
    let virsh = folder.path().join("virsh");
    fs::write(&virsh, "#!/bin/sh\necho running\n").unwrap();
    fs::set_permissions(&virsh, fs::Permissions::from_mode(0o755)).unwrap();
    let ran = rig.nodeloss(&format!("fence --check {flag}"));
    assert!(ran.code == Some(0) && ran.stdout.contains("fence_virsh says ON"), "{}", ran.stdout);

    // This check takes back the first one's ON.
    fs::remove_file(virsh).unwrap();
    let ran = rig.nodeloss(&format!("fence --check {flag}"));
    assert!(
        ran.code == Some(1) && ran.stdout.contains("OFF, but the node is running"),
        "{}",
        ran.stdout
    );

    lose(rig, NODE);
    is_refused(rig.nodeloss(&format!("fence {NODE} {flag} --yes")), "ever said ON");
    assert_untouched(rig, NODE);
}
