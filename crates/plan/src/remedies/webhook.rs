//! Takes a webhook's own namespace out of its reach, so that its pods can be replaced without it.

use std::collections::{BTreeMap, BTreeSet};

use nodeloss_forecast::Hindrance;
use nodeloss_model::Text;
use serde_json::{Value, json};

use super::Situation;
use crate::Kind;
use crate::draft::{Draft, Part, Patch};

const SUMMARY: &str =
    "Exempt its own namespace from webhook {}, which now refuses its own replacements.";
const RISK: &str = "The webhook no longer checks or changes any pod in its own namespace, so limit \
    who may create pods there.";

pub(super) fn draft(Situation { misses, objects, .. }: &Situation<'_>) -> Option<Draft> {
    let mut looping: BTreeMap<&Text, BTreeSet<Text>> = BTreeMap::new();
    for miss in &misses.all {
        for (_, it) in miss.hindrances() {
            if let Hindrance::Webhook(name) = &it.by {
                looping.entry(name).or_default().insert(miss.exposure.name.clone());
            }
        }
    }
    let (cluster, mut parts) = (misses.index.cluster, Vec::new());
    let all = || cluster.webhooks.iter().flat_map(|(key, all)| all.iter().map(move |it| (key, it)));
    for (name, helps) in looping {
        let Some((_, found)) = all().find(|(_, it)| it.name == *name) else { continue };
        // Any other webhook behind the same Service would refuse the pods next.
        let (namespace, mut items) = (&found.service.namespace, BTreeMap::<_, Vec<Value>>::new());
        let labels = cluster.namespace_labels(namespace);
        for (key, it) in all()
            .filter(|(_, it)| it.service == found.service && it.namespace_selector.matches(&labels))
        {
            let written =
                objects.webhooks(key).and_then(|object| object.json["webhooks"].as_array());
            let Some(written) = written.into_iter().flatten().find(|item| item["name"] == *it.name)
            else {
                continue;
            };
            let mut selector =
                written["namespaceSelector"].as_object().cloned().unwrap_or_default();
            let mut terms = selector
                .get("matchExpressions")
                .and_then(Value::as_array)
                .cloned()
                .unwrap_or_default();
            terms.push(json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [namespace]}));
            selector.insert("matchExpressions".to_owned(), terms.into());
            items
                .entry(key)
                .or_default()
                .push(json!({"name": it.name, "namespaceSelector": selector}));
        }
        let patch = |(key, items)| {
            Some(Patch::strategic(objects.webhooks(key)?, json!({"webhooks": items})))
        };
        let patches: Vec<_> = items.into_iter().filter_map(patch).collect();
        if !patches.is_empty() {
            parts.push(Part { name: name.to_string(), helps, patches, ..Part::default() });
        }
    }
    let mends = parts.iter().map(|part| part.helps.len()).sum();
    Draft::new(Kind::Webhook, SUMMARY, RISK).of_parts(parts, mends)
}
