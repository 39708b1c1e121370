//! Which of its class's timelines each of a problem's hosts gets, and so its place in the queue.

use std::cmp::Reverse;

use fastrand::Rng;
use smallvec::{SmallVec, smallvec};

use super::{Given, Trial};

/// By host: the position of its timeline, if it is affected.
pub(super) struct QueueOrder(SmallVec<[Option<usize>; 4]>);

impl QueueOrder {
    /// The hosts of the pods in focus go to one end, those with the most of them outermost. The
    /// others go anywhere.
    pub fn new(
        Given { problem, nodes, .. }: Given<'_>,
        trial: Trial,
        focus: &[bool],
        rng: &mut Rng,
    ) -> Self {
        let groups = &nodes.scenario.groups;
        let mut in_focus: SmallVec<[usize; 4]> = smallvec![0; problem.hosts.len()];
        for (origin, pod) in problem.pods.iter().enumerate() {
            if let Some((host, _)) = pod.bound.filter(|_| focus.get(origin) != Some(&false)) {
                in_focus[host] += 1;
            }
        }
        let affected =
            problem.hosts.iter().enumerate().filter_map(|(host, group)| Some(((*group)?, host)));
        let mut hosts: SmallVec<[(usize, usize); 4]> = affected.collect();
        hosts.sort_by_key(|&(group, host)| (group, Reverse(in_focus[host])));

        let mut order: SmallVec<[Option<usize>; 4]> = smallvec![None; problem.hosts.len()];
        for hosts in hosts.chunk_by(|a, b| a.0 == b.0) {
            let mut free = groups[hosts[0].0].positions.clone();
            let mut drawn: SmallVec<[usize; 4]> = SmallVec::new();
            for &(_, host) in hosts {
                order[host] = match trial.at_front.filter(|_| in_focus[host] > 0) {
                    Some(true) => free.next(),
                    Some(false) => free.next_back(),
                    None => {
                        let mut tries = std::iter::repeat_with(|| rng.usize(free.clone()));
                        let found = tries.find_map(|position| {
                            Some((drawn.binary_search(&position).err()?, position))
                        });
                        found
                            .inspect(|&(place, position)| drawn.insert(place, position))
                            .map(|(_, position)| position)
                    }
                };
            }
        }
        Self(order)
    }

    pub fn timeline_of(&self, host: usize) -> Option<usize> {
        self.0[host]
    }
}
