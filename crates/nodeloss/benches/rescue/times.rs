//! Each lost node has a pod that is rescued, and one that opts out and so is left to the built-in
//! controllers. Both are timed from the same last heartbeat.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nodeloss_sandbox::{Link, Network, Options, Programs, Sandbox, has_condition};
use serde_json::{Value, json};

use crate::{NAMESPACE, name, node, start_replicas};

const PODS: &str = "/api/v1/namespaces/prod/pods";
/// Each side's apps, and whether they are rescued.
const SIDES: [(&str, bool); 2] = [("built-in", false), ("rescued", true)];
/// Longer than a grace period, so that the nodes do not count as having gone silent together.
const BETWEEN_LOSSES: f64 = 52.6;
const LONGEST_WAIT: f64 = 420.0;
const TARGETS: [(&str, f64); 2] = [("Out of Services", 15.0), ("Replacement created", 20.0)];

fn app(side: &str, is_rescued: bool, node: usize) -> [Value; 2] {
    let (app, host) = (format!("{side}-{node}"), name(node));
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [host]}]});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
    let template = json!({
        "metadata": {"labels": {"app": app, "nodeloss.io/rescue": is_rescued.to_string()}},
        "spec": {"containers": [{"name": "app", "image": "app"}], "affinity": {"nodeAffinity": preferred}},
    });
    let object = |api: &str, kind: &str, spec: Value| json!({"apiVersion": api, "kind": kind, "metadata": {"name": app, "namespace": NAMESPACE}, "spec": spec});
    [
        object(
            "apps/v1",
            "Deployment",
            json!({"selector": {"matchLabels": {"app": app}}, "template": template}),
        ),
        object("v1", "Service", json!({"selector": {"app": app}, "ports": [{"port": 80}]})),
    ]
}

/// Returns whether the targets are met.
pub fn measure(network: &Network, losses: usize) -> Result<bool> {
    let (sandbox, lost) = (Sandbox::start(&Programs::find()?, &Options::default())?, 3..3 + losses);
    sandbox.kubectl(["create", "namespace", NAMESPACE])?;
    // So many that no zone is ever unhealthy.
    sandbox.add_nodes((0..6 + 2 * losses).map(|number| node(network, number)))?;
    sandbox.apply(
        lost.clone().flat_map(|node| SIDES.map(|(side, it)| app(side, it, node))).flatten(),
    )?;
    let are_up = |pods: &[Value]| {
        pods.iter().filter(|it| has_condition(it, "Ready", "True")).count() == 2 * losses
    };
    sandbox.wait_until("the pods to run", PODS, are_up)?;
    let _replicas = start_replicas(&sandbox, &["--mode=alongside", "--rescue"])?;
    sleep(Duration::from_secs(30));

    let recorder = sandbox.record()?;
    let now = || recorder.started.elapsed().as_secs_f64();
    // By app: when it first had two pods. By node: its last heartbeat.
    let (mut replaced, mut silenced) = (BTreeMap::<String, f64>::new(), BTreeMap::new());
    while replaced.len() < 2 * losses {
        let next = lost.start + silenced.len();
        if lost.contains(&next) && now() >= BETWEEN_LOSSES * silenced.len() as f64 {
            sandbox.silence(&name(next))?;
            silenced.insert(next, now());
            network.set(next, Link::Dropping)?;
        }
        let pods = sandbox.list(PODS)?;
        let apps =
            Vec::from_iter(pods.iter().filter_map(|it| it["metadata"]["labels"]["app"].as_str()));
        for pair in apps.windows(2).filter(|pair| pair[0] == pair[1]) {
            replaced.entry(pair[0].to_owned()).or_insert_with(now);
        }
        ensure!(
            now() < BETWEEN_LOSSES * losses as f64 + LONGEST_WAIT,
            "only {replaced:?} were replaced"
        );
        sleep(Duration::from_millis(200));
    }
    let events = recorder.finish();
    lost.clone().try_for_each(|node| network.set(node, Link::Up))?;

    let removed = |app: &str| {
        let prefix = format!("{NAMESPACE}/{app}-");
        let found = events
            .iter()
            .find(|it| it.kind == "endpoint-removed" && it.object.starts_with(&prefix));
        found.map(|event| event.at)
    };
    let steps = [&removed as &dyn Fn(&str) -> Option<f64>, &|app| replaced.get(app).copied()];
    println!(
        "Seconds from the last heartbeat, over {losses} lost nodes: the median, and the range\n"
    );
    println!("{:22}{:26}{:26}At most", "", "Built in", "Rescued");
    let mut are_met = true;
    for ((title, target), step) in TARGETS.into_iter().zip(steps) {
        print!("{title:22}");
        for (side, is_rescued) in SIDES {
            let took = |(node, zero): (&usize, &f64)| Some(step(&format!("{side}-{node}"))? - zero);
            let mut all = silenced.iter().map(took).collect::<Option<Vec<f64>>>().context(title)?;
            all.sort_by(f64::total_cmp);
            print!(
                "{:26}",
                format!("{:.1} ({:.1} to {:.1})", all[losses / 2], all[0], all[losses - 1])
            );
            are_met &= !is_rescued || all[losses - 1] <= target;
        }
        println!("{target}");
    }
    Ok(are_met)
}
