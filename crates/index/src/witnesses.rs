//! What a rescuing controller's witnesses had last reported when the cluster was dumped.

use std::collections::BTreeSet;

use nodeloss_model::{Cluster, Name, Node, Reach, Span, WITNESS_LEASE, WitnessReport, listed};

use crate::dump_time;

/// A witness writes every few seconds, by a clock that may be a little wrong.
const REPORT_LASTS: Span = Span::secs(30);
const NAMES_SHOWN: usize = 3;

/// Those of the witnesses that were still reporting.
pub fn witness_reports(cluster: &Cluster) -> impl Iterator<Item = &WitnessReport> {
    let lease = cluster.leases.get(&Name::new("kube-system", WITNESS_LEASE));
    let now = lease.and_then(|_| dump_time(cluster));
    let reports = lease.into_iter().flat_map(|lease| &lease.reports);
    reports.filter(move |report| now < Some(report.written + REPORT_LASTS))
}

/// A sentence on what they have seen of the node during its present silence, if anything.
pub fn witnesses_say(cluster: &Cluster, node: &Node) -> Option<String> {
    let renewed = cluster.node_lease(node)?.renewed;
    let findings: Vec<_> = witness_reports(cluster)
        .filter_map(|report| Some((report.on(&node.uid, renewed)?.reach, &report.host)))
        .collect();
    let hosts = |wanted: Reach| {
        let hosts: BTreeSet<_> =
            findings.iter().filter(|it| it.0 == wanted).map(|it| it.1).collect();
        (!hosts.is_empty()).then(|| listed(hosts, NAMES_SHOWN))
    };
    let sentences = [
        (
            Reach::Answers,
            "Its address answers the witnesses on",
            ", so the machine is running: its kubelet has stopped, or cannot reach the API server",
        ),
        (
            Reach::Answered,
            "Its address answered the witnesses on",
            " after its last heartbeat, and no longer does",
        ),
        (
            Reach::Unreachable,
            "It no longer answers the witnesses on",
            ", so the machine is off, or cut off from them too",
        ),
        (
            Reach::NotReached,
            "The witnesses on",
            " could not reach it while it was healthy either, so they cannot tell whether it is running",
        ),
    ];
    sentences
        .into_iter()
        .find_map(|(reach, start, end)| Some(format!("{start} {}{end}.", hosts(reach)?)))
}
