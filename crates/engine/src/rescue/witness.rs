//! Which kubelet one replica probes and when, and what it reports.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use nodeloss_model::{ProbeFinding, Reach, Span, Text, Time, WitnessReport};

use super::nodes::Lease;
use super::{NodeFacts, Nodes, UNANSWERED_FOR};

/// Long enough for the kernel to send its SYN a second time.
pub const PROBE_TIMEOUT: Span = Span(1500);
/// A timeout that is noticed later than this shows that the witness was not running.
const SLOWEST_OUTCOME: Span = Span(2000);
/// So many probes in a row must go unanswered. They begin close together, so that packet loss
/// does not pass for a dead machine and the verdict still comes quickly.
const PROBES_NEEDED: u32 = 5;
const FIRST_GAP: Span = Span(200);
/// Between later probes of a node, and between reports, while a silence is recent and while not.
const QUICK: Span = Span::secs(1);
const SLOW: Span = Span::secs(5);
/// Between probes of a healthy node. A kubelet logs each one as a failed TLS handshake.
const WHILE_REACHED: Span = Span::secs(300);
const WHILE_NOT_REACHED: Span = Span::secs(30);
/// Another node's answer shows for this long that the witness is not cut off.
const CONTROL_LASTS: Span = Span::secs(3);
/// When a node stops answering, so many others are probed at once. Nodes that failed with it are
/// then known before their Leases are due.
const SURVEYED: usize = 64;
/// No more silent nodes than this are probed at a time.
pub const MOST_FOLLOWED: usize = 128;
const MOST_IN_FLIGHT: usize = 384;
const MOST_ROUTINE_IN_FLIGHT: usize = 32;
const MOST_FINDINGS: usize = MOST_FOLLOWED + SURVEYED;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The connection was accepted or reset.
    Answer,
    /// It timed out, or the host is unreachable.
    NoAnswer,
    LocalError,
}

/// One connection to open, and to close at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Probe {
    pub node: Text,
    pub address: SocketAddr,
    uid: Text,
    began: Time,
}

pub struct Witness {
    id: Text,
    host: Text,
    targets: BTreeMap<Text, Target>,
    in_flight: usize,
    /// When the last probe began that another node answered.
    last_control: Time,
    next_control: Time,
    next_survey: Time,
    /// Moves on with each choice of other nodes.
    rotation: usize,
    sequence: u64,
    /// When the last report was made, and what it said.
    reported: (Time, Vec<(Text, Reach)>),
}

struct Target {
    uid: Text,
    address: Option<SocketAddr>,
    renewed: Option<Time>,
    /// It answered the last probe that a renewal of its Lease has followed. `None` before the first.
    is_reached: Option<bool>,
    /// A routine probe has gone unanswered since its last renewal.
    has_missed: bool,
    next_routine: Time,
    silence: Option<Silence>,
}

/// The probes of a node since its Lease was due.
struct Silence {
    began: Time,
    sent: u32,
    last_sent: Time,
    has_answered: bool,
    /// The newest probe that has ended: when it began, and how it ended.
    last: Option<(Time, Outcome)>,
    /// How many in a row are unanswered, and when the first of them began.
    unanswered: Option<(u32, Time)>,
    is_surveyed: bool,
}

impl Witness {
    /// No two witnesses may have the same `id`. `host` is the node that it runs on.
    pub fn new(id: Text, host: Text) -> Self {
        Self {
            id,
            host,
            targets: BTreeMap::new(),
            in_flight: 0,
            last_control: Time::MIN,
            next_control: Time::MIN,
            next_survey: Time::MIN,
            rotation: 0,
            sequence: 0,
            reported: (Time::MIN, Vec::new()),
        }
    }

    /// The probes to begin now. Ask about ten times a second, and give back each one's outcome.
    pub fn poll_probes(&mut self, now: Time, nodes: &Nodes) -> Vec<Probe> {
        self.follow(now, nodes);
        if !nodes.is_in_contact(now) {
            return Vec::new();
        }
        let mut chosen = self.choose_others(now, nodes);
        chosen.truncate(MOST_IN_FLIGHT.saturating_sub(self.in_flight));
        for ((name, target), (.., lease)) in self.targets.iter_mut().zip(nodes.iter()) {
            let busy = self.in_flight + chosen.len();
            match &mut target.silence {
                _ if target.address.is_none() => {}
                Some(silence) if busy < MOST_IN_FLIGHT && silence.wants_probe(now, lease) => {
                    (silence.sent, silence.last_sent) = (silence.sent.saturating_add(1), now);
                    chosen.push(name.clone());
                }
                None if busy < MOST_ROUTINE_IN_FLIGHT
                    && now >= target.next_routine
                    && !lease.is_due(now) =>
                {
                    target.next_routine = now + WHILE_NOT_REACHED;
                    chosen.push(name.clone());
                }
                _ => {}
            }
        }
        let probe = |node: Text| {
            let Target { uid, address, .. } = &self.targets[&node];
            Some(Probe { address: (*address)?, uid: uid.clone(), node, began: now })
        };
        let probes: Vec<Probe> = chosen.into_iter().filter_map(probe).collect();
        self.in_flight += probes.len();
        probes
    }

