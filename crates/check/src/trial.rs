//! Asks the forecast what a loss does to one workload, on the smallest cluster that shows it.

mod domain_loss;
mod new_node;
mod worst_loss;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use nodeloss_engine::Fault;
use nodeloss_forecast::{Forecast, Kind, Lasting, Range, Verdict, forecast};
use nodeloss_index::{ASSUMED_STARTUP, Configuration, LONGHORN, is_freed_by_longhorn};
use nodeloss_model::{
    Action, AffinityTerm, Backing, Claim, Cluster, Exception, Labels, Name, Node, Owner, OwnerKind,
    OwnerRef, Pod, PodSpec, Ready, RepairSetting, Replaces, Requirement, Scenario, Selector, Span,
    Step, Text, Time, Volume,
};

use crate::context::Context;
use crate::words;
use crate::workload::{CheckedWorkload, HOSTNAME, PinnedBy};
use domain_loss::DomainQuery;
pub(crate) use domain_loss::{DomainLoss, Domains, PlacementRule};
pub(crate) use new_node::NewNode;
use new_node::NewNodes;
use worst_loss::WorstLosses;

const LOST: &str = "its node";

pub(crate) struct Trials {
    /// Without a provider's node repair, which is far too slow to be a workload's plan.
    pub without_repair: Configuration,
    /// The same, with the leading controller on no node that is lost.
    configuration: Configuration,
    /// The same again, with nothing to fence the node.
    unfenced: Configuration,
    worst_losses: OnceCell<WorstLosses>,
    new_nodes: OnceCell<NewNodes>,
    timelines: RefCell<HashMap<String, Rc<Timeline>>>,
    stranded: RefCell<HashMap<DomainLoss, usize>>,
    domains: RefCell<HashMap<DomainQuery, Domains>>,
}

/// What happens to one pod, in seconds from its node's failure.
#[derive(Debug, Clone, Default)]
pub(crate) struct Timeline {
    /// It is taken out of its Services.
    pub unready: Option<Range<i64>>,
    pub tainted: Option<Range<i64>>,
    pub deleted: Option<Range<i64>>,
    /// `None` if its owner's rules are not known.
    pub back: Option<Lasting>,
    pub why: String,
    /// How long its replacement is taken to need to turn Ready.
    pub startup: Span,
    /// The part of `back` that is a guess at how long the pod takes to start.
    pub assumed_startup: i64,
}

impl Timeline {
    /// As the end of a sentence such as "its pod is ...".
    pub fn deletion(&self) -> String {
        self.deleted
            .map_or("never deleted".to_owned(), |at| format!("deleted after {}", words::window(at)))
    }
}

/// All that a pod's timeline turns on.
#[derive(Debug)]
struct Shape {
    fault: Fault,
    spec: PodSpec,
    replaces: Replaces,
    /// A custom kind that makes the pod, and the exception that its object meets.
    custom: Option<(OwnerRef, Option<&'static Exception>)>,
    /// Its volume is for one node at a time.
    is_exclusive: bool,
    /// Longhorn's deletion policy, if that frees the pod.
    longhorn: Option<Text>,
    /// `nodeName` binds it.
    bound: bool,
    startup: Span,
    /// [`ASSUMED_STARTUP`] is a part of `startup`.
    is_startup_assumed: bool,
    may_be_fenced: bool,
}

impl Trials {
    pub fn new(cluster: &Cluster, configuration: &Configuration) -> Self {
        let mut without_repair = configuration.clone();
        without_repair.settings.node_repair = RepairSetting::Off;
        let mut configuration = Configuration { leader_host: None, ..without_repair.clone() };
        // Each trial's pod brings its own.
        configuration.settings.startup_time = None;
        // A trial's node stands for one that the cluster's controller fences, if it fences any.
        configuration.settings.fencer.take_if(|fencer| {
            let mut entries = fencer.rules.iter().flat_map(|rules| &rules.nodes);
            entries.any(|entry| cluster.nodes.iter().any(|node| entry.selects(node)))
        });
        let mut unfenced = configuration.clone();
        (unfenced.settings.fencer, unfenced.settings.fence_after) = (None, None);
        Self {
            configuration,
            unfenced,
            without_repair,
            worst_losses: OnceCell::new(),
            new_nodes: OnceCell::new(),
            timelines: RefCell::default(),
            stranded: RefCell::default(),
            domains: RefCell::default(),
        }
    }

    /// Whether a node that goes silent is sure to be fenced.
    pub fn fences(&self) -> bool {
        let settings = &self.configuration.settings;
        settings.fence_after.is_some() && settings.fencer.is_none()
    }

