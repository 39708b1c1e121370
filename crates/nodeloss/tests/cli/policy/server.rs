//! The webhook's process, called as the API server calls it.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::pods::timed;
use super::saved;
use crate::build::*;
use crate::rig::{Running, eventually};
use crate::run::{Ran, command, run};
use crate::serving::{BrokenLog, free_port, metric, outlasts_idle_clients};

/// The port that it logged, as text or as JSON.
pub fn port_of(webhook: &Running) -> u16 {
    webhook.wait_for_log("127.0.0.1:");
    let log = webhook.log();
    let after = log.split_once("127.0.0.1:").unwrap().1;
    after.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

/// At once, as the kubelet does.
pub fn replace(file: &Path, text: impl AsRef<[u8]>) {
    let next = file.with_extension("next");
    fs::write(&next, text).unwrap();
    fs::rename(next, file).unwrap();
}

/// A certificate and its key.
pub fn identity(host: &str) -> (String, String) {
    let issued = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    (issued.cert.pem(), issued.signing_key.serialize_pem())
}

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let (files, (certificate, key)) = (Self(TempDir::new().unwrap()), identity("127.0.0.1"));
        replace(&files.path("policy.yaml"), "rules: [{name: all, seconds: 30}]");
        replace(&files.path("tls.crt"), certificate);
        replace(&files.path("tls.key"), key);
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, port: u16) -> Command {
        let mut webhook = command();
        webhook.current_dir(&self.0).args(["webhook", "--policy=policy.yaml", "-n", "nodeloss"]);
        webhook.args(["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]);
        webhook.arg(format!("--listen=127.0.0.1:{port}"));
        webhook
    }
}

struct Server {
    running: Running,
    files: Files,
    trusted: String,
    port: u16,
}

impl Server {
    fn start() -> Self {
        let files = Files::new();
        let trusted = fs::read_to_string(files.path("tls.crt")).unwrap();
        let running = Running::start(&mut files.command(0));
        Self { port: port_of(&running), running, files, trusted }
    }

    fn metric(&self, series: &str) -> f64 {
        metric(&self.call("/metrics", None).text(), series)
    }

    /// Sends this much of a larger request, unless the server hangs up first.
    fn send_part(&self, body: &[u8]) -> TcpStream {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.trusted.as_bytes()).unwrap()).unwrap();
        #[allow(deprecated, reason = "it is the provider that the webhook has")]
        let config =
            rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        let tls = rustls::ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap());
        let socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let mut stream = rustls::StreamOwned::new(tls.unwrap(), socket);
        write!(stream, "POST /mutate HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len() + 1)
            .unwrap();
        let _ = stream.write_all(body);
        stream.sock
    }

    /// It prints the body, then the status.
    fn call(&self, path: &str, body: Option<&[u8]>) -> Ran {
        let (mut curl, authority) = (Command::new("curl"), saved(&self.trusted));
        curl.args(["-q", "-sS", "--noproxy", "*", "-w", "\n%{http_code}", "--cacert"]);
        curl.arg(authority.path()).arg(format!("https://127.0.0.1:{}{path}", self.port));
        curl.args(body.map(|_| ["--data-binary", "@-"]).into_iter().flatten());
        run(&mut curl, body.unwrap_or_default())
    }

    /// Asserts that the request is allowed, and returns the patch or null.
    #[track_caller]
    fn patch(&self, changes: Value) -> Value {
        let text = self.call("/mutate", Some(review(changes).to_string().as_bytes())).text();
        let answer: Value = serde_json::from_str(text.strip_suffix("\n200").unwrap()).unwrap();
        let response = &answer["response"];
        assert_eq!((&response["uid"], &response["allowed"]), (&json!("u-1"), &json!(true)));
        let decode = |text| serde_json::from_slice(&STANDARD.decode(text).unwrap()).unwrap();
        response["patch"].as_str().map_or(Value::Null, decode)
    }

    fn seconds(&self) -> Value {
        self.patch(json!({}))[0]["value"].clone()
    }
}

fn review(changes: Value) -> Value {
    let tolerations = [timed("not-ready", 300), timed("unreachable", 300)];
    let request = json!({
        "uid": "u-1", "operation": "CREATE", "namespace": "prod",
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "object": {"metadata": {"generateName": "web-"}, "spec": {"tolerations": tolerations}},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request.with(changes)})
}

