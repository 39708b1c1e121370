//! An API server, kubelets and replicas on a virtual clock. Its kubelets never undo a pod's mark.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::LazyLock;

use fastrand::Rng;
use nodeloss_engine::rescue::*;
use nodeloss_model::{Ready, Settings, Span, Text, Time, Version, WitnessReport, Zone};

use crate::faults::{Fault, Faults, Plan};

pub const TICK: Span = Span(200);
const ELECTION: Span = Span::secs(8);
/// For a run whose faults never end.
const LONGEST_RUN: Time = Time::secs(80);
static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings::defaults(Version::NEWEST));

pub struct Node {
    name: Text,
    pub facts: NodeFacts,
    version: u32,
    next_renewal: Time,
    /// When each was stored.
    pub renewals: Vec<Time>,
}

pub struct Pod {
    pub node: usize,
    pub workload: String,
    pub treatment: Treatment,
    pub ready: bool,
    pub terminating: bool,
}

struct Replica {
    id: Text,
    nodes: Nodes,
    witness: Witness,
    reports: Reports,
    held: BTreeSet<Text>,
    /// With the number of its term.
    rescuer: Option<(u32, Rescuer<'static>)>,
    leads_until: Time,
    /// By node: what its watch has shown, and the version that it last read.
    watched: Vec<(u32, usize)>,
    read: Vec<u32>,
    /// [`Time::MAX`] while a request is under way.
    next_poll: Time,
    is_reporting: bool,
    inbox: Vec<(Time, Answer)>,
}

enum Request {
    Poll,
    Report(WitnessReport),
    Read(u32, usize),
    Write(u32, usize, Write, u32),
}

enum Answer {
    Probed(Probe, Outcome),
    Polled(Option<(Time, Vec<WitnessReport>, BTreeSet<Text>)>),
    Reported(bool),
    Read(u32, usize, Option<(Reading, u32, Time)>),
    Written(u32, usize, Write, bool),
}

pub struct World {
    pub plan: Plan,
    pub now: Time,
    pub nodes: Vec<Node>,
    pub pods: Vec<Pod>,
    pub writes: Vec<(Time, usize, Write)>,
    pub obstacles: BTreeSet<(usize, Obstacle)>,
    /// Each witness, with the nodes that have answered it.
    pub reached: BTreeSet<(usize, usize)>,
    rng: Rng,
    replicas: Vec<Replica>,
    reports: BTreeMap<Text, WitnessReport>,
    /// When each arrives, who sent it, and when.
    requests: Vec<(Time, usize, Time, Request)>,
    leader: usize,
    terms: u32,
}

fn number(name: &str) -> usize {
    name.parse().unwrap()
}

impl World {
    pub fn play(plan: Plan) -> Self {
        let mut world = Self::new(plan.clone());
        let last_fault = plan.faults.iter().map(|(during, _)| during.end).max().unwrap();
        while world.now < (last_fault + Span::secs(4)).min(LONGEST_RUN) {
            world.tick(&plan.at(world.now));
        }
        while last_fault < Time::MAX && (world.has_leftovers() || world.is_writing()) {
            assert!(world.now < last_fault + Span::secs(80), "a rescue is not undone: {plan:?}");
            world.tick(&plan.at(world.now));
        }
        world
    }

