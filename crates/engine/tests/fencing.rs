//! Fences in a simulated cluster that checks every step against the truth, under seeded faults.

#[path = "fencing/release.rs"]
mod release;

use std::collections::BTreeMap;

use fastrand::Rng;
use nodeloss_engine::fencing::*;
use nodeloss_model::{Cluster, Node, Ready, Settings, Span, Text, Time, Version, ZONE_LABELS};

const SEEDS: u64 = 1500;
const NODES: usize = 9;
/// The first three nodes are etcd's members, and the first four make a zone.
const MEMBERS: usize = 3;
const SMALL_ZONE: usize = 4;
const OWN_NODE: usize = 8;
const AFTER: Span = Span::secs(6);
/// Its methods say OFF whatever the truth, and switch nothing.
const ALWAYS_OFF_NODE: usize = 7;
const TIMEOUT: Span = Span::secs(4);

fn methods(attempts: &[u32]) -> Means {
    Means::Methods(
        attempts.iter().map(|&attempts| MethodLimits { attempts, timeout: TIMEOUT }).collect(),
    )
}

fn saying(power: Power) -> Option<Answer> {
    Some(Answer { power, method: Fingerprint(1) })
}

fn view(at: Time, name: &str, heartbeat: Heartbeat) -> NodeView<'_> {
    let (mark, progress, is_held, cluster_view) = (Mark::None, None, false, None);
    NodeView {
        answered_after: None,
        at,
        name,
        heartbeat,
        mark,
        taints: &[],
        progress,
        is_held,
        cluster_view,
        said_on: &[],
        pods: None,
    }
}

struct Machine {
    node: Node,
    is_on: bool,
    is_connected: bool,
    renewed: Time,
    mark: Mark,
    has_pods: bool,
    is_held: bool,
    progress: Option<Progress>,
    /// When each power-off that got no answer takes effect.
    late_offs: Vec<Time>,
    /// As the leader sees it.
    pending_off: PendingOff,
}

enum Work {
    Fence(Box<Fence>, Authority),
    Unfence(Unfence),
}

struct Worker {
    node: usize,
    work: Work,
    /// When an agent truly told this very worker that the machine is off.
    told_off: Option<Time>,
    busy_until: Time,
}

