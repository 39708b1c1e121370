//! Finds the pod templates to check: each workload's own, or failing that one of its pods.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nodeloss_input::manifest::{Field, KustomizeRole, Object};
use nodeloss_model::{Job, Name, Pod, PodId, Replaces, Text};
use serde_json::Value;

use crate::context::Context;

mod templates;

use templates::Template;
pub(crate) use templates::has_tolerations;

/// Owner references can form a loop.
const LONGEST_CHAIN: usize = 8;

/// Where a workload's pods are described, and what does not change when that is edited.
#[derive(Debug, Clone)]
pub(crate) struct Site<'a> {
    pub object: &'a Object,
    pub source: usize,
    /// It has the pods' `metadata` and `spec`. Where there is no such field, it is `tolerations`.
    pub template: Field,
    /// Where its pods' tolerations are written, or would be.
    pub tolerations: Field,
    pub template_kind: TemplateKind,
    pub replaces: Replaces,
    /// Of the top owner.
    pub name: Name,
    pub kind: Text,
    pub title: String,
    /// Neither finished nor being deleted.
    pub pods: Vec<PodId>,
    /// A controller made it, and would undo an edit.
    pub is_owned: bool,
    /// The least and the most replicas that an autoscaler allows.
    pub autoscaled: Option<(usize, usize)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TemplateKind {
    /// A template, or the manifest of a pod.
    Written,
    /// A patch for a manifest elsewhere, so what it lacks means nothing.
    Fragment,
    /// A pod that runs, with what admission and the scheduler gave it.
    Running,
    /// An operator's resource, which shows only its pods' tolerations and their number.
    Resource,
    /// Tolerations that an operator copies into pods whose recovery is judged elsewhere, or not
    /// at all.
    Copied,
}

impl TemplateKind {
    /// Whether it shows all of its pods' spec.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Written | Self::Running)
    }
}

type Key = (Text, Name);

pub(crate) fn sites<'a>(context: &Context<'a>) -> Vec<Site<'a>> {
    let finder = Finder::new(context);
    let mut sites: Vec<Site<'a>> =
        (0..context.objects.len()).flat_map(|source| finder.sites_in(source)).collect();
    let mut kinds: BTreeMap<Name, BTreeSet<Text>> = BTreeMap::new();
    for site in &sites {
        kinds.entry(site.name.clone()).or_default().insert(site.kind.clone());
    }
    for site in sites.iter_mut().filter(|site| kinds[&site.name].len() > 1) {
        site.title = format!("{}#{}", site.name, site.kind);
    }
    sites
}

struct Finder<'a, 's> {
    context: &'s Context<'a>,
    /// Under each of their owners, and under their own name.
    pods: HashMap<Key, Vec<PodId>>,
    autoscalers: HashMap<Key, (usize, usize)>,
    /// The objects of which some manifest has a selector.
    whole: BTreeSet<Key>,
}

impl<'a, 's> Finder<'a, 's> {
    fn new(context: &'s Context<'a>) -> Self {
        let has_selector = |object: &&Object| {
            !object.json["spec"]["selector"].is_null()
                && !matches!(object.kustomize, KustomizeRole::Patch(_))
        };
        let mut finder = Self {
            context,
            pods: HashMap::new(),
            autoscalers: context.objects.iter().filter_map(autoscaler).collect(),
            whole: context.objects.iter().filter(has_selector).map(key_of).collect(),
        };
        let pods = context.index.pod_ids().zip(&context.cluster.pods);
        for (id, pod) in pods.filter(|(_, pod)| !pod.finished && !pod.terminating) {
            let top = context.index.workload(id);
            let direct =
                pod.owner.as_ref().map(|owner| (owner.kind.clone(), pod.name.sibling(&owner.name)));
            let direct = direct.filter(|_| !is_apart(pod));
            let mut keys = direct.map(|direct| finder.chain(direct)).unwrap_or_default();
            keys.push((top.kind.clone(), top.name.clone()));
            for key in keys.into_iter().collect::<BTreeSet<_>>() {
                finder.pods.entry(key).or_default().push(id);
            }
        }
        finder
    }

    /// An object and its owners, as far as the input shows them.
    fn chain(&self, first: Key) -> Vec<Key> {
        let above = |(kind, name): &Key| owner_of(self.context.object(kind, name)?);
        std::iter::successors(Some(first), above).take(LONGEST_CHAIN).collect()
    }

