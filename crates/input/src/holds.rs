//! The stored form of holds, which pause a node's evictions.
//!
//! They live in an annotation on one Lease in `kube-system`, where no kubelet can write. The leader
//! acknowledges them by copying that annotation to a second one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeloss_model::{Span, Time};
use serde::{Deserialize, Serialize};

use crate::stored::{Identity, StoredLease};

pub const LEASE: &str = "nodeloss-holds";
pub const ASKED: &str = "nodeloss.io/holds";
/// Deletions are stopped: the leader keeps these holds, and the built-in eviction is shown to be off.
pub const ACKNOWLEDGED: &str = "nodeloss.io/holds-acknowledged";
/// Fencing is stopped, and the built-in controllers may still delete the pods.
pub const ACKNOWLEDGED_FOR_FENCING: &str = "nodeloss.io/holds-acknowledged-for-fencing";
pub const LONGEST: Span = Span::secs(24 * 3600);

const FORMAT: u32 = 1;
/// The clock of whoever asks may be this far ahead.
const SKEW: Span = Span::secs(3600);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holds {
    version: u32,
    /// Differs with each request, so that an old acknowledgement never passes for a new one.
    request: String,
    /// By node name.
    pub holds: BTreeMap<String, Hold>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// The Node's.
    pub uid: String,
    pub until: Timestamp,
}

impl Hold {
    /// `None` if it is over, or would last longer than any hold may.
    pub fn until(&self, now: Time) -> Option<Time> {
        Some(Time(self.until.as_millisecond()))
            .filter(|until| (now..=now + LONGEST + SKEW).contains(until))
    }
}

impl Holds {
    /// When the hold on the Node with this name and UID ends.
    pub fn until(&self, now: Time, node: &Identity) -> Option<Time> {
        self.holds.get(&*node.name.name).filter(|hold| hold.uid == *node.uid)?.until(now)
    }

    pub fn new(request: String, holds: BTreeMap<String, Hold>) -> Self {
        Self { version: FORMAT, request, holds }
    }

    /// Those that are asked for.
    pub fn of(lease: &StoredLease) -> Result<Self, String> {
        let holds = lease
            .annotations
            .get(ASKED)
            .map_or_else(|| Ok(Self::default()), |json| Self::parse(json));
        holds.map_err(|cause| {
            format!("cannot read {ASKED} on the Lease kube-system/{LEASE}: {cause}")
        })
    }

    pub fn parse(json: &str) -> Result<Self, String> {
        let holds: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        if holds.version == FORMAT {
            Ok(holds)
        } else {
            Err(format!(
                "it has format {}, and this nodeloss reads only format {FORMAT}",
                holds.version
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frozen: each later release must read it.
    const FORMAT_1: &str = r#"{"version":1,"request":"00c0ffee","holds":{"a-1":{"uid":"u","until":"1970-01-03T00:00:00Z"}}}"#;

    #[test]
    fn format_1_opens_and_a_hold_always_expires() {
        let hold = &Holds::parse(FORMAT_1).unwrap().holds["a-1"];
        let hours = |hours: i64| Time::secs(hours * 3600);
        assert_eq!([0, 47, 49].map(|now| hold.until(hours(now))), [None, Some(hours(48)), None]);
    }
}
