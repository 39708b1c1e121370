//! Dated facts about the nodes and pods that an incident touches.

mod entries;
mod forecasts;
mod merge;
mod nodes;
mod pods;
mod returns;
mod survivors;
mod taints;
mod vanished;

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_index::Overrides;
use nodeloss_model::{FLAGS, Span, Text, Time};

use crate::{Observation, Stamp};
pub(crate) use entries::*;
pub use entries::{Entry, Source};
pub(crate) use forecasts::DECIDING;
pub use forecasts::SCORED;
pub(crate) use pods::{SHUTDOWN, Startups, WITH_NODE};
pub(crate) use vanished::{EVICTION_API, PREEMPTION};

/// Two sources may date one happening this far apart.
const SAME_TIME: Span = Span::secs(2);
/// A start of the controller shows on its Lease, and then in an Event for each node.
const SAME_START: Span = Span::secs(30);
/// How long a watch follows a node after its trouble, as long as the API keeps Events.
const MEMORY: Span = Span::secs(3600);
/// A watch marks the time every 10 s, so a longer pause than this is a gap in its view.
const LONGEST_PAUSE: Span = Span::secs(30);

#[derive(Debug, Clone, Default)]
pub struct History {
    pub(crate) setup: Setup,
    pub(crate) nodes: BTreeMap<Text, Timeline<NodeProfile>>,
    /// By [`PodProfile::id`].
    pub(crate) pods: BTreeMap<Text, Timeline<PodProfile>>,
    /// About no one node or pod.
    pub(crate) general: Timeline<()>,
    /// The first and the last moment observed.
    pub(crate) span: Option<(Time, Time)>,
    /// The periods that were observed without a gap, in order.
    pub(crate) views: Vec<(Time, Time)>,
    /// The last of those has ended.
    is_blind: bool,
    /// `None` for a watch.
    pub(crate) snapshots: Option<Snapshots>,
    /// Those that were followed, and had no serving pod, at the last look.
    empty_services: BTreeSet<String>,
    /// The lost nodes whose loss has been forecast.
    forecast_for: BTreeSet<Text>,
    /// What the first observation after the last gap lacked.
    pub(crate) notes: Vec<String>,
    /// Entries since the last observation began.
    news: Vec<Entry>,
}

/// What sets dumps apart from a watch: all that they show of the past is from Events and dates.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Snapshots {
    pub has_events: bool,
    /// Among those that bear on node loss.
    pub oldest_event: Option<Time>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Timeline<Profile> {
    pub profile: Profile,
    /// In the order in which they became known.
    pub facts: Vec<Fact>,
    /// When it was last of interest.
    pub followed: Time,
}

impl<Profile> Timeline<Profile> {
    pub fn all(&self, what: What) -> impl Iterator<Item = &Fact> {
        self.facts.iter().filter(move |fact| fact.what == what)
    }

    pub fn first(&self, what: What) -> Option<&Fact> {
        self.all(what).min_by_key(|fact| fact.at)
    }

    pub fn time(&self, what: What) -> Option<Time> {
        self.first(what).map(Fact::time)
    }

    fn knows(&self, new: &Fact) -> bool {
        self.facts.iter().any(|old| old.is_same_as(new))
    }
}

impl Fact {
    /// Whether the two say the same, whatever their times.
    fn is_like(&self, other: &Self) -> bool {
        use What::{Blind, Disrupted, Sighted, Tainted, Untainted};
        let per_detail = matches!(self.what, Disrupted | Tainted | Untainted | Blind | Sighted);
        self.what == other.what && (!per_detail || self.detail == other.detail)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let apart = match self.what {
            What::Created | What::Bound | What::Deleted | What::Gone => Span(i64::MAX),
            What::Disrupted | What::Superseded => Span(i64::MAX),
            What::ControllerStarted => SAME_START,
            // Those come from one source, and only when something has changed.
            What::Tainted | What::Untainted | What::Blind | What::Sighted => Span::ZERO,
            _ => SAME_TIME,
        };
        self.is_like(other) && (self.time() - other.time()).max(other.time() - self.time()) <= apart
    }
}

