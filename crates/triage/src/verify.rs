//! The checklist after a repair. [`Checklist`] is the stable `nodeloss.verify/1`.

mod node;

use nodeloss_model::shell_word;
use serde::Serialize;

use crate::Evidence;
use crate::view::{Heartbeat, View};
use crate::words::{roughly, some_of};

/// Taints that Kubernetes adds to a node in trouble, and removes by itself.
const KUBERNETES_PREFIX: &str = "node.kubernetes.io/";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const MOST_COMMANDS: usize = 5;

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Checklist {
    pub schema: &'static str,
    pub node: Option<String>,
    pub checks: Vec<Check>,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Check {
    pub check: &'static str,
    pub result: Outcome,
    pub summary: String,
    pub commands: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pass,
    Fail,
    /// Worth doing something about, but no sign of a failed repair.
    Advice,
    Unknown,
}

/// What the API showed while the node was watched.
#[derive(Debug, Clone, Default)]
pub struct Recovery {
    pub view: View,
    /// Seconds. Zero for a dump.
    pub watched: i64,
    pub ready_changed: bool,
    /// `None` if the watch was too short to tell.
    pub lease_renewed: Option<bool>,
    /// `None` if pods could not be listed.
    pub pods: Option<Pods>,
}

/// All are on the node, and named `namespace/name`.
#[derive(Debug, Clone, Default)]
pub struct Pods {
    pub ready: usize,
    pub not_ready: Vec<String>,
    /// Past their grace period.
    pub stuck: Vec<String>,
    /// Pod and Service, where the Service selects the pod and sends it no traffic. `None` if no
    /// EndpointSlice could be read.
    pub unserved: Option<Vec<(String, String)>>,
    pub uneven: Vec<UnevenWorkload>,
}

/// A workload with more of its replicas on one other node than it need have.
#[derive(Debug, Clone)]
pub struct UnevenWorkload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub together: usize,
    pub replicas: usize,
}

fn check(check: &'static str, result: Outcome, summary: impl Into<String>) -> Check {
    Check { check, result, summary: summary.into(), commands: Vec::new() }
}

impl Check {
    fn fixed_by(self, commands: impl IntoIterator<Item = String>) -> Self {
        Self { commands: commands.into_iter().take(MOST_COMMANDS).collect(), ..self }
    }
}

impl Checklist {
    /// With what the API showed, what the node showed, or both.
    pub fn new(recovery: Option<&Recovery>, evidence: Option<&Evidence>) -> Self {
        let mut checks = Vec::new();
        if let Some(recovery) = recovery {
            checks.extend([
                ready(recovery),
                lease(recovery),
                taints(&recovery.view),
                cordon(&recovery.view),
            ]);
            match &recovery.pods {
                Some(pods) => checks.extend(of_pods(pods)),
                None => checks.push(check("pods", Outcome::Unknown, "No pods could be read.")),
            }
        }
        checks.extend(evidence.into_iter().flat_map(node::checks));
        let named = recovery.map(|recovery| recovery.view.name.clone());
        let node = named.or(evidence.and_then(Evidence::host_name));
        Self { schema: "nodeloss.verify/1", node, checks }
    }

    pub fn count(&self, result: Outcome) -> usize {
        self.checks.iter().filter(|check| check.result == result).count()
    }
}

fn ready(Recovery { view, watched, ready_changed, .. }: &Recovery) -> Check {
    let troubles: Vec<&str> = view.troubles().map(|condition| &*condition.kind).collect();
    let (result, summary) = match view.condition("Ready") {
        None => (Outcome::Fail, "It has never posted its status.".to_owned()),
        Some(ready) if ready.status != "True" => (Outcome::Fail, ready.quote().text),
        Some(_) if *ready_changed => (
            Outcome::Fail,
            "Ready, but that changed while it was watched. Verify again.".to_owned(),
        ),
        Some(_) if !troubles.is_empty() => {
            (Outcome::Fail, format!("Ready, but with {}.", some_of(&troubles)))
        }
        Some(ready) if *watched > 0 => (
            Outcome::Pass,
            format!(
                "Ready{}, and unchanged while watched for {}.",
                ready.lasting(),
                roughly(*watched)
            ),
        ),
        Some(ready) => (Outcome::Pass, format!("Ready{}. It was not watched.", ready.lasting())),
    };
    check("ready", result, summary)
}

fn lease(recovery: &Recovery) -> Check {
    let (result, summary) = match (recovery.lease_renewed, recovery.view.lease) {
        (_, None) => (Outcome::Unknown, "No Lease could be read.".to_owned()),
        (Some(true), _) => (Outcome::Pass, "It was renewed while watched.".to_owned()),
        (Some(false), _) => (Outcome::Fail, "It is not being renewed.".to_owned()),
        (None, Some(lease)) if lease.heartbeat == Heartbeat::Fresh => {
            (Outcome::Pass, "It is fresh.".to_owned())
        }
        (None, Some(lease)) => {
            (Outcome::Fail, format!("It was last renewed {} ago.", roughly(lease.age)))
        }
    };
    check("lease", result, summary)
}