#[test]
fn it_changes_only_new_pods_and_refuses_none() {
    let server = Server::start();
    // A client that connects and says nothing holds up nobody.
    let _silent = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    assert_eq!(server.seconds(), 30);
    for changes in [
        json!({"operation": "UPDATE"}),
        json!({"operation": "DELETE", "object": null}),
        json!({"subResource": "binding"}),
        json!({"resource": {"group": "apps", "resource": "deployments"}}),
        json!({"namespace": "nodeloss"}),
        json!({"object": {"spec": tolerating(30)}}),
        json!({"object": {"spec": {"tolerations": "none"}}}),
        json!({"object": 7}),
    ] {
        assert_eq!(server.patch(changes.clone()), Value::Null, "{changes}");
    }
    let padded = |bytes| json!({"object": {"metadata": {"annotations": {"a": "x".repeat(bytes)}}}});
    assert_eq!(server.patch(padded(3 << 20))[0]["value"], 30);
    // The server may close while curl still sends, so its log is the witness.
    server.call("/mutate", Some(review(padded(5 << 20)).to_string().as_bytes()));
    server.running.wait_for_log("length limit exceeded");
    for body in ["", "{}", "[[[", "\u{0}"] {
        assert!(server.call("/mutate", Some(body.as_bytes())).text().ends_with("\n400"));
    }
    assert_eq!(server.call("/healthz", None).text(), "ok\n200");
    let requests =
        |result| server.metric(&format!("nodeloss_webhook_requests_total{{result=\"{result}\"}}"));
    assert_eq!(["changed", "unchanged", "unreadable"].map(requests), [2.0, 6.0, 7.0]);
    assert_eq!(server.metric("nodeloss_webhook_request_duration_seconds_count"), 15.0);
    server.running.stop();
}

#[test]
fn idle_clients_and_slow_bodies_cost_no_pod_its_tolerations() {
    let server = Server::start();
    // The first bytes of a TLS handshake.
    outlasts_idle_clients(server.port, &[22, 3, 1], |path| server.call(path, None).text());

    let body = vec![b' '; 3 << 20];
    let _slow = Vec::from_iter((0..100).map(|_| server.send_part(&body)));
    assert_eq!(server.seconds(), 30);
    let status = fs::read_to_string(format!("/proc/{}/status", server.running.id())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<usize>().unwrap() < 150 << 10, "{peak} KiB for 300 MiB of bodies");
    server.running.wait_for_log("the request body did not arrive in time");
}

#[test]
fn a_broken_log_loses_only_log_lines() {
    // Each of these is logged with its pod's name, and together they overflow the log's backlog.
    let long_name = json!({"object": {"metadata": {"name": "x".repeat(1 << 20)}}});
    for log in BrokenLog::ALL {
        let (files, port, (stderr, _unread)) = (Files::new(), free_port(), log.open());
        let trusted = fs::read_to_string(files.path("tls.crt")).unwrap();
        let running = Running::logging_to(&mut files.command(port), stderr);
        let server = Server { running, files, trusted, port };
        eventually("the port", || server.call("/healthz", None).code == Some(0));
        (0..5).for_each(|_| assert_eq!(server.patch(long_name.clone())[0]["value"], 30));
        eventually("the count", || server.metric("nodeloss_dropped_log_lines_total") > 0.0);
        server.running.stop();
    }
}

#[test]
fn a_pods_name_stays_text_in_the_log() {
    let server = Server::start();
    server.patch(json!({"object": {"metadata": {"name": "\u{1b}[2J\u{9b}\u{202e}\nforged"}}}));
    server.running.wait_for_log("forged");
    let log = server.running.log();
    assert!(log.is_ascii() && !log.contains('\u{1b}') && !log.contains("\nforged"), "{log}");
}

#[test]
fn a_bad_file_keeps_the_last_good_one_until_it_is_mended() {
    let mut server = Server::start();
    let policy = server.files.path("policy.yaml");
    assert_eq!(server.seconds(), 30);
    replace(&policy, "rules: [{seconds: soon}]");
    server.running.wait_for_log("policy.yaml:1: rules[0].seconds");
    assert_eq!(server.seconds(), 30);
    let has_failed =
        |server: &Server| server.metric("nodeloss_webhook_reload_failed{file=\"policy\"}");
    assert_eq!(has_failed(&server), 1.0);
    fs::remove_file(&policy).unwrap();
    server.running.wait_for_log("no such file");
    assert_eq!(server.seconds(), 30);
    replace(&policy, "rules: [{seconds: 45}]");
    eventually("the new policy", || server.seconds() == 45);
    assert_eq!(has_failed(&server), 0.0);
    assert_eq!(server.patch(json!({"namespace": "nodeloss"})), Value::Null);

    let (certificate, key) = identity("127.0.0.1");
    replace(&server.files.path("tls.crt"), &certificate);
    server.running.wait_for_log("keeping the last good certificate");
    assert_eq!(server.seconds(), 45);
    replace(&server.files.path("tls.key"), key);
    server.running.wait_for_log("reloaded the certificate");
    assert_ne!(server.call("/healthz", None).code, Some(0));
    server.trusted = certificate;
    eventually("the count", || server.metric("nodeloss_webhook_failed_handshakes_total") == 1.0);
    assert_eq!(server.seconds(), 45);
}

#[test]
fn it_does_not_start_on_a_bad_file() {
    for (name, text, cause) in [
        ("policy.yaml", "rules: 3".to_owned(), "policy.yaml:1: rules"),
        ("tls.crt", String::new(), "tls.crt: this is not a certificate"),
        ("tls.key", identity("other").0, "tls.key: this is not a private key"),
        ("tls.key", identity("other").1, "tls.key is not the key of tls.crt"),
    ] {
        let files = Files::new();
        replace(&files.path(name), text);
        run(&mut files.command(0), b"").refuses(cause);
    }
    super::with_policy(super::sample(), "webhook", b"").refuses("to serve, give --namespace");
}
