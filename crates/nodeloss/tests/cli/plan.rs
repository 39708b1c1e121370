//! `nodeloss plan`. Each plan here is also confirmed by `sweep`.

mod live;
mod patches;
mod report;

use std::fs;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::build::*;
use crate::run::{Ran, command, list, run};
use crate::sweep::sweep;

const BY_NODE: &str = "--only node --max-recovery 2m";

fn plan(cluster: &[Value], arguments: &str) -> Ran {
    run(command().args(["plan", "-f", "-"]).args(arguments.split_whitespace()), &list(cluster))
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect()
}

struct Planned {
    json: Value,
    folder: TempDir,
}

impl Planned {
    fn kinds(&self) -> Vec<&str> {
        self.json["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["kind"].as_str().unwrap())
            .collect()
    }

    #[track_caller]
    fn step(&self, kind: &str) -> &Value {
        let at = self.kinds().iter().position(|it| *it == kind);
        &self.json["steps"][at.unwrap_or_else(|| panic!("no {kind} in {:#}", self.json))]
    }

    fn files(&self) -> String {
        let files = fs::read_dir(&self.folder).unwrap();
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
    }
}

/// After each step, `sweep` gives the same count, and finds no workload worse than today.
#[track_caller]
fn planned(cluster: &[Value], arguments: &str) -> Planned {
    let folder = tempdir().unwrap();
    let ran = plan(cluster, &format!("{arguments} -o json --out {}", folder.path().display()));
    let json: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    let steps = json["steps"].as_array().unwrap();
    assert_eq!(ran.code, Some(i32::from(!steps.is_empty())));
    let swept = |arguments: &str| {
        let ran = sweep(cluster, &format!("{arguments} -o json"));
        (serde_json::from_str::<Value>(&ran.stdout).expect(&ran.stderr), ran.code)
    };
    let (mut arguments, mut last) = (arguments.to_owned(), swept(arguments).0);
    assert_eq!(last["missedObjectives"], json["before"]["missedObjectives"]);
    for step in steps {
        texts(&step["files"]).iter().for_each(|file| arguments += &format!(" --with {file}"));
        texts(&step["flags"]).iter().for_each(|flag| arguments += &format!(" {flag}"));
        let (report, code) = swept(&format!("{arguments} --fail-on worse"));
        assert_eq!(
            (&report["missedObjectives"], code),
            (&step["after"]["missedObjectives"], Some(0))
        );
        last = report;
    }
    let missing =
        last["workloads"].as_array().unwrap().iter().filter(|it| it["missesObjective"] == true);
    let unfixed = json["unfixed"].as_array().unwrap().iter().map(|it| &it["name"]);
    assert_eq!(Vec::from_iter(unfixed), Vec::from_iter(missing.map(|it| &it["name"])));
    assert_eq!(last["missedObjectives"], json["after"]["missedObjectives"]);
    Planned { json, folder }
}

fn stateless(count: usize) -> Vec<Value> {
    (0..count)
        .flat_map(|number| deployed(&format!("w{number}"), &["a-1", "a-2"], json!({})))
        .collect()
}

#[test]
fn one_policy_takes_the_place_of_many_edits_and_spares_jobs_and_bare_pods() {
    let others = [pods("Job", "job", &["a-1"], json!({})), pods("", "bare", &["a-1"], json!({}))];
    let many = planned(
        &[zone("a", 4), stateless(6), others.concat()].concat(),
        "--only node --max-recovery 3m",
    );
    assert_eq!(many.kinds(), ["policy"]);
    // 55 s to be marked Unknown and 10 s to start leave 115 s, which is rounded down.
    assert!(many.files().contains("owners:\n  - ReplicaSet\n  seconds: 105"), "{}", many.files());
    assert_eq!(many.json["unfixed"].as_array().unwrap().len(), 2);

    let few = planned(&[zone("a", 4), stateless(2)].concat(), BY_NODE);
    assert_eq!(few.kinds(), ["tolerations"]);
    assert_eq!(few.json["after"]["missedObjectives"], 0);
}

#[test]
fn no_toleration_is_so_short_that_a_blip_evicts() {
    let cluster = [zone("a", 4), stateless(1)].concat();
    let planned = planned(&cluster, "--only node --max-recovery 70s --rescue=false");
    assert!(planned.files().contains("tolerationSeconds: 30\n"), "{}", planned.files());
    assert_eq!(planned.json["unfixed"][0]["name"], "prod/w0");
}

#[test]
fn nothing_is_proposed_where_every_objective_is_met() {
    let cluster =
        [zone("a", 4), deployed("web", &["a-1"], json!({})), vec![service("web", json!({}))]]
            .concat();
    assert_eq!(planned(&cluster, "--only node --max-recovery 10m").kinds(), [""; 0]);
}

#[test]
fn a_second_replica_goes_only_to_what_can_run_twice() {
    let quick = || tolerating(30);
    let mut recreated = deployed("recreated", &["a-1"], quick());
    recreated[0]["spec"]["strategy"] = json!({"type": "Recreate"});
    let target = json!({"scaleTargetRef": {"kind": "Deployment", "name": "scaled"}, "minReplicas": 1, "maxReplicas": 5});
    let cluster = [
        zone("a", 4),
        recreated,
        deployed("web", &["a-1"], quick()),
        deployed("scaled", &["a-2"], quick()),
        deployed("ledger-writer", &["a-1"], quick()),
        deployed("unserved", &["a-1"], quick()),
        deployed("files", &["a-1"], quick().with(claiming("disk"))),
        volume("disk", "ReadWriteOnce", json!({})),
        ["web", "recreated", "ledger-writer", "files"].map(|app| service(app, json!({}))).to_vec(),
        vec![object("autoscaling/v2", "HorizontalPodAutoscaler", "scaled", target)],
    ];
    let planned = planned(&cluster.concat(), "--only node --max-recovery 1m --rescue=false");
    let step = planned.step("replicas");
    assert_eq!(texts(&step["workloads"]), ["prod/web", "prod/scaled"]);
    assert_eq!(step["cost"]["cpu"], 0.2);
    let patched: Vec<_> =
        texts(&step["commands"]).iter().map(|it| it.split(' ').nth(2).unwrap()).collect();
    assert_eq!(patched, ["deployment/web", "horizontalpodautoscaler/scaled", "deployment/scaled"]);
}

#[test]
fn a_webhook_that_refuses_its_own_pods_is_mended_first() {
    let cluster =
        [zone("a", 4), deployed("hook", &["a-1"], tolerating(30)), admitting("hook"), stateless(1)];
    let planned = planned(&cluster.concat(), BY_NODE);
    assert_eq!(
        (planned.kinds()[0], &planned.json["after"]["missedObjectives"]),
        ("webhook", &json!(0))
    );
}

#[test]
fn fencing_mends_a_statefulset_and_a_local_volume_is_named() {
    let on_its_node = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": HOST, "operator": "In", "values": ["a-2"]}]}]});
    let cluster = [
        zone("a", 4),
        pods("StatefulSet", "db", &["a-1"], json!({})),
        pods("StatefulSet", "local", &["a-2"], claiming("disk")),
        volume("disk", "ReadWriteOnce", json!({"nodeAffinity": {"required": on_its_node}})),
    ];
    let planned = planned(&cluster.concat(), "--only node --max-recovery 3m");
    assert_eq!(
        (planned.kinds(), texts(&planned.step("fencing")["workloads"])),
        (vec!["fencing"], vec!["prod/db"])
    );
    assert!(
        planned.json["unfixed"][0]["why"].as_str().unwrap().contains("its volume is not available")
    );
}

#[test]
fn an_operators_workload_is_changed_in_its_custom_resource() {
    let for_ever = json!({"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]});
    let resource = object(
        "postgresql.cnpg.io/v1",
        "Cluster",
        "db",
        json!({"instances": 2, "affinity": for_ever}),
    );
    let pods = operated("postgresql.cnpg.io/v1", "Cluster", "db", &["a-1", "a-2"], for_ever);
    let cluster = [zone("a", 4), vec![resource], pods].concat();
    let planned = planned(&cluster, "--only node --max-recovery 5m --fence-after 30s");
    let command = texts(&planned.step("tolerations")["commands"])[0];
    assert!(
        command.starts_with("kubectl patch cluster.postgresql.cnpg.io/db -n prod"),
        "{command}"
    );
    assert_eq!(planned.json["after"]["missedObjectives"], 0);
}

#[test]
fn replicas_are_spread_and_a_lost_zone_stops_blocking_them() {
    let blocked = tolerating(30).with(spread("blocked", ZONE, json!({})));
    let cluster = [
        [zone("a", 2), zone("b", 2), zone("c", 2)].concat(),
        deployed("blocked", &["a-1", "b-1", "c-1"], blocked),
        deployed("together", &["a-1", "a-2"], tolerating(30)),
    ];
    let planned = planned(&cluster.concat(), "--max-recovery 1m");
    let changes = planned.step("spread")["changes"].as_array().unwrap();
    let verdicts = |name: &str| {
        let change =
            changes.iter().find(|it| it["name"] == name && it["domain"] == "zone").unwrap();
        ["before", "after"].map(|side| change[side]["verdict"].as_str().unwrap())
    };
    assert_eq!(verdicts("prod/blocked"), ["never-recovers", "degraded"]);
    assert_eq!(verdicts("prod/together"), ["down", "degraded"]);
}

fn full() -> Vec<Value> {
    let in_pool = json!({"metadata": {"labels": {"eks.amazonaws.com/nodegroup": "general"}}});
    let nodes = zone("a", 3).into_iter().map(|node| node.with(in_pool.clone())).collect();
    let web = deployed("web", &["a-1", "a-2"], tolerating(30).with(cpu("3")));
    [nodes, web, vec![service("web", json!({}))]].concat()
}

#[test]
fn capacity_is_added_to_a_named_pool_and_zone() {
    let cluster = [full(), deployed("other", &["a-3"], tolerating(30).with(cpu("3")))].concat();
    let planned = planned(&cluster, BY_NODE);
    let step = planned.step("capacity");
    assert_eq!(
        (&step["summary"], &step["cost"]["cpu"]),
        (&json!("Add 1 node to pool general in a."), &json!(4.0))
    );
    assert_eq!(planned.json["after"]["missedObjectives"], 0);
}

#[test]
fn a_priority_is_given_only_if_its_victims_fare_no_worse() {
    let class = json!({"priority": 10, "priorityClassName": "serving"});
    let with_batch = |grace: i64, more: Vec<Value>| {
        let anywhere = json!({"tolerations": [{"key": "batch", "operator": "Exists"}], "terminationGracePeriodSeconds": grace});
        let batch = pods("Job", "batch", &["a-3"], cpu("3").with(anywhere));
        let classed = deployed("classed", &["a-3"], tolerating(30).with(class.clone()));
        planned(&[full(), classed, batch, more].concat(), BY_NODE)
    };
    // This Job finds no node if it loses its own, either.
    assert_eq!(texts(&with_batch(1, vec![]).step("priority")["workloads"]), ["prod/web"]);
    // With -n, a miss in another namespace is not counted.
    let elsewhere = |it: Value| it.with(json!({"metadata": {"namespace": "other"}}));
    let slow = cpu("3").with(json!({"terminationGracePeriodSeconds": 1}));
    let bare = pods("Job", "idle", &["a-3"], slow).into_iter().map(elsewhere).collect();
    let classed = deployed("classed", &["a-3"], tolerating(30).with(class.clone()));
    let scoped = planned(&[full(), classed, bare].concat(), &format!("{BY_NODE} -n prod"));
    assert_eq!(
        (&scoped.json["before"]["missedObjectives"], &scoped.json["unfixed"]),
        (&json!(1), &json!([]))
    );
    // A class that is already higher protects it.
    let protected =
        deployed("protected", &["a-3"], tolerating(30).with(cpu("3")).with(class.clone()));
    assert!(!planned(&[full(), protected].concat(), BY_NODE).kinds().contains(&"priority"));
}

#[test]
fn no_environment_value_is_copied_and_the_manager_is_named() {
    let secret = json!({"containers": [{"name": "app", "image": "app", "env": [{"name": "KEY", "value": "hunter2"}]}]});
    let mut web = deployed("web", &["a-1", "a-1"], secret.clone());
    web[0]["metadata"]["annotations"] = json!({
        "meta.helm.sh/release-name": "shop", "kubectl.kubernetes.io/last-applied-configuration": secret.to_string(),
    });
    let cluster = [zone("a", 3), web].concat();
    let planned = planned(&cluster, BY_NODE);
    assert_eq!(
        planned.step("tolerations")["managed"],
        json!([{"object": "prod/web", "by": "Helm"}])
    );
    let printed = ["text", "json", "html", "markdown"]
        .map(|form| plan(&cluster, &format!("{BY_NODE} --all -o {form}")).stdout);
    assert!(printed[0].contains("Helm owns prod/web"), "{}", printed[0]);
    assert!(
        printed
            .iter()
            .chain([&planned.files()])
            .all(|it| it.contains("web") && !it.contains("hunter2"))
    );
}

#[test]
fn no_file_is_overwritten_and_steps_can_be_limited() {
    let cluster =
        [zone("a", 4), stateless(1), pods("StatefulSet", "db", &["a-3"], json!({}))].concat();
    let first = planned(&cluster, &format!("{BY_NODE} --startup-time 1s"));
    assert_eq!(first.kinds(), ["tolerations", "fencing"]);
    let file = first.folder.path().join("1-tolerations.yaml");
    fs::write(&file, "mine").unwrap();
    plan(&cluster, &format!("{BY_NODE} --out {}", first.folder.path().display()))
        .refuses("overwrites no file");
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
    let short: Value =
        serde_json::from_str(&plan(&cluster, &format!("{BY_NODE} --steps 1 -o json")).stdout)
            .unwrap();
    assert_eq!(
        (short["steps"].as_array().unwrap().len(), &short["unfixed"][0]["name"]),
        (1, &json!("prod/db"))
    );
}

#[test]
fn a_step_that_needs_the_chart_costs_what_the_chart_requests() {
    let cluster =
        [zone("a", 4), stateless(4), pods("StatefulSet", "db", &["a-3"], json!({}))].concat();
    let planned = planned(&cluster, "--only node --max-recovery 3m");
    let values =
        fs::read_to_string(crate::run::repository().join("deploy/helm/nodeloss/values.yaml"))
            .unwrap();
    for (kind, part) in [("policy", "\nwebhook:"), ("fencing", "\ncontroller:")] {
        let cost = &planned.step(kind)["cost"];
        let (cpu, memory) =
            (cost["cpu"].as_f64().unwrap() * 500.0, cost["memory"].as_i64().unwrap() >> 21);
        let requests = values.split(part).nth(1).unwrap().split("requests: ").nth(1).unwrap();
        assert!(requests.starts_with(&format!("{{cpu: {cpu}m, memory: {memory}Mi}}")), "{kind}");
    }
}

#[test]
fn a_step_that_would_strand_another_workload_comes_with_the_node_that_prevents_it() {
    // Today `web` gets the one free node. Once fenced, `db` would compete for it.
    let cluster = [
        vec![node("a-1").with(json!({"status": {"allocatable": {"cpu": "5"}}}))],
        ["a-2", "a-3", "a-4"].map(node).to_vec(),
        pods("StatefulSet", "db", &["a-1"], cpu("2").with(json!({"priority": 10}))),
        deployed("web", &["a-1"], tolerating(30).with(cpu("2"))),
        pods("DaemonSet", "large", &["a-2", "a-3"], cpu("4")),
        pods("DaemonSet", "small", &["a-4"], cpu("1")),
    ];
    let planned = planned(&cluster.concat(), "--only node --max-recovery 3m");
    let step = planned.step("fencing");
    assert!(step["summary"].as_str().unwrap().contains("Add 1 node"), "{step:#}");
    assert!(step["also"].as_str().unwrap().contains("makes prod/web worse"), "{step:#}");
}
