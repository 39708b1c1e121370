//! Keeps each Node in step with what the lifecycle engine has decided.

use nodeloss_model::{Effect, Ready, Rules, Span, Taint, Time};

use super::{Controller, Job, NodeView, Notice, STORED_PRECISION, Subject, pods};
use crate::{DatedTaint, Fault, NodeFacts, NodeKey, is_controllers_taint};

/// A `timeAdded` this far from when the taint was seen to come is corrected.
const WRONG_DATE: Span = Span::secs(5);

pub(super) struct NodeEntry {
    pub view: NodeView,
    /// Its NoExecute taints.
    dated: Vec<DatedTaint>,
}

impl NodeView {
    fn facts(&self) -> NodeFacts {
        NodeFacts {
            zone: self.zone,
            excluded: self.excluded,
            created: self.created,
            ready: self.conditions.ready,
            status_posted: self.status_posted,
            tainted: self.tainted(),
            ready_changed: self.ready_changed,
            rank: 0,
        }
    }

    /// Dates its NoExecute taints. Those that were there `before` keep their exact times.
    fn dated(&self, now: Time, before: Option<&NodeEntry>) -> Vec<DatedTaint> {
        let date = |(taint, added): &(Taint, Option<Time>)| {
            let fault = Fault::from_key(&taint.key);
            // A different `timeAdded` means that it came off and on again while no one looked.
            let earlier = |wanted: &dyn Fn(&Taint) -> bool| {
                let before = before?;
                let is_same = |(other, at): &(Taint, Option<Time>)| {
                    other.effect == Effect::NoExecute
                        && wanted(other)
                        && (at == added || at.is_none())
                };
                before.view.taints.iter().find(|entry| is_same(entry))?;
                before.dated.iter().find(|dated| wanted(&dated.taint))
            };
            if let Some(kept) = earlier(&|other| other == taint) {
                return kept.clone();
            }
            if let Some(old) =
                fault.and_then(|fault| earlier(&|other| &*other.key == fault.opposite().key()))
            {
                return old.swapped_for(taint, now);
            }
            let swapped = fault
                .zip(*added)
                .and_then(|(fault, added)| DatedTaint::swap_time(&self.taints, fault, added));
            DatedTaint {
                taint: taint.clone(),
                since: Controller::dated(now, *added, before.is_some()),
                swapped: swapped.map(|at| (at + STORED_PRECISION).min(now)),
            }
        };
        self.taints
            .iter()
            .filter(|(taint, _)| taint.effect == Effect::NoExecute)
            .map(date)
            .collect()
    }
}

