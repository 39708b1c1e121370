//! Says in a few words why a workload fares as it does.

use std::rc::Rc;

use nodeloss_engine::{Deletion, Fault, Pace, Stay, stay};
use nodeloss_model::{Effect, OUT_OF_SERVICE, Span, Taint, Time, Toleration};

use super::aftermath::{Life, Run, Wait};
use super::census::Subject;
use super::fate::Cause;
use super::harm::Harm;
use super::history::{Change, History};
use super::report::{Serving, Verdict};
use super::world::{Staging, World};
use crate::Unmodelled;
use crate::index::{Index, PodId};
use crate::node_state::{Kubelet, fault_taint};
use crate::placement::{Attachment, Layout, Moment, attachment};
use crate::present::Standing;
use crate::workloads::Policy;

/// What the answer turns on, if the model cannot judge that.
pub(super) fn doubt(world: &World<'_>, subject: &Subject, runs: &[Rc<Run>]) -> Option<String> {
    let index = world.index;
    let lives = || runs.iter().flat_map(|run| subject.lives(run));
    let mut deleted =
        lives().filter(|life| life.exit.deleted.is_some() && world.is_exposed(life.origin));
    let unknown_owner = deleted.find_map(|life| match index.policy(life.origin) {
        Policy::Unknown(kind) => {
            Some(format!("how its owner ({kind}) replaces a pod is not known"))
        }
        _ => None,
    });
    unknown_owner.or_else(|| {
        let is_replacement = |life: &&Life| {
            life.generation > 0 || world.roster.successors.values().any(|new| *new == life.origin)
        };
        lives().filter(is_replacement).find_map(|life| {
            let pod = index.pod(life.origin);
            let gate = world.gate_for(life.origin).map(|gate| &world.ground.lifelines.gates[gate]);
            if let Some(gate) = gate.filter(|gate| !gate.locks_itself) {
                return Some(format!(
                    "its replacements are refused until webhook {} has a backend",
                    gate.webhook.name
                ));
            }
            let provider = index.settings.provider;
            let gets_a_node = provider.repair.is_some_and(|repair| repair.replaces)
                && is_repaired(world, life.course);
            let is_unknown = |claim: &&_| {
                attachment(index.cluster, &pod.name.sibling(claim)) == Attachment::Unknown
            };
            match (&life.wait, Unmodelled::of(index.cluster, &index.replacement(life.origin).spec))
            {
                (Some(Wait::NoNode(why)), _) if why.preemption && life.binding.is_none() => {
                    Some(format!("Pending ({why}) unless it preempts pods of lower priority"))
                }
                (Some(Wait::NoNode(why)), _)
                    if world.ground.has_autoscaler && life.binding.is_none() =>
                {
                    Some(format!("Pending ({why}) unless the cluster's autoscaler adds a node"))
                }
                (Some(Wait::NoNode(why)), _) if gets_a_node && life.binding.is_none() => {
                    Some(format!(
                        "Pending ({why}) unless it fits on the node that {} starts instead",
                        provider.title
                    ))
                }
                (_, Some(unmodelled)) => Some(unmodelled.to_string()),
                _ => (pod.spec.claims.iter().find(is_unknown)).map(|claim| {
                    format!(
                        "the volume of claim {claim} is not in the input, and may not follow it"
                    )
                }),
            }
        })
    })
}

fn is_repaired(world: &World<'_>, course: usize) -> bool {
    world.courses()[course].histories.iter().any(|history| history.repair_begins().is_some())
}

