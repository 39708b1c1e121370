//! Admission webhooks. Only those that can stop a new pod are kept.

use nodeloss_model::{Name, Text, Webhook};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Or;
use super::fields::List;
use super::selectors::LabelSelector;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Fields {
    name: Or<Text>,
    client_config: Or<Client>,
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
    fn covers_new_pods(&self) -> bool {
        let has = |list: &[String], any: &[&str]| list.iter().any(|item| any.contains(&&**item));
        has(&self.api_groups, &["", "*"])
            && has(&self.operations, &["CREATE", "*"])
            && has(&self.resources, &["pods", "pods/*", "*", "*/*"])
            && *self.scope != "Cluster"
    }
}

impl Fields {
    pub fn to_model(&self) -> Option<Webhook> {
        let service = self.client_config.service.as_ref()?;
        let can_refuse =
            *self.failure_policy != "Ignore" && self.rules.iter().any(Rule::covers_new_pods);
        can_refuse.then(|| Webhook {
            name: self.name.0.clone(),
            service: Name::new(&service.namespace, &service.name),
            namespace_selector: self.namespace_selector.to_model(),
            object_selector: self.object_selector.to_model(),
            is_conditional: !self.match_conditions.is_empty(),
        })
    }
}
