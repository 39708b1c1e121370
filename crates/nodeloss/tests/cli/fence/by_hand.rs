//! `fence` and `unfence`. The cases share a control plane, each on nodes of its own.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::json;

use super::site::*;
use super::{ipmi, volumes};
use crate::build::*;
use crate::rig::*;
use crate::run::{Ran, command, run};

const HOMES: [&str; 5] = ["cut-1", "stuck-1", "dead-1", "member-1", "twice-1"];

#[test]
fn only_a_confirmed_power_off_releases_anything() {
    let nodes =
        [&HOMES[..], &["alive-1", "peer-1", "bmc-1", "held-1", "gone-1", "etcd-1", "ailing-1"]]
            .concat();
    let Some(rig) = start(&nodes, 1) else { return };
    let rig = &rig;
    let (evicted, staying) =
        (databases(&HOMES, &tolerating(0)), databases(&["alive-1"], &json!({})));
    settle(&rig.sandbox, [evicted, staying, volumes::workloads()].concat());
    slow_the_watch(rig, &nodes);
    let working = config(
        rig,
        "working",
        json!({"nodes": [{"names": ["*"], "methods": [dummy(&rig.sandbox)]}]}),
    );
    let cases: [fn(&Rig, &str); 6] = [
        a_partition,
        failing_agents,
        a_living_node,
        an_operators_word,
        the_quorum,
        etcd_in_other_namespaces,
    ];
    let sandbox = &rig.sandbox;
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn({
                let working = &working;
                move || case(rig, working)
            });
        }
        scope.spawn(|| lose(rig, "twice-1"));
        scope.spawn(|| volumes::a_terminating_pod_keeps_its_volume_until_the_taint(rig));
        ipmi::a_simulated_bmc_is_switched_with_a_secrets_password(rig);
    });
    assert_eq!(sandbox.overlaps(), [""; 0]);

    // The witness does see what fencing is there to prevent.
    rig.kubectl("taint node twice-1 node.kubernetes.io/out-of-service=nodeshutdown:NoExecute");
    rig.kubectl("delete pod -n prod twice-0 --force --grace-period=0");
    rig.wait_for_pod("twice-0", is_on_spare);
    assert_eq!(sandbox.overlaps(), ["prod/twice-0 on twice-1 and spare-1"]);

    rig.nodeloss("unfence twice-1").refuses("nodeloss has not fenced it");
    rig.nodeloss(&format!("fence twice-1 {working} --yes")).text();
    assert!(
        rig.nodeloss(&format!("unfence twice-1 {working}"))
            .text()
            .contains("kubectl taint node twice-1")
    );
    assert!(is_tainted(rig, "twice-1"), "the taint was someone else's");
}

pub fn lose(rig: &Rig, node: &str) {
    rig.sandbox.silence(node).unwrap();
    rig.wait_for_taint(node, "unreachable:NoExecute");
}

#[track_caller]
pub fn is_refused(ran: Ran, because: &str) {
    assert!(ran.code == Some(2) && ran.stderr.contains(because), "{}{}", ran.stdout, ran.stderr);
}

