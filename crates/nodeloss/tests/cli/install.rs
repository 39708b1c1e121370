//! The plugin's links behind the real kubectl, completions in a real shell, and the man pages.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::run::{Ran, command, program, run};

const BINARY: &str = env!("CARGO_BIN_EXE_nodeloss");

fn with_path(folder: &Path, program: &Path, arguments: &[&str]) -> Ran {
    let mut command = Command::new(program);
    command.env_clear().env("KUBECONFIG", "/nonexistent/kubeconfig").env("PATH", folder);
    run(command.current_dir(folder).args(arguments), b"")
}

#[test]
fn kubectl_runs_and_completes_the_plugin() {
    let Some(kubectl) = program("kubectl") else { return };
    let folder = tempfile::tempdir().unwrap();
    let (bin, nodeloss) = (folder.path(), folder.path().join("nodeloss"));
    symlink(BINARY, &nodeloss).unwrap();
    let install = || with_path(bin, &nodeloss, &["install-plugin"]).text();
    assert_eq!(install().matches("Linked").count(), 2);
    assert_eq!(install().matches("is in place").count(), 2);
    assert_eq!(fs::read_link(bin.join("kubectl-nodeloss")).unwrap(), nodeloss);

    let kubectl = |line: &str| with_path(bin, &kubectl, &Vec::from_iter(line.split(' '))).text();
    assert!(kubectl("nodeloss forecast --demo").starts_with("Losing a-1"));
    assert!(kubectl("nodeloss --help").contains("Usage: kubectl nodeloss"));
    let completions = [
        ("fore", "forecast\n:4\n"),
        ("forecast --dem", "--demo\n:4\n"),
        ("forecast --demo -o ", "text\njson\nhtml\n:4\n"),
        ("forecast --output=j", "json\n:4\n"),
        ("forecast --node ", ":4\n"),
        ("forecast -f ", ":0\n"),
        ("check ", ":0\n"),
        ("completion z", "zsh\n:4\n"),
    ];
    for (typed, expected) in completions {
        assert_eq!(kubectl(&format!("__complete nodeloss {typed}")), expected, "after {typed:?}");
    }
}

#[test]
fn installing_the_plugin_replaces_nothing_and_warns_off_the_path() {
    let folder = tempfile::tempdir().unwrap();
    let install = || run(command().args(["install-plugin", "--dir"]).arg(folder.path()), b"");
    let other = folder.path().join("kubectl_complete-nodeloss");
    fs::write(&other, "mine").unwrap();
    install().refuses("kubectl_complete-nodeloss exists");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(&other).unwrap(), "mine");
    fs::remove_file(other).unwrap();
    assert!(install().stderr.contains("is on PATH"));
}

#[test]
fn bash_completes_commands_and_flags() {
    let Some(bash) = program("bash") else { return };
    let script = run(command().args(["completion", "bash"]), b"").text();
    let ask = r#"COMP_WORDS=(nodeloss sweep --max-r); COMP_CWORD=2; _nodeloss nodeloss --max-r sweep; echo "${COMPREPLY[@]}""#;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script + ask).unwrap();
    assert_eq!(run(Command::new(bash).arg(file.path()), b"").text(), "--max-recovery\n");
}

#[test]
fn each_command_has_a_man_page() {
    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man1");
    run(command().arg("man").arg(&pages), b"").text();
    let page = |name: &str| fs::read_to_string(pages.join(name)).unwrap();
    assert!(page("nodeloss.1").contains("nodeloss\\-forecast(1)"));
    assert!(page("nodeloss-forecast.1").contains("\\-\\-node\\-monitor\\-grace\\-period"));
    run(command().arg("man").arg(pages.join("nodeloss.1")), b"")
        .refuses("cannot write the man pages");
}

#[test]
fn the_help_groups_the_commands_by_job() {
    insta::assert_snapshot!(run(command().arg("--help"), b"").text());
}
