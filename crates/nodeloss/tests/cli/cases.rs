//! Runs the small inputs in `tests/cases` against their right answers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;

use crate::run::{command, program, repository, run};

#[derive(Deserialize)]
struct Case {
    run: Vec<String>,
    #[serde(default)]
    expect: Vec<String>,
    exit: Option<Vec<i32>>,
    #[serde(default)]
    warns: Vec<String>,
    stdin: Option<PathBuf>,
}

fn fault(jq: &Path, folder: &Path) -> Option<String> {
    let case = fs::read_to_string(folder.join("expect.yaml")).unwrap();
    let case: Case = serde_saphyr::from_str(&case).unwrap();
    let stdin = case.stdin.map(|file| fs::read(folder.join(file)).unwrap()).unwrap_or_default();
    let ran = run(command().args(&case.run).current_dir(folder), &stdin);
    if !case.exit.unwrap_or(vec![0, 1]).contains(&ran.code.unwrap_or(-1)) {
        return Some(format!("exit {:?}: {}", ran.code, ran.stderr));
    }
    let is_false = |claim: &&String| {
        run(Command::new(jq).args(["-c", claim]), ran.stdout.as_bytes()).stdout != "true\n"
    };
    let unsaid = case.warns.iter().find(|word| !ran.stderr.contains(*word));
    (unsaid.map(|word| format!("standard error does not name {word}")))
        .or_else(|| case.expect.iter().find(is_false).map(|claim| format!("not true: {claim}")))
}

#[test]
fn every_case_gets_its_right_answer() {
    let Some(jq) = program("jq") else { return };
    let folders = |path: PathBuf| {
        fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
    };
    let cases: Vec<PathBuf> =
        folders(repository().join("crates/nodeloss/tests/cases")).flat_map(folders).collect();
    let named = |case: &PathBuf| Some(format!("{:?}: {}", case.file_name()?, fault(&jq, case)?));
    let faults: Vec<String> = cases.iter().filter_map(named).collect();
    assert!(!cases.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}
