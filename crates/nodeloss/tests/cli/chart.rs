//! The Helm chart, before Helm's linter, `check` and a real API server.

use std::fs;
use std::path::Path;
use std::process::Command;

use nodeloss_sandbox::{Programs, Sandbox};
use serde_json::{Value, json};

use crate::rig::eventually;
use crate::run::{Ran, command, program, repository, run};

/// Between them they have every part, in every mode.
const INSTALLATIONS: [&str; 4] = [
    "exporter.enabled=true,webhook.enabled=true",
    "controller.mode=replace",
    "controller.mode=alongside,fencing.config.version=1",
    "controller.mode=alongside,rescue.enabled=true",
];

const EVERY_PART: &str = "exporter.enabled=true,webhook.enabled=true,monitoring.enabled=true";

fn helm(verb: &[&str], values: &str) -> Ran {
    let mut helm = Command::new(Programs::locate("helm").unwrap());
    helm.env("KUBECONFIG", "/nonexistent/kubeconfig").args(verb);
    helm.arg(repository().join("deploy/helm/nodeloss"));
    helm.current_dir(repository()).arg("--set-file=webhook.policy=deploy/policy.yaml");
    run(helm.args(["--namespace=kube-system", &format!("--set={values}")]), b"")
}

fn rendered(values: &str) -> String {
    helm(&["template", "nodeloss"], values).text()
}

pub fn apply(sandbox: &Sandbox, values: &str, dry_run: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, rendered(values)).unwrap();
    let dry_run = format!("--dry-run={dry_run}");
    sandbox.kubectl(["apply", &dry_run, "-f", file.path().to_str().unwrap()]).unwrap();
}

#[test]
fn the_chart_passes_helms_linter_and_check() {
    let Some(_) = program("helm") else { return };
    for values in INSTALLATIONS.into_iter().chain(["exporter.record.enabled=true"]) {
        let values = format!("{values},monitoring.enabled=true");
        helm(&["lint", "--strict"], &values).text();
        let checked =
            run(command().args(["check", "-f", "-", "-o", "json"]), rendered(&values).as_bytes());
        assert_eq!(checked.code, Some(0), "with {values}: {}", checked.stdout);
        assert_ne!(checked.json().0["workloads"], 0);
    }
}

#[test]
fn the_exporter_and_the_webhook_get_the_owners() {
    let Some(_) = program("helm") else { return };
    let owners = "owners[0].group=example.com,owners[0].kind=Agent,owners[0].replaces=on-same-node";
    let text =
        rendered(&format!("{EVERY_PART},{owners},exporter.extraResources={{agents.example.com}}"));
    assert_eq!(text.matches("--config=/etc/nodeloss/config/nodeloss.yaml").count(), 2);
    assert_eq!(text.matches("configMap: {name: nodeloss-config}").count(), 2);
    assert!(text.contains(r#"{apiGroups: ["example.com"], resources: ["agents"]"#));

    let saved = text.lines().find_map(|line| line.strip_prefix("  nodeloss.yaml: ")).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, serde_json::from_str::<String>(saved).unwrap()).unwrap();
    let mut print = command();
    print.current_dir(repository()).args(["webhook", "--policy=deploy/policy.yaml"]);
    assert!(
        run(print.args(["--print-policy", "--config"]).arg(file.path()), b"")
            .text()
            .contains("'Agent'")
    );
}

#[test]
fn each_part_is_optional() {
    let Some(_) = program("helm") else { return };
    assert_eq!(rendered("controller.enabled=false").trim(), "");
    for part in ["exporter", "webhook"] {
        let alone = rendered(&format!("controller.enabled=false,{part}.enabled=true"));
        let sources = Vec::from_iter(alone.lines().filter(|line| line.starts_with("# Source:")));
        assert!(
            !sources.is_empty() && sources.iter().all(|source| source.contains(part)),
            "{sources:?}"
        );
    }
}

fn objects(yaml: &str, kinds: &[&str]) -> Vec<Value> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    objects.retain(|object| kinds.iter().any(|kind| object["kind"] == *kind));
    objects
}

