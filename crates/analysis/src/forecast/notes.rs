//! What a forecast rests on, and what it could not judge.

mod warnings;

use std::collections::BTreeSet;

use nodeloss_model::{
    Action, FLAGS, NODE_LEASES, Node, Ready, Rules, RunningFencer, Settings, Source, Step,
    UNREACHABLE,
};

use super::cast::Selected;
use super::course::{FENCE_TAKES, STARVATION};
use super::report::{Basis, Forecast, Kind, Setting, Verdict};
use super::world::World;
use crate::index::{Index, NodeId, PodId};
use crate::present::Standing;
use crate::workloads::Policy;
use crate::{Configuration, VersionSource, count, listed};

const NAMES_SHOWN: usize = 3;

pub(crate) fn settings(configuration: &Configuration) -> Vec<Setting> {
    let settings = &configuration.settings;
    let (source, from) = match configuration.version_source {
        VersionSource::Flag => (Basis::Given, Some("the command line")),
        VersionSource::ApiServer => (Basis::Observed, Some("the API server")),
        VersionSource::NewestKubelet => (Basis::Observed, Some("the newest kubelet")),
        VersionSource::Assumed => (Basis::Assumed, None),
    };
    let (name, value, from) =
        ("kubernetes-version", settings.version.to_string(), from.map(str::to_owned));
    let version = Setting { name, value, source, from, is_default: true };
    let defaults = Settings::defaults(settings.version);
    let flags = FLAGS.iter().filter_map(|flag| {
        let (source, from) = match settings.source(flag.name) {
            Source::Assumed => (Basis::Assumed, None),
            Source::Observed(from) => (Basis::Observed, Some(from.clone())),
            Source::Provider => {
                (Basis::Assumed, Some(format!("{}'s documentation", settings.provider.title)))
            }
            Source::Scenario => (Basis::Given, Some("the scenario".to_owned())),
            Source::Flag => (Basis::Given, Some("the command line".to_owned())),
        };
        let value = (flag.show)(settings)?;
        Some(Setting {
            is_default: Some(&value) == (flag.show)(&defaults).as_ref(),
            name: flag.name,
            value,
            source,
            from,
        })
    });
    std::iter::once(version).chain(flags).collect()
}

/// What is assumed of the controller that fences, if there is one.
pub(crate) fn fencer(settings: &Settings) -> Option<String> {
    let agent = format!("an agent that confirms within {FENCE_TAKES}");
    Some(match (&settings.fencer, settings.fence_delay()?) {
        (None, _) => format!("Fencing is taken to cover every node, with the default limits and {agent}."),
        (Some(RunningFencer { rules: None, .. }), _) => {
            "A nodeloss controller fences nodes here, but its Lease does not say which or how soon, so \
             a fence counts as possible at any time. Upgrade that controller, or give --fence-after."
                .to_owned()
        }
        (Some(_), after) => format!(
            "The nodeloss controller fences the nodes that it selects {after} after they are marked \
             Unknown, which is counted here, assuming {agent}. If its own node is lost, a fence counts \
             only as possible."
        ),
    })
}

/// Names the workloads that cannot be judged, because the input was cut short or filtered.
pub(crate) fn missing_pods(index: &Index<'_>) -> Option<String> {
    let incomplete = || index.workloads().iter().filter(|workload| workload.missing_pods > 0);
    let pods: usize = incomplete().map(|workload| workload.missing_pods).sum();
    (pods > 0).then(|| {
        format!(
            "The input is incomplete: it lacks {} that their owners report, of {}. Those workloads cannot \
             be judged, and the nodes may have less spare capacity than it seems. Take a new dump, with \
             the pods of every namespace.",
            count(pods, "pod"),
            listed(incomplete().map(|workload| &workload.title), 10),
        )
    })
}

pub(super) struct Notes<'a> {
    pub world: &'a World<'a>,
    pub steps: &'a [Step],
    pub forecast: &'a Forecast,
    /// The least and the most replacements that find no room.
    pub shortfall: Option<(usize, usize)>,
}

