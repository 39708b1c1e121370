//! What really runs where, whatever the API says: the witness against two copies of a pod.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::Value;

use crate::api::text;

#[derive(Default)]
pub(crate) struct Machines {
    /// A file that says `on` or `off`, as `fence_dummy` keeps it. Missing, it reads as off.
    pub switches: BTreeMap<String, PathBuf>,
    /// By pod UID.
    running: BTreeMap<String, Running>,
    /// Each time that a pod started while a pod of its name ran on another machine.
    pub overlaps: Vec<String>,
    /// The UIDs that each pod name has had.
    pub made: BTreeMap<String, BTreeSet<String>>,
}

struct Running {
    node: String,
    volumes: Vec<String>,
}

fn full_name(pod: &Value) -> String {
    format!("{}/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]))
}

impl Machines {
    pub fn note(&mut self, pod: &Value) {
        self.made
            .entry(full_name(pod))
            .or_default()
            .insert(text(&pod["metadata"]["uid"]).to_owned());
    }

    /// A file that is being written is empty for a moment, and is not yet off.
    pub fn is_off(&self, node: &str) -> bool {
        let says_off =
            |path| std::fs::read_to_string(path).map_or(true, |state| state.trim() == "off");
        self.switches.get(node).is_some_and(says_off)
    }

    pub fn start(&mut self, pod: &Value, volumes: Vec<String>) {
        let (meta, node) = (&pod["metadata"], text(&pod["spec"]["nodeName"]).to_owned());
        let name = full_name(pod);
        let namesakes = self.made.get(&name).into_iter().flatten();
        let twin = (namesakes.filter_map(|uid| self.running.get(uid)))
            .find(|running| running.node != node && !self.is_off(&running.node));
        let overlap = twin.map(|twin| format!("{name} on {} and {node}", twin.node));
        if self.running.insert(text(&meta["uid"]).to_owned(), Running { node, volumes }).is_none() {
            self.overlaps.extend(overlap);
        }
    }

    /// Returns whether it had volumes.
    pub fn stop(&mut self, pod: &Value) -> bool {
        self.running
            .remove(text(&pod["metadata"]["uid"]))
            .is_some_and(|running| !running.volumes.is_empty())
    }

    /// Stops whatever runs on the node and is not among `pods`.
    pub fn keep_only(&mut self, node: &str, pods: &[Value]) {
        self.running.retain(|uid, running| {
            running.node != node || pods.iter().any(|pod| pod["metadata"]["uid"] == **uid)
        });
    }

    pub fn volumes_in_use(&self, node: &str) -> Vec<&String> {
        self.running
            .values()
            .filter(|running| running.node == node)
            .flat_map(|running| &running.volumes)
            .collect()
    }
}
