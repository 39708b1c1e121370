//! What the manual's reader has: a cluster, a node to log in to, and a folder of files.
//!
//! The cluster is a sandbox and the node a host tree. `ssh`, `sudo` and `systemctl` are stand-ins that
//! reach only those.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use nodeloss_sandbox::has_condition;
use serde_json::{Value, json};

use crate::build::*;
use crate::rig::{BUILT_INS_OFF, Rig, Running, eventually, pause};
use crate::run::{program, repository, run};
use crate::sandbox::{self, PODS};
use crate::triage::host::Host;

const NODE: &str = "worker-3";
/// These run until they are stopped.
const SERVERS: [&str; 3] = ["nodeloss watch", "nodeloss controller", "nodeloss exporter --listen"];
/// Exit status 1 is an answer from these, and a failure from any other.
const JUDGES: [&str; 6] = ["sweep", "plan", "check", "certs", "explain", "triage"];

pub struct Stage {
    _controller: Running,
    rig: Rig,
    host: Host,
    /// What the manual leaves to the reader, and what must not be this machine's.
    blanks: Vec<(&'static str, String)>,
}

impl Stage {
    pub fn set() -> Option<Self> {
        let (rig, host) =
            (Rig::start("replace", &[BUILT_INS_OFF])?, crate::triage::on_node::working());
        let _controller = rig.controller("--mode replace");
        host.write("/etc/hostname", NODE);
        let root = format!("--root {}", host.root().display());
        let blanks = vec![
            // The rig has a release of this name, and simulated pods of the chart's would only add noise.
            ("--install nodeloss ", "--install --dry-run=server manual ".to_owned()),
            ("../main/manifests/", "manifests/".to_owned()),
            ("IMAGE", "example.com/nodeloss".to_owned()),
            ("127.0.0.1:9714", "127.0.0.1:0".to_owned()),
            // The sandbox runs no exporter's pod. `incident/recorder.rs` fetches from real ones.
            ("--fetch ", "recordings ".to_owned()),
            ("https://shop.example.com/", serve_shop()),
            ("sudo nodeloss triage", format!("nodeloss triage {root}")),
            ("sudo nodeloss certs", format!("nodeloss certs {root}")),
            ("--ssh ", format!("{root} --ssh ")),
            ("--verify ", "--for 3s --verify ".to_owned()),
            ("nodeloss fence ", "nodeloss fence --yes ".to_owned()),
            ("nodeloss drill ", "nodeloss drill --yes ".to_owned()),
        ];
        let stage = Self { _controller, rig, host, blanks };
        stage.open_shop();
        stage.install_programs()?;
        stage.write_files();
        Some(stage)
    }

    fn home(&self) -> PathBuf {
        self.host.beside("home")
    }

    fn open_shop(&self) {
        let worker = |number: usize| {
            let zone = format!("eu-west-1{}", ["a", "b"][number % 2]);
            node(&format!("worker-{number}")).with(json!({"metadata": {"labels": {ZONE: zone}}}))
        };
        let sandbox = &self.rig.sandbox;
        sandbox.add_nodes((1..=5).map(worker)).unwrap();
        sandbox.wire_power(NODE).unwrap();
        sandbox
            .apply([owner("Deployment", "web", 5, tolerating(2)), service("web", json!({}))])
            .unwrap();
        let ready = |pods: &[Value]| {
            pods.iter().filter(|pod| has_condition(pod, "Ready", "True")).count() == 5
        };
        sandbox.wait_until("the shop", PODS, ready).unwrap();
    }

    fn install_programs(&self) -> Option<()> {
        let tools = self.host.tools();
        symlink(env!("CARGO_BIN_EXE_nodeloss"), tools.join("nodeloss")).unwrap();
        for name in ["kubectl", "helm"] {
            symlink(program(name)?, tools.join(name)).unwrap();
        }
        let switch = self.rig.sandbox.power_switch(NODE).display().to_string();
        let stand_ins = [
            ("ssh", r#"for command; do :; done; exec sh -c "$command""#.to_owned()),
            ("sudo", r#"[ "$1" != -n ] && exec "$@""#.to_owned()),
            ("systemd-run", "exit 0".to_owned()),
            (
                "systemctl",
                format!(
                    r#"case "$*" in "stop kubelet") printf off >{switch};; "start kubelet") printf on >{switch};; esac"#
                ),
            ),
        ];
        stand_ins.iter().for_each(|(name, body)| self.host.script(&tools.join(name), body));
        program("fence_dummy").map(drop)
    }

    fn write_files(&self) {
        let home = self.home();
        fs::create_dir_all(home.join("manifests")).unwrap();
        symlink(repository().join("deploy"), home.join("deploy")).unwrap();
        symlink(repository().join("deploy/helm/nodeloss"), home.join("chart")).unwrap();
        let switch = self.rig.sandbox.power_switch(NODE);
        let method = json!({"agent": "fence_dummy", "options": {"status_file": switch}});
        let fence = json!({"version": 1, "after": "30s", "nodes": [{"names": [NODE], "methods": [method]}]});
        let files = [
            ("manifests/web.yaml", owner("Deployment", "web", 2, tolerating(300))),
            ("values.yaml", json!({"fencing": {"config": fence}})),
            ("fence.yaml", fence),
        ];
        for (name, content) in files {
            fs::write(home.join(name), serde_saphyr::to_string(&content).unwrap()).unwrap();
        }
        fs::write(home.join("cluster.json"), sandbox::dump(&self.rig.sandbox)).unwrap();
    }

    pub fn lose_the_node(&self) {
        self.rig.sandbox.silence(NODE).unwrap();
        self.rig.wait_for_taint(NODE, "unreachable:NoExecute");
    }

    pub fn play(&self, written: &str) -> Result<(), String> {
        let line = self
            .blanks
            .iter()
            .fold(written.to_owned(), |line, (blank, value)| line.replace(blank, value));
        let is_server = SERVERS.iter().any(|start| line.starts_with(start));
        let mut shell = Command::new("bash");
        shell.env_clear().current_dir(self.home()).env("HOME", self.home());
        shell.env("KUBECONFIG", self.rig.sandbox.kubeconfig());
        shell.env("PATH", format!("{}:/usr/bin:/bin", self.host.tools().display()));
        shell.args(["-o", "pipefail", "-c"]);
        if is_server {
            let said = self.home().join("said");
            drop(fs::remove_file(&said));
            let server = Running::start(shell.arg(format!("exec {line} >{} 2>&1", said.display())));
            eventually(written, || fs::metadata(&said).is_ok_and(|metadata| metadata.len() > 0));
            if line.ends_with("--record recordings") {
                let files = || fs::read_dir(self.home().join("recordings"));
                eventually("a recording", || files().is_ok_and(|mut all| all.next().is_some()));
            }
            pause(1.0);
            let said = fs::read_to_string(said).unwrap();
            if said.contains("error:") {
                return Err(said);
            }
            server.stop();
            return Ok(());
        }
        let ran = run(shell.arg(&line), b"");
        let is_judge = JUDGES.iter().any(|name| line.contains(&format!("nodeloss {name}")));
        match ran.code {
            Some(0) => Ok(()),
            Some(1) if is_judge && (!ran.stdout.is_empty() || line.contains(" > ")) => Ok(()),
            code => Err(format!("{code:?}: {}{}", ran.stdout, ran.stderr)),
        }
    }
}

fn serve_shop() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        }
    });
    url
}
