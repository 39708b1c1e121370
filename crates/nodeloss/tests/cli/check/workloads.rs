//! A hit and a near miss for each rule about placement, state and traffic.

use super::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn on_hosts(hosts: &[&str]) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": HOST, "operator": "In", "values": hosts}]}]})
}

fn job(app: &str, spec: Value) -> Value {
    object("batch/v1", "Job", app, json!({"template": {"spec": cpu("1")}}).with(spec))
}

fn on_disruption(action: &str) -> Value {
    json!({"podFailurePolicy": {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}})
}

fn claim(name: &str, mode: &str) -> Value {
    object("v1", "PersistentVolumeClaim", name, json!({"accessModes": [mode]}))
}

#[test]
fn pinned_to_node() {
    let among = |hosts| json!({"affinity": {"nodeAffinity": {REQUIRED: on_hosts(hosts)}}});
    let mut objects = vec![
        deployment("named", 1, json!({"nodeName": "a-1"})),
        deployment("selects", 1, json!({"nodeSelector": {HOST: "a-1"}})),
        deployment("affine", 1, among(&["a-1"])),
        deployment("local", 1, claiming("local")),
        deployment("lone-zone", 1, json!({"nodeSelector": {ZONE: "b"}})),
        deployment("two", 1, among(&["a-1", "a-2"])),
        deployment("zonal", 1, claiming("zonal")),
        owner("DaemonSet", "agent", 1, json!({"nodeSelector": {HOST: "a-1"}})),
    ];
    objects.extend(volume(
        "local",
        "ReadWriteOnce",
        json!({"nodeAffinity": {"required": on_hosts(&["a-1"])}}),
    ));
    objects.extend(volume(
        "zonal",
        "ReadWriteOnce",
        json!({"nodeAffinity": {"required": in_zone("a")}}),
    ));
    let mut hits = vec!["warning named", "warning selects", "warning affine", "warning local"];
    found(&objects, "").only("pinned-to-node", &hits).says(
        "pinned-to-node",
        "named",
        "Terminating pods pile up",
    );
    hits.push("warning lone-zone");
    found(&[objects, zone("a", 2), zone("b", 1)].concat(), "").only("pinned-to-node", &hits);
}

#[test]
fn single_replica() {
    let unset = |app| deployment(app, 1, json!({})).with(json!({"spec": {"replicas": null}}));
    let scaler = |app, least| {
        let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": app}, "minReplicas": least, "maxReplicas": 5});
        object("autoscaling/v2", "HorizontalPodAutoscaler", app, spec)
    };
    let objects = [
        deployment("one", 1, json!({})),
        unset("unset"),
        unset("from-one"),
        scaler("from-one", 1),
        unset("scaled"),
        scaler("scaled", 3),
        deployment("two", 2, json!({})),
        deployment("off", 0, json!({})),
        job("job", json!({})),
    ];
    found(&objects, "").only("single-replica", &["note one", "note unset", "note from-one"]).says(
        "single-replica",
        "one",
        "back after 350-365s",
    );
}

#[test]
fn bare_pod() {
    let pod = |name| object("v1", "Pod", name, cpu("1"));
    let objects = [
        pod("bare"),
        pod("done").with(json!({"status": {"phase": "Succeeded"}})),
        annotated(pod("test"), "helm.sh/hook", "test"),
        annotated(pod("static"), "kubernetes.io/config.mirror", "1"),
        pods("Cluster", "operated", &["a-1"], json!({})).remove(0),
    ];
    found(&objects, "").only("bare-pod", &["warning bare"]).says("bare-pod", "bare", "340-355s");
}

#[test]
fn replicas_share_node() {
    let term = |app| json!({"weight": 1, "podAffinityTerm": {"labelSelector": selecting(app), "topologyKey": HOST}});
    let prefers = |app| json!({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term(app)]}}});
    let port =
        json!({"containers": [{"name": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}]});
    let mut objects = vec![
        deployment("nothing", 3, json!({})),
        deployment("typo", 3, spread("other", HOST, json!({}))),
        deployment("avoids-others", 3, prefers("other")),
        deployment("required", 3, affinity("podAntiAffinity", "required", HOST)),
        deployment("preferred", 3, prefers("preferred")),
        deployment("soft", 3, spread("soft", ZONE, json!({"whenUnsatisfiable": "ScheduleAnyway"}))),
        deployment("port", 3, port),
        deployment("one", 1, json!({})),
    ];
    objects.extend(replicas("together", &["a-1", "a-1"], prefers("together")));
    objects.extend(replicas("apart", &["a-1", "a-2"], prefers("apart")));
    objects.extend(replicas("by-luck", &["a-1", "a-2"], json!({})));
    let hits = [
        "warning nothing",
        "warning typo",
        "warning avoids-others",
        "warning together",
        "note by-luck",
    ];
    found(&objects, "").only("replicas-share-node", &hits).says(
        "replicas-share-node",
        "together",
        "node a-1",
    );
}

