//! What a forecast rests on, and what it could not judge.

use std::collections::BTreeSet;

use nodeloss_engine::rescue::{Treatment, leaves_alone};
use nodeloss_index::InitialNodeState;
use nodeloss_model::{
    Action, NODE_LEASES, Node, NodeId, PodId, Ready, Replaces, Rules, RunningFencer, Settings,
    Step, UNREACHABLE, UNREADY_SCALE_DOWN, count, listed,
};

use super::autoscaling;
use super::json::{Forecast, Kind};
use crate::nodes::{FENCE_TAKES, STARVATION};
use crate::pods::ResolvedScenario;
use crate::recovery::PROMOTION;
use crate::scenario::Selected;
use crate::summary::values::{Range, Verdict};

const NAMES_SHOWN: usize = 3;

/// What is assumed of the controller that fences, if there is one.
pub(crate) fn fencer(settings: &Settings) -> Option<String> {
    let agent = format!("a fence agent that confirms power-off within {FENCE_TAKES}");
    Some(match (&settings.fencer, settings.fence_delay()?) {
        (None, _) => format!(
            "The forecast assumes that any node can be fenced, with the default limits and \
             {agent}."
        ),
        (Some(RunningFencer { rules: None, .. }), _) => {
            "A nodeloss controller fences nodes here, but its Lease does not say which nodes or \
             how soon, so the forecast allows for a fence at any time, or none. Upgrade that \
             controller, or pass --fence-after."
                .to_owned()
        }
        (Some(_), after) => format!(
            "The nodeloss controller fences the nodes that it selects {after} after they are \
             marked Unknown. The forecast includes that, and assumes {agent}. If the controller's \
             own node is lost, the fence may not happen."
        ),
    })
}

/// What is assumed of the controller that rescues, if there is one.
pub(crate) fn rescuer(settings: &Settings) -> Option<String> {
    let who = match settings.rescuer {
        Some(_) => "The nodeloss controller rescues pods here, and the forecast includes that.",
        None => {
            "The forecast assumes a controller that rescues, with its witnesses on nodes that are not lost."
        }
    };
    settings.rescue.then(|| {
        format!(
            "{who} A lost node is taken to be dead. One that has only lost its kubelet or the API \
             server still answers, and is not rescued: --rescue=false forecasts that."
        )
    })
}

pub(crate) struct Notes<'a> {
    pub scenario: &'a ResolvedScenario<'a>,
    pub steps: &'a [Step],
    pub forecast: &'a Forecast,
    /// The least and the most replacements that find no capacity.
    pub shortfall: Option<Range<usize>>,
}

