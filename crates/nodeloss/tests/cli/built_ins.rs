//! What a hold promises while Kubernetes' own controllers may be running too.

use nodeloss_sandbox::Programs;
use serde_json::{Value, json};

use crate::build::*;
use crate::rig::*;

const FENCING_ONLY: &str = "from fencing only";

/// The mirror pod of a controller manager with this flag.
fn manager(name: &str, flag: &str) -> Value {
    let container = json!({"name": "kube-controller-manager", "image": "manager", "args": [flag]});
    object("v1", "Pod", name, json!({"nodeName": "a-3", "containers": [container]}))
        .with(json!({"metadata": {"namespace": "kube-system"}}))
}

fn stops_deletions(rig: &Rig) -> bool {
    let lease: Value =
        rig.kubectl("get lease -n kube-system nodeloss-holds -o json").parse().unwrap();
    lease["metadata"]["annotations"]["nodeloss.io/holds-acknowledged"].is_string()
}

fn run_as_k3s_server(rig: &Rig, arguments: Value) {
    let annotation = format!("k3s.io/node-args={arguments}");
    rig.sandbox.kubectl(["annotate", "--overwrite", "node", "a-3", &annotation]).unwrap();
}

#[test]
fn a_hold_promises_to_stop_deletions_only_while_built_in_eviction_is_shown_to_be_off() {
    let only_eviction = "--controllers=*,-node-lifecycle-controller";
    let Some(mut rig) = Rig::start("replace", &[only_eviction]) else { return };
    let controller = rig.controller("--mode replace --listen 127.0.0.1:0");
    rig.sandbox.add_nodes(zone("a", 3)).unwrap();
    rig.run_pods(&[("web", "a-1", 0)]);
    let hold = |rig: &Rig| rig.nodeloss("hold a-1 --for 1h").text();
    assert!(hold(&rig).contains(FENCING_ONLY) && !stops_deletions(&rig));

    // Flags are followed as they change, and a hold that stands is promised more or less with them.
    rig.sandbox.apply([manager("first", BUILT_INS_OFF)]).unwrap();
    eventually("the promise", || stops_deletions(&rig));
    assert!(!hold(&rig).contains(FENCING_ONLY));
    rig.sandbox.apply([manager("second", only_eviction)]).unwrap();
    eventually("its withdrawal", || !stops_deletions(&rig));
    controller.wait_for_log("the flags of kube-system/second leave them on");
    rig.kubectl("delete pod -n kube-system second --force");
    eventually("the promise again", || stops_deletions(&rig));

    // The flags are wrong, as an eviction shows. Nothing else would taint nodes, so it stays on duty.
    rig.sandbox.sicken("a-1").unwrap();
    controller.wait_for_log("one of them wrote to prod/web");
    assert!(hold(&rig).contains(FENCING_ONLY) && !stops_deletions(&rig));
    let metrics = controller.get("/metrics");
    assert!(
        metrics.contains("nodeloss_built_in_controllers 1")
            && metrics.contains("nodeloss_leader 1")
    );

    rig.kubectl("delete pod -n kube-system first --force");
    run_as_k3s_server(&rig, json!(["server"]));
    controller.wait_for_log("the flags of a-3 leave them on");
    rig.nodeloss("controller --mode replace").refuses("a-3/k3s-controller-manager still runs");
    run_as_k3s_server(&rig, json!(["server", "--kube-controller-manager-arg", BUILT_INS_OFF]));
    eventually("the promise on k3s", || stops_deletions(&rig));

    // k3s's controllers write under its name. With nodeloss paused, they are first to write.
    let folder = tempfile::tempdir().unwrap();
    let k3s = folder.path().join("k3s");
    std::os::unix::fs::symlink(Programs::locate("kube-controller-manager").unwrap(), &k3s).unwrap();
    let flags =
        ["--controllers=node-lifecycle-controller", "--leader-elect=false", "--secure-port=0"];
    rig.sandbox.add_controller(&k3s, &flags.map(str::to_owned)).unwrap();
    controller.signal("STOP");
    rig.sandbox.cordon("a-2").unwrap();
    rig.wait_for_taint("a-2", "unschedulable:NoSchedule");
    controller.signal("CONT");
    controller.wait_for_log("one of them wrote to a-");
    eventually("its withdrawal on k3s", || !stops_deletions(&rig));
}
