//! Two recorders through a real loss, under the chart's RBAC, and their recordings fetched.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use nodeloss_sandbox::{Sandbox, has_condition};
use serde_json::{Value, json};

use super::seconds;
use crate::build::*;
use crate::rig::{Running, eventually, pause, times};
use crate::run::{Answer, command, run};
use crate::sandbox::{self, PODS};

/// The exporters are not told the grace period, and so assume 50 s.
const GRACE: &str = "--node-monitor-grace-period=14s";
const PERIOD: &str = "--node-monitor-period=1s";

/// By pod address, the loopback port of the exporter that stands for that pod.
type Ports = Arc<Mutex<BTreeMap<String, u16>>>;

/// The API server reaches pods through this, as through Konnectivity, so that it dials no address.
fn serve_pod_network(socket: &Path, ports: Ports) {
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || {
        for mut server in listener.incoming().flatten() {
            let lines = BufReader::new(&server).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let address = head.first().and_then(|line| line.split([' ', ':']).nth(1));
            let port = address.and_then(|address| ports.lock().unwrap().get(address).copied());
            let Some(mut pod) = port.and_then(|it| TcpStream::connect(("127.0.0.1", it)).ok())
            else {
                continue;
            };
            write!(server, "HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let (mut from_server, mut to_pod) =
                (server.try_clone().unwrap(), pod.try_clone().unwrap());
            std::thread::spawn(move || io::copy(&mut from_server, &mut to_pod));
            std::thread::spawn(move || {
                io::copy(&mut pod, &mut server).and(server.shutdown(Shutdown::Both))
            });
        }
    });
}

fn pod_network_flag(folder: &Path, ports: &Ports) -> String {
    let (socket, file) = (folder.join("pods.sock"), folder.join("egress.json"));
    serve_pod_network(&socket, ports.clone());
    let connection =
        json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
    let config = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    });
    fs::write(&file, config.to_string()).unwrap();
    format!("--egress-selector-config-file={}", file.display())
}

fn port(exporter: &Running) -> u16 {
    exporter.wait_for_log("address=127.0.0.1:");
    let log = exporter.log();
    log.split_once("address=127.0.0.1:").unwrap().1.lines().next().unwrap().parse().unwrap()
}

fn ready_pods(sandbox: &Sandbox, path: &str, wanted: usize) -> Vec<Value> {
    let is_ready = |pod: &&Value| has_condition(pod, "Ready", "True");
    sandbox
        .wait_until("pods", path, |pods| pods.iter().filter(is_ready).count() == wanted)
        .unwrap();
    sandbox.list(path).unwrap()
}

/// Returns the addresses of the chart's two recorders, whose pods run nothing.
fn install(sandbox: &Sandbox) -> Vec<String> {
    crate::chart::apply(sandbox, "controller.enabled=false,exporter.record.enabled=true", "none");
    let disks = ["disk-0", "disk-1"].map(|name| {
        let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/nonexistent"}});
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
    });
    sandbox.apply(disks).unwrap();
    let pods = ready_pods(sandbox, "/api/v1/namespaces/kube-system/pods", 2);
    assert_ne!(pods[0]["spec"]["volumes"], pods[1]["spec"]["volumes"]);
    pods.iter().map(|pod| pod["status"]["podIP"].as_str().unwrap().to_owned()).collect()
}

/// `web` has one pod, on `a-1`. `api` has one there and one on `a-2`.
fn open_shop(sandbox: &Sandbox) {
    sandbox.add_nodes([node("a-1")]).unwrap();
    ["a-2", "a-3"].into_iter().for_each(|node| sandbox.cordon(node).unwrap());
    let services = ["web", "api"].map(|name| service(name, json!({})));
    let owners = ["web", "api"].map(|name| owner("Deployment", name, 1, tolerating(5)));
    sandbox.apply(owners.into_iter().chain(services)).unwrap();
    ready_pods(sandbox, PODS, 2);
    sandbox.cordon("a-1").unwrap();
    sandbox.kubectl(["uncordon", "a-2", "a-3"]).unwrap();
    sandbox.apply([owner("Deployment", "api", 2, tolerating(5))]).unwrap();
    ready_pods(sandbox, PODS, 3);
    sandbox.kubectl(["uncordon", "a-1"]).unwrap();
}

#[track_caller]
fn assert_covers(range: &Value, truth: f64) {
    let [least, most] = [0, 1].map(|end| range[end].as_f64().unwrap());
    assert!(least - 2.0 <= truth && truth <= most + 2.0 && most - least <= 6.0, "{range}: {truth}");
}

fn status(port: u16, path: &str, token: &str) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\nX-Nodeloss-Token: {token}\r\n\r\n").unwrap();
    io::read_to_string(stream).unwrap()[9..12].to_owned()
}

fn only_the_authorised_are_served(sandbox: &Sandbox, port: u16) {
    let token = |account: &str, audience: &str| {
        let arguments = format!("create token -n kube-system {account} {audience}");
        String::from_utf8(sandbox.kubectl(arguments.split_whitespace()).unwrap()).unwrap()
    };
    let ours = "--audience=recordings.nodeloss.io";
    for (path, token, expected) in [
        ("/recordings", String::new(), "401"),
        ("/recordings/recording-1.jsonl/0", "made-up".to_owned(), "401"),
        ("/recordings", token("nodeloss-recordings", ""), "401"),
        ("/recordings", token("nodeloss-exporter", ours), "403"),
        ("/recordings", token("nodeloss-recordings", ours), "200"),
        ("/recordings/..%2Fegress.json/0", token("nodeloss-recordings", ours), "404"),
    ] {
        assert_eq!(status(port, path, token.trim()), expected, "{path}");
    }
}

