//! Builds a cluster in the middle of an incident. Times are seconds after 10:00:00.

use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::nodeloss;
use crate::build::*;
use crate::run::list;

pub const WARNING: &str = "first confirm that the machine is off";

pub fn at(second: i64) -> String {
    let zero: jiff::Timestamp = "2026-01-05T10:00:00Z".parse().unwrap();
    (zero + jiff::SignedDuration::from_secs(second)).to_string()
}

pub fn taint(key: &str, effect: &str, added: i64) -> Value {
    json!({"key": format!("node.kubernetes.io/{key}"), "effect": effect, "timeAdded": at(added)})
}

pub fn lease(namespace: &str, name: &str, spec: Value) -> Value {
    object("coordination.k8s.io/v1", "Lease", name, spec)
        .with(json!({"metadata": {"namespace": namespace}}))
}

pub fn leader(acquired: i64, renewed: i64) -> Value {
    let spec = json!({"holderIdentity": "cp-2_4f2", "acquireTime": at(acquired), "renewTime": at(renewed)});
    lease("kube-system", "kube-controller-manager", spec)
}

/// `object` is `Kind/name`.
pub fn event(object: &str, reason: &str, second: i64, more: Value) -> Value {
    let (kind, name) = object.split_once('/').unwrap();
    let namespace = if kind == "Node" { "" } else { "prod" };
    json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": format!("{name}.{reason}.{second}")},
        "involvedObject": {"kind": kind, "name": name, "namespace": namespace},
        "reason": reason, "firstTimestamp": at(second), "lastTimestamp": at(second),
    })
    .with(more)
}

pub fn condition(kind: &str, status: &str, since: i64) -> Value {
    json!({"type": kind, "status": status, "lastTransitionTime": at(since)})
}

/// As the controller leaves it when its node is marked Unknown.
pub fn marked(pod: Value, second: i64) -> Value {
    let conditions =
        [condition("Ready", "False", second), condition("ContainersReady", "True", -900)];
    pod.with(json!({"status": {"conditions": conditions}}))
}

pub fn deleted(pod: Value, second: i64) -> Value {
    pod.with(json!({"metadata": {"deletionTimestamp": at(second + 30), "deletionGracePeriodSeconds": 30}}))
}

/// The first pod of `app`, marked at 50.
pub fn lost(kind: &str, app: &str, spec: Value) -> Value {
    marked(pods(kind, app, &["a-1"], spec).remove(0), 50)
}

#[derive(Clone)]
pub struct World {
    now: i64,
    pub objects: Vec<Value>,
}

pub struct Explained {
    pub code: Option<i32>,
    pub json: Value,
    /// With its lines joined.
    pub text: String,
    pub lines: usize,
}

impl World {
    /// Nodes `a-1` and on, all healthy.
    pub fn new(now: i64, nodes: usize) -> Self {
        let empty = Self { now, objects: Vec::new() };
        names("a", nodes).iter().fold(empty, |world, name| world.up(name))
    }

    /// Of four nodes, `a-1` fell silent at 0, and was marked and tainted at 50.
    pub fn one_lost(now: i64) -> Self {
        Self::new(now, 4).lost("a-1", 0).tainted("a-1", "unreachable", 50)
    }

    pub fn up(self, name: &str) -> Self {
        let now = self.now;
        self.and([node(name), lease("kube-node-lease", name, json!({"leaseDurationSeconds": 40}))])
            .ready(name, "True", -3600)
            .heard(name, now - 2)
    }

    pub fn and(mut self, objects: impl IntoIterator<Item = Value>) -> Self {
        self.objects.extend(objects);
        self
    }

    pub fn without(mut self, kind: &str) -> Self {
        self.objects.retain(|object| object["kind"] != kind);
        self
    }

    pub fn patch(mut self, kind: &str, name: &str, patch: Value) -> Self {
        let object = self
            .objects
            .iter_mut()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        let object = object.unwrap();
        *object = object.take().with(patch);
        self
    }

