//! `forecast --drain`, beside the real `kubectl drain`.

use nodeloss_sandbox::has_condition;
use serde_json::{Value, json};

use crate::build::*;
use crate::run::{Answer, answer, forecast, list};
use crate::sandbox::{PODS, QUICK, live, start};

fn budget(name: &str, app: &str, spec: Value) -> Value {
    object("policy/v1", "PodDisruptionBudget", name, json!({"selector": selecting(app)}).with(spec))
}

fn fates(drain: &Answer) -> Vec<&str> {
    drain.all("pods").iter().map(|pod| pod["fate"].as_str().unwrap()).collect()
}

#[test]
fn an_unready_pod_goes_only_as_its_budget_lets_it() {
    let draining = |unready: usize, spec: Value| {
        let mut web = replicas("web", &["a-1", "a-2", "a-2"], json!({}));
        web.iter_mut()
            .take(unready)
            .for_each(|pod| pod["status"]["conditions"][0]["status"] = json!("False"));
        answer(
            &[zone("a", 3), web, vec![budget("web", "web", spec)]].concat(),
            "--drain --node a-1",
        )
    };
    assert_eq!(fates(&draining(1, json!({"minAvailable": 2}))), ["leaves"]);
    let blocked = draining(2, json!({"minAvailable": 2}));
    assert_eq!((fates(&blocked), &blocked.0["finishes"]), (vec!["blocked"], &json!(false)));
    blocked.mentions("pods", "it needs 2 Ready, and 1 of 3 are");
    assert_eq!(
        fates(&draining(
            2,
            json!({"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"})
        )),
        ["leaves"]
    );
    assert_eq!(fates(&draining(3, json!({"maxUnavailable": "100%"}))), ["blocked"]);
}

#[test]
fn the_command_has_the_flags_it_needs_and_stays_one_command() {
    let scratch = json!({"volumes": [{"name": "tmp", "emptyDir": {}}]});
    let cluster = [
        zone("a", 2),
        vec![node("x;y")],
        pods("", "bare", &["a-1"], scratch),
        pods("DaemonSet", "logs", &["a-1"], json!({})),
    ]
    .concat();
    let text =
        |node: &str| forecast(&format!("-f - --drain --node {node}"), &list(&cluster)).text();
    assert!(
        text("a-1").ends_with(
            "\n  kubectl drain a-1 --ignore-daemonsets --delete-emptydir-data --force\n"
        )
    );
    assert!(
        text("a-1")
            .starts_with("Draining a-1 finishes: 1 pod lost for good, 1 pod losing emptyDir data.")
    );
    assert!(text("x;y").ends_with("kubectl drain 'node/x;y'\n"));
}

#[test]
fn it_says_what_kubectl_drain_then_finds() {
    let Some((sandbox, _turn)) = start(&QUICK) else { return };
    // Each case has its own zone, and all its pods start on the zone's first node.
    let cases = ["flags", "waves", "full", "tight", "twice", "job", "lost"];
    sandbox.add_nodes(cases.iter().flat_map(|case| zone(case, 2))).unwrap();
    let cordon = |verb: &str| {
        let spares = cases.map(|case| format!("{case}-2"));
        sandbox.kubectl([verb].into_iter().chain(spares.iter().map(String::as_str))).unwrap()
    };
    let inside = |case: &str| json!({"nodeSelector": {ZONE: case}});
    let deployment = |case: &str, replicas, spec: Value| {
        owner("Deployment", case, replicas, inside(case).with(spec))
    };
    let mut daemon = owner("DaemonSet", "logs", 0, json!({"nodeSelector": {HOST: "flags-1"}}));
    daemon["spec"].as_object_mut().unwrap().remove("replicas");
    let template = json!({"metadata": {"labels": {"app": "job"}}, "spec": cpu("100m").with(inside("job")).with(json!({"restartPolicy": "Never"}))});
    cordon("cordon");
    sandbox
        .apply([
            deployment("flags", 1, json!({"volumes": [{"name": "tmp", "emptyDir": {}}]})),
            object("v1", "Pod", "bare", cpu("100m").with(inside("flags"))),
            daemon,
            deployment("waves", 2, json!({})),
            budget("waves", "waves", json!({"maxUnavailable": 1})),
            deployment("full", 1, json!({})),
            budget("full", "full", json!({"minAvailable": 1})),
            deployment("tight", 2, json!({"nodeSelector": {HOST: "tight-1"}})),
            budget("tight", "tight", json!({"minAvailable": "50%"})),
            deployment("twice", 1, json!({})),
            budget("twice", "twice", json!({"minAvailable": 0})),
            budget("again", "twice", json!({"minAvailable": 0})),
            object("batch/v1", "Job", "job", json!({"template": template})),
            budget("job", "job", json!({"maxUnavailable": 1})),
            deployment("lost", 1, json!({})),
        ])
        .unwrap();
    let ready =
        |pods: &[Value]| pods.iter().filter(|pod| has_condition(pod, "Ready", "True")).count();
    sandbox.wait_until("the pods", PODS, |pods| ready(pods) == 11).unwrap();
    cordon("uncordon");
    sandbox.silence("lost-1").unwrap();
    sandbox.wait_until("the verdict", PODS, |pods| ready(pods) == 10).unwrap();

    let said = cases.map(|case| {
        live(&sandbox.kubeconfig(), &format!("--drain --node {case}-1 -o json")).json()
    });
    let expected: [&[&str]; 7] = [
        &["lost", "leaves"],
        &["leaves"; 2],
        &["blocked"],
        &["blocked", "pending"],
        &["blocked"],
        &["blocked"],
        &["stays-terminating"],
    ];
    assert_eq!(said.each_ref().map(fates), expected);
    std::thread::scope(|scope| {
        for (case, drain) in cases.iter().zip(&said) {
            let sandbox = &sandbox;
            scope.spawn(move || {
                let (node, finishes) = (format!("{case}-1"), drain.0["finishes"] == true);
                let flags: Vec<&str> =
                    drain.all("flags").iter().map(|flag| flag.as_str().unwrap()).collect();
                let drain_with = |flags: &[&str]| {
                    let timeout = if finishes { "--timeout=120s" } else { "--timeout=12s" };
                    sandbox.kubectl([&["drain", &node, timeout], flags].concat())
                };
                for needed in &flags {
                    let others: Vec<&str> =
                        flags.iter().copied().filter(|flag| flag != needed).collect();
                    assert!(
                        drain_with(&others).unwrap_err().to_string().contains(needed),
                        "{needed}"
                    );
                }
                assert_eq!(drain_with(&flags).is_ok(), finishes, "{case}");
                let is_left = |pod: &&Value| {
                    pod["spec"]["nodeName"] == *node && pod["metadata"]["labels"]["app"] != "logs"
                };
                let stuck = fates(drain)
                    .into_iter()
                    .filter(|fate| ["blocked", "stays-terminating"].contains(fate));
                assert_eq!(
                    sandbox.list(PODS).unwrap().iter().filter(is_left).count(),
                    stuck.count(),
                    "{case}"
                );
            });
        }
    });
}
