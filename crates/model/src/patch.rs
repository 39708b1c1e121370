//! A manifest that holds only the fields to change, as `kubectl patch` and kustomize take it.

use crate::{Name, Owner, Selector, Text};

#[derive(Debug, Clone)]
pub enum Patch {
    Owner {
        kind: Text,
        name: Name,
        /// Its fields, read as though it were whole.
        values: Box<Owner>,
        /// The paths of those that it sets in the pods' spec, such as `affinity.nodeAffinity`.
        pod_fields: Vec<String>,
    },
    /// One webhook of a configuration gets another `namespaceSelector`.
    Webhook { configuration: (Text, Text), name: Text, namespace_selector: Selector },
}