    pub fn heard(self, name: &str, second: i64) -> Self {
        self.patch("Lease", name, json!({"spec": {"renewTime": at(second)}}))
    }

    pub fn ready(self, name: &str, status: &str, since: i64) -> Self {
        let ready = condition("Ready", status, since).with(json!({"lastHeartbeatTime": at(-240)}));
        self.patch("Node", name, json!({"status": {"conditions": [ready]}}))
    }

    pub fn lost(self, name: &str, heard: i64) -> Self {
        self.heard(name, heard).ready(name, "Unknown", heard + 50)
    }

    pub fn tainted(self, name: &str, key: &str, added: i64) -> Self {
        let both = ["NoSchedule", "NoExecute"].map(|effect| taint(key, effect, added));
        self.patch("Node", name, json!({"spec": {"taints": both}}))
    }

    /// In both forms. Whatever is asked, the text fits and nothing fences without the warning.
    #[track_caller]
    pub fn explain(&self, arguments: &str) -> Explained {
        let ask = |form| {
            let arguments = format!("explain -f - --at {} -o {form} {arguments}", at(self.now));
            nodeloss(&arguments, &list(&self.objects))
        };
        let (json, text) = (ask("json"), ask("text"));
        assert!(matches!(json.code, Some(0 | 1)) && json.code == text.code, "{}", json.stderr);
        assert!(text.stdout.lines().all(|line| line.width() <= 100), "{}", text.stdout);
        let explained = Explained {
            code: json.code,
            json: serde_json::from_str(&json.stdout).unwrap(),
            text: text.stdout.split_whitespace().collect::<Vec<_>>().join(" "),
            lines: text.stdout.lines().count(),
        };
        for step in explained.steps() {
            let command = step["command"].as_str().unwrap();
            let forces = ["--confirmed-off", "--force", "delete node"]
                .iter()
                .any(|word| command.contains(word));
            assert!(!forces || step["action"].as_str().unwrap().contains(WARNING), "{step}");
        }
        assert!(!explained.text.contains("out-of-service") || explained.text.contains(WARNING));
        let warned = explained.text.find(WARNING).unwrap_or(usize::MAX);
        assert!(explained.text.find("--confirmed-off").is_none_or(|fence| warned < fence));
        explained
    }
}

impl Explained {
    pub fn node(&self, name: &str) -> &str {
        self.json["nodes"][name]["state"].as_str().unwrap()
    }

    pub fn pod(&self, name: &str) -> &Value {
        &self.json["pods"][format!("prod/{name}")]
    }

    #[track_caller]
    pub fn expect_pod(&self, name: &str, state: &str, due: Option<i64>) -> &Value {
        let pod = self.pod(name);
        assert_eq!((&pod["state"], &pod["evictAt"]), (&json!(state), &json!(due.map(at))), "{pod}");
        pod
    }

    pub fn next(&self, pod: &str) -> &str {
        self.pod(pod)["next"]["command"].as_str().unwrap()
    }

    pub fn kinds(&self) -> Vec<&str> {
        self.json["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| finding["kind"].as_str().unwrap())
            .collect()
    }

    pub fn steps(&self) -> Vec<&Value> {
        let all = |field: &str| self.json[field].as_object().unwrap().values();
        let holders = all("nodes").chain(self.json["findings"].as_array().unwrap());
        let lists = holders.filter_map(|holder| holder["steps"].as_array()).flatten();
        lists.chain(all("pods").map(|pod| &pod["next"])).collect()
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.text.contains(words), "expected {words:?} in {}", self.text);
        self
    }

    /// It has these findings and no other.
    #[track_caller]
    pub fn finds(&self, kinds: &[&str]) -> &Self {
        assert_eq!((self.kinds(), self.code), (kinds.to_vec(), Some(1)), "{}", self.text);
        self
    }
}
