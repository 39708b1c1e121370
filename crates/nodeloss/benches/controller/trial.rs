//! Loses a few nodes under one controller, and measures its cost and its lateness.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use nodeloss_sandbox::Recorded;

use crate::cluster::{Cluster, TOLERATION_SECONDS};
use crate::process::Process;

const GRACE_SECONDS: u32 = 40;
/// Over 10 s, so that no taint waits in its zone's queue, and out of step with the 5 s passes.
const BETWEEN_LOSSES: Duration = Duration::from_millis(11_600);
/// The last deletion is due after the grace and the toleration, and may be late.
const AFTER_LOSSES: Duration =
    Duration::from_secs((GRACE_SECONDS + TOLERATION_SECONDS + 15) as u64);

pub struct Figures {
    pub peak_bytes: f64,
    /// From the end of the warm-up, over the same span for each controller.
    pub cpu_seconds: f64,
    /// Seconds from the end of each node's grace until it was marked Unknown, in order.
    pub unknown_lateness: Vec<f64>,
    /// Seconds from the end of each pod's grace and toleration until it was deleted, in order.
    pub deletion_lateness: Vec<f64>,
}

pub fn run(
    cluster: &Cluster,
    (program, arguments): (&Path, &[String]),
    warm_up: Duration,
    lost: &[String],
) -> Result<Figures> {
    let common = [
        format!("--kubeconfig={}", cluster.sandbox.kubeconfig().display()),
        format!("--node-monitor-grace-period={GRACE_SECONDS}s"),
        "--leader-elect=false".to_owned(),
    ];
    let recorder = cluster.sandbox.record()?;
    let mut controller = Process::start(program, &[arguments, &common].concat())?;
    sleep(warm_up);
    let cpu_before = controller.cpu_seconds()?;
    let (mut nodes_due, mut pods_due) = (BTreeMap::new(), BTreeMap::new());
    for node in lost {
        cluster.sandbox.silence(node)?;
        let due = recorder.started.elapsed().as_secs_f64() + f64::from(GRACE_SECONDS);
        nodes_due.insert(node.clone(), due);
        pods_due
            .extend(cluster.pods_on(node).map(|pod| (pod, due + f64::from(TOLERATION_SECONDS))));
        sleep(BETWEEN_LOSSES);
    }
    sleep(AFTER_LOSSES);
    let events = recorder.finish();
    let figures = Figures {
        peak_bytes: controller.peak_bytes()?,
        cpu_seconds: controller.cpu_seconds()? - cpu_before,
        unknown_lateness: lateness(&events, "node-unknown", &nodes_due)?,
        deletion_lateness: lateness(&events, "pod-evicted", &pods_due)?,
    };
    cluster.recover(lost)?;
    Ok(figures)
}

/// Fails unless exactly the objects in `due` had an event of this kind.
fn lateness(events: &[Recorded], kind: &str, due: &BTreeMap<String, f64>) -> Result<Vec<f64>> {
    let of_kind = events.iter().filter(|event| event.kind == kind);
    let seen: BTreeMap<_, _> = of_kind.map(|event| (&event.object, event.at)).collect();
    let missing = Vec::from_iter(due.keys().filter(|object| !seen.contains_key(object)));
    let wrong = Vec::from_iter(seen.keys().filter(|object| !due.contains_key(**object)));
    ensure!(
        missing.is_empty() && wrong.is_empty(),
        "{kind} never came for {missing:?}, and came wrongly for {wrong:?}"
    );
    let mut lateness = Vec::from_iter(seen.iter().map(|(object, at)| at - due[*object]));
    lateness.sort_by(f64::total_cmp);
    Ok(lateness)
}