impl History {
    /// What one dump shows.
    pub fn of(observation: &Observation<'_>) -> Self {
        let mut history = Self::default();
        history.observe(observation);
        history
    }

    /// All that some dumps of one cluster show, however long ago it was.
    pub fn of_snapshots(mut observations: Vec<Observation<'_>>) -> Self {
        observations.sort_by_key(|observation| observation.now);
        let evidence = || observations.iter().map(|observation| observation.evidence);
        let snapshots = Snapshots {
            has_events: evidence().any(|it| it.has_events),
            oldest_event: evidence().flat_map(|it| it.events.values()).map(|it| it.last).min(),
        };
        let mut history = Self { snapshots: Some(snapshots), ..Self::default() };
        observations.iter().for_each(|observation| drop(history.observe(observation)));
        history.name_the_nameless();
        history
    }

    /// Takes in the next observation, and returns what is new in it.
    pub fn observe(&mut self, observation: &Observation<'_>) -> Vec<Entry> {
        let (settings, cluster) = (observation.index.settings, observation.index.cluster);
        if !self.goes_on_at(observation.now) {
            self.add(Entry::Notes(observation.notes()));
        }
        if let Some(last) = self.last_look().filter(|_| self.snapshots.is_none()) {
            self.forget_before(last - MEMORY);
        }
        let shown =
            FLAGS.iter().filter_map(|flag| Some((flag.name.to_owned(), (flag.show)(settings)?)));
        let mut setup = Setup {
            version: settings.version.to_string(),
            settings: shown.collect(),
            zones: observation.zones.iter().map(|zone| (zone.clone(), 0)).collect(),
        };
        for (node, status) in cluster.nodes.iter().zip(&observation.statuses) {
            let counted = usize::from(!node.excluded_from_zone_health());
            *setup.zones.entry(observation.zones[status.zone].clone()).or_default() += counted;
        }
        if setup != self.setup {
            self.add(Entry::Setup(setup));
        }
        self.observe_nodes(observation);
        self.observe_pods(observation);
        self.observe_pod_events(observation);
        self.observe_survivors(observation);
        self.observe_superseded(observation);
        let is_due =
            self.span.is_none_or(|(_, last)| last.0 / 10_000 != observation.now.0 / 10_000);
        let mark = Entry::Watched(Stamp(observation.now));
        // It tells a reader how long the watch went on, should it end in a crash.
        if is_due || !self.news.is_empty() {
            self.add(mark)
        } else {
            self.apply(mark)
        }
        std::mem::take(&mut self.news)
    }

    fn forget_before(&mut self, time: Time) {
        self.nodes.retain(|_, timeline| timeline.followed >= time);
        self.pods.retain(|_, timeline| timeline.followed >= time);
    }

    /// For a history that was read. Every object in it counts as followed until its view ended.
    pub(crate) fn close(&mut self) {
        self.is_blind = true;
        let last = self.last_look().unwrap_or_default();
        self.nodes.values_mut().for_each(|timeline| timeline.followed = last);
        self.pods.values_mut().for_each(|timeline| timeline.followed = last);
    }

    pub fn last_look(&self) -> Option<Time> {
        self.span.map(|(_, last)| last)
    }

    /// Whether a watch had begun by then, and so saw what a dump leaves to be inferred.
    pub(crate) fn watched_before(&self, time: Time) -> bool {
        self.snapshots.is_none() && self.span.is_some_and(|(first, _)| first < time)
    }

    /// Whether a watch had a view of the cluster then.
    pub(crate) fn was_watched(&self, time: Time) -> bool {
        let begun = &self.views[..self.views.partition_point(|view| view.0 <= time)];
        self.snapshots.is_none() && begun.last().is_some_and(|view| time <= view.1)
    }

    /// Whether no gap lies between the last look and this one.
    fn goes_on_at(&self, now: Time) -> bool {
        let is_near = self.last_look().is_some_and(|last| now - last <= LONGEST_PAUSE);
        is_near && !self.is_blind && self.snapshots.is_none()
    }

