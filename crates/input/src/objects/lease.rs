//! Leases, and what nodeloss's controller publishes on its own.

use nodeloss_model::{Hold, Lease, Name, Span, Text, Time, WITNESS_LEASE, WitnessReport};
use serde::Deserialize;

use super::stored::{Stored, StoredLease};
use super::{Object, Objects};
use crate::declaration::Declaration;
use crate::holds::{self, Holds};
use crate::wire::Stamp;
use crate::{Piece, witnesses};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LeaseSpec {
    pub holder_identity: Option<Text>,
    pub renew_time: Stamp,
    pub lease_duration_seconds: Option<i64>,
}

/// Empty for any Lease but the witnesses'.
pub(super) fn reports(lease: Piece<'_>) -> Vec<WitnessReport> {
    let may_be_theirs = memchr::memmem::find(lease.json, WITNESS_LEASE.as_bytes()).is_some();
    let stored = may_be_theirs.then(|| StoredLease::parse(lease.json).ok()).flatten();
    let stored = stored.filter(|it| it.identity.name == Name::new("kube-system", WITNESS_LEASE));
    stored.map(|it| witnesses::read(&it.annotations)).unwrap_or_default()
}

impl Objects {
    pub(super) fn add_lease(
        &mut self,
        name: Name,
        lease: Object<LeaseSpec>,
        reports: Vec<WitnessReport>,
    ) {
        let (annotations, spec) = (&lease.metadata.annotations, &lease.spec);
        if name == Name::new("kube-system", holds::LEASE) {
            let acknowledged = |json: &Option<String>, stops_deletions| {
                let holds = json.as_deref().and_then(|json| Holds::parse(json).ok());
                holds.unwrap_or_default().holds.into_iter().map(move |(node, hold)| {
                    let until = Time(hold.until.as_millisecond());
                    (node.into(), Hold { uid: hold.uid.into(), until, stops_deletions })
                })
            };
            self.cluster.holds = acknowledged(&annotations.holds_for_fencing, false)
                .chain(acknowledged(&annotations.holds, true))
                .collect();
        }
        let declaration = annotations.declaration.as_deref().and_then(Declaration::parse);
        let lease = Lease {
            holder: spec.holder_identity.clone(),
            declaration: declaration.as_ref().and_then(Declaration::settings_in_force),
            fence_rules: declaration.as_ref().and_then(Declaration::fence_rules),
            reports,
            renewed: spec.renew_time.0,
            duration: spec.lease_duration_seconds.map(Span::secs),
        };
        self.cluster.leases.insert(name, lease);
    }
}
