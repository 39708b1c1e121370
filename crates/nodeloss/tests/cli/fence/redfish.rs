//! The real `fence_redfish`, against a mock on loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::by_hand::{is_refused, lose};
use super::site::*;
use crate::build::*;
use crate::rig::*;

pub const NODES: [&str; 2] = ["blade-1", "neighbour-1"];

/// It ends when it is dropped, since that closes its input.
fn serve(rig: &Rig, nodes: &[&str]) -> Option<(Child, String)> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let pem = rig.sandbox.power_switch("redfish").with_extension("pem");
    std::fs::write(&pem, identity.cert.pem() + &identity.signing_key.serialize_pem()).unwrap();
    let mut mock = Command::new(program("python3")?);
    mock.args(["-c", include_str!("redfish_mock.py")]).arg(pem);
    mock.args(nodes.iter().map(|node| rig.sandbox.power_switch(node)));
    let mut mock =
        mock.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let port = BufReader::new(mock.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    Some((mock, port))
}

pub fn one_of_two_systems_is_switched_only_if_it_is_named(rig: &Rig) {
    let Some((_chassis, port)) = program("fence_redfish").and_then(|_| serve(rig, &NODES)) else {
        return;
    };
    let password = rig.sandbox.power_switch("redfish").with_extension("password");
    std::fs::write(&password, "Zq7xKv9w").unwrap();
    let run = |arguments: &str, changes: Value| {
        let options = json!({"ip": "127.0.0.1", "ipport": port, "username": "fencer", "password": {"file": password}, "ssl_insecure": true});
        let method =
            json!({"agent": "fence_redfish", "options": options.with(changes), "attempts": 1});
        let flag =
            config(rig, "redfish", json!({"nodes": [{"names": [NODES[0]], "methods": [method]}]}));
        rig.nodeloss(&format!("fence {arguments} {flag}"))
    };
    let said = |changes: Value| {
        let ran = run("--check -o json", changes);
        let report: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
        report["nodes"][0]["methods"][0].to_string()
    };
    let first = json!({"systems_uri": "/redfish/v1/Systems/1"});
    let checked = said(first.clone().with(json!({"ssl_insecure": false})));
    assert!(checked.contains("CERTIFICATE_VERIFY_FAILED"), "{checked}");
    let (_server, lone_port) = serve(rig, &NODES[..1]).unwrap();
    let checked = said(json!({"ipport": lone_port}));
    assert!(checked.contains(r#""status":"on""#), "one system needs no name: {checked}");

    lose(rig, NODES[0]);
    let fence = format!("{} --yes", NODES[0]);
    run(&fence, json!({"plug": "1"})).refuses("ignores the option \"plug\"");
    is_refused(run(&fence, json!({})), "there are 2 systems");
    assert_eq!(NODES.map(|node| power(rig, node)), ["on", "on"]);
    run(&fence, first).text();
    assert_eq!(NODES.map(|node| power(rig, node)), ["off", "on"]);
}
