//! Reads a bundle into what the rules ask about.

pub(crate) mod call;
mod describe;
pub(crate) mod journal;
pub(crate) mod lines;
mod paste;
pub(crate) mod run;
pub(crate) mod service;
pub(crate) mod signs;
pub(crate) mod stamp;
pub(crate) mod tables;
pub(crate) mod unit;

use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::Path;

use nodeloss_input::distribution::Distribution;

use crate::bundle::{self, Bundle};
use crate::facts::{Facts, SCHEMA};
use crate::view::View;
use crate::words::{HOUR, MINUTE, roughly};
use crate::{Error, Quote};
use call::Call;
use journal::Journal;
use lines::{Row, each_line, rows};
use run::Entry;
use service::{FRESH, Present, Service};
use signs::Sign;
use stamp::{Calendar, Stamp};
use tables::{Filesystem, Listed, Memory};
use unit::{State, Unit};

const LARGEST_FACTS: u64 = 16 << 20;

#[derive(Debug, Clone)]
pub struct Evidence {
    pub(crate) facts: Facts,
    /// Whether any file of a bundle was there.
    pub(crate) is_from_node: bool,
    pub(crate) now: Option<Stamp>,
    pub(crate) date: Option<Quote>,
    /// The unit that is the kubelet, or that runs it.
    pub(crate) kubelet: Service,
    pub(crate) child: Service,
    pub(crate) runtime: Service,
    pub(crate) kernel: Journal,
    pub(crate) call: Option<Call>,
    pub(crate) bytes: Vec<Filesystem>,
    pub(crate) inodes: Vec<Filesystem>,
    pub(crate) memory: Option<Memory>,
    pub(crate) swap_areas: Option<Vec<Row>>,
    pub(crate) boot_swap: Option<Vec<Row>>,
    pub(crate) kubeadm_certificates: Vec<Listed>,
}

type Open<'a> = &'a dyn Fn(&str) -> io::Result<Option<Box<dyn Read + 'a>>>;

struct Files<'a> {
    folder: &'a Path,
    open: Open<'a>,
    found_any: bool,
}

impl Files<'_> {
    fn read<T: Default>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut dyn BufRead) -> io::Result<T>,
    ) -> Result<T, Error> {
        let failed = |source| Error::Read { path: self.folder.join(name), source };
        let Some(file) = (self.open)(name).map_err(failed)? else { return Ok(T::default()) };
        self.found_any = true;
        nodeloss_input::open(file).and_then(|mut text| read(&mut text)).map_err(failed)
    }

    fn rows(&mut self, name: &'static str) -> Result<Vec<Row>, Error> {
        self.read(name, |file| rows(name, file))
    }

    fn journal(&mut self, name: &'static str, calendar: Calendar) -> Result<Journal, Error> {
        let mut journal = Journal::for_file(name, calendar);
        self.read(name, |file| each_line(file, |number, line| journal.add(name, number, line)))?;
        Ok(journal)
    }

    fn service(
        &mut self,
        [status, log]: [&'static str; 2],
        calendar: Calendar,
        has_process: Option<bool>,
    ) -> Result<Service, Error> {
        let (status, mut journal) = (self.rows(status)?, self.journal(log, calendar)?);
        // The status ends with the newest lines, which an excerpt of the log may lack.
        let logged_until = journal.latest;
        for row in &status {
            let at = journal.time_of(&row.text);
            journal.is_up_to_date |= at.is_some();
            if at > logged_until {
                journal.add(row.file, row.number, &row.text);
            }
        }
        Ok(Service::new(
            Unit::parse(&status),
            journal,
            Present { date: calendar.now, end: None },
            has_process,
        ))
    }

    fn facts(&mut self) -> Result<Facts, Error> {
        let text = self.read(bundle::FACTS, |file| {
            let mut text = String::new();
            file.take(LARGEST_FACTS).read_to_string(&mut text)?;
            Ok(Some(text))
        })?;
        let Some(text) = text else { return Ok(Facts::default()) };
        let path = self.folder.join(bundle::FACTS);
        let broken = |source| Error::Facts { path: path.clone(), source };
        let loose: serde_json::Value = serde_json::from_str(&text).map_err(broken)?;
        match loose["schema"].as_str().unwrap_or_default() {
            SCHEMA => serde_json::from_str(&text).map_err(broken),
            found => Err(Error::Schema { found: found.to_owned(), path }),
        }
    }
}

impl Evidence {
    pub fn from_folder(folder: &Path) -> Result<Self, Error> {
        let kind = fs::metadata(folder);
        if !kind.map_err(|source| Error::Read { path: folder.to_owned(), source })?.is_dir() {
            return Err(Error::NotAFolder(folder.to_owned()));
        }
        let open = |name: &str| {
            let path = folder.join(name);
            match fs::metadata(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                // A pipe or a device might never end.
                Ok(kind) if !kind.is_file() => Err(io::Error::other("it is not a plain file")),
                _ => Ok(Some(Box::new(File::open(path)?) as Box<dyn Read>)),
            }
        };
        let mut files = Files { folder, open: &open, found_any: false };
        let facts = files.facts()?;
        let mut evidence = Self::read(Files { found_any: false, ..files }, facts)?;
        if !evidence.is_from_node && evidence.facts.cluster.is_none() {
            let folder = folder.display();
            evidence.note_gap(format!("{folder} has none of the evidence files that triage reads"));
        }
        Ok(evidence)
    }