struct World {
    rng: Rng,
    now: Time,
    settings: Settings,
    policy: Policy,
    machines: Vec<Machine>,
    heartbeats: Heartbeats,
    workers: Vec<Worker>,
    /// In a hundred.
    fault_rate: u32,
    seen: BTreeMap<String, usize>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut settings = Settings::defaults(Version::NEWEST);
        (settings.heartbeat_interval, settings.grace) = (Span::secs(1), Span::secs(4));
        let machine = |number: usize| {
            let zone = (ZONE_LABELS[1].into(), if number < SMALL_ZONE { "a" } else { "b" }.into());
            let role =
                (number < MEMBERS).then(|| ("node-role.kubernetes.io/etcd".into(), "".into()));
            let (name, labels) =
                (format!("n{number}").into(), role.into_iter().chain([zone]).collect());
            Machine {
                node: Node { name, labels, ready: Some(Ready::True), ..Node::default() },
                is_on: true,
                is_connected: true,
                renewed: Time::ZERO,
                mark: Mark::None,
                has_pods: true,
                is_held: false,
                progress: None,
                late_offs: Vec::new(),
                pending_off: PendingOff::default(),
            }
        };
        let own_node = Some(format!("n{OWN_NODE}.example").into());
        Self {
            rng: Rng::with_seed(seed),
            now: Time::ZERO,
            settings,
            policy: Policy { after: AFTER, most_down_percent: 45, most_fenced: 2, own_node },
            machines: (0..NODES).map(machine).collect(),
            heartbeats: Heartbeats::default(),
            workers: Vec::new(),
            fault_rate: 0,
            seen: BTreeMap::new(),
        }
    }

    fn fails(&mut self) -> bool {
        self.rng.u32(..100) < self.fault_rate
    }

    fn start(&mut self, node: usize, authority: Option<Authority>) {
        let (means, run) = (methods(&[2, 1]), self.rng.u64(..));
        let work = match authority {
            Some(by) => Work::Fence(Fence::new(&self.settings, by.clone(), means, run).into(), by),
            None => Work::Unfence(Unfence::new(means, run)),
        };
        self.workers.push(Worker { node, work, told_off: None, busy_until: self.now });
    }

    fn disturb(&mut self) {
        let (node, flip) = (self.rng.usize(..NODES), self.rng.bool());
        let machine = &mut self.machines[node];
        match self.rng.u32(..60) {
            0..3 => machine.is_connected = false,
            3..6 => machine.is_connected = true,
            6 => machine.is_held = flip,
            7 if machine.mark == Mark::None && !machine.is_on => machine.mark = Mark::Foreign,
            // A new leader, and new commands.
            8 => {
                (self.workers, self.heartbeats) = Default::default();
                self.machines
                    .iter_mut()
                    .for_each(|machine| machine.pending_off = PendingOff::default());
            }
            9..12 => {
                self.workers.iter_mut().for_each(|worker| worker.busy_until = self.now + AFTER * 7)
            }
            12..16 => self.start(node, None),
            16 => {
                let by = Authority::Operator { even_if_alive: flip, even_without_quorum: false };
                self.start(node, Some(by));
            }
            _ => {}
        }
    }

    fn tick(&mut self) {
        self.now = self.now + Span::secs(1);
        for (number, machine) in self.machines.iter_mut().enumerate() {
            if machine.late_offs.extract_if(.., |at| *at <= self.now).count() > 0 {
                machine.is_on = false;
            }
            if machine.is_on && machine.is_connected {
                (machine.renewed, machine.node.ready) = (self.now, Some(Ready::True));
                machine.has_pods |= machine.mark == Mark::None;
            } else if self.now - machine.renewed > self.settings.grace {
                machine.node.ready = Some(Ready::Unknown);
            }
            self.heartbeats.handle_node(self.now, &machine.node);
            self.heartbeats.handle_lease(self.now, &machine.node.name, Some(machine.renewed));
            let heartbeat = self.heartbeats.get(&machine.node.name).unwrap();
            machine.pending_off.observe(self.now, machine.progress);
            if self.workers.iter().all(|worker| worker.node != number)
                && machine.pending_off.remaining(self.now) == Span::ZERO
            {
                machine
                    .progress
                    .take_if(|stored| stored.is_spent(self.now, &heartbeat, machine.mark));
            }
        }
        for node in 0..NODES {
            let Machine { node: Node { name, .. }, progress, .. } = &self.machines[node];
            let heartbeat = self.heartbeats.get(name).unwrap();
            // Now and then an old leader is still at work.
            if self.policy.is_due(self.now, &heartbeat, progress.as_ref(), &self.settings)
                && (self.workers.iter().all(|worker| worker.node != node) || self.rng.u8(..40) == 0)
            {
                self.start(node, Some(Authority::Controller(self.policy.clone())));
            }
        }
        for mut worker in std::mem::take(&mut self.workers) {
            if self.now < worker.busy_until || self.take_step(&mut worker) {
                self.workers.push(worker);
            }
        }
    }

    fn cluster_view(&self) -> ClusterView {
        let marked = |candidate: &Machine| {
            let taints =
                (candidate.mark == Mark::Own).then(|| (taint(), None)).into_iter().collect();
            Node { taints, ..candidate.node.clone() }
        };
        let nodes = self.machines.iter().map(marked).collect();
        let stored = self
            .machines
            .iter()
            .filter_map(|candidate| Some((&candidate.node.name, candidate.progress.as_ref()?)));
        let cluster = Cluster { nodes, ..Cluster::default() };
        ClusterView::new(self.now, &cluster, &self.settings, &self.heartbeats, stored)
    }

    /// Returns whether the worker goes on.
    fn take_step(&mut self, worker: &mut Worker) -> bool {
        let (now, machine) = (self.now, &self.machines[worker.node]);
        let name: Text = machine.node.name.clone();
        let Machine { mark, progress, is_held, has_pods, .. } = *machine;
        let heartbeat = self.heartbeats.get(&name).unwrap();
        let terminating = mark != Mark::None;
        let pod = PodState { terminating, condemned: terminating, ..PodState::default() };
        let pods = Vec::from_iter(has_pods.then_some(pod));
        let view =
            NodeView { mark, progress, is_held, pods: Some(&pods), ..view(now, &name, heartbeat) };
        let step = match &mut worker.work {
            Work::Fence(fence, _) => match fence.next(now, &view) {
                Step::ReadCluster => {
                    fence.next(now, &NodeView { cluster_view: Some(&self.cluster_view()), ..view })
                }
                step => step,
            },
            Work::Unfence(unfence) => unfence.next(now, &view, !has_pods),
        };
        self.check(worker, &step);
        let kind = format!("{step:?}").split(['{', ' ']).next().unwrap().to_owned();
        *self.seen.entry(kind.trim_end_matches(')').to_owned()).or_default() += 1;
        // A write may be lost, or only its answer.
        let (lands, is_answered) = (!self.fails(), !self.fails());
        let machine = &mut self.machines[worker.node];
        match step {
            Step::End(_) => return false,
            Step::Store(progress) if lands => machine.progress = progress,
            Step::Taint if lands => machine.mark = Mark::Own,
            Step::Untaint if lands => machine.mark = Mark::None,
            Step::DeletePods { .. } if lands => machine.has_pods = false,
            Step::Power { action, until, .. } => {
                let always_says_off = worker.node == ALWAYS_OFF_NODE;
                // An action may claim a success that it did not have. A status is true or unclear.
                let says_on = match action {
                    PowerAction::Off if lands && !is_answered && !always_says_off => {
                        machine.late_offs.push(until);
                        false
                    }
                    PowerAction::Off | PowerAction::On => {
                        if lands && !always_says_off {
                            machine.is_on = action == PowerAction::On;
                        }
                        action == PowerAction::On
                    }
                    PowerAction::Status | PowerAction::Confirm => machine.is_on && !always_says_off,
                };
                if is_answered && !says_on && action == PowerAction::Confirm {
                    worker.told_off = Some(now);
                }
                let answer =
                    saying(if says_on { Power::On } else { Power::Off }).filter(|_| is_answered);
                match &mut worker.work {
                    Work::Fence(fence, _) => fence.handle_answer(now, answer),
                    Work::Unfence(unfence) => unfence.handle_answer(now, answer),
                };
            }
            _ => {}
        }
        true
    }

    /// The invariants, from the truth and not from the engine's view of it.
    fn check(&self, worker: &Worker, step: &Step) {
        let (node, machine) = (worker.node, &self.machines[worker.node]);
        let by = if let Work::Fence(_, by) = &worker.work { Some(by) } else { None };
        let is_automatic = matches!(by, Some(Authority::Controller(_)));
        let is_down = |candidate: &&Machine| candidate.node.ready == Some(Ready::Unknown);
        let down = |machines: &[Machine]| machines.iter().filter(is_down).count();
        if by.is_none() && matches!(step, Step::Power { .. } | Step::Untaint | Step::End(End::Done))
        {
            assert!(machine.late_offs.is_empty(), "unfenced during a power-off");
        }
        assert!(machine.late_offs.is_empty() || machine.progress.is_some(), "forgot a power-off");
        match step {
            Step::Taint | Step::DeletePods { .. } => {
                assert!(!machine.is_on, "released a running machine");
                assert!(worker.told_off.is_some_and(|at| self.now - at <= Span::secs(32)), "stale");
                assert!(!(is_automatic && machine.is_held), "released under a hold");
                assert_eq!(machine.mark == Mark::None, *step == Step::Taint);
            }
            Step::Untaint => assert!(machine.mark == Mark::Own && !machine.has_pods),
            Step::Power { action: PowerAction::On, .. } => {
                assert!(machine.mark != Mark::Own || !machine.has_pods, "on with its old pods")
            }
            Step::Power { action: PowerAction::Off, .. } => {
                let silence = self.now - machine.renewed;
                let is_forced = matches!(by, Some(Authority::Operator { even_if_alive: true, .. }));
                assert!(is_forced || silence >= Span::secs(2), "powered a living node off");
                let members_down = down(&self.machines[..MEMBERS])
                    - usize::from(is_down(&machine) && node < MEMBERS);
                assert!(node >= MEMBERS || members_down == 0, "cost the quorum");
                if is_automatic {
                    let (small, large) = self.machines.split_at(SMALL_ZONE);
                    let zone = if node < SMALL_ZONE { small } else { large };
                    let is_fenced = |candidate: &&Machine| {
                        candidate.progress.is_some_and(|stored| stored.stage != Stage::Returning)
                    };
                    assert!(!(3..zone.len()).contains(&down(zone)), "in a halted zone");
                    assert!(silence > self.settings.grace + AFTER, "too soon");
                    assert!(!machine.is_held && node != OWN_NODE && down(&self.machines) <= 4);
                    assert!(self.machines.iter().filter(is_fenced).count() <= 2, "too many");
                }
            }
            _ => {}
        }
    }
}

