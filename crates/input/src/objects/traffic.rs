//! Services and disruption budgets: the objects that select pods without owning them.

use nodeloss_model::{Amount, Budget, Exposure, Name, Service};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::selectors::{LabelSelector, equalities};
use super::{Object, Objects};
use crate::wire::{Or, StringMap, scalar_text};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServiceSpec {
    selector: StringMap,
    r#type: Or<String>,
    external_traffic_policy: Or<String>,
    publish_not_ready_addresses: Or<bool>,
    #[serde(rename = "clusterIP")]
    cluster_ip: Or<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct BudgetSpec {
    selector: Option<LabelSelector>,
    min_available: Option<PodsOrPercent>,
    max_unavailable: Option<PodsOrPercent>,
    unhealthy_pod_eviction_policy: Or<String>,
}

#[derive(Clone, Copy)]
struct PodsOrPercent(Amount);

impl<'de> Deserialize<'de> for PodsOrPercent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = scalar_text(deserializer)?;
        let amount = match text.strip_suffix('%') {
            Some(percent) => percent.parse::<u8>().map(|percent| Amount::Percent(percent.into())),
            None => text.parse().map(Amount::Pods),
        };
        amount
            .map(Self)
            .map_err(|_| Error::custom(format!("{text:?} is not a count or a percentage")))
    }
}

impl Objects {
    pub(super) fn add_service(
        &mut self,
        name: Name,
        Object { metadata, spec, .. }: Object<ServiceSpec>,
    ) {
        let selects = !spec.selector.is_empty() && *spec.r#type != "ExternalName";
        let service = Service {
            selector: selects.then(|| equalities(&spec.selector)),
            exposure: match spec.r#type.as_str() {
                "NodePort" => Exposure::NodePort,
                "LoadBalancer" => Exposure::LoadBalancer,
                _ => Exposure::Internal,
            },
            local_traffic: *spec.external_traffic_policy == "Local",
            publishes_not_ready: *spec.publish_not_ready_addresses,
            direct_to_pods: metadata.annotations.direct_access.as_deref() == Some("true"),
            headless: *spec.cluster_ip == "None",
        };
        self.cluster.services.insert(name, service);
    }

    pub(super) fn add_budget(&mut self, name: Name, Object { spec, .. }: Object<BudgetSpec>) {
        let budget = Budget {
            selector: spec.selector.as_ref().map(LabelSelector::to_model),
            min_available: spec.min_available.map(|amount| amount.0),
            max_unavailable: spec.max_unavailable.map(|amount| amount.0),
            lets_unready_go: *spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        };
        self.cluster.budgets.insert(name, budget);
    }
}
