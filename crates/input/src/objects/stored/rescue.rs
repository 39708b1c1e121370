//! The objects that a rescue reads, one request at a time.

use std::net::SocketAddr;

use nodeloss_model::{Cluster, Pod};
use serde::Deserialize;

use super::{Identity, Lean, PodStatus, Skipped, Stored, parse};
use crate::objects::{Object, Objects, TypeMeta, pod, pod_spec};
use crate::wire::{List, Or, ReadinessGates, Word, condition_that_is};
use crate::{Error, Piece};

/// On a Node, from its rescue until its pods are restored. Its value is when the rescue began.
pub const RESCUED_AT: &str = "nodeloss.io/rescued-at";
/// The reason in the Ready condition of a pod that a rescue has marked.
pub const MARKED_BY_RESCUE: &str = "NodelossRescue";

const KUBELET_PORT: u16 = 10250;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeAnnotations {
    #[serde(rename = "nodeloss.io/rescued-at")]
    pub rescued_at: Option<Skipped>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeEndpoints {
    addresses: List<Address>,
    daemon_endpoints: Or<DaemonEndpoints>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: Or<Word>,
    address: Or<Word>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DaemonEndpoints {
    kubelet_endpoint: Or<Endpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    #[serde(rename = "Port")]
    port: Or<i64>,
}

impl NodeEndpoints {
    /// The internal addresses, or failing those the external ones. A name is never looked up.
    pub fn of_kubelet(&self) -> Vec<SocketAddr> {
        let port = u16::try_from(*self.daemon_endpoints.kubelet_endpoint.port).ok();
        let port = port.filter(|port| *port != 0).unwrap_or(KUBELET_PORT);
        let of_type = |kind: &str| -> Vec<SocketAddr> {
            let addresses = self.addresses.iter().filter(|it| *it.r#type == kind);
            addresses
                .filter_map(|it| Some(SocketAddr::new(it.address.parse().ok()?, port)))
                .collect()
        };
        Some(of_type("InternalIP"))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| of_type("ExternalIP"))
    }
}

/// A pod with all that the model keeps of it.
#[derive(Debug, Clone)]
pub struct WholePod {
    pub identity: Identity,
    pub pod: Pod,
    /// It bears a rescue's mark, and the kubelet would call it Ready.
    pub is_restorable: bool,
}

impl Stored for WholePod {
    fn parse(json: &[u8]) -> Result<Self, Error> {
        let Lean::<ReadinessGates, PodStatus> { metadata, spec, status } = parse("Pod", json)?;
        let identity = metadata.identity();
        let object: Object<pod_spec::Spec, pod::Status> = parse("Pod", json)?;
        let (pod, _) = object.into_model(identity.name.clone());
        let is_marked = condition_that_is(&status.conditions, "Ready", false)
            .is_some_and(|it| *it.reason == MARKED_BY_RESCUE);
        let is_restorable = is_marked && !pod.finished && spec.are_met_by(&status.conditions);
        Ok(Self { identity, pod, is_restorable })
    }
}

/// The cluster that has just these objects, each as an API server answers a `get`. It starts no thread.
pub fn cluster_of<'a>(objects: impl IntoIterator<Item = &'a [u8]>) -> Result<Cluster, Error> {
    let mut all = Objects::default();
    for json in objects {
        let piece = Piece { json, line: 1 };
        let kept = TypeMeta::of(piece, None).and_then(|of| all.shared.parse(&of, piece));
        kept.and_then(|kept| kept.map_or(Ok(()), |kept| all.add(kept, 1)))
            .map_err(|flaw| flaw.in_file("object"))?;
    }
    Ok(all.into_cluster())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::StoredNode;
    use super::*;

    #[test]
    fn a_pod_is_restored_only_if_nothing_but_the_mark_keeps_it_unready() {
        let is_restorable = |reason: &str, containers: &str, gate: Value| {
            let conditions = json!([
                {"type": "Ready", "status": "False", "reason": reason},
                {"type": "ContainersReady", "status": containers},
                {"type": "example.com/target", "status": gate},
            ]);
            let spec = json!({"readinessGates": [{"conditionType": "example.com/target"}]});
            let pod = json!({"metadata": {}, "spec": spec, "status": {"conditions": conditions}});
            WholePod::parse(pod.to_string().as_bytes()).unwrap().is_restorable
        };
        assert!(is_restorable(MARKED_BY_RESCUE, "True", json!("True")));
        assert!(!is_restorable("ContainersNotReady", "True", json!("True")));
        assert!(!is_restorable(MARKED_BY_RESCUE, "False", json!("True")));
        assert!(!is_restorable(MARKED_BY_RESCUE, "True", Value::Null));
    }

    #[test]
    fn a_kubelet_is_found_at_an_address_and_never_by_a_name() {
        let found = |addresses: &[(&str, &str)], port: i64| {
            let addresses = addresses.iter().map(|(kind, it)| json!({"type": kind, "address": it}));
            let endpoints = json!({"kubeletEndpoint": {"Port": port}});
            let status =
                json!({"addresses": Vec::from_iter(addresses), "daemonEndpoints": endpoints});
            let node = json!({"metadata": {}, "status": status}).to_string();
            format!("{:?}", StoredNode::parse(node.as_bytes()).unwrap().addresses)
        };
        let (external, internal) = (("ExternalIP", "192.0.2.1"), ("InternalIP", "fd00::1"));
        assert_eq!(found(&[external, internal], 9), "[[fd00::1]:9]");
        assert_eq!(found(&[external, ("InternalIP", "example.com")], 0), "[192.0.2.1:10250]");
        assert_eq!(found(&[("Hostname", "192.0.2.1")], -1), "[]");
    }
}
