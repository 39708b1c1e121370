//! Carries out the steps of a fence, for an operator or for the controller.

mod by_hand;
pub(crate) mod checking;
pub(crate) mod checks;
pub mod plan;
mod power;
pub(crate) mod records;
pub mod report;
mod steps;
pub(crate) mod target;

use nodeloss_engine::fencing::{End, Means, MethodLimits, Policy};
use nodeloss_input::fence_config::{FenceConfig, Method};

pub use by_hand::{ByHand, Checked, check};
pub use checking::CheckedMethod;

/// What a controller needs to fence by itself.
#[derive(Debug, Clone)]
pub struct Fencing {
    pub config: FenceConfig,
    pub policy: Policy,
}

pub fn means(methods: &[Method]) -> Means {
    let limits =
        |method: &Method| MethodLimits { attempts: method.attempts, timeout: method.timeout };
    Means::Methods(methods.iter().map(limits).collect())
}

/// A clause about the node, for logs, Events and errors.
pub fn describe(end: &End) -> String {
    let plain = match end {
        End::Done => "it is fenced",
        End::Alive => "its kubelet is still sending heartbeats",
        End::HeardLate => "it sent a heartbeat while it was being powered off",
        End::Disproved => {
            "it sent a heartbeat after its power-off was confirmed, so the method may control another machine"
        }
        End::StillAnswers => {
            "it answered a witness after its power-off was confirmed, so the method may control another machine"
        }
        End::PowerFailed => "no method confirmed its power state",
        End::NeverOn => "its method says OFF, but is not known to have ever said ON for it",
        End::Expired => "too much time has passed since you confirmed that it is off",
        End::Overtaken => "someone else has begun to fence or unfence it",
        End::NotFenced => "nodeloss has not fenced it",
        End::Refused(objection) => return objection.to_string(),
    };
    plain.to_owned()
}
