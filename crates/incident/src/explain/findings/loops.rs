//! A taint that evicts pods, but does not keep their replacements away.

use nodeloss_engine::first_match;
use nodeloss_index::lasting_no_execute;
use nodeloss_model::{Effect, NodeId, PodId, Taint, UNSCHEDULABLE};

use super::{Findings, Scope, agreeing};
use crate::explain::{FindingKind, PodState};

impl Findings<'_> {
    /// The scheduler ignores `tolerationSeconds` (`pkg/scheduler/framework/plugins/tainttoleration`).
    pub(super) fn look_for_loops(&mut self) {
        let observation = self.observation;
        for (id, node, _) in
            observation.nodes().filter(|(_, node, it)| !it.is_lost() && !node.cordoned)
        {
            lasting_no_execute(node).for_each(|taint| self.evicted_in_a_loop(id, taint));
        }
    }

    fn evicted_in_a_loop(&mut self, id: NodeId, taint: &Taint) {
        let (observation, index) = (self.observation, &self.observation.index);
        let node = index.node(id);
        let tolerates = |pod: PodId, taint: &Taint| {
            first_match(index.toleration_list(index.replacement(pod).tolerations), taint).is_some()
        };
        let comes_back = |pod: &PodId| {
            let countdown = &self.analysis.countdowns[pod];
            let mut barriers =
                node.taints.iter().filter(|(it, _)| it.effect != Effect::PreferNoSchedule);
            countdown.state == PodState::CountingDown
                && countdown.taint.as_ref() == Some(taint)
                && index.replaces(*pod).looks_for_nodes()
                && index.controller(*pod).pinned_to().is_none()
                && barriers.all(|(barrier, _)| tolerates(*pod, barrier))
                && self.focus.has_pod(observation, *pod)
        };
        let pods: Vec<PodId> = index.pods_on[id].iter().copied().filter(comes_back).collect();
        if pods.is_empty() {
            return;
        }
        let text = format!(
            "{} {} the taint {} on {} only for a time. The scheduler ignores that limit, and the \
             node has no NoSchedule taint to stop it, so it can put each replacement back there, \
             to be evicted again.",
            self.names(&pods),
            agreeing(&pods, "tolerates", "tolerate"),
            taint.key,
            node.name
        );
        let twin = Taint { effect: Effect::NoSchedule, ..taint.clone() };
        let value =
            if taint.value.is_empty() { String::new() } else { format!("={}", taint.value) };
        let spelled = format!("{}{value}:NoSchedule", taint.key);
        let cordon = Taint::new(UNSCHEDULABLE, Effect::NoSchedule);
        let stops_all = |barrier: &Taint| pods.iter().all(|pod| !tolerates(*pod, barrier));
        let gain = format!("No replacement is put on {}, so the evictions end.", node.name);
        let twin = (stops_all(&twin) && !spelled.starts_with('-')).then_some(&*spelled);
        let step = (twin.is_some() || stops_all(&cordon))
            .then(|| self.analysis.kubectl.keep_pods_off(node, twin, gain));
        self.add(FindingKind::EvictedInALoop, Scope::Node(id), text, Vec::from_iter(step));
    }
}