#[test]
fn every_part_takes_the_pod_settings_and_has_a_budget() {
    let Some(_) = program("helm") else { return };
    let settings = "imagePullSecrets[0].name=pull,nodeSelector.pool=system,priorityClassName=high,\
        tolerations[0].key=dedicated,tolerations[0].operator=Exists,exporter.nodeSelector.role=metrics";
    for mode in INSTALLATIONS {
        let chart = rendered(&format!("{mode},{EVERY_PART},{settings}"));
        let (parts, budgets) = (
            objects(&chart, &["Deployment", "DaemonSet"]),
            objects(&chart, &["PodDisruptionBudget"]),
        );
        assert_eq!(parts.len(), 3);
        for part in parts {
            let pod = &part["spec"]["template"]["spec"];
            let is_exporter = part["metadata"]["name"] == "nodeloss-exporter";
            let selector =
                if is_exporter { json!({"role": "metrics"}) } else { json!({"pool": "system"}) };
            assert_eq!(pod["nodeSelector"], selector);
            assert_eq!(pod["imagePullSecrets"], json!([{"name": "pull"}]));
            assert_eq!(pod["priorityClassName"], "high");
            assert_eq!(pod["tolerations"][0], json!({"key": "dedicated", "operator": "Exists"}));
            assert!(
                part["kind"] != "DaemonSet"
                    || pod["tolerations"][1] == json!({"operator": "Exists"})
            );
            assert!(
                budgets.iter().any(|budget| budget["spec"]["selector"] == part["spec"]["selector"])
            );
        }
    }
    let replacing = &objects(&rendered("controller.mode=replace"), &["DaemonSet"])[0];
    assert_eq!(replacing["spec"]["template"]["spec"]["priorityClassName"], "system-node-critical");
}

#[test]
fn prometheus_can_select_every_monitor_and_rule_and_scrape_every_part() {
    let Some(_) = program("helm") else { return };
    let values = "controller.mode=replace,fencing.config.version=1,monitoring.labels.release=stack";
    let chart = rendered(&format!("{EVERY_PART},{values}"));
    let selected = objects(&chart, &["PodMonitor", "PrometheusRule"]);
    assert_eq!(selected.len(), 4);
    assert!(
        selected.iter().all(|object| object["metadata"]["labels"] == json!({"release": "stack"}))
    );
    let endpoints = objects(&chart, &["PodMonitor"])[0]["spec"]["podMetricsEndpoints"].clone();
    for part in objects(&chart, &["Deployment", "DaemonSet"]) {
        let port = &part["spec"]["template"]["spec"]["containers"][0]["ports"][0]["name"];
        let endpoint =
            endpoints.as_array().unwrap().iter().find(|endpoint| endpoint["port"] == *port);
        assert_eq!(endpoint.unwrap()["interval"], "10s");
    }
    let authority = &endpoints[1]["tlsConfig"]["ca"]["secret"];
    let secret = &objects(&chart, &["Secret"])[0];
    assert_eq!(authority["name"], secret["metadata"]["name"]);
    assert!(secret["data"][authority["key"].as_str().unwrap()].is_string());
}

#[test]
fn one_value_runs_three_witnesses_which_in_shadow_mode_can_only_report() {
    let Some(_) = program("helm") else { return };
    let chart = rendered("rescue.enabled=true");
    let spec = &objects(&chart, &["Deployment"])[0]["spec"];
    let pod = &spec["template"]["spec"];
    assert_eq!(spec["replicas"], 3);
    assert_eq!(pod["topologySpreadConstraints"][0]["topologyKey"], "topology.kubernetes.io/zone");
    assert!(pod["containers"][0]["args"].to_string().contains("--rescue"));
    let roles = objects(&chart, &["Role", "ClusterRole"]);
    let rules = roles.iter().flat_map(|role| role["rules"].as_array().unwrap());
    let writes = rules
        .filter(|rule| ![json!(["get"]), json!(["get", "list", "watch"])].contains(&rule["verbs"]));
    let named = writes.map(|rule| json!([rule["resources"], rule["resourceNames"], rule["verbs"]]));
    let expected = json!([
        [["leases"], null, ["create"]],
        [["leases"], ["nodeloss-witnesses"], ["get", "patch"]]
    ]);
    assert_eq!(Value::from_iter(named), expected);
}

