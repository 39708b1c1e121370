//! Picks a node for a replacement. Any node that fits may win, but for a lost one that is surely outscored.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{LifeId, Others, Simulation, Task, Wait};
use crate::forecast::luck::Bias;
use crate::index::{NodeId, PodId};
use crate::placement::{Attempt, Moment};

/// Like the scheduler in a large cluster, the search stops at so many nodes that fit.
const CANDIDATES: usize = 8;

struct Choice {
    node: NodeId,
    only: bool,
}

impl Simulation<'_> {
    pub(super) fn follow_pending(&mut self, id: LifeId) {
        let origin = self.run.lives[id].origin;
        let before = Moment { layout: &self.layout, node_state: &|_| None };
        let attempt = self.world.placer.attempt(origin, before);
        let seems_to_fit =
            (0..self.index.cluster.nodes.len()).any(|node| attempt.check(node).is_ok());
        // If the scheduler refuses a pod that fits here, it knows something that the model does not.
        if !(seems_to_fit && self.index.pod(origin).unschedulable) {
            self.plan(self.now, Task::Schedule(id));
        }
    }

    pub(super) fn schedule(&mut self, lives: &[LifeId]) {
        let mut refused = FxHashMap::default();
        for &id in lives {
            let origin = self.run.lives[id].origin;
            if self.run.lives[id].exit.deleted.is_some() {
                continue;
            }
            let likeness = self.world.placer.likeness(origin);
            match refused.get(&likeness).cloned().map_or_else(|| self.choose(origin), Err) {
                Ok(Choice { node, only }) => self.bind(id, node, only),
                Err(wait) => {
                    self.run.lives[id].wait = Some(refused.entry(likeness).or_insert(wait).clone());
                    self.hold(id, Task::Schedule(id));
                }
            }
        }
    }

    fn choose(&mut self, pod: PodId) -> Result<Choice, Wait> {
        let (now, staging, cast) = (self.now, &self.setup.staging, &self.world.cast);
        let nodes = self.index.cluster.nodes.len();
        let is_outside = |node: &NodeId| cast.slot_of(*node).is_none();
        if matches!(self.setup.others, Others::LeaveRoom)
            && let Some(node) = (0..nodes).find(is_outside)
        {
            return Ok(Choice { node, only: false });
        }
        let node_state = |node| staging.history_in_cast(node).map(|history| history.state_at(now));
        let attempt = self
            .world
            .placer
            .attempt(pod, Moment { layout: &self.layout, node_state: &node_state });
        let fits = |node: &NodeId| attempt.check(*node).is_ok();
        let is_doomed =
            |node: &NodeId| staging.history(*node).when(now, |state| !state.is_working()).is_some();

        let start = self.rng.usize(..nodes);
        // In a large loss, most of the search would go on nodes that are sure to refuse.
        let cast_is_shut = staging.course.all_out.is_some_and(|since| since <= now)
            && !self.world.placer.tolerates_unready(pod);
        let open_cast = if cast_is_shut { &[] } else { &cast.nodes[..] };
        let all =
            || (start..nodes).chain(0..start).filter(|node| !cast_is_shut || is_outside(node));
        // So would all of it, time after time, for a pod that its spread keeps to a lost zone.
        if cast_is_shut && attempt.is_confined_to(|node| !is_outside(&node)) {
            self.run.was_tight = true;
            let mut known = self.world.confined.borrow_mut();
            let why = known
                .entry(self.world.placer.likeness(pod))
                .or_insert_with(|| Rc::new(attempt.explain(all())));
            return Err(Wait::NoNode(why.clone()));
        }
        let sound_nodes = || all().filter(|node| !is_doomed(node)).filter(fits);
        let sound: Vec<NodeId> = sound_nodes().take(CANDIDATES).collect();
        let mut doomed: Vec<NodeId> =
            open_cast.iter().copied().filter(is_doomed).filter(fits).take(CANDIDATES).collect();
        let fitting = sound.len() + doomed.len();
        self.run.was_tight |= sound.len() < CANDIDATES || !doomed.is_empty();
        doomed.retain(|node| !sound.iter().any(|other| attempt.surely_prefers(*other, *node)));
        // Rivals could fill the sound nodes until a lost one scores best.
        self.run.contested |=
            sound.len() + doomed.len() < fitting && self.setup.others.has_rivals();

        if sound.is_empty() && doomed.is_empty() {
            let unplaced = attempt.explain(all());
            // A rival that leaves a recovered node may make room.
            self.run.contested |= self.setup.others.has_rivals()
                && unplaced.lacks_room()
                && open_cast.iter().any(|node| {
                    staging.history(*node).when(now, |state| state.is_working()).is_some()
                });
            return Err(Wait::NoNode(Rc::new(unplaced)));
        }
        if let Others::Watch(rivals) | Others::Yield(rivals) = self.setup.others
            && !rivals.is_empty()
            && !rivals.leave_room(&attempt, sound_nodes())
        {
            self.run.contested = true;
            if matches!(self.setup.others, Others::Yield(_)) {
                return Err(Wait::Outbid);
            }
        }
        let node = pick(&attempt, &sound, &doomed, (self.setup.luck)(pod).choice, &mut self.rng);
        Ok(Choice { node, only: fitting == 1 })
    }
}

/// One of the two lists is not empty.
fn pick(
    attempt: &Attempt<'_>,
    sound: &[NodeId],
    doomed: &[NodeId],
    bias: Bias,
    rng: &mut fastrand::Rng,
) -> NodeId {
    let by_emptiness =
        |a: &&NodeId, b: &&NodeId| attempt.emptiness(**a).total_cmp(&attempt.emptiness(**b));
    let preferred = match bias {
        Bias::Low => sound.iter().max_by(by_emptiness),
        Bias::High if doomed.is_empty() => sound.iter().min_by(by_emptiness),
        Bias::High => rng.choice(doomed),
        Bias::Ends | Bias::Uniform => None,
    };
    preferred.copied().unwrap_or_else(|| {
        let any = rng.usize(..sound.len() + doomed.len());
        sound.get(any).copied().unwrap_or_else(|| doomed[any - sound.len()])
    })
}
