//! A sandbox with two simulated nodes, which the virtual machine joins with `kubeadm join`.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodeloss_sandbox::{Options, Programs, Sandbox, has_condition};
use serde_json::{Value, json};

use crate::build::*;
use crate::machine::{Machine, NODE};
use crate::process::{Ran, eventually, pause, run};

/// The name that `image.sh` pins to the test's address.
const API: &str = "api.nodeloss.test";
const SPARES: [&str; 2] = ["oak-2", "oak-3"];
const BINARY: &str = env!("CARGO_BIN_EXE_nodeloss");
/// There is no registry to pull it from.
pub const IMPORT_IMAGE: &str = "ctr -n k8s.io images import /root/image.tar";
/// How long the pods of [`Cluster::start_workloads`] tolerate a lost node.
const TOLERATION: i64 = 20;

pub struct Cluster {
    pub machine: Machine,
    pub sandbox: Sandbox,
    /// The folder for what the present scenario saves.
    pub results: PathBuf,
    options: Options,
}

/// Makes a CA and the API server's certificate in `folder`, and returns the flags that use them.
fn joinable(folder: &Path) -> Options {
    let request = "openssl req -x509 -newkey rsa:2048 -nodes";
    let script = format!(
        "{request} -days 3650 -subj /CN=kubernetes -keyout ca.key -out ca.crt
         {request} -days 365 -subj /CN=kube-apiserver -CA ca.crt -CAkey ca.key -keyout api.key \
           -out api.crt -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{API}"
    );
    run(Command::new("sh").args(["-ec", &script]).current_dir(folder)).text();
    let here = folder.display();
    let server_flags = vec![
        "--bind-address=0.0.0.0".to_owned(),
        format!("--tls-sni-cert-key={here}/api.crt,{here}/api.key"),
        format!("--client-ca-file={here}/ca.crt"),
        "--enable-bootstrap-token-auth".to_owned(),
        "--authorization-mode=Node".to_owned(),
        "--enable-admission-plugins=NodeRestriction".to_owned(),
    ];
    let manager_flags = vec![
        format!("--cluster-signing-cert-file={here}/ca.crt"),
        format!("--cluster-signing-key-file={here}/ca.key"),
        format!("--root-ca-file={here}/ca.crt"),
        "--controllers=*,bootstrapsigner,tokencleaner".to_owned(),
    ];
    Options { server_flags, manager_flags, ..Options::default() }
}

fn pod_spec() -> Value {
    let container = json!({"name": "app", "image": "nodeloss.test/pause:1"});
    json!({"containers": [container], "terminationGracePeriodSeconds": 5})
}

impl Cluster {
    /// The real node is Ready, and runs the DaemonSet `prod/agent`, which has a Service.
    pub fn start(image: &Path, results: &Path) -> Self {
        println!("Booting and joining {NODE} ...");
        let guests = env::var_os("NODELOSS_GUEST_BINARY").unwrap_or(BINARY.into());
        let machine = Machine::start(image, &fs::canonicalize(guests).unwrap());
        let options = joinable(machine.folder());
        let sandbox = Sandbox::start(&Programs::find().unwrap(), &options).unwrap();
        sandbox.add_nodes(SPARES.map(node)).unwrap();
        let cluster = Self { machine, sandbox, results: results.to_owned(), options };
        cluster.kubectl("create namespace prod");
        let mut agent = owner("DaemonSet", "agent", 0, pod_spec());
        agent["spec"].as_object_mut().unwrap().remove("replicas");
        cluster.sandbox.apply([agent, service("agent", json!({}))]).unwrap();
        cluster.machine.log_in();
        cluster.machine.shell("install /dev/vdb /usr/local/bin/nodeloss").text();
        cluster.prepare_for_kubeadm();
        cluster.join();
        cluster
    }

