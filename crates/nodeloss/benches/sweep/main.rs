//! Times whole sweeps beside jq, and prints each as a ratio. It needs jq, gzip and GNU time.
//!
//! `NODELOSS_DUMPS` names a folder for `5000.json`, `5000.yaml` and `500.json`. Those that are
//! missing are generated, and kept.

mod cluster;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};

const ROUNDS: usize = 5;
const SWEEP: &str = r#""$2" sweep -o json -f"#;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    bytes: f64,
}

/// `script` has the file as `$1` and nodeloss as `$2`.
fn measure(script: &str, file: &Path) -> Result<Cost> {
    // Into the page cache, so that no run is timed against the disk.
    std::io::copy(&mut File::open(file)?, &mut std::io::sink())?;
    let (started, mut command) = (std::time::Instant::now(), Command::new("time"));
    command
        .args(["-f", "%M", "sh", "-c", script, "sh"])
        .arg(file)
        .arg(env!("CARGO_BIN_EXE_nodeloss"));
    let output = command.stdout(Stdio::null()).output().context("cannot run GNU time")?;
    let (seconds, said) =
        (started.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{script} failed: {said}");
    Ok(Cost { seconds, bytes: said.trim().parse::<f64>()? * 1024.0 })
}

/// The median time and the highest peak of each. They take turns, since a shared machine's speed drifts.
fn side_by_side<const N: usize>(cases: [(&str, &Path); N]) -> Result<[Cost; N]> {
    let mut costs = cases.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((script, file), own) in cases.iter().zip(&mut costs) {
            own.push(measure(script, file)?);
        }
    }
    Ok(costs.map(|mut own| {
        own.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Cost { bytes: own.iter().map(|cost| cost.bytes).fold(0.0, f64::max), ..own[ROUNDS / 2] }
    }))
}

fn dump(
    folder: &Path,
    name: &str,
    write: impl FnOnce(&mut BufWriter<File>) -> std::io::Result<()>,
) -> Result<PathBuf> {
    let (path, partial) = (folder.join(name), folder.join("partial"));
    if !path.exists() {
        eprintln!("Writing {}", path.display());
        let mut file = BufWriter::new(File::create(&partial)?);
        write(&mut file).and_then(|()| file.flush())?;
        std::fs::rename(partial, &path)?;
    }
    Ok(path)
}

fn main() -> Result<ExitCode> {
    let folder = PathBuf::from(
        std::env::var_os("NODELOSS_DUMPS").unwrap_or(env!("CARGO_TARGET_TMPDIR").into()),
    );
    let json = dump(&folder, "5000.json", |out| cluster::write_json(5000, out))?;
    let yaml = dump(&folder, "5000.yaml", |out| cluster::write_yaml(5000, out))?;
    let tenth = dump(&folder, "500.json", |out| cluster::write_json(500, out))?;
    let gzip = dump(&folder, "5000.json.gz", |out| {
        Command::new("gzip")
            .arg("-c")
            .arg(&json)
            .stdout(out.get_ref().try_clone()?)
            .status()
            .map(drop)
    })?;
    let size = json.metadata()?.len() as f64;

    let from_file = format!(r#"{SWEEP} "$1""#);
    let [jq, full, as_yaml, small, zipped, piped] = side_by_side([
        (r#"jq '.items | length' "$1""#, &json),
        (&from_file, &json),
        (&from_file, &yaml),
        (&from_file, &tenth),
        (&from_file, &gzip),
        (&format!(r#"cat "$1" | {SWEEP} -"#), &json),
    ])?;

    println!("{:.0} MB of JSON", size / 1e6);
    let runs = [
        ("jq", jq),
        ("JSON", full),
        ("pipe", piped),
        ("gzip", zipped),
        ("YAML", as_yaml),
        ("500 nodes", small),
    ];
    runs.iter().for_each(|(name, cost)| {
        println!("{name:10} {:6.2} s {:6.0} MB", cost.seconds, cost.bytes / 1e6)
    });
    let targets = [
        ("jq's time over ours, JSON", jq.seconds / full.seconds, 16.0..=f64::MAX),
        ("jq's time over ours, YAML", jq.seconds / as_yaml.seconds, 2.0..=f64::MAX),
        (
            "JSON's size over our peak, any form",
            size / runs[1..].iter().map(|(_, own)| own.bytes).fold(0.0, f64::max),
            8.0..=f64::MAX,
        ),
        ("Time for ten times the cluster", full.seconds / small.seconds, 0.0..=12.0),
        ("Memory for ten times the cluster", full.bytes / small.bytes, 0.0..=12.0),
    ];
    for (name, ratio, target) in &targets {
        println!(
            "{name:37} {ratio:5.1}  {}",
            if target.contains(ratio) { "met" } else { "MISSED" }
        );
    }
    Ok(ExitCode::from(u8::from(!targets.iter().all(|(_, ratio, target)| target.contains(ratio)))))
}
