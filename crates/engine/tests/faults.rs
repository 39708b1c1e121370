//! Two controllers on a simulated cluster, under seeded faults: crashes, pauses, outages, failing
//! and slow requests, stalled watches, wrong clocks, edits, and objects made again.
//!
//! The cluster checks each write as it lands, and at the end that nothing was left undone.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use nodeloss_engine::controller::{Controller, Job, NodeView, Outcome, PodView};
use nodeloss_engine::{Fault, NodeConditions, NodeKey, PodKey, WorkloadKey, ZoneKey};
use nodeloss_model::{Effect, Ready, Rules, Settings, Span, Time, Toleration, Version};

const TICK: Span = Span(500);
const FAULTS_END: Time = Time::secs(240);
const END: Time = Time::secs(520);
const ELECTION: Span = Span::secs(15);
/// A request that was right when it was sent may land this much later.
const IN_FLIGHT: Span = Span::secs(4);
/// Nodes 0 and 1 stay healthy, so that no zone halts.
const NODES: usize = 6;

#[derive(Clone)]
enum Object {
    /// With its incarnation, which stands for its UID.
    Node(NodeKey, usize, NodeView),
    Pod(PodKey, Option<PodView>),
    Lease(NodeKey, Time),
}

/// With its resource version.
type Versioned = (u64, Object);

struct Machine {
    up: bool,
    healthy: bool,
    clock: Span,
    renewals: Vec<Time>,
    /// When it last went from no NoExecute taint to one, and back.
    tainted_at: Time,
    untainted_at: Time,
}

#[derive(Default)]
struct Cluster {
    /// By kind and key.
    objects: BTreeMap<(u8, usize), Versioned>,
    version: u64,
    bound_at: BTreeMap<PodKey, Time>,
    machines: Vec<Machine>,
    down_until: Time,
    changes: Vec<Versioned>,
}

struct Process<'a> {
    engine: Controller<'a>,
    known: BTreeMap<(u8, usize), (u64, usize)>,
    watch: VecDeque<Versioned>,
    /// When each was sent and lands, and the version that it rests on.
    requests: Vec<(Time, Time, u64, Job)>,
    answers: Vec<(Job, Outcome, Option<Versioned>)>,
    paused_until: Time,
    stalled_until: Time,
}

impl Object {
    fn id(&self) -> (u8, usize) {
        match self {
            Self::Node(node, ..) => (0, node.0),
            Self::Pod(pod, _) => (1, pod.0),
            Self::Lease(node, _) => (2, node.0),
        }
    }
}

fn id_of(job: &Job) -> (u8, usize) {
    match *job {
        Job::ReadLease { node } => (2, node.0),
        Job::MarkNotReady { pod } | Job::Condemn { pod } | Job::Delete { pod, .. } => (1, pod.0),
        _ => (0, job.node().unwrap().0),
    }
}

/// As the API stores it.
fn whole(time: Time) -> Time {
    Time::secs(time.0.div_euclid(1000))
}

fn tolerating(rng: &mut Rng) -> std::sync::Arc<[Toleration]> {
    let seconds = [Some(0), Some(20), Some(60), Some(100), None][rng.usize(..5)];
    Fault::ALL.map(|fault| Toleration::exists(fault.key(), Effect::NoExecute, seconds)).into()
}

impl Cluster {
    fn put(&mut self, object: Object) {
        self.version += 1;
        self.objects.insert(object.id(), (self.version, object.clone()));
        self.changes.push((self.version, object));
    }

    fn node(&self, node: NodeKey) -> (usize, NodeView) {
        let (_, Object::Node(_, incarnation, view)) = &self.objects[&(0, node.0)] else {
            unreachable!()
        };
        (*incarnation, view.clone())
    }

    fn pods(&self) -> Vec<(PodKey, PodView)> {
        let pod = |(_, object): &Versioned| match object {
            Object::Pod(key, Some(view)) => Some((*key, view.clone())),
            _ => None,
        };
        self.objects.values().filter_map(pod).collect()
    }

