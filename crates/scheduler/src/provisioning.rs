//! Adds a node for a pod that fits nowhere, as Karpenter and Cluster Autoscaler do.

use std::borrow::Cow;

use fastrand::Rng;
use nodeloss_index::{Autoscaler, Certainty, HOSTNAME, NODES, NodeTemplate, PoolId, volume};
use nodeloss_model::{NodeSelector, Operator, Ready, Resources, Selector, Text};

use crate::plugins::node_resources::ResourceId;
use crate::plugins::node_volume_limits;
use crate::plugins::taint_toleration::refusal;
use crate::plugins::volume_binding::VolumeTopology;
use crate::plugins::{Limit, RuleKind};
use crate::{NoNewNode, PodClassId, Scheduler, Snapshot};

/// Cluster Autoscaler's `--expendable-pods-priority-cutoff`.
const EXPENDABLE_BELOW: i32 = -10;
/// It halts with more unready nodes than this, and a greater share (`clusterstate/clusterstate.go`).
const OK_UNREADY: (usize, f64) = (3, 0.45);
/// A pod is tried on so many of the newest nodes, before another is added.
const NODES_FILLED: usize = 32;

/// What a caller knows about adding nodes at this moment.
pub struct Provisioning<'a> {
    /// No node starts in these.
    pub lost_zones: &'a [&'a Text],
    /// The autoscalers that are not running.
    pub stopped: &'a [Autoscaler],
    /// The cloud has whatever a pool asks it for.
    pub is_lucky: bool,
}

/// A node that was added.
#[derive(Debug, Clone, Copy)]
pub struct Provisioned {
    /// New nodes are numbered from 0, in the order in which they are added.
    pub number: usize,
    /// Its pool.
    pub pool: PoolId,
}

pub(crate) struct NewNode {
    template: usize,
    /// By resource, what the pods leave.
    free: Vec<i64>,
    pods: Vec<PodClassId>,
    /// What this and all earlier new nodes of its pool count for against the limits.
    pool_total: Resources,
}

/// A pool, with the nodes as they are at one moment.
pub(crate) struct PoolState {
    spare: Resources,
    is_halted: bool,
}

impl<'a> Snapshot<'a> {
    /// Puts a pod that fits nowhere on a new node: one that was added already, or else another.
    /// The error is `None` in a cluster with no autoscaler.
    pub fn provision(
        &mut self,
        id: PodClassId,
        now: &Provisioning<'_>,
        rng: &mut Rng,
    ) -> Result<Provisioned, Option<NoNewNode>> {
        let (scheduler, pools) = (self.scheduler, self.scheduler.index.node_pools());
        if pools.pools.is_empty() && pools.gaps.is_empty() {
            return Err(None);
        }
        let suits = self.suitable_templates(id);
        let mut recent = (0..self.new_nodes.len()).rev().take(NODES_FILLED);
        let has_capacity = |number: &usize| {
            let node = &self.new_nodes[*number];
            suits.contains(&node.template) && scheduler.fits_beside(id, &node.free, &node.pods)
        };
        let number = match recent.find(has_capacity) {
            Some(number) => number,
            None => self.add_node(id, &suits, now, rng).map_err(Some)?,
        };
        let (class, node) = (&scheduler.classes[id], &mut self.new_nodes[number]);
        node.pods.push(id);
        class.requests.each.iter().for_each(|it| node.free[it.resource.position()] -= it.amount);
        class.terms.iter().for_each(|term| self.counts.record_on_new_node(*term, node.template));
        let pool = pools.templates[node.template].pool;
        self.outdate_diagnosis();
        Ok(Provisioned { number, pool })
    }

    /// Whether preemption or an autoscaler may give a node to a pod that fits nowhere. It takes that node.
    pub fn could_gain_node(&mut self, id: PodClassId, lost_zones: &[&Text]) -> bool {
        let (now, rng) =
            (Provisioning { lost_zones, stopped: &[], is_lucky: true }, &mut Rng::with_seed(0));
        self.preempt(id, 1, |_| true, rng).is_some()
            || matches!(self.provision(id, &now, rng), Ok(_) | Err(Some(NoNewNode::Unjudged)))
    }

