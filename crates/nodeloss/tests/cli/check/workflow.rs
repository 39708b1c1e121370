//! The manual's GitHub Actions jobs: linted, and their steps run on a Git repository.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use super::*;
use crate::run::{program, repository};

/// Helm reports on standard output while it fetches a dependency.
const NEEDS: &str =
    "dependencies: [{name: common, version: 1.0.0, repository: 'file://../common'}]";

/// For plain manifests, and for Helm.
fn workflows() -> [String; 2] {
    let page = fs::read_to_string(repository().join("docs/reference/gate.md")).unwrap();
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("yaml\n"));
    let workflows = blocks.filter(|block| block.starts_with("name:")).map(str::to_owned);
    Vec::from_iter(workflows).try_into().unwrap()
}

#[test]
fn the_jobs_pass_actionlint() {
    let Some(actionlint) = program("actionlint") else { return };
    for workflow in workflows() {
        let ran = run(Command::new(&actionlint).arg("-"), workflow.as_bytes());
        assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    }
}

/// Commits the files, and runs the job as though that commit merged a pull request. Returns
/// whether it passed, and its comment.
fn merge(root: &Path, workflow: &str, files: &[(&str, String)]) -> (bool, String) {
    let (checkout, temp) = (root.join("checkout"), tempfile::tempdir().unwrap());
    for (name, text) in files {
        fs::create_dir_all(checkout.join(name).parent().unwrap()).unwrap();
        fs::write(checkout.join(name), text).unwrap();
    }
    let bash = |script: &str| {
        let mut bash = Command::new("bash");
        bash.env_clear().current_dir(&checkout).args(["-e", "-c", script]);
        bash.env("PATH", format!("{}:/usr/bin:/bin", root.join("bin").display()));
        bash.env("HOME", root).env("KUBECONFIG", "/nonexistent/kubeconfig").env("PR", "1");
        bash.env("RUNNER_TEMP", temp.path())
            .env("GITHUB_STEP_SUMMARY", temp.path().join("summary"));
        run(&mut bash, b"")
    };
    bash(
        "git init -q; git config user.name a; git config user.email a@example.com
         git rev-parse -q --verify HEAD || git commit -q --allow-empty -m start
         git add .; git commit -q -m change",
    )
    .text();
    let workflow: Value = serde_saphyr::from_str(workflow).unwrap();
    let steps = workflow["jobs"]["gate"]["steps"].as_array().unwrap();
    let mut passes = true;
    for script in steps.iter().filter_map(|step| step["run"].as_str()) {
        let ran = bash(script);
        assert!(ran.code == Some(0) || ran.stdout.starts_with("::"), "{script}\n{}", ran.stderr);
        passes &= ran.code == Some(0);
    }
    let comment = fs::read_to_string(root.join("comment")).unwrap();
    assert_eq!(comment, fs::read_to_string(temp.path().join("summary")).unwrap());
    (passes, comment)
}

#[test]
fn the_jobs_pass_a_first_pull_request_and_fail_a_regression() {
    let (Some(helm), Some(_)) = (program("helm"), program("git")) else { return };
    let web = |replicas| deployment("web", replicas, spread("web", HOST, json!({}))).to_string();
    let plain = |replicas| vec![("deploy/web.json", web(replicas))];
    let chart = |replicas| {
        let template = web(7).replace(r#""replicas":7"#, r#""replicas": {{ .Values.replicas }}"#);
        vec![
            (
                "chart/Chart.yaml",
                format!("{{apiVersion: v2, name: shop, version: 1.0.0, {NEEDS}}}"),
            ),
            ("common/Chart.yaml", "{apiVersion: v2, name: common, version: 1.0.0}".to_owned()),
            ("chart/values.yaml", format!("replicas: {replicas}")),
            ("chart/templates/web.yaml", template),
        ]
    };
    let versions = [[3, 2, 1].map(plain), [3, 2, 1].map(chart)];
    for (workflow, versions) in workflows().iter().zip(versions) {
        let gh = b"#!/bin/sh\nfor last; do :; done; cp \"$last\" ~/comment\n";
        let root = folder(&[("bin/gh", gh), ("bin/cargo", b"#!/bin/sh\n")]);
        let bin = root.path().join("bin");
        for stand_in in ["gh", "cargo"] {
            fs::set_permissions(bin.join(stand_in), fs::Permissions::from_mode(0o755)).unwrap();
        }
        symlink(env!("CARGO_BIN_EXE_nodeloss"), bin.join("nodeloss")).unwrap();
        symlink(&helm, bin.join("helm")).unwrap();

        let [first, harmless, harmful] = versions.map(|it| merge(root.path(), workflow, &it));
        assert!(first.0 && first.1.contains("The baseline has no workloads"), "{first:?}");
        assert!(harmless.0 && harmless.1.contains("none got worse"), "{harmless:?}");
        assert!(!harmful.0 && harmful.1.contains("| prod/web | worse | 2 replicas"), "{harmful:?}");
    }
}
