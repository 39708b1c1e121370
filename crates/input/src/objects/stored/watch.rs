//! What a watch delivers.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Identity, Stored, StoredLease, StoredNode, StoredPod};

/// One line of a watch's answer.
#[derive(Deserialize)]
pub struct WatchEvent<'a> {
    pub r#type: &'a str,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

impl<'a> WatchEvent<'a> {
    pub fn parse(line: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(line)
    }
}

/// A kind whose objects say which version a watch has reached.
pub trait Watched: Stored {
    fn identity(&self) -> &Identity;
}

impl Watched for Identity {
    fn identity(&self) -> &Identity {
        self
    }
}

impl Watched for StoredNode {
    fn identity(&self) -> &Identity {
        &self.identity
    }
}

impl Watched for StoredPod {
    fn identity(&self) -> &Identity {
        &self.identity
    }
}

impl Watched for StoredLease {
    fn identity(&self) -> &Identity {
        &self.identity
    }
}
