//! The leader's part: which node to read next, and what to write on the strength of each reading.
//!
//! All that outlives a leader is in the cluster: the taint, the annotation and the pods' marks.

mod case;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use nodeloss_model::{Ready, Settings, Span, Text, Time, Zone};

use super::brakes::Census;
use super::verdict::judge;
use super::{NodeFacts, Nodes, Obstacle, Peers, PodState, RESTORE_AFTER, Reports, leaves_alone};
use crate::heartbeat;
use crate::limiter::Limiter;
use case::{Case, Goal};

/// No write is sent later than this after the node's Lease, and the holds, were read.
const FRESH_READING: Span = Span::secs(2);
const MOST_READINGS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Job {
    /// Read the node's pods, with their peers if asked. Only then read its Node and its Lease.
    Read { node: Text, with_peers: bool },
    /// Write this, unless the object has changed since the last reading. Send nothing after `until`.
    Write { node: Text, write: Write, until: Time },
}

/// Pods are named by UID.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Write {
    /// Add the taint and the annotation.
    Taint,
    Mark(Text),
    /// Mark it not Ready, set `DisruptionTarget`, and delete it.
    Delete(Text),
    Untaint,
    Restore(Text),
    RemoveAnnotation,
}

/// Give its Lease to [`Nodes`] first.
#[derive(Debug, Clone)]
pub struct Reading {
    /// When the Node and the Lease were asked for.
    pub at: Time,
    pub node: NodeFacts,
    pub pods: Vec<PodState>,
}

/// For logs and Events.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    Blocked(Text, Obstacle),
    /// So many of the node's pods are left, since they are the last of their Services.
    LastPodsLeft(Text, usize),
    /// A node that this leader has rescued has renewed its Lease.
    Returned(Text),
}

/// Make a new one each time that the lead is won.
pub struct Rescuer<'a> {
    settings: &'a Settings,
    cases: BTreeMap<Text, Case>,
    /// Each zone's rate limit, and the node that had the last turn.
    turns: BTreeMap<Zone, (Limiter, Option<Text>)>,
    notices: VecDeque<Notice>,
}

impl<'a> Rescuer<'a> {
    pub fn new(now: Time, settings: &'a Settings, nodes: &Nodes) -> Self {
        let mut rescuer =
            Self { settings, cases: BTreeMap::new(), turns: BTreeMap::new(), notices: [].into() };
        // The last leader may only just have had a turn there.
        for (_, facts, _) in nodes.iter().filter(|(_, facts, _)| facts.is_tainted) {
            rescuer.turn(&facts.zone).0.spend(now);
        }
        rescuer
    }

    /// The jobs to begin now, with at most `most_writes` writes. Ask about ten times a second, and
    /// after each outcome. `held` has the UIDs of the Nodes under a hold, as of the last contact.
    pub fn poll_jobs(
        &mut self,
        now: Time,
        (nodes, reports): (&Nodes, &Reports),
        held: &BTreeSet<Text>,
        most_writes: usize,
    ) -> Vec<Job> {
        self.open_and_close_cases(now, nodes);
        if self.cases.is_empty() {
            return Vec::new();
        }
        let (census, mut jobs) = (Census::new(now, nodes, reports), Vec::new());
        let (mut cases, mut writes) = (std::mem::take(&mut self.cases), most_writes);
        let mut readings = cases.values().filter(|case| case.is_reading()).count();
        let mut deleting: BTreeSet<&Zone> = (cases.iter().filter(|(_, case)| case.has_turn()))
            .filter_map(|(name, _)| Some(&nodes.facts(name)?.zone))
            .collect();
        for (name, case) in &mut cases {
            let Some((facts, lease)) = nodes.get(name) else { continue };
            let goal = if lease.is_late(now) && !lease.is_urgent(now) {
                case.obstacle = None;
                None
            } else if lease.is_late(now) {
                let is_fresh = now - nodes.last_contact() <= FRESH_READING;
                let obstacle = match judge(now, name, nodes, reports, census.has_several_zones()) {
                    _ if case.obstacle == Some(Obstacle::Answers) => Some(Obstacle::Answers),
                    Err(Obstacle::Answers) => Some(Obstacle::Answers),
                    _ if !is_fresh => Some(Obstacle::StaleView),
                    _ if held.contains(&facts.uid) => Some(Obstacle::Held),
                    verdict => census.brake(now, self.settings, nodes, name).or(verdict.err()),
                };
                case.obstacle = obstacle;
                // One slow heartbeat is no news.
                let is_silent = heartbeat::is_silent(now, lease.quiet_since, lease.interval);
                let news = is_silent.then(|| case.announce()).flatten();
                self.notices.extend(news.map(|it| Notice::Blocked(name.clone(), it)));
                obstacle.is_none().then_some(Goal::Rescue)
            } else {
                let has_had_time = case.back_since.is_some_and(|at| now >= at + RESTORE_AFTER);
                let may_restore = has_had_time && facts.ready == Some(Ready::True);
                let goal = facts.is_tainted.then_some(Goal::Untaint);
                goal.or(may_restore.then_some(Goal::Restore)).filter(|_| lease.is_renewing(now))
            };
            case.pursue(now, goal);
            if let Some(reading) = case.take_reading() {
                let together = census.together(self.settings, lease.quiet_since);
                let is_left =
                    |pod: &PodState| leaves_alone(together, peers(name, pod, nodes, &census));
                let left = case.plan(now, reading.at + FRESH_READING, &reading, is_left);
                self.notices.extend(left.map(|pods| Notice::LastPodsLeft(name.clone(), pods)));
            }
            while let Some((write, until)) = case.poll_write(writes > 0) {
                writes -= 1;
                let (limiter, last) = self.turn(&facts.zone);
                if matches!(write, Write::Delete(_))
                    && last.replace(name.clone()).as_ref() != Some(name)
                {
                    limiter.spend(now);
                }
                jobs.push(Job::Write { node: name.clone(), write, until });
            }
            let (limiter, last) = self.turn(&facts.zone);
            let has_turn = !deleting.contains(&facts.zone)
                && (last.as_ref() == Some(name)
                    || limiter.next_token().is_some_and(|at| at <= now));
            if readings < MOST_READINGS && case.begin_reading(now, has_turn) {
                readings += 1;
                deleting.extend(case.has_turn().then_some(&facts.zone));
                let with_peers = goal == Some(Goal::Rescue)
                    && census.together(self.settings, lease.quiet_since) > 1;
                jobs.push(Job::Read { node: name.clone(), with_peers });
            }
        }
        self.cases = cases;
        jobs
    }