    fn add_node(
        &mut self,
        id: PodClassId,
        suits: &[usize],
        now: &Provisioning<'_>,
        rng: &mut Rng,
    ) -> Result<usize, NoNewNode> {
        let (scheduler, pools) = (self.scheduler, self.scheduler.index.node_pools());
        let is_lost = |it: &NodeTemplate<'_>| {
            it.zone.as_ref().is_some_and(|zone| now.lost_zones.contains(&zone))
        };
        let mut why = match pools.gaps.is_empty() || scheduler.is_tied_down(id, now.lost_zones) {
            true => NoNewNode::NoPool,
            false => NoNewNode::Unjudged,
        };
        let mut choices: Vec<usize> = Vec::new();
        for (at, template) in suits.iter().map(|at| (*at, &pools.templates[*at])) {
            let (pool, state) = (&pools.pools[template.pool], &self.pool_states()[template.pool]);
            // The first pool that works wins, with the smallest of its nodes that fit in each zone.
            let gives_way_to = |other: &usize| {
                let other = &pools.templates[*other];
                (other.pool, other.certainty) != (template.pool, template.certainty)
                    || other.zone == template.zone
            };
            if choices.iter().any(gives_way_to)
                || !scheduler.fits_beside(id, &scheduler.free_on_new_node(id, at), &[])
            {
                continue;
            }
            let is_group = pool.autoscaler == Autoscaler::ClusterAutoscaler;
            // The cloud, and not the autoscaler, chooses among the zones of one group.
            let mut siblings =
                pools.templates.iter().enumerate().filter(|(_, it)| it.pool == template.pool);
            let is_sure = template.certainty == Certainty::Sure
                && (!is_group || siblings.all(|(at, it)| suits.contains(&at) || is_lost(it)));
            let is_over_limit = || {
                let total = self.pool_total(id, at);
                state.spare.iter().any(|(name, spare)| total.get(name) > spare)
            };
            let obstacle = match () {
                () if is_lost(template) => NoNewNode::ZoneLost,
                () if is_group && scheduler.priority(id) < EXPENDABLE_BELOW => {
                    NoNewNode::Expendable
                }
                () if is_over_limit() => NoNewNode::AtLimit(pool.name.clone()),
                () if state.is_halted => NoNewNode::Halted,
                () if now.stopped.contains(&pool.autoscaler) => NoNewNode::Down(pool.autoscaler),
                () if !is_sure && !now.is_lucky => NoNewNode::Unsure(pool.name.clone()),
                () => {
                    choices.push(at);
                    continue;
                }
            };
            why = why.max(obstacle);
        }
        let template = rng.choice(choices).ok_or(why)?;
        let (free, pool_total) =
            (scheduler.free_on_new_node(id, template).into(), self.pool_total(id, template));
        self.new_nodes.push(NewNode { template, free, pods: Vec::new(), pool_total });
        Ok(self.new_nodes.len() - 1)
    }

    /// What its pool's new nodes would count for, with one more of this template.
    fn pool_total(&self, id: PodClassId, at: usize) -> Resources {
        let templates = &self.scheduler.index.node_pools().templates;
        let before =
            self.new_nodes.iter().rfind(|it| templates[it.template].pool == templates[at].pool);
        let mut total = before.map(|node| node.pool_total.clone()).unwrap_or_default();
        if templates[at].like.is_some() {
            total.add(&templates[at].capacity);
        } else {
            total.add(&self.scheduler.classes[id].admitted.spec.requests);
            total.set(&NODES.into(), total.get(NODES) + 1);
        }
        total
    }

    /// Those that the pod's rules over zones admit now.
    fn suitable_templates(&mut self, id: PodClassId) -> Vec<usize> {
        let (scheduler, mut templates) = (self.scheduler, self.scheduler.templates(id).to_vec());
        for rule in scheduler.classes[id].rules.iter().filter(|it| !it.topology.separates_new_nodes)
        {
            let (counts, limit) = self.counts.of_rule(scheduler, id, rule, &self.states);
            let pods_in = |domain| counts.by_domain.get(&domain).map_or(0, |pods| (*pods).into());
            templates.retain(|at| limit.admits(rule.topology.domain_of_template(*at).map(pods_in)));
        }
        templates
    }

    fn pool_states(&self) -> &[PoolState] {
        self.states.pools.get_or_init(|| {
            let (index, changed) = (self.scheduler.index, &self.states.changed);
            let pools = index.node_pools();
            let halts = |pool: Option<PoolId>, size: usize| {
                let own =
                    changed.iter().filter(|(it, _)| pool.is_none() || pools.pool_of(*it) == pool);
                let left: Vec<_> = own.clone().filter(|(_, state)| !state.deleted).collect();
                let unready = left.iter().filter(|(_, it)| it.ready != Some(Ready::True)).count();
                let all = size - (own.count() - left.len());
                unready > OK_UNREADY.0 && unready as f64 > OK_UNREADY.1 * all as f64
            };
            let is_cluster_halted = halts(None, index.cluster.nodes.len());
            let states = pools.pools.iter().enumerate().map(|(position, pool)| {
                let (id, mut spare) = (Some(PoolId::new(position)), pool.spare.clone());
                for (node, _) in
                    changed.iter().filter(|(it, now)| now.deleted && pools.pool_of(*it) == id)
                {
                    for (name, _) in pool.spare.iter() {
                        let freed =
                            if **name == *NODES { 1 } else { index.node(*node).capacity.get(name) };
                        spare.set(name, spare.get(name).saturating_add(freed));
                    }
                }
                let is_halted = pool.autoscaler == Autoscaler::ClusterAutoscaler
                    && (is_cluster_halted || halts(id, pool.nodes.len()));
                PoolState { spare, is_halted }
            });
            states.collect()
        })
    }
}

