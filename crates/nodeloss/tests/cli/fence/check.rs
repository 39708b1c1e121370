//! Only a method that picks the right machine, and that has said ON, can confirm a power-off.

use std::fs;

use serde_json::{Value, json};

use super::by_hand::{is_refused, lose};
use super::site::*;
use super::{redfish, virsh};
use crate::build::*;
use crate::rig::*;

#[test]
fn a_method_must_prove_itself() {
    let homes = [virsh::NODE, "dark-1", "watched-1"];
    let nodes = [&homes[..], &redfish::NODES, &["miswired-1"]].concat();
    let Some(rig) = start(&nodes, 1) else { return };
    let rig = &rig;
    settle(&rig.sandbox, databases(&homes, &tolerating(0)));
    slow_the_watch(rig, &nodes);
    std::thread::scope(|scope| {
        scope.spawn(|| redfish::one_of_two_systems_is_switched_only_if_it_is_named(rig));
        scope.spawn(|| virsh::off_is_not_believed_from_a_host_without_virsh(rig));
        scope.spawn(|| a_stored_check_counts_for_the_method_as_it_was_configured(rig));
        the_controller_checks_and_its_successor_knows(rig);
    });
    assert_eq!(rig.sandbox.overlaps(), [""; 0]);
}

fn a_stored_check_counts_for_the_method_as_it_was_configured(rig: &Rig) {
    // The machine is chosen by what a file says, which the configuration does not show.
    let choice = rig.sandbox.power_switch("dark-1").with_extension("choice");
    let choose =
        |node| fs::write(&choice, rig.sandbox.power_switch(node).to_str().unwrap()).unwrap();
    let method = json!({"agent": "fence_dummy", "options": {"status_file": {"file": choice}}, "attempts": 1});
    let flag = config(rig, "dark", json!({"nodes": [{"names": ["dark-1"], "methods": [method]}]}));
    let check = |arguments: &str| {
        let ran = rig.nodeloss(&format!("fence --check {flag} -o json {arguments}"));
        (ran.code, serde_json::from_str::<Value>(&ran.stdout).expect(&ran.stderr))
    };
    choose("dark-1");
    rig.nodeloss(&format!("fence --check idle-1 {flag}")).refuses("no entry selects idle-1");
    let (code, report) = check("--dry-run");
    assert_eq!((code, &report["stored"]), (Some(0), &json!(false)));
    assert!(report["notSelected"].to_string().contains("idle-1"));
    let uid = rig.node("dark-1")["metadata"]["uid"].as_str().unwrap().to_owned();
    assert!(stored(rig, "nodeloss-fence-checks").1["nodes"][&uid[24..]].is_null());
    let methods =
        json!([{"program": "fence_dummy", "status": "on", "passed": true, "problem": null}]);
    assert_eq!(
        check("").1["nodes"],
        json!([{"name": "dark-1", "passed": true, "methods": methods}])
    );
    assert_untouched(rig, "dark-1");

    fs::write(rig.sandbox.power_switch("dark-1"), "off").unwrap();
    rig.wait_for_taint("dark-1", "unreachable:NoExecute");
    choose("nobody");
    is_refused(rig.nodeloss(&format!("fence dark-1 {flag} --yes")), "ever said ON");
    assert_eq!(check("").0, Some(1));
    assert!(!is_tainted(rig, "dark-1"));

    // No check of a silent node takes the earlier ON back.
    choose("dark-1");
    assert_eq!(check("dark-1").0, Some(0));
    assert!(
        rig.nodeloss(&format!("fence dark-1 {flag} --yes")).text().contains("prod/dark is back")
    );
}

fn the_controller_checks_and_its_successor_knows(rig: &Rig) {
    let wrong = rig.sandbox.power_switch("elsewhere");
    let nodes = json!([
        {"names": ["watched-1"], "methods": [dummy(&rig.sandbox)]},
        {"names": ["miswired-1"], "methods": [{"agent": "fence_dummy", "options": {"status_file": wrong}}]},
    ]);
    let limits = json!({"after": "0s", "max-down": "100%", "max-fenced": 9, "check-every": "5s"});
    let flag = config(rig, "watched", limits.with(json!({"nodes": nodes})));
    let lead = || rig.controller(&format!("--mode alongside {flag} --listen 127.0.0.1:0"));
    let shows = |leader: &Running, node: &str, value: u8| {
        let line = format!("nodeloss_fence_check_failed{{node=\"{node}\"}} {value}");
        eventually(&line, || leader.get("/metrics").contains(&line));
    };
    let first = lead();
    first.wait_for_log("it says OFF, but the node is running");
    shows(&first, "miswired-1", 1);
    shows(&first, "watched-1", 0);
    drop(first);

    // The next leader never sees this machine on.
    fs::write(rig.sandbox.power_switch("watched-1"), "off").unwrap();
    let second = lead();
    second.wait_for_log("leads=true");
    shows(&second, "miswired-1", 1);
    rig.wait_for_pod("watched-0", is_on_spare);

    lose(rig, "miswired-1");
    second.wait_for_log("not fenced node=\"miswired-1\" why=\"its method says OFF");
    assert!(!is_tainted(rig, "miswired-1"));
    second.stop();
}
