//! A real control plane on loopback, with simulated kubelets. Internal to nodeloss.
//!
//! It knows nothing of the engine, so that it can be an independent witness. No container runs.

mod api;
mod kubelets;
mod load;
mod machines;
mod network;
mod plane;
mod programs;
mod recorder;
mod startups;
mod volumes;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use api::Api;
use kubelets::{Health, Kubelets};
pub use load::{ObjectRef, Refusal, STARTED_IN};
pub use network::{Link, Network};
use plane::Plane;
pub use programs::Programs;
pub use recorder::{Recorded, Recorder};
pub use startups::STARTUP_SECONDS;
pub use volumes::MANAGED_ATTACHMENTS;

const TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not in KUBEBUILDER_ASSETS or on PATH")]
    Missing(&'static str),
    #[error("cannot set up the sandbox")]
    Io(#[from] std::io::Error),
    #[error("cannot make the service account key")]
    Key(#[from] rcgen::Error),
    #[error("cannot read the sandbox's kubeconfig")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("{request} failed")]
    Request { request: String, source: Box<kube::Error> },
    #[error("{program} failed: {log}")]
    Program { program: String, log: String },
    #[error("gave up waiting for {0}")]
    Timeout(String),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone)]
pub struct Options {
    pub server_flags: Vec<String>,
    pub manager_flags: Vec<String>,
    /// Whole seconds between a kubelet's Lease renewals.
    pub heartbeat_seconds: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { server_flags: Vec::new(), manager_flags: Vec::new(), heartbeat_seconds: 10 }
    }
}

/// Dropping it stops its programs and removes its files.
pub struct Sandbox {
    api: Api,
    kubelets: Kubelets,
    runtime: Runtime,
    plane: Plane,
}

impl Sandbox {
    pub fn start(programs: &Programs, options: &Options) -> Result<Self> {
        let mut sandbox = Self::start_idle(programs, options)?;
        sandbox.start_controllers(options)?;
        Ok(sandbox)
    }