impl Notes<'_> {
    pub fn notes(&self) -> Vec<String> {
        let notes = [
            self.already_down(),
            self.fencing(),
            self.room(),
            self.repair(),
            self.not_ready(),
            self.recreate(),
            self.finalizers(),
            self.starvation(),
            self.old_defaults(),
            self.missing_owners(),
            self.hand_written(),
            self.gaps(),
        ];
        notes.into_iter().flatten().collect()
    }

    fn nodes(&self, wanted: impl Fn(NodeId, &Node) -> bool) -> Option<String> {
        let nodes = self.world.index.cluster.nodes.iter().enumerate();
        let names = nodes.filter(|(id, node)| wanted(*id, node)).map(|(_, node)| &node.name);
        Some(listed(names, NAMES_SHOWN)).filter(|names| !names.is_empty())
    }

    /// The workloads of the pods on failing nodes that are as wanted.
    fn workloads(&self, wanted: impl Fn(PodId) -> bool) -> Option<String> {
        let pods = self.world.exposed_pods().filter(|pod| wanted(*pod));
        let titles: BTreeSet<&str> =
            pods.map(|pod| &*self.world.index.workload(pod).title).collect();
        (!titles.is_empty()).then(|| listed(titles, NAMES_SHOWN))
    }

    fn already_down(&self) -> Option<String> {
        let index = self.world.index;
        let nodes = self.nodes(|id, _| {
            self.world.cast.slot_of(id).is_some()
                && Standing::of(index, id).state.ready != Some(Ready::True)
        })?;
        Some(format!("Already down, and counted: {nodes}."))
    }

    fn fencing(&self) -> Option<String> {
        let (settings, courses) = (self.world.index.settings, self.world.courses());
        settings.fence_delay()?;
        let mut histories = courses.iter().flat_map(|course| &course.histories);
        let objection = courses.iter().find_map(|course| course.objection.as_ref());
        let left_out = self.nodes(|id, _| {
            let slot = self.world.cast.slot_of(id);
            slot.is_some_and(|it| self.world.cast.group(it).role.fencing.selected == Selected::No)
        });
        let supposed =
            format!("{} A fenced node stays off until it is unfenced.", fencer(settings)?);
        let limits = if settings.fencer.is_some() { "the controller's" } else { "the default" };
        let note = match (histories.any(|history| history.powered_off().is_some()), objection) {
            (true, None) => supposed,
            (true, Some(why)) => format!("{supposed} Not every node is sure to be fenced: {why}."),
            (false, Some(why)) => format!("Under {limits} limits no node is fenced: {why}."),
            (false, None) if left_out.is_some() => "No node is fenced.".to_owned(),
            (false, None) => {
                "No node is fenced: that takes one that stays silent, and a control plane."
                    .to_owned()
            }
        };
        Some(match left_out {
            Some(nodes) => {
                format!("{note} The controller's fence configuration leaves out {nodes}.")
            }
            None => note,
        })
    }

    fn room(&self) -> Option<String> {
        self.forecast.events.iter().find(|event| event.kind == Kind::ReplacementPending)?;
        let cluster = self.world.index.cluster;
        let shortfall = self.shortfall.map(|(least, most)| {
            let least = if least < most { format!("{least}-") } else { String::new() };
            let is_job = |pod: PodId| {
                matches!(self.world.index.policy(pod), Policy::Job(_))
                    && !cluster.pods[pod].finished
                    && !self.world.is_exposed(pod)
            };
            let jobs = if (0..cluster.pods.len()).any(is_job) {
                ", until running Jobs end and free some"
            } else {
                ""
            };
            format!("Room runs out for about {least}{}{jobs}. ", count(most, "pod"))
        });
        let may_hide_one =
            !self.world.ground.has_autoscaler && cluster.nodes.iter().any(Node::is_cloud_instance);
        let autoscaler = if may_hide_one {
            "If the provider runs a node autoscaler, it may add a node for Pending pods."
        } else {
            ""
        };
        Some(format!("{}{autoscaler}", shortfall.unwrap_or_default()).trim_end().to_owned())
            .filter(|note| !note.is_empty())
    }

    fn repair(&self) -> Option<String> {
        let provider = self.world.index.settings.provider;
        let mut roles = self.world.cast.groups.iter().filter_map(|group| group.role.repair);
        self.forecast.events.iter().find(|event| event.kind == Kind::NodeRepair)?;
        Some(match roles.all(|repair| repair.surely) {
            true => format!(
                "{}'s node repair is taken to be on, and to work; --node-repair=off leaves it out. It may wipe local disks.",
                provider.title
            ),
            false => format!(
                "Whether {} repairs such a loss does not show; --node-repair=on or off settles it.",
                provider.title
            ),
        })
    }

    fn not_ready(&self) -> Option<String> {
        self.steps.iter().any(|step| step.action == Action::NotReady).then(|| {
            "Pods on a NotReady node are taken to serve until deleted, and its kubelet to confirm no deletion. If \
             they are in fact broken, they are down from the start and still get traffic."
                .to_owned()
        })
    }

    fn recreate(&self) -> Option<String> {
        let (index, outcome) = (self.world.index, &self.forecast.outcome);
        let workloads = self.workloads(|pod| {
            let workload = index.workload(pod);
            let owner = index.cluster.owners.get(&(workload.kind.clone(), workload.name.clone()));
            owner.is_some_and(|owner| owner.recreate) && outcome[&workload.title].terminating.1 > 0
        })?;
        Some(format!(
            "The next Recreate rollout of {workloads} will hang on the pod that stays Terminating."
        ))
    }

    fn finalizers(&self) -> Option<String> {
        let index = self.world.index;
        let workloads = self.workloads(|pod| {
            index.pod(pod).held_by_finalizer && index.policy(pod).waits_until_gone()
        })?;
        Some(format!(
            "Pods of {workloads} have finalizers, which are assumed to be removed promptly."
        ))
    }

    fn starvation(&self) -> Option<String> {
        let cast = &self.world.cast;
        let failing = |key| {
            cast.groups.iter().filter(move |group| group.role.zone.0 == key && group.role.fails())
        };
        let is_starved = |key| failing(key).map(|group| group.slots.len()).sum::<usize>() > 1;
        let (_, zone) = cast.zones.iter().enumerate().find(|(key, zone)| {
            zone.counted == 0
                && is_starved(*key)
                && self.world.index.settings.rules == Rules::Upstream
        })?;
        Some(format!(
            "Zone {} has only exclude-disruption nodes, whose turns come at random; up to {STARVATION} each is assumed.",
            zone.name
        ))
    }

    fn old_defaults(&self) -> Option<String> {
        let (index, settings) = (self.world.index, self.world.index.settings);
        let usual = Settings::defaults(settings.version).unreachable_toleration;
        let keeps_usual = |pod: PodId| {
            index
                .tolerations(pod)
                .iter()
                .any(|own| &*own.key == UNREACHABLE && own.seconds == Some(usual))
        };
        let workloads =
            self.workloads(keeps_usual).filter(|_| settings.unreachable_toleration != usual)?;
        Some(format!(
            "A changed default toleration reaches new pods only; {workloads} still carry {usual}s."
        ))
    }

    fn missing_owners(&self) -> Option<String> {
        let index = self.world.index;
        let has_known_owner = |pod| {
            matches!(index.policy(pod), Policy::Replicas | Policy::Stateful { .. } | Policy::Job(_))
        };
        let workloads =
            self.workloads(|pod| has_known_owner(pod) && index.controller(pod).object.is_none())?;
        Some(format!(
            "The owners of {workloads} are not in the input; default policies and no nodeName are assumed."
        ))
    }

    fn hand_written(&self) -> Option<String> {
        let index = self.world.index;
        let gained = |pod| index.tolerations(pod).len() != index.pod(pod).spec.tolerations.len();
        let workloads = self.workloads(|pod| gained(pod) && !index.policy(pod).is_per_node())?;
        Some(format!(
            "Pods of {workloads} did not come from an API server; admission's tolerations are assumed."
        ))
    }

    fn gaps(&self) -> Option<String> {
        let (index, cluster) = (self.world.index, self.world.index.cluster);
        let strays = (0..cluster.pods.len())
            .filter(|pod| index.pod(*pod).node.is_some() && index.node_of(*pod).is_none())
            .count();
        let has_leases = cluster.leases.keys().any(|name| &*name.namespace == NODE_LEASES);
        let is_under_way =
            self.world.cast.groups.iter().any(|group| group.role.standing.is_troubled());
        let is_harmed =
            self.forecast.workloads.iter().any(|workload| workload.verdict < Verdict::PerNode);
        let gaps = [
            (!cluster.forbidden.is_empty())
                .then(|| format!("not allowed to list {}", listed(&cluster.forbidden, usize::MAX))),
            (strays > 0)
                .then(|| format!("{} on nodes that are not in the input", count(strays, "pod"))),
            self.nodes(|_, node| node.allocatable.is_empty())
                .map(|nodes| format!("the room on {nodes}, which is not stated")),
            (!has_leases && is_under_way)
                .then(|| "how far the countdowns have run, without Leases".to_owned()),
            (cluster.services.is_empty() && is_harmed)
                .then(|| "traffic, as the input has no Services".to_owned()),
        ];
        let gaps: Vec<String> = gaps.into_iter().flatten().collect();
        (!gaps.is_empty()).then(|| format!("Not judged: {}.", gaps.join("; ")))
    }
}
