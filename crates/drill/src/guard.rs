//! When a drill on a real cluster must not start, and when it must end.

use nodeloss_forecast::{Forecast, Verdict};
use nodeloss_index::{Index, InitialNodeState, Workload};
use nodeloss_model::{Action, OUT_OF_SERVICE, Ready, Settings, Span, Text, Time};
use nodeloss_model::{Replaces, count, listed};

use crate::observer::NodeLook;
use crate::{Ending, Observer, Reading, patience};

const NAMES: usize = 4;
/// A node is not kept down for longer, unless that is asked for.
const LONGEST_OUTAGE: Span = Span::secs(1800);

/// Why not to start. `for_good` is the forecast for a node that never returns, as it might not.
pub fn objections(index: &Index<'_>, for_good: &Forecast, lasting: Option<Span>) -> Vec<String> {
    let cluster = index.cluster;
    let mut all: Vec<String> = for_good.knock_on.iter().map(|own| own.detail.clone()).collect();
    let mut name = |what: &str, names: Vec<&str>| {
        all.extend((!names.is_empty()).then(|| format!("{what}: {}.", listed(names, NAMES))));
    };
    let verdicts = [
        (Verdict::NeverRecovers, "Would never recover"),
        (Verdict::MayNotRecover, "May never recover"),
        (Verdict::Unknown, "Cannot be shown to recover"),
    ];
    for (verdict, what) in verdicts {
        let own = for_good.workloads.iter().filter(|own| own.verdict == verdict);
        name(what, own.map(|own| &*own.name).collect());
    }
    let down = index.node_ids().filter(|node| InitialNodeState::of(index, *node).is_failing());
    name("Already down or silent", down.map(|node| &*index.node(node).name).collect());
    let is_short = |workload: &&Workload| {
        let staying = workload.pods.iter().filter(|pod| !index.pod(**pod).terminating);
        let mut staying =
            staying.filter(|pod| !matches!(index.replaces(**pod), Replaces::AsJob(_)));
        let wanted = cluster.owners.get(&(workload.kind.clone(), workload.name.clone()));
        let wanted = wanted.filter(|own| own.job.is_none()).and_then(|own| own.replicas);
        wanted > Some(staying.clone().count()) || staying.any(|pod| !index.pod(*pod).ready)
    };
    name(
        "Already short of Ready pods",
        index.workloads().iter().filter(is_short).map(|own| &*own.title).collect(),
    );
    name("Not allowed to list, so harm may go unseen", cluster.forbidden.iter().copied().collect());
    if for_good.events.iter().any(|event| event.taint == Some(OUT_OF_SERVICE)) {
        all.push(
            "The controller would fence the node, which takes `nodeloss unfence` to undo."
                .to_owned(),
        );
    }
    let horizon = crate::horizon(for_good);
    if lasting.is_none() && horizon > LONGEST_OUTAGE {
        all.push(format!("The node would be down for up to {horizon}; --for sets a time."));
    }
    all
}

/// Follows one node from when its stop command was given.
pub struct Guard<'a> {
    forecast: &'a Forecast,
    settings: &'a Settings,
    node: Text,
    failure: Action,
    lasting: Option<Span>,
    commanded: Time,
    /// A command takes time to act, so the loss counts from the node's last sign of health.
    zero: Time,
    is_down: bool,
}

impl<'a> Guard<'a> {
    pub fn new(
        forecast: &'a Forecast,
        settings: &'a Settings,
        node: &str,
        failure: Action,
        lasting: Option<Span>,
        commanded: Time,
    ) -> Self {
        Self {
            forecast,
            settings,
            node: node.into(),
            failure,
            lasting,
            commanded,
            zero: commanded,
            is_down: false,
        }
    }

    pub fn reading<'o>(&self, observer: &'o Observer, now: Time, slack: Span) -> Reading<'o>
    where
        'a: 'o,
    {
        Reading { forecast: self.forecast, observer, zero: self.zero, now, slack }
    }

    /// How the drill ends and why, if it must end now.
    pub fn judge(
        &mut self,
        observer: &Observer,
        now: Time,
        slack: Span,
    ) -> Option<(Ending, Option<String>)> {
        let Some(node) = observer.nodes.get(&self.node) else {
            return Some((Ending::Aborted, Some(format!("the Node {} was deleted", self.node))));
        };
        let is_down = self.is_lost(node, now);
        if !self.is_down {
            let healthy = if self.failure == Action::Silence { node.heard } else { Some(now) };
            self.zero = self.zero.max(healthy.unwrap_or(self.zero));
        }
        let was_down = self.is_down;
        self.is_down |= is_down;
        let reading = self.reading(observer, now, slack);
        if let Some(harm) = self.other_node(observer, now).or_else(|| self.workload(&reading)) {
            return Some((Ending::Aborted, Some(harm)));
        }
        if was_down && !is_down {
            return Some((Ending::Failed, Some(format!("{} came back by itself", self.node))));
        }
        if !self.is_down && self.zero - self.commanded > self.settings.grace * 2 {
            return Some((
                Ending::Failed,
                Some(format!("--stop had no effect: {} is still well", self.node)),
            ));
        }
        let is_over = match self.lasting {
            Some(lasting) => now - self.zero >= lasting,
            None => self.is_down && reading.is_over(patience(self.settings)),
        };
        is_over.then_some((Ending::Completed, None))
    }

    /// Well before the verdict, but not for a late heartbeat or two.
    fn is_lost(&self, node: &NodeLook, now: Time) -> bool {
        let silence = (self.settings.heartbeat_interval * 3).max(self.settings.grace.scaled(0.6));
        node.ready != Some(Ready::True) || node.heard.is_some_and(|at| now - at > silence)
    }

    /// An autoscaler cordons a node before it takes it away.
    fn other_node(&self, observer: &Observer, now: Time) -> Option<String> {
        let mut others = observer
            .nodes
            .iter()
            .filter(|(name, own)| **name != self.node && own.was_ready && !own.cordoned);
        let (name, _) = others.find(|(_, own)| self.is_lost(own, now))?;
        Some(format!("another node, {name}, is down too"))
    }

    fn workload(&self, reading: &Reading<'_>) -> Option<String> {
        let short = reading.observer.workloads.iter().filter(|(_, own)| own.back().is_none());
        short.into_iter().find_map(|(name, course)| {
            let expected = self.forecast.workloads.iter().find(|own| own.name == *name);
            let floor = expected.map_or(course.before, |own| own.serving.lowest.0);
            let (since, serving) = course.latest();
            if serving < floor && reading.now - since > reading.slack {
                let serving = count(serving, "serving pod");
                return Some(format!(
                    "{name} is down to {serving}, where the forecast has at least {floor}"
                ));
            }
            let due = Span::secs(expected?.back_after.1?);
            let is_overdue =
                self.is_down && reading.now - self.zero > due + patience(self.settings);
            is_overdue.then(|| format!("{name} is not back, and was due after {due}"))
        })
    }
}
