//! `nodeloss sweep`, and `--with`.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::build::*;
use crate::run::{Answer, Ran, answer, command, forecast, list, run};

pub fn sweep(cluster: &[Value], arguments: &str) -> Ran {
    run(command().args(["sweep", "-f", "-"]).args(arguments.split_whitespace()), &list(cluster))
}

pub fn swept(cluster: &[Value], arguments: &str) -> Answer {
    sweep(cluster, &format!("-o json {arguments}")).json()
}

/// Many workloads are alike but for one thing, which a shared answer would get wrong.
fn seeded(rng: &mut Rng, per_zone: usize, workloads: usize) -> Vec<Value> {
    let all: Vec<String> = ["a", "b", "c"].iter().flat_map(|zone| names(zone, per_zone)).collect();
    let mut cluster: Vec<Value> = all.iter().map(|name| node(name)).collect();
    for number in 0..workloads {
        let app = format!("w{number}");
        let rules = [
            json!({}),
            json!({}),
            affinity("podAntiAffinity", &app, HOST),
            affinity("podAntiAffinity", &app, ZONE),
            spread(&app, ZONE, json!({})),
            spread(&app, ZONE, json!({"nodeTaintsPolicy": "Honor"})),
            json!({"nodeSelector": {ZONE: "a"}}),
            cpu("300m"),
        ];
        let spec =
            tolerating([json!(300), json!(300), json!(20), Value::Null][rng.usize(..4)].clone());
        let nodes: Vec<&String> =
            (0..rng.usize(1..=3)).map(|_| &all[rng.usize(..all.len())]).collect();
        let kind =
            ["ReplicaSet", "ReplicaSet", "ReplicaSet", "StatefulSet", "Job", ""][rng.usize(..6)];
        cluster.extend(pods(
            kind,
            &app,
            &nodes,
            spec.with(rules[rng.usize(..rules.len())].clone()),
        ));
    }
    cluster
}

#[test]
fn each_row_agrees_with_the_forecast_of_that_loss() {
    for (seed, failure) in [(1, "silent"), (2, "terminated"), (3, "not-ready")] {
        let cluster = seeded(&mut Rng::with_seed(seed), 5, 24);
        // An objective that nothing meets makes each row list all its workloads.
        let ran = sweep(&cluster, &format!("-o json --max-recovery 0s --failure {failure}"));
        let rows: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!((ran.code, rows["losses"].as_array().unwrap().len()), (Some(1), 18));
        for row in rows["losses"].as_array().unwrap().iter().step_by(2) {
            let loss = format!(
                "--{} {} --failure {failure}",
                row["domain"].as_str().unwrap(),
                row["name"].as_str().unwrap()
            );
            let by_name = |workloads: &[Value]| -> BTreeMap<String, _> {
                let harmed = workloads.iter().filter(|workload| workload["verdict"] != "unharmed");
                harmed
                    .map(|workload| {
                        (
                            workload["name"].to_string(),
                            ["verdict", "backAfter", "downFor", "why"]
                                .map(|field| workload[field].clone()),
                        )
                    })
                    .collect()
            };
            assert_eq!(
                by_name(row["workloads"].as_array().unwrap()),
                by_name(answer(&cluster, &loss).all("workloads")),
                "{loss}"
            );
        }
    }
}

