//! Operators, quorums and capacity, beyond what `tests/cases` has.

use serde_json::{Value, json};

use crate::build::*;
use crate::run::{answer, command, list, run};

fn owned_by(api_version: &str, kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

fn pod(name: &str, node: &str, more: Value) -> Value {
    pods("", name, &[node], json!({}))
        .remove(0)
        .with(json!({"metadata": {"name": name}}))
        .with(more)
}

fn running(image: &str, container: Value) -> Value {
    json!({"containers": [cpu("100m")["containers"][0].clone().with(json!({"image": image})).with(container)]})
}

/// Two groups, each of a leader and a worker. Only the first group's worker is on a-1.
fn leader_worker_set(restart_policy: &str) -> Vec<Value> {
    let (api, mut all) = ("leaderworkerset.x-k8s.io/v1", zone("a", 5));
    let spec = json!({"leaderWorkerTemplate": {"restartPolicy": restart_policy}});
    let parallel = json!({"podManagementPolicy": "Parallel"});
    all.push(object(api, "LeaderWorkerSet", "llm", spec));
    all.push(object("apps/v1", "StatefulSet", "llm", parallel.clone()).with(owned_by(
        api,
        "LeaderWorkerSet",
        "llm",
    )));
    for (index, nodes) in [["a-2", "a-1"], ["a-3", "a-4"]].iter().enumerate() {
        let leader = format!("llm-{index}");
        let group = labelled(json!({"leaderworkerset.sigs.k8s.io/group-index": index.to_string()}));
        let member = |name: &str, node, set| {
            pod(name, node, owned_by("apps/v1", "StatefulSet", set)).with(group.clone())
        };
        all.extend([
            member(&leader, nodes[0], "llm"),
            object("apps/v1", "StatefulSet", &leader, parallel.clone())
                .with(owned_by("v1", "Pod", &leader)),
            member(&format!("{leader}-1"), nodes[1], &leader),
        ]);
    }
    all
}

#[test]
fn a_lost_worker_takes_its_own_group_down_until_it_is_gone() {
    let cluster = leader_worker_set("RecreateGroupOnPodRestart");
    let silent = answer(&cluster, "--node a-1");
    assert_eq!(silent.expect("llm", "never-recovers", "")["serving"]["after"], json!([2, 2]));
    assert_eq!(silent.windows("pod-evicted", "prod/llm-0").len(), 1);
    assert_eq!(silent.windows("pod-evicted", "prod/llm-1"), []);
    let fenced = answer(&cluster, "--node a-1 --fence-after 30s");
    let serving = &fenced.expect("llm", "degraded", "fenced")["serving"];
    assert_eq!([&serving["lowest"], &serving["after"]], [&json!([2, 2]), &json!([4, 4])]);
    let alone = answer(&leader_worker_set("None"), "--node a-1");
    assert_eq!(alone.expect("llm", "never-recovers", "")["serving"]["after"], json!([3, 3]));
}

#[test]
fn a_spark_application_comes_back_only_as_its_restart_policy_says() {
    let api = "sparkoperator.k8s.io/v1beta2";
    let cluster = |policy: Value| {
        let mut all = zone("a", 4);
        all.extend([
            object(api, "SparkApplication", "etl", json!({"restartPolicy": policy})),
            pod("etl-driver", "a-1", owned_by(api, "SparkApplication", "etl")),
            pod("etl-exec-1", "a-2", owned_by("v1", "Pod", "etl-driver"))
                .with(labelled(json!({"spark-role": "executor"}))),
        ]);
        all
    };
    let lose =
        |policy, node| answer(&cluster(policy), &format!("--node {node} --failure terminated"));
    let ended = lose(json!({"type": "OnFailure"}), "a-1");
    assert_eq!(
        ended.expect("etl", "never-recovers", "not set to start")["serving"]["after"],
        json!([0, 0])
    );
    lose(json!({"type": "OnFailure", "onFailureRetries": 2}), "a-1").expect("etl", "down", "");
    lose(json!({"type": "Never"}), "a-2").expect("etl", "degraded", "");
}

#[test]
fn flink_replaces_a_silent_task_manager_before_its_eviction_unless_the_job_manager_is_lost_too() {
    let cluster = |job_manager: &str| {
        let task_manager =
            labelled(json!({"type": "flink-native-kubernetes", "component": "taskmanager"}));
        let mut all = zone("a", 4);
        all.extend(replicas("jobs-5d9", &[job_manager], json!({})));
        all.last_mut().unwrap()["metadata"]["labels"]["pod-template-hash"] = json!("5d9");
        all.push(
            pod("jobs-taskmanager-1-1", "a-1", owned_by("apps/v1", "Deployment", "jobs"))
                .with(task_manager),
        );
        all
    };
    let back = |job_manager, why| {
        let answer = answer(&cluster(job_manager), "--node a-1");
        answer.expect("jobs-taskmanager", "down", why)["backAfter"][0].as_i64().unwrap()
    };
    assert_eq!(
        [back("a-2", "stops hearing"), back("a-1", "(prod/jobs), which waits out its 300s")],
        [50, 360]
    );
}

#[test]
fn ceph_monitors_are_workloads_of_their_own_and_share_one_majority() {
    let mut cluster = zone("a", 8);
    for (name, node) in [("a", "a-1"), ("b", "a-2"), ("c", "a-3")] {
        let (app, labels) = (
            format!("mon-{name}"),
            json!({"app": "rook-ceph-mon", "mon": name, "mon_cluster": "prod"}),
        );
        let set = format!("{app}-5d9");
        cluster.extend([
            owner("Deployment", &app, 1, json!({})).with(owned_by(
                "ceph.rook.io/v1",
                "CephCluster",
                "ceph",
            )),
            owner("ReplicaSet", &set, 1, json!({})).with(owned_by("apps/v1", "Deployment", &app)),
            replicas(&set, &[node], json!({})).remove(0).with(labelled(labels)),
        ]);
    }
    assert_eq!(
        answer(&cluster, "--node a-1").expect("mon-a", "degraded", "")["downFor"],
        json!([0, 0])
    );
    answer(&cluster, "--node a-1,a-2").expect(
        "mon-b",
        "down",
        "needs 2 of 3 pods and is left with 1",
    );
}

#[test]
fn a_client_with_a_servers_image_needs_no_majority() {
    let verdict = |arguments: Value| {
        let spec = running("hashicorp/consul:1.21", json!({"args": arguments}));
        let cluster = [zone("a", 4), replicas("consul", &["a-1", "a-1", "a-2"], spec)].concat();
        answer(&cluster, "--node a-1").named("workloads", "prod/consul")["verdict"].clone()
    };
    assert_eq!(verdict(json!(["agent", "-retry-join=consul-server"])), "degraded");
    assert_eq!(verdict(json!(["agent", "-server", "-bootstrap-expect=3"])), "down");
}

#[test]
fn an_unreadable_min_serving_spoils_only_its_own_workload() {
    let annotated = |pod: Value| {
        pod.with(json!({"metadata": {"annotations": {"nodeloss.io/min-serving": "most"}}}))
    };
    let api = replicas("api", &["a-1", "a-2"], json!({})).into_iter().map(annotated).collect();
    let answer =
        answer(&[zone("a", 4), api, replicas("web", &["a-1"], json!({}))].concat(), "--node a-1");
    answer.expect("api", "unknown", "\"most\" is not a count");
    answer.expect("web", "down", "");
    answer.mentions("warnings", "prod/api cannot be judged");
}

#[test]
fn two_webhooks_that_admit_each_other_are_named_as_a_loop() {
    let mut cluster = zone("a", 4);
    for (app, other) in [("one", "two"), ("two", "one")] {
        let webhook = pod_webhook(app, json!({"objectSelector": selecting(other)}));
        cluster.extend([webhook, service(app, json!({}))]);
        cluster.extend(replicas(app, &["a-1"], json!({})));
    }
    let why = "webhook one.example.com (prod/one), which is a loop";
    answer(&cluster, "--node a-1").expect("one", "never-recovers", why);
}

#[test]
fn a_failover_empties_the_only_standbys_service() {
    let (api, mut cluster) = ("postgresql.cnpg.io/v1", zone("a", 4));
    cluster.push(object(api, "Cluster", "pg", json!({"instances": 2, "failoverDelay": 100})));
    for (role, node) in [("primary", "a-1"), ("replica", "a-2")] {
        let label = json!({"cnpg.io/instanceRole": role});
        cluster.push(
            pod(&format!("pg-{role}"), node, owned_by(api, "Cluster", "pg"))
                .with(labelled(label.clone())),
        );
        cluster.push(object("v1", "Service", role, json!({"selector": label})));
    }
    let answer = answer(&cluster, "--node a-1");
    let empty_for = |service| answer.named("services", service)["emptyFor"].clone();
    assert_eq!(
        [empty_for("prod/primary"), empty_for("prod/replica")],
        [json!([101, 160]), json!([null, null])]
    );
}

#[test]
fn a_node_at_its_limit_of_volumes_takes_no_more() {
    let cluster = |limit: u8| {
        let drivers =
            json!({"drivers": [{"name": "disk.example.com", "allocatable": {"count": limit}}]});
        let mut all = zone("a", 2);
        all.push(object("storage.k8s.io/v1", "CSINode", "a-2", drivers));
        for (app, node) in [("db", "a-1"), ("other", "a-2")] {
            all.extend(volume(app, "ReadWriteOnce", json!({})));
            all.extend(pods("StatefulSet", app, &[node], claiming(app)));
        }
        answer(&all, "--node a-1 --failure terminated")
    };
    cluster(1).expect("db", "never-recovers", "1 node at the limit of attached volumes");
    cluster(2).expect("db", "down", "");
}

#[test]
fn a_quota_holds_up_only_the_pods_in_its_scope() {
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["batch"]});
    let spec =
        json!({"hard": {"requests.cpu": "100m"}, "scopeSelector": {"matchExpressions": [scope]}});
    let cluster = [
        zone("a", 4),
        vec![object("v1", "ResourceQuota", "batch", spec)],
        replicas("etl", &["a-1"], json!({"priorityClassName": "batch"})),
        replicas("web", &["a-1"], json!({})),
    ];
    let answer = answer(&cluster.concat(), "--node a-1");
    let earliest = |name, why| answer.expect(name, "down", why)["backAfter"][0].as_i64().unwrap();
    assert_eq!(earliest("etl", "ResourceQuota batch (requests.cpu)") - earliest("web", ""), 60);
}

