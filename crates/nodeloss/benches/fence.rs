//! Times a StatefulSet's return after `nodeloss fence`, beside the bare taint on the same control
//! plane. It needs the sandbox's programs and `fence_dummy`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cli/build.rs"]
mod build;
#[path = "../tests/cli/fence/fixtures.rs"]
mod fixtures;

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nodeloss_sandbox::{Options, Programs, Sandbox};
use serde_json::{Value, json};

use fixtures::*;

const ROUNDS: usize = 5;
/// The rounds together span one 20 s period of the pod garbage collector.
const STAGGER: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(120);
const PODS: &str = "/api/v1/namespaces/prod/pods";
/// Each with the most seconds that it may take after a fence.
const MEASURES: [(&str, f64); 2] = [("Pod re-created", 2.0), ("Volume attached elsewhere", 10.0)];

type Round = fn(&Sandbox, &str) -> Result<[f64; 2]>;

/// Seconds from `since` to each of the [`MEASURES`].
fn follow(sandbox: &Sandbox, node: &str, since: Instant) -> Result<[f64; 2]> {
    let app = app_of(node);
    let is_new = |pod: &Value| pod["spec"]["nodeName"] != node;
    let pod = format!("{PODS}?labelSelector=app%3D{app}");
    let when = |holds: &dyn Fn() -> bool| {
        while !holds() {
            ensure!(since.elapsed() < PATIENCE, "{app} did not come back");
            thread::sleep(POLL);
        }
        Ok(since.elapsed().as_secs_f64())
    };
    let made = when(&|| sandbox.list(&pod).is_ok_and(|pods| pods.iter().any(is_new)))?;
    Ok([made, when(&|| attached_to(sandbox, app) == [SPARE])?])
}

fn fence(sandbox: &Sandbox, node: &str) -> Result<[f64; 2]> {
    let config = sandbox.power_switch(node).with_extension("json");
    let nodes = json!([{"names": [node], "methods": [dummy(sandbox)]}]);
    std::fs::write(&config, json!({"version": 1, "nodes": nodes}).to_string())?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodeloss"));
    command.env("KUBECONFIG", sandbox.kubeconfig()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.args(["fence", node, "--yes", "--fence-config"]).arg(config).spawn()?;
    let mut said = BufReader::new(child.stderr.take().context("no pipe")?).lines();
    let is_off = said.any(|line| line.is_ok_and(|line| line.ends_with("confirmed off")));
    let times = is_off.then(|| follow(sandbox, node, Instant::now()));
    ensure!(child.wait()?.success(), "the fence of {node} failed");
    times.context("it never confirmed")?
}

/// Its clock starts only once the taint is stored.
fn bare_taint(sandbox: &Sandbox, node: &str) -> Result<[f64; 2]> {
    std::fs::write(sandbox.power_switch(node), "off")?;
    let taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
    sandbox.kubectl(["taint", "node", node, taint])?;
    follow(sandbox, node, Instant::now())
}

/// For each measure, the times in order.
fn measure(sandbox: &Sandbox, nodes: &[&str], round: Round) -> Result<[Vec<f64>; 2]> {
    let rounds: Result<Vec<[f64; 2]>> = thread::scope(|scope| {
        let start = |node| {
            thread::sleep(STAGGER);
            scope.spawn(move || round(sandbox, node))
        };
        let running: Vec<_> = nodes.iter().copied().map(start).collect();
        running.into_iter().map(|own| own.join().ok().context("a round panicked")?).collect()
    });
    let rounds = rounds?;
    Ok([0, 1].map(|which| {
        let mut times: Vec<f64> = rounds.iter().map(|round| round[which]).collect();
        times.sort_by(f64::total_cmp);
        times
    }))
}

fn main() -> Result<ExitCode> {
    let manager_flags = BUILT_INS.map(str::to_owned).into();
    let options = Options { manager_flags, heartbeat_seconds: 1, ..Options::default() };
    let sandbox = &Sandbox::start(&Programs::find()?, &options)?;
    sandbox.kubectl(["create", "namespace", "prod"])?;
    let names: Vec<String> = (0..ROUNDS * 2).map(|number| format!("db{number}-1")).collect();
    let nodes: Vec<&str> = names.iter().map(String::as_str).collect();
    add_machines(sandbox, &nodes);
    settle(sandbox, databases(&nodes, &build::tolerating(0)));
    nodes.iter().try_for_each(|node| sandbox.silence(node))?;
    sandbox.wait_until("the pods to be Terminating", PODS, |pods| {
        pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    })?;

    let ours = measure(sandbox, &nodes[..ROUNDS], fence)?;
    let bare = measure(sandbox, &nodes[ROUNDS..], bare_taint)?;
    ensure!(sandbox.overlaps().is_empty(), "a pod ran twice: {:?}", sandbox.overlaps());
    let spread = |times: &[f64]| {
        format!("{:5.2} s ({:.2}-{:.2})", times[ROUNDS / 2], times[0], times[ROUNDS - 1])
    };
    println!("{:26} {:22} {:22} Ratio", "Median (range)", "nodeloss fence", "Bare taint");
    let mut are_met = true;
    for (((name, target), ours), bare) in MEASURES.iter().zip(&ours).zip(&bare) {
        let (ratio, is_met) = (bare[ROUNDS / 2] / ours[ROUNDS / 2], ours[ROUNDS - 1] <= *target);
        let verdict = if is_met { "met" } else { "MISSED" };
        println!(
            "{name:26} {:22} {:22} {ratio:5.1}  {target} s {verdict}",
            spread(ours),
            spread(bare)
        );
        are_met &= is_met;
    }
    Ok(ExitCode::from(u8::from(!are_met)))
}
