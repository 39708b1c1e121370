//! No stage of a forecast uses a later one.

use std::fs;
use std::path::{Path, PathBuf};

/// In order. The last four are built on the stages, and may use what the crate exports.
const MODULES: [&str; 14] = [
    "rate_limits",
    "baseline",
    "scenario",
    "nodes",
    "pods",
    "partition",
    "recovery",
    "summary",
    "evaluation",
    "report",
    "forecast",
    "direction",
    "sweep",
    "drain",
];
const STAGES: usize = 10;

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn each_module_uses_only_earlier_ones() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in files(&source) {
        let top = file.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap();
        let module = top.trim_end_matches(".rs");
        if ["lib", "properties"].contains(&module) {
            continue;
        }
        let position =
            MODULES.iter().position(|name| *name == module).expect("every module is listed");
        for path in fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
            let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            let is_allowed = match MODULES.iter().position(|name| *name == used) {
                Some(other) => other <= position,
                None => position >= STAGES,
            };
            assert!(is_allowed, "{} uses crate::{used}", file.display());
        }
    }
}
