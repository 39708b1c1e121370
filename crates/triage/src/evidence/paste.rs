//! Sorts one text into a bundle's parts. It may hold the lines of several programs, the output of
//! `systemctl status` or `kubectl describe node`, and a ticket's prose between them.

use std::collections::BTreeSet;
use std::io::{BufRead, Read};
use std::path::Path;

use nodeloss_input::distribution::Distribution;

use super::Evidence;
use super::describe::Description;
use super::journal::{Journal, Prefix};
use super::lines::{Row, each_line};
use super::service::{Present, Service};
use super::stamp::Calendar;
use super::unit::Unit;
use crate::words::{MINUTE, some_of};
use crate::{Bundle, Error, bundle};

/// What quotes give as their source.
const INPUT: &str = "input";
/// An older Event is no sign of how the node is now.
const EVENTS_COUNT_FOR: i64 = 15 * MINUTE;
const LONGEST_JOINED: usize = 8 << 10;
const MOST_HOSTS: usize = 10;
const MOST_STATUS_ROWS: usize = 20;
/// Tar's and zip's, with their offsets.
const ARCHIVE_MARKS: [(usize, &[u8]); 2] = [(257, b"ustar"), (0, b"PK\x03\x04")];

/// Whose line it is.
#[derive(Clone, Copy)]
enum Owner {
    Kubelet,
    Runtime,
    Kernel,
}

impl Owner {
    /// By the unit's name or its description in a line of systemd's.
    fn of_unit(text: &str) -> Option<Self> {
        let runtime = pattern!(
            r"(?i-u)\b(containerd|crio|docker)\.service|containerd container runtime|\(cri-o\)|docker application container"
        );
        let kubelet = pattern!(
            r"(?i-u)\b(kubelet|kubelite|k3s(-agent)?|rke2-\w+|k0s\w+|\w+-node)\.service|^(start|stopp)(ing|ed) (kubelet|kubernetes kubelet|lightweight kubernetes|rancher kubernetes engine)"
        );
        let owners = [(kubelet, Self::Kubelet), (runtime, Self::Runtime)];
        owners.into_iter().find(|(names, _)| names.is_match(text)).map(|(_, owner)| owner)
    }

    /// `None` for the rest of the machine.
    fn of_program(prefix: &Prefix<'_>) -> Option<Self> {
        match prefix.program {
            "systemd" => Self::of_unit(prefix.message),
            "kernel" | "systemd-journald" => Some(Self::Kernel),
            // Some units start the kubelet through one of these.
            "sh" | "bash" | "podman" => Self::of_format(prefix.message),
            _ if prefix.is_runtime() => Some(Self::Runtime),
            _ => prefix.is_kubelet().then_some(Self::Kubelet),
        }
    }

    /// Of a line that names no program.
    fn of_format(line: &str) -> Option<Self> {
        let formats = [
            (pattern!(r"^[IWEF][0-9]{4} |^\w+\.go:[0-9]+\] "), Self::Kubelet),
            (pattern!(r"^\[( *[0-9]+\.[0-9]+|\w{3} \w{3} [ 0-9:]+)\] "), Self::Kernel),
            (
                pattern!(
                    r#"^containerd: |\blibcontainerd: |^failed to start daemon: |msg="(starting containerd|(loading|failed to load) plugin|Failed to run CRI service|Starting CRI-O)"#
                ),
                Self::Runtime,
            ),
        ];
        formats.into_iter().find(|(format, _)| format.is_match(line)).map(|(_, owner)| owner)
    }
}

struct Paste {
    /// By [`Owner`].
    journals: [Journal; 3],
    statuses: [Vec<Row>; 3],
    description: Description,
    /// Whose status is being read. `None` for any other unit's.
    status_of: Option<Owner>,
    /// Lines that show no owner continue those before them.
    bare_owner: Owner,
    hosts: BTreeSet<String>,
    distribution: Option<Distribution>,
}

impl Paste {
    fn add(&mut self, row: Row) {
        if self.description.add(&row) {
            return;
        }
        let line = &row.text;
        if let Some(found) = pattern!(r"^(?:\S+ )?([\w.@-]+\.service)(?: - |$)").captures(line) {
            self.status_of = Owner::of_unit(&found[1]);
            // Only the last status of a unit counts.
            if let Some(owner) = self.status_of {
                self.statuses[owner as usize] = vec![row];
            }
        } else if pattern!("^(Loaded|Active|Process|Main PID): ").is_match(line) {
            if line.starts_with("Loaded: ") && line.contains(".service") {
                self.status_of = Owner::of_unit(line);
            }
            let rows = self.status_of.map(|owner| &mut self.statuses[owner as usize]);
            if let Some(rows) = rows.filter(|rows| rows.len() < MOST_STATUS_ROWS) {
                rows.push(row);
            }
        } else if line.starts_with("-- Boot") || line.starts_with("-- Reboot") {
            self.journals.iter_mut().for_each(|journal| journal.add(INPUT, row.number, line));
        } else if let Some(owner) = self.owner_of(line) {
            let named = pattern!(r"(?:/v1-|/rancher/|Starting )(k3s|rke2)").captures(line);
            self.distribution =
                self.distribution.or(named.and_then(|found| Distribution::of_name(&found[1])));
            self.journals[owner as usize].add(INPUT, row.number, line);
        }
    }