impl Controller<'_> {
    pub fn node(&self, node: NodeKey) -> Option<&NodeView> {
        self.nodes.get(&node).map(|entry| &entry.view)
    }

    pub fn handle_node(&mut self, now: Time, node: NodeKey, view: NodeView) {
        let before = self.nodes.remove(&node);
        let (mut facts, dated) = (view.facts(), view.dated(now, before.as_ref()));
        let ready_changed =
            before.as_ref().is_none_or(|before| before.view.conditions.ready != facts.ready);
        self.nodes.insert(node, NodeEntry { view, dated });
        let decided = self.duty.as_ref().and_then(|duty| duty.lifecycle.facts(node));
        // A decision that is yet to be written stands, unless the kubelet has spoken since.
        if let (Some(decided), Some(seen)) = (decided, before.map(|before| before.view.facts())) {
            if (seen.ready, seen.status_posted) == (facts.ready, facts.status_posted) {
                facts.ready = decided.ready;
            }
            for fault in
                [0, 1].into_iter().filter(|fault| seen.tainted[*fault] != decided.tainted[*fault])
            {
                facts.tainted[fault] = decided.tainted[fault];
            }
        }
        self.show_node(now, node, facts);
        if ready_changed {
            self.look_at_pods(node);
        }
    }

    pub fn handle_node_deleted(&mut self, now: Time, node: NodeKey) {
        self.nodes.remove(&node);
        self.holds.remove(&node);
        if let Some(duty) = &mut self.duty {
            duty.lifecycle.handle_node_deleted(now, node);
            duty.eviction.handle_node_deleted(now, node);
            for nodes in [&mut duty.gated, &mut duty.unwritten, &mut duty.lease_reads] {
                nodes.remove(&node);
            }
            duty.verified.remove(&node);
        }
        self.look_at_pods(node);
    }

    /// `renewed` is on the node's clock, and `None` once the Lease is deleted.
    pub fn handle_lease(&mut self, now: Time, node: NodeKey, renewed: Option<Time>) {
        let Some(renewed) = renewed else {
            self.leases.remove(&node);
            return;
        };
        let is_new = self.leases.insert(node, renewed) != Some(renewed);
        let (Some(duty), Some(entry), true) = (&mut self.duty, self.nodes.get(&node), is_new)
        else {
            return;
        };
        duty.lifecycle.handle_lease(now, node, renewed);
        // If the node was about to be marked Unknown, that is no longer right.
        if let Some(decided) = duty
            .lifecycle
            .facts(node)
            .filter(|decided| decided.ready != entry.view.conditions.ready)
        {
            let facts = NodeFacts { ready: entry.view.conditions.ready, ..decided };
            self.show_node(now, node, facts);
        }
    }

    pub(super) fn introduce_node(&mut self, now: Time, node: NodeKey) {
        let Some(entry) = self.nodes.get(&node) else { return };
        self.show_node(now, node, entry.view.facts());
    }

    fn show_node(&mut self, now: Time, node: NodeKey, facts: NodeFacts) {
        self.update_pause(now, node);
        let (Some(duty), Some(entry)) = (&mut self.duty, self.nodes.get(&node)) else { return };
        duty.lifecycle.handle_node(now, node, facts);
        if let Some(renewed) = self.leases.get(&node) {
            duty.lifecycle.handle_lease(now, node, *renewed);
        }
        let on_node = || pods::on(&self.pods_by_node, node);
        let counting: Vec<_> =
            on_node().filter(|pod| duty.eviction.countdown(*pod).is_some()).collect();
        duty.eviction.handle_taints(now, node, entry.dated.clone());
        let cancelled = counting.into_iter().filter(|pod| duty.eviction.countdown(*pod).is_none());
        self.notices.extend(cancelled.map(Notice::CountdownCancelled));
        self.compare_node(node);
    }

    pub(super) fn compare_node(&mut self, node: NodeKey) {
        let (Some(duty), Some(entry)) = (&mut self.duty, self.nodes.get(&node)) else { return };
        let seen = entry.view.facts();
        if duty
            .lifecycle
            .facts(node)
            .is_some_and(|decided| (decided.ready, decided.tainted) != (seen.ready, seen.tainted))
        {
            duty.unwritten.insert(node);
        } else {
            duty.unwritten.remove(&node);
        }
        duty.work_queue.look_at(Subject::Node(node));
    }

    /// The next write that brings the Node up to date. It is marked Unknown before it is tainted.
    pub(super) fn node_write(&self, now: Time, node: NodeKey) -> Option<Job> {
        let (view, decided) = (self.node(node)?, self.duty.as_ref()?.lifecycle.facts(node)?);
        if decided.ready == Some(Ready::Unknown) && view.conditions.ready != decided.ready {
            return Some(Job::MarkUnknown { node });
        }
        let taints = self.wanted_taints(now, self.nodes.get(&node)?, decided.tainted);
        if taints != view.taints {
            return Some(Job::SetTaints { node, taints });
        }
        (!view.missing_labels.is_empty())
            .then(|| Job::SetLabels { node, labels: view.missing_labels.clone() })
    }

    fn wanted_taints(
        &self,
        now: Time,
        entry: &NodeEntry,
        tainted: [bool; 2],
    ) -> Vec<(Taint, Option<Time>)> {
        let (view, nodeloss_rules) = (&entry.view, self.settings.rules == Rules::Nodeloss);
        let no_schedule =
            view.conditions.no_schedule_keys().map(|key| (key, Effect::NoSchedule, None));
        let no_execute =
            Fault::ALL.into_iter().filter(|fault| tainted[*fault as usize]).map(|fault| {
                let inherited = view
                    .added(fault.opposite(), Effect::NoExecute)
                    .flatten()
                    .filter(|_| nodeloss_rules);
                (fault.key(), Effect::NoExecute, inherited)
            });
        let wanted: Vec<_> = no_schedule.chain(no_execute).collect();
        let is = |taint: &Taint, key: &str, effect| &*taint.key == key && taint.effect == effect;
        let mut taints = view.taints.clone();
        taints.retain(|(taint, _)| {
            !is_controllers_taint(taint)
                || wanted.iter().any(|(key, effect, _)| is(taint, key, *effect))
        });
        for (key, effect, inherited) in wanted {
            if !taints.iter().any(|(taint, _)| is(taint, key, effect)) {
                taints.push((Taint::new(key, effect), inherited.or(Some(now))));
            }
        }
        // With no date or a wrong one, someone else's taint would get other deadlines after a restart.
        for (taint, added) in
            taints.iter_mut().filter(|(taint, _)| nodeloss_rules && !is_controllers_taint(taint))
        {
            if let Some(since) =
                entry.dated.iter().find(|dated| dated.taint == *taint).map(|dated| dated.since)
            {
                *added = added
                    .filter(|at| (since - WRONG_DATE..=since + WRONG_DATE).contains(at))
                    .or(Some(since));
            }
        }
        taints
    }
}
