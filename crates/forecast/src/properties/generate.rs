//! Small random clusters and scenarios.

use std::ops::RangeInclusive;
use std::sync::Arc;

use fastrand::Rng;
use nodeloss_model::*;

const HOST: &str = "kubernetes.io/hostname";

fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

fn resources(cpu: i64, pods: i64) -> Resources {
    let mut resources = Resources::default();
    resources.set(&"cpu".into(), cpu);
    resources.set(&"pods".into(), pods);
    resources
}

pub fn cluster(
    rng: &mut Rng,
    per_zone: RangeInclusive<usize>,
    workloads: RangeInclusive<usize>,
) -> Cluster {
    let mut cluster = Cluster::default();
    let kubelet = Some(Version(pick(rng, &[31, 33, 34, 34])));
    for zone in &["a", "b", "c"][..rng.usize(1..=3)] {
        for number in 1..=rng.usize(per_zone.clone()) {
            let name: Text = format!("{zone}-{number}").into();
            let mut labels =
                vec![(HOST.into(), name.clone()), (ZONE_LABELS[1].into(), Text::from(*zone))];
            if number > 1 && rng.u8(..12) == 0 {
                labels.push(("node.kubernetes.io/exclude-disruption".into(), "".into()));
            }
            let (labels, allocatable) =
                (labels.into_iter().collect(), resources(pick(rng, &[4000, 16000]), 110));
            cluster.nodes.push(Node {
                name,
                labels,
                allocatable,
                kubelet,
                ready: Some(Ready::True),
                ..Node::default()
            });
        }
    }
    for number in 0..rng.usize(workloads) {
        add_workload(rng, &mut cluster, &format!("w{number}"));
    }
    cluster.nodes.sort_by(|a, b| a.name.cmp(&b.name));
    cluster.pods.sort_by(|a, b| a.name.cmp(&b.name));
    cluster
}

/// Gives a cluster priorities, a NodePool, a quota and a webhook, each half of the time.
pub fn add_systems(rng: &mut Rng, cluster: &mut Cluster) {
    let has_priorities = rng.bool();
    for pods in cluster.pods.chunk_by_mut(|a, b| a.labels == b.labels).filter(|_| has_priorities) {
        let priority = pick(rng, &[-10, 0, 0, 100]);
        let spec = Arc::new(PodSpec { priority, may_preempt: true, ..(*pods[0].spec).clone() });
        pods.iter_mut().for_each(|pod| pod.spec = spec.clone());
    }
    if rng.bool() {
        for node in &mut cluster.nodes {
            node.labels =
                node.labels.iter().cloned().chain([(NODE_POOL.into(), "all".into())]).collect();
            node.capacity = node.allocatable.clone();
        }
        let mut limits = Resources::default();
        limits.set(&"nodes".into(), (cluster.nodes.len() + rng.usize(..3)) as i64);
        let (labels, requirements, taints) = Default::default();
        let pool = NodePool { labels, requirements, taints, limits, weight: 0, grows: true };
        cluster.autoscaling.pools.insert("all".into(), Ok(pool));
    }
    if rng.bool() {
        let (mut hard, used, scopes) = <(Resources, _, _)>::default();
        hard.set(&"pods".into(), (cluster.pods.len() + rng.usize(..3)) as i64);
        cluster.quotas.insert(Name::new("prod", "all"), Quota { hard, used, scopes });
    }
    if rng.bool() {
        let (service, backend) =
            (Name::new("prod", "hook"), Requirement::equals("app".into(), "w0".into()));
        let others = Requirement { operator: Operator::NotIn, ..backend.clone() };
        let webhook = Webhook {
            name: "hook".into(),
            service: service.clone(),
            namespace_selector: Selector::default(),
            object_selector: Selector(vec![others]),
            is_conditional: false,
            covers: Calls { create_pod: true, ..Calls::default() },
        };
        cluster.webhooks.insert(Default::default(), vec![webhook]);
        let (local_traffic, publishes_not_ready, headless, direct_to_pods) = Default::default();
        let (selector, exposure) = (Some(Selector(vec![backend])), Exposure::Internal);
        let backends = Service {
            selector,
            exposure,
            local_traffic,
            publishes_not_ready,
            headless,
            direct_to_pods,
        };
        cluster.services.insert(service, backends);
    }
}

