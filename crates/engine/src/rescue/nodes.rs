//! The nodes as one replica sees them, and how long each has been silent. The times that a kubelet
//! writes are only compared with each other, so no clock but the replica's own matters.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use nodeloss_model::{Node, Ready, Span, Text, Time, Zone};

use super::{DUE_AFTER, LATE_AFTER};
use crate::controller::OUTAGE;
use crate::heartbeat::renewal_interval;

/// A kubelet writes its own Lease's duration, and must not set the witnesses' pace with it.
const SHORTEST_INTERVAL: Span = Span::secs(1);
/// By then the ordinary rules have dealt with a node, and it is watched at a slower pace.
const URGENT_FOR: Span = Span::secs(600);

/// What rescue needs of a Node object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeFacts {
    pub uid: Text,
    pub zone: Zone,
    pub excluded: bool,
    pub ready: Option<Ready>,
    /// Its kubelet's.
    pub address: Option<SocketAddr>,
    pub is_tainted: bool,
    /// It has the annotation that is written with the taint, and that stays until its pods are restored.
    pub is_annotated: bool,
}

impl NodeFacts {
    /// `addresses` are in order of preference.
    pub fn new(node: &Node, addresses: &[SocketAddr], is_annotated: bool) -> Self {
        Self {
            uid: node.uid.clone(),
            zone: node.zone(),
            excluded: node.excluded_from_zone_health(),
            ready: node.ready,
            address: addresses.iter().copied().find(|address| may_probe(address.ip())),
            is_tainted: node.taints.iter().any(|(taint, _)| &*taint.key == super::TAINT_KEY),
            is_annotated,
        }
    }
}

/// A kubelet writes its own address, and must not aim a witness at the witness's own host or link.
pub fn may_probe(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => {
            !(ip.octets()[0] == 0
                || ip.is_loopback()
                || ip.is_link_local()
                || ip.is_multicast()
                || ip.is_broadcast())
        }
        IpAddr::V6(ip) => {
            !(ip.is_unspecified()
                || ip.is_loopback()
                || ip.is_unicast_link_local()
                || ip.is_multicast())
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Lease {
    /// `None` if there is none. Such a node is never late.
    pub renewed: Option<Time>,
    pub interval: Span,
    /// Its silence counts from then: the last renewal, the first look, or the end of an outage.
    pub quiet_since: Time,
    /// When it was last seen to be renewed.
    heard: Option<Time>,
}

impl Lease {
    const NONE: Self =
        Self { renewed: None, interval: Span::ZERO, quiet_since: Time::MIN, heard: None };

    pub fn is_due(&self, now: Time) -> bool {
        self.renewed.is_some() && now >= self.quiet_since + self.interval + DUE_AFTER
    }

    pub fn is_late(&self, now: Time) -> bool {
        self.renewed.is_some() && now >= self.quiet_since + self.interval + LATE_AFTER
    }

    pub fn is_urgent(&self, now: Time) -> bool {
        self.is_due(now) && now - self.quiet_since < self.interval + URGENT_FOR
    }

    /// Whether it is known to be renewed in time. One that is merely not late may be newly watched.
    pub fn is_renewing(&self, now: Time) -> bool {
        self.heard.is_some_and(|heard| now < heard + self.interval + LATE_AFTER)
    }
}

#[derive(Debug)]
pub struct Nodes {
    /// A Lease may be seen before its Node.
    entries: BTreeMap<Text, (Option<NodeFacts>, Lease)>,
    usual_interval: Span,
    /// When the last request that the API answered was sent.
    last_contact: Time,
}

impl Nodes {
    /// `usual_interval` is for a Lease that states no duration.
    pub fn new(usual_interval: Span) -> Self {
        Self { entries: BTreeMap::new(), usual_interval, last_contact: Time::MIN }
    }

    pub fn handle_node(&mut self, now: Time, name: &Text, facts: NodeFacts) {
        let (known, lease) = self.entry(name);
        if known.as_ref().is_none_or(|known| known.uid != facts.uid) {
            lease.quiet_since = now;
        }
        *known = Some(facts);
    }

    /// `renewed` is `None` if the node has no Lease.
    pub fn handle_lease(
        &mut self,
        now: Time,
        name: &Text,
        renewed: Option<Time>,
        duration: Option<Span>,
    ) {
        let interval = duration.map_or(self.usual_interval, renewal_interval);
        let (_, lease) = self.entry(name);
        lease.interval = interval.max(SHORTEST_INTERVAL);
        let before = std::mem::replace(&mut lease.renewed, renewed);
        if before != renewed {
            (lease.quiet_since, lease.heard) = (now, before.and(renewed).map(|_| now));
        }
    }

    /// The API has answered a request that was sent then. If it has been out of reach, perhaps for
    /// the kubelets too, their silence shows nothing.
    pub fn handle_contact(&mut self, now: Time, sent: Time) {
        if !self.is_in_contact(now) {
            self.entries.values_mut().for_each(|(_, lease)| lease.quiet_since = now);
        }
        self.last_contact = self.last_contact.max(sent);
    }

    /// Forgets the nodes that no longer exist.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.entries.retain(|name, _| exists(name));
    }

    pub fn is_in_contact(&self, now: Time) -> bool {
        now - self.last_contact <= OUTAGE
    }

    /// Whether some node has lately fallen silent, so that the reports should be read often.
    pub fn is_any_urgent(&self, now: Time) -> bool {
        self.iter().any(|(.., lease)| lease.is_urgent(now))
    }

    pub fn facts(&self, name: &str) -> Option<&NodeFacts> {
        self.get(name).map(|(facts, _)| facts)
    }

    /// When the node's present silence began.
    pub fn quiet_since(&self, name: &str) -> Option<Time> {
        self.get(name).map(|(_, lease)| lease.quiet_since)
    }

    pub(super) fn last_contact(&self) -> Time {
        self.last_contact
    }

    pub(super) fn get(&self, name: &str) -> Option<(&NodeFacts, &Lease)> {
        let (facts, lease) = self.entries.get(name)?;
        Some((facts.as_ref()?, lease))
    }

    /// In order of name.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Text, &NodeFacts, &Lease)> + Clone {
        self.entries
            .iter()
            .filter_map(|(name, (facts, lease))| Some((name, facts.as_ref()?, lease)))
    }

    fn entry(&mut self, name: &Text) -> &mut (Option<NodeFacts>, Lease) {
        self.entries.entry(name.clone()).or_insert((None, Lease::NONE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_cannot_aim_a_witness_at_its_own_host_or_link() {
        let allowed = |text: &str| may_probe(text.parse().unwrap());
        let refused = "127.0.0.1 127.9.9.9 0.0.0.0 169.254.1.1 224.0.0.1 255.255.255.255 \
                       ::1 :: fe80::1 ff02::1 ::ffff:127.0.0.1 ::ffff:169.254.1.1";
        assert_eq!(refused.split(' ').find(|address| allowed(address)), None);
        assert!(["10.0.0.7", "192.0.2.1", "fd12::7", "::ffff:10.0.0.7"].into_iter().all(allowed));
    }
}