    fn timeline(&self, shape: &Shape) -> Rc<Timeline> {
        let mut known = self.timelines.borrow_mut();
        known.entry(format!("{shape:?}")).or_insert_with(|| Rc::new(shape.play(self))).clone()
    }
}

fn play(mut cluster: Cluster, configuration: &Configuration, action: Action) -> Forecast {
    cluster.nodes.sort_by(|a, b| a.name.cmp(&b.name));
    cluster.pods.sort_by(|a, b| a.name.cmp(&b.name));
    let steps = vec![Step { at: Time::ZERO, action, nodes: vec![LOST.into()] }];
    let scenario = Scenario { steps, ..Scenario::default() };
    forecast(&cluster, configuration, &scenario).expect("a trial has its node and a pod")
}

impl Context<'_> {
    /// With spare capacity on other nodes.
    pub fn timeline(&self, workload: &CheckedWorkload<'_>, fault: Fault) -> Rc<Timeline> {
        self.trials.timeline(&Shape::of(self, workload, fault))
    }

    /// The same, if nothing fences the node.
    pub fn unfenced_timeline(&self, workload: &CheckedWorkload<'_>, fault: Fault) -> Rc<Timeline> {
        self.trials.timeline(&Shape { may_be_fenced: false, ..Shape::of(self, workload, fault) })
    }

    pub fn silent_timeline(&self, workload: &CheckedWorkload<'_>) -> Rc<Timeline> {
        self.timeline(workload, Fault::Unreachable)
    }

    /// Of the two ways for a node to fail, the one that it takes longer to recover from. Where
    /// fencing is the plan, only silence counts: no controller fences a node that is NotReady.
    pub fn slowest(&self, workload: &CheckedWorkload<'_>) -> (Fault, Rc<Timeline>) {
        let [not_ready, silent] = Fault::ALL.map(|fault| (fault, self.timeline(workload, fault)));
        let length = |timeline: &Timeline| {
            timeline.back.map(|Lasting(least, most)| (most.unwrap_or(i64::MAX), least.is_none()))
        };
        let is_slower = length(&not_ready.1) > length(&silent.1);
        if is_slower && !self.trials.fences() { not_ready } else { silent }
    }
}

impl Shape {
    fn of(context: &Context<'_>, workload: &CheckedWorkload<'_>, fault: Fault) -> Self {
        let pin = workload.pin.as_ref();
        let keeps_apart =
            workload.anti_affinity_terms(&workload.spec).first().map(|_| anti_affinity_term());
        let is_freed = |pod| is_freed_by_longhorn(context.cluster, context.index.pod(pod));
        let policy = context.cluster.longhorn_deletion_policy.clone();
        let longhorn = policy.filter(|_| workload.site.pods.iter().copied().any(is_freed));
        let is_exclusive = workload.storage.exclusive.is_some();
        let spec = PodSpec {
            tolerations: workload.tolerations.all.clone(),
            termination_grace: workload.spec.termination_grace,
            node_selector: Selector(pin.map(|_| on(LOST)).into_iter().collect()),
            anti_affinity: keeps_apart.into_iter().collect(),
            host_ports: workload.spec.host_ports.clone(),
            claims: (is_exclusive || longhorn.is_some())
                .then(|| "data".into())
                .into_iter()
                .collect(),
            ..PodSpec::default()
        };
        let took = workload.site.pods.iter().filter_map(|pod| context.index.pod(*pod).startup);
        let (known, delay) = (context.settings.startup_time.or(took.max()), workload.probe_delay());
        Self {
            fault,
            spec,
            replaces: workload.replaces(),
            custom: custom_owner(context, workload),
            is_exclusive,
            longhorn,
            bound: pin.is_some_and(|pin| pin.by == PinnedBy::NodeName),
            startup: known.map_or(delay + ASSUMED_STARTUP, |known| known.max(delay)),
            is_startup_assumed: known.is_none(),
            may_be_fenced: context.settings.fence_delay().is_some(),
        }
    }

