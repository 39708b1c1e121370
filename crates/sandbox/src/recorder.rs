//! Times what the control plane does to the nodes and pods that existed at the start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::Instant;

use serde_json::Value;

use crate::api::{Api, items, text};
use crate::{Result, has_condition};

/// Under a forecast's names for its events.
#[derive(Debug, Clone, PartialEq)]
pub struct Recorded {
    /// Seconds from the start.
    pub at: f64,
    pub kind: &'static str,
    pub object: String,
    pub taint: Option<String>,
}

pub struct Recorder {
    pub started: Instant,
    events: mpsc::Receiver<Recorded>,
}

/// Something that holds of an object: the events when it begins and ends, its subject, and a taint.
type Fact = ([Option<&'static str>; 2], String, Option<String>);
type Facts = fn(&Value) -> BTreeSet<Fact>;

impl Recorder {
    pub(crate) async fn start(api: Api) -> Result<Self> {
        let watched: [(&str, Facts); 3] = [
            ("/api/v1/nodes", node_facts),
            ("/api/v1/pods", pod_facts),
            ("/apis/discovery.k8s.io/v1/endpointslices", endpoint_facts),
        ];
        let mut lists = Vec::new();
        for (path, _) in watched {
            lists.push(api.list(path).await?);
        }
        let (started, (sender, events)) = (Instant::now(), mpsc::channel());
        for ((path, facts), (objects, version)) in watched.into_iter().zip(lists) {
            let uid = |object: &Value| text(&object["metadata"]["uid"]).to_owned();
            let mut known: BTreeMap<_, _> =
                objects.iter().map(|object| (uid(object), facts(object))).collect();
            let sender = sender.clone();
            tokio::spawn(api.clone().watch(path, version, move |object, deleted| {
                let Some(before) = known.get_mut(&uid(object)) else { return };
                let mut after = facts(object);
                // Of what holds of a deleted object, only its existence has ended.
                after.retain(|([_, ends], ..)| !deleted || *ends != Some("pod-gone"));
                let begun = after.difference(before).map(|fact| (fact.0[0], fact));
                let ended = before.difference(&after).map(|fact| (fact.0[1], fact));
                for (kind, (_, object, taint)) in
                    begun.chain(ended).filter_map(|(kind, fact)| Some((kind?, fact)))
                {
                    let at = started.elapsed().as_secs_f64();
                    let _ = sender.send(Recorded {
                        at,
                        kind,
                        object: object.clone(),
                        taint: taint.clone(),
                    });
                }
                *before = after;
            }));
        }
        Ok(Self { started, events })
    }

    pub fn finish(self) -> Vec<Recorded> {
        self.events.try_iter().collect()
    }
}

fn node_facts(node: &Value) -> BTreeSet<Fact> {
    let name = || text(&node["metadata"]["name"]).to_owned();
    let states = [("True", "node-ready"), ("False", "node-not-ready"), ("Unknown", "node-unknown")];
    let state = states.into_iter().filter(|(status, _)| has_condition(node, "Ready", status));
    let taints = items(&node["spec"]["taints"]).filter(|taint| taint["effect"] == "NoExecute");
    let tainted = |taint: &Value| {
        (
            [Some("node-tainted"), Some("node-untainted")],
            name(),
            Some(text(&taint["key"]).to_owned()),
        )
    };
    state.map(|(_, kind)| ([Some(kind), None], name(), None)).chain(taints.map(tainted)).collect()
}

fn full_name(object: &Value) -> String {
    format!("{}/{}", text(&object["namespace"]), text(&object["name"]))
}

fn pod_facts(pod: &Value) -> BTreeSet<Fact> {
    let facts = [
        (true, [None, Some("pod-gone")]),
        (has_condition(pod, "Ready", "True"), [None, Some("pod-not-ready")]),
        (!pod["metadata"]["deletionTimestamp"].is_null(), [Some("pod-evicted"), None]),
    ];
    facts
        .into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, kinds)| (kinds, full_name(&pod["metadata"]), None))
        .collect()
}

fn endpoint_facts(slice: &Value) -> BTreeSet<Fact> {
    let ready =
        items(&slice["endpoints"]).filter(|endpoint| endpoint["conditions"]["ready"] == true);
    ready
        .map(|endpoint| ([None, Some("endpoint-removed")], full_name(&endpoint["targetRef"]), None))
        .collect()
}
