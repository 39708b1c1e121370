//! Cases made from public reports, and bundles from a real node. `reports/README.md` has the format.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use nodeloss_triage::{Cause, Diagnosis, Evidence, diagnose};
use regex::RegexBuilder;

struct Case {
    name: String,
    fields: Vec<(String, String)>,
    files: BTreeMap<String, String>,
}

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)
}

fn cases(file: &str) -> Vec<Case> {
    let pair = |(first, rest): (&str, &str)| (first.to_owned(), format!("{rest}\n"));
    let case = |text: &str| {
        let mut parts = text.split("\n--- ");
        let mut head = parts.next().unwrap().lines();
        let field = |line: &str| line.split_once(": ").map(|(a, b)| (a.into(), b.into())).unwrap();
        Case {
            name: head.next().unwrap().to_owned(),
            fields: head.map(field).collect(),
            files: parts.map(|part| pair(part.split_once('\n').unwrap())).collect(),
        }
    };
    let text = fs::read_to_string(path(file)).unwrap();
    text.strip_prefix("=== ").unwrap().split("\n=== ").map(case).collect()
}

pub fn pasted(text: &str) -> Diagnosis {
    diagnose(&Evidence::from_text(Path::new("paste"), text.as_bytes()).unwrap())
}

impl Case {
    fn diagnosis(&self) -> Diagnosis {
        if let Some(text) = self.files.get("paste") {
            return pasted(text);
        }
        let folder = tempfile::tempdir().unwrap();
        self.files
            .iter()
            .for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        diagnose(&Evidence::from_folder(folder.path()).unwrap())
    }

    /// The fields that the diagnosis does not meet.
    fn misses(&self, diagnosis: &Diagnosis) -> Vec<String> {
        let json = serde_json::to_value(diagnosis).unwrap();
        let is_met = |(field, value): &&(String, String)| match &**field {
            "about" | "source" => true,
            "cause" => value.split(" | ").any(|cause| cause == diagnosis.cause.id()),
            "has" | "lacks" => {
                let (part, pattern) = value.split_once(' ').unwrap();
                let pattern = RegexBuilder::new(pattern).case_insensitive(true).build().unwrap();
                pattern.is_match(&json.get(part).unwrap().to_string()) == (field == "has")
            }
            _ => panic!("{}: no such field: {field}", self.name),
        };
        let missed = self.fields.iter().filter(|field| !is_met(field));
        let (name, cause) = (&self.name, diagnosis.cause.id());
        missed.map(|(field, value)| format!("{name} is {cause}, not {field}: {value}")).collect()
    }
}

/// The names of the cases that get `unknown` instead of their cause, and of those that get another.
fn unknown_and_wrong(file: &str, count: usize) -> [Vec<String>; 2] {
    let (all, mut names) = (cases(file), [Vec::new(), Vec::new()]);
    assert_eq!(all.len(), count);
    for case in all {
        let diagnosis = case.diagnosis();
        if !case.misses(&diagnosis).is_empty() {
            names[usize::from(diagnosis.cause != Cause::Unknown)].push(case.name);
        }
    }
    names
}

#[test]
fn bundles_from_a_real_node() {
    let all = cases("realnode/cases.txt");
    let misses = |case: &Case| {
        case.misses(&diagnose(&Evidence::from_folder(&path("realnode").join(&case.name)).unwrap()))
    };
    assert_eq!((all.len(), all.iter().flat_map(misses).collect()), (25, Vec::<String>::new()));
}

#[test]
fn reports_that_are_cut_down_to_a_bundle() {
    let all = cases("reports/cut-down.txt");
    let misses: Vec<String> = all.iter().flat_map(|case| case.misses(&case.diagnosis())).collect();
    assert_eq!((all.len(), misses), (41, Vec::new()));
}

#[test]
fn the_same_reports_with_their_logs_pasted_into_one_text() {
    for case in cases("reports/cut-down.txt") {
        let is_pasted = |name: &&String| name.ends_with(".log") || name.ends_with(".status");
        let text: String =
            case.files.keys().filter(is_pasted).map(|name| &*case.files[name]).collect();
        assert_eq!(case.misses(&pasted(&text)), [""; 0]);
    }
}

#[test]
fn reports_as_they_were_pasted() {
    // Its last line is cut off before it says what failed.
    let unknown = vec!["selinux-denies-the-kubelet".to_owned()];
    assert_eq!(unknown_and_wrong("reports/pasted.txt", 32), [unknown, Vec::new()]);
}

#[test]
fn a_fatal_line_that_the_kubelet_cannot_have_written_is_not_blamed_on_it() {
    let logrus = r#"time="2026-03-10T09:14:50Z" level=fatal msg="the moon is in the wrong phase""#;
    assert_eq!(pasted(logrus).cause, Cause::Unknown);
    let klog = "F0310 09:14:50.204211     812 server.go:274] the moon is in the wrong phase";
    assert_eq!(pasted(klog).cause.id(), "kubelet-config");
}

/// `docs/limits.md` gives this score, with the two wrong answers that the rules have since learnt from.
#[test]
fn reports_that_the_rules_were_not_tuned_to() {
    let missed = unknown_and_wrong("reports/held-out.txt", 38);
    assert_eq!(missed.each_ref().map(Vec::len), [14, 0], "{missed:?}");
}
