//! Forecasts on a cluster where nodeloss's controller runs: its holds, and its fencing.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{CERTAIN, answer};
use crate::sweep::sweep;

const NOW: &str = "2026-01-05T10:00:00Z";

fn lease(namespace: &str, name: &str, renewed: &str, annotations: Value) -> Value {
    let spec = json!({"holderIdentity": "a-4_1", "leaseDurationSeconds": 40, "renewTime": renewed});
    object("coordination.k8s.io/v1", "Lease", name, spec)
        .with(json!({"metadata": {"namespace": namespace, "annotations": annotations}}))
}

fn leader(name: &str, renewed: &str, declaration: Value) -> Value {
    let declaration = declaration.with(json!({"version": 1})).to_string();
    lease("kube-system", name, renewed, json!({"nodeloss.io/controller": declaration}))
}

fn replacing() -> Value {
    leader(
        "nodeloss-controller",
        NOW,
        json!({"mode": "replace", "settings": {"rules": "nodeloss"}}),
    )
}

/// On a-1, for half an hour.
fn hold(annotation: &str, uid: &str) -> Value {
    let holds = json!({"a-1": {"uid": uid, "until": "2026-01-05T10:30:00Z"}});
    let holds = json!({"version": 1, "request": "1", "holds": holds}).to_string();
    lease("kube-system", "nodeloss-holds", NOW, json!({format!("nodeloss.io/{annotation}"): holds}))
}

fn cluster(leases: &[Value]) -> Vec<Value> {
    let with_uid = |name: String| node(&name).with(json!({"metadata": {"uid": name}}));
    [
        names("a", 8).into_iter().map(with_uid).collect(),
        vec![lease("kube-node-lease", "a-2", NOW, json!({}))],
        replicas("web", &["a-1"], json!({})),
        pods("StatefulSet", "db", &["a-1"], json!({})),
        leases.to_vec(),
    ]
    .concat()
}

#[test]
fn a_hold_puts_off_deletions_and_counts_against_objectives() {
    let held = cluster(&[replacing(), hold("holds-acknowledged", "a-1")]);
    let forecast = answer(&held, "--node a-1");
    assert_eq!(forecast.windows("pod-evicted", "prod/web-0"), [(1800, 1800, CERTAIN)]);
    forecast.expect("web", "down", "the hold on its node stops deletions for another 30m");
    assert!(sweep(&held, "--max-recovery 10m").stdout.contains("missed: prod/db and prod/web"));
}

#[test]
fn a_hold_that_stops_no_deletion_changes_no_countdown() {
    let unheld = [
        vec![replacing(), hold("holds-acknowledged", "an-earlier-node")],
        vec![replacing(), hold("holds-acknowledged-for-fencing", "a-1")],
        vec![replacing(), hold("holds", "a-1")],
        vec![hold("holds-acknowledged", "a-1")],
    ];
    for leases in unheld {
        let evicted = answer(&cluster(&leases), "--node a-1").windows("pod-evicted", "prod/web-0");
        assert!(matches!(evicted[..], [(340.., ..=355, CERTAIN)]), "{evicted:?}");
    }
}

#[test]
fn a_fencer_that_does_not_state_its_rules_may_fence() {
    let fencer =
        |renewed| leader("nodeloss-fencer", renewed, json!({"mode": "fencing", "settings": {}}));
    let forecast = answer(&cluster(&[fencer(NOW)]), "--node a-1");
    assert_eq!(forecast.expect("db", "may-not-recover", "fences")["backAfter"], json!([50, null]));
    assert_eq!(forecast.0.get("before"), None);

    let stopped = cluster(&[fencer("2026-01-05T09:00:00Z")]);
    answer(&stopped, "--node a-1").expect("db", "never-recovers", "then fence it");
}

/// Frozen: each later release must read these rules.
fn fencer_of(nodes: Value) -> Value {
    let rules = json!({"after": "2m", "maxDownPercent": 40, "maxFenced": 2, "nodes": nodes});
    leader("nodeloss-fencer", NOW, json!({"mode": "fencing", "settings": {}, "fencing": rules}))
}

#[test]
fn a_running_fencer_is_played_with_its_own_delay_nodes_and_limits() {
    let fenced = cluster(&[fencer_of(json!([{"names": ["a-*"], "selector": null}]))]);
    let forecast = answer(&fenced, "--node a-1");
    assert_eq!(forecast.expect("db", "down", "fenced")["backAfter"], json!([170, 196]));
    assert_eq!(forecast.named("settings", "fence-after")["source"], "observed");
    answer(&fenced, "--node a-1,a-3").expect("db", "down", "fenced");
    // It runs on a-4.
    answer(&fenced, "--node a-1,a-4").expect("db", "may-not-recover", "fences");

    let proposed = answer(&fenced, "--node a-1 --fence-after 30s");
    assert_eq!(proposed.named("before", "prod/db")["backAfter"], json!([170, 196]));

    let others = cluster(&[fencer_of(
        json!([{"names": [], "selector": "node-restriction.kubernetes.io/bmc"}]),
    )]);
    let forecast = answer(&others, "--node a-1");
    forecast.expect("db", "never-recovers", "then fence it");
    forecast.mentions("notes", "leaves out a-1");
}

#[test]
fn a_hold_on_fencing_puts_the_fence_off() {
    let held = cluster(&[
        fencer_of(json!([{"names": ["a-1"]}])),
        hold("holds-acknowledged-for-fencing", "a-1"),
    ]);
    assert_eq!(answer(&held, "--node a-1").expect("db", "down", "")["backAfter"][0], 1810);
}

#[test]
fn in_a_mass_failure_a_workloads_last_pods_stay_in_its_service() {
    let more = [
        replicas("wide", &["a-1", "a-8"], json!({})),
        vec![service("web", json!({})), service("wide", json!({}))],
    ];
    let forecast = answer(
        &[cluster(&[]), more.concat()].concat(),
        &format!("--rules nodeloss --node {}", names("a", 7).join(",")),
    );
    assert_eq!(forecast.windows("endpoint-removed", "prod/web-0"), []);
    assert_eq!(forecast.named("services", "prod/web")["emptyFor"], json!([0, 0]));
    assert!(matches!(forecast.windows("endpoint-removed", "prod/wide-0")[..], [(40, _, CERTAIN)]));
}
