//! Admission webhooks. Only those that can stop a recovery are kept.

use nodeloss_model::{Calls, Name, Patch, Text, Webhook};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::selectors::LabelSelector;
use crate::wire::{List, Or};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Fields {
    name: Or<Text>,
    client_config: Option<Client>,
    failure_policy: Or<String>,
    rules: List<Rule>,
    namespace_selector: Or<LabelSelector>,
    object_selector: Or<LabelSelector>,
    match_conditions: List<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Client {
    service: Option<ServiceReference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceReference {
    namespace: Or<String>,
    name: Or<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    api_groups: List<String>,
    operations: List<String>,
    resources: List<String>,
    scope: Or<String>,
}

impl Rule {
    /// `k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules`.
    fn covers(&self, operation: &str, resource: &str, subresource: &str) -> bool {
        let has = |list: &[String], wanted| list.iter().any(|item| item == wanted || item == "*");
        let is_named = |item: &String| {
            let (main, sub) = item.split_once('/').unwrap_or((item, ""));
            [resource, "*"].contains(&main) && [subresource, "*"].contains(&sub)
        };
        let other_scope = if resource == "nodes" { "Namespaced" } else { "Cluster" };
        has(&self.api_groups, "")
            && has(&self.operations, operation)
            && self.resources.iter().any(is_named)
            && *self.scope != other_scope
    }
}

impl Fields {
    /// `None` if it is whole, or sets more than its `namespaceSelector`.
    pub fn as_patch(&self, configuration: (Text, Text)) -> Option<Patch> {
        let sets_no_more =
            self.client_config.is_none() && self.rules.is_empty() && self.failure_policy.is_empty();
        let (name, namespace_selector) = (self.name.0.clone(), self.namespace_selector.to_model());
        sets_no_more.then_some(Patch::Webhook { configuration, name, namespace_selector })
    }

    pub fn to_model(&self) -> Option<Webhook> {
        let service = self.client_config.as_ref()?.service.as_ref()?;
        let any = |operation, resource, subresource| {
            self.rules.iter().any(|rule| rule.covers(operation, resource, subresource))
        };
        let covers = Calls {
            create_pod: any("CREATE", "pods", ""),
            delete_pod: any("DELETE", "pods", ""),
            update_pod_status: any("UPDATE", "pods", "status"),
            update_node: any("UPDATE", "nodes", ""),
            update_node_status: any("UPDATE", "nodes", "status"),
        };
        let can_refuse = *self.failure_policy != "Ignore" && covers != Calls::default();
        can_refuse.then(|| Webhook {
            name: self.name.0.clone(),
            service: Name::new(&service.namespace, &service.name),
            namespace_selector: self.namespace_selector.to_model(),
            object_selector: self.object_selector.to_model(),
            covers,
            is_conditional: !self.match_conditions.is_empty(),
        })
    }
}
