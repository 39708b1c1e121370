//! Measures what recording adds to the exporter on a quiet cluster: bytes a day, and memory. Two
//! exporters run side by side, and one of them records. It needs Linux and the sandbox's programs.
//!
//! | Variable | Sets | Default |
//! |---|---|---|
//! | `NODELOSS_NODES` | The cluster's size | 1000 |
//! | `NODELOSS_PODS_PER_NODE` | The pods on each node | 2 |
//! | `NODELOSS_HEARTBEAT` | Seconds between a node's heartbeats | 10 |
//! | `NODELOSS_SECONDS` | How long it measures for | 300 |
//! | `NODELOSS_BIN` | The binary to measure | The one just built |

#[expect(dead_code, reason = "no node is lost here")]
#[path = "../controller/cluster.rs"]
mod cluster;
#[path = "../common/mod.rs"]
mod common;
#[path = "../controller/process.rs"]
mod process;

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use cluster::Cluster;
use common::targets::{self, Target};
use common::variables;
use process::Process;

const DAY_SECONDS: f64 = 24.0 * 3600.0;
const LONGEST_START: Duration = Duration::from_secs(300);

fn bytes_in(folder: &Path) -> Result<f64> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.metadata()?.len() as f64)).sum()
}

fn main() -> Result<ExitCode> {
    let nodes = variables::number("NODELOSS_NODES", 1000, 1)?;
    let pods_per_node = variables::number("NODELOSS_PODS_PER_NODE", 2, 1)?;
    let seconds = variables::number("NODELOSS_SECONDS", 300, 20)?;
    let heartbeat = variables::number("NODELOSS_HEARTBEAT", 10, 1)? as u64;
    let cluster = Cluster::start(nodes, pods_per_node, heartbeat)?;
    let folder = tempfile::tempdir()?;
    let start = |record: Option<&Path>| {
        let kubeconfig = format!("--kubeconfig={}", cluster.sandbox.kubeconfig().display());
        let mut arguments =
            vec!["exporter".to_owned(), "--listen=127.0.0.1:0".to_owned(), kubeconfig];
        arguments.extend(record.map(|folder| format!("--record={}", folder.display())));
        Process::start(&variables::binary(), &arguments)
    };
    let (mut plain, mut recording) = (start(None)?, start(Some(folder.path()))?);
    let began = Instant::now();
    while bytes_in(folder.path())? == 0.0 {
        ensure!(began.elapsed() < LONGEST_START, "nothing was recorded");
        sleep(Duration::from_millis(200));
    }
    let first = bytes_in(folder.path())?;
    sleep(Duration::from_secs(seconds as u64));
    let added = bytes_in(folder.path())? - first;
    for entry in fs::read_dir(folder.path())? {
        ensure!(
            !fs::read_to_string(entry?.path())?.contains("last-heartbeat"),
            "nodes missed heartbeats, so the cluster was not quiet; raise NODELOSS_HEARTBEAT"
        );
    }
    // By default a new file begins each day.
    let daily = first + added * DAY_SECONDS / seconds as f64;
    let (without, with) = (plain.peak_bytes()?, recording.peak_bytes()?);

    println!("{nodes} nodes, {} pods, {seconds} s\n", nodes * pods_per_node);
    println!("A file began with {first} bytes, and grew by {added}: {:.2} MB a day", daily / 1e6);
    println!("Peak memory: {:.1} MB without recording, {:.1} MB with", without / 1e6, with / 1e6);
    let (without_cpu, with_cpu) = (plain.cpu_seconds()?, recording.cpu_seconds()?);
    println!("CPU time: {without_cpu:.1} s without recording, {with_cpu:.1} s with");
    let are_met = targets::report(&[
        Target::new("Bytes a day, over 10 MB", daily / 10e6, 1.0),
        Target::new("Peak memory, over that without recording", with / without, 1.25),
    ]);
    Ok(ExitCode::from(u8::from(!are_met)))
}