    fn new(plan: Plan) -> Self {
        let mut rng = Rng::with_seed(plan.seed);
        let node = |number: usize| Node {
            name: number.to_string().into(),
            facts: NodeFacts {
                uid: number.to_string().into(),
                zone: Zone { name: plan.zone(number).to_string().into(), ..Zone::default() },
                excluded: false,
                ready: Some(Ready::True),
                address: Some(SocketAddr::from(([192, 0, 2, number as u8], 10250))),
                is_tainted: false,
                is_annotated: false,
            },
            version: 1,
            next_renewal: Time(rng.i64(0..plan.interval.0)),
            renewals: vec![Time::MIN],
        };
        let pods = |node: usize| {
            let workloads = [
                ("web".to_owned(), Treatment::Replace),
                (format!("zone-{}", plan.zone(node)), Treatment::Replace),
                ("agent".to_owned(), Treatment::Mark),
                ("db".to_owned(), Treatment::Leave),
            ];
            workloads.map(|(workload, treatment)| Pod {
                node,
                workload,
                treatment,
                ready: true,
                terminating: false,
            })
        };
        let mut world = Self {
            now: Time::ZERO,
            nodes: (0..plan.nodes).map(node).collect(),
            pods: (0..plan.nodes).flat_map(pods).collect(),
            writes: Vec::new(),
            obstacles: BTreeSet::new(),
            reached: BTreeSet::new(),
            rng,
            replicas: Vec::new(),
            reports: BTreeMap::new(),
            requests: Vec::new(),
            leader: 0,
            terms: 0,
            plan,
        };
        world.replicas = (0..world.plan.hosts.len()).map(|it| world.start_replica(it)).collect();
        world
    }

    fn start_replica(&self, witness: usize) -> Replica {
        let id: Text = format!("{witness}-{}", self.now.0).into();
        Replica {
            nodes: Nodes::new(Span::secs(10)),
            witness: Witness::new(id.clone(), self.nodes[self.plan.hosts[witness]].name.clone()),
            id,
            reports: Reports::default(),
            held: BTreeSet::new(),
            rescuer: None,
            leads_until: self.now,
            watched: vec![(0, 0); self.nodes.len()],
            read: vec![0; self.nodes.len()],
            next_poll: Time::MIN,
            is_reporting: false,
            inbox: Vec::new(),
        }
    }

    fn is_writing(&self) -> bool {
        self.requests.iter().any(|(.., request)| matches!(request, Request::Write(..)))
    }

    /// The node's own clock reads this at its last renewal.
    fn renew_time(&self, node: usize) -> Time {
        Time::secs(self.nodes[node].renewals.len() as i64)
            + self.plan.skews[self.plan.hosts.len() + node]
    }

    fn tick(&mut self, faults: &Faults<'_>) {
        let now = self.now;
        for (number, node) in self.nodes.iter_mut().enumerate() {
            if now >= node.next_renewal + faults.delay(None) && faults.renews(number) {
                node.renewals.push(now);
                node.next_renewal = now + self.plan.interval.scaled(1.0 + self.rng.f64() * 0.04);
            }
        }
        self.elect(faults);
        for witness in (0..self.replicas.len()).filter(|witness| faults.runs(*witness)) {
            self.watch(witness, faults);
            self.take_answers(witness);
            self.act(witness, faults);
        }
        let arrived: Vec<_> = self.requests.extract_if(.., |(at, ..)| *at <= now).collect();
        for (_, witness, sent, request) in arrived {
            let answer = self.serve(witness, sent, request, faults);
            self.replicas[witness].inbox.push((now, answer));
        }
        self.now = now + TICK;
    }

    fn elect(&mut self, faults: &Faults<'_>) {
        let (now, is_fit) = (self.now, |it: usize| faults.runs(it) && faults.has_api(it));
        for position in 0..self.plan.faults.len() {
            match self.plan.faults[position].clone() {
                (during, _) if !(now..now + TICK).contains(&during.start) => {}
                (_, Fault::TakesLead(witness)) => self.leader = witness,
                (_, Fault::Restarts(witness)) => {
                    self.requests.retain(|(_, from, ..)| *from != witness);
                    self.replicas[witness] = self.start_replica(witness);
                }
                _ => {}
            }
        }
        if is_fit(self.leader) {
            self.replicas[self.leader].leads_until = now + Span::secs(2);
        } else if now > self.replicas[self.leader].leads_until + ELECTION {
            self.leader = (0..self.replicas.len()).find(|it| is_fit(*it)).unwrap_or(self.leader);
        }
    }