#[test]
fn replicas_share_zone() {
    const RULE: &str = "replicas-share-zone";
    let zonal = json!({"nodeAffinity": {"required": in_zone("a")}});
    let workloads = [
        replicas("together", &["a-1", "a-2"], json!({})),
        replicas("one-node", &["a-1", "a-1"], json!({})),
        replicas("alone", &["a-1"], claiming("zonal")),
        replicas("zonal", &["a-1", "a-2"], claiming("zonal")),
        replicas("regional", &["a-1", "a-2"], claiming("regional")),
        vec![deployment("chose", 2, json!({"nodeSelector": {ZONE: "a"}}))],
        volume("zonal", "ReadWriteMany", zonal),
        volume("regional", "ReadWriteMany", json!({})),
        zone("a", 2),
    ]
    .concat();
    found(&workloads, "").only(RULE, &[]);
    found(&[workloads, zone("b", 1), replicas("apart", &["a-1", "b-1"], json!({}))].concat(), "")
        .only(RULE, &["note together", "warning zonal", "note regional", "note chose"]);
}

#[test]
fn spread_blocks_replacement() {
    const RULE: &str = "spread-blocks-replacement";
    let spreading =
        |app, replicas, key, options| deployment(app, replicas, spread(app, key, options));
    let apart = |app, replicas| deployment(app, replicas, affinity("podAntiAffinity", app, HOST));
    let objects = vec![
        spreading("zones", 4, ZONE, json!({})),
        spreading("vast", 5000, ZONE, json!({"maxSkew": 20})),
        spreading("floor", 4, ZONE, json!({"nodeTaintsPolicy": "Honor", "minDomains": 3})),
        spreading("honours", 4, ZONE, json!({"nodeTaintsPolicy": "Honor"})),
        spreading("soft", 4, ZONE, json!({"whenUnsatisfiable": "ScheduleAnyway"})),
        spreading("few", 2, ZONE, json!({})),
        spreading("slack", 4, ZONE, json!({"maxSkew": 2})),
        spreading("hosts", 3, HOST, json!({})),
        apart("full", 3),
        apart("spare", 2),
    ];
    let mut hits = vec!["warning zones", "warning vast", "warning floor"];
    found(&objects, "").only(RULE, &hits).says(
        RULE,
        "zones",
        "3 zones (assumed), losing one leaves at least 1 replacement",
    );

    let three = [objects, zone("a", 1), zone("b", 1), zone("c", 1)].concat();
    let with_fourth = |spec| found(&[three.clone(), vec![node("a-2").with(spec)]].concat(), "");
    with_fourth(json!({})).only(RULE, &hits);
    hits.extend(["warning hosts", "warning full"]);
    found(&three, "").only(RULE, &hits);
    with_fourth(json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}))
        .only(RULE, &hits);
}

#[test]
fn needs_fencing() {
    let objects = [
        owner("StatefulSet", "set", 3, json!({})),
        deployment("once", 1, claiming("once")),
        claim("once", "ReadWriteOnce"),
        job("waits", json!({"podReplacementPolicy": "Failed"})),
        job("policy", on_disruption("Ignore")),
        deployment("many", 1, claiming("many")),
        claim("many", "ReadWriteMany"),
        deployment("unseen", 1, claiming("unseen")),
        job("plain", json!({})),
    ];
    found(&objects, "")
        .only("needs-fencing", &["note set", "note once", "note waits", "note policy"]);

    // Once it is bound, the volume decides.
    let bound =
        [vec![deployment("disk", 1, claiming("disk"))], volume("disk", "ReadWriteOnce", json!({}))]
            .concat();
    found(&bound, "").only("needs-fencing", &["note disk"]);
    let driver = object(
        "storage.k8s.io/v1",
        "CSIDriver",
        "disk.example.com",
        json!({"attachRequired": false}),
    );
    found(&[bound, vec![driver]].concat(), "").only("needs-fencing", &[]);
}

#[test]
fn split_brain_risk() {
    let grace = |seconds| json!({"terminationGracePeriodSeconds": seconds});
    let mounting = |claim, read_only| {
        claiming(claim).with(json!({"containers": [{"name": "app", "volumeMounts": [{"name": "data", "readOnly": read_only}]}]}))
    };
    let objects = [
        owner("StatefulSet", "hasty", 1, grace(0)),
        owner("StatefulSet", "brief", 1, grace(1)),
        deployment("stateless", 1, grace(0)),
        deployment("writer", 1, mounting("many", false)),
        deployment("reader", 1, mounting("many", true)),
        deployment("several", 2, mounting("many", false)),
        deployment("alone", 1, mounting("once", false)),
        claim("many", "ReadWriteMany"),
        claim("once", "ReadWriteOnce"),
    ];
    found(&objects, "").only("split-brain-risk", &["error hasty", "note writer"]);
}

