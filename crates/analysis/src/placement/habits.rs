//! The placement rules of a workload that looks at no pods but its own.

use std::sync::Arc;

use nodeloss_model::Text;

use super::Placer;
use super::peers::{SpreadRule, Topology};
use crate::index::{NodeId, PodId};

pub(crate) struct Habits {
    /// It has a rule over single hosts, which each of its pods can close one node to.
    pub keeps_hosts_apart: bool,
    /// Its one rule over wider domains, such as zones.
    pub rule: Option<DomainRule>,
    pub(super) topology: Option<Arc<Topology>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum DomainRule {
    Apart(Text),
    Spread { key: Text, max_skew: i64, honor_affinity: bool, honor_taints: bool },
}

impl Habits {
    /// With no rule over domains, all nodes are in one.
    pub fn domain_of(&self, node: NodeId) -> Option<usize> {
        self.topology.as_ref().map_or(Some(0), |topology| topology.domain_of[node])
    }

    /// Whether room in every domain is enough for a pod to be placed. A spread always admits one
    /// to its emptiest domain.
    pub fn needs_only_room(&self) -> bool {
        !matches!(self.rule, Some(DomainRule::Apart(_)))
    }

    /// Whether a domain counts even though its nodes are outside the pod's selector.
    pub fn counts_every_domain(&self) -> bool {
        matches!(self.rule, Some(DomainRule::Spread { honor_affinity: false, .. }))
    }

    fn add(&mut self, topology: &Arc<Topology>, rule: DomainRule) -> Option<()> {
        if topology.domains.len() == topology.domain_of.len() {
            self.keeps_hosts_apart = true;
        } else if self.rule.get_or_insert_with(|| rule.clone()) == &rule {
            self.topology = Some(topology.clone());
        } else {
            return None;
        }
        Some(())
    }
}

impl Placer<'_> {
    /// `pods` are all of one workload, in order, and share a spec. `None` unless each of their
    /// rules is about exactly those pods.
    pub fn habits(&self, pods: &[PodId]) -> Option<Habits> {
        let spec = &self.index.replacement(*pods.first()?).spec;
        if !spec.claims.is_empty() || !spec.host_ports.is_empty() || !spec.node_features.is_empty()
        {
            return None;
        }
        let mut habits = Habits { keeps_hosts_apart: false, rule: None, topology: None };
        for alike in pods.chunk_by(|a, b| self.likeness(*a) == self.likeness(*b)) {
            let peers = self.peers(alike[0]);
            peers.sought.0.is_empty().then_some(())?;
            for (topology, avoided) in peers.avoided.iter().filter(|(_, pods)| !pods.is_empty()) {
                (avoided == pods).then_some(())?;
                habits.add(topology, DomainRule::Apart(topology.key.clone()))?;
            }
            for SpreadRule { rule, topology, counted, counts_itself } in &peers.spread {
                (counted == pods && *counts_itself && rule.min_domains <= 1).then_some(())?;
                let spread = DomainRule::Spread {
                    key: topology.key.clone(),
                    max_skew: rule.max_skew,
                    honor_affinity: rule.honor_affinity,
                    honor_taints: rule.honor_taints,
                };
                habits.add(topology, spread)?;
            }
        }
        Some(habits)
    }
}