    fn watch(&mut self, witness: usize, faults: &Faults<'_>) {
        if !faults.has_api(witness) || faults.has(Fault::StaleWatch(witness)) {
            return;
        }
        let clock = self.now + self.plan.skews[witness];
        for (number, node) in self.nodes.iter().enumerate() {
            let (current, renewed) = ((node.version, node.renewals.len()), self.renew_time(number));
            let replica = &mut self.replicas[witness];
            if std::mem::replace(&mut replica.watched[number], current) != current {
                replica.nodes.handle_node(clock, &node.name, node.facts.clone());
                replica.nodes.handle_lease(
                    clock,
                    &node.name,
                    Some(renewed),
                    Some(self.plan.interval * 4),
                );
            }
        }
    }

    fn take_answers(&mut self, witness: usize) {
        let (now, skew) = (self.now, self.plan.skews[witness]);
        let (clock, replica) = (now + skew, &mut self.replicas[witness]);
        for (_, answer) in replica.inbox.extract_if(.., |(at, _)| *at <= now) {
            let rescuer = replica.rescuer.as_mut();
            match answer {
                Answer::Probed(probe, outcome) => {
                    replica.witness.handle_outcome(clock, &probe, outcome)
                }
                Answer::Polled(polled) => {
                    let is_urgent = replica.nodes.is_any_urgent(clock);
                    replica.next_poll = if is_urgent { now } else { now + Span::secs(1) };
                    if let Some((sent, reports, held)) = polled {
                        replica.nodes.handle_contact(clock, sent + skew);
                        replica.reports.handle_read(clock, sent + skew, reports);
                        replica.held = held;
                    }
                }
                Answer::Reported(is_stored) => {
                    replica.is_reporting = false;
                    if is_stored {
                        replica.witness.handle_reported();
                    }
                }
                Answer::Read(term, node, read) => {
                    let name = &self.nodes[node].name;
                    let reading = read.map(|(reading, version, renewed)| {
                        replica.read[node] = version;
                        replica.nodes.handle_lease(
                            clock,
                            name,
                            Some(renewed),
                            Some(self.plan.interval * 4),
                        );
                        reading
                    });
                    if let Some((_, rescuer)) = rescuer.filter(|(own, _)| *own == term) {
                        rescuer.handle_reading(clock, name, reading);
                    }
                }
                Answer::Written(term, node, write, is_done) => {
                    if let Some((_, rescuer)) = rescuer.filter(|(own, _)| *own == term) {
                        rescuer.handle_written(clock, &self.nodes[node].name, write, is_done);
                    }
                }
            }
        }
    }

