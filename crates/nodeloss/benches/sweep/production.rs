//! The production mix: tainted pools, spread, anti-affinity, zonal volumes, Jobs, host ports,
//! priorities, budgets and start-up times that differ. Every pod fits, and meets its own rules.

use std::io;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::common::pod_spec::pod_spec;
use crate::objects::{self, DAEMON_CPU, DAEMONS, Emit, HOST, THEN, Workload, ZONE, object};
use crate::pools::{GENERAL, Pools, pool_of};

const DRIVER: &str = "disk.example.com";

/// What keeps a workload's pods apart.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Spread,
    SoftHostSpread,
    AntiAffinity,
    /// To every workload in its namespace that has this rule.
    SharedAntiAffinity,
    HostPort,
    Nothing,
}

/// Shares of the workloads, in percent.
const KINDS: [(&str, u32); 3] = [("Deployment", 77), ("StatefulSet", 15), ("Job", 8)];
const RULES: [(Rule, u32); 6] = [
    (Rule::Spread, 12),
    (Rule::SoftHostSpread, 6),
    (Rule::AntiAffinity, 9),
    (Rule::SharedAntiAffinity, 6),
    (Rule::HostPort, 3),
    (Rule::Nothing, 64),
];

/// What is decided about a workload before it is made.
struct Plan {
    number: usize,
    kind: &'static str,
    pool: &'static str,
    rule: Rule,
    replicas: usize,
}

pub fn generate(nodes: usize, emit: Emit<'_>) -> io::Result<()> {
    let (rng, pools) = (&mut Rng::with_seed(1), &mut Pools::new(nodes));
    for number in 0..nodes {
        let (mut node, pool) = (objects::node(number), pool_of(number, nodes));
        node["metadata"]["labels"]["kubernetes.io/os"] = json!("linux");
        node["metadata"]["labels"]["pool"] = json!(pool);
        if pool != GENERAL {
            node["spec"]["taints"] =
                json!([{"effect": "NoSchedule", "key": "dedicated", "value": pool}]);
        }
        emit(&node)?;
    }
    emit(&object("storage.k8s.io/v1", "CSIDriver", DRIVER, json!({"attachRequired": true})))?;
    for name in DAEMONS {
        let mut spec = pod_spec(name, None, DAEMON_CPU);
        push(&mut spec["tolerations"], json!({"effect": "NoSchedule", "operator": "Exists"}));
        Workload::new("DaemonSet", "kube-system", name, spec).emit(0..nodes, emit)?;
    }
    // A few Deployments grow with the cluster.
    let large = [Rule::Nothing, Rule::SoftHostSpread, Rule::Nothing];
    for (number, rule) in large.into_iter().enumerate() {
        let replicas = nodes / (number + 1);
        let plan = Plan { number, kind: "Deployment", pool: GENERAL, rule, replicas };
        add_workload(&plan, pools, rng, emit)?;
    }
    for number in large.len().. {
        let (kind, rule) = (pick_by_share(rng, &KINDS), pick_by_share(rng, &RULES));
        let wanted = match (kind, rule) {
            ("StatefulSet", _) => "data",
            ("Job", _) => "batch",
            (_, Rule::HostPort) => "edge",
            _ => GENERAL,
        };
        let Some(pool) = pools.choose(wanted, rng) else { break };
        let replicas = match kind {
            "StatefulSet" => pick(rng, &[1, 3, 3, 3, 5]),
            _ => pick(rng, &[1, 2, 2, 3, 3, 3, 5, 6, 12, 30]),
        };
        add_workload(&Plan { number, kind, pool, rule, replicas }, pools, rng, emit)?;
    }
    Ok(())
}

