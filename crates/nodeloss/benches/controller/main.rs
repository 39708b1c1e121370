//! Measures Kubernetes' two node controllers and `nodeloss controller`, in turn, on one large
//! cluster. It needs Linux and the sandbox's programs.
//!
//! | Variable | Sets | Default |
//! |---|---|---|
//! | `NODELOSS_NODES` | The cluster's size | 1000 |
//! | `NODELOSS_PODS_PER_NODE` | The pods on each node | 30 |
//! | `NODELOSS_LOSSES` | The nodes lost in each of the four trials | 8 |
//! | `NODELOSS_WARM_UP` | Seconds from a controller's start to the first loss | 45 |
//! | `NODELOSS_BIN` | The binary to measure | The one just built |

mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod process;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use nodeloss_sandbox::Programs;

use cluster::Cluster;
use common::targets::{self, Target, fraction};
use common::variables;
use trial::Figures;

#[derive(Clone, Copy)]
enum Controller {
    BuiltIn,
    Nodeloss,
}

/// Each controller runs with its default request limit, and then with the other's.
const TRIALS: [(&str, Controller, &[&str]); 4] = [
    ("Built in, default", Controller::BuiltIn, &[]),
    ("nodeloss, default", Controller::Nodeloss, &[]),
    (
        "Built in, 200 a second",
        Controller::BuiltIn,
        &["--kube-api-qps=200", "--kube-api-burst=400"],
    ),
    ("nodeloss, 20 a second", Controller::Nodeloss, &["--kube-api-qps=20", "--kube-api-burst=30"]),
];
/// Places in [`TRIALS`]: the built-in controllers', and nodeloss's.
const COMPARISONS: [(&str, [usize; 2]); 3] =
    [("Default limits", [0, 1]), ("Both at 20 a second", [0, 3]), ("Both at 200 a second", [2, 1])];

impl Controller {
    fn command(self) -> Result<(PathBuf, [&'static str; 2])> {
        let two = "--controllers=node-lifecycle-controller,taint-eviction-controller";
        Ok(match self {
            Self::BuiltIn => {
                (Programs::locate("kube-controller-manager")?, [two, "--secure-port=0"])
            }
            Self::Nodeloss => (variables::binary(), ["controller", "--mode=replace"]),
        })
    }
}

fn median_and_range(sorted: &[f64]) -> String {
    let last = sorted.len() - 1;
    let median = sorted[last / 2].midpoint(sorted[sorted.len() / 2]);
    format!("{median:.2} s ({:.2} to {:.2})", sorted[0], sorted[last])
}

fn print_row([title, memory, cpu, unknown, deletion]: [&str; 5]) {
    println!("{title:24} {memory:>11} {cpu:>9}  {unknown:26} {deletion}");
}

/// nodeloss's memory and CPU time, each over the built-in controllers'.
fn ratios(figures: &[Figures], places: [usize; 2]) -> [f64; 2] {
    let [built_in, nodeloss] = places.map(|place| &figures[place]);
    [nodeloss.peak_bytes / built_in.peak_bytes, nodeloss.cpu_seconds / built_in.cpu_seconds]
}

fn main() -> Result<ExitCode> {
    let nodes = variables::number("NODELOSS_NODES", 1000, 1)?;
    let pods_per_node = variables::number("NODELOSS_PODS_PER_NODE", 30, 1)?;
    let losses = variables::number("NODELOSS_LOSSES", 8, 1)?;
    let warm_up = Duration::from_secs(variables::number("NODELOSS_WARM_UP", 45, 1)? as u64);
    // Nothing replaces a deleted pod, so each trial loses other nodes.
    ensure!(
        losses <= nodes / TRIALS.len(),
        "NODELOSS_LOSSES must be at most a quarter of the nodes"
    );
    let binary = variables::binary();
    ensure!(binary.is_file(), "NODELOSS_BIN is not a file: {}", binary.display());

    let cluster = Cluster::start(nodes, pods_per_node, 10)?;
    println!("{nodes} nodes, {} pods, {losses} nodes lost in each trial\n", nodes * pods_per_node);
    print_row([
        "Request limit",
        "Peak memory",
        "CPU time",
        "Marked Unknown late by",
        "Deleted late by",
    ]);
    let mut all = Vec::new();
    for ((title, controller, limits), lost) in TRIALS.into_iter().zip(cluster.nodes.chunks(losses))
    {
        let (program, arguments) = controller.command()?;
        let arguments = Vec::from_iter(arguments.iter().chain(limits).map(ToString::to_string));
        let figures = trial::run(&cluster, (&program, &arguments), warm_up, lost)?;
        print_row([
            title,
            &format!("{:.0} MB", figures.peak_bytes / 1e6),
            &format!("{:.2} s", figures.cpu_seconds),
            &median_and_range(&figures.unknown_lateness),
            &median_and_range(&figures.deletion_lateness),
        ]);
        all.push(figures);
    }

    println!("\nnodeloss over the built-in controllers");
    for (title, places) in COMPARISONS {
        let [memory, cpu] = ratios(&all, places).map(fraction);
        println!("{title:24} {memory:>11} {cpu:>9}");
    }
    let [memory, cpu] = ratios(&all, COMPARISONS[0].1);
    let are_met = targets::report(&[
        Target::new("Peak memory, at default limits", memory, 1.0 / 10.0),
        Target::new("CPU time, at default limits", cpu, 1.0 / 4.5),
    ]);
    Ok(ExitCode::from(u8::from(!are_met)))
}
