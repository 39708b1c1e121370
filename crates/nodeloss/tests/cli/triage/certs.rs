//! `nodeloss certs`, on certificates that the tests generate.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::host::*;
use super::servers::Tls;
use super::{Report, ask};
use crate::run::run;

fn base64(text: &str) -> String {
    run(Command::new("base64").arg("-w0").stdin(Stdio::piped()), text.as_bytes()).text()
}

pub fn embedding((certificate, key): &(String, String)) -> String {
    let user =
        json!({"client-certificate-data": base64(certificate), "client-key-data": base64(key)});
    json!({"users": [{"user": user}]}).to_string()
}

fn column(report: &Report, field: &str) -> Vec<Value> {
    report.0["certificates"]
        .as_array()
        .unwrap()
        .iter()
        .map(|certificate| certificate[field].clone())
        .collect()
}

fn control_plane() -> Host {
    let host = Host::kubeadm();
    host.write("/etc/kubernetes/pki/ca.crt", &(issue(-4000, -9).0 + &issue(-10, 3640).0));
    host.write("/etc/kubernetes/pki/etcd/peer.crt", &issue(-10, 45).0.replace('\n', "\r\n"));
    host.write("/etc/kubernetes/admin.conf", &embedding(&issue(-10, 100)));
    host
}

#[test]
fn they_are_listed_soonest_first_and_the_status_follows_the_warning() {
    let host = control_plane();
    let fine = host.certs("");
    let paths = [
        "/etc/kubernetes/pki/etcd/peer.crt",
        "/etc/kubernetes/admin.conf",
        CLIENT,
        "/etc/kubernetes/pki/ca.crt",
    ];
    assert_eq!((column(&fine, "path"), fine.1), (paths.map(Value::from).into(), 0));
    assert_eq!(column(&fine, "role"), ["control-plane", "other", "kubelet-client", "authority"]);
    assert_eq!((host.certs("--warn 45d").1, host.certs("--warn 45d2h").1), (0, 1));
    host.client_certificate(-400, -3);
    host.write("/etc/kubernetes/admin.conf", &embedding(&issue(5, 100)));
    let bad = host.certs("--warn 1200h");
    assert_eq!(
        (column(&bad, "state"), bad.1),
        (["expired", "expiring", "not-yet-valid", "valid"].map(Value::from).into(), 1)
    );
    let text = ask(host.nodeloss("certs"), PATIENT).stdout;
    assert!(
        text.starts_with("w1: 4 certificates; 1 expired, 1 not yet valid.\n")
            && text.contains("expired 2d ago"),
        "{text}"
    );
}

#[test]
fn what_cannot_be_read_is_not_called_fine() {
    ask(Host::bare().nodeloss("certs"), PATIENT).refuses("found no certificates");
    let host = control_plane();
    ask(host.nodeloss("certs"), "--warn soon").refuses("such as 30d");
    host.write(
        "/etc/kubernetes/pki/apiserver.crt",
        "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n",
    );
    assert_eq!(host.certs("").has("notSeen", "apiserver.crt").1, 2);
}

#[test]
fn the_calendar_has_an_event_with_reminders_for_each_day() {
    let host = control_plane();
    host.write("/etc/kubernetes/pki/a,b;é\u{1b}.crt", &issue(-1, 45).0);
    let calendar = ask(host.nodeloss("certs"), &format!("{PATIENT} -o ics --warn 20d")).text();
    assert!(calendar.split_inclusive('\n').all(|line| line.ends_with("\r\n") && line.len() <= 77));
    let unfolded = calendar.replace("\r\n ", "");
    let values = |name: &str| -> Vec<&str> {
        unfolded.lines().filter_map(|line| line.strip_prefix(name)).collect()
    };
    assert_eq!(values("BEGIN:").len(), values("END:").len());
    assert_eq!(values("TRIGGER:")[..3], ["-P20D", "-P7D", "-P1D"]);
    let dates = column(&host.certs(""), "notAfter");
    assert_eq!(
        values("DTSTART:").last().copied(),
        Some(&*dates[4].as_str().unwrap().replace(['-', ':'], ""))
    );
    assert!(
        unfolded.contains(r"pki/a\,b\;é\\u{1b}.crt") && values("UID:").len() <= 5,
        "{unfolded}"
    );
}

#[test]
fn a_component_that_still_uses_the_old_one_needs_a_restart() {
    let (host, old) = (control_plane(), issue(-300, 65));
    let Some(server) = Tls::serve(&old) else { return };
    let (port, file) = (server.port(), "/etc/kubernetes/pki/apiserver.crt");
    host.write(CONFIG, &format!("{LENIENT}port: {port}\n"));
    host.process(
        800,
        "kube-apiserver",
        &format!("kube-apiserver --secure-port={port} --tls-cert-file={file}"),
    );
    host.process(
        801,
        "etcd",
        &format!(
            "etcd --listen-client-urls=https://{},https://x --cert-file={file}",
            server.address
        ),
    );
    host.write(file, &old.0);
    host.write("/var/lib/kubelet/pki/kubelet.crt", &old.0);
    let stale = || {
        let report = host.certs("");
        let names = column(&report, "stale")
            .into_iter()
            .filter_map(|stale| Some(stale["component"].as_str()?.to_owned()));
        (names.collect::<Vec<_>>().join(" "), report.1)
    };
    assert_eq!(stale(), (String::new(), 0));
    host.write(file, &issue(-1, 364).0);
    assert_eq!(stale(), ("etcd".to_owned(), 1));
    host.end_process(801);
    host.write("/var/lib/kubelet/pki/kubelet.crt", &issue(-1, 365).0);
    assert_eq!(stale(), ("kube-apiserver kubelet".to_owned(), 1));

    let started = |ago: i64| {
        host.write(
            "/proc/stat",
            &format!("btime {}\n", jiff::Timestamp::now().as_second() - ago - 50),
        )
    };
    host.process(802, "kube-scheduler", "kube-scheduler");
    host.write("/proc/802/stat", &format!("802 (kube-scheduler) S {}5000 9\n", "0 ".repeat(18)));
    host.write("/etc/kubernetes/scheduler.conf", &embedding(&issue(-1, 366)));
    started(0);
    assert_eq!(stale().0, "kube-apiserver kubelet");
    started(3600);
    assert_eq!(stale().0, "kube-apiserver kubelet kube-scheduler");
    assert!(
        ask(host.nodeloss("certs"), PATIENT)
            .stdout
            .contains("still serves the certificate that expires")
    );
}
