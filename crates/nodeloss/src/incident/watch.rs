//! `nodeloss watch`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::bail;
use nodeloss_client::clock::span;
use nodeloss_forecast::require_namespace;
use nodeloss_incident::changes::{self, Change};
use nodeloss_incident::explain::{Depth, Explanation, Focus, Kubectl, explain};
use nodeloss_incident::{Entry, History, Observation, Present, Stamp, recording};
use nodeloss_index::{Overrides, configure};
use nodeloss_model::{Span, Time};

use super::snapshot::{Snapshot, create_recording, demo, mirror, wall};
use super::terminal::Display;
use crate::settings::SettingFlags;
use crate::source::Source;

/// Between looks at the cluster, and between frames.
const LOOK: Duration = Duration::from_millis(500);
const FRAME: Duration = Duration::from_millis(100);
/// A forecast is made when there is news, but takes at most one part in this many of the time.
const FORECAST_SHARE: u32 = 5;
const DEMO_SPEED: u32 = 15;

const EXAMPLES: &str = "\
Examples:
  nodeloss watch --demo
  nodeloss watch --record incident.jsonl   # then: nodeloss postmortem incident.jsonl
  nodeloss watch | tee changes.log         # without a terminal, a line for each change";

/// Follow a node loss as it happens
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("files", |files| files.hide(true)))]
pub struct Arguments {
    /// Record the incident for `nodeloss postmortem`. The file must not exist yet
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    settings: SettingFlags,
}

/// What has been seen so far, and where that goes.
struct Watcher<'a> {
    namespace: Option<&'a str>,
    history: History,
    explanation: Option<Explanation>,
    /// Facts from before this are no news.
    since: Time,
    /// There has been news since the last forecast.
    wants_forecast: bool,
    /// By the cluster's clock.
    next_forecast: Time,
    recording: Option<(File, &'a Path)>,
    /// Why the recording ended early.
    failure: Option<String>,
    display: Display,
}

pub fn run(Arguments { record, source, settings }: Arguments) -> anyhow::Result<()> {
    if !source.files.is_empty() {
        bail!(
            "a dump does not change, so there is nothing to watch; give it to explain or postmortem"
        );
    }
    if source.demo {
        play(&source, &settings.0, record.as_deref())
    } else {
        follow(&source, &settings.0, record.as_deref())
    }
}

fn follow(source: &Source, overrides: &Overrides, record: Option<&Path>) -> anyhow::Result<()> {
    let mut mirror = mirror(source)?;
    let mut watcher = Watcher::start(source, record, "")?;
    let (mut next_look, mut stale) = (Instant::now(), None);
    // How far the cluster's clock is ahead of this machine's.
    let mut skew = Span::ZERO;
    while !mirror.is_stopped() && watcher.display.is_wanted()? {
        let is_due = mirror.advance(FRAME) || Instant::now() >= next_look;
        let obstacle = mirror.obstacle();
        let Some(view) = is_due.then(|| mirror.view()).flatten() else {
            let waiting = obstacle.filter(|_| watcher.explanation.is_none());
            watcher.display.draw(
                watcher.explanation.as_ref(),
                wall() + skew,
                waiting.as_ref().or(stale.as_ref()),
            )?;
            continue;
        };
        let began = Instant::now();
        if view.stale.is_some() != stale.is_some() {
            let at = if stale.is_none() { view.as_of } else { wall() } + skew;
            let cause = view.stale.as_ref().map(ToString::to_string);
            let news = watcher.history.set_outage(at, cause.as_deref());
            watcher.publish(&news, Vec::new())?;
        }
        stale = view.stale;
        if stale.is_none() {
            let configuration = configure(view.cluster, overrides)?;
            let observation = Observation::new(
                view.cluster,
                view.evidence,
                &configuration,
                Present::Clock(view.as_of),
            );
            skew = observation.now - view.as_of;
            watcher.look(&observation)?;
        }
        // A large cluster gets fewer looks, and not all of a core.
        next_look = Instant::now() + LOOK.max(began.elapsed() * 2);
    }
    watcher.finish()
}

