use nodeloss_model::Replaces;

use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::workload::{CheckedWorkload, PinnedBy};
use crate::{Impact, Severity};

pub(super) const RULE: Rule = Rule {
    id: "pinned-to-node",
    severity: Severity::Warning,
    summary: "A workload can run on only one node.",
    finds: "`nodeName`, a selector or affinity for one host name, or a volume that only one node \
            can use. With nodes in the input, also a selector that only one of them matches. \
            DaemonSets, static pods and pods that an operator creates directly are not reported.",
    harm: "It is down until that node returns. With `nodeName` each replacement is bound to the \
           lost node and then deleted too, so Terminating pods pile up.",
    remedy: "Select a label that several nodes have, or use storage that several nodes can use. \
             If it must stay on that node, tolerate both taints without `tolerationSeconds`, \
             because evicting it gains nothing.",
    checks: &[Check::Workload(check)],
};

fn check(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let is_exempt = workload.replaces().is_per_node()
        || workload.is_operators_pod()
        || workload.replicas() == Some(0);
    let Some(pin) = workload.pin.as_ref().filter(|_| !is_exempt) else { return Vec::new() };
    let (by, help) = match &pin.by {
        PinnedBy::NodeName => ("nodeName".to_owned(), "Use a selector that several nodes match."),
        PinnedBy::Selector => {
            ("its selector".to_owned(), "Select a label that several nodes have.")
        }
        PinnedBy::Volume(claim) => (
            format!("the volume of claim {claim}"),
            "Use storage that several nodes can use, or keep copies of the data elsewhere.",
        ),
    };
    let timeline = context.silent_timeline(workload);
    let piles_up = pin.by == PinnedBy::NodeName
        && workload.replaces() == Replaces::OnDeletion
        && timeline.deleted.is_some();
    let after = if piles_up {
        "each replacement is bound to the same node, so Terminating pods pile up"
    } else {
        "it cannot run until the node returns"
    };
    let hit = workload
        .hit(pin.field.clone(), format!("is tied to node {} by {by}", pin.node))
        .so(format!("If that node goes silent, the pod is {}, and {after}.", timeline.deletion()));
    // Each replica may have a volume of its own, on another node.
    let holds_all = !matches!(pin.by, PinnedBy::Volume(_));
    vec![hit.help(help).impact(holds_all.then_some(Impact::Down))]
}
