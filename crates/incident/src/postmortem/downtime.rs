//! How long each workload and each Service was down, counted from the loss.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{Text, Time};

use super::bounds::{Harm, ROUNDING, lasting};
use super::outages::{Outage, end_of};
use super::periods::{Period, Periods};
use super::{Outcome, Review, ServiceDowntime, WorkloadDowntime};
use crate::Stamp;
use crate::history::{Fact, PodProfile, Replaced, Timeline, What};

/// Far more than a quorum has, whatever a recording says.
const MOST_UNSEEN: usize = 10_000;

type Pod = Timeline<PodProfile>;

/// The outages, as the pods see them.
pub(super) struct Downtime<'a> {
    review: &'a Review<'a>,
    by_pod: BTreeMap<&'a Text, Vec<&'a Outage<'a>>>,
    successors: BTreeSet<&'a Text>,
    /// The pods whose serving counts together, by [`peers_of`].
    peers: BTreeMap<&'a str, Vec<&'a Pod>>,
}

fn peers_of(pod: &Pod) -> &str {
    let quorum = pod.profile.needs.as_ref().and_then(|needs| needs.quorum.as_deref());
    quorum.unwrap_or(&pod.profile.workload)
}

impl<'a> Downtime<'a> {
    pub fn new(review: &'a Review<'a>, outages: impl Iterator<Item = &'a Outage<'a>>) -> Self {
        let (by_pod, successors, peers) = Default::default();
        let mut all = Self { review, by_pod, successors, peers };
        for outage in outages {
            all.by_pod.entry(&outage.timeline.profile.id).or_default().push(outage);
            all.successors.extend(outage.successor.map(|pod| &pod.profile.id));
        }
        for pod in review.history.pods.values() {
            all.peers.entry(peers_of(pod)).or_default().push(pod);
        }
        all
    }

    /// The longest down first.
    pub fn workloads(&self) -> Vec<WorkloadDowntime> {
        let mut hit: BTreeMap<&str, Vec<&Outage<'_>>> = BTreeMap::new();
        let moving = self
            .by_pod
            .values()
            .flatten()
            .filter(|it| it.timeline.profile.replaced != Replaced::InPlace);
        moving.for_each(|outage| {
            hit.entry(&outage.timeline.profile.workload).or_default().push(outage)
        });
        let row = |(name, outages): (&str, Vec<&Outage<'_>>)| {
            let pods = &self.peers[peers_of(outages[0].timeline)];
            let needs = outages[0].timeline.profile.needs.as_ref().map_or(1, |it| it.pods.max(1));
            let short = Harm::BOTH.map(|harm| self.out(&outages, harm));
            let down = Harm::BOTH.map(|harm| {
                let serving =
                    pods.iter().flat_map(|pod| self.serving(pod, harm, |it| self.review.start(it)));
                let serving = serving.chain(self.unseen(&self.outages_of(pods), harm));
                short[harm as usize].without(&Periods::where_at_least(needs, serving))
            });
            WorkloadDowntime {
                name: name.to_owned(),
                from: first_start(&outages),
                still_down: down[0].reaches(self.review.end) && self.is_open(&outages),
                still_degraded: self.is_open(&outages),
                down_for: lasting(down),
                degraded_for: lasting(short),
            }
        };
        let mut rows: Vec<_> = hit.into_iter().map(row).collect();
        rows.sort_by_key(|it| {
            Reverse((it.still_down, it.down_for.0, it.down_for.worst(), it.degraded_for.0))
        });
        rows
    }

    /// The longest down first.
    pub fn services(&self) -> Vec<ServiceDowntime> {
        let mut members: BTreeMap<&str, Vec<&Pod>> = BTreeMap::new();
        for pod in self.review.history.pods.values() {
            pod.profile
                .services
                .iter()
                .for_each(|it| members.entry(&it.name).or_default().push(pod));
        }
        let mut rows: Vec<_> =
            members.iter().filter_map(|(name, pods)| self.service(name, pods)).collect();
        rows.sort_by_key(|it| {
            Reverse((it.still_down, it.down_for.0, it.down_for.worst(), it.dead_for.0))
        });
        rows
    }

    fn service(&self, name: &str, pods: &[&Pod]) -> Option<ServiceDowntime> {
        let (review, outages) = (self.review, self.outages_of(pods));
        let lists_unready = outages.first()?.timeline.profile.membership(name)?.lists_unready;
        let removal = |outage: &Outage<'_>| review.removal(outage, lists_unready);
        let without_any = |harm, stops: &dyn Fn(&Outage<'_>) -> (Time, Time)| {
            let selected = |pod: &&Pod| {
                let since = pod
                    .profile
                    .membership(name)
                    .and_then(|it| it.since)
                    .map_or(Time::MIN, |at| at.0);
                self.serving(pod, harm, stops)
                    .into_iter()
                    .map(move |(from, until)| (from.max(since), until))
            };
            let any = pods.iter().flat_map(selected).chain(self.unseen(&outages, harm));
            self.out(&outages, harm).without(&Periods::union(any))
        };
        let dead = |harm: Harm| {
            let on_lost_nodes = outages.iter().filter(|outage| outage.episode.is_some());
            Periods::union(on_lost_nodes.map(|outage| {
                let back = outage.episode.and_then(|episode| episode.back);
                let alive = back.map_or(review.end, |back| harm.end((back, back + ROUNDING)));
                (harm.start(review.start(outage)), harm.end(removal(outage)).min(alive))
            }))
        };
        let down = Harm::BOTH.map(|harm| without_any(harm, &|outage| review.start(outage)));
        Some(ServiceDowntime {
            name: name.to_owned(),
            from: first_start(&outages),
            still_down: down[0].reaches(review.end) && self.is_open(&outages),
            down_for: lasting(down),
            empty_for: lasting(Harm::BOTH.map(|harm| without_any(harm, &removal))),
            dead_for: lasting(Harm::BOTH.map(dead)),
        })
    }

