//! All that a rule may look at beside its workload, with the look-ups that many repeat.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use nodeloss_index::{Configuration, Dependencies, Index};
use nodeloss_input::manifest::{KustomizeRole, Manifests, Object};
use nodeloss_model::{Cluster, Name, NodeId, NodeSelector, Selector, Settings, Text};

use crate::Options;
use crate::rules::Target;
use crate::selectors::SelectorIndex;
use crate::sites::owner_of;
use crate::trial::Trials;

type Selection = (Selector, Option<NodeSelector>);

pub(crate) struct Context<'a> {
    pub cluster: &'a Cluster,
    pub objects: &'a [Object],
    pub configuration: &'a Configuration,
    pub settings: &'a Settings,
    pub options: &'a Options,
    pub index: Index<'a>,
    pub trials: Trials,
    pub has_autoscaler: bool,
    pub budgets: SelectorIndex<'a>,
    /// The Services that send traffic only to Ready pods.
    pub services: SelectorIndex<'a>,
    /// Of the taints that any node has.
    pub taint_keys: HashSet<&'a str>,
    dependencies: OnceCell<Dependencies<'a>>,
    is_dump: bool,
    by_name: HashMap<(&'a str, Name), usize>,
    /// The kind and name of each object's owner.
    owners: HashSet<(Text, Name)>,
    selected: RefCell<HashMap<Selection, Rc<[NodeId]>>>,
}

impl<'a> Context<'a> {
    pub fn new(
        manifests: &'a Manifests,
        cluster: &'a Cluster,
        configuration: &'a Configuration,
        options: &'a Options,
    ) -> Self {
        let (objects, mut by_name) = (&manifests.objects, HashMap::new());
        // A manifest says what an object is about to be, so it wins over a stored copy.
        let mut ranked: Vec<_> = objects.iter().enumerate().collect();
        ranked.sort_by_key(|(_, object)| {
            (matches!(object.kustomize, KustomizeRole::Patch(_)), object.is_stored())
        });
        for (position, object) in ranked {
            let name =
                if object.is("Node") { node_key(&object.name.name) } else { object.name.clone() };
            by_name.entry((&*object.kind, name)).or_insert(position);
        }
        let services = cluster.services.iter().filter(|(_, service)| !service.publishes_not_ready);
        let taints = cluster.nodes.iter().flat_map(|node| &node.taints);
        Self {
            budgets: SelectorIndex::new(
                cluster.budgets.iter().map(|(name, budget)| (name, &budget.selector)),
            ),
            services: SelectorIndex::new(services.map(|(name, service)| (name, &service.selector))),
            taint_keys: taints.map(|(taint, _)| &*taint.key).collect(),
            cluster,
            objects,
            configuration,
            settings: &configuration.settings,
            options,
            index: Index::new(cluster, configuration),
            trials: Trials::new(cluster, configuration),
            has_autoscaler: cluster.has_autoscaler(),
            dependencies: OnceCell::new(),
            is_dump: manifests.is_dump(),
            by_name,
            owners: objects.iter().filter_map(owner_of).collect(),
            selected: RefCell::default(),
        }
    }

    pub fn dependencies(&self) -> &Dependencies<'a> {
        self.dependencies.get_or_init(|| Dependencies::new(&self.index))
    }

    /// Its position among the objects.
    pub fn find(&self, kind: &str, name: &Name) -> Option<usize> {
        self.by_name.get(&(kind, name.clone())).copied()
    }

    pub fn object(&self, kind: &str, name: &Name) -> Option<&'a Object> {
        self.find(kind, name).map(|position| &self.objects[position])
    }

    /// Whether the input shows what an operator made of it, as it is now.
    pub fn has_made_something(&self, source: usize) -> bool {
        let object = &self.objects[source];
        source >= self.options.first_objects.unwrap_or(0)
            && self.owners.contains(&(object.kind.as_str().into(), object.name.clone()))
    }

    pub fn target(&self, kind: &str, name: &Name) -> Target {
        let source = self.find(kind, name);
        Target {
            title: name.to_string(),
            kind: kind.to_owned(),
            source,
            origin: source.map(|at| self.objects[at].origin.clone()).unwrap_or_default(),
            ..Target::default()
        }
    }

    pub fn node_target(&self, node: &str) -> Target {
        Target { title: node.to_owned(), ..self.target("Node", &node_key(node)) }
    }

    /// The nodes that a selector and an affinity allow, whatever their taints.
    pub fn selected(&self, selector: &Selector, affinity: &Option<NodeSelector>) -> Rc<[NodeId]> {
        let allows = |id: &NodeId| {
            let node = &self.cluster.nodes[*id];
            selector.matches(&node.labels)
                && affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
        };
        let mut known = self.selected.borrow_mut();
        let nodes = || self.index.node_ids().filter(allows).collect();
        known.entry((selector.clone(), affinity.clone())).or_insert_with(nodes).clone()
    }

    /// Whether a fix for it is a command. Editing a dump would change nothing that runs.
    pub fn takes_patches(&self, object: &Object) -> bool {
        self.options.is_fileless || self.is_dump && object.is_stored()
    }

    /// Whether the report is to speak of it.
    pub fn covers(&self, target: &Target) -> bool {
        let is_inside = |namespace: &String| {
            target.title.split_once('/').is_some_and(|(prefix, _)| prefix == namespace)
        };
        let is_among = |first: usize| target.source.is_some_and(|source| source < first);
        self.options.namespace.as_ref().is_none_or(is_inside)
            && self.options.first_objects.is_none_or(is_among)
    }
}

fn node_key(node: &str) -> Name {
    Name::new("", node)
}