/// `run` is the worst one, and `any` is one of the workload's pods on a failing node.
pub(super) fn why(
    harm: &Harm<'_>,
    run: &Run,
    any: PodId,
    verdict: Verdict,
    serving: Serving,
) -> String {
    let (world, index) = (harm.world, harm.world.index);
    if verdict == Verdict::PerNode {
        let what =
            if *index.policy(any) == Policy::Static { "a static pod" } else { "a DaemonSet pod" };
        return format!("{what} goes with its node");
    }
    let chain = |first| -> Vec<&Life> {
        std::iter::successors(Some(first), |life: &&Life| Some(&run.lives[life.successor?]))
            .collect()
    };
    let firsts =
        harm.subject.lives(run).filter(|life| life.generation == 0 && harm.is_wanted(life.origin));
    let chains = firsts.filter(|life| world.is_exposed(life.origin)).map(chain);
    let Some(lives) =
        chains.max_by_key(|lives| serves_from(lives[lives.len() - 1]).unwrap_or(Time::MAX))
    else {
        let why = if index.pod(any).terminating {
            "its pods here are already deleted and replaced"
        } else {
            "its pods here were not Ready anyway"
        };
        return why.to_owned();
    };
    let (first, last) = (lives[0], lives[lives.len() - 1]);
    let story = match serves_from(last) {
        None => why_never(world, run, &lives),
        Some(_) if first.exit.deleted.is_none() => why_it_stays(world, first),
        Some(_) => why_so_long(world, &lives),
    };
    let provider = index.settings.provider.title;
    let may_be_repaired = world.cast.groups.iter().any(|group| group.role.repair.is_some());
    let repair =
        world.courses()[first.course].histories.iter().filter_map(History::repair_begins).min();
    let story = match (serves_from(last), repair) {
        (Some(back), Some(begins)) if back > begins => {
            format!("it waits for {provider} to repair the node")
        }
        (None, None) if may_be_repaired && verdict == Verdict::MayNotRecover => {
            format!("{story}. {provider} may repair the node")
        }
        _ => story,
    };

    match serving.before {
        _ if verdict != Verdict::Down => story,
        1 => format!("only replica; {story}"),
        2 => format!("both replicas are lost; {story}"),
        all => format!("all {all} replicas are lost; {story}"),
    }
}

/// When it starts to serve for good.
fn serves_from(life: &Life) -> Option<Time> {
    life.presence
        .last()
        .filter(|(_, look)| look.is_endpoint(false) && !look.dead)
        .map(|(at, _)| *at)
}

fn why_never(world: &World<'_>, run: &Run, lives: &[&Life]) -> String {
    let (index, last) = (world.index, lives[lives.len() - 1]);
    let controller = index.controller(last.origin);
    let pinned = controller.object.and_then(|owner| owner.pinned_to.as_ref());
    if lives.len() > 1 && last.exit.cause != Some(Cause::JobFailed) {
        match (&last.binding, &last.wait, pinned) {
            (None, Some(Wait::NoNode(why)), _) => {
                return format!("its replacement stays Pending: {why}");
            }
            (None, ..) => {
                return "other workloads' replacements may take the room that it needs".to_owned();
            }
            (_, Some(Wait::Volume), _) if last.running.is_none() && last.exit.deleted.is_none() => {
                return format!(
                    "its ReadWriteOnce volume stays attached to the old node; {}",
                    remedy(world, lives[0])
                );
            }
            (.., Some(node)) if run.endless => {
                return format!(
                    "nodeName binds each replacement to {node}, where it is deleted in turn"
                );
            }
            (.., Some(node)) => return format!("nodeName binds its replacement to {node}"),
            _ if run.endless => {
                return "it tolerates the lost node, so replacements can land there again"
                    .to_owned();
            }
            _ if last.exit.deleted.is_none() => {
                return format!(
                    "its replacement can land on a lost node; {}",
                    why_not_deleted(world, last)
                );
            }
            _ => {}
        }
    }
    match (&controller.policy, &last.wait) {
        _ if last.exit.deleted.is_none() => why_not_deleted(world, last),
        (_, Some(Wait::JobFailed)) if &*index.workload(last.origin).kind == "CronJob" => {
            "this run uses up its retries and fails; the next starts on schedule".to_owned()
        }
        (_, Some(Wait::JobFailed)) => "the loss uses up the Job's retries, and it fails".to_owned(),
        (_, Some(Wait::Webhook)) => {
            let gate = world
                .gate_for(last.origin)
                .map(|gate| &world.ground.lifelines.gates[gate].webhook.name);
            format!(
                "webhook {} refuses its replacement: it has no backend, and covers its own pods",
                gate.cloned().unwrap_or_default()
            )
        }
        (_, Some(Wait::Predecessor)) => {
            "an OrderedReady StatefulSet waits for a lower ordinal".to_owned()
        }
        (Policy::Stateful { .. }, _) => {
            format!("a StatefulSet waits for the lost kubelet; {}", remedy(world, last))
        }
        (Policy::Job(_), _) => {
            format!("this Job waits for the kubelet to fail its pod; {}", remedy(world, last))
        }
        (Policy::Bare, _) => "a bare pod is deleted, and nothing replaces it".to_owned(),
        _ => "its pod is deleted, and not replaced".to_owned(),
    }
}

