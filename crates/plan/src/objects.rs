//! The objects that a plan may patch, as they are written. Their containers, and so their
//! environment values, are dropped as they are read.

use std::collections::HashMap;

use nodeloss_check::fixes::{autoscaler, key_of, owner_of};
use nodeloss_index::Workload;
use nodeloss_input::Tapped;
use nodeloss_input::manifest::{KustomizeRole, Object};
use nodeloss_model::{Name, OwnerKind, Text, group_of, is_built_in};
use serde_json::Value;

const AUTOSCALERS: [&str; 2] = ["HorizontalPodAutoscaler", "ScaledObject"];
const WEBHOOKS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
/// A plan never patches these, and a large cluster has many.
const UNPATCHED: [&str; 4] = ["Pod", "ReplicaSet", "DaemonSet", "Job"];
const BULK: [&str; 6] =
    ["status", "managedFields", "containers", "initContainers", "volumes", "clientConfig"];

/// A label or an annotation, the value that it must have if any, and who then owns the object.
const MANAGERS: [(&str, Option<&str>, &str); 8] = [
    ("argocd.argoproj.io/tracking-id", None, "Argo CD"),
    ("argocd.argoproj.io/instance", None, "Argo CD"),
    ("helm.toolkit.fluxcd.io/name", None, "Flux"),
    ("kustomize.toolkit.fluxcd.io/name", None, "Flux"),
    ("meta.helm.sh/release-name", None, "Helm"),
    ("app.kubernetes.io/managed-by", Some("Helm"), "Helm"),
    ("addonmanager.kubernetes.io/mode", Some("Reconcile"), "the add-on manager"),
    ("eks.amazonaws.com/component", None, "EKS"),
];

type Key = (Text, Name);

#[derive(Default)]
pub struct Objects {
    all: HashMap<Key, Object>,
    /// By what each scales.
    autoscalers: HashMap<Key, Key>,
}

impl Objects {
    pub fn see(&mut self, Tapped { api_version, kind, json, .. }: Tapped<'_>) {
        let group = group_of(api_version);
        let is_owner = !UNPATCHED.contains(&kind) && OwnerKind::find(group, kind).is_some();
        if !is_owner && !AUTOSCALERS.contains(&kind) && !WEBHOOKS.contains(&kind) {
            return;
        }
        let Ok(mut json @ Value::Object(_)) = serde_json::from_slice(json) else { return };
        drop_bulk(&mut json);
        // The items of a live list have neither.
        (json["apiVersion"], json["kind"]) = (api_version.into(), kind.into());
        let field = |key| json["metadata"][key].as_str().filter(|it: &&str| !it.is_empty());
        let namespace =
            if WEBHOOKS.contains(&kind) { "" } else { field("namespace").unwrap_or("default") };
        let Some(name) = field("name").map(|name| Name::new(namespace, name)) else { return };
        let object = Object {
            group: group.to_owned(),
            kind: kind.to_owned(),
            is_custom: !is_built_in(group),
            name,
            json,
            origin: String::new(),
            line: 0,
            has_status: false,
            kustomize: KustomizeRole::Unused,
        };
        self.autoscalers.extend(autoscaler(&object).map(|(target, _)| (target, key_of(&object))));
        self.update([object]);
    }

    pub(crate) fn update(&mut self, objects: impl IntoIterator<Item = Object>) {
        self.all.extend(objects.into_iter().map(|object| (key_of(&object), object)));
    }

    /// The object to edit: the workload's own, or the custom resource that it is made from.
    pub(crate) fn source_of(&self, workload: &Workload) -> Option<&Object> {
        let own = self.all.get(&(workload.kind.clone(), workload.name.clone()))?;
        let top = match owner_of(own) {
            Some(owner) => self.all.get(&owner)?,
            None => own,
        };
        owner_of(top).is_none().then_some(top)
    }

    /// With its least and most replicas.
    pub(crate) fn autoscaler_of(&self, object: &Object) -> Option<(&Object, (usize, usize))> {
        let found = self.all.get(self.autoscalers.get(&key_of(object))?)?;
        Some((found, autoscaler(found)?.1))
    }

    pub(crate) fn has_autoscalers(&self) -> bool {
        !self.autoscalers.is_empty()
    }

    pub(crate) fn webhooks(&self, (kind, name): &(Text, Text)) -> Option<&Object> {
        self.all.get(&(kind.clone(), Name::new("", name)))
    }
}

/// A selector's labels may have any name, so the search stops at labels.
fn drop_bulk(json: &mut Value) {
    match json {
        Value::Object(fields) => {
            fields.retain(|key, _| {
                !BULK.contains(&key.as_str()) && !key.ends_with("/last-applied-configuration")
            });
            let is_labels = |key: &str| key.to_lowercase().ends_with("labels") || key == "selector";
            fields.iter_mut().filter(|(key, _)| !is_labels(key)).for_each(|(_, it)| drop_bulk(it));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_bulk),
        _ => {}
    }
}

/// The tool that would undo an edit in the cluster.
pub(crate) fn manager(object: &Object) -> Option<&'static str> {
    let metadata = &object.json["metadata"];
    let found = MANAGERS.iter().find(|(key, wanted, _)| {
        let value = metadata["labels"][key].as_str().or(metadata["annotations"][key].as_str());
        value.is_some() && (wanted.is_none() || value == *wanted)
    });
    found.map(|(.., manager)| *manager)
}
