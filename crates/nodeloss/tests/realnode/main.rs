//! Holds nodeloss against a real kubelet in a virtual machine. `README.md` says how to run it.

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../cli/build.rs"]
mod build;
mod cluster;
mod controller;
mod faults;
mod fence;
mod forecast;
mod machine;
mod process;
mod rescue;
mod triage;

use std::env;
use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use nodeloss_sandbox::Programs;

use cluster::Cluster;

/// Names the image's folder. Only the process inside the namespaces has it.
const INSIDE: &str = "NODELOSS_INSIDE_NAMESPACES";

/// It gets a healthy node, panics if it fails, and otherwise leaves the node healthy.
type Scenario = Box<dyn Fn(&mut Cluster)>;

fn scenarios() -> Vec<(String, Scenario)> {
    let others: [(&str, Scenario); _] = [
        ("fence", Box::new(fence::fence_and_unfence)),
        ("rescue-undone", Box::new(rescue::undone)),
        ("controller-replace", Box::new(controller::replace)),
        ("forecast-return", Box::new(forecast::return_from_a_partition)),
        ("forecast-hung-runtime", Box::new(forecast::hung_runtime)),
        ("forecast-power-cut", Box::new(forecast::power_cut)),
    ];
    let of_fault = |fault: &'static faults::Fault| -> (String, Scenario) {
        (format!("triage-{}", fault.name), Box::new(|cluster| triage::repair(cluster, fault)))
    };
    let others = others.map(|(name, scenario)| (name.to_owned(), scenario));
    faults::FAULTS.iter().map(of_fault).chain(others).collect()
}

fn main() -> ExitCode {
    let (wanted, mut all) = (Vec::from_iter(env::args().skip(1)), scenarios());
    let is_known = |start: &&String| all.iter().any(|(name, _)| name.starts_with(*start));
    if let Some(unknown) = wanted.iter().find(|start| !is_known(start)) {
        eprintln!("No scenario's name starts with {unknown}. The scenarios are:");
        all.iter().for_each(|(name, _)| eprintln!("  {name}"));
        return ExitCode::from(2);
    }
    if !wanted.is_empty() {
        all.retain(|(name, _)| wanted.iter().any(|start| name.starts_with(start)));
    }
    let passed = match env::var_os(INSIDE) {
        Some(image) => play(Path::new(&image), all),
        None => start_again_in_namespaces(&wanted),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A file beside this one.
fn beside(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/realnode").join(name)
}

/// In its own network, the test can reach only its own machine and control plane. With its own
/// process IDs, all that it started ends when it does, however that happens.
fn start_again_in_namespaces(arguments: &[String]) -> bool {
    let locate = |name| Programs::locate(name).unwrap_or_else(|error| panic!("{error}"));
    for needed in ["mmdebstrap", "qemu-system-x86_64", "socat", "ssh", "ip", "jq", "openssl"] {
        locate(needed);
    }
    let home = || env::home_dir().unwrap().join(".cache");
    let image = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let image = image.join("nodeloss/realnode");
    fs::create_dir_all(&image).unwrap();
    let lock = File::create(image.join("lock")).unwrap();
    if lock.try_lock().is_err() {
        println!("Waiting for another run to finish with {}.", image.display());
        lock.lock().unwrap();
    }
    let mut build = Command::new(beside("image.sh"));
    build.current_dir(&image).args(["kubelet", "kubeadm"].map(locate));
    assert!(build.status().unwrap().success(), "cannot build the image in {}", image.display());

    let scratch = image.join("scratch");
    // A run that was killed leaves it behind.
    let _ = fs::remove_dir_all(&scratch);
    fs::create_dir(&scratch).unwrap();
    let mut inside = Command::new(locate("setpriv"));
    inside.args("--pdeathsig KILL unshare --net --pid --kill-child --mount-proc".split(' '));
    inside.arg(env::current_exe().unwrap()).args(arguments);
    inside.env(INSIDE, &image).env("TMPDIR", &scratch).status().unwrap().success()
}

fn play(image: &Path, scenarios: Vec<(String, Scenario)>) -> bool {
    machine::make_network();
    let results = Path::new(env!("CARGO_TARGET_TMPDIR")).join("realnode");
    let (mut kept, mut failed) = (None, Vec::new());
    for (name, scenario) in &scenarios {
        let folder = results.join(name);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        let cluster = kept.get_or_insert_with(|| Cluster::start(image, &folder));
        cluster.results = folder;
        println!("{name} ...");
        let started = Instant::now();
        let passed = catch_unwind(AssertUnwindSafe(|| scenario(cluster))).is_ok();
        println!("{name} {} after {:.0?}", if passed { "ok" } else { "FAILED" }, started.elapsed());
        if !passed {
            cluster.save_state();
            // Its fault may still be there, so the next scenario gets a new cluster.
            kept = None;
            failed.push(name);
        }
    }
    println!("{} passed, {} failed {failed:?}", scenarios.len() - failed.len(), failed.len());
    println!("The reports and the evidence are in {}.", results.display());
    failed.is_empty()
}
