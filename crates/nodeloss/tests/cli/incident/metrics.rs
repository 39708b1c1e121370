//! The exporter's metrics, and the alert rules and the dashboard that read them.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use super::world::*;
use super::{nodeloss, program, repository};
use crate::build::*;
use crate::run::{list, run};

fn metrics(world: &World) -> String {
    nodeloss("exporter -f -", &list(&world.objects)).text()
}

fn incident() -> World {
    let hostile = "say \"hi\"\\\n} 1";
    World::one_lost(102).heard("a-2", 70).and([
        lost("ReplicaSet", "web", json!({})),
        deleted(lost("StatefulSet", "db", json!({})), 60),
        replicas(hostile, &["a-3"], json!({})).remove(0),
        pods("Custom", "odd", &["a-3"], json!({})).remove(0),
    ])
}

#[test]
fn an_incident_shows_in_the_metrics() {
    let text = metrics(&incident());
    let expected = [
        r#"nodeloss_node_lease_age_seconds{node="a-2"} 30.0"#,
        r#"nodeloss_node_state{node="a-2",state="overdue"} 1.0"#,
        r#"nodeloss_zone_state{zone="a",state="normal"} 1.0"#,
        r#"nodeloss_next_eviction_seconds{node="a-1"} 250.0"#,
        r#"nodeloss_stuck_pods{workload="prod/db",state="terminating"} 1.0"#,
        r#"nodeloss_workload_replicas_desired{workload="prod/db"} 1.0"#,
        r#"nodeloss_workload_replicas_ready{workload="prod/web"} 0.0"#,
        r#"nodeloss_workload_worst_recovery_seconds{workload="prod/db",loss="node"} inf"#,
        r#"nodeloss_workload_worst_recovery_seconds{workload="prod/odd",loss="node"} NaN"#,
    ];
    for line in expected {
        assert!(text.lines().any(|printed| printed == line), "{line} in {text}");
    }
}

#[test]
fn cluster_text_stays_text_in_labels() {
    let name = "\u{1b}[2J\u{9b}\r\u{202e}";
    let mut hostile = node("b-1");
    hostile["metadata"]["labels"][ZONE] = json!(name);
    let text =
        metrics(&World::one_lost(100).and([hostile]).and(replicas(name, &["a-2"], json!({}))));
    assert!(text.chars().all(|character| matches!(character, ' '..='~' | '\n')), "{text:?}");
    for label in ["zone=\"", "workload=\"prod/"] {
        assert!(text.contains(&format!(r"{label}\\u{{1b}}[2J")), "{label} in {text}");
    }
}

#[test]
fn series_are_bounded_and_trouble_is_kept() {
    let many = (0..1200).flat_map(|number| replicas(&format!("app-{number}"), &["a-2"], cpu("1m")));
    let text =
        metrics(&World::one_lost(100).and(many).and([lost("ReplicaSet", "zebra", json!({}))]));
    assert_eq!(
        text.lines().filter(|line| line.starts_with("nodeloss_workload_replicas_ready")).count(),
        1000
    );
    assert!(text.contains(r#"nodeloss_workload_replicas_ready{workload="prod/zebra"} 0.0"#));
    assert!(
        text.contains(
            r#"nodeloss_series_left_out{metric="nodeloss_workload_replicas_ready"} 201.0"#
        )
    );
}

#[test]
fn promtool_accepts_the_metrics_the_alerts_and_the_dashboards_queries() {
    let Some(promtool) = program("promtool") else { return };
    let deploy = repository().join("deploy");
    let check = |arguments: &str, stdin: &str| {
        let ran = run(
            Command::new(&promtool).current_dir(&deploy).args(arguments.split(' ')),
            stdin.as_bytes(),
        );
        assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    };
    let text = metrics(&incident());
    check("check metrics", &text);
    for rules in ["exporter-alerts", "controller-alerts", "fencing-alerts", "rescue-alerts"] {
        check(&format!("test rules {rules}.test.yaml"), "");
    }

    let read = |name| std::fs::read_to_string(deploy.join(name)).unwrap();
    let dashboard: Value = read("dashboard.json").parse().unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules: Vec<Value> =
        targets.map(|target| json!({"record": "panel", "expr": target["expr"]})).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string())
        .unwrap();
    check(&format!("check rules --lint=none {}", file.path().display()), "");

    // Only a running exporter has these.
    let names = |text: &str| -> BTreeSet<String> {
        let words =
            text.split(|character: char| !character.is_ascii_lowercase() && character != '_');
        words.filter(|word| word.starts_with("nodeloss_")).map(str::to_owned).collect()
    };
    let used = names(&(read("helm/nodeloss/exporter-alerts.yaml") + &read("dashboard.json")));
    assert_eq!(
        used.difference(&names(&text)).collect::<Vec<_>>(),
        ["nodeloss_recorder_failing", "nodeloss_view_age_seconds"]
    );
}