#[test]
fn no_series_of_faults_breaks_an_invariant() {
    let mut seen = BTreeMap::<String, usize>::new();
    for seed in 0..SEEDS {
        let played = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            world.fault_rate = [0, 10, 40][seed as usize % 3];
            for _ in 0..200 {
                world.disturb();
                world.tick();
            }
            world.seen
        });
        let played = played.unwrap_or_else(|_| panic!("with seed {seed}"));
        played.into_iter().for_each(|(kind, count)| *seen.entry(kind).or_default() += count);
    }
    let refusals = ["Held", "OwnNode", "ZoneHalted", "TooManyDown", "TooManyFenced", "Quorum"];
    let ends = ["Done", "Alive", "PowerFailed", "NeverOn", "Overtaken", "NotFenced"];
    let kinds = (refusals.iter().map(|why| format!("End(Refused({why}")))
        .chain(ends.iter().map(|end| format!("End({end}")))
        .chain(["DeletePods", "Untaint"].map(str::to_owned));
    for kind in kinds {
        assert!(
            seen.get(&kind).is_some_and(|count| *count > 20),
            "{kind} is hardly tried: {seen:?}"
        );
    }
}

#[test]
fn a_new_leader_finishes_a_fence_from_any_step() {
    for killed_at in 0..25 {
        let mut world = World::new(killed_at);
        world.machines[5].is_connected = false;
        for tick in 0..45 {
            if tick == killed_at {
                (world.workers, world.heartbeats) = Default::default();
            }
            world.tick();
        }
        let Machine { is_on, has_pods, mark, progress, .. } = world.machines[5];
        let stage = progress.map(|stored| stored.stage);
        assert_eq!((is_on, has_pods, mark, stage), (false, false, Mark::Own, Some(Stage::Fenced)));

        // It is not fenced again while it boots, and is then forgotten.
        world.start(5, None);
        (0..40).for_each(|_| world.tick());
        assert_eq!((world.machines[5].is_on, world.machines[5].mark), (true, Mark::None));
        world.machines[5].is_connected = true;
        world.tick();
        assert_eq!(world.machines[5].progress, None);
    }
}

