//! Karpenter's NodePools and NodeClaims (`pkg/apis/v1` in kubernetes-sigs/karpenter).

use nodeloss_model::{NODE_POOL, Name, NodeClaim, NodePool, Text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::fields::{Meta, ResourceList};
use super::node::TaintFields;
use super::selectors::{Expression, expressions};
use super::{Object, Objects, Shared};
use crate::Piece;
use crate::error::Flaw;
use crate::wire::{Condition, List, Or, condition, condition_that_is};

#[derive(Default, Deserialize)]
#[serde(default)]
struct PoolSpec {
    template: Option<Template>,
    limits: ResourceList,
    weight: Or<i32>,
    replicas: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Or<Meta>,
    spec: Or<TemplateSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    requirements: List<Expression>,
    taints: List<TaintFields>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    conditions: List<Condition>,
    node_name: Option<Text>,
    capacity: ResourceList,
}

/// An error says what is wrong with it.
pub(super) fn pool(object: Piece<'_>, shared: &Shared) -> Result<NodePool, String> {
    let Object::<PoolSpec, Status> { metadata, spec: Or(spec), status, .. } =
        object.parse().map_err(Flaw::into_cause)?;
    let template = spec.template.ok_or("it has no spec.template")?;
    // Before v1, a pool has no conditions.
    let is_ready = condition(&status.conditions, "Ready").is_none_or(|it| it.status == Some(true));
    let taints = template.spec.taints.iter().filter_map(|taint| taint.to_model(shared));
    Ok(NodePool {
        labels: shared.labels(&template.metadata.labels),
        requirements: expressions(&template.spec.requirements),
        taints: taints.map(|(taint, _)| taint).collect(),
        limits: spec.limits.0,
        weight: *spec.weight,
        grows: is_ready && spec.replicas.is_none() && metadata.deletion_timestamp.0.is_none(),
    })
}

impl Objects {
    pub(super) fn add_node_claim(&mut self, name: Name, claim: Object<IgnoredAny, Status>) {
        let Object { metadata, status: Or(status), .. } = claim;
        let since = condition_that_is(&status.conditions, "Initialized", true);
        let times =
            since.and_then(|it| it.last_transition_time.0).zip(metadata.creation_timestamp.0);
        let claim = NodeClaim {
            pool: metadata.labels.get(NODE_POOL).map_or("", |pool| pool.as_str()).into(),
            node: status.node_name.filter(|name| !name.is_empty()),
            capacity: status.capacity.0,
            is_deleting: metadata.deletion_timestamp.0.is_some(),
            startup: times.map(|(initialized, created)| initialized - created),
        };
        self.cluster.autoscaling.claims.insert(name.name, claim);
    }
}