    /// Uploads what `kubeadm init` would have.
    fn prepare_for_kubeadm(&self) {
        let kubeconfig = fs::read(self.sandbox.kubeconfig()).unwrap();
        let mut kubeconfig: Value = serde_json::from_slice(&kubeconfig).unwrap();
        let server = &mut kubeconfig["clusters"][0]["cluster"];
        let endpoint = server["server"].as_str().unwrap().replace("https://127.0.0.1", API);
        let authority = fs::read(self.machine.folder().join("ca.crt")).unwrap();
        *server = json!({
            "server": format!("https://{endpoint}"),
            "certificate-authority-data": BASE64_STANDARD.encode(authority),
        });
        self.machine.write("admin.conf", &kubeconfig.to_string());
        let config = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration",
            "kubernetesVersion": self.node(SPARES[0])["status"]["nodeInfo"]["kubeletVersion"],
            "controlPlaneEndpoint": endpoint,
        });
        self.machine.write("kubeadm.yaml", &config.to_string());
        let flags = "--config kubeadm.yaml --kubeconfig admin.conf";
        let script = format!(
            "{IMPORT_IMAGE}
             kubeadm init phase bootstrap-token --skip-token-print {flags}
             kubeadm init phase upload-config all {flags}"
        );
        self.machine.shell(&script).text();
    }

    pub fn join(&self) {
        let join = "$(kubeadm token create --kubeconfig admin.conf --print-join-command) \
            --ignore-preflight-errors=all; systemctl enable --no-reload kubelet";
        self.machine.shell(join).text();
        self.wait_until_healthy();
        // So that a power cut loses none of this.
        self.machine.shell("sync").text();
    }

    /// With these flags beside its usual ones.
    pub fn restart_manager(&mut self, flags: &[&str]) {
        let usual = self.options.manager_flags.iter().map(String::as_str);
        let flags: Vec<String> = usual.chain(flags.iter().copied()).map(str::to_owned).collect();
        self.sandbox.restart_manager(&flags).unwrap();
    }

    /// nodeloss outside the machine, as the cluster's administrator. Its `ssh` reaches the machine.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.env_clear().env("KUBECONFIG", self.sandbox.kubeconfig());
        command.env("PATH", format!("{}:/usr/bin:/bin", self.machine.folder().display()));
        command.current_dir(&self.results).args(arguments.split_whitespace());
        command
    }

    pub fn nodeloss(&self, arguments: &str) -> Ran {
        run(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        String::from_utf8(self.sandbox.kubectl(arguments.split_whitespace()).unwrap()).unwrap()
    }

    pub fn save(&self, name: &str, text: &str) {
        fs::write(self.results.join(name), text).unwrap();
    }

    /// For finding out why a scenario failed.
    pub fn save_state(&self) {
        let described = self.sandbox.kubectl(["describe", "nodes,pods", "-A"]).unwrap_or_default();
        self.save("describe.txt", &String::from_utf8_lossy(&described));
        // ssh would wait minutes for a machine that the scenario left cut off or switched off.
        self.machine.connect();
        if self.machine.power("status").code == Some(0) {
            self.save("journal.txt", &self.machine.shell("journalctl -n 1000").stdout);
        }
        fs::copy(self.machine.folder().join("console.log"), self.results.join("console.log"))
            .unwrap();
    }

    /// Null if there is none.
    pub fn node(&self, name: &str) -> Value {
        let mut nodes = self.sandbox.list("/api/v1/nodes").unwrap().into_iter();
        nodes.find(|node| node["metadata"]["name"] == name).unwrap_or_default()
    }

    /// Those that have not finished.
    pub fn pods(&self) -> Vec<Value> {
        self.sandbox.list("/api/v1/pods?fieldSelector=status.phase!%3DFailed").unwrap()
    }

    /// The real node is Ready with no taint, and so is each of its pods.
    #[track_caller]
    pub fn wait_until_healthy(&self) {
        eventually("a healthy node", || {
            let (node, mut pods) = (self.node(NODE), self.pods());
            pods.retain(|pod| pod["spec"]["nodeName"] == NODE);
            has_condition(&node, "Ready", "True")
                && node["spec"]["taints"].is_null()
                && !pods.is_empty()
                && pods.iter().all(is_serving)
        });
    }

    /// Puts the Deployment `prod/web`, with a Service, and the StatefulSet `prod/db` on the real node.
    pub fn start_workloads(&self) {
        let spec = pod_spec().with(tolerating(TOLERATION));
        let owners = [("Deployment", "web"), ("StatefulSet", "db")];
        let owners = owners.map(|(kind, app)| owner(kind, app, 1, spec.clone()));
        self.kubectl(&format!("cordon {}", SPARES.join(" ")));
        self.sandbox.apply(owners.into_iter().chain([service("web", json!({}))])).unwrap();
        eventually("the workloads", || {
            ["web", "db"].iter().all(|app| self.serves_on(app) == [NODE])
        });
        self.kubectl(&format!("uncordon {}", SPARES.join(" ")));
        // For their endpoints.
        pause(3);
    }

    /// The nodes on which a workload's pods are Ready.
    pub fn serves_on(&self, app: &str) -> Vec<String> {
        let pods = self.pods().into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == app);
        pods.filter(is_serving)
            .map(|pod| pod["spec"]["nodeName"].as_str().unwrap().into())
            .collect()
    }

    /// Whether the workload has left the real node, and is Ready on a simulated one.
    pub fn has_moved(&self, app: &str) -> bool {
        matches!(&self.serves_on(app)[..], [node] if node != NODE)
    }

    pub fn delete_workloads(&self) {
        self.kubectl(
            "delete -n prod deployment/web statefulset/db service/web --cascade=foreground",
        );
    }

    /// Asserts that `triage --verify` passes on the node, where it also has the API.
    #[track_caller]
    pub fn verify(&self) {
        let verify = || {
            self.wait_until_healthy();
            self.machine.shell(&format!("KUBECONFIG=admin.conf nodeloss triage --verify {NODE}"))
        };
        let mut ran = verify();
        // A kubelet that has just been restarted is NotReady for a moment, a few seconds later.
        if ran.stdout.contains("Verify again") {
            ran = verify();
        }
        self.save("verify.txt", &ran.stdout);
        if ran.code != Some(0) {
            self.triage_on_node("evidence-after");
        }
        assert!(ran.text().contains("boot-units"), "it did not check the node itself");
    }

    /// Prints JSON. The evidence goes into this folder among the results.
    pub fn triage_on_node(&self, folder: &str) -> Ran {
        // A root that is full or read-only cannot hold it.
        let saved = "/dev/shm/evidence";
        let ran =
            self.machine.shell(&format!("rm -rf {saved}; nodeloss triage -o json --save {saved}"));
        self.machine.copy_out(saved, &self.results.join(folder));
        ran
    }
}

fn is_serving(pod: &Value) -> bool {
    has_condition(pod, "Ready", "True") && pod["metadata"]["deletionTimestamp"].is_null()
}
