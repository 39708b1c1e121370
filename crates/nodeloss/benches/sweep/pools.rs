//! Divides the production mix's nodes into pools, and places pods until each is 85% requested.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;

use crate::objects::{DAEMON_CPU, DAEMONS, NODE_CPU, zone_of};

pub const GENERAL: &str = "general";
/// Each entry has a tenth of the nodes.
const POOLS: [&str; 10] =
    [GENERAL, GENERAL, GENERAL, GENERAL, GENERAL, GENERAL, "data", "data", "batch", "edge"];
const TARGET_CPU: u32 = NODE_CPU * 85 / 100;

#[derive(Default)]
struct Pool {
    /// Its nodes in each zone that has any.
    zones: BTreeMap<&'static str, Vec<usize>>,
    /// Millicores still to be requested.
    unfilled: u32,
}

pub struct Pools {
    pools: BTreeMap<&'static str, Pool>,
    /// Millicores, by node.
    requested: Vec<u32>,
    /// Each group, with each node that has one of its pods.
    taken: HashSet<(String, usize)>,
}

/// Three nodes in a row share a pool, so that it spans the zones. Below 30 nodes, fewer do.
pub fn pool_of(node: usize, nodes: usize) -> &'static str {
    POOLS[node * POOLS.len() / nodes.min(30) % POOLS.len()]
}

impl Pools {
    pub fn new(nodes: usize) -> Self {
        let daemons = DAEMON_CPU * DAEMONS.len() as u32;
        let mut pools = BTreeMap::<_, Pool>::new();
        for node in 0..nodes {
            let pool = pools.entry(pool_of(node, nodes)).or_default();
            pool.zones.entry(zone_of(node)).or_default().push(node);
            pool.unfilled += TARGET_CPU - daemons;
        }
        Self { pools, requested: vec![daemons; nodes], taken: HashSet::new() }
    }

    /// The pool `wanted` until that is full, and then any other that is not.
    pub fn choose(&self, wanted: &'static str, rng: &mut Rng) -> Option<&'static str> {
        let is_open = |name: &&str| self.pools.get(name).is_some_and(|pool| pool.unfilled > 0);
        let open = Vec::from_iter(POOLS.into_iter().filter(is_open));
        Some(wanted).filter(is_open).or_else(|| rng.choice(open))
    }

    /// Nodes for up to `replicas` pods, from each zone in turn, each the emptiest of a few. No two
    /// pods of one `group` share a node.
    pub fn place(
        &mut self,
        pool: &str,
        cpu: u32,
        replicas: usize,
        group: Option<&str>,
        rng: &mut Rng,
    ) -> Vec<usize> {
        let mut chosen = Vec::new();
        let Some(pool) = self.pools.get_mut(pool) else { return chosen };
        for members in pool.zones.values().cycle().skip(rng.usize(..pool.zones.len())) {
            if chosen.len() == replicas || pool.unfilled == 0 {
                break;
            }
            let fits = |node: &usize| {
                self.requested[*node] + cpu <= NODE_CPU
                    && group.is_none_or(|group| !self.taken.contains(&(group.to_owned(), *node)))
            };
            let emptiest = |nodes: &[usize]| {
                nodes.iter().copied().filter(fits).min_by_key(|node| self.requested[*node])
            };
            let few = rng.choose_multiple(members.iter().copied(), 3);
            let Some(node) = emptiest(&few).or_else(|| emptiest(members)) else { break };
            self.requested[node] += cpu;
            pool.unfilled = pool.unfilled.saturating_sub(cpu);
            self.taken.extend(group.map(|group| (group.to_owned(), node)));
            chosen.push(node);
        }
        chosen
    }
}
