//! The API client: credentials that change, connections that die, and page tokens that expire.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use nodeloss_sandbox::Sandbox;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::build::*;
use crate::rig::{Running, eventually};
use crate::run::{command, run};
use crate::sandbox;

/// The sandbox's kubeconfig, with one field replaced.
fn kubeconfig(sandbox: &Sandbox, file: &Path, field: &str, value: Value) -> PathBuf {
    let mut config: Value = fs::read_to_string(sandbox.kubeconfig()).unwrap().parse().unwrap();
    *config.pointer_mut(field).unwrap() = value;
    fs::write(file, config.to_string()).unwrap();
    file.to_owned()
}

fn shadow(kubeconfig: &Path) -> Running {
    let mut controller = command();
    controller.env("KUBECONFIG", kubeconfig).args([
        "controller",
        "--mode=shadow",
        "--listen=127.0.0.1:0",
    ]);
    let running = Running::start(&mut controller);
    running.wait_for_log("now active");
    running
}

/// A credential plugin that prints what it was last given, and counts its runs.
struct Plugin(PathBuf);

impl Plugin {
    const API: &str = "client.authentication.k8s.io/v1";

    fn new(path: PathBuf, status: Value) -> Self {
        fs::write(&path, "#!/bin/sh\nPATH=/usr/bin:/bin\necho >>\"$0.runs\"\ncat \"$0.json\"\n")
            .unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        let plugin = Self(path);
        plugin.give(status);
        plugin
    }

    fn give(&self, status: Value) {
        let credential =
            json!({"apiVersion": Self::API, "kind": "ExecCredential", "status": status});
        fs::write(self.0.with_extension("next"), credential.to_string()).unwrap();
        fs::rename(self.0.with_extension("next"), self.0.with_extension("json")).unwrap();
    }

    fn runs(&self) -> u64 {
        fs::metadata(self.0.with_extension("runs")).unwrap().len()
    }

    fn kubeconfig(&self, sandbox: &Sandbox) -> PathBuf {
        let exec = json!({"apiVersion": Self::API, "command": self.0, "interactiveMode": "Never"});
        kubeconfig(
            sandbox,
            &self.0.with_extension("config"),
            "/users/0/user",
            json!({"exec": exec}),
        )
    }
}

/// An administrator's certificate, as a plugin gives it.
fn certificate(authority: &CertifiedIssuer<'_, KeyPair>, lasting: u64) -> Value {
    let end = SystemTime::now() + Duration::from_secs(lasting);
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    params.not_after = end.into();
    json!({
        "clientCertificateData": params.signed_by(&key, authority).unwrap().pem(),
        "clientKeyData": key.serialize_pem(),
        "expirationTimestamp": jiff::Timestamp::try_from(end).unwrap(),
    })
}

/// Forwards connections to `target`. Raising the count freezes those that are open, as a firewall
/// that has lost its state does.
fn proxy(target: String) -> (u16, Arc<AtomicUsize>) {
    let (listener, freezes) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let answer = (listener.local_addr().unwrap().port(), freezes.clone());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&target) else { return };
            let born = freezes.load(Ordering::SeqCst);
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to, freezes) =
                    (from.try_clone().unwrap(), to.try_clone().unwrap(), freezes.clone());
                std::thread::spawn(move || {
                    let (mut buffer, is_open) =
                        ([0; 16384], || freezes.load(Ordering::SeqCst) == born);
                    while let Ok(count @ 1..) = from.read(&mut buffer) {
                        if is_open() && to.write_all(&buffer[..count]).is_err() {
                            break;
                        }
                    }
                    if is_open() {
                        let _ = to.shutdown(Shutdown::Both);
                    }
                });
            }
        }
    });
    answer
}

#[test]
fn a_controller_renews_its_credentials_and_its_connections() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    fs::write(path("ca.crt"), authority.pem()).unwrap();
    let trust = format!("--client-ca-file={}", path("ca.crt").display());
    let Some((sandbox, _turn)) = sandbox::start_with(&sandbox::options(&[&trust], &[])) else {
        return;
    };
    let kubectl = |arguments: &str| {
        String::from_utf8(sandbox.kubectl(arguments.split(' ')).unwrap()).unwrap()
    };
    sandbox.add_nodes(zone("a", 2)).unwrap();
    kubectl(
        "create clusterrolebinding all --clusterrole=cluster-admin --group=system:serviceaccounts",
    );
    let token = |account: &str| {
        kubectl(&format!("create serviceaccount {account}"));
        kubectl(&format!("create token {account}")).trim().to_owned()
    };

    let server =
        kubectl("config view -o jsonpath={.clusters[0].cluster.server}").replace("https://", "");
    let (port, freezes) = proxy(server);
    let address = json!(format!("https://127.0.0.1:{port}"));
    let frozen =
        shadow(&kubeconfig(&sandbox, &path("proxied"), "/clusters/0/cluster/server", address));
    freezes.fetch_add(1, Ordering::SeqCst);

    let first = token("first");
    fs::write(path("token"), format!("{first}\n")).unwrap();
    let by_file = shadow(&kubeconfig(
        &sandbox,
        &path("by-file"),
        "/users/0/user",
        json!({"tokenFile": path("token")}),
    ));
    let tokens = Plugin::new(path("tokens"), json!({"token": first}));
    let by_plugin = shadow(&tokens.kubeconfig(&sandbox));
    let second = token("second");
    fs::write(path("token"), format!("{second}\n")).unwrap();
    tokens.give(json!({"token": second}));
    let runs = tokens.runs();
    kubectl("delete serviceaccount first");

    let certificates = Plugin::new(path("certificates"), certificate(&authority, 20));
    let by_certificate = shadow(&certificates.kubeconfig(&sandbox));
    certificates.give(certificate(&authority, 3600));
    let certificate_runs = certificates.runs();
    eventually("the plugins", || tokens.runs() > runs && certificates.runs() > certificate_runs);

    // Each sees this only through a new connection, or with its new credentials.
    sandbox.sicken("a-1").unwrap();
    frozen.wait_for_log("watch interrupted");
    for controller in [&frozen, &by_file, &by_plugin, &by_certificate] {
        controller.wait_for_log("tainting");
        eventually("readiness", || controller.get("/readyz").contains(" 200 "));
    }
    assert!(!by_certificate.log().contains("401"), "it renews before the certificate is refused");
}

#[test]
fn an_expired_page_token_makes_it_list_again() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).concat();
            let page = |items: Vec<Value>, next: &str| json!({"apiVersion": "v1", "kind": "List", "metadata": {"continue": next}, "items": items});
            let (code, body) = match request {
                request if request.contains("/pods") => {
                    (200, page(replicas("web", &["a-2"], json!({})), ""))
                }
                request if !request.contains("/nodes") => (404, json!({})),
                request if request.contains("continue=") => {
                    (410, json!({"kind": "Status", "code": 410}))
                }
                request if request.contains("limit=") => (200, page(zone("gone", 1), "next")),
                _ => (200, page(zone("a", 2), "")),
            };
            let body = if code == 404 { "not found".to_owned() } else { body.to_string() };
            let _ = write!(stream, "HTTP/1.1 {code} -\r\nConnection: close\r\n\r\n{body}");
        }
    });
    let config = json!({
        "current-context": "mock",
        "clusters": [{"name": "mock", "cluster": {"server": server}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config.to_string()).unwrap();
    let forecast = |node| {
        run(command().env("KUBECONFIG", file.path()).args(["forecast", "--node", node]), b"")
    };
    assert!(forecast("a-2").text().contains("a-2"));
    forecast("gone-1").refuses("gone-1");
}
