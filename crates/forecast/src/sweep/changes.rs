//! Which workloads fare worse or better in one sweep than in another.

use std::collections::HashMap;

use nodeloss_model::Text;
use serde::Serialize;

use super::report::{Domain, Exposure, Worst};
use crate::direction::{Direction, Harm};

/// One workload's worst loss of a node, or of a zone.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Change {
    pub name: Text,
    pub domain: Domain,
    pub change: Direction,
    pub before: Worst,
    pub after: Worst,
}

/// For the workloads on both sides: the worse ones first, each in the order in which it was worse.
pub fn changes(before: &[Exposure], after: &[Exposure]) -> Vec<Change> {
    let by_name: HashMap<&Text, &Exposure> = after.iter().map(|it| (&it.name, it)).collect();
    let compare = |old: &Exposure, domain: Domain| {
        let new = by_name.get(&old.name)?;
        let harm = |it: &Exposure| {
            let (outcome, back_after) = (&it.worst(domain)?.outcome, it.slowest[domain as usize]);
            Some(Harm {
                verdict: outcome.verdict,
                back_after,
                soonest: outcome.back_after.0.unwrap_or(i64::MAX),
            })
        };
        let is_late = |it: &Exposure| {
            let back_after = it.slowest[domain as usize] as f64;
            it.misses_objective && it.max_recovery.is_some_and(|most| back_after > most)
        };
        let change = match (harm(old)?.direction_to(harm(new)?), is_late(old), is_late(new)) {
            (_, false, true) => Direction::Worse,
            (None, true, false) => Direction::Better,
            (direction, ..) => direction?,
        };
        let (before, after) = (old.worst(domain)?.clone(), new.worst(domain)?.clone());
        Some(Change { name: old.name.clone(), domain, change, before, after })
    };
    let of_workload = |old| [Domain::Node, Domain::Zone].map(|domain| compare(old, domain));
    let mut changes: Vec<Change> = before.iter().flat_map(of_workload).flatten().collect();
    changes.sort_by_key(|it| {
        let worse_side = if it.change == Direction::Worse { &it.after } else { &it.before };
        (it.change, it.domain, worse_side.outcome.cost())
    });
    changes
}
