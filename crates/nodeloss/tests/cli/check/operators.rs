//! Custom resources, the table of owners, and what recoveries depend on.

use super::*;

const OWNERS: &str = "\
owners:
- group: example.com
  kind: Cache
  replaces: on-deletion
  tolerations: [spec.pods.tolerations]
  replicas: spec.size
";

fn made_by(resource: &Value, object: Value) -> Value {
    let reference = json!({
        "apiVersion": resource["apiVersion"], "kind": resource["kind"],
        "name": resource["metadata"]["name"], "controller": true,
    });
    stored(object).with(json!({"metadata": {"ownerReferences": [reference]}}))
}

fn running(image: &str, settings: &str) -> Value {
    json!({"containers": [{"name": "app", "image": image, "args": [settings]}]})
}

#[test]
fn a_kind_in_the_configuration_is_judged_and_fixed_in_its_own_field() {
    let manifest = "apiVersion: example.com/v1\nkind: Cache\nmetadata: {name: c, namespace: prod}\n\
                    spec:\n  size: 1\n  pods:\n    tolerations:\n    - {key: gpu, operator: Exists}\n";
    let unknown = Found::of(check("-f - -o json --max-recovery 2m", manifest.as_bytes()));
    assert_eq!((&unknown.0["workloads"], &unknown.0["unjudged"]), (&json!(0), &json!(1)));
    assert!(unknown.0["notes"].to_string().contains("Cache prod/c"));

    let folder = folder(&[(".nodeloss.yaml", OWNERS.as_bytes()), ("c.yaml", manifest.as_bytes())]);
    let run =
        |flags| check_in(folder.path(), &format!("c.yaml -o json --max-recovery 2m {flags}"), b"");
    let before = Found::of(run("--fix"));
    before.only("slow-recovery", &["error c"]).says("single-replica", "c", "spec.size");
    assert_eq!(before.0["unjudged"], 0);
    Found::of(run("--fix --fix-stateful")).only("slow-recovery", &[]);
    let fixed = std::fs::read_to_string(folder.path().join("c.yaml")).unwrap();
    let fixed: Value = serde_saphyr::from_str(&fixed).unwrap();
    assert_eq!(fixed["spec"]["pods"]["tolerations"][2]["tolerationSeconds"], 55, "{fixed}");
    assert_eq!(fixed["spec"].as_object().unwrap().len(), 2, "{fixed}");
}

#[test]
fn other_commands_read_the_configuration_too() {
    let cache = object("example.com/v1", "Cache", "c", json!({}));
    let pod = made_by(&cache, pods("", "c", &["a-1"], json!({})).remove(0));
    let cluster = list(&[zone("a", 3), vec![pod]].concat());
    let folder =
        folder(&[("own.yaml", OWNERS.as_bytes()), ("bad.yaml", b"owners:\n- kind: Job\n")]);
    let in_folder = |arguments: &str| {
        run(command().current_dir(folder.path()).args(arguments.split_whitespace()), &cluster)
    };
    let verdict = |flags| {
        let forecast = in_folder(&format!("forecast -f - --node a-1 -o json {flags}")).json();
        forecast.0["workloads"][0]["verdict"].clone()
    };
    assert_eq!([verdict(""), verdict("--config own.yaml")], ["unknown", "down"]);
    for name in ["sweep", "explain", "watch", "postmortem", "exporter", "fence a-1"] {
        in_folder(&format!("{name} --config bad.yaml")).refuses("bad.yaml:2: owners[0].kind");
    }
}

