//! The control plane's processes. They listen on loopback only.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::{Error, Programs, Result};

const LOG_LINES_SHOWN: usize = 10;

pub(crate) struct Plane {
    pub programs: Programs,
    children: Vec<(&'static str, Child)>,
    /// How each controller that a restart takes down was started.
    controllers: Vec<(&'static str, PathBuf, Vec<String>)>,
    folder: TempDir,
}

impl Plane {
    pub fn start_api_server(programs: &Programs, extra_flags: &[String]) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("nodeloss-sandbox-").tempdir()?;
        let mut plane = Self {
            programs: programs.clone(),
            children: Vec::new(),
            controllers: Vec::new(),
            folder,
        };
        let here = plane.folder().display().to_string();
        let [client, peer, port] = free_ports()?;
        let (etcd, peer) =
            (format!("http://127.0.0.1:{client}"), format!("http://127.0.0.1:{peer}"));
        plane.write_credentials(port)?;
        let etcd_flags = [
            format!("--data-dir={here}/etcd"),
            format!("--listen-client-urls={etcd}"),
            format!("--advertise-client-urls={etcd}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
            "--unsafe-no-fsync".to_owned(),
        ];
        plane.spawn("etcd", &programs.etcd, &etcd_flags)?;
        let server_flags = [
            format!("--etcd-servers={etcd}"),
            format!("--cert-dir={here}/certs"),
            format!("--secure-port={port}"),
            format!("--token-auth-file={here}/tokens.csv"),
            format!("--service-account-key-file={here}/accounts.pub"),
            format!("--service-account-signing-key-file={here}/accounts.key"),
            "--service-account-issuer=https://sandbox.invalid".to_owned(),
            "--bind-address=127.0.0.1".to_owned(),
            "--advertise-address=127.0.0.1".to_owned(),
            "--endpoint-reconciler-type=none".to_owned(),
            "--authorization-mode=RBAC".to_owned(),
            "--service-cluster-ip-range=198.51.100.0/24".to_owned(),
            "--disable-admission-plugins=ServiceAccount".to_owned(),
        ];
        plane.spawn(
            "kube-apiserver",
            &programs.api_server,
            &[&server_flags[..], extra_flags].concat(),
        )?;
        Ok(plane)
    }

    pub fn start_controllers(&mut self, manager_flags: &[String]) -> Result<()> {
        self.spawn("kube-scheduler", &self.programs.scheduler.clone(), &self.common_flags())?;
        self.start_manager(manager_flags)
    }

    /// In place of the one that runs, if any does.
    pub fn start_manager(&mut self, extra_flags: &[String]) -> Result<()> {
        let name = "kube-controller-manager";
        self.kill(name)?;
        self.controllers.retain(|(started, ..)| *started != name);
        // Its default folder for these is outside the sandbox, and it would create it.
        let plugins = format!("--flex-volume-plugin-dir={}/plugins", self.folder().display());
        let flags = [&self.common_flags()[..], &[plugins], extra_flags].concat();
        self.spawn_controller(name, self.programs.manager.clone(), flags)
    }

    fn common_flags(&self) -> [String; 3] {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig().display());
        [kubeconfig, "--leader-elect=false".to_owned(), "--secure-port=0".to_owned()]
    }

    fn kill(&mut self, name: &str) -> Result<()> {
        for (_, mut child) in self.children.extract_if(.., |(running, _)| *running == name) {
            child.kill().and_then(|()| child.wait())?;
        }
        Ok(())
    }

    pub fn add_controller(&mut self, program: &Path, arguments: &[String]) -> Result<()> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig().display());
        self.spawn_controller("controller", program.to_owned(), [arguments, &[kubeconfig]].concat())
    }

    pub fn restart_controllers(&mut self) -> Result<()> {
        for (name, program, flags) in std::mem::take(&mut self.controllers) {
            self.kill(name)?;
            self.spawn_controller(name, program, flags)?;
        }
        Ok(())
    }

    fn spawn_controller(
        &mut self,
        name: &'static str,
        program: PathBuf,
        flags: Vec<String>,
    ) -> Result<()> {
        self.spawn(name, &program, &flags)?;
        self.controllers.push((name, program, flags));
        Ok(())
    }

    /// Fails, with the end of its log, if a program has stopped.
    pub fn check(&mut self) -> Result<()> {
        for (name, child) in &mut self.children {
            if child.try_wait()?.is_some() {
                let log = fs::read_to_string(self.folder.path().join(format!("{name}.log")))?;
                let lines: Vec<&str> = log.lines().collect();
                let log = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
                return Err(Error::Program { program: (*name).to_owned(), log });
            }
        }
        Ok(())
    }

    pub fn api_server_id(&self) -> Option<u32> {
        self.children
            .iter()
            .find(|(name, _)| *name == "kube-apiserver")
            .map(|(_, child)| child.id())
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    pub fn guest_kubeconfig(&self) -> PathBuf {
        self.folder().join("guest-kubeconfig")
    }

    fn write_credentials(&self, port: u16) -> Result<()> {
        let key = rcgen::KeyPair::generate()?;
        fs::write(self.folder().join("accounts.key"), key.serialize_pem())?;
        fs::write(self.folder().join("accounts.pub"), key.public_key_pem())?;
        let mut tokens = String::new();
        for (user, group, path) in [
            ("admin", "system:masters", self.kubeconfig()),
            ("guest", "guests", self.guest_kubeconfig()),
        ] {
            let token = format!("{:032x}", fastrand::u128(..));
            tokens += &format!("{token},{user},{user},{group}\n");
            let authority = self.folder().join("certs/apiserver.crt");
            let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": authority});
            let kubeconfig = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "sandbox",
                "clusters": [{"name": "sandbox", "cluster": cluster}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            });
            fs::write(path, kubeconfig.to_string())?;
        }
        Ok(fs::write(self.folder().join("tokens.csv"), tokens)?)
    }

    fn spawn(&mut self, name: &'static str, program: &Path, flags: &[String]) -> Result<()> {
        let log = File::create(self.folder().join(format!("{name}.log")))?;
        // With no environment, nothing can point it at another cluster, a proxy or a cloud.
        let mut command = Command::new(program);
        command.env_clear().args(flags).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.children.push((name, command.spawn()?));
        Ok(())
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        for (_, child) in self.children.iter_mut().rev() {
            // It may have stopped already.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// All are held until each is chosen, so that they differ.
fn free_ports() -> Result<[u16; 3]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let held = [bind()?, bind()?, bind()?];
    Ok([held[0].local_addr()?.port(), held[1].local_addr()?.port(), held[2].local_addr()?.port()])
}
