//! The Helm chart, before Helm's linter, `check` and a real API server.

use std::process::Command;

use nodeloss_sandbox::{Programs, Sandbox};

use crate::run::{Ran, command, program, repository, run};

/// Between them they have every part, in every mode.
const INSTALLATIONS: [&str; 3] = [
    "exporter.enabled=true,webhook.enabled=true",
    "controller.mode=replace",
    "controller.mode=alongside,fencing.config.version=1",
];

fn helm(verb: &[&str], values: &str) -> Ran {
    let mut helm = Command::new(Programs::locate("helm").unwrap());
    helm.env("KUBECONFIG", "/nonexistent/kubeconfig").args(verb);
    helm.arg(repository().join("deploy/helm/nodeloss"));
    helm.current_dir(repository()).arg("--set-file=webhook.policy=deploy/policy.yaml");
    run(helm.args(["--namespace=kube-system", &format!("--set={values}")]), b"")
}

fn rendered(values: &str) -> String {
    helm(&["template", "nodeloss"], values).text()
}

pub fn apply(sandbox: &Sandbox, values: &str, dry_run: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rendered(values)).unwrap();
    let dry_run = format!("--dry-run={dry_run}");
    sandbox.kubectl(["apply", &dry_run, "-f", file.path().to_str().unwrap()]).unwrap();
}

#[test]
fn the_chart_passes_helms_linter_and_check() {
    let Some(_) = program("helm") else { return };
    for values in INSTALLATIONS {
        let values = format!("{values},monitoring.enabled=true");
        helm(&["lint", "--strict"], &values).text();
        let checked =
            run(command().args(["check", "-f", "-", "-o", "json"]), rendered(&values).as_bytes());
        assert_eq!(checked.code, Some(0), "with {values}: {}", checked.stdout);
        assert_ne!(checked.json().0["workloads"], 0);
    }
}

#[test]
fn each_part_is_optional() {
    let Some(_) = program("helm") else { return };
    assert_eq!(rendered("controller.enabled=false").trim(), "");
    for part in ["exporter", "webhook"] {
        let alone = rendered(&format!("controller.enabled=false,{part}.enabled=true"));
        let sources = Vec::from_iter(alone.lines().filter(|line| line.starts_with("# Source:")));
        assert!(!sources.is_empty() && sources.iter().all(|own| own.contains(part)), "{sources:?}");
    }
}
