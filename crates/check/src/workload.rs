//! A workload as the rules see it: its template read into the model, and put through admission.

mod admitted;
mod pin;
mod policy;
mod probes;
mod reading;
mod storage;
pub(crate) mod validity;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use nodeloss_input::manifest::Field;
use nodeloss_model::{AffinityTerm, Labels, PodSpec, Replaces, Selector, Span, Spread, Text};
use serde_json::Value;

use crate::context::Context;
use crate::rules::Target;
use crate::silence;
use crate::sites::{Site, TemplateKind, sites};
pub(crate) use admitted::Tolerations;
pub(crate) use pin::{HOSTNAME, Pin, PinnedBy};
use policy::PolicyOutcome;
pub(crate) use policy::policy_notes;
pub(crate) use storage::Storage;

pub(crate) const ZONE: &str = nodeloss_model::ZONE_LABELS[1];

#[derive(Clone)]
pub(crate) struct CheckedWorkload<'a> {
    pub site: Site<'a>,
    /// The whole object, with any edits so far.
    pub json: Cow<'a, Value>,
    pub labels: Labels,
    pub spec: Arc<PodSpec>,
    /// The same, as if each preference for where it runs were a requirement.
    pub with_preferences: Arc<PodSpec>,
    pub tolerations: Tolerations,
    policy_outcome: PolicyOutcome<'a>,
    /// What the API server would refuse in them. If there is any, their times mean nothing.
    pub rejections: Vec<validity::Rejection>,
    pub storage: Storage,
    pub pin: Option<Pin>,
}