    pub fn handle_outcome(&mut self, now: Time, probe: &Probe, outcome: Outcome) {
        self.in_flight -= 1;
        let is_same = |it: &&mut Target| it.uid == probe.uid && it.address == Some(probe.address);
        let Some(target) = self.targets.get_mut(&probe.node).filter(is_same) else { return };
        let was_paused = outcome == Outcome::NoAnswer && now - probe.began > SLOWEST_OUTCOME;
        let outcome = if was_paused { Outcome::LocalError } else { outcome };
        if outcome == Outcome::Answer && probe.node != self.host {
            self.last_control = self.last_control.max(probe.began);
        }
        match (target.silence.as_mut().filter(|silence| silence.began <= probe.began), outcome) {
            (Some(silence), _) => silence.handle_outcome(probe.began, outcome),
            (None, Outcome::Answer) => {
                (target.is_reached, target.has_missed) = (Some(true), false);
                target.next_routine = now + WHILE_REACHED;
            }
            (None, Outcome::NoAnswer) if target.is_reached == Some(true) => {
                target.has_missed = true
            }
            (None, _) => _ = target.is_reached.get_or_insert(false),
        }
    }

    /// A report to write now, if one is due. Ask again only once that write has ended.
    pub fn poll_report(&mut self, now: Time, nodes: &Nodes) -> Option<WitnessReport> {
        self.follow(now, nodes);
        let finding = |(node, target): (&Text, &Target)| {
            let last = target.silence.as_ref().and_then(|silence| silence.last);
            Some(ProbeFinding {
                reach: self.reach(now, target)?,
                node: node.clone(),
                uid: target.uid.clone(),
                renewed: target.renewed,
                age: last.map_or(Span::ZERO, |(began, _)| now - began),
            })
        };
        let mut findings: Vec<ProbeFinding> = self.targets.iter().filter_map(finding).collect();
        findings.sort_by_key(|finding| {
            (self.targets[&finding.node].silence.is_none(), finding.reach == Reach::NotReached)
        });
        findings.truncate(MOST_FINDINGS);
        let gist: Vec<_> = findings.iter().map(|it| (it.node.clone(), it.reach)).collect();
        let gap = match gist == self.reported.1 {
            false => FIRST_GAP,
            true if nodes.is_any_urgent(now) => QUICK,
            true => SLOW,
        };
        if now < self.reported.0 + gap {
            return None;
        }
        self.reported = (now, gist);
        let (id, host) = (self.id.clone(), self.host.clone());
        Some(WitnessReport { id, host, sequence: self.sequence, written: now, findings })
    }

    /// The API server has confirmed the write of the last report.
    pub fn handle_reported(&mut self) {
        self.sequence += 1;
    }

    /// The nodes that renew their Leases and do not answer. This witness could not judge their loss.
    pub fn not_reached(&self) -> impl Iterator<Item = &Text> {
        let is_missed = |it: &Target| it.silence.is_none() && it.is_reached == Some(false);
        self.targets.iter().filter(move |(_, target)| is_missed(target)).map(|(name, _)| name)
    }

    /// Brings the targets in line with the nodes, so that both have the same names in the same order.
    fn follow(&mut self, now: Time, nodes: &Nodes) {
        if !self.targets.keys().eq(nodes.iter().map(|(name, ..)| name)) {
            self.targets.retain(|name, _| nodes.get(name).is_some());
            for (name, facts, _) in nodes.iter() {
                self.targets.entry(name.clone()).or_insert_with(|| Target::new(facts));
            }
        }
        // Every witness makes the same choice: recent silences first, and then by name.
        let urgent = nodes.iter().filter(|(.., lease)| lease.is_urgent(now)).count();
        let mut places = [MOST_FOLLOWED.saturating_sub(urgent), MOST_FOLLOWED];
        for (target, (_, facts, lease)) in self.targets.values_mut().zip(nodes.iter()) {
            target.update(facts, lease);
            let places = &mut places[usize::from(lease.is_urgent(now))];
            if lease.is_due(now) && *places > 0 {
                *places -= 1;
                target.silence.get_or_insert_with(|| Silence::new(now));
            } else if target.silence.as_ref().is_some_and(|silence| !silence.has_answered) {
                target.silence = None;
            }
        }
    }

