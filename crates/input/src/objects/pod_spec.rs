//! Pod specs, with the defaults that the API server would fill in.

use nodeloss_model::{
    AffinityTerm, ContainerRequests, HostPort, LIMITED, PodSpec, Program, REMOTE_VOLUMES, Requests,
    Span, Spread, Text, Toleration, TolerationOperator,
};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::fields::{EffectName, ResourceList};
use super::selectors::{LabelSelector, NodeTerms, equalities};
use super::shared::common;
use crate::wire::{List, Or, StringMap, Word};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub node_name: Or<Word>,
    pub containers: List<Container>,
    init_containers: List<Container>,
    resources: Or<Requirements>,
    overhead: ResourceList,
    tolerations: List<TolerationFields>,
    termination_grace_period_seconds: Option<i64>,
    node_selector: StringMap,
    affinity: Or<Affinity>,
    topology_spread_constraints: List<Constraint>,
    host_network: Or<bool>,
    volumes: List<Volume>,
    priority: Or<i32>,
    priority_class_name: Or<Word>,
    active_deadline_seconds: Option<IgnoredAny>,
    preemption_policy: Or<Word>,
    scheduler_name: Or<Word>,
    resource_claims: List<IgnoredAny>,
    host_users: Option<bool>,
    /// 1.35 alone has `workloadRef`.
    workload_ref: Option<IgnoredAny>,
    scheduling_group: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: Or<Word>,
    image: Value,
    pub command: Value,
    pub args: Value,
    /// Decoded only for the few images that are known.
    env: Option<Box<RawValue>>,
    resources: Or<Requirements>,
    restart_policy: Or<Word>,
    restart_policy_rules: List<RestartRule>,
    volume_mounts: List<Mount>,
    ports: List<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: Or<Word>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    bind_mount_options: List<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: ResourceList,
    limits: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: Or<u16>,
    host_port: Or<u16>,
    #[serde(rename = "hostIP")]
    host_ip: Or<Word>,
    protocol: Option<Word>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TolerationFields {
    key: Or<Word>,
    operator: Or<OperatorName>,
    value: Or<Word>,
    effect: Or<EffectName>,
    toleration_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
enum OperatorName {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
    Gt,
    Lt,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Or<Required<Option<NodeTerms>>>,
    pod_affinity: Or<Required<List<Term>>>,
    pod_anti_affinity: Or<Required<List<Term>>>,
}

#[derive(Default, Deserialize)]
struct Required<T: Default> {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: T,
    #[serde(default, rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: List<IgnoredAny>,
}

/// The API server has already merged `matchLabelKeys` into the selector.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    label_selector: Option<LabelSelector>,
    namespaces: List<Text>,
    namespace_selector: Option<LabelSelector>,
    topology_key: Or<Word>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraint {
    label_selector: Option<LabelSelector>,
    match_label_keys: List<Text>,
    topology_key: Or<Word>,
    max_skew: Option<i32>,
    min_domains: Option<usize>,
    when_unsatisfiable: Or<Word>,
    node_affinity_policy: Or<Word>,
    node_taints_policy: Or<Word>,
}

/// The remote volumes that many nodes can use at once.
const FILE_SYSTEMS: [&str; 4] = ["azureFile", "cephfs", "glusterfs", "nfs"];

#[derive(Default)]
struct Volume {
    persistent_volume_claim: Option<ClaimReference>,
    is_scratch: bool,
    is_remote: bool,
    is_exclusive: bool,
}

impl<'de> Deserialize<'de> for Volume {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Volume {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a volume")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(key) = entries.next_key::<Word>()? {
            if key == "persistentVolumeClaim" {
                self.persistent_volume_claim = entries.next_value()?;
            } else if entries.next_value::<Option<IgnoredAny>>()?.is_some() {
                self.is_scratch |= key == "emptyDir";
                self.is_remote |= REMOTE_VOLUMES.contains(&key.as_str());
                self.is_exclusive |= self.is_remote && !FILE_SYSTEMS.contains(&key.as_str());
            }
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimReference {
    claim_name: Text,
}

impl Container {
    fn is_sidecar(&self) -> bool {
        *self.restart_policy == "Always"
    }

    /// Its arguments, its variables and its ports, as [`Program::of`] searches them.
    fn settings(&self) -> String {
        let env = self.env.as_ref().and_then(|env| serde_json::from_str(env.get()).ok());
        let env: Value = env.unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let words = [&self.command, &self.args].into_iter().filter_map(Value::as_array).flatten();
        let variables = env.as_array().into_iter().flatten();
        let lines = (words.map(text))
            .chain(variables.map(|it| format!("{}={}", text(&it["name"]), text(&it["value"]))))
            .chain(self.ports.iter().map(|port| format!("port {}", *port.container_port)));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// A limit without a request is also the request.
    fn requests(&self, is_init: bool) -> ContainerRequests {
        let mut requests = self.resources.limits.0.clone();
        requests.override_with(&self.resources.requests.0);
        let runs_once = is_init && !self.is_sidecar();
        ContainerRequests { name: common(&self.name), runs_once, requests }
    }
}

impl Spec {
    pub fn to_model(&self) -> PodSpec {
        let terms = |terms: &[Term]| terms.iter().map(Term::to_model).collect();
        let constraints = self.topology_spread_constraints.iter();
        let claims =
            self.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        // The API server makes a negative grace period one second.
        let grace = self.termination_grace_period_seconds.map_or(30, |s| if s < 0 { 1 } else { s });
        let stated_requests = self.requests();
        PodSpec {
            tolerations: self.tolerations.iter().map(TolerationFields::to_model).collect(),
            termination_grace: Span::secs(grace),
            requests: stated_requests.total(),
            stated_requests,
            limits: LIMITED.map(|resource| self.limit(resource)),
            node_selector: equalities(&self.node_selector),
            node_affinity: self.affinity.node_affinity.required.as_ref().map(NodeTerms::to_model),
            affinity: terms(&self.affinity.pod_affinity.required),
            anti_affinity: terms(&self.affinity.pod_anti_affinity.required),
            spread: constraints.filter_map(Constraint::to_model).collect(),
            has_preferences: self.has_preferences(),
            host_ports: self.host_ports(),
            host_network: *self.host_network,
            claims: claims.map(|claim| claim.claim_name.clone()).collect(),
            has_scratch: self.volumes.iter().any(|volume| volume.is_scratch),
            has_remote_volume: self.volumes.iter().any(|volume| volume.is_remote),
            has_exclusive_volume: self.volumes.iter().any(|volume| volume.is_exclusive),
            opts_out_of_rescue: false,
            priority: *self.priority,
            priority_class: unless(&self.priority_class_name, ""),
            has_deadline: self.active_deadline_seconds.is_some(),
            programs: (self.containers.iter().enumerate())
                .filter_map(|(at, it)| Program::of(it.image.as_str()?, at == 0, || it.settings()))
                .collect(),
            may_preempt: *self.preemption_policy != "Never",
            other_scheduler: unless(&self.scheduler_name, "default-scheduler"),
            claims_devices: !self.resource_claims.is_empty(),
            is_in_group: self.workload_ref.is_some() || self.scheduling_group.is_some(),
            node_features: self.node_features(),
        }
    }

    pub fn requests(&self) -> Requests {
        let init = self.init_containers.iter().map(|container| container.requests(true));
        let main = self.containers.iter().map(|container| container.requests(false));
        Requests {
            containers: init.chain(main).collect(),
            pod: self.resources.requests.0.clone(),
            overhead: self.overhead.0.clone(),
        }
    }

    /// `PodLimits` in `k8s.io/component-helpers/resource/helpers.go`.
    fn limit(&self, resource: &str) -> i64 {
        let (mut running, mut while_starting) = (0_i64, 0);
        let init = self.init_containers.iter().map(|it| (it, !it.is_sidecar()));
        for (container, runs_once) in init.chain(self.containers.iter().map(|it| (it, false))) {
            let with_it = running.saturating_add(container.resources.limits.0.get(resource));
            if runs_once { while_starting = with_it.max(while_starting) } else { running = with_it }
        }
        match self.resources.limits.0.get(resource) {
            0 => running.max(while_starting),
            of_pod => of_pod,
        }
    }

    /// `InferForScheduling` in `k8s.io/component-helpers/nodedeclaredfeatures/features`.
    fn node_features(&self) -> Vec<&'static str> {
        let containers = || self.init_containers.iter().chain(self.containers.iter());
        let mut rules = containers().flat_map(|container| container.restart_policy_rules.iter());
        let mut mounts = containers().flat_map(|container| container.volume_mounts.iter());
        let features = [
            (
                "RestartAllContainersOnContainerExits",
                rules.any(|rule| *rule.action == "RestartAllContainers"),
            ),
            (
                "UserNamespacesHostNetworkSupport",
                *self.host_network && self.host_users == Some(false),
            ),
            ("VolumeBindMountOptions", mounts.any(|mount| !mount.bind_mount_options.is_empty())),
        ];
        features.into_iter().filter_map(|(name, is_needed)| is_needed.then_some(name)).collect()
    }

    fn has_preferences(&self) -> bool {
        let Affinity { node_affinity, pod_affinity, pod_anti_affinity } = &*self.affinity;
        [&node_affinity.preferred, &pod_affinity.preferred, &pod_anti_affinity.preferred]
            .iter()
            .any(|terms| !terms.is_empty())
            || self
                .topology_spread_constraints
                .iter()
                .any(|constraint| constraint.to_model().is_none())
    }

    fn host_ports(&self) -> Vec<HostPort> {
        let sidecars = self.init_containers.iter().filter(|container| container.is_sidecar());
        let ports = sidecars.chain(self.containers.iter()).flat_map(|c| c.ports.iter());
        let host_port = |port: &Port| {
            let number = if *self.host_network { *port.container_port } else { *port.host_port };
            (number > 0).then(|| HostPort {
                address: unless(&port.host_ip, "0.0.0.0"),
                protocol: common(port.protocol.as_deref().unwrap_or("TCP")),
                port: number,
            })
        };
        ports.filter_map(host_port).collect()
    }
}

/// `None` for a field that is empty, or has its default.
fn unless(written: &str, default: &str) -> Option<Text> {
    (!["", default].contains(&written)).then(|| common(written))
}

impl TolerationFields {
    pub fn to_model(&self) -> Toleration {
        Toleration {
            key: common(&self.key),
            operator: match *self.operator {
                OperatorName::Equal => TolerationOperator::Equal,
                OperatorName::Exists => TolerationOperator::Exists,
                OperatorName::Gt => TolerationOperator::Gt,
                OperatorName::Lt => TolerationOperator::Lt,
            },
            value: common(&self.value),
            effect: self.effect.effect(),
            seconds: self.toleration_seconds,
        }
    }
}

impl Term {
    fn to_model(&self) -> AffinityTerm {
        AffinityTerm {
            selector: self.label_selector.as_ref().map(LabelSelector::to_model),
            namespaces: self.namespaces.0.clone(),
            namespace_selector: self.namespace_selector.as_ref().map(LabelSelector::to_model),
            topology_key: common(&self.topology_key),
        }
    }
}

impl Constraint {
    fn to_model(&self) -> Option<Spread> {
        (*self.when_unsatisfiable != "ScheduleAnyway").then(|| Spread {
            selector: self.label_selector.as_ref().map(LabelSelector::to_model),
            match_label_keys: self.match_label_keys.0.clone(),
            topology_key: common(&self.topology_key),
            max_skew: self.max_skew.unwrap_or(1).into(),
            min_domains: self.min_domains.unwrap_or(1),
            honor_affinity: *self.node_affinity_policy != "Ignore",
            honor_taints: *self.node_taints_policy == "Honor",
        })
    }
}
