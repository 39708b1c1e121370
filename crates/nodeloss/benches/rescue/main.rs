//! Measures rescue beside the built-in controllers, and what it adds to the controller's memory. It
//! needs Linux, `unshare`, `ip` and the sandbox's programs, and runs in a network namespace of its own.
//!
//! | Variable | Sets | Default |
//! |---|---|---|
//! | `NODELOSS_LOSSES` | The nodes lost for the times. 0 skips that part | 5 |
//! | `NODELOSS_NODES` | The cluster's size for the memory. 0 skips that part | 1000 |
//! | `NODELOSS_PODS_PER_NODE` | The pods on each of those nodes | 30 |
//! | `NODELOSS_BIN` | The binary to measure | The one just built |

#[path = "../common/mod.rs"]
#[expect(dead_code, reason = "each benchmark uses a part")]
mod common;
mod memory;
#[path = "../controller/process.rs"]
#[expect(dead_code, reason = "no CPU time is measured here")]
mod process;
mod times;

use std::process::ExitCode;

use anyhow::Result;
use nodeloss_sandbox::{Network, Sandbox};
use serde_json::{Value, json};

use common::variables;
use process::Process;

const NAMESPACE: &str = "prod";

fn name(node: usize) -> String {
    format!("node-{node}")
}

fn node(network: &Network, number: usize) -> Value {
    let labels = json!({
        "beta.kubernetes.io/os": "linux", "kubernetes.io/os": "linux",
        "topology.kubernetes.io/zone": format!("zone-{}", number % 3),
    });
    let mut status = network.status(number);
    status["allocatable"] = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name(number), "labels": labels}, "status": status})
}

/// Three replicas at default settings, on the first three nodes.
fn start_replicas(sandbox: &Sandbox, flags: &[&str]) -> Result<Vec<Process>> {
    let kubeconfig = format!("--kubeconfig={}", sandbox.kubeconfig().display());
    let arguments = ["controller", &kubeconfig].into_iter().chain(flags.iter().copied());
    let arguments = Vec::from_iter(arguments.map(str::to_owned));
    (0..3).map(|node| Process::start_on(&name(node), &variables::binary(), &arguments)).collect()
}

fn main() -> Result<ExitCode> {
    let losses = variables::number("NODELOSS_LOSSES", 5, 0)?;
    let nodes = variables::number("NODELOSS_NODES", 1000, 0)?;
    let pods_per_node = variables::number("NODELOSS_PODS_PER_NODE", 30, 1)?;
    let Some(network) = Network::set_up()? else {
        return Ok(ExitCode::from(u8::from(!Network::command()?.status()?.success())));
    };
    let are_quick = losses == 0 || times::measure(&network, losses)?;
    let is_small = nodes == 0 || memory::measure(&network, nodes, pods_per_node)?;
    Ok(ExitCode::from(u8::from(!(are_quick && is_small))))
}