/// Two full nodes in each of two zones, and a NodePool with these limits.
fn karpenter(limits: Value) -> Vec<Value> {
    let pooled = labelled(
        json!({"karpenter.sh/nodepool": "general", "node.kubernetes.io/instance-type": "m"}),
    );
    let requirements =
        json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m"]}]);
    let spec = json!({"limits": limits, "template": {"spec": {"requirements": requirements}}});
    let names = ["a-1", "a-2", "b-1", "b-2"];
    let nodes = names.iter().map(|name| node(name).with(pooled.clone()));
    let pool = object("karpenter.sh/v1", "NodePool", "general", spec);
    nodes.chain([pool]).chain(replicas("api", &names, cpu("3"))).collect()
}

#[test]
fn a_pool_adds_nodes_up_to_its_limit_and_a_sweep_says_how_many_are_missing() {
    let cluster = karpenter(json!({"cpu": "20"}));
    let zone = answer(&cluster, "--zone a --node-repair off --node-startup-time 1m");
    let row = zone.expect("api", "never-recovers", "pool general is at its limit");
    assert_eq!(row["serving"]["after"], json!([3, 3]));
    let node = answer(&cluster, "--node a-1 --node-repair off --node-startup-time 1m");
    assert_eq!(node.windows("node-added", "general"), [(401, 427, true)]);
    let sweep =
        run(command().args("sweep -f - -o json --node-repair off".split(' ')), &list(&cluster))
            .json();
    let missing = json!({"pods": 2, "cpu": 6.0, "memory": 0, "nodesNeeded": 2, "nodesAdded": 1});
    assert_eq!(sweep.named("losses", "a")["shortage"], missing);
    let covered =
        sweep.all("cliffs")[0]["bands"].as_array().unwrap().iter().map(|band| &band["coveredBy"]);
    assert!(covered.collect::<Vec<_>>().contains(&&json!("autoscaler")));
    answer(&cluster, "--node a-1 --drain")
        .mentions("pods", "Karpenter to add a node to pool general");
}

