//! What goes wrong in one run, and when.

use std::ops::Range;

use fastrand::Rng;
use nodeloss_model::{Span, Time};

/// Each number is a node's. Witness `n` runs on node `hosts[n]`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Dead(usize),
    /// It renews no Lease, and its machine answers.
    KubeletDown(usize),
    AllKubeletsDown,
    /// Another machine answers at its address.
    AddressReused(usize),
    /// A witness's probes of a node are dropped.
    Blocked(usize, usize),
    /// The zone reaches neither the others nor the API.
    ZoneCutOff(usize),
    /// So many in a hundred packets are lost.
    PacketLoss(u8),
    SlowApi(Span),
    ApiDown,
    Held(usize),
    /// These are about a witness.
    Paused(usize),
    Isolated(usize),
    CutFromApi(usize),
    StaleWatch(usize),
    /// Its reports are held up for this long on their way.
    SlowReports(usize, Span),
    OutOfSockets(usize),
    Restarts(usize),
    /// It takes the lead, and the old leader goes on for a moment.
    TakesLead(usize),
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub seed: u64,
    pub nodes: usize,
    pub zones: usize,
    pub hosts: Vec<usize>,
    pub interval: Span,
    /// By witness, and then by node.
    pub skews: Vec<Span>,
    pub faults: Vec<(Range<Time>, Fault)>,
}

impl Plan {
    pub fn plain(faults: Vec<(Range<Time>, Fault)>) -> Self {
        let (hosts, skews) = (vec![0, 1, 2], vec![Span::ZERO; 12]);
        Self { seed: 0, nodes: 9, zones: 3, hosts, interval: Span::secs(10), skews, faults }
    }

    pub fn draw(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (nodes, zones, witnesses) = (rng.usize(4..=6), rng.usize(1..=3), rng.usize(2..=3));
        let mut hosts: Vec<usize> = (0..witnesses).collect();
        if rng.u8(..8) == 0 {
            hosts[witnesses - 1] = rng.usize(..nodes);
        }
        let skews = (0..witnesses + nodes).map(|_| Span::secs(rng.i64(-7200..7200))).collect();
        let (victim, fails) = (rng.usize(..nodes), Time(rng.i64(2000..6000)));
        let silence = fails..fails + Span(rng.i64(3000..28_000));
        let mut faults = match rng.u8(..10) {
            0..4 => vec![(silence, Fault::Dead(victim))],
            4 => (0..rng.usize(2..nodes))
                .map(|nth| (silence.clone(), Fault::Dead(nodes - 1 - nth)))
                .collect(),
            5 => vec![(silence, Fault::ZoneCutOff(victim % zones))],
            6 => {
                // It runs on, and only some of the witnesses can tell.
                let from = if rng.bool() { Time::MIN } else { fails };
                let blocked = (0..witnesses).filter(|_| rng.u8(..4) > 0);
                let blocked = blocked.map(|it| (from..silence.end, Fault::Blocked(it, victim)));
                blocked.chain([(silence.clone(), Fault::KubeletDown(victim))]).collect()
            }
            7 => {
                // It boots, and its kubelet follows later.
                let up = silence.end + Span(rng.i64(0..15_000));
                vec![(fails..up, Fault::KubeletDown(victim)), (silence, Fault::Dead(victim))]
            }
            8 => (0..witnesses).map(|it| (silence.clone(), Fault::Blocked(it, victim))).collect(),
            _ => vec![(silence, Fault::KubeletDown(victim))],
        };
        for _ in 0..rng.usize(..4) {
            let (witness, from) = (rng.usize(..witnesses), Time(rng.i64(0..22_000)));
            let delay = Span(rng.i64(200..12_000));
            let all = [
                Fault::Dead(rng.usize(..nodes)),
                Fault::KubeletDown(rng.usize(..nodes)),
                Fault::AllKubeletsDown,
                Fault::AddressReused(victim),
                Fault::Blocked(witness, victim),
                Fault::ZoneCutOff(rng.usize(..zones)),
                Fault::PacketLoss(rng.u8(1..=30)),
                Fault::SlowApi(delay.scaled(0.4)),
                Fault::ApiDown,
                Fault::Held(victim),
                Fault::Paused(witness),
                Fault::Isolated(witness),
                Fault::CutFromApi(witness),
                Fault::StaleWatch(witness),
                Fault::SlowReports(witness, delay),
                Fault::OutOfSockets(witness),
                Fault::Restarts(witness),
                Fault::TakesLead(witness),
            ];
            faults.push((from..from + Span(rng.i64(500..16_000)), all[rng.usize(..all.len())]));
        }
        let interval = Span::secs([4, 4, 10][rng.usize(..3)]);
        Self { seed, nodes, zones, hosts, interval, skews, faults }
    }

    pub fn zone(&self, node: usize) -> usize {
        node % self.zones
    }

    pub fn at(&self, now: Time) -> Faults<'_> {
        let active = self.faults.iter().filter(|(during, _)| during.contains(&now));
        Faults { plan: self, active: active.map(|(_, fault)| *fault).collect() }
    }
}

/// The truth at one instant.
pub struct Faults<'a> {
    plan: &'a Plan,
    pub active: Vec<Fault>,
}

impl Faults<'_> {
    pub fn has(&self, fault: Fault) -> bool {
        self.active.contains(&fault)
    }

    fn reaches_api(&self, node: usize) -> bool {
        !(self.has(Fault::Dead(node))
            || self.has(Fault::ApiDown)
            || self.has(Fault::ZoneCutOff(self.plan.zone(node))))
    }

    pub fn renews(&self, node: usize) -> bool {
        self.reaches_api(node)
            && !self.has(Fault::KubeletDown(node))
            && !self.has(Fault::AllKubeletsDown)
    }

    pub fn runs(&self, witness: usize) -> bool {
        !self.has(Fault::Paused(witness)) && !self.has(Fault::Dead(self.plan.hosts[witness]))
    }

    pub fn has_api(&self, witness: usize) -> bool {
        self.reaches_api(self.plan.hosts[witness]) && !self.has(Fault::CutFromApi(witness))
    }

    /// Whether a probe that loses no packet would be answered.
    pub fn is_open(&self, witness: usize, node: usize) -> bool {
        let zones = [self.plan.hosts[witness], node].map(|it| self.plan.zone(it));
        let is_cut =
            zones[0] != zones[1] && zones.iter().any(|it| self.has(Fault::ZoneCutOff(*it)));
        (!self.has(Fault::Dead(node)) || self.has(Fault::AddressReused(node)))
            && !is_cut
            && !self.has(Fault::Blocked(witness, node))
            && !self.has(Fault::Isolated(witness))
    }

    /// How long a request takes to arrive. `reporter` is set for a witness's report.
    pub fn delay(&self, reporter: Option<usize>) -> Span {
        let delay = |fault: &Fault| match *fault {
            Fault::SlowApi(delay) => Some(delay),
            Fault::SlowReports(witness, delay) if Some(witness) == reporter => Some(delay),
            _ => None,
        };
        self.active.iter().filter_map(delay).max().unwrap_or_default()
    }

    pub fn loss(&self) -> u8 {
        let loss = |fault: &Fault| if let Fault::PacketLoss(it) = fault { Some(*it) } else { None };
        self.active.iter().filter_map(loss).max().unwrap_or(0)
    }
}