#[test]
fn losses_and_workloads_come_worst_first() {
    let cluster = [
        zone("a", 2),
        zone("b", 2),
        pods("StatefulSet", "db", &["b-2"], json!({})),
        replicas("lone", &["a-2"], json!({})),
        replicas("web", &["a-1", "b-1"], tolerating(60)),
        pods("DaemonSet", "logs", &["a-1", "a-2", "b-1", "b-2"], json!({})),
    ]
    .concat();
    let answer = swept(&cluster, "");
    let order = |field| {
        answer.all(field).iter().map(|row| row["name"].as_str().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(order("losses"), ["b", "b-2", "a", "a-2", "a-1", "b-1"]);
    assert_eq!(order("workloads"), ["prod/db", "prod/lone", "prod/web"]);
    let lone = &answer.named("workloads", "prod/lone")["node"];
    assert_eq!((&lone["loss"], &lone["backAfter"]), (&json!("a-2"), &json!([350, 365])));
    assert_eq!(swept(&cluster, "--only zone --by kubernetes.io/hostname").all("losses").len(), 4);
    sweep(&cluster, "--by kubernetes.io/hostnam").refuses("did you mean kubernetes.io/hostname");
    sweep(&cluster, "-n prd").refuses("did you mean prod");
    insta::assert_snapshot!("demo", run(command().args(["sweep", "--demo"]), b"").text());
}

#[test]
fn cliffs_mark_where_eviction_slows_and_capacity_runs_out() {
    let bands = |size: usize, arguments: &str| {
        let cluster =
            [zone("a", size), zone("b", 1), replicas("web", &names("a", size), cpu("2"))].concat();
        let answer = swept(&cluster, &format!("--only node {arguments}"));
        let band = |band: &Value| {
            format!("{}-{} {} {}", band["from"], band["to"], band["eviction"], band["shortOf"])
                .replace('"', "")
        };
        answer.all("cliffs")[0]["bands"].as_array().unwrap().iter().map(band).collect::<Vec<_>>()
    };
    assert_eq!(bands(4, ""), ["1-2 normal null", "3-3 halted null", "4-4 normal cpu"]);
    assert_eq!(
        bands(60, ""),
        ["1-31 normal null", "32-32 normal cpu", "33-59 slowed cpu", "60-60 normal cpu"]
    );
    assert_eq!(bands(60, "--provider eks")[2], "33-59 halted cpu");
    let alone = swept(&[zone("a", 2), replicas("web", &["a-1"], json!({}))].concat(), "");
    assert_eq!(alone.all("cliffs")[0]["bands"][1]["eviction"], "all-zones-down");
}

#[test]
fn a_missed_objective_gives_exit_1() {
    let with = |objective: Value| {
        let annotated =
            json!({"metadata": {"annotations": {"nodeloss.io/max-recovery": objective}}});
        let set = owner("ReplicaSet", "web", 2, tolerating(60)).with(annotated);
        [zone("a", 3), vec![set], replicas("web", &["a-1", "a-2"], tolerating(60))].concat()
    };
    let code = |objective: Value, arguments| sweep(&with(objective), arguments).code.unwrap();
    assert_eq!(
        [
            code(Value::Null, ""),
            code(Value::Null, "--max-recovery 125s"),
            code(Value::Null, "--max-recovery 124s")
        ],
        [0, 0, 1]
    );
    assert_eq!([code(json!("1m"), ""), code(json!("5m"), "--max-recovery 1s")], [1, 0]);
    assert!(sweep(&with(json!("1m")), "").stdout.contains("Objective missed: prod/web."));
    sweep(&with(json!("soon")), "")
        .refuses("prod/web: annotation nodeloss.io/max-recovery: \"soon\" is not a duration");
}

#[test]
fn changed_manifests_are_laid_over_the_cluster() {
    let cluster = [
        zone("a", 2),
        zone("b", 2),
        pods("StatefulSet", "db", &["b-1"], json!({})),
        replicas("web", &["a-1", "a-1"], json!({})),
    ]
    .concat();
    let file = tempfile::NamedTempFile::new().unwrap();
    let with = |manifests: &[Value]| {
        std::fs::write(&file, list(manifests)).unwrap();
        format!("--with {}", file.path().display())
    };
    let apart = owner(
        "ReplicaSet",
        "web",
        3,
        tolerating(60).with(affinity("podAntiAffinity", "web", HOST)),
    );
    let changes = with(&[
        apart.with(json!({"metadata": {"namespace": null}})),
        owner("Deployment", "big", 1, cpu("9")),
    ]);

    let after = answer(&cluster, &format!("--node a-1 -n prod {changes}"));
    assert_eq!(after.expect("web", "degraded", "60s toleration")["serving"]["before"], 3);
    assert_eq!(after.named("before", "prod/web")["verdict"], "down");
    after.mentions("notes", "Pending before any loss: 1 pod of prod/big (4 nodes short of cpu)");
    let text = forecast(&format!("-f - --node a-1 -n prod {changes}"), &list(&cluster)).text();
    assert!(
        text.contains("prod/web  down, back after 5m50-6m05  degraded for 1m50-2m05"),
        "{text}"
    );

    let text = sweep(&cluster, &format!("-n prod {changes}")).text();
    assert!(text.contains("prod/web (worst node)") && !text.contains("prod/db (worst"), "{text}");
    let unchanged = sweep(&cluster, &with(&[owner("StatefulSet", "db", 1, json!({}))])).text();
    assert!(unchanged.contains("The changes make no difference"), "{unchanged}");
}

#[test]
fn a_crowd_shares_answers_only_among_alike_workloads() {
    let (a, b) = (names("a", 30), names("b", 30));
    let app = |number: usize| {
        let name = format!("w{number}");
        let rules = [
            json!({}),
            spread(&name, ZONE, json!({})),
            json!({"nodeSelector": {ZONE: "a"}}),
            tolerating(Value::Null),
        ];
        replicas(
            &name,
            &[&a[number % 30], &b[number % 30]],
            cpu("10m").with(rules[number % 4].clone()),
        )
    };
    let cluster = [zone("a", 30), zone("b", 30), (0..420).flat_map(app).collect()].concat();
    let (row, whole) = (swept(&cluster, "--only zone"), answer(&cluster, "--zone a"));
    let outcomes = [
        ("degraded", "300s"),
        ("never-recovers", "spread"),
        ("never-recovers", "selector"),
        ("never-recovers", "for ever"),
    ];
    for number in 0..420 {
        let (verdict, why) = outcomes[number % 4];
        let row = whole.expect(&format!("w{number}"), verdict, why);
        assert_eq!(row["serving"]["before"], 2);
    }
    let counts = &row.named("losses", "a")["counts"];
    assert_eq!((&counts["neverRecovers"], &counts["degraded"]), (&json!(315), &json!(105)));
}
