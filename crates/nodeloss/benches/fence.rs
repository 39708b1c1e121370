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
const MEASURES: [&str; 2] = ["Last pod re-created", "Volume attached elsewhere"];

/// What is on each lost node.
struct Case {
    title: &'static str,
    /// One of them has a volume.
    pods: usize,
    toleration: i64,
    /// The most seconds that each of the [`MEASURES`] may take after a fence.
    targets: [f64; 2],
}

const CASES: [Case; 2] = [
    Case { title: "1 pod, Terminating", pods: 1, toleration: 0, targets: [2.0, 10.0] },
    Case { title: "12 pods, still counting down", pods: 12, toleration: 900, targets: [5.0, 10.0] },
];

type Round = fn(&Sandbox, &Case, &str) -> Result<[f64; 2]>;

/// Seconds from `since` to each of the [`MEASURES`].
fn follow(sandbox: &Sandbox, case: &Case, node: &str, since: Instant) -> Result<[f64; 2]> {
    let app = app_of(node);
    let is_new = |pod: &&Value| pod["spec"]["nodeName"] != node;
    let pods = format!("{PODS}?labelSelector=app+in+({app},{app}-more)");
    let when = |holds: &dyn Fn() -> bool| {
        while !holds() {
            ensure!(since.elapsed() < PATIENCE, "{app} did not come back");
            thread::sleep(POLL);
        }
        Ok(since.elapsed().as_secs_f64())
    };
    let are_new = |pods: Vec<Value>| pods.iter().filter(is_new).count() == case.pods;
    thread::scope(|scope| {
        let made = scope.spawn(|| when(&|| sandbox.list(&pods).is_ok_and(are_new)));
        let attached = when(&|| attached_to(sandbox, app) == [SPARE]);
        Ok([made.join().ok().context("a round panicked")??, attached?])
    })
}

fn fence(sandbox: &Sandbox, case: &Case, node: &str) -> Result<[f64; 2]> {
    let config = sandbox.power_switch(node).with_extension("json");
    let nodes = json!([{"names": [node], "methods": [dummy(sandbox)]}]);
    std::fs::write(&config, json!({"version": 1, "nodes": nodes}).to_string())?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodeloss"));
    command.env("KUBECONFIG", sandbox.kubeconfig()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.args(["fence", node, "--yes", "--fence-config"]).arg(config).spawn()?;
    let mut said = BufReader::new(child.stderr.take().context("no pipe")?).lines();
    let is_off = said.any(|line| line.is_ok_and(|line| line.ends_with("confirmed off")));
    let times = is_off.then(|| follow(sandbox, case, node, Instant::now()));
    ensure!(child.wait()?.success(), "the fence of {node} failed");
    let start = format!("prod/{}-", app_of(node));
    let is_replaced_once = |(name, made): (String, usize)| !name.starts_with(&start) || made == 2;
    ensure!(sandbox.pods_made().into_iter().all(is_replaced_once), "a replacement was deleted");
    times.context("it never confirmed")?
}

/// Its clock starts only once the taint is stored.
fn bare_taint(sandbox: &Sandbox, case: &Case, node: &str) -> Result<[f64; 2]> {
    std::fs::write(sandbox.power_switch(node), "off")?;
    let taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
    sandbox.kubectl(["taint", "node", node, taint])?;
    follow(sandbox, case, node, Instant::now())
}

/// For each measure, the times in order.
fn measure(sandbox: &Sandbox, case: &Case, nodes: &[&str], round: Round) -> Result<[Vec<f64>; 2]> {
    let rounds: Result<Vec<[f64; 2]>> = thread::scope(|scope| {
        let start = |node| {
            thread::sleep(STAGGER);
            scope.spawn(move || round(sandbox, case, node))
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

/// Returns whether the targets are met.
fn play(case: &Case) -> Result<bool> {
    let manager_flags = BUILT_INS.map(str::to_owned).into();
    let options = Options { manager_flags, heartbeat_seconds: 1, ..Options::default() };
    let sandbox = &Sandbox::start(&Programs::find()?, &options)?;
    sandbox.kubectl(["create", "namespace", "prod"])?;
    let names: Vec<String> = (0..ROUNDS * 2).map(|number| format!("db{number}-1")).collect();
    let nodes: Vec<&str> = names.iter().map(String::as_str).collect();
    add_machines(sandbox, &nodes);
    let spec = build::tolerating(case.toleration);
    let others = |node: &&str| {
        parallel_set(&format!("{}-more", app_of(node)), case.pods - 1, node, case.toleration)
    };
    settle(sandbox, [databases(&nodes, &spec), nodes.iter().map(others).collect()].concat());
    nodes.iter().try_for_each(|node| sandbox.silence(node))?;
    sandbox.wait_until("the nodes to be tainted", "/api/v1/nodes", |all| {
        let is_tainted = |node: &&Value| node["spec"]["taints"].to_string().contains("NoExecute");
        all.iter().filter(is_tainted).count() == nodes.len()
    })?;
    sandbox.wait_until("the evictions", PODS, |pods| {
        case.toleration > 0
            || pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    })?;

    let ours = measure(sandbox, case, &nodes[..ROUNDS], fence)?;
    let bare = measure(sandbox, case, &nodes[ROUNDS..], bare_taint)?;
    ensure!(sandbox.overlaps().is_empty(), "a pod ran twice: {:?}", sandbox.overlaps());
    let spread = |times: &[f64]| {
        format!("{:5.2} s ({:.2}-{:.2})", times[ROUNDS / 2], times[0], times[ROUNDS - 1])
    };
    println!("{}", case.title);
    println!("{:26} {:22} {:22} Ratio", "Median (range)", "nodeloss fence", "Bare taint");
    let mut are_met = true;
    for (((name, target), ours), bare) in MEASURES.iter().zip(&case.targets).zip(&ours).zip(&bare) {
        let (ratio, is_met) = (bare[ROUNDS / 2] / ours[ROUNDS / 2], ours[ROUNDS - 1] <= *target);
        let verdict = if is_met { "met" } else { "MISSED" };
        println!(
            "{name:26} {:22} {:22} {ratio:5.1}  {target} s {verdict}",
            spread(ours),
            spread(bare)
        );
        are_met &= is_met;
    }
    Ok(are_met)
}

fn main() -> Result<ExitCode> {
    let met = CASES.iter().map(play).collect::<Result<Vec<bool>>>()?;
    Ok(ExitCode::from(u8::from(met.contains(&false))))
}