#[test]
fn a_running_resource_is_patched_and_its_fault_is_reported_once() {
    let hasty = tolerating(1);
    let resource = stored(object("monitoring.coreos.com/v1", "Prometheus", "main", hasty.clone()));
    let set = made_by(&resource, owner("StatefulSet", "prometheus-main", 1, hasty.clone()));
    let pod = stored(pods("StatefulSet", "prometheus-main", &["a-1"], hasty).remove(0));
    let found = found(&[resource, set, pod], "");
    found.only("hair-trigger", &["warning main"]).only("needs-fencing", &["note main"]);
    assert_eq!(found.0["workloads"], 1);
    let patch = found.0["fixes"][0]["patch"].as_str().unwrap();
    assert!(patch.contains("prometheus.monitoring.coreos.com/main"), "{patch}");
    assert!(patch.contains(r#"{"spec":{"tolerations":["#), "{patch}");
}

#[test]
fn a_row_says_how_a_resource_replaces_its_pods() {
    let kruise = |kind, name| {
        owner(kind, name, 2, json!({})).with(json!({"apiVersion": "apps.kruise.io/v1alpha1"}))
    };
    let machine = |name, strategy| {
        object("kubevirt.io/v1", "VirtualMachine", name, json!({"runStrategy": strategy}))
    };
    let objects = [
        kruise("StatefulSet", "set"),
        kruise("CloneSet", "clones"),
        object("sparkoperator.k8s.io/v1beta2", "SparkApplication", "etl", json!({})),
        machine("always", "Always"),
        machine("manual", "Manual"),
        object("postgresql.cnpg.io/v1", "Cluster", "db", json!({"instances": 1})),
        object(
            "ceph.rook.io/v1",
            "CephCluster",
            "ceph",
            json!({"placement": {"mgr": tolerating(1)}}),
        ),
    ];
    let found = found(&objects, "--max-recovery 10m");
    found
        .only("needs-fencing", &["note set", "note always", "note db"])
        .only(
            "slow-recovery",
            &["error set", "error always", "error manual", "error etl", "error db"],
        )
        .says("slow-recovery", "db", "CloudNativePG's operator waits")
        .only("bare-pod", &["note manual", "note etl"])
        .only("single-replica", &["note db"])
        .only("hair-trigger", &["warning ceph"])
        .only("no-budget", &["note set", "note clones"]);
    assert_eq!(found.0["unjudged"], 1);
}

#[test]
fn a_kafka_is_judged_through_its_node_pools() {
    let unjudged = |spec: Value, cluster: &str| {
        let api = "kafka.strimzi.io/v1beta2";
        let labels = json!({"metadata": {"labels": {"strimzi.io/cluster": cluster}}});
        let pool = object(api, "KafkaNodePool", "dual", json!({"replicas": 3})).with(labels);
        found(&[object(api, "Kafka", "events", spec), pool], "").0["unjudged"].clone()
    };
    assert_eq!(unjudged(json!({"kafka": {}}), "events"), 0);
    assert_eq!(unjudged(json!({"kafka": {}}), "other"), 1);
    assert_eq!(unjudged(json!({"kafka": {}, "zookeeper": {"replicas": 3}}), "events"), 1);
    assert_eq!(unjudged(json!({"kafka": {"template": {"pod": tolerating(60)}}}), "events"), 1);
}

#[test]
fn quorum_at_risk() {
    const RULE: &str = "quorum-at-risk";
    let etcd = || running("etcd:3", "--initial-cluster=a");
    let voters = |app, nodes: &[&str]| pods("StatefulSet", app, nodes, etcd());
    let workloads = [
        voters("sound", &["a-1", "b-1", "c-1"]),
        voters("one-node", &["a-1", "a-1", "b-1"]),
        voters("one-zone", &["a-1", "a-2", "b-1"]),
        pods("StatefulSet", "no-voter", &["a-1", "a-1", "b-1"], json!({})),
        vec![
            owner("StatefulSet", "pair", 2, etcd()),
            owner("StatefulSet", "three", 3, etcd()),
            annotated(deployment("all", 3, json!({})), "nodeloss.io/min-serving", "100%"),
            annotated(deployment("typo", 3, json!({})), "nodeloss.io/min-serving", "most"),
        ],
        zone("a", 2),
        zone("b", 1),
    ]
    .concat();
    let always = ["warning one-node", "warning pair", "warning all", "warning typo"];
    found(&workloads, "").only(RULE, &[&always[..], &["note one-zone"]].concat());
    found(&[workloads, zone("c", 1)].concat(), "")
        .only(RULE, &[&always[..], &["warning one-zone"]].concat())
        .says(RULE, "one-node", "needs 2 of 3 pods, and has 2 in one node, a-1")
        .says(RULE, "one-zone", "runs etcd with --initial-cluster");
}

#[test]
fn single_replica_dependency() {
    const RULE: &str = "single-replica-dependency";
    let webhook = |app: &str| vec![pod_webhook(app, json!({})), service(app, json!({}))];
    let operator = replicas("operator", &["a-1"], running("cloudnative-pg:1", ""));
    found(&operator, "").only(RULE, &[]);
    let database = object("postgresql.cnpg.io/v1", "Cluster", "db", json!({}));
    let objects = [
        operator,
        vec![made_by(&database, pods("", "db", &["a-2"], json!({})).remove(0))],
        replicas("alone", &["a-1"], json!({})),
        replicas("pair", &["a-1", "a-2"], json!({})),
        vec![deployment("planned", 1, json!({}))],
        ["alone", "pair", "planned"].map(webhook).concat(),
    ];
    found(&objects.concat(), "")
        .only(RULE, &["note operator", "warning alone", "warning planned"])
        .says(RULE, "operator", "prod/db");
}

#[test]
fn the_checklist_counts_on_preemption() {
    let filler = replicas("filler", &["a-2"], cpu("3").with(json!({"priority": -5})));
    let objects = [zone("a", 2), filler, replicas("web", &["a-1"], cpu("3"))].concat();
    let report = found(&objects, "--checklist web");
    let line = &report.0["checklist"]["lines"][3];
    assert!(
        line["status"] == "pass" && line["answer"].to_string().contains("preemption"),
        "{line}"
    );
}

#[test]
fn a_statefulset_that_longhorn_frees_needs_no_fencing() {
    let with = |policy: &str| {
        let setting =
            object("longhorn.io/v1beta2", "Setting", "node-down-pod-deletion-policy", json!({}));
        let objects = [
            vec![setting.with(json!({"value": policy}))],
            volume("data", "ReadWriteOnce", json!({"csi": {"driver": "driver.longhorn.io"}})),
            pods("StatefulSet", "db", &["a-1"], claiming("data")),
            zone("a", 3),
        ];
        found(&objects.concat(), "--max-recovery 15m")
    };
    with("do-nothing").only("needs-fencing", &["note db"]).only("slow-recovery", &["error db"]);
    with("delete-statefulset-pod").only("needs-fencing", &[]).only("slow-recovery", &[]);
}

#[test]
fn an_autoscaler_helps_only_below_its_limit() {
    let with_limit = |cpus: u32, app: Vec<Value>| {
        let pooled = json!({"metadata": {"labels": {"karpenter.sh/nodepool": "p"}}, "status": {"capacity": {"cpu": "4"}}});
        let nodes = zone("a", 2).into_iter().map(|node| node.with(pooled.clone())).collect();
        let spec = json!({"limits": {"cpu": cpus}, "template": {"spec": {"requirements": []}}});
        [nodes, vec![object("karpenter.sh/v1", "NodePool", "p", spec)], app].concat()
    };
    let apart = || affinity("podAntiAffinity", "web", HOST);
    let web = || replicas("web", &["a-1", "a-2"], apart());
    const RULE: &str = "spread-blocks-replacement";
    found(&with_limit(100, web()), "").only(RULE, &["note web"]).says(
        RULE,
        "web",
        "until the auto",
    );
    found(&with_limit(8, web()), "").only(RULE, &["warning web"]).says(RULE, "web", "limit");

    let three = || vec![deployment("web", 3, apart())];
    for (cpus, app, status, words) in [
        (100, web(), "pass", "new node"),
        (8, web(), "fail", "limit"),
        (100, three(), "note", "the autoscaler adds a node"),
        (8, three(), "fail", "even before a loss"),
    ] {
        let report = found(&with_limit(cpus, app), "--checklist web");
        let line = &report.0["checklist"]["lines"][3];
        assert!(line["status"] == status && line["answer"].to_string().contains(words), "{line}");
    }
}