    fn register(&mut self, now: Time, node: NodeKey) {
        let view = NodeView {
            zone: ZoneKey(node.0 % 2),
            excluded: false,
            created: whole(now),
            conditions: NodeConditions { ready: Some(Ready::True), ..NodeConditions::default() },
            status_posted: Some(now),
            ready_changed: Some(now),
            taints: Vec::new(),
            missing_labels: Vec::new(),
        };
        self.put(Object::Node(node, self.version as usize, view));
        self.machines[node.0].renewals.push(now);
        self.machines[node.0].untainted_at = now;
    }

    fn bind(&mut self, now: Time, node: NodeKey, rng: &mut Rng) {
        let pod = PodKey(self.bound_at.len());
        self.bound_at.insert(pod, now);
        let (created, scheduled) = (whole(now), Some(whole(now + self.machines[node.0].clock)));
        let view = PodView {
            node,
            workload: WorkloadKey(pod.0 as u64 % 5),
            tolerations: tolerating(rng),
            created,
            scheduled,
            ready: true,
            condemned: false,
            terminating: false,
        };
        self.put(Object::Pod(pod, Some(view)));
    }

    fn run_kubelets(&mut self, now: Time) {
        for node in (0..NODES).map(NodeKey) {
            let machine = &mut self.machines[node.0];
            if !machine.up || now < self.down_until || (now.0 / 500 + 3 * node.0 as i64) % 20 != 0 {
                continue;
            }
            machine.renewals.push(now);
            let (own_time, ready) = (
                now + machine.clock,
                Some(if machine.healthy { Ready::True } else { Ready::False }),
            );
            self.put(Object::Lease(node, own_time));
            let (incarnation, mut view) = self.node(node);
            if view.conditions.ready != ready {
                (view.conditions.ready, view.status_posted, view.ready_changed) =
                    (ready, Some(own_time), Some(own_time));
                self.put(Object::Node(node, incarnation, view));
            }
        }
    }

    /// False for a conflict.
    fn land(&mut self, now: Time, settings: &Settings, version: u64, job: &Job) -> bool {
        let Some((current, object)) = self.objects.get(&id_of(job)).cloned() else { return true };
        match (job, object) {
            (Job::ReadLease { .. } | Job::ReadNode { .. }, _) => {}
            _ if current != version => return false,
            (Job::MarkUnknown { .. }, Object::Node(node, incarnation, mut view)) => {
                let heard = self.machines[node.0]
                    .renewals
                    .iter()
                    .rfind(|at| **at < now - IN_FLIGHT)
                    .unwrap();
                assert!(
                    now - *heard >= settings.grace,
                    "{node:?} is condemned at {now:?}, heard at {heard:?}"
                );
                (view.conditions.ready, view.ready_changed) =
                    (Some(Ready::Unknown), Some(whole(now)));
                self.put(Object::Node(node, incarnation, view));
            }
            (Job::SetTaints { taints, .. }, Object::Node(node, incarnation, mut view)) => {
                let was = view.tainted().contains(&true);
                view.taints =
                    taints.iter().map(|(taint, added)| (taint.clone(), added.map(whole))).collect();
                match (was, view.tainted().contains(&true)) {
                    (false, true) => self.machines[node.0].tainted_at = now,
                    (true, false) => self.machines[node.0].untainted_at = now,
                    _ => {}
                }
                self.put(Object::Node(node, incarnation, view));
            }
            (_, Object::Pod(pod, Some(mut view))) => {
                match job {
                    Job::MarkNotReady { .. } => view.ready = false,
                    Job::Condemn { .. } => view.condemned = true,
                    _ => {
                        self.check_deletion(now, pod, &view);
                        view.terminating = true;
                    }
                }
                self.put(Object::Pod(pod, Some(view)));
            }
            _ => unreachable!("{job:?}"),
        }
        true
    }