fn taints(view: &View) -> Check {
    let is_trouble = |taint: &&String| {
        // The cordon's taint is the next check's.
        taint.starts_with(KUBERNETES_PREFIX) && !taint.contains("/unschedulable:")
            || taint.starts_with("node.cloudprovider.kubernetes.io/")
    };
    let (left, others): (Vec<&String>, Vec<&String>) = view.taints.iter().partition(is_trouble);
    let others: Vec<_> =
        others.into_iter().filter(|taint| !taint.starts_with(KUBERNETES_PREFIX)).collect();
    let by_hand = left.iter().filter(|taint| taint.starts_with(OUT_OF_SERVICE));
    let remove = |taint: &&String| {
        format!(
            "kubectl taint node {} {}",
            shell_word(&view.name),
            shell_word(&format!("{taint}-"))
        )
    };
    match (&*left, &*others) {
        ([], []) => check("taints", Outcome::Pass, "No taint from the outage is left."),
        ([], _) => check(
            "taints",
            Outcome::Pass,
            format!("No taint from the outage is left. Other taints: {}.", some_of(&others)),
        ),
        _ => check("taints", Outcome::Fail, format!("It still has {}.", some_of(&left)))
            .fixed_by(by_hand.map(remove)),
    }
}

fn cordon(view: &View) -> Check {
    if view.cordoned {
        check("cordon", Outcome::Fail, "It is still cordoned, and takes no new pods.")
            .fixed_by([format!("kubectl uncordon {}", shell_word(&view.name))])
    } else {
        check("cordon", Outcome::Pass, "It is not cordoned.")
    }
}

fn of_pods(pods: &Pods) -> [Check; 4] {
    let each = |verb: &'static str, names: &[String]| -> Vec<String> {
        let names = names.iter().filter_map(|name| name.split_once('/'));
        names
            .map(|(space, name)| {
                format!("kubectl -n {} {verb} {}", shell_word(space), shell_word(name))
            })
            .collect()
    };
    let ready = match (&*pods.not_ready, pods.ready) {
        ([], 0) => check("pods", Outcome::Pass, "It has no pods."),
        ([], ready) => check("pods", Outcome::Pass, format!("{ready} of {ready} are Ready.")),
        (names, _) => check("pods", Outcome::Fail, format!("Not Ready: {}.", some_of(names)))
            .fixed_by(each("describe pod", names)),
    };
    let services = match pods.unserved.as_deref() {
        None => check("services", Outcome::Unknown, "No EndpointSlices could be read."),
        Some([]) => check("services", Outcome::Pass, "No Service is missing a pod of this node."),
        Some(pairs) => {
            let pairs: Vec<_> =
                pairs.iter().map(|(pod, service)| format!("{pod} from {service}")).collect();
            check("services", Outcome::Fail, format!("Getting no traffic: {}.", some_of(&pairs)))
        }
    };
    let terminating = match &*pods.stuck {
        [] => check("terminating", Outcome::Pass, "No pod is stuck Terminating."),
        names => {
            let summary = format!(
                "Past their grace period: {}. Look for finalizers, and volumes that will \
                    not unmount.",
                some_of(names)
            );
            check("terminating", Outcome::Fail, summary).fixed_by(each("describe pod", names))
        }
    };
    [ready, services, terminating, spread(&pods.uneven)]
}

fn spread(workloads: &[UnevenWorkload]) -> Check {
    if workloads.is_empty() {
        return check(
            "spread",
            Outcome::Pass,
            "No workload's replicas are concentrated on another node.",
        );
    }
    let describe = |uneven: &UnevenWorkload| {
        format!(
            "{}/{} has {} of {} on {}",
            uneven.namespace, uneven.name, uneven.together, uneven.replicas, uneven.node
        )
    };
    let restart = |uneven: &UnevenWorkload| {
        let workload = shell_word(&format!("{}/{}", uneven.kind.to_lowercase(), uneven.name));
        format!("kubectl -n {} rollout restart {workload}", shell_word(&uneven.namespace))
    };
    let all = workloads.iter().map(describe).collect::<Vec<_>>().join("; ");
    let summary = format!(
        "{all}. Kubernetes does not rebalance running pods. A restart replaces every pod \
                 of the workload."
    );
    Check {
        commands: workloads.iter().map(restart).collect(),
        ..check("spread", Outcome::Advice, summary)
    }
}
