//! Watches a cluster through a drill, for the score and for the postmortem.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nodeloss_client::Target;
use nodeloss_client::watch::WatchCache;
use nodeloss_drill::Observer;
use nodeloss_incident::postmortem::{Postmortem, postmortem};
use nodeloss_incident::{History, Observation, Present, changes, recording};
use nodeloss_index::{Configuration, Overrides, configure};
use nodeloss_model::{Cluster, Settings, Span, Text, Time};

use super::Inputs;
use crate::incident::snapshot::{create_recording, mirror_of, wall};
use crate::output::remark;

const LOOK: Duration = Duration::from_millis(100);
/// For the delays of the API and the watch. The time between looks is added.
const SLACK: Span = Span(1500);
const LONGEST_FIRST_LIST: Duration = Duration::from_secs(300);

pub struct Watcher<'a> {
    inputs: &'a Inputs,
    overrides: Overrides,
    /// Goes before each line of news.
    label: String,
    cache: WatchCache,
    history: History,
    recording: Option<File>,
    clock: Instant,
    /// Facts from before this are no news.
    since: Time,
    last_look: Option<Time>,
    longest_gap: Span,
    look_took: Duration,
    /// Since when the view is stale, and why.
    pub stale: Option<(Time, String)>,
    /// The nodes that the drill has silenced.
    pub stopped: BTreeSet<Text>,
}

impl<'a> Watcher<'a> {
    pub fn start(
        inputs: &'a Inputs,
        target: &Target,
        overrides: Overrides,
        label: String,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            inputs,
            overrides,
            label,
            cache: mirror_of(target)?,
            history: History::default(),
            recording: None,
            clock: Instant::now(),
            since: Time::MAX,
            last_look: None,
            longest_gap: Span::ZERO,
            look_took: Duration::ZERO,
            stale: None,
            stopped: BTreeSet::new(),
        })
    }

    /// On a clock that never steps.
    pub fn now(&self) -> Time {
        Time::ZERO + Span::from_secs_f64(self.clock.elapsed().as_secs_f64())
    }

    pub fn clock(&self) -> Instant {
        self.clock
    }

    pub fn slack(&self) -> Span {
        SLACK + self.longest_gap
    }

    /// Takes in changes until the next look is due. A large cluster gets fewer looks.
    pub fn wait(&mut self) {
        self.cache.advance(LOOK.max(self.look_took));
    }

    /// The cluster, with every change up to this call.
    pub fn present(&mut self) -> anyhow::Result<(Cluster, Configuration)> {
        self.catch_up(wall())?;
        let view = self.cache.view().context("cannot watch the cluster")?;
        Ok((view.cluster.clone(), configure(view.cluster, &self.overrides)?))
    }

    /// Takes the look that shows how things were before.
    pub fn begin(&mut self, observer: &mut Observer) -> anyhow::Result<()> {
        self.recording = self.inputs.record.as_deref().map(create_recording).transpose()?;
        self.catch_up(Time::MIN)?;
        self.look(observer)?;
        self.inputs.signals.require_none()
    }

    fn catch_up(&mut self, moment: Time) -> anyhow::Result<()> {
        let began = Instant::now();
        while began.elapsed() < LONGEST_FIRST_LIST {
            self.wait();
            self.inputs.signals.require_none()?;
            if self.cache.view().is_some_and(|view| view.stale.is_none() && view.as_of >= moment) {
                return Ok(());
            }
        }
        let why = self.cache.obstacle().map(|why| why.to_string()).unwrap_or_default();
        bail!("cannot watch the cluster: {why}")
    }

    pub fn look(&mut self, observer: &mut Observer) -> anyhow::Result<()> {
        let (now, began) = (self.now(), Instant::now());
        let Some(view) = self.cache.view() else { return Ok(()) };
        self.longest_gap = self.longest_gap.max(now - self.last_look.replace(now).unwrap_or(now));
        let mut news = Vec::new();
        if view.stale.is_some() != self.stale.is_some() {
            let cause = view.stale.map(|why| why.to_string());
            news = self.history.set_outage(view.as_of, cause.as_deref());
            self.stale = cause.map(|cause| (now, cause));
        }
        if self.stale.is_none() {
            let configuration = configure(view.cluster, &self.overrides)?;
            let observation = Observation::new(
                view.cluster,
                view.evidence,
                &configuration,
                Present::Clock(view.as_of),
            );
            observer.look(now, &observation.index, view.evidence, &self.stopped);
            news.extend(self.history.observe(&observation));
            self.since = self.since.min(observation.now);
        }
        for change in changes::facts(
            &self.history,
            &news,
            self.since,
            self.inputs.source.namespace.as_deref(),
        ) {
            self.say(&nodeloss_render::incident::change(&change));
        }
        // A full disk must not end the drill.
        if let Some(Err(error)) =
            self.recording.as_mut().map(|file| recording::write_entries(file, &news))
        {
            self.say(&format!("warning: cannot record any more: {error}"));
            self.recording = None;
        }
        self.look_took = began.elapsed();
        Ok(())
    }

    pub fn say(&self, text: &str) {
        remark(&format!("{}{text}", self.label));
    }

    pub fn postmortem(&self, settings: &Settings) -> Postmortem {
        postmortem(&self.history, settings, self.inputs.source.namespace.as_deref(), Time::MIN)
    }
}