/// On a terminal at a pace to follow, and into a pipe at once.
fn play(source: &Source, overrides: &Overrides, record: Option<&Path>) -> anyhow::Result<()> {
    let demo = demo(source, overrides)?;
    let mut watcher =
        Watcher::start(source, record, &format!("demo, at {DEMO_SPEED} times the speed"))?;
    let began = Instant::now();
    for (second, now) in (1..).zip(demo.moments()) {
        watcher.look(&Snapshot::of_demo(&demo, overrides, now)?.observation())?;
        watcher.display.draw(watcher.explanation.as_ref(), now, None)?;
        if !watcher.display.is_wanted()? {
            return watcher.finish();
        }
        if watcher.display.is_screen() {
            std::thread::sleep(
                (Duration::from_secs(second) / DEMO_SPEED).saturating_sub(began.elapsed()),
            );
        }
    }
    while watcher.display.is_screen() && watcher.display.is_wanted()? {
        watcher.display.draw(watcher.explanation.as_ref(), demo.end, None)?;
        std::thread::sleep(FRAME);
    }
    watcher.finish()
}

impl<'a> Watcher<'a> {
    fn start(source: &'a Source, record: Option<&'a Path>, status: &str) -> anyhow::Result<Self> {
        let create = |path: &'a Path| create_recording(path).map(|file| (file, path));
        let recording = record.map(create).transpose()?;
        let target =
            record.map(|path| format!("recording in {}  ", path.display())).unwrap_or_default();
        Ok(Self {
            namespace: source.namespace.as_deref(),
            history: History::default(),
            explanation: None,
            since: Time::MAX,
            wants_forecast: true,
            next_forecast: Time::MIN,
            recording,
            failure: None,
            display: Display::open(format!("{target}{status}"))?,
        })
    }

    fn finish(self) -> anyhow::Result<()> {
        self.failure.map_or(Ok(()), |failure| bail!(failure))
    }

    fn look(&mut self, observation: &Observation<'_>) -> anyhow::Result<()> {
        if let Some(namespace) = self.namespace.filter(|_| self.explanation.is_none()) {
            require_namespace(observation.index.cluster, namespace)?;
        }
        let news = self.history.watch(observation);
        self.wants_forecast |= !news.is_empty();
        let (is_due, began) =
            (self.wants_forecast && observation.now >= self.next_forecast, Instant::now());
        let report = explain(
            observation,
            &self.history,
            &Focus::namespace(self.namespace),
            &Kubectl::new(None, None),
            Depth::Impact { last: self.explanation.as_ref(), is_due },
        );
        if is_due {
            // Only a slow forecast is put off, so that a quick one never lags behind the states.
            let pause = Some(began.elapsed()).filter(|took| *took > LOOK).unwrap_or_default();
            (self.wants_forecast, self.next_forecast) =
                (false, observation.now + span(pause * FORECAST_SHARE));
        }
        self.publish(&news, changes::states(self.explanation.as_ref(), &report))?;
        self.since = self.since.min(observation.now - Span::secs(1));
        self.explanation = Some(report);
        Ok(())
    }

    fn publish(&mut self, news: &[Entry], mut states: Vec<Change>) -> anyhow::Result<()> {
        if let Some((file, path)) = self.recording.as_mut().filter(|_| !news.is_empty()) {
            // A full disk must not take the view away in the middle of an incident.
            if let Err(error) = recording::write_entries(file, news).and_then(|()| file.sync_data())
            {
                let text = format!("cannot record in {} any more: {error}", path.display());
                states.push(Change {
                    at: Stamp(wall()),
                    object: "recording".to_owned(),
                    text: text.clone(),
                });
                self.display.set_status(&text);
                (self.recording, self.failure) = (None, Some(text));
            }
        }
        let mut all = changes::facts(&self.history, news, self.since, self.namespace);
        // A view is dated a moment before the newest facts that it holds.
        let latest = all.last().map(|fact| fact.at).unwrap_or_default();
        all.extend(states.into_iter().map(|state| Change { at: state.at.max(latest), ..state }));
        self.display.log(all)
    }
}
