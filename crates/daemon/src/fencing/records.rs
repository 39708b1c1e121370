//! The stored progress of every fence, by node UID.
//!
//! It is one annotation on one Lease in `kube-system`, where no kubelet can write. A write carries
//! the version that was read, so two fences cannot both take the last place.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeloss_engine::fencing::{Progress, Stage};
use nodeloss_input::stored::{Identity, StoredLease};
use nodeloss_model::{Text, Time};
use serde_json::{Map, Value, json};

use crate::api::{Api, Failure, OWN_LEASES, Request};
use crate::clock::timestamp;

const LEASE: &str = "nodeloss-fences";
const ANNOTATION: &str = "nodeloss.io/fences";
const FORMAT: u64 = 1;
const STAGES: [(Stage, &str); 5] = [
    (Stage::PoweringOff, "powering-off"),
    (Stage::Releasing, "releasing"),
    (Stage::Fenced, "fenced"),
    (Stage::PoweringOn, "powering-on"),
    (Stage::Returning, "returning"),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Records {
    /// The Lease's resource version, if it exists.
    version: Option<String>,
    /// By UID: the node's name, and its progress.
    pub nodes: BTreeMap<Text, (Text, Progress)>,
}

impl Records {
    pub async fn read(api: &Api) -> Result<Self, Failure> {
        let Some(lease) = api.find::<StoredLease>(path()).await? else {
            return Ok(Self::default());
        };
        let nodes =
            lease.annotations.get(ANNOTATION).map_or(Some(BTreeMap::new()), |own| parse(own));
        let nodes = nodes.ok_or_else(|| {
            Failure::other(format!(
                "{ANNOTATION} on the Lease kube-system/{LEASE} is not in format {FORMAT}"
            ))
        })?;
        Ok(Self { version: Some(lease.identity.version), nodes })
    }

    pub fn of(&self, node: &Identity) -> Option<Progress> {
        self.nodes.get(&node.uid).map(|(_, progress)| *progress)
    }

    pub fn by_name(&self) -> impl Iterator<Item = (&Text, &Progress)> {
        self.nodes.values().map(|(name, progress)| (name, progress))
    }

    /// The request that changes one node's entry.
    pub fn with(&self, uid: &Text, entry: Option<(Text, Progress)>) -> Request {
        let mut nodes = self.nodes.clone();
        nodes.remove(uid);
        nodes.extend(entry.map(|entry| (uid.clone(), entry)));
        let annotations = json!({ANNOTATION: show(&nodes).to_string()});
        let body = json!({"metadata": {"name": LEASE, "resourceVersion": self.version, "annotations": annotations}});
        match self.version {
            Some(_) => Request::patch(path(), body),
            None => Request::post(OWN_LEASES.to_owned(), body),
        }
    }
}

fn path() -> String {
    format!("{OWN_LEASES}/{LEASE}")
}

fn show(nodes: &BTreeMap<Text, (Text, Progress)>) -> Value {
    let entry = |(uid, (name, own)): (&Text, &(Text, Progress))| {
        let stage = STAGES.iter().find(|(stage, _)| *stage == own.stage).map(|(_, name)| name);
        let entry = json!({
            "name": name, "stage": stage, "run": format!("{:016x}", own.run), "byHand": own.by_hand,
            "written": timestamp(own.written), "renewed": own.renewed.map(timestamp),
        });
        (uid.to_string(), entry)
    };
    json!({"version": FORMAT, "nodes": nodes.iter().map(entry).collect::<Map<_, _>>()})
}

fn parse(json: &str) -> Option<BTreeMap<Text, (Text, Progress)>> {
    let all = serde_json::from_str::<Value>(json).ok().filter(|all| all["version"] == FORMAT)?;
    let time = |own: &Value| Some(Time(own.as_str()?.parse::<Timestamp>().ok()?.as_millisecond()));
    let entry = |(uid, own): (&String, &Value)| {
        let progress = Progress {
            stage: STAGES.iter().find(|(_, name)| own["stage"] == *name)?.0,
            run: u64::from_str_radix(own["run"].as_str()?, 16).ok()?,
            by_hand: own["byHand"].as_bool()?,
            written: time(&own["written"])?,
            renewed: time(&own["renewed"]),
        };
        Some((uid.as_str().into(), (own["name"].as_str()?.into(), progress)))
    };
    all["nodes"].as_object()?.iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frozen: each later release must read it.
    const FORMAT_1: &str = r#"{"version":1,"nodes":{"u":{"name":"a-1","stage":"releasing","run":"0000000000c0ffee","byHand":false,"written":"1970-01-01T00:01:40Z","renewed":"1970-01-01T00:00:10.5Z"}}}"#;

    #[test]
    fn format_1_opens_and_what_is_not_understood_is_never_taken_for_nothing() {
        let nodes = parse(FORMAT_1).unwrap();
        let (written, renewed) = (Time::secs(100), Some(Time(10_500)));
        let progress =
            Progress { stage: Stage::Releasing, run: 0xc0ffee, by_hand: false, written, renewed };
        assert_eq!(nodes["u"], ("a-1".into(), progress));
        assert_eq!(show(&nodes), serde_json::from_str::<Value>(FORMAT_1).unwrap());
        for (old, new) in [(":1,", ":2,"), ("releasing", "melting"), ("}}}", "")] {
            assert_eq!(parse(&FORMAT_1.replace(old, new)), None);
        }
    }
}