#[test]
fn a_new_node_has_less_for_pods_than_its_daemon_sets_leave() {
    let mut cluster = karpenter(json!({}));
    cluster.extend(pods("DaemonSet", "agent", &["a-1", "a-2", "b-1", "b-2"], cpu("1500m")));
    answer(&cluster, "--node a-1 --node-repair off").expect(
        "api",
        "never-recovers",
        "no autoscaled pool",
    );
}

#[test]
fn a_malformed_pool_spoils_only_the_pods_that_need_a_new_node() {
    let cluster =
        [karpenter(json!({"cpu": "plenty"})), replicas("web", &["a-1"], json!({}))].concat();
    let answer = answer(&cluster, "--node a-1 --node-repair off");
    answer.mentions("warnings", "NodePool general cannot be read: spec.limits.cpu");
    answer.expect("api", "unknown", "NodePool general");
    answer.expect("web", "down", "");
}

/// With over 400 pods to move, workloads are not played beside one another.
#[test]
fn in_a_large_loss_a_high_priority_wins_the_capacity_and_its_victims_are_named() {
    let (lost, left) = (names("a", 6), names("b", 6));
    let each = |nodes: &[String], pods: usize| {
        Vec::from_iter(nodes.iter().cycle().take(6 * pods).cloned())
    };
    let cluster = [
        zone("a", 6),
        zone("b", 6),
        replicas("pay", &each(&lost, 70), cpu("50m").with(json!({"priority": 100}))),
        replicas("etl", &each(&left, 3), cpu("1")),
    ];
    let answer = answer(&cluster.concat(), "--zone a");
    assert_eq!(answer.expect("pay", "down", "")["serving"]["after"], json!([420, 420]));
    answer.expect("etl", "may-not-recover", "");
}
