//! Measures whole processes, in turns.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::common::variables;
use crate::dumps::name_of;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// Peak memory.
    pub bytes: f64,
}

/// A shell script, which has the dump as `$1` and nodeloss as `$2`.
#[derive(Clone, Copy)]
pub struct Job {
    pub title: &'static str,
    pub script: &'static str,
}

fn measure(job: Job, dump: &Path) -> Result<Cost> {
    // Into the page cache, so that no run is timed against the disk.
    std::io::copy(&mut File::open(dump)?, &mut std::io::sink())?;
    let (started, mut command) = (Instant::now(), Command::new("time"));
    command.args(["-f", "%M", "sh", "-c", job.script, "sh"]).arg(dump).arg(variables::binary());
    let output = command.stdout(Stdio::null()).output().context("cannot run GNU time")?;
    let (seconds, said) =
        (started.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{} failed on {}: {said}", job.title, dump.display());
    let kibibytes: f64 = said.lines().last().unwrap_or_default().parse()?;
    Ok(Cost { seconds, bytes: kibibytes * 1024.0 })
}

/// Prints and returns the median time and the highest peak of each. They take turns, since a
/// shared machine's speed drifts.
pub fn side_by_side<const N: usize>(rounds: usize, runs: [(Job, &Path); N]) -> Result<[Cost; N]> {
    let mut samples = runs.map(|_| Vec::new());
    for round in 1..=rounds {
        eprintln!("{}: round {round} of {rounds}", name_of(runs[0].1));
        for ((job, dump), costs) in runs.iter().zip(&mut samples) {
            costs.push(measure(*job, dump)?);
        }
    }
    println!("\n{:26} {:>8}  {:18} {:>11}  Median (range)", "Dump", "Size", "Run", "Peak memory");
    let mut summaries = [Cost { seconds: 0.0, bytes: 0.0 }; N];
    for (((job, dump), mut costs), summary) in runs.into_iter().zip(samples).zip(&mut summaries) {
        costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let [least, seconds, most] = [0, rounds / 2, rounds - 1].map(|place| costs[place].seconds);
        let bytes = costs.iter().map(|cost| cost.bytes).fold(0.0, f64::max);
        *summary = Cost { seconds, bytes };
        let (name, size, peak) = (name_of(dump), file_size(dump)? / 1e6, bytes / 1e6);
        println!(
            "{name:26} {size:5.0} MB  {:18} {peak:8.0} MB  {seconds:.2} s ({least:.2}-{most:.2})",
            job.title
        );
    }
    Ok(summaries)
}

pub fn file_size(dump: &Path) -> Result<f64> {
    Ok(dump.metadata()?.len() as f64)
}