    fn owner_of(&mut self, line: &str) -> Option<Owner> {
        let Some(prefix) = Prefix::of(line) else {
            // `journalctl -x` explains each of systemd's lines.
            if line.starts_with("--") || line.starts_with('░') {
                return None;
            }
            self.bare_owner = Owner::of_format(line).unwrap_or(self.bare_owner);
            return Some(self.bare_owner);
        };
        if prefix.is_main() && self.hosts.len() < MOST_HOSTS {
            self.hosts.extend(prefix.host.map(str::to_owned));
        }
        Owner::of_program(&prefix).or_else(|| Owner::of_format(line))
    }

    /// Events without their Node are read as the log lines that they repeat.
    fn log_events(&mut self) {
        for (row, event) in std::mem::take(&mut self.description.events) {
            let is_kernels =
                pattern!("TaskHung|Kernel|OOMKilling|Filesystem|Xfs|Ext4|IOError|NetDevice");
            let owner =
                if is_kernels.is_match(&event.reason) { Owner::Kernel } else { Owner::Kubelet };
            if event.age.is_none_or(|age| age <= EVENTS_COUNT_FOR) {
                self.journals[owner as usize].add(INPUT, row.number, &row.text);
            }
        }
    }
}

/// Whether `next` is the rest of a line that an editor or a person has broken.
fn continues(line: &str, next: &str) -> bool {
    let is_open =
        line.ends_with(':') || line.ends_with(" Get") || line.matches('"').count() % 2 == 1;
    let is_new = Prefix::of(next).is_some()
        || Owner::of_format(next).is_some()
        || next.starts_with("time=")
        || next.starts_with('{');
    let is_logged = pattern!(r"\.go:[0-9]+\] |level=").is_match(line) && !line.ends_with('>');
    is_logged && (is_open || next.starts_with(": ")) && !is_new && line.len() < LONGEST_JOINED
}

impl Evidence {
    /// From one log, or whatever else somebody has pasted. `path` is for messages.
    pub fn from_text(path: &Path, bytes: impl Read) -> Result<Self, Error> {
        let failed = |source| Error::Read { path: path.to_owned(), source };
        let mut text = nodeloss_input::open(bytes).map_err(failed)?;
        let head = text.fill_buf().map_err(failed)?;
        if ARCHIVE_MARKS.iter().any(|(at, mark)| head.get(*at..at + mark.len()) == Some(mark)) {
            return Err(Error::Archive(path.to_owned()));
        }
        let files = [bundle::KUBELET_LOG, bundle::RUNTIME_LOG, bundle::DMESG];
        let mut paste = Paste {
            journals: files.map(|name| Journal::for_file(name, Calendar::new(None))),
            statuses: Default::default(),
            description: Description::default(),
            status_of: Some(Owner::Kubelet),
            bare_owner: Owner::Kubelet,
            hosts: BTreeSet::new(),
            distribution: None,
        };
        let mut pending: Option<Row> = None;
        each_line(text, |number, line| {
            // Markdown's marks of a quotation and of code.
            let line = line.trim_start_matches(['>', ' ', '`']).trim_end_matches('`');
            match &mut pending {
                Some(row) if continues(&row.text, line) => row.text.extend([" ", line]),
                _ => {
                    let next = Row { file: INPUT, number, text: line.to_owned() };
                    pending.replace(next).into_iter().for_each(|row| paste.add(row));
                }
            }
        })
        .map_err(failed)?;
        pending.into_iter().for_each(|row| paste.add(row));
        match paste.description.second_node {
            Some(line) => Err(Error::SeveralNodes { path: path.to_owned(), line }),
            None => Self::from_paste(path, paste),
        }
    }

    fn from_paste(path: &Path, mut paste: Paste) -> Result<Self, Error> {
        let mut evidence = Self::from_bundle(&Bundle::default())?;
        evidence.facts.cluster = paste.description.view();
        if evidence.facts.cluster.is_none() {
            paste.log_events();
        }
        let end = paste.journals.iter().filter_map(|journal| journal.latest).max();
        let [kubelet_unit, runtime_unit, _] = paste.statuses.map(|rows| Unit::parse(&rows));
        evidence.is_from_node = kubelet_unit.is_some()
            || runtime_unit.is_some()
            || paste.journals.iter().any(|journal| journal.length > 0);
        let [mut kubelet, runtime, kernel] = paste.journals;
        if let Some(distribution) = paste.distribution.filter(|_| kubelet.host.is_none()) {
            kubelet.program = Some(distribution.name().to_owned());
        }
        let present = Present { date: None, end };
        evidence.kubelet = Service::new(kubelet_unit, kubelet, present, None);
        evidence.runtime = Service::new(runtime_unit, runtime, present, None);
        evidence.kernel = kernel;

        let (path, hosts) = (path.display(), Vec::from_iter(paste.hosts));
        evidence.note_gap(if evidence.is_from_node || evidence.facts.cluster.is_some() {
            format!("anything since {path} was written")
        } else {
            format!(
                "{path} has no line of the kubelet, the runtime or the kernel, and no output of \
                 `kubectl describe node`. For a Node as JSON or YAML, use -f"
            )
        });
        if hosts.len() > 1 {
            let hosts = some_of(&hosts);
            evidence
                .note_gap(format!("which host is meant: the lines of {hosts} were read as one's"));
        }
        Ok(evidence)
    }
}
