//! The nodes, Leases and pods that the duties share. It gives each the engine's key, and keeps the
//! identity that a write needs.

use std::collections::{BTreeMap, HashMap};

use nodeloss_client::watch::Change;
use nodeloss_engine::{NodeKey, PodKey};
use nodeloss_input::stored::{Identity, StoredLease, StoredNode, StoredPod};
use nodeloss_model::{Node, Text, Time};

use crate::Options;

/// What a watch delivers.
pub enum Update {
    Node(Change<Box<StoredNode>>),
    Lease(Change<StoredLease>),
    Pod(Change<StoredPod>),
}

/// What an update or an answer has changed in the cache.
pub enum Fact {
    Node {
        key: NodeKey,
        stored: Box<StoredNode>,
        is_new: bool,
    },
    NodeGone(NodeKey, Identity),
    /// With its last renewal, if there is a Lease.
    Lease(NodeKey, Option<Time>),
    /// `witnessed` if a watch showed the change as it happened.
    Pod {
        key: PodKey,
        node: NodeKey,
        stored: StoredPod,
        witnessed: bool,
    },
    PodGone(PodKey, Identity),
}

#[derive(Default)]
pub struct Cache {
    /// By name, since pods and Leases refer to a node by name, even one that does not exist.
    node_keys: BTreeMap<Text, NodeKey>,
    nodes: Vec<NodeSlot>,
    free_nodes: Vec<NodeKey>,
    pod_keys: HashMap<Text, PodKey>,
    /// Boxed, since up to half of a map is empty.
    pods: HashMap<PodKey, Box<PodSlot>>,
    pods_made: usize,
    /// Whether each has been listed once.
    has_nodes: bool,
    has_leases: bool,
    has_pods: bool,
    /// The lifecycle duty needs pods. It also adds the answers to its requests, which a watch may
    /// lag behind, so an older version is then ignored.
    is_for_lifecycle: bool,
    is_for_fencing: bool,
}

#[derive(Default)]
pub struct NodeSlot {
    pub name: Text,
    pub identity: Option<Identity>,
    /// By type. `None` is Unknown.
    pub conditions: Vec<(String, Option<bool>)>,
    /// Only fencing needs the whole of it.
    node: Option<Box<Node>>,
    lease: Option<Identity>,
    /// Whether the lists under way have shown its Node and its Lease.
    listed: bool,
    lease_listed: bool,
}

struct PodSlot {
    identity: Identity,
    listed: bool,
}

impl Cache {
    pub fn new(options: &Options) -> Self {
        let is_for_fencing = options.fencing.is_some();
        Self { is_for_lifecycle: !options.mode.is_alongside(), is_for_fencing, ..Self::default() }
    }

    pub fn has_nodes_and_leases(&self) -> bool {
        self.has_nodes && self.has_leases
    }

    /// Whether all that is watched has been listed once.
    pub fn is_listed(&self) -> bool {
        self.has_nodes_and_leases() && (self.has_pods || !self.is_for_lifecycle)
    }

    pub fn node(&self, key: NodeKey) -> &NodeSlot {
        &self.nodes[key.0]
    }

    pub fn node_keys(&self) -> impl Iterator<Item = NodeKey> {
        self.node_keys.values().copied()
    }

    pub fn identity_of(&self, node: &str) -> Option<&Identity> {
        self.node(*self.node_keys.get(node)?).identity.as_ref()
    }

    /// Only for fencing.
    pub fn whole_node(&self, name: &str) -> Option<(&Identity, &Node)> {
        self.node(*self.node_keys.get(name)?).whole()
    }

    /// Only for fencing. They are in the order of their names.
    pub fn whole_nodes(&self) -> impl Iterator<Item = (&Identity, &Node)> {
        self.node_keys().filter_map(|key| self.node(key).whole())
    }

    pub fn pod(&self, key: PodKey) -> Option<&Identity> {
        self.pods.get(&key).map(|slot| &slot.identity)
    }

    pub fn has_pod(&self, uid: &str) -> bool {
        self.pod_keys.contains_key(uid)
    }

    /// Frees the keys of nodes that do not exist, unless they are in use.
    pub fn tidy(&mut self, is_used: impl Fn(NodeKey) -> bool) {
        let is_free =
            |_: &Text, key: &mut NodeKey| self.nodes[key.0].identity.is_none() && !is_used(*key);
        self.free_nodes.extend(self.node_keys.extract_if(.., is_free).map(|(_, key)| key));
    }

