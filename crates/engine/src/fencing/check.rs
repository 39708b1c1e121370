//! What a node's methods show when they are asked for their status, and nothing is switched.

use super::{Answer, Fingerprint, Power};

/// The stored result of a node's last check.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Check {
    /// The methods that have said ON, so that their OFF can be believed.
    pub said_on: Vec<Fingerprint>,
    pub failed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    On,
    /// The node is silent, and the method has said ON before.
    Off,
    /// The node is silent, and the method has never said ON.
    NeverOn,
    /// The node renewed its Lease after the method said OFF.
    OffWhileAlive,
    NoAnswer,
}

impl Finding {
    /// `is_alive` if the node was heard from after the answer.
    pub fn of(answer: Option<Answer>, is_alive: bool, said_on: &[Fingerprint]) -> Self {
        match answer {
            None => Self::NoAnswer,
            Some(Answer { power: Power::On, .. }) => Self::On,
            Some(_) if is_alive => Self::OffWhileAlive,
            Some(Answer { method, .. }) if said_on.contains(&method) => Self::Off,
            Some(_) => Self::NeverOn,
        }
    }

    pub fn passes(self) -> bool {
        matches!(self, Self::On | Self::Off)
    }
}

impl Check {
    /// The result that follows this one, given each method's answer.
    ///
    /// A living node's answers replace the earlier ones. A silent node's do not, since it may just
    /// have lost its power, and its fence will then need the earlier ON.
    pub fn after(&self, answers: &[Option<Answer>], is_alive: bool) -> Self {
        let on = answers.iter().flatten().filter(|answer| answer.power == Power::On);
        let mut said_on: Vec<Fingerprint> = on.map(|answer| answer.method).collect();
        if !is_alive && said_on.len() < answers.len() {
            let earlier = self.said_on.iter().filter(|method| !said_on.contains(method));
            said_on.extend(Vec::from_iter(earlier.copied()));
        }
        let passes = |answer: &Option<Answer>| Finding::of(*answer, is_alive, &said_on).passes();
        Self { failed: !answers.iter().all(passes), said_on }
    }
}
