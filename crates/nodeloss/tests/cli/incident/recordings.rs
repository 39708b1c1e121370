//! Dumps of real control planes, held against what those went on to do.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::seconds;
use crate::run::{command, run};

/// Watch and API delay in a recording, and the API's whole seconds.
const SLACK: f64 = 2.5;

struct Trace {
    folder: PathBuf,
    case: Value,
    observed: Value,
}

fn traces_with(dump: &str) -> Vec<Trace> {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traces")).unwrap();
    let folders =
        folders.map(|entry| entry.unwrap().path()).filter(|folder| folder.join(dump).exists());
    let trace = |folder: PathBuf| {
        let read = |name| fs::read_to_string(folder.join(name)).unwrap();
        let (case, observed) =
            (serde_saphyr::from_str(&read("case.yaml")), read("observed.json").parse());
        Trace { case: case.unwrap(), observed: observed.unwrap(), folder }
    };
    folders.map(trace).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Trace {
    fn ask(&self, arguments: &[&str], dump: &str) -> Value {
        let settings = self.case["scenario"]["settings"].as_object().into_iter().flatten();
        let flag = |(name, value): (_, &Value)| {
            format!("--{name}={}", value.as_str().map_or(value.to_string(), str::to_owned))
        };
        let mut ask = command();
        ask.args(arguments)
            .args(settings.map(flag))
            .args(["-o", "json", "-f"])
            .arg(self.folder.join(dump));
        let ran = run(&mut ask, b"");
        ran.stdout.parse().unwrap_or_else(|_| panic!("{}", ran.stderr))
    }

    fn instant(&self, offset: &Value) -> f64 {
        self.observed["start"].as_f64().unwrap() + offset.as_f64().unwrap()
    }

    /// The first time for each object.
    fn times(&self, kind: &str) -> BTreeMap<&str, f64> {
        let events: Vec<_> =
            items(&self.observed["events"]).filter(|event| event["kind"] == kind).collect();
        events
            .into_iter()
            .rev()
            .map(|event| (event["object"].as_str().unwrap(), self.instant(&event["at"])))
            .collect()
    }

    fn explain_faults(&self, flags: &[&str]) -> Vec<String> {
        let now = jiff::Timestamp::from_second(self.instant(&self.observed["dumpAt"]) as i64)
            .unwrap()
            .to_string();
        let answer = self.ask(&[&["explain", "--at", &now], flags].concat(), "during.json.gz");
        let file = File::open(self.folder.join("during.json.gz")).unwrap();
        let dump: Value = serde_json::from_reader(flate2::read::GzDecoder::new(file)).unwrap();
        let of = |kind| items(&dump["items"]).filter(move |item| item["kind"] == kind);
        let (limits, evicted, mut faults) =
            (&self.case["judge"], self.times("pod-evicted"), Vec::new());
        let state = |node: &Value| match () {
            () if items(&node["spec"]["taints"]).any(|taint| taint["effect"] == "NoExecute") => {
                json!("tainted")
            }
            () if nodeloss_sandbox::has_condition(node, "Ready", "True") => json!("healthy"),
            () => limits["untainted"].clone(),
        };
        let states: BTreeMap<_, _> = of("Node")
            .map(|node| (node["metadata"]["name"].as_str().unwrap(), state(node)))
            .collect();
        let wrong = states.iter().filter(|(name, state)| answer["nodes"][name]["state"] != **state);
        faults.extend(
            wrong.map(|(name, state)| format!("{name} was {state}: {}", answer["nodes"][name])),
        );
        let is_undisturbed = items(&self.case["scenario"]["steps"])
            .all(|step| step["at"].as_f64() < self.observed["dumpAt"].as_f64());
        for pod in of("Pod") {
            let home = pod["spec"]["nodeName"].as_str().and_then(|name| states.get(name));
            let Some(home) = home.filter(|state| *state != "healthy") else { continue };
            let name = format!("prod/{}", pod["metadata"]["name"].as_str().unwrap());
            let (said, when) = (&answer["pods"][&name], evicted.get(&*name));
            let right = match when {
                _ if pod["metadata"]["deletionTimestamp"].is_string() => json!(["terminating"]),
                _ if home != "tainted" => json!(["waiting-for-taint"]),
                Some(_) => json!(["counting-down"]),
                None => limits.get("stayed").cloned().unwrap_or(json!(["tolerates-forever"])),
            };
            let is_off = |when: &f64| (seconds(&said["evictAt"]) - when).abs() > SLACK;
            if !items(&right).any(|state| *state == said["state"])
                || is_undisturbed && said["state"] == "counting-down" && when.is_some_and(is_off)
            {
                faults.push(format!("{name} was {right}, deleted at {when:?}: {said}"));
            }
        }
        let alarms =
            items(&answer["findings"]).filter(|finding| finding["kind"] == "controller-stalled");
        faults.extend(alarms.map(ToString::to_string));
        faults.into_iter().map(|fault| format!("{}: {fault}", self.folder.display())).collect()
    }
}

#[test]
fn explain_agrees_with_what_each_cluster_went_on_to_do() {
    let traces = traces_with("during.json.gz");
    assert!(traces.len() >= 15);
    assert_eq!(
        traces.iter().flat_map(|trace| trace.explain_faults(&[])).collect::<Vec<_>>(),
        [""; 0]
    );
}

#[test]
fn the_wrong_rules_fail_a_recording() {
    let traces = traces_with("during.json.gz");
    let swapped = traces.iter().find(|trace| trace.folder.ends_with("dumped-after-swap")).unwrap();
    assert!(!swapped.explain_faults(&["--rules=nodeloss"]).is_empty());
}

#[test]
fn a_postmortem_of_the_last_dump_has_each_recorded_deletion_and_recovery() {
    let traces = traces_with("after.json.gz");
    assert!(traces.len() >= 5);
    for trace in traces {
        let (answer, name) =
            (trace.ask(&["postmortem"], "after.json.gz"), trace.folder.file_name().unwrap());
        let steps = |pod: &Value, kind: &str| {
            items(&pod["steps"]).find(|step| step["step"] == kind).cloned()
        };
        for (pod, when) in trace.times("pod-evicted") {
            let chain = items(&answer["pods"])
                .find(|chain| chain["name"] == pod)
                .unwrap_or_else(|| panic!("{name:?}: {pod}"));
            let deletion = steps(chain, "deletion").unwrap();
            assert!(
                (seconds(&deletion["at"]) - when).abs() <= SLACK,
                "{name:?}: {deletion} was at {when}"
            );
        }
        let replaced = items(&answer["pods"]).filter(|pod| pod["outcome"] == "replaced");
        assert_eq!(replaced.count(), trace.times("replacement-ready").len(), "{name:?}");

        let chains = items(&answer["nodes"]).chain(items(&answer["pods"]));
        let gaps: Vec<_> = chains
            .flat_map(|chain| items(&chain["steps"]))
            .filter_map(|step| step["gap"].as_str())
            .collect();
        match name.to_str().unwrap() {
            "controller-restart" => assert!(
                matches!(gaps[..], [gap] if gap.contains("the controller restarted")),
                "{gaps:?}"
            ),
            "out-of-service" => {
                assert!(matches!(gaps[..], [gap] if gap.contains("another taint")), "{gaps:?}")
            }
            _ => assert_eq!(gaps, [""; 0], "{name:?}"),
        }
    }
}
