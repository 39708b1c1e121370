//! Why a node does not take a pod.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use nodeloss_model::{Taint, Text};

use crate::count;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    Lost,
    Cordoned,
    Taint(Text),
    NodeSelector,
    /// The node does not declare this feature.
    Feature(&'static str),
    VolumeTopology,
    ClaimInUse,
    /// By topology key.
    Spread(Text),
    Affinity,
    AntiAffinity,
    HostPort,
    /// Of this resource.
    Short(Text),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Unplaced {
    /// The number of nodes that refuse for each reason.
    pub refusals: BTreeMap<Refusal, usize>,
    /// Deleting pods of lower priority would make room.
    pub preemption: bool,
}

impl Unplaced {
    pub fn lacks_room(&self) -> bool {
        self.refusals.keys().any(|refusal| matches!(refusal, Refusal::Short(_) | Refusal::HostPort))
    }
}

impl fmt::Display for Unplaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut others: Vec<_> =
            self.refusals.iter().filter(|(why, _)| **why != Refusal::Lost).collect();
        // The checks come in order, so the last is nearest to a fit.
        others.sort_by_key(|(why, _)| Reverse(*why));
        let phrase = |(refusal, &nodes): (&Refusal, &usize)| {
            let nodes = count(nodes, "node");
            match refusal {
                Refusal::Lost => format!("{nodes} lost"),
                Refusal::Cordoned => format!("{nodes} cordoned"),
                Refusal::Taint(key) => format!("{nodes} tainted {}", Taint::short_key(key)),
                Refusal::NodeSelector => format!("{nodes} outside its node selector or affinity"),
                Refusal::Feature(name) => format!("{nodes} without the feature {name}"),
                Refusal::VolumeTopology => format!("{nodes} out of its volume's reach"),
                Refusal::ClaimInUse => "its ReadWriteOncePod claim is still in use".to_owned(),
                Refusal::Spread(key) => {
                    format!(
                        "{nodes} barred by its spread over {}",
                        key.rsplit('/').next().unwrap_or(key)
                    )
                }
                Refusal::Affinity => format!("{nodes} without the pods that it must join"),
                Refusal::AntiAffinity => format!("{nodes} barred by anti-affinity"),
                Refusal::HostPort => format!("{nodes} with its host port taken"),
                Refusal::Short(resource) if &**resource == "pods" => {
                    format!("{nodes} at the pod limit")
                }
                Refusal::Short(resource) => format!("{nodes} short of {resource}"),
            }
        };
        if others.is_empty() {
            return f.write_str("no node is left");
        }
        f.write_str(&others.into_iter().map(phrase).collect::<Vec<_>>().join(", "))
    }
}