#[test]
fn a_misspelt_value_is_an_error() {
    let Some(_) = program("helm") else { return };
    for (value, named) in [
        ("nodeSelectors.pool=system", "nodeSelectors"),
        ("image.repo=nodeloss", "repo"),
        ("controller.mode=replaces", "mode"),
        ("controller.resources.limit.cpu=1", "limit"),
        ("exporter.enable=true", "enable"),
        ("fencing.secret={bmc}", "secret"),
        ("monitoring.interval=10", "interval"),
        ("webhook.tolerations[0].efect=NoSchedule", "efect"),
    ] {
        let ran = helm(&["template", "nodeloss"], value);
        assert!(ran.code != Some(0) && ran.stderr.contains(named), "{value}: {}", ran.stderr);
    }
}

fn copy_chart(to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    run(Command::new("cp").arg("-R").arg(repository().join("deploy/helm/nodeloss")).arg(to), b"")
        .text();
}

/// `helm upgrade --reuse-values` puts the installed release's defaults in place of the chart's.
#[test]
fn it_renders_the_same_from_the_first_releases_values_and_as_a_subchart() {
    let Some(helm) = program("helm") else { return };
    let folder = tempfile::tempdir().unwrap();
    let (reused, parent) = (folder.path().join("reused"), folder.path().join("parent"));
    copy_chart(&reused);
    let old_values = repository().join("crates/nodeloss/tests/samples/chart-values-0.1.0.yaml");
    fs::copy(old_values, reused.join("values.yaml")).unwrap();
    copy_chart(&parent.join("charts/nodeloss"));
    let dependency = json!({"name": "nodeloss", "version": "*", "condition": "nodeloss.enabled"});
    let manifest = json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(parent.join("Chart.yaml"), manifest.to_string()).unwrap();
    fs::write(parent.join("values.yaml"), "{global: {region: eu}, nodeloss: {enabled: true}}")
        .unwrap();

    let kinds = ["Deployment", "DaemonSet", "PodDisruptionBudget", "PodMonitor", "PrometheusRule"];
    for mode in INSTALLATIONS {
        let values = format!("{mode},{EVERY_PART}");
        let expected = objects(&rendered(&values), &kinds);
        for (chart, prefix) in [(&reused, ""), (&parent, "nodeloss.")] {
            let mut helm = Command::new(&helm);
            helm.env("KUBECONFIG", "/nonexistent/kubeconfig")
                .args(["template", "nodeloss"])
                .arg(chart);
            let values = values.split(',').chain(["webhook.policy=rules: []"]);
            helm.arg("--namespace=kube-system")
                .args(values.map(|value| format!("--set={prefix}{value}")));
            assert_eq!(objects(&run(&mut helm, b"").text(), &kinds), expected);
        }
    }
}

fn install_in_replace_mode(sandbox: &Sandbox, flags: &[&str]) -> Ran {
    let mut helm = Command::new(Programs::locate("helm").unwrap());
    helm.env("KUBECONFIG", sandbox.kubeconfig()).args(["install", "other"]);
    helm.arg(repository().join("deploy/helm/nodeloss")).arg("--set=controller.mode=replace");
    run(helm.args(["--namespace=other", "--create-namespace"]).args(flags), b"")
}

pub fn refuses_a_selector_that_no_control_plane_host_matches(sandbox: &Sandbox, host: &str) {
    sandbox
        .kubectl(["label", "node", host, "node-role.kubernetes.io/control-plane=", "pool=system"])
        .unwrap();
    let install = |pool| {
        install_in_replace_mode(
            sandbox,
            &["--dry-run=server", &format!("--set=nodeSelector.pool={pool}")],
        )
    };
    install("system").text();
    assert!(install("workers").stderr.contains("the controller would run nowhere"));
}

/// Outside `kube-system`, the controller's requests get the priorities that they would have inside.
pub fn keeps_its_priority_in_another_namespace(sandbox: &Sandbox) {
    install_in_replace_mode(sandbox, &[]).text();
    let kubeconfig = sandbox.account_kubeconfig("other", "other").unwrap();
    let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
    for (path, flow) in [
        (
            "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/nodeloss-controller",
            r#"other-leader-election",priority_level="leader-election""#,
        ),
        ("/api/v1/nodes", r#"other-controller",priority_level="workload-high""#),
    ] {
        eventually(flow, || {
            let _ = sandbox.kubectl([&kubeconfig, "get", "--raw", path]);
            let metrics =
                String::from_utf8(sandbox.kubectl(["get", "--raw", "/metrics"]).unwrap()).unwrap();
            metrics.contains(&format!(
                "apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{flow}"
            ))
        });
    }
}