#[test]
fn a_fence_waits_out_an_earlier_answer_to_a_witness_and_stops_at_a_later_one() {
    let by = Authority::Operator { even_if_alive: true, even_without_quorum: true };
    // For so many ticks after the confirmation a witness's last answer is still shown.
    for (shown_for, is_later, releases) in [(25, false, true), (25, true, false)] {
        let mut world = World::new(0);
        world.machines[5].is_connected = false;
        let mut fence = Fence::new(&world.settings, by.clone(), methods(&[1]), 1);
        let (mut progress, mut confirmed, mut ticks) = (None, None, 0);
        let ended = loop {
            world.tick();
            ticks += i32::from(confirmed.is_some());
            let (at, heartbeat) = (world.now, world.heartbeats.get("n5").unwrap());
            let answered_after =
                confirmed.filter(|_| ticks < shown_for).map(|it| if is_later { at } else { it });
            match fence
                .next(at, &NodeView { progress, answered_after, ..view(at, "n5", heartbeat) })
            {
                Step::Store(stored) => progress = stored,
                Step::Power { action, .. } => {
                    let power = if action == PowerAction::Status { Power::On } else { Power::Off };
                    fence.handle_answer(at, saying(power));
                    confirmed = (action == PowerAction::Confirm).then_some(at);
                }
                Step::Wait => {}
                other => break other,
            }
        };
        assert_eq!(ended, if releases { Step::ListPods } else { Step::End(End::StillAnswers) });
        assert!(!releases || ticks >= shown_for);
    }
}

