//! `explain`, `watch`, `postmortem`, `exporter` and the pages.

mod agreement;
mod browser;
mod findings;
mod live;
mod metrics;
mod pages;
mod postmortem;
mod recordings;
mod states;
mod watch;
mod world;

use std::io::Write;
use std::path::{Path, PathBuf};

use nodeloss_sandbox::Programs;

use crate::run::{Ran, command, run};

/// `arguments` are split at spaces.
fn nodeloss(arguments: &str, stdin: &[u8]) -> Ran {
    run(command().args(arguments.split_whitespace()), stdin)
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `None` if it is missing, which in CI is a failure.
pub fn program(name: &'static str, package: &str) -> Option<PathBuf> {
    let found = Programs::locate(name).ok();
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "{name} is not on PATH");
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // Past the harness, which would hide it.
        let notice =
            format!("SKIPPED {test}: {name} is not on PATH. Debian has it in {package}.\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    found
}

fn seconds(stamp: &serde_json::Value) -> f64 {
    let stamp: jiff::Timestamp =
        stamp.as_str().unwrap_or_else(|| panic!("{stamp}")).parse().unwrap();
    stamp.as_millisecond() as f64 / 1000.0
}
