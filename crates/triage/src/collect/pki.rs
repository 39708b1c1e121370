//! Finds the node's certificates, and the components that still run on older ones.

use std::path::Path;

use super::host::{Probe, Session};
use super::layout::Layout;
use super::processes::Process;
use crate::certs::{Certificate, Role, Stale, decode};

const KUBEADM_FOLDERS: [&str; 3] =
    ["/etc/kubernetes", "/etc/kubernetes/pki", "/etc/kubernetes/pki/etcd"];
const DATA_FOLDERS: [&str; 3] = ["agent", "server/tls", "server/tls/etcd"];
/// The name in the process table, the component, and the kubeconfig that it reads only at its start.
const CLIENTS: [(&str, &str, &str); 2] = [
    ("kube-controller", "kube-controller-manager", "/etc/kubernetes/controller-manager.conf"),
    ("kube-scheduler", "kube-scheduler", "/etc/kubernetes/scheduler.conf"),
];
/// A process's start is known only to the second, and moves when the clock is adjusted.
const START_ERROR: i64 = 30;

/// The value of a field in a kubeconfig, be that YAML, JSON, or the few lines that came over ssh.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let fields = pattern!(r#"([a-z-]+)"?: *["']?([^\s"',}]+)"#).captures_iter(text);
    fields.filter(|found| &found[1] == name).find_map(|found| Some(found.get(2)?.as_str()))
}

/// The URL in the kubelet's kubeconfig.
pub(super) fn server(session: &mut Session, layout: &Layout) -> Option<String> {
    let text = session.text(Probe::Public(layout.kubeconfig())).ok()?;
    Some(field(&text, "server")?.trim_end_matches('/').to_owned())
}

pub(super) fn certificates(session: &mut Session, layout: &Layout) -> Vec<Certificate> {
    let kubelet_pki =
        layout.flag("cert-dir").map_or(layout.kubelet_folder() + "/pki", str::to_owned);
    let mut folders: Vec<String> = KUBEADM_FOLDERS.map(str::to_owned).into();
    folders.push(kubelet_pki.clone());
    folders.extend(
        layout
            .data_folder()
            .iter()
            .flat_map(|data| DATA_FOLDERS.map(|folder| format!("{data}/{folder}"))),
    );
    session.send(folders.iter().map(|folder| Probe::list(folder)));
    let mut paths = vec![layout.kubeconfig()];
    paths.extend(layout.setting("tls-cert-file", "tlsCertFile"));
    for folder in &folders {
        session.if_present(folder, Probe::list(folder));
        // Rotation leaves its old certificates behind, under dated names.
        let is_used = |name: &&String| {
            [".crt", "-current.pem", ".conf"].iter().any(|end| name.ends_with(end))
                && !name.starts_with("bootstrap-")
        };
        paths.extend(
            session.names(folder).iter().filter(is_used).map(|name| format!("{folder}/{name}")),
        );
    }
    session.send(paths.iter().cloned().map(Probe::Public));
    let mut all: Vec<Certificate> = Vec::new();
    let mut authorities = Vec::new();
    for path in &paths {
        let is_kubelets = *path == layout.kubeconfig();
        let role = if is_kubelets { Role::KubeletClient } else { Role::of_path(path) };
        let Some(text) = session.if_present(path, Probe::Public(path.clone())) else { continue };
        let certificate = if is_kubelets || path.ends_with(".conf") {
            authorities.extend(
                is_kubelets
                    .then(|| {
                        referred(session, path, &text, "certificate-authority", Role::Authority)
                    })
                    .flatten(),
            );
            referred(session, path, &text, "client-certificate", role)
        } else {
            parsed(session, path, role, &text)
        };
        all.extend(
            certificate
                .filter(|certificate| !all.iter().any(|other| other.path == certificate.path)),
        );
    }
    authorities.retain(|authority| {
        !all.iter()
            .any(|other| (&other.serial, &other.subject) == (&authority.serial, &authority.subject))
    });
    all.extend(authorities);
    // A kubelet that rotates uses its newest certificate, whatever its kubeconfig embeds.
    let newest = all
        .iter()
        .filter(|certificate| certificate.role == Role::KubeletClient)
        .map(|certificate| certificate.not_after)
        .max();
    for certificate in all.iter_mut().filter(|certificate| {
        certificate.role == Role::KubeletClient && Some(certificate.not_after) < newest
    }) {
        certificate.role = Role::Other;
    }
    mark_stale_servers(session, layout, &kubelet_pki, &mut all);
    mark_stale_clients(session, layout, &mut all);
    all
}

/// A file's own certificate: its first, or of a bundle of authorities the one that lasts longest.
fn parsed(session: &mut Session, path: &str, role: Role, pem: &str) -> Option<Certificate> {
    let mut all = Certificate::from_pem(path, role, pem).into_iter();
    let certificate = if role == Role::Authority {
        all.max_by_key(|certificate| certificate.not_after)
    } else {
        all.next()
    };
    if certificate.is_none() {
        session.gaps.push(format!("{path}: it holds no certificate that can be parsed"));
    }
    certificate
}

