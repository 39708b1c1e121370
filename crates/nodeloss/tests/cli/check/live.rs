//! Against a real control plane.

use std::process::Command;

use nodeloss_sandbox::{Programs, Sandbox, has_condition};

use super::output::FAULTY;
use super::tolerations::{accepted, refused};
use super::*;
use crate::sandbox::{PODS, dump, start};

fn live(sandbox: &Sandbox, arguments: &str) -> Ran {
    check(&format!("--kubeconfig {} {arguments}", sandbox.kubeconfig().display()), b"")
}

/// As somebody would who pastes it.
fn paste(sandbox: &Sandbox, script: &str) -> String {
    let kubectl = Programs::locate("kubectl").unwrap();
    let binary = Path::new(env!("CARGO_BIN_EXE_nodeloss"));
    let path = std::env::join_paths([
        kubectl.parent().unwrap(),
        binary.parent().unwrap(),
        Path::new("/usr/bin"),
        Path::new("/bin"),
    ]);
    let (mut shell, home) = (Command::new("/bin/sh"), folder(&[]));
    shell
        .env_clear()
        .env("PATH", path.unwrap())
        .env("HOME", home.path())
        .env("KUBECONFIG", sandbox.kubeconfig());
    run(shell.current_dir(home.path()).args(["-e", "-c", script]), b"").text()
}

fn admits(sandbox: &Sandbox, manifests: &[u8]) -> bool {
    let folder = folder(&[("all.yaml", manifests)]);
    sandbox.kubectl(["create", "--dry-run=server", "-f", &folder.path().to_string_lossy()]).is_ok()
}

#[test]
fn a_real_api_server_agrees_and_takes_the_fixes() {
    let Some((sandbox, _turn)) = start(&[]) else { return };
    let alone = |app, tolerations| with_tolerations("Deployment", app, tolerations);
    assert!(admits(&sandbox, &list(&[alone("accepted", accepted())])));
    let mut mended = 0;
    for (app, toleration) in refused() {
        let manifest = list(&[alone(app, json!([toleration]))]);
        assert!(!admits(&sandbox, &manifest), "{app}");
        let fixed = check("-f - --fix", &manifest).stdout.into_bytes();
        mended += usize::from(fixed != manifest);
        assert!(fixed == manifest || admits(&sandbox, &fixed), "{app}");
    }
    assert_eq!(mended, 7);
    assert!(admits(
        &sandbox,
        check("-f - --fix --fix-stateful", FAULTY.as_bytes()).text().as_bytes()
    ));

    sandbox.add_nodes([zone("a", 1), zone("b", 1), zone("c", 1)].concat()).unwrap();
    let faulty = folder(&[("all.yaml", FAULTY.as_bytes())]);
    sandbox.kubectl(["create", "-f", &faulty.path().to_string_lossy()]).unwrap();
    let pod = json!({"spec": cpu("1").with(tolerating(1)).with(json!({"restartPolicy": "Never"}))});
    let nightly = json!({"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": {"template": pod}}});
    sandbox
        .apply([sound("sound"), vec![object("batch/v1", "CronJob", "nightly", nightly)]].concat())
        .unwrap();
    let ready = |pods: &[Value]| {
        pods.len() == 9 && pods.iter().all(|pod| has_condition(pod, "Ready", "True"))
    };
    sandbox.wait_until("the pods", PODS, ready).unwrap();

    // Where the scheduler puts pods that nothing spreads is up to it.
    let flags = "-o json --ignore replicas-share-node";
    let brief = |found: Found| {
        let mut all: Vec<_> = found
            .grave()
            .iter()
            .map(|finding| format!("{} {}", finding["rule"], finding["object"]).replace('"', ""))
            .collect();
        all.sort();
        all
    };
    let mut expected = vec![
        "default-suppressed prod/api",
        "hair-trigger prod/nightly",
        "half-tolerated prod/db",
        "never-evicted prod/web",
        "split-brain-risk prod/db",
        "spread-blocks-replacement prod/web",
    ];
    assert_eq!(brief(Found::of(live(&sandbox, flags))), expected);
    expected.retain(|line| !line.ends_with("nightly"));
    assert_eq!(brief(Found::of(check(&format!("-f - {flags}"), &dump(&sandbox)))), expected);

    let checklist = Found::of(live(&sandbox, "--checklist sound -o json"));
    let commands = checklist.0["checklist"]["commands"].as_array().unwrap();
    let shown: Vec<_> =
        commands.iter().map(|entry| paste(&sandbox, entry["command"].as_str().unwrap())).collect();
    assert_eq!(shown[0].matches("NoExecute op=Exists for 60s").count(), 6, "{}", shown[0]);
    assert!(shown[1..].iter().all(|text| text.contains("sound")), "{shown:?}");
    let large = folder(&[("large.json", &list(&[deployment("large", 3, cpu("3"))]))]);
    let with = live(&sandbox, &format!("--checklist --with {}", large.path().display()));
    assert!(with.stdout.contains("FAIL  spare-room"), "{}{}", with.stdout, with.stderr);

    paste(&sandbox, &live(&sandbox, "--fix --ignore replicas-share-node").stdout);
    assert_eq!(brief(Found::of(live(&sandbox, flags))), ["half-tolerated prod/db"]);
    check(&format!("--kubeconfig {}", sandbox.guest_kubeconfig().display()), b"")
        .refuses("not allowed to list");
}