    pub fn from_bundle(bundle: &Bundle) -> Result<Self, Error> {
        let open = |name: &str| {
            Ok(bundle.files.get(name).map(|text| Box::new(text.as_bytes()) as Box<dyn Read>))
        };
        let files = Files { folder: Path::new(""), open: &open, found_any: false };
        Self::read(files, bundle.facts.clone())
    }

    fn read(mut files: Files<'_>, facts: Facts) -> Result<Self, Error> {
        let dates = files.rows(bundle::DATE)?;
        let dated = |row: &Row| Some((stamp::full_date(&row.text)?, row.quote()));
        let (now, date) = dates.iter().find_map(dated).unzip();
        let calendar = Calendar::new(now);
        let has_process = facts.kubelet_process.as_ref().map(|state| !state.is_empty());
        let (free, fstab) = (files.rows(bundle::FREE)?, files.rows(bundle::FSTAB)?);
        let kubelet = [bundle::KUBELET_STATUS, bundle::KUBELET_LOG];
        let mut kubelet = files.service(kubelet, calendar, has_process)?;
        kubelet.is_collected = facts.collected_at.is_some();
        kubelet.journal.is_up_to_date |= kubelet.is_collected;
        let child = files.journal(bundle::CHILD_LOG, calendar)?;
        Ok(Self {
            now,
            date,
            kubelet,
            child: Service::new(None, child, Present { date: now, end: None }, None),
            runtime: files.service(
                [bundle::RUNTIME_STATUS, bundle::RUNTIME_LOG],
                calendar,
                None,
            )?,
            kernel: files.journal(bundle::DMESG, calendar)?,
            call: Call::parse(&files.rows(bundle::CRI)?),
            bytes: tables::filesystems(&files.rows(bundle::DF)?),
            inodes: tables::filesystems(&files.rows(bundle::DF_INODES)?),
            memory: tables::memory(&free),
            swap_areas: tables::swap_areas(&files.rows(bundle::SWAPS)?, &free),
            boot_swap: (!fstab.is_empty()).then(|| tables::boot_swap(&fstab)),
            kubeadm_certificates: tables::kubeadm_certificates(&files.rows(bundle::CERTS)?),
            is_from_node: files.found_any || facts.collected_at.is_some(),
            facts,
        })
    }

    pub fn set_cluster(&mut self, view: View) {
        self.facts.cluster = Some(view);
    }

    pub fn note_gap(&mut self, gap: String) {
        self.facts.gaps.push(gap);
    }

    /// The name of the unit that runs the kubelet.
    pub(crate) fn unit_name(&self) -> &str {
        let named = self.kubelet.unit.as_ref().and_then(|unit| unit.name.as_deref());
        let journal = &self.kubelet.journal;
        let by_api = self.facts.cluster.as_ref().and_then(|view| view.unit.as_deref());
        // A log that names only the program is most often a lone k3s server's, or an RKE2 agent's.
        let by_program = journal.program.as_deref().and_then(Distribution::of_name);
        let by_program = by_program.map(|it| it.unit(it == Distribution::K3s));
        let by_systemd = journal.unit.as_deref().filter(|unit| !unit.starts_with("cri"));
        let guesses = [self.facts.unit.as_deref(), by_systemd, by_api, by_program];
        named.or(guesses.into_iter().flatten().next()).unwrap_or("kubelet")
    }

    pub(crate) fn distribution(&self) -> Option<Distribution> {
        Distribution::of_name(self.unit_name())
    }

    /// Of k3s or RKE2.
    pub(crate) fn data_folder(&self) -> Option<String> {
        self.facts
            .data_folder
            .clone()
            .or(self.distribution().map(Distribution::default_data_folder))
    }

    /// The name of the unit to restart for the runtime's sake.
    pub(crate) fn runtime_name(&self) -> &str {
        let named = self.runtime.unit.as_ref().and_then(|unit| unit.name.as_deref());
        let journal = &self.runtime.journal;
        let logged = journal.unit.as_deref().or(match journal.program.as_deref() {
            Some("crio") => Some("crio"),
            Some("dockerd") => Some("docker"),
            Some("cri-dockerd") => Some("cri-docker"),
            _ => None,
        });
        let usual = if self.distribution().is_some() { self.unit_name() } else { "containerd" };
        named.or(self.facts.runtime_unit.as_deref()).or(logged).unwrap_or(usual)
    }

    pub(crate) fn host_name(&self) -> Option<String> {
        let in_api = self.facts.cluster.as_ref().map(|view| &view.name);
        let logged = [&self.kubelet, &self.runtime].map(|service| service.journal.host.as_ref());
        let logged = logged.into_iter().flatten().filter(|host| !host.starts_with("localhost"));
        let mut names = in_api.into_iter().chain(&self.facts.host).chain(logged);
        names.find(|name| !name.is_empty()).cloned()
    }

