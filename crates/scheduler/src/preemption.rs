//! Whether a pod that fits nowhere could fit by preempting (`defaultpreemption`). Who its victims
//! would be is not modelled.

use nodeloss_model::NodeId;

use crate::{Change, Diagnosis, PodClassId, Snapshot, Unschedulable};

impl Snapshot<'_> {
    /// [`Snapshot::diagnose`], and whether preemption would help.
    pub fn diagnose_fully(&mut self, class: PodClassId) -> Diagnosis {
        Diagnosis { could_preempt: self.could_preempt(class), ..self.diagnose(class) }
    }

    fn could_preempt(&mut self, id: PodClassId) -> bool {
        let (scheduler, class) = (self.scheduler, &self.scheduler.classes[id]);
        let priority = class.admitted.spec.priority;
        if !class.admitted.spec.may_preempt || priority <= scheduler.lowest_priority {
            return false;
        }
        let is_lower =
            |other: PodClassId| scheduler.classes[other].admitted.spec.priority < priority;
        let dumped = scheduler.memos.with_lower_priority.get(priority, |_, _| {
            let pods = |node: NodeId| scheduler.index.pods_on[node].iter();
            scheduler.nodes_where(|node| pods(node).any(|pod| is_lower(scheduler.class_of(*pod))))
        });
        let mut hosts = (*dumped).clone();
        for (.., node) in
            self.log.iter().filter(|(change, other, _)| *change == Change::Bind && is_lower(*other))
        {
            hosts.set(*node, true);
        }
        self.rejected(id).iter().any(|(reason, nodes)| {
            let rules = || class.rules.iter().filter(|rule| rule.reason == *reason);
            let is_in_the_way = |other: PodClassId| {
                matches!(reason, Unschedulable::Short(_))
                    || rules().any(|rule| scheduler.classes[other].terms.contains(&rule.term))
            };
            let may_have_victims = match reason {
                Unschedulable::Short(_) => true,
                Unschedulable::Spread(_)
                | Unschedulable::AntiAffinity
                | Unschedulable::HostPort => rules()
                    .flat_map(|rule| &scheduler.terms[rule.term].classes)
                    .any(|other| is_lower(*other)),
                _ => false,
            };
            let would_fit = |node: NodeId| {
                let lower = || self.pods_on(node).filter(|(other, _)| is_lower(*other));
                let freed = |resource| {
                    let each = lower().map(|(other, pods)| {
                        scheduler.classes[other].requests.get(resource) * i64::from(pods)
                    });
                    each.fold(0, i64::saturating_add)
                };
                lower()
                    .filter(|(other, _)| is_in_the_way(*other))
                    .map(|(_, pods)| pods)
                    .sum::<i32>()
                    > 0
                    && self
                        .slack(id, node)
                        .all(|(resource, slack)| slack.saturating_add(freed(resource)) >= 0)
            };
            may_have_victims && nodes.common(&hosts).any(would_fit)
        })
    }
}