/// What frees a pod that is stuck Terminating. Fencing a machine that still runs gives a volume
/// two writers, so that advice never comes without its condition.
fn remedy(world: &World<'_>, stuck: &Life) -> String {
    let (index, staging) = (world.index, Staging::new(world, stuck.course));
    let node_state =
        |node| staging.history_in_cast(node).map(|history| history.state_at(Time::MAX));
    let mut layout = Layout::default();
    for pod in
        index.controller(stuck.origin).pods.iter().copied().filter(|pod| world.is_exposed(*pod))
    {
        if let Some(node) = index.node_of(pod) {
            layout.terminate(index, pod, node);
            layout.remove(index, pod, node);
        }
    }
    let attempt =
        world.placer.attempt(stuck.origin, Moment { layout: &layout, node_state: &node_state });
    let nodes = 0..index.cluster.nodes.len();
    let home = stuck.binding.as_ref().and_then(|binding| node_state(binding.node));
    if !nodes.clone().any(|node| attempt.check(node).is_ok()) {
        format!("repair the node, as no other fits: {}", attempt.explain(nodes))
    } else if home.is_some_and(|state| state.kubelet == Kubelet::Silent && !state.deleted)
        && world.courses().iter().flat_map(|it| &it.histories).any(|it| it.powered_off().is_some())
    {
        "it is freed only if the controller fences its node".to_owned()
    } else if home.is_some_and(|state| state.deleted) {
        "confirm that the machine is off, then release what it holds by hand".to_owned()
    } else if home.is_some_and(|state| state.kubelet == Kubelet::Sick) {
        "repair the node, or power it off and then fence it".to_owned()
    } else {
        "confirm that the machine is off, then fence it".to_owned()
    }
}

fn why_not_deleted(world: &World<'_>, life: &Life) -> String {
    let (index, settings) = (world.index, world.index.settings);
    let Some(slot) = life.binding.as_ref().and_then(|binding| world.cast.slot_of(binding.node))
    else {
        return "it does not turn Ready".to_owned();
    };
    let end = world.courses()[life.course].histories[slot].state_at(Time::MAX);
    let fault = end.ready.and_then(Fault::of).unwrap_or(Fault::Unreachable);
    let zone = world.cast.group(slot).role.zone;
    let pace = world.courses()[life.course]
        .paces
        .iter()
        .rfind(|change| change.zone == zone)
        .map(|change| change.pace);
    let taint = std::slice::from_ref(fault_taint(fault));
    match pace {
        _ if world.cast.blackouts.last().is_some_and(|(_, is_out)| *is_out) => {
            "the control plane is down, so nothing fails over".to_owned()
        }
        _ if !settings.controllers.node_lifecycle() => {
            "the node lifecycle controller is switched off".to_owned()
        }
        _ if stay(index.tolerations(life.origin), taint) == Stay::Forever => {
            format!("it tolerates {} for ever", Taint::short_key(fault.key()))
        }
        _ if !settings.controllers.taint_eviction() => "taint eviction is switched off".to_owned(),
        Some(Pace::AllZonesDown) => "every zone is down, so eviction stops".to_owned(),
        Some(Pace::Halted) => {
            format!("eviction halts: most of small zone {} is down", world.cast.zones[zone.0].name)
        }
        _ if pace.unwrap_or(Pace::Normal).rate(settings) == 0.0 => {
            "the eviction rate is 0".to_owned()
        }
        _ => "its node is never tainted".to_owned(),
    }
}

