//! What people read.

use std::path::Path;

use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::build::*;
use crate::run::{command, forecast, list, run};

#[test]
fn the_demo() {
    for (name, arguments) in [
        ("zone", "--zone zone-a"),
        ("partition", "--for 7m"),
        ("not_ready", "--failure not-ready"),
        ("json", "-o json"),
    ] {
        insta::assert_snapshot!(name, forecast(&format!("--demo {arguments}"), b"").text());
    }
}

#[test]
fn the_readme_shows_what_the_demo_prints() {
    let readme =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../README.md"))
            .unwrap();
    let printed = forecast("--demo", b"").text();
    let (answer, _) = printed.split_once("\nDaemonSet").unwrap();
    assert!(readme.contains(answer), "{answer}");
}

#[test]
fn the_examples_in_the_help_that_need_no_cluster_run() {
    let help = forecast("--help", b"").text();
    let examples: Vec<&str> =
        help.lines().filter_map(|line| line.strip_prefix("  nodeloss forecast --demo")).collect();
    assert_eq!(examples.len(), 5);
    for arguments in examples {
        let text = forecast(&format!("--demo {arguments}"), b"").text();
        assert!(text.starts_with("Losing ") || text.starts_with("Draining "));
    }
}

#[test]
fn losing_500_nodes_stays_short_and_all_shows_the_rest() {
    let lost = names("a", 500);
    let app = |number: usize| {
        let name = format!("a-workload-with-a-rather-long-name-indeed-{number}");
        [
            replicas(&name, &lost[number * 10..][..10], tolerating(number * 7)),
            vec![service(&name, json!({}))],
        ]
        .concat()
    };
    let dump = list(&[zone("a", 500), zone("b", 20), (0..50).flat_map(app).collect()].concat());
    let [brief, all] =
        ["", "--all"].map(|all| forecast(&format!("-f - --zone a {all}"), &dump).text());
    assert!(brief.lines().count() < 80 && brief.contains("38 more workloads; --all"), "{brief}");
    // As tracing every history gives, though only the extreme ones are affordable here.
    assert!(brief.contains("40s-1h32m23  500 pods deleted"), "{brief}");
    assert!(all.contains("a-499") && !all.contains("--all"));
    assert_eq!(brief.lines().chain(all.lines()).find(|line| line.width() > 100), None);
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let is_coloured = |variables: &[&str]| {
        let mut demo = command();
        demo.args(["forecast", "--demo"]).envs(variables.iter().map(|name| (name, "1")));
        run(&mut demo, b"").text().contains('\x1b')
    };
    assert_eq!(
        [&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(is_coloured),
        [false, true, false]
    );
}

#[test]
fn cluster_text_cannot_steer_the_terminal() {
    let name = "web\u{1b}]0;title\u{7}\n\u{202e}";
    let dump =
        list(&[zone("a", 2), vec![node(name)], replicas(name, &["a-1"], json!({}))].concat());
    let coloured = |node| {
        run(
            command().args(["forecast", "-f", "-", "--node", node]).env("CLICOLOR_FORCE", "1"),
            &dump,
        )
    };
    for shown in [coloured("a-1").text(), coloured("web").stderr] {
        assert!(
            shown.contains(r"web\u{1b}]0;title\u{7}\n\u{202e}") && !shown.contains("\x1b]"),
            "{shown}"
        );
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command().args(["forecast", "--demo"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[cfg(unix)]
#[test]
fn as_a_kubectl_plugin_it_goes_by_that_name() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("kubectl-nodeloss");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_nodeloss"), &plugin).unwrap();
    assert!(
        run(std::process::Command::new(plugin).arg("--help"), b"")
            .text()
            .contains("Usage: kubectl nodeloss")
    );
}