    /// Notes that the API stopped answering, for this cause, or that it answers again.
    pub fn set_outage(&mut self, now: Time, cause: Option<&str>) -> Vec<Entry> {
        let what = if cause.is_some() { What::Blind } else { What::Sighted };
        self.note(Fact::new(now, what, Source::Watch).saying(cause.unwrap_or_default()));
        std::mem::take(&mut self.news)
    }

    /// The settings that were in force, with `given` on top.
    pub fn overrides(&self, given: &Overrides) -> Overrides {
        let known = |(name, _): &(String, String)| FLAGS.iter().any(|flag| flag.name == name);
        Overrides {
            version: given.version.or(self.setup.version.parse().ok()),
            scenario: self.setup.settings.clone().into_iter().filter(known).collect(),
            flags: given.flags.clone(),
        }
    }

    pub fn add_notes(&mut self, notes: Vec<String>) {
        self.notes.extend(notes);
    }

    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.pods.values().any(|pod| pod.profile.is_in(namespace))
    }

    pub(crate) fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Setup(setup) => self.setup = setup,
            Entry::Notes(notes) => self.notes = notes,
            Entry::Watched(Stamp(at)) => {
                match (self.goes_on_at(at), self.views.last_mut()) {
                    (true, Some(view)) => view.1 = view.1.max(at),
                    _ => self.views.push((at, at)),
                }
                self.is_blind = false;
                self.span = Some(self.span.map_or((at, at), |(first, last)| (first, last.max(at))));
            }
            Entry::Node(profile) => {
                let timeline = self.nodes.entry(profile.name.clone()).or_default();
                timeline.profile = profile;
            }
            Entry::Pod(profile) => {
                let timeline = self.pods.entry(profile.id.clone()).or_default();
                timeline.profile = profile;
            }
            Entry::Fact(fact) => {
                if fact.what == What::Blind {
                    self.apply(Entry::Watched(fact.at));
                    self.is_blind = true;
                }
                let facts = match (&fact.pod, &fact.node) {
                    (Some(pod), _) => self.pods.get_mut(pod).map(|timeline| &mut timeline.facts),
                    (_, Some(node)) => self.nodes.get_mut(node).map(|timeline| &mut timeline.facts),
                    _ => Some(&mut self.general.facts),
                };
                facts.into_iter().for_each(|facts| facts.push(fact.clone()));
            }
        }
    }

    pub(crate) fn restarts(&self) -> Vec<Time> {
        self.general.all(What::ControllerStarted).map(Fact::time).collect()
    }

    /// The pods that each node has had.
    pub(crate) fn pods_by_node(&self) -> BTreeMap<&str, Vec<&Timeline<PodProfile>>> {
        let mut pods_by_node: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for pod in self.pods.values() {
            pods_by_node
                .entry(pod.profile.node.as_deref().unwrap_or_default())
                .or_default()
                .push(pod);
        }
        pods_by_node
    }

    fn add(&mut self, entry: Entry) {
        self.news.push(entry.clone());
        self.apply(entry);
    }

    /// Adds a fact, unless it is known already.
    fn note(&mut self, fact: Fact) {
        let is_known = match (&fact.pod, &fact.node) {
            (Some(pod), _) => self.pods.get(pod).is_none_or(|timeline| timeline.knows(&fact)),
            (_, Some(node)) => self.nodes.get(node).is_none_or(|timeline| timeline.knows(&fact)),
            _ => self.general.knows(&fact),
        };
        if !is_known {
            self.add(Entry::Fact(fact));
        }
    }

    /// Something that bears no date. It has just happened only if the last look was just now.
    fn noticed(&self, observation: &Observation<'_>, what: What, source: Source) -> Fact {
        let is_prompt = self.span.is_some_and(|(_, last)| observation.now - last <= Span::secs(5));
        match is_prompt {
            true => Fact::new(observation.now, what, Source::Watch),
            false => Fact { or_earlier: true, ..Fact::new(observation.now, what, source) },
        }
    }
}
