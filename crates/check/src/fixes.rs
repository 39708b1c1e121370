//! The edits that `check --fix` and `plan` both make.

use nodeloss_engine::Fault;
use nodeloss_input::manifest::{Edit, Field};
use nodeloss_model::{Span, Toleration};
use serde_json::{Value, json};

pub use crate::sites::{autoscaler, key_of, owner_of};
use crate::workload::{HOSTNAME, Tolerations};

/// A toleration that outlasts a kubelet's restart or a brief loss of the network.
pub const ADVISED: Span = Span::secs(30);

const PREFERRED: &str =
    "spec.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution";

/// The edits after which `list`, which holds `written`, tolerates these taints for so long.
pub fn tolerate(list: Field, written: &[Toleration], faults: &[Fault], seconds: i64) -> Vec<Edit> {
    Tolerations::as_written(list, written).set_time(faults, seconds)
}

/// A label selector for the pods of the object's `template`.
pub fn own_pods(object: &Value, template: &Field) -> Value {
    let selector = &object["spec"]["selector"];
    match selector.get("matchLabels").or(selector.get("matchExpressions")) {
        Some(_) => selector.clone(),
        None if selector.is_object() => json!({"matchLabels": selector}),
        None => json!({"matchLabels": template.then("metadata.labels").get(object)}),
    }
}

/// A spread constraint would also switch off the scheduler's default spread over zones.
/// `None` if it has this very preference.
pub fn prefer_another_node(object: &Value, template: &Field) -> Option<Edit> {
    let term = json!({"labelSelector": own_pods(object, template), "topologyKey": HOSTNAME});
    let list = template.then(PREFERRED);
    let known = list.get(object).as_array().map_or(&[][..], Vec::as_slice);
    let is_new = known.iter().all(|it| it["podAffinityTerm"] != term);
    let (at, value) = (known.len(), json!({"weight": 100, "podAffinityTerm": term}));
    is_new.then_some(Edit::Insert { list, at, value })
}

/// Leaves lost nodes out of a spread constraint.
pub fn honor_taints(constraint: &Field) -> Edit {
    Edit::Set(constraint.key("nodeTaintsPolicy"), "Honor".into())
}