fn add_workload(plan: &Plan, pools: &mut Pools, rng: &mut Rng, emit: Emit<'_>) -> io::Result<()> {
    let has_volumes = plan.kind == "StatefulSet";
    let cpu =
        pick(rng, if has_volumes { &[500, 1000, 2000] } else { &[100, 100, 250, 250, 500, 1000] });
    let mut workload = new_workload(plan, cpu, rng);
    let group = apply_rule(plan, &mut workload);
    let nodes = pools.place(plan.pool, cpu, plan.replicas, group.as_deref(), rng);
    if nodes.is_empty() {
        return Ok(());
    }
    let extra = match has_volumes {
        true => {
            json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]})
        }
        false => json!({}),
    };
    let owner = workload.emit_owners(nodes.len(), extra, emit)?;
    if plan.kind != "Job" && nodes.len() > 1 && rng.bool() {
        let most = if rng.bool() { json!(1) } else { json!("25%") };
        let spec = json!({"maxUnavailable": most, "selector": workload.selector()});
        emit(&workload.object("policy/v1", "PodDisruptionBudget", &workload.name, spec))?;
    }
    let ready: Timestamp = THEN.parse().map_err(io::Error::other)?;
    let usual_startup = pick(rng, &[2.0, 5.0, 8.0, 12.0, 20.0, 35.0, 60.0, 110.0]);
    for (ordinal, node) in nodes.into_iter().enumerate() {
        let startup = (usual_startup * (1.0 + 0.6 * rng.f64())).round() as i64;
        let bound = (ready - SignedDuration::from_secs(startup)).to_string();
        let mut pod = workload.pod(&owner, ordinal, node, &bound);
        if has_volumes {
            let claim = format!("data-{}-{ordinal}", workload.name);
            add_volume(&workload, &claim, objects::zone_of(node), emit)?;
            let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
            push(&mut pod["spec"]["volumes"], volume);
        }
        emit(&pod)?;
    }
    Ok(())
}

fn new_workload(plan: &Plan, cpu: u32, rng: &mut Rng) -> Workload {
    let name = format!("app-{}", plan.number);
    let mut spec = pod_spec(&name, Some(pick(rng, &[300, 300, 300, 60])), cpu);
    let (class, priority) = match plan.kind {
        "Job" => ("batch", -10),
        _ => pick_by_share(rng, &[(("normal", 0), 80), (("high", 1000), 20)]),
    };
    spec["priority"] = json!(priority);
    spec["priorityClassName"] = json!(class);
    spec["nodeSelector"] = json!({"pool": plan.pool});
    if plan.pool != GENERAL {
        let toleration = json!({"effect": "NoSchedule", "key": "dedicated", "operator": "Equal", "value": plan.pool});
        push(&mut spec["tolerations"], toleration);
    }
    if plan.kind == "Job" {
        spec["restartPolicy"] = json!("Never");
    }
    Workload::new(plan.kind, &format!("team-{}", plan.number / 40), &name, spec)
}

/// Returns the group of pods among which no two may share a node.
fn apply_rule(plan: &Plan, workload: &mut Workload) -> Option<String> {
    match plan.rule {
        Rule::Spread => {
            workload.spread(&[(ZONE, "DoNotSchedule"), (HOST, "DoNotSchedule")]);
            Some(workload.name.clone())
        }
        Rule::SoftHostSpread => {
            workload.spread(&[(ZONE, "DoNotSchedule"), (HOST, "ScheduleAnyway")]);
            None
        }
        Rule::AntiAffinity | Rule::SharedAntiAffinity => {
            let is_shared = plan.rule == Rule::SharedAntiAffinity;
            let group = if is_shared { &workload.namespace } else { &workload.name }.clone();
            workload.labels["apart"] = json!(group);
            workload.avoid(&json!({"matchLabels": {"apart": group}}));
            Some(group)
        }
        Rule::HostPort => {
            let port = 9000 + plan.number % 100;
            workload.spec["containers"][0]["ports"][0]["hostPort"] = json!(port);
            Some(port.to_string())
        }
        Rule::Nothing => None,
    }
}

fn add_volume(workload: &Workload, claim_name: &str, zone: &str, emit: Emit<'_>) -> io::Result<()> {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "100Gi"}}, "storageClassName": "ssd"});
    let mut claim = workload.object("v1", "PersistentVolumeClaim", claim_name, spec);
    let uid = claim["metadata"]["uid"].as_str().unwrap_or_default();
    let name = format!("pvc-{uid}");
    let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "100Gi"}, "storageClassName": "ssd",
        "claimRef": {"name": claim_name, "namespace": workload.namespace, "uid": uid},
        "csi": {"driver": DRIVER, "volumeHandle": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    claim["spec"]["volumeName"] = json!(name);
    [object("v1", "PersistentVolume", &name, spec), claim].iter_mut().try_for_each(|object| {
        object["status"] = json!({"phase": "Bound"});
        emit(object)
    })
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().expect("a pod spec has this list").push(item);
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn pick_by_share<T: Copy>(rng: &mut Rng, shares: &[(T, u32)]) -> T {
    let repeated = |&(choice, share): &(T, u32)| (0..share).map(move |_| choice);
    pick(rng, &Vec::from_iter(shares.iter().flat_map(repeated)))
}