fn add_workload(rng: &mut Rng, cluster: &mut Cluster, name: &str) {
    let kind = pick(rng, &["ReplicaSet", "ReplicaSet", "ReplicaSet", "StatefulSet", "Job", ""]);
    let selector = Some(Selector(vec![Requirement::equals("app".into(), name.into())]));
    let stays = [Some(0), Some(7), Some(20), Some(60), Some(300), None];
    let mut spec = PodSpec {
        tolerations: [NOT_READY, UNREACHABLE]
            .map(|key| Toleration::exists(key, Effect::NoExecute, pick(rng, &stays)))
            .into(),
        termination_grace: Span::secs(pick(rng, &[0, 30, 30, 30])),
        requests: resources(pick(rng, &[100, 100, 500, 1500]), 1),
        ..PodSpec::default()
    };
    let topology_key = pick(rng, &[HOST, ZONE_LABELS[1]]).into();
    match rng.u8(..5) {
        0 => spec.anti_affinity.push(AffinityTerm {
            selector,
            namespaces: vec![],
            namespace_selector: None,
            topology_key,
        }),
        1 => spec.spread.push(Spread {
            selector,
            match_label_keys: vec![],
            topology_key,
            max_skew: 1,
            min_domains: 1,
            honor_affinity: true,
            honor_taints: rng.bool(),
        }),
        2 if rng.bool() => {
            spec.host_ports.push(HostPort { address: None, protocol: "TCP".into(), port: 80 })
        }
        _ => {}
    }
    let (spec, startup) = (Arc::new(spec), Some(Span::secs(rng.i64(0..20))));
    // Now and then there are enough pods for the rate limits to matter.
    let most = if spec.requests.get("cpu") == 100 && kind == "ReplicaSet" && rng.u8(..4) == 0 {
        60
    } else {
        4
    };
    for ordinal in 0..rng.usize(1..=most) {
        cluster.pods.push(Pod {
            name: Name::new("prod", &format!("{name}-{ordinal}")),
            labels: Labels::from_iter([("app".into(), name.into())]),
            owner: (!kind.is_empty()).then(|| OwnerRef::new(kind, name).into()),
            node: Some(pick(rng, &cluster.nodes).name),
            spec: spec.clone(),
            admitted: true,
            ready: true,
            startup,
            ..Pod::default()
        });
    }
}

pub fn scenario(rng: &mut Rng, cluster: &Cluster) -> Scenario {
    let some_nodes = |rng: &mut Rng, among: &[Text]| -> Vec<Text> {
        let share = pick(rng, &[0.0, 0.3, 0.7, 1.0]);
        let sure = pick(rng, among);
        among.iter().filter(|name| **name == sure || rng.f64() < share).cloned().collect()
    };
    let all: Vec<Text> = cluster.nodes.iter().map(|node| node.name.clone()).collect();
    let lost = some_nodes(rng, &all);
    let first = pick(
        rng,
        &[Action::Silence, Action::Silence, Action::Silence, Action::NotReady, Action::Terminate],
    );
    let mut steps = vec![Step { at: Time::ZERO, action: first, nodes: lost.clone() }];
    let mut at = Time::ZERO;
    for _ in 0..if first == Action::Terminate { 0 } else { rng.u8(..3) } {
        at = at + Span::secs(rng.i64(1..120));
        let (_, action) = pick(rng, &Action::NAMES);
        let action = if rng.u8(..4) == 0 { Action::Recover } else { action };
        let nodes = match action {
            Action::RestartController => vec![],
            Action::Silence | Action::NotReady | Action::Cordon => some_nodes(rng, &all),
            _ => some_nodes(rng, &lost),
        };
        steps.push(Step { at, action, nodes });
        if [Action::DeleteNode, Action::Terminate].contains(&action) {
            break;
        }
    }
    let settings = [
        ("node-monitor-grace-period", "24s"),
        ("node-eviction-rate", "0.5"),
        ("rules", "nodeloss"),
        ("large-cluster-size-threshold", "3"),
    ];
    Scenario {
        zones: Vec::new(),
        exact_heartbeats: rng.bool(),
        settings: settings
            .iter()
            .filter(|_| rng.u8(..5) == 0)
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect(),
        steps,
        until: (rng.u8(..3) == 0).then(|| Time::secs(rng.i64(30..400))),
    }
}

pub fn describe(scenario: &Scenario) -> String {
    let step = |step: &Step| {
        format!("{} {} {}", step.at - Time::ZERO, step.action.name(), step.nodes.join(","))
    };
    let Scenario { exact_heartbeats, settings, until, .. } = scenario;
    let steps: Vec<String> = scenario.steps.iter().map(step).collect();
    format!("{}; exact {exact_heartbeats}, until {until:?}, {settings:?}", steps.join("; "))
}
