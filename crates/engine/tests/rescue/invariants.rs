//! What must be true whenever a write is sent, judged by the faults and not by the engine's view.

use std::collections::BTreeSet;

use nodeloss_engine::rescue::{Treatment, Write};
use nodeloss_model::{Span, Time};

use crate::faults::{Fault, Faults};
use crate::world::{TICK, World};

/// For a witness to probe, report and be read.
const TO_BE_HEARD: Span = Span::secs(9);

impl World {
    /// The truth at each tick of the last `span`.
    fn lately(&self, span: Span) -> impl Iterator<Item = Faults<'_>> {
        (0..=span.0 / TICK.0).map(|ticks| self.plan.at(self.now - TICK * ticks))
    }

    pub fn check(&self, node: usize, write: &Write) -> Result<(), &'static str> {
        let ensure = |holds: bool, broken| if holds { Ok(()) } else { Err(broken) };
        let (now, plan) = (self.now, &self.plan);
        let pod = match write {
            Write::Taint => None,
            Write::Mark(uid) | Write::Delete(uid) => {
                Some(&self.pods[uid.parse::<usize>().unwrap()])
            }
            _ => return Ok(()),
        };
        let in_time = now - plan.interval - Span(900)..now - Span::secs(2);
        let renewals = &self.nodes[node].renewals;
        ensure(!renewals.iter().any(|at| in_time.contains(at)), "its Lease was renewed in time")?;

        let mut agreeing = BTreeSet::new();
        for (witness, &host) in plan.hosts.iter().enumerate() {
            let could_tell = |it: Faults<'_>| {
                it.is_open(witness, node)
                    && it.runs(witness)
                    && it.has_api(witness)
                    && it.delay(Some(witness)) == Span::ZERO
                    && !it.has(Fault::OutOfSockets(witness))
                    && (host != node || !it.has(Fault::StaleWatch(witness)))
            };
            // One on the node itself is not waited for, and may have begun to time the silence late.
            let needs = if host == node { TO_BE_HEARD + plan.interval } else { TO_BE_HEARD };
            ensure(!self.lately(needs).all(could_tell), "a witness could reach it")?;
            if host != node
                && self.reached.contains(&(witness, node))
                && self.lately(TO_BE_HEARD).any(|it| !it.is_open(witness, node))
            {
                agreeing.insert(host);
            }
        }
        ensure(agreeing.len() > 1, "fewer than two witnesses have lost it")?;
        let is_outside = |host: &usize| plan.zone(*host) != plan.zone(node);
        ensure(
            plan.zones == 1 || agreeing.iter().any(is_outside),
            "no witness is outside its zone",
        )?;
        ensure(!self.lately(Span(2200)).all(|it| it.has(Fault::Held(node))), "it is held")?;

        let is_dead = |it: usize| self.lately(Span::secs(4)).all(|all| all.has(Fault::Dead(it)));
        let died = |it: usize| plan.faults.iter().find(|(_, fault)| *fault == Fault::Dead(it));
        let is_with_it =
            |it: &usize| is_dead(*it) && died(*it).map(|it| &it.0) == died(node).map(|it| &it.0);
        let together: Vec<usize> = (0..plan.nodes).filter(is_with_it).collect();
        ensure(together.len() * 4 < plan.nodes * 3, "nearly every node is dead")?;

        let Some(pod) = pod else { return Ok(()) };
        ensure(pod.node == node && pod.treatment != Treatment::Leave, "the pod is to be left")?;
        let mut workload = self.pods.iter().filter(|other| other.workload == pod.workload);
        let is_last = pod.ready && workload.all(|other| together.contains(&other.node));
        ensure(!is_last || together.len() < 3, "it is among its workload's last pods")?;
        let Write::Delete(_) = write else { return Ok(()) };
        ensure(pod.treatment == Treatment::Replace, "the pod is only to be marked")?;
        let tainted = self.first(node, |write| *write == Write::Taint);
        ensure(tainted.is_some_and(|at| now - at >= Span::secs(3)), "the taint is too new")
    }

    /// Once every fault is over.
    pub fn has_leftovers(&self) -> bool {
        self.nodes.iter().any(|node| node.facts.is_tainted || node.facts.is_annotated)
            || self.pods.iter().any(|pod| !pod.ready && !pod.terminating)
    }

    pub fn first(&self, node: usize, wanted: fn(&Write) -> bool) -> Option<Time> {
        self.writes.iter().find(|(_, about, write)| *about == node && wanted(write)).map(|it| it.0)
    }

    pub fn has_written(&self, wanted: fn(&Write) -> bool) -> bool {
        self.writes.iter().any(|(.., write)| wanted(write))
    }

    pub fn last_renewal(&self, node: usize) -> Time {
        *self.nodes[node].renewals.last().unwrap()
    }
}