    /// `None` if the reading failed.
    pub fn handle_reading(&mut self, now: Time, node: &str, reading: Option<Reading>) {
        if let Some(case) = self.cases.get_mut(node) {
            case.handle_reading(now, reading);
        }
    }

    pub fn handle_written(&mut self, now: Time, node: &str, write: Write, is_done: bool) {
        if let Some(case) = self.cases.get_mut(node) {
            case.handle_written(now, write, is_done);
        }
    }

    /// Whether a reading of the node is under way, or the writes that follow one.
    pub fn is_at_work(&self, node: &str) -> bool {
        self.cases.get(node).is_some_and(Case::is_busy)
    }

    pub fn poll_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    /// For each node that is late and has not been rescued, why not.
    pub fn obstacles(&self) -> impl Iterator<Item = Obstacle> {
        self.cases.values().filter(|case| !case.is_finished()).filter_map(|case| case.obstacle)
    }

    fn open_and_close_cases(&mut self, now: Time, nodes: &Nodes) {
        let is_open =
            |facts: &NodeFacts, is_late| is_late || facts.is_tainted || facts.is_annotated;
        for (name, facts, lease) in nodes.iter() {
            if is_open(facts, lease.is_late(now)) && !self.cases.contains_key(name) {
                self.cases.insert(name.clone(), Case::new(&facts.uid, lease.renewed));
            }
        }
        self.cases.retain(|name, case| {
            let Some((facts, lease)) = nodes.get(name) else {
                case.pursue(now, None);
                return case.is_busy();
            };
            if case.follow(now, &facts.uid, lease) {
                self.notices.push_back(Notice::Returned(name.clone()));
            }
            // An answer stands for the whole of a silence, even one that an outage has interrupted.
            case.is_busy() || case.obstacle.is_some() || is_open(facts, lease.is_late(now))
        });
    }

    fn turn(&mut self, zone: &Zone) -> &mut (Limiter, Option<Text>) {
        let rate = self.settings.eviction_rate;
        self.turns.entry(zone.clone()).or_insert_with(|| (Limiter::full(rate), None))
    }
}

fn peers(own: &Text, pod: &PodState, nodes: &Nodes, census: &Census<'_>) -> Peers {
    let is_up = |node: &Text| {
        !census.is_silent(node) && nodes.facts(node).is_some_and(|it| it.ready == Some(Ready::True))
    };
    let mut elsewhere = pod.peers.iter().filter(|(node, _)| node != own);
    if elsewhere.clone().any(|(node, serves)| *serves && is_up(node)) {
        Peers::Serving
    } else if elsewhere.any(|(node, _)| census.is_silent(node)) {
        Peers::Silent
    } else {
        Peers::None
    }
}