    fn sites_in(&self, source: usize) -> Vec<Site<'a>> {
        let (context, object) = (self.context, &self.context.objects[source]);
        let is_superseded =
            object.is_stored() && context.find(&object.kind, &object.name) != Some(source);
        if is_superseded || has_ended(object) {
            return Vec::new();
        }
        let mut templates = templates::in_object(context, source);
        let mut chain = vec![key_of(object)];
        chain.extend(owner_of(object).map(|owner| self.chain(owner)).unwrap_or_default());
        let mut template_kind = TemplateKind::Written;
        if object.is("Pod") {
            let found = context.cluster.pods.binary_search_by(|pod| pod.name.cmp(&object.name));
            let Ok(id) = found.map(PodId::new) else {
                return Vec::new();
            };
            let top = context.index.workload(id);
            let is_static = context.cluster.control_plane.contains_key(&object.name)
                && context.cluster.pods[id].owner.is_none();
            let replaces = if is_static { Replaces::FromFile } else { context.index.replaces(id) };
            // Only the names show which Deployment a pod is from, if its ReplicaSet is missing.
            let top = (top.kind.clone(), top.name.clone());
            let stands_alone = replaces == Replaces::FromFile || is_apart(context.index.pod(id));
            chain.truncate(if stands_alone { 1 } else { LONGEST_CHAIN });
            chain.extend(Some(top).filter(|top| !chain.contains(top)));
            if object.is_stored() || object.has_status || chain.len() > 1 {
                template_kind = TemplateKind::Running;
            }
            templates = vec![Template::whole(Field::default(), replaces)];
        } else if object.json["spec"]["selector"].is_null() && self.whole.contains(&chain[0]) {
            template_kind = TemplateKind::Fragment;
        }
        template_kind = match object.kustomize {
            KustomizeRole::Patch(_) => TemplateKind::Fragment,
            // A kustomization's labels can supply the selector.
            KustomizeRole::Resource(_) if template_kind == TemplateKind::Fragment => {
                TemplateKind::Written
            }
            _ => template_kind,
        };
        if chain[1..].iter().any(|owner| self.has_known_template(owner)) {
            return Vec::new();
        }
        // A pod or a ReplicaSet is only a part of what its owner runs.
        let is_part = |(kind, _): &&Key| ["Pod", "ReplicaSet"].contains(&&**kind);
        let top = &chain[chain.len() - 1];
        let unit = chain.iter().find(|key| !is_part(key)).unwrap_or(top);
        let pods = self.pods.get(unit).cloned().unwrap_or_default();
        // It has the name that a forecast gives it.
        let running =
            pods.first().filter(|_| chain.len() > 1).map(|pod| context.index.workload(*pod));
        let (kind, name) = running.map_or((&top.0, &top.1), |it| (&it.kind, &it.name));
        let site = |Template { field, tolerations, kind: written_as, replaces }| Site {
            object,
            source,
            template: field,
            tolerations,
            template_kind: if template_kind == TemplateKind::Written {
                written_as
            } else {
                template_kind
            },
            replaces,
            title: name.to_string(),
            name: name.clone(),
            kind: kind.clone(),
            pods: pods.clone(),
            is_owned: chain.len() > 1,
            autoscaled: self.autoscalers.get(unit).copied(),
        };
        templates.into_iter().map(site).collect()
    }

    fn has_known_template(&self, (kind, name): &Key) -> bool {
        self.context.object(kind, name).and_then(templates::own_template).is_some()
    }
}

/// Its owner makes it beside its usual pods, and not from its template.
fn is_apart(pod: &Pod) -> bool {
    let row = pod.owner.as_ref().and_then(|owner| owner.row_for(&pod.labels));
    row.is_some_and(|row| row.part.is_some())
}

/// Its kind and name.
pub fn key_of(object: &Object) -> (Text, Name) {
    (object.kind.as_str().into(), object.name.clone())
}

/// The kind and name of its controlling owner, or else of its first.
pub fn owner_of(object: &Object) -> Option<(Text, Name)> {
    let owners = object.json["metadata"]["ownerReferences"].as_array()?;
    let owner = owners.iter().find(|owner| owner["controller"] == true).or(owners.first())?;
    Some((owner["kind"].as_str()?.into(), object.name.sibling(&owner["name"].as_str()?.into())))
}

/// A finished Job, or a ReplicaSet that a rollout has emptied.
fn has_ended(object: &Object) -> bool {
    let conditions = object.json["status"]["conditions"].as_array().into_iter().flatten();
    let is_final = |condition: &Value| {
        condition["status"] == "True"
            && (condition["type"] == "Complete" || condition["type"] == "Failed")
    };
    conditions.into_iter().any(is_final)
        || object.json["spec"]["replicas"] == 0 && object.is("ReplicaSet")
}

/// The API's counts have 32 bits.
pub(crate) fn replicas(written: u64) -> Option<usize> {
    u32::try_from(written).ok().map(|count| count as usize)
}

/// What a HorizontalPodAutoscaler or KEDA's ScaledObject scales, and its least and most replicas.
pub fn autoscaler(object: &Object) -> Option<((Text, Name), (usize, usize))> {
    let (spec, target) = (&object.json["spec"], &object.json["spec"]["scaleTargetRef"]);
    let number =
        |keys: [&str; 2]| keys.iter().find_map(|key| spec[key].as_u64()).and_then(replicas);
    let least = number(["minReplicas", "minReplicaCount"]).unwrap_or(1).max(1);
    let most = number(["maxReplicas", "maxReplicaCount"]).unwrap_or(100).max(least);
    let name = object.name.sibling(&target["name"].as_str()?.into());
    Some(((target["kind"].as_str().unwrap_or("Deployment").into(), name), (least, most)))
}

impl Site<'_> {
    pub fn job(&self) -> Option<Job> {
        if let Replaces::AsJob(job) = self.replaces { Some(job) } else { None }
    }
}