    pub fn update(&mut self, update: Update) -> Vec<Fact> {
        match update {
            Update::Node(change) => self.node_changed(change),
            Update::Lease(change) => self.lease_changed(change),
            Update::Pod(change) => self.pod_changed(change),
        }
    }

    fn node_changed(&mut self, change: Change<Box<StoredNode>>) -> Vec<Fact> {
        match change {
            Change::ListBegins => {
                self.nodes.iter_mut().for_each(|slot| slot.listed = false);
                Vec::new()
            }
            Change::Listed(node) | Change::Applied(node) => self.see_node(node),
            Change::Deleted(node) => self.node_gone(&node),
            Change::ListEnds => {
                self.has_nodes = true;
                let unlisted = self.nodes.iter().filter(|slot| !slot.listed);
                let missing: Vec<_> = unlisted.filter_map(|slot| slot.identity.clone()).collect();
                missing.iter().flat_map(|node| self.node_gone(node)).collect()
            }
        }
    }

    pub fn see_node(&mut self, stored: Box<StoredNode>) -> Vec<Fact> {
        let key = self.node_key(&stored.node.name);
        self.nodes[key.0].listed = true;
        let mut facts = match self.node(key).identity.clone() {
            Some(known) if self.is_outdated(&stored.identity, &known) => return Vec::new(),
            Some(known) if known.uid != stored.identity.uid => self.node_gone(&known),
            _ => Vec::new(),
        };
        let slot = &mut self.nodes[key.0];
        slot.conditions.clone_from(&stored.conditions);
        slot.node = self.is_for_fencing.then(|| Box::new(stored.node.clone()));
        let is_new = slot.identity.replace(stored.identity.clone()).is_none();
        facts.push(Fact::Node { key, stored, is_new });
        facts
    }

    pub fn node_gone(&mut self, node: &Identity) -> Vec<Fact> {
        let Some(&key) = self.node_keys.get(&node.name.name) else { return Vec::new() };
        let known = self.nodes[key.0].identity.take_if(|known| known.uid == node.uid);
        Vec::from_iter(known.map(|known| Fact::NodeGone(key, known)))
    }

    fn lease_changed(&mut self, change: Change<StoredLease>) -> Vec<Fact> {
        let missing: Vec<NodeKey> = match change {
            Change::ListBegins => {
                self.nodes.iter_mut().for_each(|slot| slot.lease_listed = false);
                Vec::new()
            }
            Change::Listed(lease) | Change::Applied(lease) => return self.see_lease(lease),
            Change::Deleted(lease) => {
                let is_current = |key: &NodeKey| {
                    self.node(*key).lease.as_ref().is_some_and(|known| known.uid == lease.uid)
                };
                Vec::from_iter(self.node_keys.get(&lease.name.name).copied().filter(is_current))
            }
            Change::ListEnds => {
                self.has_leases = true;
                self.node_keys().filter(|key| !self.node(*key).lease_listed).collect()
            }
        };
        missing.iter().for_each(|key| self.nodes[key.0].lease = None);
        missing.into_iter().map(|key| Fact::Lease(key, None)).collect()
    }

    pub fn see_lease(&mut self, StoredLease { identity, renewed, .. }: StoredLease) -> Vec<Fact> {
        let key = self.node_key(&identity.name.name);
        self.nodes[key.0].lease_listed = true;
        if self.node(key).lease.as_ref().is_some_and(|known| self.is_outdated(&identity, known)) {
            return Vec::new();
        }
        self.nodes[key.0].lease = Some(identity);
        vec![Fact::Lease(key, renewed)]
    }

    fn pod_changed(&mut self, change: Change<StoredPod>) -> Vec<Fact> {
        match change {
            Change::ListBegins => {
                self.pods.values_mut().for_each(|slot| slot.listed = false);
                Vec::new()
            }
            Change::Listed(pod) => self.see_pod(pod, false),
            Change::Applied(pod) => self.see_pod(pod, true),
            Change::Deleted(pod) => self.pod_gone(&pod.uid),
            Change::ListEnds => {
                self.has_pods = true;
                let unlisted = self.pods.values().filter(|slot| !slot.listed);
                let missing: Vec<_> = unlisted.map(|slot| slot.identity.uid.clone()).collect();
                missing.iter().flat_map(|uid| self.pod_gone(uid)).collect()
            }
        }
    }

