//! A snapshot keeps its counts as pods come and go. They must equal those of a cluster that was
//! dumped after the same changes.

use std::rc::Rc;

use fastrand::Rng;
use nodeloss_index::{Index, InitialNodeState, NodeState, Overrides, configure};
use nodeloss_model::{Cluster, NodeId, Pod, PodId};
use nodeloss_scheduler::{Change, Diagnosis, NodeStates, Scheduler, Snapshot};
use serde_json::{Value, json};

const NODES: usize = 70;
const APPS: usize = 8;

/// Each app has one Pending pod, with rules about a random app.
fn cluster(rng: &mut Rng) -> Cluster {
    let node = |number: usize| {
        let labels = json!({"host": number.to_string(), "zone": (number % 3).to_string()});
        let status = json!({"allocatable": {"cpu": "2", "pods": "9"}});
        json!({"kind": "Node", "metadata": {"name": format!("n{number:02}"), "labels": labels}, "status": status})
    };
    let pod = |app: usize| {
        let about = json!({"matchLabels": {"app": rng.usize(..APPS).to_string()}});
        let term =
            json!({"labelSelector": about, "topologyKey": (["host", "zone"][rng.usize(..2)])});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        let mut spec = json!({"containers": [{"resources": {"requests": {"cpu": format!("{}00m", rng.usize(1..12))}}}]});
        match rng.usize(..5) {
            0 => spec["affinity"] = json!({"podAffinity": required}),
            1 => spec["affinity"] = json!({"podAntiAffinity": required}),
            2 => spec["containers"][0]["ports"] = json!([{"hostPort": 80}]),
            _ => {
                spec["topologySpreadConstraints"] = json!([term]);
                spec["topologySpreadConstraints"][0]["nodeTaintsPolicy"] =
                    json!((["Honor", "Ignore"][rng.usize(..2)]));
            }
        }
        json!({"kind": "Pod", "metadata": {"name": format!("a{app}"), "labels": {"app": app.to_string()}}, "spec": spec})
    };
    let items: Vec<Value> = (0..NODES).map(node).chain((0..APPS).map(pod)).collect();
    let mut reader = nodeloss_input::Reader::default();
    reader
        .read("the cluster", json!({"kind": "List", "items": items}).to_string().as_bytes())
        .unwrap();
    reader.finish()
}

fn diagnoses(
    scheduler: &Scheduler<'_>,
    snapshot: &mut Snapshot<'_>,
) -> Vec<(Vec<NodeId>, Diagnosis)> {
    let classes = (0..APPS).map(|app| scheduler.class_of(PodId::new(app)));
    classes
        .map(|class| (snapshot.feasible(class).iter().collect(), snapshot.diagnose(class)))
        .collect()
}

#[test]
fn a_changed_snapshot_agrees_with_a_fresh_count() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let before = cluster(rng);
        let configuration = configure(&before, &Overrides::default()).unwrap();
        let index = Index::new(&before, &configuration);
        let (scheduler, mut after) = (Scheduler::new(&index), before.clone());
        let (mut snapshot, mut bound, mut cordoned) =
            (Snapshot::new(&scheduler), Vec::new(), Vec::new());
        for step in 0..120 {
            let (app, node) = (PodId::new(rng.usize(..APPS)), NodeId::new(rng.usize(..NODES)));
            match rng.choice(0..bound.len()).filter(|_| rng.usize(..3) == 0) {
                Some(old) if after.pods[APPS + old].terminating => {
                    let (class, node) = bound.remove(old);
                    snapshot.apply(Change::Remove, class, node);
                    after.pods.remove(APPS + old);
                }
                Some(old) => {
                    snapshot.apply(Change::Terminate, bound[old].0, bound[old].1);
                    after.pods[APPS + old].terminating = true;
                }
                None if step % 10 == 0 => {
                    after.nodes[node].cordoned = true;
                    cordoned.push((
                        node,
                        NodeState { cordoned: true, ..InitialNodeState::of(&index, node).state },
                    ));
                    snapshot.set_nodes(Rc::new(NodeStates::new(&scheduler, cordoned.clone())));
                }
                None => {
                    bound.push((scheduler.class_of(app), node));
                    snapshot.apply(Change::Bind, scheduler.class_of(app), node);
                    let name = index.pod(app).name.sibling(&format!("b{step:03}").into());
                    after.pods.push(Pod {
                        name,
                        node: Some(index.node(node).name.clone()),
                        ..index.pod(app).clone()
                    });
                }
            }
            if rng.usize(..8) == 0 {
                let index = Index::new(&after, &configuration);
                let fresh = Scheduler::new(&index);
                let recounted = diagnoses(&fresh, &mut Snapshot::new(&fresh));
                assert_eq!(
                    diagnoses(&scheduler, &mut snapshot),
                    recounted,
                    "seed {seed}, step {step}"
                );
            }
        }
    }
}
