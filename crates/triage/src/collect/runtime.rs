//! Finds the container runtime, and calls it.

use nodeloss_input::distribution::EMBEDDED_SOCKET;

use super::host::{Failure, Probe, Session};
use super::layout::{Layout, likeliest, status};
use crate::Quote;

struct Kind {
    unit: &'static str,
    socket: &'static str,
    folder: &'static str,
    config: &'static str,
}

const KINDS: [Kind; 3] = [
    Kind {
        unit: "containerd",
        socket: "/run/containerd/containerd.sock",
        folder: "/var/lib/containerd",
        config: "/etc/containerd/config.toml",
    },
    Kind {
        unit: "crio",
        socket: "/run/crio/crio.sock",
        folder: "/var/lib/containers/storage",
        config: "/etc/crio/crio.conf",
    },
    Kind {
        unit: "cri-docker",
        socket: "/run/cri-dockerd.sock",
        folder: "/var/lib/docker",
        config: "/etc/docker/daemon.json",
    },
];
const CRIO_DROP_INS: &str = "/etc/crio/crio.conf.d";

pub(super) struct Runtime {
    /// `None` for the containerd inside k3s and RKE2.
    pub unit: Option<&'static str>,
    /// Nothing showed which runtime the node has.
    is_guessed: bool,
    pub socket: String,
    pub folder: String,
    pub cgroup_driver: Option<Quote>,
}

impl Runtime {
    pub fn first_probes() -> impl Iterator<Item = Probe> {
        let per_kind = KINDS.iter().flat_map(|kind| [status(kind.unit), Probe::read(kind.config)]);
        per_kind.chain([Probe::list(CRIO_DROP_INS)])
    }

    pub fn discover(session: &mut Session, layout: &Layout) -> Self {
        let endpoint = layout.setting("container-runtime-endpoint", "containerRuntimeEndpoint");
        let named =
            endpoint.map(|url| url.trim_start_matches("unix://").replacen("/var/run/", "/run/", 1));
        let is_embedded = named.as_ref().is_none_or(|socket| socket == EMBEDDED_SOCKET);
        if let Some(data) = layout.data_folder().filter(|_| is_embedded) {
            let (socket, folder) = (EMBEDDED_SOCKET.to_owned(), format!("{data}/agent/containerd"));
            return Self { unit: None, is_guessed: false, socket, folder, cgroup_driver: None };
        }
        let running = KINDS.iter().find(|kind| layout.processes.find(&[kind.unit]).is_some());
        let installed = likeliest(session, KINDS.iter().map(|kind| kind.unit))
            .or(running.map(|kind| kind.unit));
        let by_name =
            |kind: &&Kind| named.as_ref().is_some_and(|socket| socket.contains(kind.unit));
        let kind = (KINDS.iter().find(by_name))
            .or(KINDS.iter().find(|kind| Some(kind.unit) == installed))
            .unwrap_or(&KINDS[0]);
        let mut files = vec![kind.config.to_owned()];
        if kind.unit == "crio" {
            files.extend(
                session.names(CRIO_DROP_INS).iter().map(|name| format!("{CRIO_DROP_INS}/{name}")),
            );
        }
        let mut runtime = Self {
            unit: Some(kind.unit),
            is_guessed: named.is_none() && installed.is_none(),
            socket: named.unwrap_or_else(|| kind.socket.to_owned()),
            folder: kind.folder.to_owned(),
            cgroup_driver: None,
        };
        for path in files {
            let text = session.if_present(&path, Probe::read(&path)).unwrap_or_default();
            let root =
                pattern!(r#"(?m)^\s*(?:root\s*=|"data-root"\s*:)\s*["'](/[^"']+)"#).captures(&text);
            runtime.folder = root.map_or(runtime.folder, |found| found[1].to_owned());
            let driver = pattern!(
                r#"(?m)^[^#\n]*(?:SystemdCgroup\s*=|cgroup_manager\s*=|cgroupdriver=)\s*["']?(\w+)"#
            );
            if let Some(found) = driver.captures(&text) {
                let name =
                    if ["true", "systemd"].contains(&&found[1]) { "systemd" } else { "cgroupfs" };
                runtime.cgroup_driver = Some(Quote::new(path, &format!("cgroup driver: {name}")));
            }
        }
        runtime
    }

    pub fn probe(&self) -> Probe {
        Probe::Cri(self.socket.clone())
    }

    /// As `crictl ps; echo exit=$?` would tell it. A missing socket means nothing on a host that
    /// is not running, or if it was only a guess.
    pub fn call(&self, session: &mut Session, is_live: bool) -> Option<String> {
        let socket = &self.socket;
        match session.answer(self.probe()) {
            Ok(answer) => Some(format!("{}\nexit={}\n", answer.text.trim_end(), answer.status)),
            Err(Failure::TimedOut) => {
                Some(format!("unix://{socket}: the call timed out\nexit=124\n"))
            }
            Err(Failure::Missing) if is_live && !self.is_guessed => {
                Some(format!("unix://{socket}: no such file or directory\nexit=1\n"))
            }
            Err(failure) => {
                let tools = if failure == Failure::NoTool { " with crictl or curl" } else { "" };
                session.gap(&format!("a call to {socket}{tools}"), &failure);
                None
            }
        }
    }
}