    fn check_deletion(&self, now: Time, pod: PodKey, view: &PodView) {
        let machine = &self.machines[view.node.0];
        let is_tainted = self.node(view.node).1.tainted().contains(&true)
            || now - machine.untainted_at <= IN_FLIGHT;
        assert!(is_tainted && view.condemned, "{pod:?} is wrongly deleted at {now:?}");
        let seconds = view.tolerations[0].seconds.expect("it tolerates for ever");
        let due = machine.tainted_at.max(self.bound_at[&pod]) + Span::secs(seconds);
        assert!(
            now >= due || now - machine.untainted_at <= IN_FLIGHT,
            "{pod:?} is deleted at {now:?}, before {due:?}"
        );
    }
}

impl<'a> Process<'a> {
    fn start(settings: &'a Settings, cluster: &Cluster, now: Time) -> Self {
        let (known, watch, requests, answers) = Default::default();
        let mut process = Self {
            engine: Controller::new(settings),
            known,
            watch,
            requests,
            answers,
            paused_until: now,
            stalled_until: now,
        };
        cluster.objects.values().for_each(|object| process.see(now, object.clone(), false));
        process
    }

    fn see(&mut self, now: Time, (version, object): Versioned, witnessed: bool) {
        let (known, uid) = self.known.entry(object.id()).or_default();
        if version < *known {
            return;
        }
        *known = version;
        match object {
            Object::Node(node, incarnation, view) => {
                if std::mem::replace(uid, incarnation) != incarnation {
                    self.engine.handle_node_deleted(now, node);
                }
                self.engine.handle_node(now, node, view);
            }
            Object::Pod(pod, Some(view)) => self.engine.handle_pod(now, pod, view, witnessed),
            Object::Pod(pod, None) => self.engine.handle_pod_gone(pod),
            Object::Lease(node, renewed) => self.engine.handle_lease(now, node, Some(renewed)),
        }
    }

    fn step(&mut self, now: Time, leads: bool, api_is_up: bool, rng: &mut Rng) {
        if api_is_up {
            self.engine.handle_contact(now, now);
        }
        while let Some(change) = self.watch.pop_front_if(|_| api_is_up && now >= self.stalled_until)
        {
            self.see(now, change, true);
        }
        for (job, outcome, object) in std::mem::take(&mut self.answers) {
            object.into_iter().for_each(|object| self.see(now, object, false));
            self.engine.handle_outcome(now, &job, outcome);
        }
        match (self.engine.is_on_duty(), leads) {
            (false, true) => self.engine.take_over(now),
            (true, false) => self.engine.stand_by(),
            _ => {}
        }
        self.engine.handle_timeout(now);
        while let Some(job) = self.engine.poll_job(now) {
            let version = self.known.get(&id_of(&job)).map_or(0, |(version, _)| *version);
            self.requests.push((now, now + TICK * rng.i64(0..2), version, job));
        }
        while self.engine.poll_notice().is_some() {}
    }
}