    fn outages_of(&self, pods: &[&Pod]) -> Vec<&'a Outage<'a>> {
        pods.iter().filter_map(|pod| self.by_pod.get(&pod.profile.id)).flatten().copied().collect()
    }

    fn out(&self, outages: &[&Outage<'_>], harm: Harm) -> Periods {
        Periods::union(outages.iter().map(|outage| self.review.out(outage, harm)))
    }

    fn is_open(&self, outages: &[&Outage<'_>]) -> bool {
        outages.iter().any(|outage| self.review.outcome(outage).0 == Outcome::Down)
    }

    /// When it served, given when each of its outages `stops` that. It includes whatever took its
    /// place and is not in the evidence.
    fn serving(
        &self,
        pod: &Pod,
        harm: Harm,
        stops: impl Fn(&Outage<'_>) -> (Time, Time),
    ) -> Vec<Period> {
        let outages = self.by_pod.get(&pod.profile.id).map_or(&[][..], Vec::as_slice);
        let bound = pod.time(What::Bound).unwrap_or(Time::MIN);
        let was_there = !outages.is_empty() && !self.successors.contains(&pod.profile.id);
        let first_ready = pod.first(What::Ready).map(|fact| harm.end(fact.window(bound)));
        let earliest_outage = outages.iter().map(|outage| outage.from).min();
        let began = match first_ready.filter(|at| !was_there || Some(*at) < earliest_outage) {
            Some(at) => at,
            None if was_there => bound,
            None => return Vec::new(),
        };
        let (mut lapses, mut in_its_place) = (Vec::new(), Vec::new());
        for outage in outages {
            let (outcome, back) =
                (self.review.outcome(outage).0, harm.end(self.review.recovery(outage)));
            let returns = outcome == Outcome::Returned;
            lapses.push((harm.start(stops(outage)), if returns { back } else { Time::MAX }));
            if outcome == Outcome::Unknown || outage.is_overtaken {
                let taken_over =
                    outage.next(What::Ready).map_or(Time::MAX, |it| harm.end(it.window(back)));
                in_its_place.push((back, taken_over));
            }
        }
        let is_explained = |fact: &Fact| outages.iter().any(|outage| outage.covers(fact.time()));
        for unready in pod.all(What::NotReady).filter(|fact| !is_explained(fact)) {
            let again =
                pod.all(What::Ready).map(Fact::time).filter(|at| *at > unready.time()).min();
            lapses.push((unready.time(), again.unwrap_or(Time::MAX)));
        }
        if outages.iter().all(|outage| outage.end.is_none()) {
            let end = end_of(pod);
            lapses.extend(end.map(|end| (harm.start(end.window(began)), Time::MAX)));
        }
        let own = Periods::union([(began, Time::MAX)]).without(&Periods::union(lapses));
        own.iter().chain(in_its_place).collect()
    }

    /// Pods that may have served through these outages, and were gone before anyone looked.
    fn unseen(&self, outages: &[&Outage<'_>], harm: Harm) -> Vec<Period> {
        let mut first: BTreeMap<&str, &Outage<'_>> = BTreeMap::new();
        let is_unsure = |outage: &&&Outage<'_>| {
            outage.timeline.profile.needs.is_none() || !self.review.history.was_watched(outage.from)
        };
        for outage in outages.iter().filter(is_unsure).filter(|_| harm == Harm::Least) {
            let known = first.entry(peers_of(outage.timeline)).or_insert(outage);
            *known = if outage.from < known.from { outage } else { known };
        }
        let missing = |(peers, outage): (&str, &Outage<'_>)| {
            let was_there = |pod: &&&Pod| {
                pod.time(What::Created).is_none_or(|at| at <= outage.from)
                    && end_of(pod).is_none_or(|end| end.time() >= outage.from)
            };
            let known = self.peers[peers].iter().filter(was_there).count();
            let needs = outage.timeline.profile.needs.as_ref();
            // More than it needs would change nothing.
            let unknown = needs.map_or(1, |needs| needs.of.saturating_sub(known).min(needs.pods));
            std::iter::repeat_n((Time::MIN, Time::MAX), unknown.min(MOST_UNSEEN))
        };
        first.into_iter().flat_map(missing).collect()
    }
}

fn first_start(outages: &[&Outage<'_>]) -> Stamp {
    Stamp::whole(outages.iter().map(|outage| outage.from).min().unwrap_or_default())
}
