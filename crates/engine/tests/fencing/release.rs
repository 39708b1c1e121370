//! A fence beside a model of the built-in controllers, which delete pods by name and at a limited rate.

use std::collections::VecDeque;

use nodeloss_model::{Effect, Taint, Toleration, TolerationOperator, UNREACHABLE};

use super::*;

/// The time that one of the controller manager's requests takes at its default rate.
const TICK: Span = Span(50);
const COLLECTION_PERIOD: Span = Span::secs(20);

/// The next request of one deletion.
#[derive(Clone, Copy)]
enum Request {
    Read,
    Mark,
    Delete,
}

struct Pod {
    state: PodState,
    toleration_ends: Option<Time>,
    /// Its StatefulSet has made another of its name.
    is_replaced: bool,
}

struct Case {
    pods: Vec<Pod>,
    taints: Vec<(Taint, Option<Time>)>,
    /// Each has a rate limit of its own. They hold positions in `pods`.
    evictions: VecDeque<(usize, Request)>,
    collections: VecDeque<(usize, Request)>,
    evicts: bool,
}

impl Case {
    fn new(rng: &mut Rng, evicts: bool) -> Self {
        let verdict = Time::secs(-60);
        // Some pods have been evicted, and the tolerations of others end during the fence.
        let kinds =
            [0, rng.i64(55..95), 900].map(|seconds| (seconds, rng.usize(..3) * rng.usize(..20)));
        let seconds = kinds.into_iter().flat_map(|(seconds, count)| vec![seconds; count]);
        let pod = |(number, seconds): (usize, i64)| {
            let toleration = Toleration {
                key: UNREACHABLE.into(),
                operator: TolerationOperator::Exists,
                value: Text::default(),
                effect: Some(Effect::NoExecute),
                seconds: Some(seconds),
            };
            let end = verdict + Span::secs(seconds);
            let state = PodState {
                uid: number.to_string().into(),
                tolerations: vec![toleration],
                condemned: end < Time::ZERO,
                terminating: end < Time::ZERO,
                ..PodState::default()
            };
            Pod {
                state,
                toleration_ends: Some(end).filter(|end| *end >= Time::ZERO),
                is_replaced: false,
            }
        };
        let taint = |effect| (Taint::new(UNREACHABLE, effect), Some(verdict));
        // Without its NoSchedule twin, the taint lets replacements back, so no pod goes early.
        let effects = &[Effect::NoExecute, Effect::NoSchedule][..rng.usize(1..=2)];
        let (pods, taints) =
            (seconds.enumerate().map(pod).collect(), effects.iter().copied().map(taint).collect());
        Self { pods, taints, evictions: VecDeque::new(), collections: VecDeque::new(), evicts }
    }

    fn on_node(&self) -> impl Iterator<Item = (usize, &PodState)> {
        let pods = self.pods.iter().enumerate();
        pods.filter(|(_, pod)| !pod.is_replaced).map(|(position, pod)| (position, &pod.state))
    }

    fn add_taint(&mut self, now: Time) {
        self.taints.push((taint(), Some(now)));
        self.pods.iter_mut().for_each(|pod| pod.toleration_ends = None);
        let queued = Vec::from_iter(self.on_node().map(|(position, _)| (position, Request::Read)));
        self.evictions.extend(queued);
    }

