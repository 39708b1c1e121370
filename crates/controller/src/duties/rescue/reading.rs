//! Reads one node's pods, all that decides what becomes of them, and last of all its Lease.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use nodeloss_client::api::{Api, Failure, NODE_LEASES, NODES, Request};
use nodeloss_client::clock::Clock;
use nodeloss_engine::rescue::{PodState, Treatment, treatment};
use nodeloss_input::stored::{
    Stored, StoredLease, StoredList, StoredNode, StoredPod, WholePod, cluster_of,
};
use nodeloss_model::{Cluster, Pod, Settings, Text, Time};

const READS_AT_ONCE: usize = 8;
/// So many of a pod's peers are enough to find one that serves.
const MOST_PEERS: usize = 100;
/// A CloneSet gives each pod its own value of this label. No Service selects by it.
const INSTANCE_LABEL: &str = "apps.kruise.io/cloneset-instance-id";

pub struct Read {
    /// When the Node and the Lease were asked for.
    pub at: Time,
    pub node: StoredNode,
    pub lease: Option<StoredLease>,
    pub pods: Vec<(WholePod, PodState)>,
}

/// The body of each object that could be read, by path.
#[derive(Default)]
struct Objects(BTreeMap<String, Vec<u8>>);

impl Objects {
    async fn fetch(&mut self, api: &Api, paths: impl Iterator<Item = String>) {
        let new: BTreeSet<String> = paths.filter(|path| !self.0.contains_key(path)).collect();
        let get = |path: String| async move { (api.send(Request::get(path.clone())).await, path) };
        let mut answers = stream::iter(new).map(get).buffer_unordered(READS_AT_ONCE);
        while let Some((answer, path)) = answers.next().await {
            match answer {
                Ok(body) => drop(self.0.insert(path, body)),
                Err(failure) => {
                    let error = failure.to_string();
                    tracing::warn!(path, error, "cannot read this, so its pods are not rescued");
                }
            }
        }
    }
}

pub(super) async fn read(
    (api, clock): (&Api, Clock),
    settings: &Settings,
    node: &str,
    with_peers: bool,
) -> Result<Read, Failure> {
    let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}");
    let StoredList::<WholePod>(pods) = api.fetch(Request::get(path)).await?;
    let judge =
        |cluster: &Cluster, pod: &Pod| treatment(settings, cluster, pod, &pod.spec.tolerations);
    // What is yet to be read can only keep a pod out.
    let may_be_taken = |pod: &&Pod| {
        let mut pod = (*pod).clone();
        Arc::make_mut(&mut pod.spec).claims.clear();
        !pod.terminating && judge(&Cluster::default(), &pod) != Treatment::Leave
    };
    let candidates: Vec<&Pod> = pods.iter().map(|it| &it.pod).filter(may_be_taken).collect();
    let (mut objects, mut cluster) = (Objects::default(), Cluster::default());
    // The second round gets the Deployments that the ReplicaSets name.
    for _ in 0..2 {
        let paths: Vec<String> = candidates.iter().flat_map(|pod| needed(&cluster, pod)).collect();
        objects.fetch(api, paths.into_iter()).await;
        cluster = cluster_of(objects.0.values().map(Vec::as_slice)).map_err(Failure::other)?;
    }
    let mut lists = Objects::default();
    let peers_paths: Vec<String> =
        candidates.iter().filter(|_| with_peers).map(|pod| peers_path(pod)).collect();
    lists.fetch(api, peers_paths.into_iter()).await;

    let state = |whole: &WholePod| {
        let pod = &whole.pod;
        let peers = match lists.0.get(&peers_path(pod)) {
            Some(list) => StoredList::<StoredPod>::parse(list).ok().map(|list| list.0),
            None => (!with_peers).then(Vec::new),
        };
        let is_whole =
            peers.is_some() && needed(&cluster, pod).all(|it| objects.0.contains_key(&it));
        let peer = |it: StoredPod| (it.node, it.ready && !it.terminating);
        PodState {
            uid: whole.identity.uid.clone(),
            treatment: match may_be_taken(&pod) {
                true => is_whole.then(|| judge(&cluster, pod)),
                false => Some(Treatment::Leave),
            },
            ready: pod.ready,
            terminating: pod.terminating,
            is_restorable: whole.is_restorable,
            peers: peers.into_iter().flatten().map(peer).collect(),
        }
    };
    let states: Vec<PodState> = pods.iter().map(state).collect();
    let at = clock.now();
    let (stored, lease) = tokio::try_join!(
        api.fetch(Request::get(format!("{NODES}/{node}"))),
        api.find(format!("{NODE_LEASES}/{node}")),
    )?;
    Ok(Read { at, node: stored, lease, pods: pods.into_iter().zip(states).collect() })
}

/// The paths of the objects that decide the pod's treatment, as far as `cluster` shows them.
fn needed(cluster: &Cluster, pod: &Pod) -> impl Iterator<Item = String> + use<> {
    let namespace = &pod.name.namespace;
    let in_apps = |resource: &str, name: &Text| {
        format!("/apis/apps/v1/namespaces/{namespace}/{resource}/{}", escape(name))
    };
    let mut paths = vec![format!("/api/v1/namespaces/{namespace}")];
    paths.extend(pod.spec.claims.iter().map(|claim| {
        format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{}", escape(claim))
    }));
    if let Some(set) = pod.owner.as_ref().filter(|owner| &*owner.kind == "ReplicaSet") {
        paths.push(in_apps("replicasets", &set.name));
        let object = cluster.owners.get(&(set.kind.clone(), pod.name.sibling(&set.name)));
        let above =
            object.and_then(|set| set.owner.as_ref()).filter(|it| &*it.kind == "Deployment");
        paths.extend(above.map(|deployment| in_apps("deployments", &deployment.name)));
    }
    paths.into_iter()
}

/// Any Service that selects the pod also selects each pod that has all its labels.
fn peers_path(pod: &Pod) -> String {
    let labels = pod.labels.iter().filter(|(key, _)| &**key != INSTANCE_LABEL);
    let terms: Vec<String> = labels.map(|(key, value)| format!("{key}={value}")).collect();
    let (namespace, selector) = (&pod.name.namespace, escape(&terms.join(",")));
    format!("/api/v1/namespaces/{namespace}/pods?limit={MOST_PEERS}&labelSelector={selector}")
}

/// Whoever makes a pod chooses the names in its references, and they may hold anything.
fn escape(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        b'-' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escaped).collect()
}
