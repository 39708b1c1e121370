//! The controller's fencing, under the chart's RBAC.

use std::fs;

use serde_json::{Value, json};

use super::site::*;
use crate::build::*;
use crate::rig::*;

/// The real agent, but first it stops at a gate, for as long as the file `SWITCH.ACTION.STATE` exists.
const GATED: &str = r#"read -r action; read -r state < "$0"; gate="$0.${action#action=}.$state"
while [ -e "$gate" ]; do : > "$gate.reached"; /bin/sleep 0.1; done
printf '%s\nstatus_file=%s\n' "$action" "$0" | "$1""#;

fn stage(rig: &Rig, node: &str) -> Value {
    let (_, stored) = stored(rig, "nodeloss-fences");
    stored["nodes"][rig.node(node)["metadata"]["uid"].as_str().unwrap()]["stage"].clone()
}

/// Has the API server refuse what `allowed` is false of, until the binding `name` is deleted.
fn forbid(rig: &Rig, name: &str, (operation, resource): (&str, &str), allowed: &str, probe: &str) {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allowed}]});
    let admission = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let both = [
        admission("ValidatingAdmissionPolicy", policy),
        admission("ValidatingAdmissionPolicyBinding", binding),
    ];
    rig.sandbox.apply(both).unwrap();
    eventually(name, || rig.sandbox.kubectl(probe.split(' ').chain(["--dry-run=server"])).is_err());
}

#[test]
fn it_fences_within_its_limits_and_survives_a_kill_at_each_step() {
    let homes = ["cut-1", "held-1", "back-1", "stuck-1", "other-1", OWN_NODE];
    let Some(rig) = start(&homes, 7) else { return };
    let rig = &rig;
    settle(&rig.sandbox, databases(&homes, &tolerating(0)));
    let switch = rig.sandbox.power_switch("{node}");
    let gated = json!({"command": ["/bin/sh", "-c", GATED, switch, program("fence_dummy")], "timeout": "15s"});
    let failing = json!({"command": ["/bin/false"], "attempts": 1});
    let nodes = json!([
        {"names": ["stuck-1"], "methods": [failing]},
        {"names": ["cut-*", "held-1", "back-1", OWN_NODE], "methods": [gated]},
    ]);
    let flag = config(
        rig,
        "automatic",
        json!({"after": "4s", "max-down": "50%", "max-fenced": 2, "nodes": nodes}),
    );
    let lead = |mode: &str| rig.controller(&format!("--mode {mode} {flag} --listen 127.0.0.1:0"));
    let (mut leader, dry_run) = (lead("alongside"), lead("alongside --dry-run"));
    leader.wait_for_log("leads=true");
    let forecast = rig.nodeloss("forecast --node other-1 -o json").json();
    assert_eq!(forecast.named("settings", "fence-after")["value"], "4s");
    // On a busy machine the note may also name a node whose Lease is late.
    forecast.mentions("notes", "fence configuration leaves out");
    forecast.mentions("notes", "other-1");
    assert!(rig.nodeloss("hold held-1 --for 1h").text().contains("from fencing only"));

    let gate = |name: &str| rig.sandbox.power_switch("cut-1").with_added_extension(name);
    ["off.on", "status.off"].iter().for_each(|action| fs::write(gate(action), "").unwrap());
    let untainted = "object.metadata.name != 'cut-1' || !has(object.spec.taints) || object.spec.taints.all(t, !t.key.endsWith('service'))";
    forbid(rig, "taint", ("UPDATE", "nodes"), untainted, &format!("taint node cut-1 {TAINT}"));
    let unforced = "oldObject.metadata.name != 'cut-0' || !has(request.options.gracePeriodSeconds) || request.options.gracePeriodSeconds > 0";
    forbid(
        rig,
        "delete",
        ("DELETE", "pods"),
        unforced,
        "delete pod -n prod cut-0 --force --grace-period=0",
    );

    homes.iter().for_each(|node| rig.sandbox.silence(node).unwrap());
    eventually("the node to be marked Unknown", || {
        nodeloss_sandbox::has_condition(&rig.node("back-1"), "Ready", "Unknown")
    });
    rig.sandbox.recover("back-1").unwrap();
    for text in ["under a hold", "itself runs there", "no method confirmed"] {
        leader.wait_for_log(text);
    }
    dry_run.wait_for_log("would fence");
    assert!(!dry_run.log().contains("powering"));
    drop(dry_run);

    for (action, before) in [("off.on", "on"), ("status.off", "off")] {
        eventually(action, || gate(&format!("{action}.reached")).exists());
        drop(leader);
        assert_eq!((&*power(rig, "cut-1"), is_tainted(rig, "cut-1")), (before, false));
        assert_eq!(stage(rig, "cut-1"), "powering-off");
        leader = lead("alongside");
        leader.wait_for_log("leads=true");
        fs::remove_file(gate(action)).unwrap();
    }
    for (refused, has_taint) in [("taint", false), ("delete", true)] {
        leader.wait_for_log(&format!("ValidatingAdmissionPolicy '{refused}'"));
        assert!(leader.log().contains("confirmed off"), "each leader asks for itself");
        drop(leader);
        assert_eq!(
            (stage(rig, "cut-1"), is_tainted(rig, "cut-1")),
            (json!("releasing"), has_taint)
        );
        if !has_taint {
            // Someone powers it on, and it is cut off again: the last confirmation is now false.
            fs::write(rig.sandbox.power_switch("cut-1"), "on").unwrap();
            eventually("a boot", || {
                nodeloss_sandbox::has_condition(&rig.node("cut-1"), "Ready", "True")
            });
            rig.sandbox.silence("cut-1").unwrap();
        }
        rig.kubectl(&format!("delete validatingadmissionpolicybinding {refused}"));
        leader = lead("alongside");
    }
    eventually("the end", || stage(rig, "cut-1") == "fenced");
    rig.wait_for_pod("cut-0", is_on_spare);
    assert_eq!(power(rig, "cut-1"), "off");

    rig.nodeloss("release held-1").text();
    eventually("the limit", || {
        rig.kubectl("get events").contains("held-1 is not fenced: max-fenced is reached")
    });
    ["held-1", "stuck-1", "other-1", OWN_NODE].iter().for_each(|node| assert_untouched(rig, node));
    assert_eq!((&*power(rig, "back-1"), stage(rig, "back-1")), ("on", Value::Null));
    for text in ["nodeloss_fence_leader 1", "nodeloss_fences_total 1", "nodeloss_fences_blocked 3"]
    {
        eventually(text, || leader.get("/metrics").contains(text));
    }

    rig.nodeloss(&format!("unfence cut-1 {flag}")).text();
    eventually("cut-1 to be forgotten", || stage(rig, "cut-1").is_null());
    rig.wait_for_pod("held-0", is_on_spare);
    assert_eq!(rig.sandbox.overlaps(), [""; 0]);
    leader.stop();
}
