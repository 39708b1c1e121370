//! The witnesses of a sandbox. They run in this process, and their probes are simulated.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::ensure;
use nodeloss_client::Target;
use nodeloss_client::election::Timing;
use nodeloss_controller::{Background, Mode, Network, Options, Rescue};
use nodeloss_index::witness_reports;
use nodeloss_model::{Cluster, Name, Node, RESCUER_LEASE, Scenario, Settings, Text};

const WITNESSES: usize = 3;
const LONGEST_START: Duration = Duration::from_secs(60);
const ELECTION: Timing = Timing {
    lease_duration: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    retry_period: Duration::from_secs(2),
};

pub struct Witnesses {
    running: Vec<Background>,
    stopped: Arc<Mutex<BTreeSet<Text>>>,
    started: Instant,
}

impl Witnesses {
    /// As a forecast supposes, they are on nodes that stay up, in as many zones as can be.
    pub fn start(
        target: &Target,
        cluster: &Cluster,
        settings: &Settings,
        scenario: &Scenario,
        stopped: &BTreeSet<Text>,
    ) -> Self {
        let is_spared = |node: &&Node| {
            !stopped.contains(&node.name)
                && scenario.steps.iter().all(|step| !step.nodes.contains(&node.name))
        };
        let mut zones = BTreeSet::new();
        let (first_of_zone, others): (Vec<&Node>, Vec<&Node>) =
            cluster.nodes.iter().filter(is_spared).partition(|node| zones.insert(node.zone()));
        let stopped = Arc::new(Mutex::new(stopped.clone()));
        let start = |host: &Node| {
            let network = Network::Simulated(stopped.clone());
            Background::start(Options {
                target: target.clone(),
                mode: Mode::Alongside,
                settings: settings.clone(),
                election: Some(ELECTION),
                fencing: None,
                rescue: Some(Rescue { host: host.name.clone(), network }),
            })
        };
        let running = first_of_zone.into_iter().chain(others).take(WITNESSES).map(start).collect();
        Self { running, stopped, started: Instant::now() }
    }

    /// Whether they have a leader, and each has probed the nodes and reported.
    pub fn are_at_work(&self, cluster: &Cluster) -> anyhow::Result<bool> {
        let has_failed = self.running.iter().any(Background::has_stopped);
        ensure!(
            !has_failed && self.started.elapsed() < LONGEST_START,
            "the witnesses did not start"
        );
        let has_leader = cluster.leases.contains_key(&Name::new("kube-system", RESCUER_LEASE));
        let reporting = witness_reports(cluster).filter(|report| report.sequence > 0).count();
        Ok(self.running.is_empty() || has_leader && reporting == self.running.len())
    }

    /// From now on these nodes give no answer, and all others do.
    pub fn disconnect(&self, nodes: &BTreeSet<Text>) {
        self.stopped.lock().unwrap_or_else(PoisonError::into_inner).clone_from(nodes);
    }
}
