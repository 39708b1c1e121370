//! Cordons, and the budgets that keep a drain from ending.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use nodeloss_engine::disruption::{BudgetCounts, Consulted, allows, budgets_consulted};
use nodeloss_input::evidence::BudgetStatus;
use nodeloss_model::{Budget, Name, NodeId, PodId, UNSCHEDULABLE, listed};

use super::{Findings, Scope, selected_by};
use crate::Stamp;
use crate::explain::FindingKind;

fn counts(status: BudgetStatus) -> BudgetCounts {
    let BudgetStatus { disruptions_allowed, current_healthy, desired_healthy } = status;
    BudgetCounts { disruptions_allowed, current_healthy, desired_healthy }
}

impl Findings<'_> {
    pub(super) fn look_at_drains(&mut self) {
        let observation = self.observation;
        let budgets = LazyCell::new(|| {
            selected_by(observation, &observation.index.cluster.budgets, |budget| &budget.selector)
        });
        for (id, node, status) in observation.nodes().filter(|(_, node, _)| node.cordoned) {
            if status.is_down {
                let cordon = node.taints.iter().find(|(taint, _)| &*taint.key == UNSCHEDULABLE);
                let at = cordon
                    .and_then(|cordon| cordon.1)
                    .map(|at| format!(" at {}", Stamp(at).near(observation.now)));
                let text = format!(
                    "{} shows NotReady,SchedulingDisabled, which are two separate things: it is \
                     down, and someone cordoned it{}. The cordon evicts nothing, and stays after \
                     the node recovers.",
                    node.name,
                    at.unwrap_or_default()
                );
                self.add(FindingKind::Cordoned, Scope::Node(id), text, Vec::new());
            }
            self.blocked_drain(id, &budgets);
        }
    }

    fn blocked_drain(&mut self, id: NodeId, budgets: &BTreeMap<PodId, Vec<(&Name, &Budget)>>) {
        let (observation, index, kubectl) =
            (self.observation, &self.observation.index, self.analysis.kubectl);
        let mut blocked: BTreeMap<&Name, (BudgetStatus, Vec<PodId>)> = BTreeMap::new();
        let mut overlapping: BTreeMap<Vec<&Name>, Vec<PodId>> = BTreeMap::new();
        for &key in &index.pods_on[id] {
            if index.replaces(key).is_per_node() || !self.focus.has_pod(observation, key) {
                continue;
            }
            let pod = index.pod(key);
            match budgets_consulted(pod, budgets.get(&key).map_or(&[][..], Vec::as_slice)) {
                Consulted::None => {}
                Consulted::One(&(name, budget)) => {
                    let status = observation.evidence.budgets.get(name).copied().flatten();
                    if let Some(status) = status
                        && !allows(budget, counts(status), pod)
                    {
                        blocked.entry(name).or_insert((status, Vec::new())).1.push(key);
                    }
                }
                Consulted::Overlapping(several) => {
                    let names = several.iter().map(|(name, _)| *name).collect();
                    overlapping.entry(names).or_default().push(key);
                }
            }
        }
        for (names, pods) in overlapping {
            let text = format!(
                "A drain of {} cannot evict {}: the PodDisruptionBudgets {} overlap, and the \
                 Eviction API refuses a pod that more than one selects. Budgets do not stop \
                 taint-based eviction.",
                index.node(id).name,
                self.names(&pods),
                listed(&names, 3)
            );
            let steps = names.iter().map(|name| kubectl.describe("pdb", name)).collect();
            self.add(FindingKind::DrainBlocked, Scope::Node(id), text, steps);
        }
        for (budget, (status, pods)) in blocked {
            let is_dead = pods.iter().all(|pod| !index.pod(*pod).ready);
            let (advice, step) = match is_dead {
                true => (
                    "It is protecting pods that are already not Ready",
                    kubectl.let_unready_go(budget),
                ),
                false => ("It needs another healthy replica", kubectl.describe("pdb", budget)),
            };
            let text = format!(
                "A drain of {} cannot evict {}: the PodDisruptionBudget {budget} has {} healthy \
                 and requires {}. {advice}. Budgets do not stop taint-based eviction.",
                index.node(id).name,
                self.names(&pods),
                status.current_healthy,
                status.desired_healthy
            );
            self.add(FindingKind::DrainBlocked, Scope::Node(id), text, vec![step]);
        }
    }
}