#[test]
fn a_loss_outlives_its_events_and_one_recorder() {
    let (folder, ports) = (tempfile::tempdir().unwrap(), Ports::default());
    let options = sandbox::options(&[&pod_network_flag(folder.path(), &ports)], &[GRACE, PERIOD]);
    let Some((sandbox, _turn)) = sandbox::start_with(&options) else { return };
    sandbox.add_nodes(["a-2", "a-3"].map(node)).unwrap();
    let addresses = install(&sandbox);
    open_shop(&sandbox);
    let kubeconfig = sandbox.account_kubeconfig("kube-system", "nodeloss-exporter").unwrap();
    let volumes = ["first", "second"].map(|name| folder.path().join(name));
    let start = |replica: usize| {
        let mut exporter = command();
        exporter.env("KUBECONFIG", &kubeconfig).args(["exporter", "--listen=127.0.0.1:0", PERIOD]);
        let exporter = Running::start(exporter.arg("--record").arg(&volumes[replica]));
        ports.lock().unwrap().insert(addresses[replica].clone(), port(&exporter));
        eventually("a recording", || !exporter.get("/metrics").contains("written_bytes_total 0\n"));
        exporter
    };
    let (first, second) = (start(0), start(1));
    pause(2.0);

    let witness = sandbox.record().unwrap();
    sandbox.silence("a-1").unwrap();
    let (lost, lost_at) = (witness.started.elapsed().as_secs_f64(), jiff::Timestamp::now());
    let unknown = r#"nodeloss_forecast_events_total{kind="node-unknown",result="outside"} 1"#;
    eventually(unknown, || first.get("/metrics").contains(unknown));
    drop(first);
    let is_replacement = |pod: &Value| {
        let (app, node) = (&pod["metadata"]["labels"]["app"], &pod["spec"]["nodeName"]);
        app == "web" && node != "a-1" && has_condition(pod, "Ready", "True")
    };
    sandbox.wait_until("a replacement", PODS, |pods| pods.iter().any(is_replacement)).unwrap();
    let replacement = sandbox.list(PODS).unwrap().into_iter().find(is_replacement).unwrap();
    let ready = replacement["status"]["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["type"] == "Ready");
    let down = seconds(&ready.unwrap()["lastTransitionTime"]) - seconds(&json!(lost_at));
    ready_pods(&sandbox, PODS, 3);
    let old =
        sandbox.list(PODS).unwrap().into_iter().find(|pod| {
            pod["spec"]["nodeName"] == "a-1" && pod["metadata"]["labels"]["app"] == "web"
        });
    let old = format!("prod/{}", old.unwrap()["metadata"]["name"].as_str().unwrap());
    let dead = times(&witness.finish(), "endpoint-removed", &old)[0] - lost;

    // With the node back and its old pods gone, the cluster shows next to nothing.
    sandbox.recover("a-1").unwrap();
    sandbox.wait_until("the old pods to go", PODS, |pods| pods.len() == 3).unwrap();
    for namespace in ["prod", "default"] {
        sandbox
            .kubectl(["delete", "--raw", &format!("/api/v1/namespaces/{namespace}/events")])
            .unwrap();
    }
    pause(2.0);
    let agrees = |report: &Answer| {
        let (web, api) =
            (report.named("services", "prod/web"), report.named("services", "prod/api"));
        assert_covers(&web["downFor"], down);
        assert_covers(&web["deadFor"], dead);
        assert_covers(&web["emptyFor"], down - dead);
        assert_covers(&report.named("workloads", "prod/web")["downFor"], down);
        assert_eq!((&api["downFor"], &api["emptyFor"]), (&json!([0, 0]), &json!([0, 0])));
        assert_eq!((report.all("nodes").len(), report.all("pods").len()), (1, 2), "{:#}", report.0);
        let [score] = report.all("forecasts") else { panic!("{:#}", report.0) };
        assert_eq!(
            (&score["suspect"]["setting"], &score["suspect"]["assumed"]),
            (&json!("node-monitor-grace-period"), &json!(true))
        );
    };
    let postmortem = |arguments: &[&Path]| {
        run(command().args(["postmortem", "-o", "json"]).args(arguments), b"").json()
    };
    agrees(&postmortem(&[&volumes[0], &volumes[1]]));

    let fetch = || {
        let mut fetch = command();
        run(
            fetch.env("KUBECONFIG", sandbox.guest_kubeconfig()).args([
                "postmortem",
                "--fetch",
                "-o",
                "json",
            ]),
            b"",
        )
    };
    fetch().refuses("cannot list the exporters in kube-system");
    let binding =
        "create rolebinding guest -n kube-system --role=nodeloss-recordings-reader --user=guest";
    sandbox.kubectl(binding.split(' ')).unwrap();
    eventually("the binding to apply", || fetch().code == Some(0));
    let fetched = fetch().json();
    agrees(&fetched);
    fetched.mentions("notes", "nodeloss-exporter-0 could not be fetched");
    only_the_authorised_are_served(&sandbox, port(&second));

    // The killed recorder goes on from its own file, and admits what it missed.
    start(0).stop();
    let alone = postmortem(&[&volumes[0]]);
    assert_eq!(alone.all("gaps").len(), 1, "{:#}", alone.0);
    let range = &alone.named("workloads", "prod/web")["downFor"];
    assert!(
        range[0].as_f64() <= Some(down + 2.0) && range[1].as_f64() >= Some(down - 2.0),
        "{:#}",
        alone.0
    );
    assert_eq!(alone.named("workloads", "prod/web")["stillDown"], false);
}