fn a_partition(rig: &Rig, working: &str) {
    let pod = |name, spec| {
        object("v1", "Pod", name, cpu("1m").with(json!({"nodeName": "cut-1"})).with(spec))
    };
    let kept =
        pod("kept", json!({})).with(json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    rig.sandbox
        .apply([kept, pod("agent", json!({"tolerations": [{"operator": "Exists"}]}))])
        .unwrap();
    lose(rig, "cut-1");
    rig.wait_for_pod("cut-0", is_deleted);
    let plan = rig.nodeloss(&format!("fence cut-1 {working} --dry-run")).text();
    for text in [
        "Force-delete 2 pods",
        "prod/cut-0  (Terminating)",
        "NOTHING will replace",
        "taint: prod/agent",
    ] {
        assert!(plan.contains(text), "{plan}");
    }
    is_refused(rig.nodeloss(&format!("fence cut-1 {working}")), "no terminal");
    if let Some(script) = program("script") {
        let fence = format!("{} fence cut-1 {working}", env!("CARGO_BIN_EXE_nodeloss"));
        let mut terminal = Command::new(script);
        terminal.env_clear().env("KUBECONFIG", rig.sandbox.kubeconfig());
        let ran = run(terminal.args(["-qec", &fence, "/dev/null"]), b"yes\n");
        assert!(ran.code == Some(2) && ran.stdout.contains("not its name"), "{}", ran.stdout);
    }
    assert_untouched(rig, "cut-1");

    let done = rig.nodeloss(&format!("fence cut-1 {working} --yes")).text();
    assert!(
        done.contains("prod/cut is back")
            && done.contains("prod/kept is kept by the finalizer example.com/keep"),
        "{done}"
    );
    assert!(done.lines().all(|line| line.len() <= 100));
    assert_eq!((&*power(rig, "cut-1"), is_tainted(rig, "cut-1")), ("off", true));
    assert_eq!(attached_to(&rig.sandbox, "cut"), [SPARE]);
    assert!(!is_deleted(&rig.pod("agent")));

    is_refused(
        rig.nodeloss(&format!("unfence cut-1 {working} --timeout 1s")),
        "prod/kept (finalizer",
    );
    rig.kubectl(r#"patch pod -n prod kept --type=merge -p {"metadata":{"finalizers":null}}"#);
    rig.nodeloss(&format!("unfence cut-1 {working} --dry-run")).text();
    assert_eq!((&*power(rig, "cut-1"), is_tainted(rig, "cut-1")), ("off", true));
    rig.nodeloss(&format!("unfence cut-1 {working}")).text();
    assert_eq!(power(rig, "cut-1"), "on");
    eventually("cut-1 to be clear", || taints(&rig.node("cut-1")).is_empty());
}

fn failing_agents(rig: &Rig, _: &str) {
    let script = |text| json!({"command": ["/bin/sh", "-c", text], "attempts": 1});
    let mut methods = vec![
        script("echo 'the BMC is unplugged' >&2; exit 1").with(json!({"attempts": 2})),
        script("exec /bin/sleep 600").with(json!({"timeout": "1s"})),
        script("echo 'Status: OFF'"),
        script("echo 'Status: ON'"),
    ];
    let fence = |methods: &[_]| {
        let flag =
            config(rig, "failing", json!({"nodes": [{"names": ["stuck-1"], "methods": methods}]}));
        rig.nodeloss(&format!("fence stuck-1 {flag} --yes"))
    };
    lose(rig, "stuck-1");
    let ran = fence(&methods);
    let count = |text| ran.stderr.matches(text).count();
    let counts =
        ["unplugged", "no answer within 1s", "action=status gave exit status 0", "still says ON"]
            .map(count);
    assert_eq!(counts, [2, 1, 1, 1], "{}", ran.stderr);
    is_refused(ran, "NOT fenced: no method confirmed");
    assert_untouched(rig, "stuck-1");

    an_interrupt_ends_the_agent(rig);

    methods.splice(..2, []);
    methods.push(dummy(&rig.sandbox));
    assert!(fence(&methods).text().contains("prod/stuck is back"));
}

fn an_interrupt_ends_the_agent(rig: &Rig) {
    let folder = tempfile::tempdir().unwrap();
    let slow = r#"cd "$0"; : > began; until [ -e go ] || [ ! -e began ]; do /bin/sleep 0.1; done; : > late"#;
    let methods = [json!({"command": ["/bin/sh", "-c", slow, folder.path()]})];
    let flag = config(rig, "slow", json!({"nodes": [{"names": ["stuck-1"], "methods": methods}]}));
    let mut fence = command();
    fence.env("KUBECONFIG", rig.sandbox.kubeconfig()).args(["fence", "stuck-1", "--yes"]);
    let mut fence =
        fence.args(flag.split(' ')).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the agent", || folder.path().join("began").exists());
    nodeloss_sandbox::signal(fence.id(), "INT").unwrap();
    assert_eq!(fence.wait().unwrap().code(), Some(130));
    fs::write(folder.path().join("go"), "").unwrap();
    pause(1.0);
    assert!(!folder.path().join("late").exists());
}

fn a_living_node(rig: &Rig, working: &str) {
    let ran = rig.nodeloss(&format!("fence alive-1 {working} --yes"));
    assert!(ran.stdout.contains("prod/alive-0  (STILL SERVING)"), "{}", ran.stdout);
    is_refused(ran, "--even-if-alive");
    // Its Lease now looks hours old, and the built-in controller soon takes it for lost.
    rig.sandbox.skew_clock("alive-1", -5);
    is_refused(rig.nodeloss("fence alive-1 --confirmed-off --yes"), "No flag overrides this check");
    is_refused(
        rig.nodeloss("fence alive-1 --confirmed-off --even-if-alive --yes"),
        "cannot be used with",
    );

    let other = rig.sandbox.power_switch("another-machine");
    fs::write(&other, "on").unwrap();
    let wrong = dummy(&rig.sandbox).with(json!({"options": {"status_file": other}}));
    let wrong =
        config(rig, "wrong", json!({"nodes": [{"names": ["alive-1"], "methods": [wrong]}]}));
    is_refused(
        rig.nodeloss(&format!("fence alive-1 {wrong} --even-if-alive --yes")),
        "may control another machine",
    );
    assert_untouched(rig, "alive-1");

    rig.nodeloss(&format!("fence alive-1 {working} --even-if-alive --yes")).text();
    assert!(is_on_spare(&rig.pod("alive-0")));
}

fn an_operators_word(rig: &Rig, _: &str) {
    fs::write(rig.sandbox.power_switch("dead-1"), "off").unwrap();
    rig.wait_for_taint("dead-1", "unreachable:NoExecute");
    assert!(
        rig.nodeloss("fence dead-1 --confirmed-off --yes").text().contains("prod/dead is back")
    );
    assert!(rig.nodeloss("unfence dead-1").text().contains("You may now power it on"));
    assert_eq!((&*power(rig, "dead-1"), is_tainted(rig, "dead-1")), ("off", false));
}

fn the_quorum(rig: &Rig, working: &str) {
    rig.kubectl("label node member-1 peer-1 idle-1 node-role.kubernetes.io/control-plane=");
    rig.sandbox.silence("peer-1").unwrap();
    lose(rig, "member-1");
    is_refused(
        rig.nodeloss(&format!("fence member-1 {working} --yes --even-if-alive")),
        "(1 of 3 members",
    );
    assert_untouched(rig, "member-1");
    rig.nodeloss(&format!("fence member-1 {working} --yes --even-without-quorum")).text();
    assert_eq!(power(rig, "member-1"), "off");
}

/// Another of the three members is not Ready, on a node that is.
fn etcd_in_other_namespaces(rig: &Rig, working: &str) {
    lose(rig, "etcd-1");
    for (namespace, annotations) in
        [("openshift-etcd", json!({})), ("storage", json!({"kubernetes.io/config.mirror": "1"}))]
    {
        let member = |node: &str| {
            let containers = json!([{"name": "etcd", "image": "etcd"}]);
            let spec = json!({"nodeName": node, "containers": containers, "tolerations": [{"operator": "Exists"}]});
            // It never starts, since its claim is missing.
            let spec = if node == "ailing-1" { spec.with(claiming("missing")) } else { spec };
            object("v1", "Pod", &format!("etcd-{node}"), spec)
                .with(json!({"metadata": {"namespace": namespace, "annotations": annotations}}))
        };
        rig.kubectl(&format!("create namespace {namespace}"));
        rig.sandbox.apply(["etcd-1", "ailing-1", SPARE].map(member)).unwrap();
        rig.kubectl(&format!(
            "wait -n {namespace} pod/etcd-{SPARE} --for=condition=Ready --timeout=60s"
        ));
        is_refused(rig.nodeloss(&format!("fence etcd-1 {working} --yes")), "(1 of 3 members");
        rig.kubectl(&format!("delete pods -n {namespace} --all --force --grace-period=0"));
    }
    assert_eq!(power(rig, "etcd-1"), "on");
}