    /// While a silent node does not answer: a few others each second, and at first many.
    fn choose_others(&mut self, now: Time, nodes: &Nodes) -> Vec<Text> {
        let (mut is_needed, mut survey_zone) = (false, None);
        for (target, (_, facts, lease)) in self.targets.values_mut().zip(nodes.iter()) {
            let is_open = |it: &&mut Silence| !it.has_answered && it.sent > 1;
            let Some(silence) = target.silence.as_mut().filter(is_open) else { continue };
            is_needed |= lease.is_urgent(now) || now - silence.last_sent < QUICK;
            if !std::mem::replace(&mut silence.is_surveyed, true) && now >= self.next_survey {
                survey_zone = Some(&facts.zone);
            }
        }
        if survey_zone.is_none() && !(is_needed && now >= self.next_control) {
            return Vec::new();
        }
        self.next_control = now + QUICK;
        let others = self.targets.iter().zip(nodes.iter()).filter(|((name, target), _)| {
            target.silence.is_none() && target.is_reached == Some(true) && **name != self.host
        });
        let others = others.map(|((name, target), (_, facts, _))| (name, target, facts));
        self.rotation += 1;
        let Some(zone) = survey_zone else {
            let answering = others.filter(|(_, target, _)| !target.has_missed);
            return spread(answering.map(|(name, ..)| name).collect(), 2, self.rotation);
        };
        self.next_survey = now + QUICK;
        let in_zone = |is_in: bool| {
            let nodes = others.clone().filter(|(.., facts)| (facts.zone == *zone) == is_in);
            nodes.map(|(name, ..)| name).collect::<Vec<_>>()
        };
        let (near, far) = (in_zone(true), in_zone(false));
        let mut chosen = spread(near, SURVEYED - far.len().min(SURVEYED / 2), self.rotation);
        chosen.extend(spread(far, SURVEYED - chosen.len(), self.rotation));
        chosen
    }

    fn reach(&self, now: Time, target: &Target) -> Option<Reach> {
        let Some(silence) = &target.silence else {
            let missed = target.has_missed.then_some(Reach::Missed);
            return missed.or((target.is_reached == Some(false)).then_some(Reach::NotReached));
        };
        let is_enough =
            |(count, since): (u32, Time)| count >= PROBES_NEEDED && now - since >= UNANSWERED_FOR;
        Some(match silence.last.map(|(_, outcome)| outcome) {
            Some(Outcome::Answer) => Reach::Answers,
            _ if silence.has_answered => Reach::Answered,
            _ if target.address.is_none() => Reach::NotReached,
            Some(Outcome::LocalError) => Reach::LocalError,
            _ if !silence.unanswered.is_some_and(is_enough) => Reach::Probing,
            _ if target.is_reached != Some(true) => Reach::NotReached,
            Some(_) if self.has_control(silence) => Reach::Unreachable,
            _ => Reach::Isolated,
        })
    }

    /// Whether another node answered at about the time of the silent one's last probe.
    fn has_control(&self, silence: &Silence) -> bool {
        let last = silence.last.map_or(Time::MAX, |(began, _)| began);
        self.last_control >= silence.began.max(last - CONTROL_LASTS)
    }
}

/// Up to `most` of the names, evenly spaced, from a place that moves with `rotation`.
fn spread(names: Vec<&Text>, most: usize, rotation: usize) -> Vec<Text> {
    let (all, count) = (names.len(), most.min(names.len()));
    (0..count).map(|nth| names[(rotation + nth * all / count) % all].clone()).collect()
}

impl Target {
    fn new(facts: &NodeFacts) -> Self {
        Self {
            uid: facts.uid.clone(),
            address: facts.address,
            renewed: None,
            is_reached: facts.address.is_none().then_some(false),
            has_missed: false,
            next_routine: Time::MIN,
            silence: None,
        }
    }

    fn update(&mut self, facts: &NodeFacts, lease: &Lease) {
        if self.uid != facts.uid || self.address != facts.address {
            *self = Self::new(facts);
        }
        if std::mem::replace(&mut self.renewed, lease.renewed) == lease.renewed {
            return;
        }
        // It was alive while it did not answer, so its next silence would prove nothing.
        let is_unanswered = |silence: Silence| silence.unanswered.is_some();
        if self.silence.take().is_some_and(is_unanswered) | std::mem::take(&mut self.has_missed) {
            (self.is_reached, self.next_routine) = (Some(false), Time::MIN);
        }
    }
}

impl Silence {
    fn new(began: Time) -> Self {
        Self {
            began,
            sent: 0,
            last_sent: Time::MIN,
            has_answered: false,
            last: None,
            unanswered: None,
            is_surveyed: false,
        }
    }

    fn wants_probe(&self, now: Time, lease: &Lease) -> bool {
        let gap = match self.has_answered || !lease.is_urgent(now) {
            true => SLOW,
            false if self.sent < PROBES_NEEDED => FIRST_GAP,
            false => QUICK,
        };
        lease.is_due(now) && now >= self.last_sent + gap
    }

    fn handle_outcome(&mut self, began: Time, outcome: Outcome) {
        self.has_answered |= outcome == Outcome::Answer;
        if self.last.is_none_or(|(last, _)| last <= began) {
            self.last = Some((began, outcome));
        }
        let (count, since) = self.unanswered.unwrap_or((0, began));
        self.unanswered =
            (outcome == Outcome::NoAnswer).then(|| (count.saturating_add(1), since.min(began)));
    }
}
