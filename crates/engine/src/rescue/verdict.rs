//! Whether the witnesses' reports show that a node with a late Lease is unreachable.

use std::fmt;

use nodeloss_model::{Reach, Span, Text, Time, Zone};

use super::reports::Entry;
use super::{Nodes, Reports};

/// No verdict rests on a probe that may be older than this.
const FRESH_PROBE: Span = Span::secs(8);

/// Why a node with a late Lease is not rescued.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Obstacle {
    Answers,
    Probing,
    NotReached,
    WitnessIsolated,
    ProbeFailed,
    StaleReports,
    TooFewWitnesses,
    NoWitnessOutsideZone,
    StaleView,
    Held,
    ZoneUnhealthy,
    MassFailure,
    Counting,
}

impl Obstacle {
    /// Each with its metric label, and a clause about the node.
    #[rustfmt::skip]
    pub const ALL: [(Self, &str, &str); 13] = [
        (Self::Answers, "answers", "it answers a witness, so it is running"),
        (Self::Probing, "probing", "the witnesses are still probing it"),
        (Self::NotReached, "not-reached", "it did not answer the witnesses while it was healthy either"),
        (Self::WitnessIsolated, "witness-isolated", "a witness reaches no other node either"),
        (Self::ProbeFailed, "probe-failed", "a witness could not send its probe"),
        (Self::StaleReports, "stale-reports", "the witnesses' reports are not fresh"),
        (Self::TooFewWitnesses, "too-few-witnesses", "fewer than two other nodes have a witness"),
        (Self::NoWitnessOutsideZone, "no-witness-outside-zone", "no witness in another zone agrees"),
        (Self::StaleView, "stale-view", "the API server is slow or out of reach"),
        (Self::Held, "held", "it is under a hold"),
        (Self::ZoneUnhealthy, "zone-unhealthy", "so many nodes are down that eviction in its zone is slowed or halted"),
        (Self::MassFailure, "mass-failure", "nearly every node is silent"),
        (Self::Counting, "counting", "several nodes went silent together, and more may follow"),
    ];

    /// Whether it passes by itself within seconds, and so is no news.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Probing | Self::Counting)
    }

    /// Whether it is this node's own, and not one that every late node has at the time.
    pub fn is_about_the_node(self) -> bool {
        !matches!(self, Self::StaleView | Self::MassFailure)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::ALL[*self as usize].2)
    }
}

/// Whether the word of witnesses is enough against a node in `zone`. `agreeing` has the zone of each
/// other node on which a witness finds it unreachable.
pub fn are_enough<Z: PartialEq>(
    zone: &Z,
    agreeing: &[Z],
    has_several_zones: bool,
) -> Result<(), Obstacle> {
    if agreeing.len() < 2 {
        Err(Obstacle::TooFewWitnesses)
    } else if has_several_zones && agreeing.iter().all(|other| other == zone) {
        Err(Obstacle::NoWitnessOutsideZone)
    } else {
        Ok(())
    }
}

/// Every witness that is reporting must have had its say, since any one of them may get an answer.
pub(super) fn judge(
    now: Time,
    name: &str,
    nodes: &Nodes,
    reports: &Reports,
    has_several_zones: bool,
) -> Result<(), Obstacle> {
    let (facts, lease) = nodes.get(name).ok_or(Obstacle::StaleView)?;
    let finding = |entry| Entry::finding(entry, &facts.uid, lease.renewed);
    if reports.all().filter_map(finding).any(|finding| finding.reach.is_answer()) {
        return Err(Obstacle::Answers);
    }
    let (mut agreeing, mut doubts) = (Vec::<(&Text, &Zone)>::new(), Vec::new());
    for entry in reports.all().filter(|it| it.is_reporting(now) && *it.report.host != *name) {
        let host = &entry.report.host;
        let Some(finding) = finding(entry) else { return Err(Obstacle::Probing) };
        match finding.reach {
            Reach::Unreachable if now - entry.probed_after(finding) > FRESH_PROBE => {
                return Err(Obstacle::StaleReports);
            }
            Reach::Unreachable => agreeing.extend(nodes.facts(host).map(|it| (host, &it.zone))),
            Reach::NotReached => doubts.push(Obstacle::NotReached),
            Reach::Isolated => doubts.push(Obstacle::WitnessIsolated),
            Reach::LocalError => doubts.push(Obstacle::ProbeFailed),
            _ => return Err(Obstacle::Probing),
        }
    }
    agreeing.sort();
    agreeing.dedup();
    // A witness on a node with no zone label may be in this node's zone.
    let known = |(_, zone)| if zone == &Zone::default() { &facts.zone } else { zone };
    let zones: Vec<&Zone> = agreeing.into_iter().map(known).collect();
    are_enough(&&facts.zone, &zones, has_several_zones)
        .map_err(|lacking| doubts.into_iter().min().unwrap_or(lacking))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_in_the_order_of_the_obstacles() {
        assert!(Obstacle::ALL.iter().map(|(it, ..)| *it as usize).eq(0..Obstacle::ALL.len()));
    }
}
