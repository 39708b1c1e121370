//! Against a real control plane.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use nodeloss_sandbox::{Options, Programs, Sandbox, has_condition};
use serde_json::{Value, json};

use crate::build::*;
use crate::judge::{Happened, Limits, Recording, Subject, faults};
use crate::run::{Answer, command, forecast, run};

pub const PODS: &str = "/api/v1/namespaces/prod/pods";

/// Short enough for a loss to play out in seconds.
pub const QUICK: [&str; 3] =
    ["--node-monitor-grace-period=8s", "--node-monitor-period=1s", "--node-eviction-rate=0.5"];

/// Few control planes at a time, so that none is starved into missing a heartbeat.
static TURNS: [Mutex<()>; 3] = [const { Mutex::new(()) }; 3];

fn free_turn() -> MutexGuard<'static, ()> {
    let free = |turn: &'static Mutex<()>| match turn.try_lock() {
        Ok(taken) => Some(taken),
        Err(TryLockError::Poisoned(taken)) => Some(taken.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    };
    loop {
        match TURNS.iter().find_map(free) {
            Some(taken) => return taken,
            None => std::thread::sleep(Duration::from_millis(200)),
        }
    }
}

/// `None` if the programs are missing, which in CI is a failure.
pub fn take_turn() -> Option<(Programs, MutexGuard<'static, ()>)> {
    if crate::run::has_no_server() {
        return None;
    }
    let programs = match Programs::locate("helm").and_then(|_| Programs::find()) {
        Ok(programs) => programs,
        Err(error) => {
            crate::run::skip(&error.to_string());
            return None;
        }
    };
    Some((programs, free_turn()))
}

pub fn start(manager_flags: &[&str]) -> Option<(Sandbox, MutexGuard<'static, ()>)> {
    start_with(&options(&[], manager_flags))
}

pub fn options(server_flags: &[&str], manager_flags: &[&str]) -> Options {
    Options {
        server_flags: server_flags.iter().map(ToString::to_string).collect(),
        manager_flags: manager_flags.iter().map(ToString::to_string).collect(),
        heartbeat_seconds: 1,
    }
}

pub fn start_with(options: &Options) -> Option<(Sandbox, MutexGuard<'static, ()>)> {
    let (programs, turn) = take_turn()?;
    let sandbox = Sandbox::start(&programs, options).unwrap();
    sandbox.kubectl(["create", "namespace", "prod"]).unwrap();
    Some((sandbox, turn))
}

pub fn dump(sandbox: &Sandbox) -> Vec<u8> {
    let (folder, kubectl) = (tempfile::tempdir().unwrap(), Programs::locate("kubectl").unwrap());
    let mut shell = std::process::Command::new("/bin/sh");
    shell.env_clear().env("KUBECONFIG", sandbox.kubeconfig()).env("HOME", folder.path());
    shell.env("PATH", format!("{}:/usr/bin:/bin", kubectl.parent().unwrap().display()));
    run(shell.current_dir(&folder).args(["-ec", &nodeloss_client::dump_commands(&[])]), b"").text();
    std::fs::read(folder.path().join("cluster.json")).unwrap()
}

pub fn live(kubeconfig: &Path, arguments: &str) -> crate::run::Ran {
    run(
        command().env("KUBECONFIG", kubeconfig).arg("forecast").args(arguments.split_whitespace()),
        b"",
    )
}

fn open_shop(sandbox: &Sandbox) {
    sandbox.add_nodes([zone("a", 2), zone("b", 2)].concat()).unwrap();
    let honouring = spread("web", HOST, json!({"nodeTaintsPolicy": "Honor"}));
    let objects = [
        owner("Deployment", "web", 4, tolerating(3).with(honouring)),
        owner(
            "Deployment",
            "apart",
            4,
            tolerating(3).with(affinity("podAntiAffinity", "apart", HOST)),
        ),
        owner("StatefulSet", "db", 4, tolerating(5).with(affinity("podAntiAffinity", "db", HOST))),
        service("web", json!({"type": "NodePort"})),
        service("db", json!({"publishNotReadyAddresses": true})),
        object(
            "policy/v1",
            "PodDisruptionBudget",
            "web",
            json!({"selector": selecting("web"), "maxUnavailable": 0}),
        ),
    ];
    sandbox.apply(objects).unwrap();
    let ready = |pods: &[Value]| {
        pods.iter().filter(|pod| has_condition(pod, "Ready", "True")).count() == 12
    };
    sandbox.wait_until("the shop", PODS, ready).unwrap();
    let listed = |slices: &[Value]| {
        slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten().count() == 8
    };
    sandbox
        .wait_until(
            "its endpoints",
            "/apis/discovery.k8s.io/v1/namespaces/prod/endpointslices",
            listed,
        )
        .unwrap();
}

