//! What each Event says. The lifecycle's are under upstream's reasons.

use nodeloss_client::events::Event;
use nodeloss_engine::fencing::End;
use nodeloss_engine::rescue::Obstacle;
use nodeloss_input::stored::Identity;

use crate::fencing::describe;

const LIFECYCLE: &str = "node-controller";
const EVICTION: &str = "taint-eviction-controller";
const OWN: &str = "nodeloss";

pub(crate) enum Reason {
    RegisteredNode,
    RemovingNode,
    NodeNotReady,
    PodNotReady,
    MarkingForDeletion,
    CancellingDeletion,
    Yielded,
    Fencing(End),
    Unfenced,
    Rescuing,
    NotRescued(Obstacle),
    Rescued,
    RescueUndone,
    ReadyAgain,
}

impl Reason {
    #[rustfmt::skip]
    pub fn event(self, about: &Identity) -> Event {
        let (node, pod) = (&about.name.name, &about.name);
        let (source, level, reason, message) = match self {
            Self::RegisteredNode => (LIFECYCLE, "Normal", "RegisteredNode",
                format!("Node {node} event: Registered Node {node} in Controller")),
            Self::RemovingNode => (LIFECYCLE, "Normal", "RemovingNode",
                format!("Node {node} event: Removing Node {node} from Controller")),
            Self::NodeNotReady => (LIFECYCLE, "Normal", "NodeNotReady",
                format!("Node {node} status is now: NodeNotReady")),
            Self::PodNotReady => (LIFECYCLE, "Warning", "NodeNotReady",
                "Node is not ready".to_owned()),
            Self::MarkingForDeletion => (EVICTION, "Normal", "TaintManagerEviction",
                format!("Marking for deletion Pod {pod}")),
            Self::CancellingDeletion => (EVICTION, "Normal", "TaintManagerEviction",
                format!("Cancelling deletion of Pod {pod}")),
            Self::Yielded => (OWN, "Warning", "NodelossYielded",
                "The built-in node controllers are writing too, so nodeloss has stopped writing".to_owned()),
            Self::Fencing(End::Done) => (OWN, "Normal", "Fenced",
                format!("Node {node} is powered off and has the out-of-service taint")),
            Self::Fencing(end) => (OWN, "Warning", "NotFenced",
                format!("Node {node} is not fenced: {}", describe(&end))),
            Self::Unfenced => (OWN, "Normal", "Unfenced",
                format!("Node {node} is unfenced")),
            Self::Rescuing => (OWN, "Warning", "Rescuing",
                format!("Node {node} has a late Lease and no witness can reach it, so its stateless pods are being replaced")),
            Self::NotRescued(why) => (OWN, "Warning", "NotRescued",
                format!("Node {node} has a late Lease, and is not rescued: {why}")),
            Self::Rescued => (OWN, "Normal", "Rescued",
                format!("Deleting Pod {pod}, since no witness can reach its node")),
            Self::RescueUndone => (OWN, "Normal", "RescueUndone",
                format!("Node {node} renews its Lease again, and takes new pods")),
            Self::ReadyAgain => (OWN, "Normal", "RescueUndone",
                format!("Pod {pod} is marked Ready again, since its kubelet had left rescue's mark on it")),
        };
        Event { about: about.clone(), source, level, reason, message }
    }
}
