//! `NodePorts`: two pods on one node cannot have the same host port.

use std::sync::Arc;

use nodeloss_model::HostPort;
use rustc_hash::FxHashMap;

use super::{Rule, RuleKind};
use crate::terms::{TermKey, TermsBuilder};
use crate::topology::Topology;
use crate::{TermId, Unschedulable};

pub(crate) fn add_rules(terms: &mut TermsBuilder<'_, '_>, per_node: &Arc<Topology>) {
    let mut by_number: FxHashMap<u16, Vec<(&HostPort, TermId)>> = FxHashMap::default();
    for class in terms.class_ids() {
        for port in &terms.classes[class].admitted.spec.host_ports {
            let used = (port, terms.with_class(TermKey::Port(port), class));
            let others = by_number.entry(port.port).or_default();
            others.extend((!others.contains(&used)).then_some(used));
        }
    }
    for class in terms.classes.iter_mut() {
        for port in &class.admitted.spec.host_ports {
            for &(_, term) in by_number[&port.port].iter().filter(|(other, _)| clash(port, other)) {
                let (kind, reason) = (RuleKind::Avoid, Unschedulable::HostPort);
                class.rules.push(Rule { term, topology: per_node.clone(), kind, reason });
            }
        }
    }
}

fn clash(a: &HostPort, b: &HostPort) -> bool {
    a.protocol == b.protocol
        && (a.address.is_none() || b.address.is_none() || a.address == b.address)
}