/// Returns how many pods were deleted.
fn simulate(seed: u64, settings: &Settings) -> usize {
    let (mut rng, mut cluster) = (Rng::with_seed(seed), Cluster::default());
    for node in (0..NODES).map(NodeKey) {
        let clock = Span::secs([0, 0, -7200, 7200][rng.usize(..4)]);
        cluster.machines.push(Machine {
            up: true,
            healthy: true,
            clock,
            renewals: vec![],
            tainted_at: Time::MIN,
            untainted_at: Time::MIN,
        });
        cluster.register(Time::ZERO, node);
        (0..2).for_each(|_| cluster.bind(Time::ZERO, node, &mut rng));
    }
    let mut processes = [0, 1].map(|_| Process::start(settings, &cluster, Time::ZERO));
    let (mut leader, mut elected, mut flaky_until) = (0, Time::ZERO, Time::ZERO);
    for now in (1..END.0 / TICK.0).map(|tick| Time::ZERO + TICK * tick) {
        let (node, later) = (NodeKey(rng.usize(2..NODES)), now + Span::secs(rng.i64(1..80)));
        let api_is_up = now >= cluster.down_until;
        match if now < FAULTS_END { rng.u32(..300) } else { u32::MAX } {
            0..=2 => cluster.machines[node.0].up = false,
            3 => cluster.machines[node.0].up = true,
            4 => cluster.machines[node.0].healthy ^= true,
            5 if rng.bool() => cluster.down_until = later,
            6 => flaky_until = later,
            7 => processes[leader].stalled_until = later,
            8 | 9 if api_is_up => {
                // Its requests are already on their way, whether it dies or only sleeps.
                let requests = std::mem::take(&mut processes[leader].requests);
                if rng.bool() {
                    processes[leader] = Process::start(settings, &cluster, now);
                }
                (processes[leader].requests, processes[leader].paused_until) = (requests, later);
                (leader, elected) = (1 - leader, now + ELECTION);
            }
            10 if api_is_up => {
                let (pod, view) = rng.choice(cluster.pods()).unwrap();
                cluster.put(Object::Pod(
                    pod,
                    Some(PodView { tolerations: tolerating(&mut rng), ..view }),
                ));
            }
            11 if api_is_up => {
                let (pod, _) = rng.choice(cluster.pods()).unwrap();
                cluster.put(Object::Pod(pod, None));
                cluster.bind(now, NodeKey(rng.usize(..NODES)), &mut rng);
            }
            12 if api_is_up => cluster.register(now, node),
            _ => {}
        }
        cluster.run_kubelets(now);
        for (number, process) in processes.iter_mut().enumerate() {
            if now >= process.paused_until {
                process.step(
                    now,
                    number == leader && now >= elected,
                    now >= cluster.down_until,
                    &mut rng,
                );
            }
            for (sent, _, version, job) in
                process.requests.extract_if(.., |(_, lands, ..)| *lands <= now).collect::<Vec<_>>()
            {
                let reaches = now >= cluster.down_until && (now >= flaky_until || rng.bool());
                let is_done = reaches && cluster.land(now, settings, version, &job);
                // A write can land and its answer still be lost.
                let is_answered = reaches && (now >= flaky_until || rng.bool());
                let outcome = if is_done && is_answered {
                    Outcome::Done { sent }
                } else {
                    Outcome::Failed { wait: Span::ZERO }
                };
                let object = cluster.objects.get(&id_of(&job)).filter(|_| is_answered).cloned();
                process.answers.push((job, outcome, object));
            }
        }
        let changes = std::mem::take(&mut cluster.changes);
        processes.iter_mut().for_each(|process| process.watch.extend(changes.iter().cloned()));
    }
    for (pod, view) in cluster.pods() {
        let (machine, node) = (&cluster.machines[view.node.0], cluster.node(view.node).1);
        let has_failed = !machine.up || !machine.healthy;
        assert_eq!(node.tainted().contains(&true), has_failed, "{:?} ends as {node:?}", view.node);
        assert!(
            view.terminating || !has_failed || view.tolerations[0].seconds.is_none(),
            "{pod:?} is never deleted"
        );
        assert!(machine.up || !view.ready, "{pod:?} stays Ready on a dead node");
    }
    cluster.pods().iter().filter(|(_, view)| view.terminating).count()
}

#[test]
fn no_pod_is_deleted_early_wrongly_or_never() {
    let mut settings = Settings::defaults(Version::NEWEST);
    settings.rules = Rules::Nodeloss;
    let runs = std::env::var("NODELOSS_CASES").map_or(2000, |runs| runs.parse().unwrap());
    let run = |seed| {
        std::panic::catch_unwind(|| simulate(seed, &settings))
            .unwrap_or_else(|_| panic!("seed {seed} fails"))
    };
    let deleted: usize = (0..runs).map(run).sum();
    assert!(deleted > runs as usize, "only {deleted} pods were deleted, which shows little");
}
