//! Why a node does not take a pod.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use nodeloss_model::{Taint, Text, count};

/// The first filter that a node fails, in the order in which they are checked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unschedulable {
    /// It is deleted, not Ready, or out of service.
    Lost,
    /// It is cordoned.
    Cordoned,
    /// It has a taint with this key.
    Taint(Text),
    /// The pod's node selector or node affinity leaves it out.
    NodeSelector,
    /// It does not declare this feature.
    Feature(&'static str),
    /// It cannot reach one of the pod's volumes.
    VolumeTopology,
    /// Another pod has the pod's ReadWriteOncePod claim.
    ClaimInUse,
    /// The pod's spread constraint over this topology key.
    Spread(Text),
    /// The pod's affinity to other pods.
    Affinity,
    /// The pod's anti-affinity, or another pod's.
    AntiAffinity,
    /// One of the pod's host ports is taken.
    HostPort,
    /// It has too little of this resource free.
    Short(Text),
}

/// Why no node takes a pod.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Diagnosis {
    /// The number of nodes that refuse for each reason.
    pub reasons: BTreeMap<Unschedulable, usize>,
    /// Deleting pods of lower priority would let it fit.
    pub could_preempt: bool,
}

impl Diagnosis {
    /// Whether some node would take it, but for what other pods use there.
    pub fn lacks_capacity(&self) -> bool {
        self.reasons
            .keys()
            .any(|reason| matches!(reason, Unschedulable::Short(_) | Unschedulable::HostPort))
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut others: Vec<_> =
            self.reasons.iter().filter(|(why, _)| **why != Unschedulable::Lost).collect();
        // The checks come in order, so the last is nearest to a fit.
        others.sort_by_key(|(why, _)| Reverse(*why));
        let phrase = |(reason, &nodes): (&Unschedulable, &usize)| {
            let nodes = count(nodes, "node");
            match reason {
                Unschedulable::Lost => format!("{nodes} lost"),
                Unschedulable::Cordoned => format!("{nodes} cordoned"),
                Unschedulable::Taint(key) => format!("{nodes} tainted {}", Taint::short_key(key)),
                Unschedulable::NodeSelector => {
                    format!("{nodes} outside its node selector or affinity")
                }
                Unschedulable::Feature(name) => format!("{nodes} without the feature {name}"),
                Unschedulable::VolumeTopology => {
                    format!("{nodes} where its volume is not available")
                }
                Unschedulable::ClaimInUse => {
                    "its ReadWriteOncePod claim is still in use".to_owned()
                }
                Unschedulable::Spread(key) => {
                    format!(
                        "{nodes} ruled out by its spread over {}",
                        key.rsplit('/').next().unwrap_or(key)
                    )
                }
                Unschedulable::Affinity => format!("{nodes} ruled out by pod affinity"),
                Unschedulable::AntiAffinity => format!("{nodes} ruled out by anti-affinity"),
                Unschedulable::HostPort => format!("{nodes} with its host port taken"),
                Unschedulable::Short(resource) if &**resource == "pods" => {
                    format!("{nodes} at the pod limit")
                }
                Unschedulable::Short(resource) => format!("{nodes} short of {resource}"),
            }
        };
        if others.is_empty() {
            return f.write_str("no node is left");
        }
        f.write_str(&others.into_iter().map(phrase).collect::<Vec<_>>().join(", "))
    }
}
