//! Holds, which pause a node's evictions.
//!
//! They live in an annotation on one Lease in `kube-system`, where no kubelet can write. The leader
//! acknowledges them by copying that annotation to a second one.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use nodeloss_input::stored::{Identity, StoredLease};
use nodeloss_live::Target;
use nodeloss_model::{Span, Time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::api::{Api, Failure, NODES, OWN_LEASES, Request};
use crate::clock::{timestamp, wall};

pub const LONGEST: Span = Span::secs(24 * 3600);

pub(crate) const LEASE: &str = "nodeloss-holds";
const ASKED: &str = "nodeloss.io/holds";
const ACKNOWLEDGED: &str = "nodeloss.io/holds-acknowledged";
const FORMAT: u32 = 1;
const PATIENCE: Duration = Duration::from_secs(10);
/// The clock of whoever asks may be this far ahead.
const SKEW: Span = Span::secs(3600);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holds {
    version: u32,
    /// Differs with each request, so that an old acknowledgement never passes for a new one.
    request: String,
    /// By node name.
    pub holds: BTreeMap<String, Hold>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hold {
    /// The Node's.
    pub uid: String,
    until: Timestamp,
}

impl Hold {
    pub fn is_over(&self, now: Time) -> bool {
        self.until.as_millisecond() < now.0
    }

    /// `None` if it is over, or would last longer than any hold may.
    pub fn until(&self, now: Time) -> Option<Time> {
        Some(Time(self.until.as_millisecond()))
            .filter(|until| (now..=now + LONGEST + SKEW).contains(until))
    }
}

impl Holds {
    pub fn of(lease: &StoredLease) -> Result<Self, String> {
        Self::read(lease, ASKED)
    }

    fn read(lease: &StoredLease, annotation: &str) -> Result<Self, String> {
        let Some(json) = lease.annotations.get(annotation) else { return Ok(Self::default()) };
        let holds = serde_json::from_str::<Self>(json).map_err(|error| error.to_string());
        let holds = holds.and_then(|own| {
            if own.version == FORMAT {
                Ok(own)
            } else {
                Err(format!("it has format {}", own.version))
            }
        });
        holds.map_err(|cause| {
            format!("cannot read {annotation} on the Lease kube-system/{LEASE}: {cause}")
        })
    }

    /// `None` if there is nothing new to acknowledge.
    pub fn acknowledgement(lease: &StoredLease) -> Option<Request> {
        let asked = lease
            .annotations
            .get(ASKED)
            .filter(|asked| lease.annotations.get(ACKNOWLEDGED) != Some(asked))?;
        Some(Request::patch(
            path(),
            json!({"metadata": {"resourceVersion": lease.identity.version, "annotations": {ACKNOWLEDGED: asked}}}),
        ))
    }
}

fn path() -> String {
    format!("{OWN_LEASES}/{LEASE}")
}

fn refused(failure: Failure) -> Error {
    Error::Refused(format!("the API server: {failure}"))
}

/// Returns when the hold ends. If no leader acknowledges it, it is taken back.
pub fn hold(target: &Target, node: &str, lasting: Span) -> Result<String, Error> {
    crate::block_on(async {
        let api = Api::connect(target).await?;
        let is_name = node.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
            && node.starts_with(|c: char| c.is_ascii_alphanumeric());
        let found = if is_name {
            api.find::<Identity>(format!("{NODES}/{node}")).await.map_err(refused)?
        } else {
            None
        };
        let uid = found
            .ok_or_else(|| Error::Refused(format!("there is no node {node:?}")))?
            .uid
            .to_string();
        let hold = Hold { uid, until: timestamp(wall() + lasting) };
        let before = set(&api, node, Some(hold.clone())).await?;
        if !is_acknowledged(&api, node, Some(&hold)).await {
            set(&api, node, before).await?;
            return Err(Error::Refused(format!(
                "{node} is NOT held: no nodeloss controller in replace mode, with --rules nodeloss, acknowledged it"
            )));
        }
        Ok(format!("{:.0}", hold.until))
    })
}

/// Returns whether there was a hold.
pub fn release(target: &Target, node: &str) -> Result<bool, Error> {
    crate::block_on(async {
        let api = Api::connect(target).await?;
        let was_held = set(&api, node, None).await?.is_some();
        if was_held && !is_acknowledged(&api, node, None).await {
            return Err(Error::Refused(format!(
                "the hold on {node} is removed, but no controller acknowledged that"
            )));
        }
        Ok(was_held)
    })
}

/// Returns the hold that it replaced.
async fn set(api: &Api, node: &str, hold: Option<Hold>) -> Result<Option<Hold>, Error> {
    loop {
        let lease = api.find::<StoredLease>(path()).await.map_err(refused)?;
        let mut holds = lease
            .as_ref()
            .map_or_else(|| Ok(Holds::default()), Holds::of)
            .map_err(Error::Refused)?
            .holds;
        holds.retain(|_, hold| hold.until > Timestamp::now());
        let before = holds.remove(node);
        if before.is_none() && hold.is_none() {
            return Ok(None);
        }
        holds.extend(hold.clone().map(|hold| (node.to_owned(), hold)));
        let asked =
            json!(Holds { version: FORMAT, request: format!("{:016x}", fastrand::u64(..)), holds })
                .to_string();
        let version = lease.as_ref().map_or(Value::Null, |lease| json!(lease.identity.version));
        let body = json!({"metadata": {"name": LEASE, "resourceVersion": version, "annotations": {ASKED: asked}}});
        let request = if lease.is_some() {
            Request::patch(path(), body)
        } else {
            Request::post(OWN_LEASES.to_owned(), body)
        };
        match api.send(request).await {
            Err(Failure::Conflict) => sleep(Duration::from_millis(50)).await,
            written => return written.map(|_| before).map_err(refused),
        }
    }
}

async fn is_acknowledged(api: &Api, node: &str, hold: Option<&Hold>) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let lease = api.find::<StoredLease>(path()).await.ok().flatten();
        let settled = lease.filter(|lease| Holds::acknowledgement(lease).is_none());
        if settled
            .and_then(|lease| Holds::read(&lease, ACKNOWLEDGED).ok())
            .is_some_and(|own| own.holds.get(node) == hold)
        {
            return true;
        }
        sleep(Duration::from_millis(100)).await;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frozen: each later release must read it.
    const FORMAT_1: &str = r#"{"version":1,"request":"00c0ffee","holds":{"a-1":{"uid":"u","until":"1970-01-03T00:00:00Z"}}}"#;

    #[test]
    fn format_1_opens_and_a_hold_always_expires() {
        let hold = &serde_json::from_str::<Holds>(FORMAT_1).unwrap().holds["a-1"];
        let hours = |hours: i64| Time::secs(hours * 3600);
        assert_eq!([0, 47, 49].map(|now| hold.until(hours(now))), [None, Some(hours(48)), None]);
    }
}