impl<'a> CheckedWorkload<'a> {
    pub fn all(context: &Context<'a>, notes: &mut Vec<String>) -> Vec<Self> {
        let read = |site: Site<'a>| {
            let (name, template) = (format!("{} {}", site.kind, site.title), site.template.clone());
            let json = Cow::Borrowed(&site.object.json);
            let unread =
                |cause| notes.push(format!("Did not check {template} of {name}: {cause}."));
            Self::new(context, site, json).map_err(unread).ok()
        };
        sites(context).into_iter().filter_map(read).collect()
    }

    pub fn new(
        context: &Context<'a>,
        mut site: Site<'a>,
        json: Cow<'a, Value>,
    ) -> Result<Self, String> {
        let list = site.tolerations.clone();
        let rejections = validity::rejections(context, &list, &json);
        let (owner, with_preferences) = reading::read(&site, &json, rejections.is_empty())?;
        if let Some(job) = owner.job.filter(|_| site.template_kind != TemplateKind::Running) {
            site.replaces = Replaces::AsJob(job);
        }
        let storage = Storage::of(context, &site, &json, &owner.template);
        let mut tolerations = Tolerations::new(context, &site, list, &owner.template);
        Ok(Self {
            policy_outcome: policy::apply(context, &site, &json, &owner, &mut tolerations),
            tolerations,
            pin: Pin::of(context, &site, &owner, &storage),
            labels: owner.labels,
            spec: owner.template,
            with_preferences,
            rejections,
            storage,
            site,
            json,
        })
    }

    pub fn target(&self) -> Target {
        let holders = [&*self.json, self.site.template.get(&self.json)];
        let ids: BTreeSet<&str> = holders.into_iter().flat_map(silence::listed).collect();
        Target {
            title: self.site.title.clone(),
            kind: self.site.kind.to_string(),
            source: Some(self.site.source),
            origin: self.site.object.origin.clone(),
            ignores: ids.into_iter().map(str::to_owned).collect(),
            ignore_reason: holders.into_iter().find_map(silence::reason),
            is_derived: self.site.is_owned,
        }
    }

    /// The kind that replaces its pods: its own, or for a pod its owner's.
    pub fn owner_kind(&self) -> String {
        let of_pod = self.site.object.json["metadata"]["ownerReferences"][0]["kind"].as_str();
        of_pod.filter(|_| self.site.object.is("Pod")).unwrap_or(&self.site.object.kind).to_owned()
    }

    pub fn replaces(&self) -> Replaces {
        self.site.replaces
    }

    pub fn namespace(&self) -> &Text {
        &self.site.name.namespace
    }

    /// Whether this is how it will be once a patch has replaced its running pods.
    pub fn is_patched(&self, context: &Context<'_>) -> bool {
        matches!(self.json, Cow::Owned(_)) && context.takes_patches(self.site.object)
    }

    /// A field of the pods' spec.
    pub fn field(&self, keys: &str) -> Field {
        self.site.template.key("spec").then(keys)
    }

    pub fn get(&self, keys: &str) -> &Value {
        self.field(keys).get(&self.json)
    }

    /// The least time that its probes let a new pod take to turn Ready.
    pub fn probe_delay(&self) -> Span {
        probes::probe_delay(self.site.template.key("spec").get(&self.json))
    }

    /// Where its number of replicas is set.
    pub fn replicas_field(&self) -> Field {
        Field::of(self.replicas_path().unwrap_or("kind"))
    }

    fn replicas_path(&self) -> Option<&'static str> {
        self.site.object.row()?.replicas.as_deref()
    }

    /// With sidecars.
    pub fn containers(&self) -> impl Iterator<Item = &Value> {
        let list = |key| self.get(key).as_array().into_iter().flatten();
        list("containers").chain(
            list("initContainers").filter(|container| container["restartPolicy"] == "Always"),
        )
    }

    /// How many pods it keeps running. `None` unless it is known to work like a Deployment or a
    /// StatefulSet.
    pub fn replicas(&self) -> Option<usize> {
        if !matches!(self.replaces(), Replaces::OnDeletion | Replaces::OnRemoval { .. }) {
            return None;
        }
        let (least, most) = self.site.autoscaled.unwrap_or((1, usize::MAX));
        if self.site.template_kind == TemplateKind::Running {
            return Some(self.site.pods.len());
        }
        let written = Field::of(self.replicas_path()?).get(&self.json).as_u64();
        Some(match written.and_then(crate::sites::replicas) {
            Some(0) => 0,
            // In mid-rollout a ReplicaSet has only some of its owner's pods.
            Some(count) if self.site.object.is("ReplicaSet") => count.max(self.site.pods.len()),
            count => count.unwrap_or(1).clamp(least, most),
        })
    }

    /// Such a pod may well belong to its node, and no template shows otherwise.
    pub fn is_operators_pod(&self) -> bool {
        matches!(self.replaces(), Replaces::Unknown) && self.site.object.is("Pod")
    }

    /// Whether two copies of a pod, or a hasty move, could harm data.
    pub fn is_stateful(&self) -> bool {
        matches!(self.replaces(), Replaces::OnRemoval { .. }) || self.storage.has_any
    }

    /// Its template's labels, and those of each running pod, which may have been given more.
    pub fn label_sets<'s>(&'s self, context: &'s Context<'_>) -> impl Iterator<Item = &'s Labels> {
        self.site.pods.iter().map(|pod| &context.index.pod(*pod).labels).chain([&self.labels])
    }

    /// The nodes that its pods are on, with a repeat for each further pod.
    pub fn hosts<'s>(&'s self, context: &'s Context<'_>) -> impl Iterator<Item = &'s Text> {
        self.site.pods.iter().filter_map(|pod| context.index.pod(*pod).node.as_ref())
    }

    /// The anti-affinity terms of `spec` that keep its own pods apart, with their positions.
    pub fn anti_affinity_terms<'s>(&self, spec: &'s PodSpec) -> Vec<(usize, &'s AffinityTerm)> {
        let is_at_home = |term: &AffinityTerm| {
            term.namespaces.is_empty()
                || term.namespace_selector.is_some()
                || term.namespaces.contains(self.namespace())
        };
        let terms = spec.anti_affinity.iter().enumerate();
        terms.filter(|(_, term)| self.is_selected_by(&term.selector) && is_at_home(term)).collect()
    }

    /// The spread constraints of `spec` that count its own pods, with their positions.
    pub fn spreads<'s>(&self, spec: &'s PodSpec) -> Vec<(usize, &'s Spread)> {
        // The scheduler counts no pod for an empty selector.
        let counts = |rule: &Spread| {
            rule.selector
                .as_ref()
                .is_some_and(|selector| selector.0.len() + rule.match_label_keys.len() > 0)
        };
        let rules = spec.spread.iter().enumerate();
        rules.filter(|(_, rule)| self.is_selected_by(&rule.selector) && counts(rule)).collect()
    }

    pub fn is_selected_by(&self, selector: &Option<Selector>) -> bool {
        selector.as_ref().is_some_and(|selector| selector.matches(&self.labels))
    }
}
