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
}

const RELEASES: [Release; 3] = [
    Release { since: Version::OLDEST, grace: Span::secs(40), taint_trails_verdict: true },
    Release { since: Version(32), grace: Span::secs(50), taint_trails_verdict: true },
    Release { since: Version(34), grace: Span::secs(50), taint_trails_verdict: false },
];

impl Version {
    /// Older releases get this one's rules.
    pub const OLDEST: Self = Self(29);
    /// The newest release that the rules were recorded against. Newer ones get its rules.
    pub const NEWEST: Self = Self(34);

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
