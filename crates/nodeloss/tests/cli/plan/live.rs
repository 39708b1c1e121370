//! A plan, applied to a real control plane as it is printed.

use std::path::Path;
use std::process::Command;

use nodeloss_sandbox::{Programs, Sandbox, has_condition};
use serde_json::{Value, json};

use super::texts;
use crate::build::*;
use crate::run::{command, run};
use crate::sandbox::{PODS, QUICK, start};

fn paste(sandbox: &Sandbox, home: &Path, line: &str) {
    let kubectl = Programs::locate("kubectl").unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("KUBECONFIG", sandbox.kubeconfig()).env("HOME", home);
    run(shell.env("PATH", kubectl.parent().unwrap()).args(["-ec", line]), b"").text();
}

#[test]
fn after_a_plan_is_applied_a_real_loss_falls_inside_its_windows() {
    let Some((sandbox, _turn)) = start(&QUICK) else { return };
    let settled = |count: usize, holds: fn(&Value) -> bool| {
        let is_done = |pod: &Value| {
            has_condition(pod, "Ready", "True")
                && pod["metadata"]["deletionTimestamp"].is_null()
                && holds(pod)
        };
        sandbox
            .wait_until("the pods", PODS, |pods| pods.len() == count && pods.iter().all(is_done))
            .unwrap();
    };
    sandbox.add_nodes(zone("a", 1)).unwrap();
    let spec = json!({"terminationGracePeriodSeconds": 1});
    let objects =
        [owner("Deployment", "pair", 2, spec.clone()), owner("Deployment", "hook", 1, spec)];
    sandbox.apply(objects).unwrap();
    settled(3, |_| true);
    sandbox.apply(admitting("hook")).unwrap();
    sandbox.add_nodes(["a-2", "a-3", "a-4"].map(node)).unwrap();

    let folder = tempfile::tempdir().unwrap();
    let nodeloss = |arguments: &str| {
        let mut command = command();
        command.env("KUBECONFIG", sandbox.kubeconfig()).args(arguments.split(' ')).args(QUICK);
        let ran = run(
            command.args([
                "--only",
                "node",
                "--max-recovery",
                "20s",
                "--rescue=false",
                "--startup-time",
                "0s",
                "-o",
                "json",
            ]),
            b"",
        );
        serde_json::from_str::<Value>(&ran.stdout).expect(&ran.stderr)
    };
    let plan = nodeloss(&format!("plan --out {}", folder.path().display()));
    let steps = plan["steps"].as_array().unwrap();
    let kinds: Vec<_> = steps.iter().map(|step| step["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["webhook", "tolerations", "spread", "replicas"], "{plan:#}");
    // Both ways of applying a step have to work, in any mixture.
    for (number, step) in steps.iter().enumerate() {
        let lines = if number % 2 == 0 {
            vec![step["applyFile"].as_str().unwrap()]
        } else {
            texts(&step["commands"])
        };
        lines.iter().for_each(|line| paste(&sandbox, folder.path(), line));
    }
    texts(&steps[0]["commands"]).iter().for_each(|line| paste(&sandbox, folder.path(), line));
    settled(4, |pod| {
        pod["spec"]["tolerations"][0]["tolerationSeconds"] == 30
            && pod["spec"]["affinity"].is_object()
    });
    assert_eq!(nodeloss("plan")["steps"], json!([]));

    let before = sandbox.list(PODS).unwrap();
    let lost = before.iter().find(|pod| pod["metadata"]["labels"]["app"] == "pair").unwrap()["spec"]["nodeName"].as_str().unwrap();
    let started = std::time::Instant::now();
    sandbox.silence(lost).unwrap();
    let serves = |pod: &&Value| {
        pod["metadata"]["labels"]["app"] == "pair"
            && pod["spec"]["nodeName"] != lost
            && has_condition(pod, "Ready", "True")
    };
    sandbox
        .wait_until("the replacement", PODS, |pods| pods.iter().filter(serves).count() == 2)
        .unwrap();
    let took = started.elapsed().as_secs_f64();
    let mut changes = steps.iter().flat_map(|step| step["changes"].as_array().unwrap());
    let promised = &changes.rfind(|it| it["name"] == "prod/pair").unwrap()["after"];
    let [least, most] = [0, 1].map(|end| promised["backAfter"][end].as_f64().unwrap());
    assert_eq!(promised["verdict"], "degraded");
    // The sandbox's own delays on a busy machine are no part of the promise.
    assert!((least..=most + 3.0).contains(&took), "{took} against {promised}");
}
