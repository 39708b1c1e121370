//! Kubernetes versions, and the one table of what differs between them.

use std::fmt;
use std::str::FromStr;

use crate::{ParseError, Span};

/// The minor number of a 1.x release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

/// How the releases from `since` on behave.
#[derive(Debug, Clone, Copy)]
pub struct Release {
    since: Version,
    pub grace: Span,
    /// A silent node is queued for its NoExecute taint one health pass after it is marked Unknown.
    pub taint_trails_verdict: bool,
    /// By default, a pod goes only to a node that declares the features that it needs
    /// (`pkg/scheduler/framework/plugins/nodedeclaredfeatures`).
    pub checks_declared_features: bool,
    /// Each health pass reads the Lease of every node that is past its grace period from the API server
    /// (`NodeControllerLeaseCircuitBreaker` in `pkg/controller/nodelifecycle`).
    pub rereads_leases: bool,
    /// A spread constraint with an empty selector counts every pod of the namespace, and not none
    /// (`pkg/scheduler/framework/plugins/podtopologyspread/common.go`).
    pub empty_spread_selector_counts_all: bool,
}

const V1_29: Release = Release {
    since: Version::OLDEST,
    grace: Span::secs(40),
    taint_trails_verdict: true,
    checks_declared_features: false,
    rereads_leases: false,
    empty_spread_selector_counts_all: false,
};
const V1_32: Release = Release { since: Version(32), grace: Span::secs(50), ..V1_29 };
const V1_34: Release = Release { since: Version(34), taint_trails_verdict: false, ..V1_32 };
const V1_36: Release = Release { since: Version(36), checks_declared_features: true, ..V1_34 };
const V1_37: Release = Release { since: Version(37), rereads_leases: true, ..V1_36 };
const V1_38: Release =
    Release { since: Version(38), empty_spread_selector_counts_all: true, ..V1_37 };

const RELEASES: [Release; 6] = [V1_29, V1_32, V1_34, V1_36, V1_37, V1_38];

impl Version {
    /// Older releases get this one's rules.
    pub const OLDEST: Self = Self(29);
    /// The newest release that the rules were recorded against, which is assumed if none shows.
    pub const NEWEST: Self = Self(34);
    /// The newest release whose changelog and source were read. Newer ones get the table's last row.
    pub const NEWEST_READ: Self = Self(37);

    pub fn release(self) -> Release {
        RELEASES.into_iter().rfind(|release| release.since <= self).unwrap_or(RELEASES[0])
    }
}

impl FromStr for Version {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.strip_prefix('v')
            .unwrap_or(text)
            .strip_prefix("1.")
            .and_then(|rest| rest.split(['.', '+', '-']).next()?.parse().ok())
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a Kubernetes version such as 1.34"))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v1.{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_vendors_versions() {
        for text in ["1.31", "v1.31.2", "v1.31.2-eks-7f9249a", "v1.31.4+k3s1", "1.31+"] {
            assert_eq!(text.parse(), Ok(Version(31)), "{text}");
        }
        for text in ["", "31", "2.1", "1.x", "latest"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }
}