#[test]
fn job_loses_retries() {
    let none = || json!({"backoffLimit": 0});
    let objects = [
        job("none", none()),
        job("spent", json!({"backoffLimit": 2})).with(json!({"status": {"failed": 2}})),
        job("indexed", json!({"backoffLimitPerIndex": 0})),
        object("batch/v1", "CronJob", "nightly", json!({"jobTemplate": job("", none())})),
        job("deliberate", on_disruption("FailJob")),
        job("one-left", json!({"backoffLimit": 1})),
        job("spared", none().with(on_disruption("Ignore"))),
        job("ended", none())
            .with(json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}})),
    ];
    let hits =
        ["warning none", "warning spent", "warning indexed", "warning nightly", "note deliberate"];
    found(&objects, "").only("job-loses-retries", &hits);
}

#[test]
fn no_readiness_probe() {
    let objects = [
        deployment("blind", 1, json!({})),
        service("blind", json!({})),
        deployment("probed", 1, probed()),
        service("probed", json!({})),
        deployment("peers", 1, json!({})),
        service("peers", json!({"publishNotReadyAddresses": true})),
        deployment("worker", 1, json!({})),
        service("worker", json!({})).with(json!({"metadata": {"namespace": "dev"}})),
    ];
    found(&objects, "").only("no-readiness-probe", &["note blind"]);
}

#[test]
fn no_budget() {
    let objects = [
        deployment("bare", 2, json!({})),
        deployment("covered", 2, json!({})),
        budget("covered", "covered", json!({"maxUnavailable": 1})),
        deployment("one", 1, json!({})),
    ];
    found(&objects, "").only("no-budget", &["note bare"]);
    found(&[stored(objects[0].clone())], "").only("no-budget", &[]);
}

#[test]
fn budget_blocks_drain() {
    let cases = [
        ("all", 3, json!({"minAvailable": 3})),
        ("rounds-up", 3, json!({"minAvailable": "67%"})),
        ("none", 3, json!({"maxUnavailable": 0})),
        ("only-one", 1, json!({"minAvailable": 1})),
        ("rounds-down", 3, json!({"minAvailable": "66%"})),
        ("a-little", 3, json!({"maxUnavailable": "1%"})),
        ("off", 0, json!({"minAvailable": 1})),
        ("twice", 3, json!({"maxUnavailable": 1})),
        ("shared", 1, json!({"minAvailable": 1})),
    ];
    let pair =
        |(app, replicas, spec)| [deployment(app, replicas, json!({})), budget(app, app, spec)];
    let mut objects = cases.map(pair).concat();
    objects.extend([
        deployment("patched", 1, json!({})),
        object("apps/v1", "Deployment", "patched", json!({"replicas": 3})),
        budget("patched", "patched", json!({"minAvailable": 2})),
        budget("again", "twice", json!({"minAvailable": 1})),
        deployment("shared", 1, json!({})).with(json!({"metadata": {"name": "shared-canary"}})),
        budget("elsewhere", "elsewhere", json!({"minAvailable": 2})),
    ]);
    let hits = [
        "warning all",
        "warning rounds-up",
        "warning none",
        "warning only-one",
        "warning twice",
        "note patched",
    ];
    found(&objects, "").only("budget-blocks-drain", &hits).says(
        "budget-blocks-drain",
        "twice",
        "again and twice",
    );
}

#[test]
fn webhook_deadlock() {
    let serving = |app: &str, options: Value| {
        [deployment(app, 2, json!({})), service(app, json!({})), pod_webhook(app, options)]
    };
    let except = |key, value| json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": [value]}]});
    let objects = [
        serving("closed", json!({})),
        serving("open", json!({"failurePolicy": "Ignore"})),
        serving(
            "by-name",
            json!({"namespaceSelector": except("kubernetes.io/metadata.name", "prod")}),
        ),
        serving("by-pod", json!({"objectSelector": except("app", "by-pod")})),
        serving("by-label", json!({"namespaceSelector": except("hooks", "off")})),
        serving("conditional", json!({"matchConditions": [{"name": "a", "expression": "false"}]})),
    ]
    .concat();
    found(&objects, "").only("webhook-deadlock", &["error closed"]);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "prod"}});
    found(&[objects, vec![namespace]].concat(), "")
        .only("webhook-deadlock", &["error closed", "error by-label"]);
}
