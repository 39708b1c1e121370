//! `schemas/` is made from the types here, and every report that a test sees is held against it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use jsonschema::Validator;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::run::repository;

fn generated() -> BTreeMap<&'static str, Value> {
    BTreeMap::from([
        report::<nodeloss_forecast::drain::Drain>("drain"),
        report::<nodeloss_forecast::Forecast>("forecast"),
        report::<nodeloss_forecast::sweep::Sweep>("sweep"),
        report::<nodeloss_plan::Plan>("plan"),
        report::<nodeloss_check::Report>("check"),
        report::<nodeloss_drill::Drill>("drill"),
        report::<nodeloss_controller::fencing::report::Report>("fence-check"),
        report::<nodeloss_incident::explain::Explanation>("explain"),
        report::<nodeloss_incident::postmortem::Postmortem>("postmortem"),
        report::<nodeloss_triage::Diagnosis>("triage"),
        report::<nodeloss_triage::certs::Expiry>("certs"),
        report::<nodeloss_triage::verify::Checklist>("verify"),
        file::<nodeloss_check::Config>("config"),
        file::<nodeloss_incident::recording::Line>("recording"),
        file::<nodeloss_input::fence_config::FenceConfig>("fence"),
        file::<nodeloss_input::policy::PolicyFile>("policy"),
        file::<nodeloss_input::ScenarioFile>("scenario"),
        file::<nodeloss_triage::Facts>("evidence"),
    ])
}

fn report<T: JsonSchema>(name: &'static str) -> (&'static str, Value) {
    let mut schema = titled::<T>(name, SchemaSettings::draft2020_12().for_serialize());
    schema["properties"]["schema"] = json!({"const": format!("nodeloss.{name}/1")});
    (name, schema)
}

fn file<T: JsonSchema>(name: &'static str) -> (&'static str, Value) {
    (name, titled::<T>(name, SchemaSettings::draft2020_12().for_deserialize()))
}

fn titled<T: JsonSchema>(name: &str, settings: SchemaSettings) -> Value {
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    schema["title"] = json!(format!("nodeloss.{name}/1"));
    schema
}

static VALIDATORS: LazyLock<BTreeMap<&str, Validator>> = LazyLock::new(|| {
    let compiled = |(name, schema)| (name, jsonschema::validator_for(&schema).unwrap());
    generated().into_iter().map(compiled).collect()
});

fn faults(name: &str, document: &Value) -> Vec<String> {
    let validator = VALIDATORS.get(name).unwrap_or_else(|| panic!("{name} has no schema"));
    validator
        .iter_errors(document)
        .map(|error| format!("{}: {error}", error.instance_path()))
        .collect()
}

#[track_caller]
pub fn assert_valid_if_a_report(printed: &str) {
    let Ok(report) = serde_json::from_str::<Value>(printed) else { return };
    let id = report["schema"].as_str().and_then(|id| id.strip_prefix("nodeloss."));
    if let Some((name, _)) = id.and_then(|id| id.split_once('/')) {
        assert_eq!(faults(name, &report), [""; 0], "in a report of {name}");
    }
}

#[test]
fn the_published_schemas_are_those_of_the_types() {
    let folder = repository().join("schemas");
    let page = |(name, schema)| (folder.join(format!("{name}-1.json")), format!("{schema:#}\n"));
    let fresh: BTreeMap<PathBuf, String> = generated().into_iter().map(page).collect();
    if std::env::var_os("NODELOSS_BLESS").is_some() {
        fs::create_dir_all(&folder).unwrap();
        fresh.iter().for_each(|(path, text)| fs::write(path, text).unwrap());
    }
    let published = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    for path in published.chain(fresh.keys().cloned()) {
        let is_fresh = fs::read_to_string(&path).ok().as_ref() == fresh.get(&path);
        assert!(is_fresh, "{} is stale; run this test with NODELOSS_BLESS=1", path.display());
    }
}

fn sample(name: &str) -> String {
    fs::read_to_string(repository().join("crates/nodeloss/tests/samples").join(name)).unwrap()
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

#[test]
fn the_frozen_samples_fit_their_schemas() {
    let files = [
        ("config", "nodeloss-1.yaml"),
        ("evidence", "evidence-1/facts.json"),
        ("fence", "fence-1.yaml"),
        ("policy", "policy-1.yaml"),
        ("scenario", "scenario-1.yaml"),
    ];
    for (name, file) in files {
        assert_eq!(faults(name, &yaml(&sample(file))), [""; 0], "in {file}");
    }
    for line in sample("recording-1.jsonl").lines() {
        assert_eq!(faults("recording", &line.parse().unwrap()), [""; 0]);
    }
}

#[test]
fn a_schema_catches_a_typo() {
    let typos = [
        ("scenario", "steps: [{at: 0, action: silnce, nodes: [a]}]"),
        ("scenario", "steps: [{at: -1, action: silence, nodes: [a]}]"),
        ("scenario", "{steps: [], settings: {node-monitor-grace: 9s}}"),
        ("scenario", "{steps: [], version: 2}"),
        ("config", "ignore: [no-budgets]"),
        ("config", "failon: error"),
        ("fence", "{version: 1, nodes: [], maxdown: 1%}"),
        ("policy", "{version: 1, rules: [{second: 30}]}"),
        ("recording", "fact: {what: ready}"),
        ("triage", "{schema: nodeloss.triage/1, cause: gremlins}"),
    ];
    for (name, text) in typos {
        assert!(!faults(name, &yaml(text)).is_empty(), "{text}");
    }
}