    fn tick(&mut self, now: Time, collects: bool) {
        for (position, pod) in self.pods.iter_mut().enumerate() {
            if pod.toleration_ends.take_if(|end| *end <= now).is_some() && !pod.is_replaced {
                self.evictions.push_back((position, Request::Read));
            }
        }
        if let Some((position, request)) = self.evictions.pop_front().filter(|_| self.evicts) {
            let Pod { state, is_replaced, .. } = &mut self.pods[position];
            assert!(!*is_replaced, "taint eviction deletes a replacement");
            match request {
                Request::Read if !state.condemned => {
                    self.evictions.push_back((position, Request::Mark))
                }
                Request::Read | Request::Mark => {
                    state.condemned = true;
                    self.evictions.push_back((position, Request::Delete));
                }
                Request::Delete => state.terminating = true,
            }
        }
        if collects {
            let found = self.on_node().filter(|(_, pod)| pod.terminating);
            self.collections = found.map(|(position, _)| (position, Request::Mark)).collect();
        }
        if let Some((position, request)) = self.collections.pop_front() {
            let Pod { state, is_replaced, .. } = &mut self.pods[position];
            match request {
                Request::Delete => {
                    assert!(!*is_replaced, "the garbage collector deletes a replacement");
                    *is_replaced = true;
                    // It can race with taint eviction by itself, which no fence can prevent.
                    self.evictions.retain(|(other, _)| *other != position);
                }
                // This one names the UID.
                _ if *is_replaced => {}
                _ => {
                    state.finished = true;
                    self.collections.push_back((position, Request::Delete));
                }
            }
        }
    }
}

/// Returns how long the fence took, and how many pods it had.
fn play(seed: u64, evicts: bool) -> (Span, usize) {
    let mut rng = Rng::with_seed(seed);
    let (mut case, World { settings, .. }) = (Case::new(&mut rng, evicts), World::new(seed));
    let by = Authority::Operator { even_if_alive: false, even_without_quorum: false };
    let begin = |run| Fence::new(&settings, by.clone(), Means::Manual, run);
    let (mut fence, mut heartbeats, mut progress, mut mark) =
        (begin(1), Heartbeats::default(), None, Mark::None);
    let (phase, restart) = (TICK * rng.i64(0..400), rng.i64(0..600));
    let mut ended = None;
    for tick in 0..2400 {
        let now = Time::ZERO + TICK * tick;
        case.tick(now, mark != Mark::None && (now + phase).0 % COLLECTION_PERIOD.0 == 0);
        if ended.is_some() || tick % 5 != 0 {
            continue;
        }
        if seed.is_multiple_of(3) && tick == restart / 5 * 5 {
            (fence, heartbeats) = (begin(2), Heartbeats::default());
        }
        let node = Node { name: "n".into(), taints: case.taints.clone(), ..Node::default() };
        heartbeats.handle_node(now, &node);
        let heartbeat = heartbeats.handle_lease(now, &node.name, Some(Time::secs(-100)));
        let pods = Vec::from_iter(case.on_node().map(|(_, pod)| pod.clone()));
        let seen = NodeView {
            mark,
            progress,
            taints: &node.taints,
            pods: Some(&pods),
            ..view(now, "n", heartbeat)
        };
        match fence.next(now, &seen) {
            Step::Store(stored) => progress = stored,
            Step::Taint => {
                mark = Mark::Own;
                case.add_taint(now);
            }
            Step::DeletePods { uids, .. } => {
                case.pods
                    .iter_mut()
                    .for_each(|pod| pod.is_replaced |= uids.contains(&pod.state.uid));
            }
            Step::Wait => {}
            step => {
                assert_eq!((step, mark, pods.len()), (Step::End(End::Done), Mark::Own, 0));
                ended = Some(now - Time::ZERO);
            }
        }
    }
    (ended.expect("the fence never ended"), case.pods.len())
}

#[test]
fn no_replacement_is_deleted() {
    for seed in 0..300 {
        let played = std::panic::catch_unwind(|| play(seed, true));
        let (took, pods) = played.unwrap_or_else(|_| panic!("with seed {seed}"));
        assert!(
            took < Span::secs(8) + TICK * 18 * pods as i64,
            "{pods} pods took {took} with seed {seed}"
        );
    }
}

#[test]
fn every_pod_is_released_although_nothing_evicts() {
    for seed in 0..30 {
        let (took, pods) = play(seed, false);
        assert!(
            took < Span::secs(65) + TICK * 12 * pods as i64,
            "{pods} pods took {took} with seed {seed}"
        );
    }
}
