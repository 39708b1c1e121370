//! Tolerations by policy: the file, `--policy`, the webhook and the MutatingAdmissionPolicy.

mod chart;
mod file;
mod live;
mod pods;
mod preview;
mod server;

use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::run::{Ran, command, run};

const RECORD: &str = "nodeloss.io/tolerations";
const KEEP: &str = "nodeloss.io/keep-tolerations";

fn sample() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/policy-1.yaml")
}

fn saved(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// `arguments` are split at spaces.
fn with_policy(policy: impl AsRef<Path>, arguments: &str, stdin: &[u8]) -> Ran {
    let (folder, mut nodeloss) = (tempfile::tempdir().unwrap(), command());
    nodeloss.current_dir(&folder).args(arguments.split_whitespace());
    run(nodeloss.arg("--policy").arg(policy.as_ref()), stdin)
}
