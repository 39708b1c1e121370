//! An agent does not outlive nodeloss, and no power-off takes effect after an unfence.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nodeloss_sandbox::signal;
use serde_json::{Value, json};

use super::by_hand::lose;
use super::site::*;
use crate::rig::*;

/// Its first `off` hangs, with a child in another session. Before that it writes the IDs of its
/// parent, itself and the child to `SWITCH.began`.
const HANGING: &str = r#"read -r action; read -r state < "$0"
case "$action $state" in
  "action=status on") echo 'Status: ON' ;;
  "action=status off") echo 'Status: OFF'; exit 2 ;;
  action=on*) printf on > "$0" ;;
  *) if [ -e "$0.began" ]; then printf off > "$0"; exit; fi
     /usr/bin/setsid /bin/sleep 120 &
     echo $PPID $$ $! > "$0.new"; /bin/mv "$0.new" "$0.began"; wait ;;
esac"#;
const TIMEOUT: &str = "8s";
/// The device carries out the first `off` this late, whatever has become of the agent.
const DEVICE_TAKES: Duration = Duration::from_secs(12);
const WAYS: [(&str, Option<&str>); 4] =
    [("calm-1", None), ("hup-1", Some("HUP")), ("kill-1", Some("KILL")), ("stop-1", Some("STOP"))];

#[test]
fn no_power_off_takes_effect_after_an_unfence() {
    let nodes = [&WAYS.map(|(node, _)| node)[..], &["long-1", "led-1"]].concat();
    let Some(rig) = program("setsid").and_then(|_| start(&nodes, 1)) else { return };
    let rig = &rig;
    std::thread::scope(|scope| {
        for (node, signal) in WAYS {
            scope.spawn(move || an_unfence_waits_for_a_fence_by_hand(rig, node, signal));
        }
        scope.spawn(|| an_unfence_waits_for_an_earlier_leader(rig));
        an_agent_and_its_children_end_with_nodeloss(rig);
    });
}

fn hanging(rig: &Rig, node: &str, timeout: &str) -> String {
    let command = json!(["/bin/sh", "-c", HANGING, rig.sandbox.power_switch(node)]);
    let methods = [json!({"command": command, "timeout": timeout, "attempts": 1})];
    let nodes = json!([{"names": [node], "methods": methods}]);
    config(rig, node, json!({"after": "0s", "max-down": "100%", "max-fenced": 9, "nodes": nodes}))
}

fn in_background(rig: &Rig, arguments: &str) -> Running {
    // SIGQUIT may leave a core file.
    let folder = rig.sandbox.kubeconfig().with_file_name("");
    // A test that is run in the background has inherited that some signals are ignored.
    let mut nodeloss = Command::new("/usr/bin/env");
    nodeloss.args(["--default-signal", env!("CARGO_BIN_EXE_nodeloss")]).env_clear();
    nodeloss.env("KUBECONFIG", rig.sandbox.kubeconfig()).current_dir(folder);
    Running::start(nodeloss.args(arguments.split(' ')))
}

fn began(rig: &Rig, node: &str) -> PathBuf {
    rig.sandbox.power_switch(node).with_added_extension("began")
}

/// The IDs of the supervisor, the agent and the agent's child, once the power-off has begun.
fn wait_for_off(rig: &Rig, node: &str) -> Vec<u32> {
    eventually("the power-off", || began(rig, node).exists());
    let ids = fs::read_to_string(began(rig, node)).unwrap();
    ids.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

#[track_caller]
fn assert_they_end(processes: &[u32]) {
    let has_ended = |id: &u32| {
        let stat = fs::read_to_string(Path::new("/proc").join(id.to_string()).join("stat"));
        stat.map_or(true, |stat| stat.contains(") Z "))
    };
    eventually("the agent and its child to end", || processes.iter().all(has_ended));
}

/// Runs `unfence` after `meanwhile`, while the device has yet to switch the machine off.
fn unfence_during_an_off(rig: &Rig, node: &str, flag: &str, meanwhile: impl FnOnce()) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(DEVICE_TAKES);
            fs::write(rig.sandbox.power_switch(node), "off").unwrap();
        });
        meanwhile();
        rig.nodeloss(&format!("unfence {node} {flag}")).text();
    });
    assert_eq!((&*power(rig, node), is_tainted(rig, node)), ("on", false), "{node}");
}

fn an_unfence_waits_for_a_fence_by_hand(rig: &Rig, node: &str, signal: Option<&str>) {
    let flag = hanging(rig, node, TIMEOUT);
    lose(rig, node);
    let fence = in_background(rig, &format!("fence {node} {flag} --yes"));
    let processes = wait_for_off(rig, node);
    unfence_during_an_off(rig, node, &flag, || {
        signal.into_iter().for_each(|name| fence.signal(name))
    });
    assert_they_end(&processes);
    if matches!(signal, None | Some("STOP")) {
        fence.signal("CONT");
        fence.wait_for_log("NOT fenced");
        assert_eq!((&*power(rig, node), is_tainted(rig, node)), ("on", false), "{node}");
    }
}

fn an_unfence_waits_for_an_earlier_leader(rig: &Rig) {
    let flag = hanging(rig, "led-1", TIMEOUT);
    let lead = || rig.controller(&format!("--mode alongside {flag}"));
    let first = lead();
    first.wait_for_log("leads=true");
    let second = lead();
    rig.sandbox.silence("led-1").unwrap();
    let processes = wait_for_off(rig, "led-1");
    unfence_during_an_off(rig, "led-1", &flag, || {
        first.signal("STOP");
        second.wait_for_log("fenced node");
    });
    assert_they_end(&processes);
}

fn an_agent_and_its_children_end_with_nodeloss(rig: &Rig) {
    let flag = hanging(rig, "long-1", "1h");
    lose(rig, "long-1");
    let begin = || {
        drop(fs::remove_file(began(rig, "long-1")));
        let fence = in_background(rig, &format!("fence long-1 {flag} --yes --even-if-alive"));
        (fence, wait_for_off(rig, "long-1"))
    };
    for name in ["HUP", "QUIT", "KILL", "TERM"] {
        let (fence, processes) = begin();
        fence.signal(name);
        assert_they_end(&processes);
    }

    // Without its supervisor, only what has stayed in the agent's process group can be found.
    let (fence, processes) = begin();
    signal(processes[0], "KILL").unwrap();
    assert_they_end(&processes[..2]);
    signal(processes[2], "KILL").unwrap();
    drop(fence);

    // The record looks years old, as it would from a host whose clock is wrong.
    let (fence, processes) = begin();
    fence.signal("STOP");
    eventually("the record to be changed", || {
        let (version, mut stored) = stored(rig, "nodeloss-fences");
        let uid = rig.node("long-1")["metadata"]["uid"].as_str().unwrap().to_owned();
        stored["nodes"][uid]["written"] = json!("2001-01-01T00:00:00Z");
        let annotations = json!({"nodeloss.io/fences": Value::to_string(&stored)});
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let patch = format!("patch lease -n kube-system nodeloss-fences -p {patch}");
        rig.sandbox.kubectl(patch.split(' ')).is_ok()
    });
    let unfence = in_background(rig, &format!("unfence long-1 {flag}"));
    unfence.wait_for_log("waiting 1h");
    // A fence that is overtaken ends its agent at once.
    fence.signal("CONT");
    assert_they_end(&processes);
    assert!(!unfence.log().contains("powering on"));
}