#[test]
fn a_renewal_disproves_a_confirmation_whatever_was_overridden() {
    let by = Authority::Operator { even_if_alive: true, even_without_quorum: true };
    for (means, end) in [(methods(&[1]), End::Disproved), (Means::Manual, End::Alive)] {
        let mut world = World::new(0);
        let (mut fence, mut progress) = (Fence::new(&world.settings, by.clone(), means, 1), None);
        let ended = loop {
            world.tick();
            let (at, heartbeat) = (world.now, world.heartbeats.get("n5").unwrap());
            match fence.next(at, &NodeView { progress, ..view(at, "n5", heartbeat) }) {
                Step::Store(stored) => progress = stored,
                // The agent is wired to another machine.
                Step::Power { action, .. } => {
                    let power = if action == PowerAction::Status { Power::On } else { Power::Off };
                    assert!(fence.handle_answer(at, saying(power)));
                }
                Step::Wait => {}
                other => break other,
            }
        };
        assert_eq!((ended, progress), (Step::End(end), None));
    }
}

#[test]
fn overriding_life_does_not_miss_a_member_that_has_only_just_stopped() {
    let mut world = World::new(0);
    world.machines[1].is_connected = false;
    world.start(0, Some(Authority::Operator { even_if_alive: true, even_without_quorum: false }));
    (0..4).for_each(|_| world.tick());
    assert!(world.machines[0].is_on && world.seen.contains_key("End(Refused(Quorum"));
}

#[test]
fn a_fence_that_was_undone_by_other_means_does_not_cost_a_member() {
    let mut world = World::new(0);
    world.tick();
    let (written, renewed) = (world.now, Some(world.now));
    let (stage, off_within) = (Stage::Fenced, Span::ZERO);
    let stored =
        Progress { stage, run: 1, by_hand: true, written, renewed, off_within, said_on: None };
    let mut objects = || {
        world.machines[1].progress = Some(stored);
        let objection = world.cluster_view().quorum_objection("n0");
        world.tick();
        objection.is_some()
    };
    assert_eq!([objects(), objects()], [true, false]);
}

#[test]
fn a_heartbeat_that_crosses_the_power_off_is_not_called_a_node_left_alone() {
    let mut world = World::new(0);
    world.machines[5].is_connected = false;
    while world.machines[5].is_on {
        world.tick();
    }
    world.machines[5].renewed = world.now;
    (0..2).for_each(|_| world.tick());
    assert!(world.seen.contains_key("End(HeardLate") && world.machines[5].has_pods);
}

#[test]
fn silence_during_an_outage_of_the_api_does_not_count() {
    let World { settings, policy, machines, .. } = World::new(0);
    let (node, mut heartbeats) =
        (Node { ready: Some(Ready::Unknown), ..machines[5].node.clone() }, Heartbeats::watched());
    let mut is_due = |second| {
        let now = Time::secs(second);
        heartbeats.handle_contact(now, now);
        heartbeats.handle_node(now, &node);
        policy.is_due(now, &heartbeats.get("n5").unwrap(), None, &settings)
    };
    assert_eq!([0, 3, 6, 60, 63, 66].map(&mut is_due), [false, false, true, false, false, true]);
}