    /// With no scheduler and no controllers yet, so that nothing acts on a half-loaded cluster.
    pub fn start_idle(programs: &Programs, options: &Options) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let mut plane = Plane::start_api_server(programs, &options.server_flags)?;
        let connect = |kubeconfig: &Path| {
            runtime.block_on(async { Api::connect(kubeconfig).await?.ready().await }).ok()
        };
        let api = wait("the API server", || plane.check().map(|()| connect(&plane.kubeconfig())))?;
        runtime.block_on(startups::start(api.clone()))?;
        let kubelets =
            Kubelets::start(api.hiding(startups::is_starting), options.heartbeat_seconds);
        let kubelets = runtime.block_on(kubelets)?;
        Ok(Self { api, kubelets, runtime, plane })
    }

    pub fn start_controllers(&mut self, options: &Options) -> Result<()> {
        self.plane.start_controllers(&options.manager_flags)
    }

    /// Runs another controller, which is also given `--kubeconfig`.
    pub fn add_controller(&mut self, program: &Path, arguments: &[String]) -> Result<()> {
        self.plane.add_controller(program, arguments)
    }

    /// Kills the controller manager and any added controller, and starts them again.
    pub fn restart_controllers(&mut self) -> Result<()> {
        self.plane.restart_controllers()
    }

    /// Kills the controller manager, and starts it with other flags.
    pub fn restart_manager(&mut self, flags: &[String]) -> Result<()> {
        self.plane.start_manager(flags)
    }

    /// Fails if one of its programs has stopped.
    pub fn check(&mut self) -> Result<()> {
        self.plane.check()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.plane.kubeconfig()
    }

    /// For a user who may do only what RBAC grants to the user `guest`.
    pub fn guest_kubeconfig(&self) -> PathBuf {
        self.plane.guest_kubeconfig()
    }

    /// Registers these Node objects, each with a healthy kubelet, and waits until they take pods.
    pub fn add_nodes(&self, nodes: impl IntoIterator<Item = Value>) -> Result<()> {
        nodes.into_iter().try_for_each(|node| self.register_node(node))?;
        self.wait_until("the nodes to be ready", "/api/v1/nodes", |nodes| {
            nodes.iter().all(|node| {
                !node["spec"]["taints"].to_string().contains("node.kubernetes.io/not-ready")
            })
        })
    }

    pub fn register_node(&self, node: Value) -> Result<()> {
        self.runtime.block_on(self.kubelets.register(node))
    }

    /// One last heartbeat, now, and then nothing.
    pub fn silence(&self, node: &str) -> Result<()> {
        self.runtime.block_on(self.kubelets.set(node, Health::Silent))
    }

    /// The kubelet reports Ready=False, leaves its pods as they are, and confirms no deletion.
    pub fn sicken(&self, node: &str) -> Result<()> {
        self.runtime.block_on(self.kubelets.set(node, Health::Sick))
    }

    pub fn recover(&self, node: &str) -> Result<()> {
        self.runtime.block_on(self.kubelets.set(node, Health::Healthy))
    }

    /// The kubelet renews its Lease again, and leaves its pods' statuses as they are.
    pub fn renew_only(&self, node: &str) -> Result<()> {
        self.runtime.block_on(self.kubelets.set(node, Health::Renewing))
    }

    pub fn cordon(&self, node: &str) -> Result<()> {
        self.change_node(Method::PATCH, node, &json!({"spec": {"unschedulable": true}}))
    }

    pub fn taint_out_of_service(&self, node: &str) -> Result<()> {
        let key = "node.kubernetes.io/out-of-service";
        wait("a node to take its taint", || {
            let stored = self.runtime.block_on(self.api.get(&format!("/api/v1/nodes/{node}")))?;
            let taint = json!({"key": key, "value": "nodeshutdown", "effect": "NoExecute"});
            let others = api::items(&stored["spec"]["taints"]).filter(|taint| taint["key"] != key);
            // The list is replaced whole, so this must fail if the controller got there first.
            let patch = json!({
                "metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]},
                "spec": {"taints": others.chain([&taint]).collect::<Vec<_>>()},
            });
            Ok(self.change_node(Method::PATCH, node, &patch).ok())
        })
    }

    pub fn delete_node(&self, node: &str) -> Result<()> {
        self.change_node(Method::DELETE, node, &Value::Null)
    }

    fn change_node(&self, method: Method, node: &str, body: &Value) -> Result<()> {
        let path = format!("/api/v1/nodes/{node}");
        self.runtime.block_on(self.api.call(method, &path, body)).map(drop)
    }

    /// Gives the node a power switch, which is on: a status file for `fence_dummy`. While it says
    /// `off` nothing runs there, and at `on` the node boots healthy.
    pub fn wire_power(&self, node: &str) -> Result<()> {
        std::fs::write(self.power_switch(node), "on")?;
        self.kubelets
            .machines
            .blocking_lock()
            .switches
            .insert(node.to_owned(), self.power_switch(node));
        Ok(())
    }

    pub fn power_switch(&self, node: &str) -> PathBuf {
        self.plane.folder().join(format!("{node}.power"))
    }

    /// Each time that a pod started while one of its name still ran on another machine. A silenced
    /// node is only cut off, and its pods run on.
    pub fn overlaps(&self) -> Vec<String> {
        self.kubelets.machines.blocking_lock().overlaps.clone()
    }

    /// How many pods have had each `namespace/name`, whether or not they ever ran.
    pub fn pods_made(&self) -> BTreeMap<String, usize> {
        let machines = self.kubelets.machines.blocking_lock();
        machines.made.iter().map(|(name, uids)| (name.clone(), uids.len())).collect()
    }

    /// The node's Lease renewals are dated this far from the truth.
    pub fn skew_clock(&self, node: &str, hours: i64) {
        self.runtime.block_on(self.kubelets.skew_clock(node, hours));
    }

    /// Freezes the API server for this long.
    pub fn interrupt_api(&self, lasting: Duration) -> Result<()> {
        let id = self.plane.api_server_id().ok_or(Error::Missing("kube-apiserver"))?;
        signal(id, "STOP")?;
        std::thread::sleep(lasting);
        signal(id, "CONT")
    }

    /// A kubeconfig with the rights of this service account alone.
    pub fn account_kubeconfig(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let token = self.kubectl(["create", "token", "--namespace", namespace, account])?;
        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(self.kubeconfig())?)
            .map_err(std::io::Error::from)?;
        kubeconfig["users"][0]["user"]["token"] = json!(String::from_utf8_lossy(&token).trim());
        let path = self.plane.folder().join(format!("{account}-kubeconfig"));
        std::fs::write(&path, kubeconfig.to_string())?;
        Ok(path)
    }

    /// Times each change to the nodes, pods and endpoints from now on.
    pub fn record(&self) -> Result<Recorder> {
        self.runtime.block_on(Recorder::start(self.api.clone()))
    }

    pub fn apply(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let items: Vec<Value> = objects.into_iter().collect();
        let file = self.plane.folder().join("objects.json");
        std::fs::write(
            &file,
            json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        )?;
        self.kubectl(["apply", "--server-side", "-f", &file.to_string_lossy()]).map(drop)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        self.runtime.block_on(self.api.list(path)).map(|(items, _)| items)
    }

    /// Lists `path` until `holds` is true of its items.
    pub fn wait_until(
        &self,
        what: &str,
        path: &str,
        holds: impl Fn(&[Value]) -> bool,
    ) -> Result<()> {
        wait(what, || Ok(holds(&self.list(path)?).then_some(())))
    }

    /// Returns what it prints.
    pub fn kubectl<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<Vec<u8>> {
        let output = Command::new(&self.plane.programs.kubectl)
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.plane.folder().join("cache"))
            .args(arguments)
            .stdin(Stdio::null())
            .output()?;
        if !output.status.success() {
            let log = String::from_utf8_lossy(&output.stderr).into_owned();
            return Err(Error::Program { program: "kubectl".to_owned(), log });
        }
        Ok(output.stdout)
    }
}

/// Sends a signal, by its name, to a child process.
pub fn signal(process: u32, name: &str) -> Result<()> {
    let output = Command::new("sh")
        .args(["-c", r#"kill -s "$0" "$1""#, name, &process.to_string()])
        .output()?;
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    output.status.success().then_some(()).ok_or(Error::Program { program: "kill".to_owned(), log })
}

fn wait<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < TIMEOUT {
        match attempt()? {
            Some(value) => return Ok(value),
            None => std::thread::sleep(Duration::from_millis(200)),
        }
    }
    Err(Error::Timeout(what.to_owned()))
}

/// Whether a pod or a node has this condition, with this status.
pub fn has_condition(object: &Value, kind: &str, status: &str) -> bool {
    api::items(&object["status"]["conditions"])
        .any(|condition| condition["type"] == kind && condition["status"] == status)
}