#[test]
fn a_live_cluster_gives_the_same_answer_as_its_dump() {
    let Some((sandbox, _turn)) = start(&[]) else { return };
    open_shop(&sandbox);
    // More pods than fit on one page of a list.
    let unplaced = (0..520).map(|number| {
        object(
            "v1",
            "Pod",
            &format!("idle-{number}"),
            cpu("1").with(json!({"schedulerName": "none"})),
        )
    });
    sandbox.apply(unplaced).unwrap();

    let written = || {
        sandbox
            .list(PODS)
            .unwrap()
            .iter()
            .map(|pod| pod["metadata"]["resourceVersion"].clone())
            .collect::<Vec<_>>()
    };
    let (before, dump) = (written(), dump(&sandbox));
    for loss in ["--node a-1", "--zone b --failure not-ready --for 2m"] {
        let arguments = format!("{loss} -o json --kubernetes-version 1.34");
        let answer = live(&sandbox.kubeconfig(), &arguments).json();
        assert_eq!(answer, forecast(&format!("-f - {arguments}"), &dump).json());
        assert_eq!(answer.0["outcome"].as_object().unwrap().len(), 523);
        answer.mentions("budgets", "prod/web");
    }
    assert_eq!(written(), before);
    let kubeconfig = format!("--node a-1 --kubeconfig {}", sandbox.kubeconfig().display());
    assert!(forecast(&kubeconfig, b"").text().contains("from the API server"));
    forecast(&format!("{kubeconfig} --context other"), b"").refuses("other");

    let grant = |role: &str, resources: &str| {
        sandbox
            .kubectl([
                "create",
                "clusterrole",
                role,
                "--verb=list",
                &format!("--resource={resources}"),
            ])
            .unwrap();
        sandbox
            .kubectl([
                "create",
                "clusterrolebinding",
                role,
                "--user=guest",
                &format!("--clusterrole={role}"),
            ])
            .unwrap();
    };
    grant("nodes", "nodes");
    live(&sandbox.guest_kubeconfig(), "--node a-1").refuses("not allowed to list");
    grant("pods", "pods");
    let answer = live(&sandbox.guest_kubeconfig(), "--node a-1 -o json").json();
    answer.expect("db", "never-recovers", "StatefulSet");
    answer.mentions("notes", "csidrivers, csinodes");
}

#[test]
fn a_real_loss_and_return_fall_inside_the_forecast() {
    let Some((sandbox, _turn)) = start(&QUICK) else { return };
    open_shop(&sandbox);
    let (returns, until) = (22, 30);
    let scenario = tempfile::NamedTempFile::new().unwrap();
    let steps = json!([
        {"at": 0, "action": "silence", "nodes": ["a-1"]},
        {"at": 0, "action": "not-ready", "nodes": ["b-1"]},
        {"at": returns, "action": "recover", "nodes": ["a-1"]},
    ]);
    std::fs::write(
        &scenario,
        json!({"heartbeats": "exact", "steps": steps, "until": until}).to_string(),
    )
    .unwrap();
    let arguments = format!("-o json --scenario {} {}", scenario.path().display(), QUICK.join(" "));
    let answer: Answer = live(&sandbox.kubeconfig(), &arguments).json();
    let pod_names = sandbox
        .list(PODS)
        .unwrap()
        .into_iter()
        .map(|pod| format!("prod/{}", pod["metadata"]["name"].as_str().unwrap()));
    let originals = pod_names.chain(names("a", 2)).chain(names("b", 2)).collect();

    let recorder = sandbox.record().unwrap();
    let wait_for = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds).saturating_sub(recorder.started.elapsed()))
    };
    sandbox.silence("a-1").unwrap();
    sandbox.sicken("b-1").unwrap();
    wait_for(returns);
    sandbox.recover("a-1").unwrap();
    wait_for(until);

    let happened = |event: nodeloss_sandbox::Recorded| Happened {
        at: event.at,
        workload: None,
        subject: Subject { kind: event.kind.to_owned(), object: event.object, taint: event.taint },
    };
    let recording = Recording {
        events: recorder.finish().into_iter().map(happened).collect(),
        outcome: Default::default(),
    };
    assert_eq!(
        recording.events.iter().filter(|event| event.subject.kind == "pod-evicted").count(),
        6
    );
    assert_eq!(
        faults(
            &answer,
            &recording,
            &originals,
            until as f64,
            Limits { widest: 10.0, certain: true }
        ),
        [""; 0]
    );
}
