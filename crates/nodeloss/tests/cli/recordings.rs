//! Every recording in `tests/traces` lies inside its forecast, and the forecast is tight.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::judge::{Limits, Recording, faults};
use crate::run::{command, run};

#[derive(Deserialize)]
struct Case {
    scenario: Scenario,
    #[serde(default)]
    judge: Limits,
}

#[derive(Deserialize)]
struct Scenario {
    until: f64,
}

fn traces() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traces")
}

fn judge(folder: &Path, flags: &[&str]) -> Vec<String> {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let case: Case = serde_saphyr::from_str(&read("case.yaml")).unwrap();
    let recording: Recording = serde_json::from_str(&read("observed.json")).unwrap();
    let before = folder.join("before.json.gz");
    let dump: Value =
        serde_json::from_reader(flate2::read::GzDecoder::new(File::open(&before).unwrap()))
            .unwrap();
    let name = |object: &Value| {
        let meta = &object["metadata"];
        [&meta["namespace"], &meta["name"]]
            .into_iter()
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join("/")
    };
    let originals = dump["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|object| object["kind"] == "Node" || object["kind"] == "Pod");
    let mut forecast = command();
    forecast
        .args(["forecast", "-o", "json", "-f"])
        .arg(before)
        .arg("--scenario")
        .arg(folder.join("scenario.yaml"));
    let answer = run(forecast.args(flags), b"").json();
    faults(&answer, &recording, &originals.map(name).collect(), case.scenario.until, case.judge)
}

#[test]
fn every_recording_lies_inside_a_tight_forecast() {
    let folders = fs::read_dir(traces()).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<PathBuf> = folders.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    let named = |folder: &PathBuf| {
        judge(folder, &[])
            .iter()
            .map(|fault| format!("{}: {fault}", folder.display()))
            .collect::<Vec<_>>()
    };
    assert_eq!(folders.iter().flat_map(named).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_wrong_release_fails_its_recording() {
    let faults = judge(&traces().join("one-node-silent"), &["--kubernetes-version=1.31"]);
    assert!(faults.iter().any(|fault| fault.contains("did not happen")), "{faults:?}");
}

/// A dump taken mid-incident is forecast onwards, and must agree with what that cluster went on to do.
#[test]
fn countdowns_under_way_end_when_they_really_did() {
    for case in
        ["one-node-silent", "one-node-not-ready", "controller-restart", "whole-zone", "large-zone"]
    {
        let folder = traces().join(case);
        let observed: Value =
            serde_json::from_slice(&fs::read(folder.join("observed.json")).unwrap()).unwrap();
        let mut forecast = command();
        forecast
            .args(["forecast", "-o", "json", "--node", "a-1", "-f"])
            .arg(folder.join("during.json.gz"));
        let failure = if case.ends_with("not-ready") { "not-ready" } else { "silent" };
        let answer = run(forecast.args(["--failure", failure]), b"").json();
        let events = observed["events"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["kind"] == "pod-evicted");
        let after_dump =
            |event: &Value| event["at"].as_f64().unwrap() - observed["dumpAt"].as_f64().unwrap();
        let later: Vec<&Value> = events.filter(|event| after_dump(event) > 0.0).collect();
        assert!(!later.is_empty(), "{case}");
        for event in later {
            // A dump's present is its newest heartbeat, up to an interval before it was taken.
            let (windows, at) = (
                answer.windows("pod-evicted", event["object"].as_str().unwrap()),
                after_dump(event),
            );
            let covers = |&(earliest, latest, _): &(i64, i64, bool)| {
                earliest as f64 <= at + 11.5 && at - 1.5 <= latest as f64
            };
            assert!(windows.iter().any(covers), "{case}: {event} is outside {windows:?}");
        }
    }
}
