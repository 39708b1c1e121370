//! One history from several recordings, and a part of a history.

use std::collections::BTreeMap;

use nodeloss_model::{Span, Text, Time};

use super::{Entry, Fact, History, MEMORY, PodProfile, SAME_TIME, Source, Timeline, What};
use crate::Stamp;

/// Two recorders notice one undated change this far apart.
const SAME_LOOK: Span = Span::secs(5);

impl History {
    /// Recordings of one cluster, which may overlap. What several of them saw counts once.
    pub fn merged(mut parts: Vec<Self>) -> Self {
        if parts.len() < 2 {
            return parts.pop().unwrap_or_default();
        }
        parts.sort_by_key(|part| part.span.map(|(_, last)| last));
        let mut all = Self::default();
        for part in parts {
            all.setup = if part.setup.zones.is_empty() { all.setup } else { part.setup };
            all.views.extend(part.views);
            all.general.facts.extend(part.general.facts);
            for note in part.notes {
                all.notes.extend((!all.notes.contains(&note)).then_some(note));
            }
            for (name, new) in part.nodes {
                let is_better = new.profile.zone.is_some();
                all.nodes.entry(name).or_default().absorb(new, is_better);
            }
            for (id, mut new) in part.pods {
                let known = all.pods.entry(id).or_default();
                // A pod that is rebuilt from its Events borrows its profile, and has no creation time.
                let is_better = new.first(What::Created).is_some()
                    && new.profile.tolerations.len() >= known.profile.tolerations.len();
                let services = std::mem::take(&mut new.profile.services);
                let earlier = std::mem::take(&mut known.profile.services);
                known.absorb(new, is_better);
                earlier.into_iter().chain(services).for_each(|it| known.profile.join(it));
            }
        }
        all.views.sort_unstable();
        all.views.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1 + SAME_TIME;
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        all.span = all.views.first().zip(all.views.last()).map(|(first, last)| (first.0, last.1));
        all.general.drop_repeats();
        all.nodes.values_mut().for_each(Timeline::drop_repeats);
        all.pods.values_mut().for_each(Timeline::drop_repeats);
        all.name_the_nameless();
        all
    }

    /// As it stood at `until`. `None` if it begins later, or ends before `since`.
    pub fn within(mut self, since: Time, until: Time) -> Option<Self> {
        let Some((first, last)) = self.span else { return Some(self) };
        let is_past = |fact: &Fact| fact.time() <= until;
        self.general.facts.retain(is_past);
        self.nodes.values_mut().for_each(|timeline| timeline.facts.retain(is_past));
        self.pods.retain(|_, pod| pod.time(What::Created).is_none_or(|at| at <= until));
        self.pods.values_mut().for_each(|timeline| timeline.facts.retain(is_past));
        self.views.retain(|(from, _)| *from <= until);
        self.views.iter_mut().for_each(|view| view.1 = view.1.min(until));
        self.span = Some((first.min(until), last.min(until)));
        // A dump shows what came before it.
        (since <= last && (first <= until || self.snapshots.is_some())).then_some(self)
    }

    /// All that a reader needs to go on from here, without what was recorded before.
    pub fn entries(&self) -> Vec<Entry> {
        let facts = |facts: &[Fact]| facts.iter().cloned().map(Entry::Fact).collect::<Vec<_>>();
        let mut all = vec![Entry::Setup(self.setup.clone()), Entry::Notes(self.notes.clone())];
        all.extend(self.general.all(What::ControllerStarted).cloned().map(Entry::Fact));
        for node in self.nodes.values() {
            all.push(Entry::Node(node.profile.clone()));
            all.extend(facts(&node.facts));
        }
        for pod in self.pods.values() {
            all.push(Entry::Pod(pod.profile.clone()));
            all.extend(facts(&pod.facts));
        }
        all.extend(self.span.map(|(_, last)| Entry::Watched(Stamp(last))));
        all
    }

    /// Events with no UID make a pod of their own, which another view may know by its UID.
    pub(super) fn name_the_nameless(&mut self) {
        let mut by_name: BTreeMap<String, Vec<(Time, Text)>> = BTreeMap::new();
        for (id, pod) in &self.pods {
            let created = pod.time(What::Created).map(|at| (at, id.clone()));
            by_name.entry(pod.profile.name.clone()).or_default().extend(created);
        }
        let namesake = |(id, pod): (&Text, &Timeline<PodProfile>)| {
            id.strip_prefix(&pod.profile.name)?.strip_prefix('@')?;
            let first = pod.facts.iter().map(Fact::time).min()?;
            let (_, real) = by_name[&pod.profile.name].iter().filter(|it| it.0 <= first).max()?;
            let was_there =
                self.pods[real].time(What::Gone).is_none_or(|at| first <= at + SAME_TIME);
            was_there.then(|| (id.clone(), real.clone()))
        };
        for (nameless, real) in self.pods.iter().filter_map(namesake).collect::<Vec<_>>() {
            let facts = self.pods.remove(&nameless).into_iter().flat_map(|pod| pod.facts);
            self.pods.entry(real.clone()).and_modify(|pod| {
                pod.facts.extend(facts.map(|fact| fact.of_pod(&real)));
                pod.drop_repeats();
            });
        }
    }
}

impl<Profile> Timeline<Profile> {
    fn absorb(&mut self, other: Self, has_better_profile: bool) {
        if has_better_profile || self.facts.is_empty() {
            self.profile = other.profile;
        }
        self.facts.extend(other.facts);
        self.followed = self.followed.max(other.followed);
    }

    fn drop_repeats(&mut self) {
        let mut facts = std::mem::take(&mut self.facts);
        // Within a second, the order in which they were seen says more than their dates.
        facts.sort_by_key(|fact| Stamp::whole(fact.time()));
        for fact in facts {
            match self.earlier_sighting(&fact).map(|position| &mut self.facts[position]) {
                Some(old) if fact.time() - old.time() <= SAME_TIME => {
                    old.or_earlier &= fact.or_earlier
                }
                Some(_) => {}
                None => self.facts.push(fact),
            }
        }
    }

    /// The position of the fact that `new` repeats. All that are kept are no later than it.
    fn earlier_sighting(&self, new: &Fact) -> Option<usize> {
        let is_taint = |what| matches!(what, What::Tainted | What::Untainted);
        let last = |wanted: &dyn Fn(&Fact) -> bool| self.facts.iter().rposition(wanted);
        let position = match new.what {
            what if is_taint(what) => last(&|old| is_taint(old.what) && old.detail == new.detail),
            What::EndpointRemoved => last(&|old| [new.what, What::Ready].contains(&old.what)),
            _ => last(&|old| old.is_like(new)),
        }?;
        let (old, is_dated) =
            (&self.facts[position], !new.or_earlier && new.source != Source::Watch);
        let is_repeat = match new.what {
            What::Tainted if is_dated => old.at == new.at,
            What::Tainted | What::Untainted | What::EndpointRemoved => true,
            What::TolerationsEdited => new.or_earlier || new.time() - old.time() <= SAME_LOOK,
            // A Node's name can be used again.
            What::Gone if new.node.is_some() => new.time() - old.time() <= MEMORY,
            _ => old.is_same_as(new),
        };
        (old.what == new.what && is_repeat).then_some(position)
    }
}
