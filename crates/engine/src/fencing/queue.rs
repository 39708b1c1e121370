//! Which of the nodes that are due a controller fences next, and when it tries one again.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_model::{Span, Text, Time};

use super::{ClusterView, End, Objection, Policy};

/// Before a node is tried again: after every method has failed, and after anything else.
const LONG_BACK_OFF: Span = Span::secs(60);
const SHORT_BACK_OFF: Span = Span::secs(5);

/// A node for which [`Policy::is_due`] holds.
#[derive(Debug, Clone, Copy)]
pub struct DueNode<'a> {
    pub uid: &'a Text,
    pub name: &'a str,
    pub lost_since: Option<Time>,
    pub is_held: bool,
}

/// How one run of a fence ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Attempt {
    Ended(End),
    /// A dry run stopped short of the first change.
    WouldFence,
    /// A request failed, for this reason.
    Interrupted(String),
}

/// Nodes are kept by UID.
#[derive(Debug, Default)]
pub struct FenceQueue {
    running: BTreeSet<Text>,
    retry_at: BTreeMap<Text, Time>,
}

impl FenceQueue {
    /// Decides on each node that is not being fenced or backing off, and gives its name.
    /// `Ok` is given to at most one, the first to be lost. Its fence must then be run, and
    /// [`Self::handle_attempt`] told of its end.
    pub fn decide<'a>(
        &mut self,
        now: Time,
        policy: &Policy,
        due: &[DueNode<'a>],
        cluster_view: &ClusterView,
    ) -> Vec<(&'a str, Result<(), Objection>)> {
        self.retry_at.retain(|_, at| now < *at);
        let mut waiting: Vec<_> = (due.iter())
            .filter(|node| !self.is_running(node.uid) && !self.retry_at.contains_key(node.uid))
            .collect();
        waiting.sort_by_key(|node| node.lost_since);
        let (mut decisions, mut has_started) = (Vec::new(), false);
        for node in waiting {
            match policy.objection(node.name, node.is_held, cluster_view) {
                None | Some(Objection::Quorum { .. }) if has_started => {}
                // The fence judges the quorum itself, since it reads the control plane's pods.
                None | Some(Objection::Quorum { .. }) => {
                    has_started = true;
                    self.running.insert(node.uid.clone());
                    decisions.push((node.name, Ok(())));
                }
                Some(objection) => decisions.push((node.name, Err(objection))),
            }
        }
        decisions
    }

    pub fn handle_attempt(&mut self, now: Time, uid: &Text, attempt: &Attempt) {
        let back_off = match attempt {
            Attempt::WouldFence
            | Attempt::Ended(End::PowerFailed | End::NeverOn | End::StillAnswers) => LONG_BACK_OFF,
            Attempt::Ended(_) | Attempt::Interrupted(_) => SHORT_BACK_OFF,
        };
        self.running.remove(uid);
        self.retry_at.insert(uid.clone(), now + back_off);
    }

    pub fn is_running(&self, uid: &str) -> bool {
        self.running.contains(uid)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_node_lost_goes_first_and_a_failed_one_backs_off() {
        let uids = ["late", "early", "held"].map(Text::from);
        let due = [(0, 30), (1, 20), (2, 10)].map(|(position, lost)| DueNode {
            uid: &uids[position],
            name: &uids[position],
            lost_since: Some(Time::secs(lost)),
            is_held: position == 2,
        });
        let decide = |queue: &mut FenceQueue, at| {
            queue.decide(Time::secs(at), &Policy::after(Span::ZERO), &due, &ClusterView::default())
        };
        let (mut queue, held) = (FenceQueue::default(), || ("held", Err(Objection::Held)));
        assert_eq!(decide(&mut queue, 100), [held(), ("early", Ok(()))]);
        assert_eq!(decide(&mut queue, 101), [held(), ("late", Ok(()))]);
        assert_eq!(decide(&mut queue, 102), [held()]);

        queue.handle_attempt(Time::secs(110), &uids[1], &Attempt::Ended(End::PowerFailed));
        queue.handle_attempt(Time::secs(110), &uids[0], &Attempt::Interrupted(String::new()));
        assert!(queue.is_idle());
        assert_eq!(decide(&mut queue, 114), [held()]);
        assert_eq!(decide(&mut queue, 115), [held(), ("late", Ok(()))]);
        assert_eq!(decide(&mut queue, 169), [held()]);
        assert_eq!(decide(&mut queue, 170), [held(), ("early", Ok(()))]);
    }
}