    pub fn see_pod(&mut self, stored: StoredPod, witnessed: bool) -> Vec<Fact> {
        let identity = &stored.identity;
        let key = *self.pod_keys.entry(identity.uid.clone()).or_insert_with(|| {
            self.pods_made += 1;
            PodKey(self.pods_made)
        });
        let new = || Box::new(PodSlot { identity: identity.clone(), listed: true });
        let slot = self.pods.entry(key).or_insert_with(new);
        slot.listed = true;
        if identity.is_older_than(&slot.identity) {
            return Vec::new();
        }
        slot.identity.version.clone_from(&identity.version);
        vec![Fact::Pod { key, node: self.node_key(&stored.node), stored, witnessed }]
    }

    pub fn pod_gone(&mut self, uid: &str) -> Vec<Fact> {
        let known = self.pod_keys.remove(uid).and_then(|key| self.pods.remove_entry(&key));
        Vec::from_iter(known.map(|(key, slot)| Fact::PodGone(key, slot.identity)))
    }

    fn is_outdated(&self, seen: &Identity, known: &Identity) -> bool {
        self.is_for_lifecycle && seen.is_older_than(known)
    }

    fn node_key(&mut self, name: &Text) -> NodeKey {
        *self.node_keys.entry(name.clone()).or_insert_with(|| {
            let key = self.free_nodes.pop().unwrap_or(NodeKey(self.nodes.len()));
            self.nodes.resize_with(self.nodes.len().max(key.0 + 1), NodeSlot::default);
            self.nodes[key.0] = NodeSlot { name: name.clone(), ..NodeSlot::default() };
            key
        })
    }
}

impl NodeSlot {
    fn whole(&self) -> Option<(&Identity, &Node)> {
        self.identity.as_ref().zip(self.node.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use nodeloss_input::stored::Stored;
    use serde_json::json;

    use super::*;

    fn node(name: &str, uid: &str, version: u32) -> Box<StoredNode> {
        let metadata = json!({"name": name, "uid": uid, "resourceVersion": version.to_string()});
        Box::new(StoredNode::parse(json!({"metadata": metadata}).to_string().as_bytes()).unwrap())
    }

    /// The UID of each node that is new, changed or gone.
    fn play(cache: &mut Cache, changes: Vec<Change<Box<StoredNode>>>) -> String {
        let show = |fact| match fact {
            Fact::Node { stored, is_new: true, .. } => format!("+{}", stored.identity.uid),
            Fact::Node { stored, .. } => format!("~{}", stored.identity.uid),
            Fact::NodeGone(_, node) => format!("-{}", node.uid),
            _ => unreachable!(),
        };
        changes.into_iter().flat_map(|change| cache.node_changed(change)).map(show).collect()
    }

    #[test]
    fn a_node_is_gone_once_a_list_lacks_it_or_its_name_has_another_uid() {
        use Change::{Applied, Deleted, ListBegins, ListEnds, Listed};
        let mut cache = Cache { is_for_fencing: true, ..Cache::default() };
        let first =
            vec![ListBegins, Listed(node("b", "b1", 1)), Listed(node("a", "a1", 2)), ListEnds];
        assert_eq!(play(&mut cache, first), "+b1+a1");
        assert!(cache.whole_nodes().map(|(_, node)| &*node.name).eq(["a", "b"]));
        let again = vec![Applied(node("a", "a2", 4)), Deleted(node("a", "a1", 3).identity)];
        assert_eq!(play(&mut cache, again), "-a1+a2");
        let second = vec![ListBegins, Listed(node("a", "a2", 4)), ListEnds];
        assert_eq!(play(&mut cache, second), "~a2-b1");
        cache.tidy(|_| false);
        assert_eq!(cache.node_keys().count(), 1);
        assert!(cache.whole_node("a").is_some() && cache.whole_node("b").is_none());
    }

    #[test]
    fn an_older_version_is_ignored_only_where_an_answer_can_overtake_the_watch() {
        for (is_for_lifecycle, expected) in [(true, "+a1"), (false, "+a1~a1")] {
            let mut cache = Cache { is_for_lifecycle, ..Cache::default() };
            let changes = [10, 9].map(|version| Change::Applied(node("a", "a1", version)));
            assert_eq!(play(&mut cache, changes.into()), expected);
        }
    }
}
