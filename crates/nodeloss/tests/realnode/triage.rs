//! Puts a fault in, asks triage for the cause, follows the printed repair, and verifies it.

use std::fmt::Write;
use std::time::Instant;

use nodeloss_sandbox::has_condition;
use serde::Deserialize;

use crate::cluster::Cluster;
use crate::faults::{Fault, Shows};
use crate::machine::NODE;
use crate::process::{Ran, eventually, pause};

/// What ssh exits with when the connection ends.
const DISCONNECTED: i32 = 255;

#[derive(Debug, Deserialize)]
struct Report {
    cause: String,
    confidence: String,
    steps: Vec<Step>,
}

#[derive(Debug, Deserialize)]
struct Step {
    summary: String,
    commands: Vec<String>,
}

pub fn repair(cluster: &Cluster, fault: &Fault) {
    let machine = &cluster.machine;
    machine.shell(fault.script).text();
    let shows = |kind, status| has_condition(&cluster.node(NODE), kind, status);
    match fault.shows {
        Shows::NotReady => eventually("the node to fail", || !shows("Ready", "True")),
        Shows::DiskPressure => eventually("DiskPressure", || shows("DiskPressure", "True")),
        Shows::NothingFor(seconds) => pause(seconds),
    }

    let on_node = report(cluster, "on-node", || cluster.triage_on_node("evidence"));
    let source = match fault.is_collected_over_ssh {
        true => format!("--ssh {NODE} --save evidence-ssh"),
        false => "--from evidence".to_owned(),
    };
    let with_api = report(cluster, "with-api", || {
        cluster.nodeloss(&format!("triage {NODE} {source} -o json"))
    });
    assert_eq!([&on_node.cause, &with_api.cause], [fault.cause; 2]);

    let (verify, steps) = with_api.steps.split_last().unwrap();
    follow(cluster, fault, steps);
    assert_eq!(verify.commands, [format!("nodeloss triage --verify {NODE}")]);
    cluster.verify();
}

fn report(cluster: &Cluster, name: &str, triage: impl Fn() -> Ran) -> Report {
    let (started, ran) = (Instant::now(), triage());
    cluster.save(&format!("{name}.json"), &ran.stdout);
    let report: Report = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    println!("  {name}: {} ({}) after {:.0?}", report.cause, report.confidence, started.elapsed());
    report
}

/// Runs each command as it is printed, and does what a step leaves to its reader.
fn follow(cluster: &Cluster, fault: &Fault, steps: &[Step]) {
    for words in fault.by_hand.iter().map(|(words, _)| words).chain(fault.skipped) {
        assert!(steps.iter().any(|step| step.summary.contains(words)), "no step says {words:?}");
    }
    let mut transcript = String::new();
    for step in steps {
        if fault.skipped.iter().any(|words| step.summary.contains(words)) {
            continue;
        }
        let by_hand = fault.by_hand.iter().filter(|(words, _)| step.summary.contains(words));
        let printed = step.commands.iter().map(String::as_str).filter(|it| !it.ends_with(" PID"));
        for command in printed.chain(by_hand.map(|(_, script)| *script)) {
            let ran = carry_out(cluster, command);
            writeln!(transcript, "$ {command}\n{}{}", ran.stdout, ran.stderr).unwrap();
            cluster.save("repair.txt", &transcript);
            let shows_fault = fault.failing.iter().any(|start| command.starts_with(start));
            assert_eq!(ran.code != Some(0), shows_fault, "{command}: {ran:?}");
            assert!(!ran.stderr.contains("command not found"), "{command}: {ran:?}");
        }
    }
}

fn carry_out(cluster: &Cluster, command: &str) -> Ran {
    let machine = &cluster.machine;
    if let Some(arguments) = command.strip_prefix("kubectl ") {
        Ran { code: Some(0), stdout: cluster.kubectl(arguments), stderr: String::new() }
    } else if command == "systemctl reboot" {
        let (boot, ran) = (machine.log_in(), machine.shell(command));
        assert!(matches!(ran.code, Some(0 | DISCONNECTED)), "{ran:?}");
        eventually("the reboot", || machine.log_in() != boot);
        Ran { code: Some(0), ..ran }
    } else {
        machine.shell(command)
    }
}