impl Scheduler<'_> {
    fn templates(&self, id: PodClassId) -> &[usize] {
        let (index, class) = (self.index, &self.classes[id]);
        let (name, spec) = (&index.pod(class.example).name, &*class.admitted.spec);
        let allows = |template: &NodeTemplate<'_>| {
            let mut volumes =
                spec.claims.iter().filter_map(|it| volume(index.cluster, &name.sibling(it)));
            refusal(index.toleration_list(class.admitted.tolerations), template.taints.iter())
                .is_none()
                && spec.node_selector.0.iter().all(|requirement| template.accepts(requirement))
                && spec.node_affinity.as_ref().is_none_or(|affinity| template.matches(affinity))
                && volumes.all(|volume| VolumeTopology::of(volume).admits(template))
        };
        let all = index.node_pools().templates.iter().enumerate();
        class.templates.get_or_init(|| all.filter(|(_, it)| allows(it)).map(|(at, _)| at).collect())
    }

    /// By resource. A template with no size gives a node that is just large enough for the pod.
    fn free_on_new_node(&self, id: PodClassId, at: usize) -> Cow<'_, [i64]> {
        let (index, names) = (self.index, &self.capacity.names);
        let template = &index.node_pools().templates[at];
        let Some(like) = template.like else {
            let requests = &self.classes[id].requests;
            return (0..names.len()).map(|it| requests.get(ResourceId::new(it))).collect();
        };
        let amount = |name: &Text| {
            let free = if template.free.is_empty() { i64::MAX } else { template.free.get(name) };
            node_volume_limits::limit(index, &index.node(like).name, name).unwrap_or(free)
        };
        Cow::Borrowed(
            self.memos.template_sizes[at].get_or_init(|| names.iter().map(amount).collect()),
        )
    }

    /// Whether a pod fits on a new node that has so much free, and these pods.
    fn fits_beside(&self, id: PodClassId, free: &[i64], pods: &[PodClassId]) -> bool {
        let class = &self.classes[id];
        let mut own = class.rules.iter().filter(|rule| rule.topology.separates_new_nodes);
        class.requests.each.iter().all(|it| free[it.resource.position()] >= it.amount)
            && own.all(|rule| {
                let counted =
                    pods.iter().filter(|it| self.classes[**it].terms.contains(&rule.term));
                let limit = match &rule.kind {
                    RuleKind::Avoid => Limit::Nobody,
                    RuleKind::Join { .. } => Limit::Somebody,
                    RuleKind::Spread(constraint) => Limit::AtMost(constraint.allowance),
                };
                limit.admits(Some(counted.count() as i64))
            })
    }

    /// Whether it could use no new node of any kind: it needs one that exists, or a lost zone.
    fn is_tied_down(&self, id: PodClassId, lost_zones: &[&Text]) -> bool {
        let (index, class) = (self.index, &self.classes[id]);
        let (name, spec) = (&index.pod(class.example).name, &*class.admitted.spec);
        let ties = |selector: &Selector| {
            selector.0.iter().filter(|it| it.operator == Operator::In).any(|it| {
                *it.key == *HOSTNAME || it.values.iter().all(|value| lost_zones.contains(&value))
            })
        };
        let all_tie = |terms: &NodeSelector| {
            terms.0.iter().all(|term| ties(&term.labels) || !term.name.0.is_empty())
        };
        let volumes = spec.claims.iter().filter_map(|it| volume(index.cluster, &name.sibling(it)));
        let affinities = volumes.filter_map(|volume| volume.node_affinity.as_ref());
        ties(&spec.node_selector) || affinities.chain(&spec.node_affinity).any(all_tie)
    }
}