    fn act(&mut self, witness: usize, faults: &Faults<'_>) {
        let (now, clock) = (self.now, self.now + self.plan.skews[witness]);
        let replica = &mut self.replicas[witness];
        let mut send = |request: Request| {
            let reporter = matches!(request, Request::Report(_)).then_some(witness);
            self.requests.push((now + faults.delay(reporter), witness, now, request));
        };
        for probe in replica.witness.poll_probes(clock, &replica.nodes) {
            let node = number(&probe.node);
            // The kernel sends its SYN twice, and each way may lose a packet.
            let mut gets_through = |_: &i64| (0..2).all(|_| self.rng.u8(..100) >= faults.loss());
            let answered = (0..2).find(&mut gets_through).filter(|_| faults.is_open(witness, node));
            let (takes, outcome) = match answered {
                _ if faults.has(Fault::OutOfSockets(witness)) => (Span::ZERO, Outcome::LocalError),
                Some(retries) => (Span::secs(retries), Outcome::Answer),
                // A router may say at once that the host is unreachable.
                None if self.plan.seed % 4 == 1 && !faults.is_open(witness, node) => {
                    (Span::ZERO, Outcome::NoAnswer)
                }
                None => (PROBE_TIMEOUT, Outcome::NoAnswer),
            };
            if outcome == Outcome::Answer {
                self.reached.insert((witness, node));
            }
            replica.inbox.push((now + takes, Answer::Probed(probe, outcome)));
        }
        if !replica.is_reporting
            && let Some(report) = replica.witness.poll_report(clock, &replica.nodes)
        {
            assert_eq!(report.id, replica.id);
            replica.is_reporting = true;
            send(Request::Report(report));
        }
        if now >= replica.next_poll {
            replica.next_poll = Time::MAX;
            send(Request::Poll);
        }
        if now >= replica.leads_until {
            return replica.rescuer = None;
        }
        let (term, rescuer) = replica.rescuer.get_or_insert_with(|| {
            self.terms += 1;
            (self.terms, Rescuer::new(clock, &SETTINGS, &replica.nodes))
        });
        let mut writes = Vec::new();
        for job in rescuer.poll_jobs(clock, (&replica.nodes, &replica.reports), &replica.held, 16) {
            match job {
                Job::Read { node, .. } => send(Request::Read(*term, number(&node))),
                Job::Write { node, write, .. } => {
                    let node = number(&node);
                    send(Request::Write(*term, node, write.clone(), replica.read[node]));
                    writes.push((node, write));
                }
            }
        }
        while let Some(notice) = rescuer.poll_notice() {
            if let Notice::Blocked(node, obstacle) = notice {
                self.obstacles.insert((number(&node), obstacle));
            }
        }
        for (node, write) in writes {
            if let Err(broken) = self.check(node, &write) {
                panic!("{write:?} for node {node} at {now:?}, although {broken}: {:?}", self.plan);
            }
            self.writes.push((now, node, write));
        }
    }

    fn serve(
        &mut self,
        witness: usize,
        sent: Time,
        request: Request,
        faults: &Faults<'_>,
    ) -> Answer {
        let is_served = faults.has_api(witness);
        match request {
            Request::Poll => Answer::Polled(is_served.then(|| {
                let held = self.nodes.iter().filter(|it| faults.has(Fault::Held(number(&it.name))));
                let held = held.map(|node| node.facts.uid.clone()).collect();
                (sent, self.reports.values().cloned().collect(), held)
            })),
            Request::Report(report) => {
                if is_served {
                    self.reports.insert(report.id.clone(), report);
                }
                Answer::Reported(is_served)
            }
            Request::Read(term, node) => {
                let (at, stored) = (sent + self.plan.skews[witness], &self.nodes[node]);
                let reading = Reading { at, node: stored.facts.clone(), pods: self.pods_on(node) };
                Answer::Read(
                    term,
                    node,
                    is_served.then(|| (reading, stored.version, self.renew_time(node))),
                )
            }
            Request::Write(term, node, write, version) => {
                let is_done = is_served && self.write(node, &write, version);
                Answer::Written(term, node, write, is_done)
            }
        }
    }

    fn pods_on(&self, node: usize) -> Vec<PodState> {
        let state = |(uid, pod): (usize, &Pod)| PodState {
            uid: uid.to_string().into(),
            treatment: Some(pod.treatment),
            ready: pod.ready,
            terminating: pod.terminating,
            is_restorable: !pod.ready,
            peers: (self.pods.iter().filter(|other| other.workload == pod.workload))
                .map(|other| {
                    (self.nodes[other.node].name.clone(), other.ready && !other.terminating)
                })
                .collect(),
        };
        self.pods.iter().enumerate().filter(|(_, pod)| pod.node == node).map(state).collect()
    }

    fn write(&mut self, node: usize, write: &Write, read_version: u32) -> bool {
        let Node { facts, version, .. } = &mut self.nodes[node];
        match write {
            Write::Mark(uid) => self.pods[number(uid)].ready = false,
            Write::Delete(uid) => self.pods[number(uid)].terminating = true,
            Write::Restore(uid) => self.pods[number(uid)].ready = true,
            _ if read_version != *version => return false,
            _ => {
                *version += 1;
                facts.is_tainted = *write == Write::Taint;
                facts.is_annotated = *write != Write::RemoveAnnotation;
            }
        }
        true
    }
}