impl Notes<'_> {
    pub fn notes(&self) -> Vec<String> {
        let notes = [
            self.already_down(),
            self.fencing(),
            self.rescue(),
            self.capacity(),
            self.new_nodes(),
            self.repair(),
            self.failover(),
            self.not_ready(),
            self.recreate(),
            self.finalizers(),
            self.starvation(),
            self.old_defaults(),
            self.missing_owners(),
            self.hand_written(),
            self.gaps(),
            self.scenario.baseline.importances.note.clone(),
        ];
        notes.into_iter().flatten().collect()
    }

    pub(super) fn nodes(&self, wanted: impl Fn(NodeId, &Node) -> bool) -> Option<String> {
        let nodes = self.scenario.index.node_ids().zip(&self.scenario.index.cluster.nodes);
        let names = nodes.filter(|(id, node)| wanted(*id, node)).map(|(_, node)| &node.name);
        Some(listed(names, NAMES_SHOWN)).filter(|names| !names.is_empty())
    }

    /// The workloads of the pods on failing nodes that are as wanted.
    pub(super) fn workloads(&self, wanted: impl Fn(PodId) -> bool) -> Option<String> {
        let pods = self.scenario.displaced.unfinished.iter().copied().filter(|pod| wanted(*pod));
        let titles: BTreeSet<&str> =
            pods.map(|pod| &*self.scenario.index.workload(pod).title).collect();
        (!titles.is_empty()).then(|| listed(titles, NAMES_SHOWN))
    }

    fn already_down(&self) -> Option<String> {
        let index = self.scenario.index;
        let nodes = self.nodes(|id, _| {
            self.scenario.affected.position_of(id).is_some()
                && InitialNodeState::of(index, id).state.ready != Some(Ready::True)
        })?;
        Some(format!("Nodes that are already down are included in this forecast: {nodes}."))
    }

    fn fencing(&self) -> Option<String> {
        let (settings, trials) = (self.scenario.index.settings, &self.scenario.nodes.trials);
        settings.fence_delay()?;
        let objection = trials.iter().find_map(|trial| trial.objection.as_ref());
        let left_out = self.nodes(|id, _| {
            self.scenario
                .affected
                .class_of(id)
                .is_some_and(|class| class.fencing.selected == Selected::No)
        });
        let supposed =
            format!("{} A fenced node stays off until it is unfenced.", fencer(settings)?);
        let limits = if settings.fencer.is_some() { "the controller's" } else { "the default" };
        let note = match (self.scenario.nodes.fences, objection) {
            (true, None) => supposed,
            (true, Some(why)) => format!("{supposed} Not every node is sure to be fenced: {why}."),
            (false, Some(why)) => format!("Under {limits} limits no node is fenced: {why}."),
            (false, None) if left_out.is_some() => "No node is fenced.".to_owned(),
            (false, None) => {
                "No node is fenced: fencing needs a node that stays silent, and a working control \
                 plane."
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

    fn rescue(&self) -> Option<String> {
        let (scenario, assumed) = (self.scenario, rescuer(self.scenario.index.settings)?);
        let obstacle = scenario.nodes.trials.iter().find_map(|trial| trial.obstacle);
        let note = match (scenario.nodes.rescues, obstacle) {
            (true, None) => assumed,
            (true, Some(why)) => format!("{assumed} A node is not rescued while {why}."),
            (false, Some(why)) => format!("No node is rescued: {why}."),
            (false, None) => "No node is rescued: a rescue needs a node that goes silent, and a \
                              working control plane."
                .to_owned(),
        };
        let silent = scenario.affected.nodes.len();
        let left = self.workloads(|pod| {
            scenario.index.rescue_treatment(pod) == Treatment::Replace
                && scenario.displaced.eviction(pod).is_some_and(|it| leaves_alone(silent, it.peers))
        });
        Some(match left {
            Some(workloads) => format!(
                "{note} When several nodes go silent together, rescue leaves the pods of a workload \
                 that has no Ready pod elsewhere: {workloads}."
            ),
            None => note,
        })
    }

    fn capacity(&self) -> Option<String> {
        self.forecast.events.iter().find(|event| event.kind == Kind::ReplacementPending)?;
        let cluster = self.scenario.index.cluster;
        let shortfall = self.shortfall.map(|Range(least, most)| {
            let is_job = |pod: PodId| {
                matches!(self.scenario.index.replaces(pod), Replaces::AsJob(_))
                    && !cluster.pods[pod].finished
                    && !self.scenario.displaced.contains(pod)
            };
            let jobs = if self.scenario.index.pod_ids().any(is_job) {
                ", until running Jobs finish and free their share"
            } else {
                ""
            };
            let pods = match least {
                0 => format!("may lack the capacity for up to {}", count(most, "pod")),
                _ if least < most => format!("lack the capacity for about {least} to {most} pods"),
                _ => format!("lack the capacity for about {}", count(most, "pod")),
            };
            format!("The remaining nodes {pods}{jobs}. ")
        });
        let may_hide_one =
            !cluster.has_autoscaler() && cluster.nodes.iter().any(Node::is_cloud_instance);
        let autoscaler = if may_hide_one {
            "If the provider runs a node autoscaler, it may add a node for Pending pods."
        } else {
            ""
        };
        Some(format!("{}{autoscaler}", shortfall.unwrap_or_default()).trim_end().to_owned())
            .filter(|note| !note.is_empty())
    }

    fn new_nodes(&self) -> Option<String> {
        self.forecast.events.iter().find(|event| event.kind == Kind::NodeAdded)?;
        autoscaling::assumptions(self.scenario.index)
    }

    fn repair(&self) -> Option<String> {
        let mut repairs =
            self.scenario.nodes.scenario.groups.iter().filter_map(|group| group.class.repair);
        self.forecast.events.iter().find(|event| event.kind == Kind::NodeRepair)?;
        let repairs = repairs.clone().find(|repair| !repair.surely).or(repairs.next())?;
        Some(match (repairs.by, repairs.surely) {
            (by, _) if repairs.repair == UNREADY_SCALE_DOWN => format!(
                "{by} removes a node that has been unready and unneeded for 20 minutes, unless its \
                 flags say otherwise. The forecast allows for both."
            ),
            (by, true) => format!(
                "The forecast assumes that {by}'s node repair is on and succeeds; pass \
                 --node-repair=off to leave it out. A repair may wipe local disks."
            ),
            (by, false) => format!(
                "The input does not show whether {by} would repair these nodes. If you know, pass \
                 --node-repair=on or --node-repair=off."
            ),
        })
    }

    fn failover(&self) -> Option<String> {
        let (workloads, (least, most)) =
            (self.workloads(|pod| self.scenario.index.is_primary(pod))?, PROMOTION);
        Some(format!(
            "The primary of {workloads} is lost. The forecast assumes that any Ready standby may be \
             promoted, and that this takes {least} to {most}."
        ))
    }

    fn not_ready(&self) -> Option<String> {
        self.steps.iter().any(|step| step.action == Action::NotReady).then(|| {
            "The forecast assumes that pods on a NotReady node serve until they are deleted, and \
             that the kubelet never confirms a deletion. If the pods are in fact broken, they are \
             down from the start and still get traffic."
                .to_owned()
        })
    }

    fn recreate(&self) -> Option<String> {
        let (index, outcome) = (self.scenario.index, &self.forecast.outcome);
        let workloads = self.workloads(|pod| {
            let workload = index.workload(pod);
            let owner = index.workload_object(workload);
            owner.is_some_and(|owner| owner.recreate) && outcome[&workload.title].terminating.1 > 0
        })?;
        Some(format!(
            "The next Recreate rollout of {workloads} will hang on the pod that stays Terminating."
        ))
    }

    fn finalizers(&self) -> Option<String> {
        let index = self.scenario.index;
        let workloads = self.workloads(|pod| {
            index.pod(pod).held_by_finalizer && index.replaces(pod).waits_until_gone()
        })?;
        Some(format!(
            "Pods of {workloads} have finalizers, which are assumed to be removed promptly."
        ))
    }

    fn starvation(&self) -> Option<String> {
        let nodes = &self.scenario.nodes.scenario;
        let failing = |key| {
            nodes
                .groups
                .iter()
                .filter(move |group| group.class.zone.0 == key && group.class.fails())
        };
        let is_starved = |key| failing(key).map(|group| group.positions.len()).sum::<usize>() > 1;
        let (zone, _) = nodes.zones.iter().enumerate().find(|(key, zone)| {
            zone.counted == 0
                && is_starved(*key)
                && self.scenario.index.settings.rules == Rules::Upstream
        })?;
        Some(format!(
            "Every node in zone {} has the exclude-disruption label, so they are tainted in random \
             order and with no time limit. The forecast assumes up to {STARVATION} for each.",
            self.scenario.baseline.zones[zone].0
        ))
    }

    fn old_defaults(&self) -> Option<String> {
        let (index, settings) = (self.scenario.index, self.scenario.index.settings);
        let usual = Settings::defaults(settings.version).unreachable_toleration;
        let keeps_usual = |pod: PodId| {
            index.tolerations(pod).iter().any(|toleration| {
                &*toleration.key == UNREACHABLE && toleration.seconds == Some(usual)
            })
        };
        let workloads =
            self.workloads(keeps_usual).filter(|_| settings.unreachable_toleration != usual)?;
        Some(format!(
            "A changed default toleration applies only to new pods. The pods of {workloads} still \
             carry {usual}s."
        ))
    }

    fn missing_owners(&self) -> Option<String> {
        let index = self.scenario.index;
        let has_known_owner = |pod| {
            matches!(
                index.replaces(pod),
                Replaces::OnDeletion | Replaces::OnRemoval { .. } | Replaces::AsJob(_)
            )
        };
        let workloads = self.workloads(|pod| {
            let controller = index.controller(pod);
            has_known_owner(pod)
                && controller.object.is_none()
                && controller.row.is_some_and(|row| row.pods.is_none())
        })?;
        Some(format!(
            "The owners of {workloads} are not in the input. The forecast assumes that they have \
             default policies, and no nodeName in their templates."
        ))
    }

    fn hand_written(&self) -> Option<String> {
        let index = self.scenario.index;
        let gained = |pod| index.tolerations(pod).len() != index.pod(pod).spec.tolerations.len();
        let workloads = self.workloads(|pod| gained(pod) && !index.replaces(pod).is_per_node())?;
        Some(format!(
            "Pods of {workloads} did not come from an API server, so the forecast adds the default \
             tolerations that admission would give them."
        ))
    }

    fn gaps(&self) -> Option<String> {
        let (index, cluster) = (self.scenario.index, self.scenario.index.cluster);
        let strays = index.pods_on_missing_nodes();
        let has_leases = cluster.leases.keys().any(|name| &*name.namespace == NODE_LEASES);
        let is_under_way = self
            .scenario
            .nodes
            .scenario
            .groups
            .iter()
            .any(|group| group.class.initial.is_failing());
        let is_harmed =
            self.forecast.workloads.iter().any(|workload| workload.verdict < Verdict::PerNode);
        let gaps = [
            (!cluster.forbidden.is_empty())
                .then(|| format!("not allowed to list {}", listed(&cluster.forbidden, usize::MAX))),
            (strays > 0)
                .then(|| format!("{} on nodes that are not in the input", count(strays, "pod"))),
            self.nodes(|_, node| node.allocatable.is_empty())
                .map(|nodes| format!("the capacity of {nodes}, which the input does not give")),
            (!has_leases && is_under_way).then(|| {
                "how long the failing nodes have been silent, as the input has no node Leases"
                    .to_owned()
            }),
            (cluster.services.is_empty() && is_harmed)
                .then(|| "traffic, as the input has no Services".to_owned()),
        ];
        let gaps: Vec<String> = gaps.into_iter().flatten().collect();
        (!gaps.is_empty()).then(|| format!("Not judged: {}.", gaps.join("; ")))
    }
}