/// The certificate that a kubeconfig embeds, or names.
fn referred(
    session: &mut Session,
    kubeconfig: &str,
    text: &str,
    name: &str,
    role: Role,
) -> Option<Certificate> {
    if let Some(data) = field(text, &format!("{name}-data")) {
        return parsed(
            session,
            kubeconfig,
            role,
            &String::from_utf8_lossy(&decode(data).unwrap_or_default()),
        );
    }
    let path = Path::new(kubeconfig).parent()?.join(field(text, name)?).to_str()?.to_owned();
    let pem = session.needed(&path, Probe::Public(path.clone()))?;
    parsed(session, &path, role, &pem)
}

/// Each serving component's address, and the file that it should be serving.
fn servers(
    session: &mut Session,
    layout: &Layout,
    kubelet_pki: &str,
) -> Vec<(&'static str, String, String)> {
    let address = |host: Option<&str>, port: &str| match host {
        None | Some("0.0.0.0" | "::") => format!("127.0.0.1:{port}"),
        Some(host) if host.contains(':') => format!("[{host}]:{port}"),
        Some(host) => format!("{host}:{port}"),
    };
    let mut all = Vec::new();
    if layout.main_process().is_some() {
        let is_rotated = layout
            .setting("rotate-server-certificates", "serverTLSBootstrap")
            .is_some_and(|value| value == "true");
        let file = (layout.setting("tls-cert-file", "tlsCertFile"))
            .or(layout.data_folder().map(|data| format!("{data}/agent/serving-kubelet.crt")))
            .unwrap_or(format!(
                "{kubelet_pki}/{}",
                if is_rotated { "kubelet-server-current.pem" } else { "kubelet.crt" }
            ));
        let port = layout.setting("port", "port").unwrap_or("10250".to_owned());
        all.push((
            "kubelet",
            address(layout.setting("address", "address").as_deref(), &port),
            file,
        ));
    }
    let [server, etcd] = ["kube-apiserver", "etcd"].map(|name| layout.processes.find(&[name]));
    session.send(server.into_iter().chain(etcd).map(Process::command_line));
    if let Some(flags) = server.map(|process| process.flags(session)) {
        let address =
            address(flags.get("bind-address"), flags.get("secure-port").unwrap_or("6443"));
        all.extend(
            flags.get("tls-cert-file").map(|file| ("kube-apiserver", address, file.to_owned())),
        );
    }
    if let Some(flags) = etcd.map(|process| process.flags(session)) {
        let url = flags
            .get("listen-client-urls")
            .and_then(|urls| urls.split(',').next()?.strip_prefix("https://"));
        all.extend(
            url.zip(flags.get("cert-file"))
                .map(|(url, file)| ("etcd", url.to_owned(), file.to_owned())),
        );
    }
    all
}

fn mark_stale_servers(
    session: &mut Session,
    layout: &Layout,
    kubelet_pki: &str,
    all: &mut [Certificate],
) {
    let mut servers = servers(session, layout, kubelet_pki);
    servers.retain(|(.., file)| all.iter().any(|certificate| certificate.path == *file));
    session.send(servers.iter().map(|(_, address, _)| Probe::Tls(address.clone())));
    for (component, address, file) in servers {
        let served = session
            .greeting(&address)
            .map(|text| Certificate::from_pem(&address, Role::Other, &text));
        let served = served.inspect_err(|failure| {
            session.gap(&format!("what {component} serves at {address}"), failure)
        });
        let served = served.ok().and_then(|chain| chain.into_iter().next());
        if let Some((certificate, served)) =
            all.iter_mut().find(|certificate| certificate.path == file).zip(served)
            && served.not_after < certificate.not_after
        {
            certificate.stale =
                Some(Stale { component: component.to_owned(), not_after: Some(served.not_after) });
        }
    }
}

fn mark_stale_clients(session: &mut Session, layout: &Layout, all: &mut [Certificate]) {
    for (name, component, file) in CLIENTS {
        let certificate = all.iter_mut().find(|certificate| certificate.path == file);
        let Some((certificate, process)) = certificate.zip(layout.processes.find(&[name])) else {
            continue;
        };
        let probe = Probe::Modified(file.to_owned());
        session.send(process.start_probes().into_iter().chain([probe.clone()]));
        let changed = session.text(probe).ok().and_then(|text| text.trim().parse::<i64>().ok());
        if changed
            .zip(process.started(session))
            .is_some_and(|(changed, started)| changed - START_ERROR > started)
        {
            certificate.stale = Some(Stale { component: component.to_owned(), not_after: None });
        }
    }
}
