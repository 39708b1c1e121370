//! The webhook's process, called as the API server calls it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::pods::timed;
use super::saved;
use crate::build::*;
use crate::rig::{Running, eventually};
use crate::run::{Ran, command, run};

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
    let own = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    (own.cert.pem(), own.signing_key.serialize_pem())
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

    fn command(&self) -> Command {
        let mut webhook = command();
        webhook.current_dir(&self.0).args(["webhook", "--policy=policy.yaml", "-n", "nodeloss"]);
        webhook.args(["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"]);
        webhook.arg("--listen=127.0.0.1:0");
        webhook
    }
}

struct Server {
    running: Running,
    files: Files,
    trusted: String,
}

impl Server {
    fn start() -> Self {
        let files = Files::new();
        let trusted = fs::read_to_string(files.path("tls.crt")).unwrap();
        Self { running: Running::start(&mut files.command()), files, trusted }
    }

    /// It prints the body, then the status.
    fn call(&self, path: &str, body: Option<&[u8]>) -> Ran {
        let (mut curl, authority) = (Command::new("curl"), saved(&self.trusted));
        curl.args(["-q", "-sS", "--noproxy", "*", "-w", "\n%{http_code}", "--cacert"]);
        curl.arg(authority.path())
            .arg(format!("https://127.0.0.1:{}{path}", port_of(&self.running)));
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
    let _silent = std::net::TcpStream::connect(("127.0.0.1", port_of(&server.running))).unwrap();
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
    server.running.stop();
}

#[test]
fn a_bad_file_keeps_the_last_good_one_until_it_is_mended() {
    let mut server = Server::start();
    let policy = server.files.path("policy.yaml");
    assert_eq!(server.seconds(), 30);
    replace(&policy, "rules: [{seconds: soon}]");
    server.running.wait_for_log("policy.yaml:1: rules[0].seconds");
    assert_eq!(server.seconds(), 30);
    fs::remove_file(&policy).unwrap();
    server.running.wait_for_log("no such file");
    assert_eq!(server.seconds(), 30);
    replace(&policy, "rules: [{seconds: 45}]");
    eventually("the new policy", || server.seconds() == 45);
    assert_eq!(server.patch(json!({"namespace": "nodeloss"})), Value::Null);

    let (certificate, key) = identity("127.0.0.1");
    replace(&server.files.path("tls.crt"), &certificate);
    server.running.wait_for_log("keeping the last good certificate");
    assert_eq!(server.seconds(), 45);
    replace(&server.files.path("tls.key"), key);
    server.running.wait_for_log("reloaded the certificate");
    assert_ne!(server.call("/healthz", None).code, Some(0));
    server.trusted = certificate;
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
        run(&mut files.command(), b"").refuses(cause);
    }
    super::with_policy(super::sample(), "webhook", b"").refuses("to serve, give --namespace");
}