fn why_it_stays(world: &World<'_>, life: &Life) -> String {
    let slot = life.binding.as_ref().and_then(|binding| world.cast.slot_of(binding.node));
    let returns = slot.is_some_and(|slot| {
        world.courses()[life.course].histories[slot].state_at(Time::MAX).is_working()
    });
    if returns {
        return "its node returns before it is deleted".to_owned();
    }
    format!("it stays Ready on the NotReady node: {}", why_not_deleted(world, life))
}

fn why_so_long(world: &World<'_>, lives: &[&Life]) -> String {
    let (index, first, last) = (world.index, lives[0], lives[lives.len() - 1]);
    let mut parts = vec![match &first.exit.cause {
        Some(Cause::Taint(deletion)) => toleration(index, first.origin, deletion),
        Some(Cause::NodeDeleted) => "removed once its Node is deleted".to_owned(),
        Some(Cause::Fenced) => "released once its node is fenced".to_owned(),
        Some(Cause::JobFailed) | None => "already Terminating".to_owned(),
    }];
    let held_until = first.binding.as_ref().and_then(|it| Standing::of(index, it.node).held_until);
    if let Some(end) = held_until.filter(|end| first.exit.deleted >= Some(*end)) {
        let left = Span::secs((end - Time::ZERO).0 / 1000);
        parts.push(format!("the hold on its node stops deletions for another {left}"));
    }
    if let Some(wait) = queue_wait(world, first) {
        parts.push(format!("up to {wait} in the zone's queue"));
    }
    if index.policy(first.origin).waits_until_gone() && first.exit.gone > first.exit.deleted {
        parts.push("replaced once the old pod is gone".to_owned());
    }
    let waits = [first.wait.as_ref(), last.wait.as_ref()];
    parts.extend(waits.into_iter().flatten().map(|wait| match wait {
        Wait::NoNode(_) | Wait::Outbid => "waits for a node".to_owned(),
        Wait::Volume => "waits for its volume to detach".to_owned(),
        Wait::Predecessor => "waits for a lower ordinal".to_owned(),
        Wait::Webhook => "waits for a webhook".to_owned(),
        Wait::Backoff | Wait::JobFailed => "Job back-off".to_owned(),
    }));
    if lives.len() > 2 {
        parts.push("a replacement can land on a lost node".to_owned());
    }
    parts.join("; ")
}

/// The longest that the pod's node may wait for its taint behind others, where that is notable.
fn queue_wait(world: &World<'_>, life: &Life) -> Option<Span> {
    let group = world.cast.group(world.cast.slot_of(life.binding.as_ref()?.node)?);
    let histories = world
        .courses()
        .iter()
        .take(4)
        .flat_map(|course| &course.histories[group.slots.clone()][group.slots.len() - 1..]);
    let waits = histories.filter_map(|history| {
        let (failed, _) = history
            .changes
            .iter()
            .find(|(_, change)| matches!(change, Change::Unknown | Change::Sick))?;
        Some(history.first_taint()? - *failed)
    });
    let longest = Span::secs(waits.max()?.0 / 1000);
    let by_queue = matches!(&life.exit.cause, Some(Cause::Taint(deletion)) if &*deletion.taint.key != OUT_OF_SERVICE);
    (by_queue && world.cast.nodes.len() > 1 && longest > world.index.settings.monitor_period)
        .then_some(longest)
}

fn toleration(index: &Index<'_>, pod: PodId, deletion: &Deletion) -> String {
    let key = Taint::short_key(&deletion.taint.key);
    let Some(own) = deletion.toleration.map(|position| &index.tolerations(pod)[position]) else {
        return format!("it does not tolerate {key}");
    };
    let seconds = own.seconds.unwrap_or_default();
    let has_default_shape =
        *own == Toleration::exists(&deletion.taint.key, Effect::NoExecute, own.seconds);
    if has_default_shape
        && Fault::from_key(&own.key).is_some()
        && index.pod(pod).marks.given.of(&own.key)
    {
        return format!("{seconds}s toleration (by policy)");
    }
    let is_default = match index.controller(pod).object {
        Some(owner) => has_default_shape && !owner.template.tolerations.contains(own),
        None => {
            has_default_shape && seconds == index.settings.default_toleration(&deletion.taint.key)
        }
    };
    format!("{seconds}s toleration{}", if is_default { " (cluster default)" } else { "" })
}