    /// The kubelet's unit, and its child if the unit is up to have one.
    pub(crate) fn kubelets(&self) -> impl Iterator<Item = &Service> {
        let has_child = self.child.state != State::Unknown && !self.kubelet.is_down();
        [&self.kubelet].into_iter().chain(has_child.then_some(&self.child))
    }

    /// Of the kubelets, the one whose failure says most.
    pub(crate) fn failing_kubelet(&self) -> Option<&Service> {
        let blames_child = |words: &Entry| words.message.to_lowercase().contains("kubelet exited");
        if self.child.state == State::Failing
            && self.kubelet.exit_message().is_some_and(blames_child)
        {
            return Some(&self.child);
        }
        self.kubelets().find(|service| service.state == State::Failing)
    }

    pub(crate) fn died_of(&self, sign: Sign) -> Option<&Entry> {
        self.failing_kubelet()?.died_of(sign)
    }

    pub(crate) fn ongoing(&self, sign: Sign) -> Option<&Entry> {
        self.kubelets().find_map(|service| service.ongoing(sign))
    }

    /// What the kubelet died of, or keeps logging.
    pub(crate) fn complaint(&self, sign: Sign) -> Option<&Entry> {
        self.died_of(sign).or_else(|| self.ongoing(sign))
    }

    /// The same, or a line that has only just come while the API does not show a Ready node.
    pub(crate) fn fresh_complaint(&self, sign: Sign) -> Option<&Entry> {
        let fresh = self.recent(sign, FRESH).filter(|_| self.failing_kubelet().is_none());
        self.complaint(sign).or(fresh.filter(|_| !self.is_ready_in_api()))
    }

    pub(crate) fn is_ready_in_api(&self) -> bool {
        self.facts.cluster.as_ref().is_some_and(View::is_ready)
    }

    /// Since when the kubelet has kept logging it.
    pub(crate) fn onset(&self, sign: Sign) -> Option<Stamp> {
        self.kubelets().find_map(|service| service.journal.onset(sign))
    }

    /// Whether it is some lines that somebody picked, with nothing to tell how old they are.
    pub(crate) fn is_excerpt(&self) -> bool {
        self.is_from_node && self.kubelet.is_excerpt && self.facts.collected_at.is_none()
    }

    /// In the kubelet's log, even once.
    pub(crate) fn recent(&self, sign: Sign, seconds: i64) -> Option<&Entry> {
        let mut services = self.failing_kubelet().into_iter().chain(self.kubelets());
        services.find_map(|service| service.recent(sign, seconds))
    }

    /// The kernel's last such line, and its age if that is known.
    pub(crate) fn kernel_said(&self, sign: Sign) -> Option<(&Entry, Option<i64>)> {
        let entry = self.kernel.runs.iter().rev().find_map(|run| run.last_of(sign))?;
        let newest = self.kernel.latest.max(self.kubelet.journal.latest);
        Some((entry, self.now.or(newest).zip(entry.at).map(|(now, at)| now - at)))
    }

    /// The kernel's last such line, if it came within `seconds` or was picked for an excerpt.
    pub(crate) fn kernel_just_said(&self, sign: Sign, seconds: i64) -> Option<&Entry> {
        let (entry, age) = self.kernel_said(sign)?;
        age.map_or(self.is_excerpt(), |age| age <= seconds).then_some(entry)
    }

    /// Why the kubelet's log may have stopped recording, so that its silence shows nothing.
    pub(crate) fn quiet_journal(&self) -> Option<Quote> {
        let (journal, now) = (&self.kubelet.journal, self.now?);
        let last = journal.latest.max(self.child.journal.latest)?;
        let fails = self.kernel_said(Sign::JournalFails).map(|(entry, _)| entry);
        if let Some(entry) = fails.filter(|entry| entry.at > Some(last)) {
            return Some(entry.quote());
        }
        // Every start is logged.
        let lacks_start = journal.is_up_to_date && self.kubelet.since() > Some(last + MINUTE);
        // An idle kubelet has nothing to say, but then something else on the node has.
        let of_any_unit = self.facts.journal_age.into_iter();
        let ages = of_any_unit.chain(self.runtime.journal.latest.map(|at| now - at));
        let is_silent = ages.fold(now - last, i64::min) > HOUR;
        let text = format!("its last line is {} old", roughly(now - last));
        (lacks_start || is_silent).then(|| Quote::new(bundle::KUBELET_LOG, &text))
    }

    /// Whether the kubelet runs, and would be heard if it had a complaint.
    pub(crate) fn hears_kubelet(&self) -> bool {
        let speaker =
            if self.distribution() == Some(Distribution::Rke2) && self.child.journal.length > 0 {
                &self.child
            } else {
                &self.kubelet
            };
        self.kubelet.state == State::Running
            && speaker.is_up()
            && speaker.journal.length > 0
            && !self.is_excerpt()
            && self.quiet_journal().is_none()
    }
}