    fn play(&self, trials: &Trials) -> Timeline {
        let kind = match &self.replaces {
            Replaces::OnDeletion => Some("ReplicaSet"),
            Replaces::OnRemoval { .. } => Some("StatefulSet"),
            Replaces::AsJob(_) => Some("Job"),
            Replaces::OnSameNode | Replaces::FromFile => Some("DaemonSet"),
            Replaces::Unknown => Some("custom resource"),
            Replaces::Never => None,
        };
        let spec = Arc::new(self.spec.clone());
        let kind = self.custom.as_ref().map(|(owner, _)| &*owner.kind).or(kind);
        let mut pod = Pod { startup: Some(self.startup), ..pod(0, LOST, kind, &spec) };
        pod.owner = self.custom.as_ref().map(|(owner, _)| owner.clone().into()).or(pod.owner);
        let name = pod.name.clone();
        let mut cluster = Cluster {
            nodes: [LOST, "b", "c"].map(node).into(),
            pods: vec![pod],
            longhorn_deletion_policy: self.longhorn.clone(),
            ..Cluster::default()
        };
        let owner = Owner {
            pinned_to: self.bound.then(|| LOST.into()),
            job: if let Replaces::AsJob(job) = self.replaces { Some(job) } else { None },
            exception: self.custom.as_ref().and_then(|(_, exception)| *exception),
            template: spec,
            ..Owner::default()
        };
        cluster.owners.extend(kind.map(|kind| ((kind.into(), Name::new("", "app")), owner)));
        let disk = Volume {
            labels: Labels::default(),
            node_affinity: None,
            single_node: self.is_exclusive,
            backing: self
                .longhorn
                .as_ref()
                .map_or(Backing::Disk, |_| Backing::Csi(LONGHORN.into())),
        };
        cluster.claims.insert(
            Name::new("", "data"),
            Claim { volume: Some("disk".into()), single_pod: false, shared: false },
        );
        cluster.volumes.insert("disk".into(), disk);

        let action = if self.fault == Fault::NotReady { Action::NotReady } else { Action::Silence };
        let configuration =
            if self.may_be_fenced { &trials.configuration } else { &trials.unfenced };
        let forecast = play(cluster, configuration, action);
        let when = |kind, object: &str| {
            let event =
                forecast.events.iter().find(|event| event.kind == kind && event.object == object);
            event.map(|event| Range(event.earliest, event.latest))
        };
        let workload = forecast.workloads.first();
        let is_known = !matches!(self.replaces, Replaces::Unknown)
            || when(Kind::PodEvicted, &name.to_string()).is_none();
        Timeline {
            unready: when(Kind::PodNotReady, &name.to_string()),
            tainted: when(Kind::NodeTainted, LOST),
            deleted: when(Kind::PodEvicted, &name.to_string()),
            back: workload
                .filter(|row| is_known && row.verdict != Verdict::PerNode)
                .map(|row| row.back_after),
            why: workload.map(|row| row.why.cause.clone()).unwrap_or_default(),
            startup: self.startup,
            assumed_startup: workload
                .and_then(|row| row.startup)
                .filter(|_| self.is_startup_assumed)
                .map_or(0, |_| ASSUMED_STARTUP.0 / 1000),
        }
    }
}

/// The workload's kind, if an operator makes its pods without one of Kubernetes' own controllers.
fn custom_owner(
    context: &Context<'_>,
    workload: &CheckedWorkload<'_>,
) -> Option<(OwnerRef, Option<&'static Exception>)> {
    let site = &workload.site;
    let running = || context.index.workload(*site.pods.first()?).row;
    let row = if site.object.is("Pod") { running() } else { site.object.row() }?;
    let group = row.group.as_deref().filter(|_| row.pods.is_none())?;
    let object = context.cluster.owners.get(&(site.kind.clone(), site.name.clone()));
    let owner = Owner { exception: object.and_then(|it| it.exception), ..Owner::default() };
    let is_direct = OwnerKind::find("", row.direct_owner()).is_none();
    let reference = OwnerRef { group: group.into(), kind: (*row.kind).into(), name: "app".into() };
    (is_direct && owner.replaces(row) == site.replaces).then_some((reference, owner.exception))
}

fn on(node: &str) -> Requirement {
    Requirement::equals(HOSTNAME.into(), node.into())
}

fn app_selector() -> Option<Selector> {
    Some(Selector(vec![Requirement::equals("app".into(), "app".into())]))
}

fn anti_affinity_term() -> AffinityTerm {
    AffinityTerm {
        selector: app_selector(),
        namespaces: Vec::new(),
        namespace_selector: None,
        topology_key: HOSTNAME.into(),
    }
}

fn node(name: &str) -> Node {
    let labels = [(HOSTNAME.into(), name.into())].into_iter().collect();
    Node { name: name.into(), labels, ready: Some(Ready::True), ..Node::default() }
}

fn pod(number: usize, node: &str, owner: Option<&str>, spec: &Arc<PodSpec>) -> Pod {
    Pod {
        name: Name::new("", &format!("app-{number}")),
        labels: [("app".into(), "app".into())].into_iter().collect(),
        owner: owner.map(|kind| OwnerRef::new(kind, "app").into()),
        node: Some(Text::from(node)),
        spec: spec.clone(),
        admitted: true,
        ready: true,
        ..Pod::default()
    }
}
