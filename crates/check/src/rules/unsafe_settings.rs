use nodeloss_engine::{Fault, first_match};
use nodeloss_index::default_flag;
use nodeloss_input::manifest::Field;
use nodeloss_model::{Effect, Name, PodId, Rules, Source, Span, Toleration, count};

use super::Target;
use super::hair_trigger::SHORTEST;
use super::{Check, Hit, Rule};
use crate::context::Context;
use crate::sites::TemplateKind;
use crate::workload::{CheckedWorkload, Tolerations};
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "unsafe-settings",
    severity: Severity::Warning,
    summary: "A setting of the control plane is unsafe, or does not do what it seems to.",
    finds: "A node monitor grace period under 50 s, or of no more than three heartbeats; \
            `--pod-eviction-timeout`; a default toleration under 10 s, or none; a controller that \
            is switched off; and workloads whose pods still carry an earlier default. A default, \
            a value that you cannot set, and a controller that is switched off are only notes.",
    harm: "A kubelet takes up to 45 s to notice a dead connection to the API server, so with a \
           shorter grace period a control-plane failover can get healthy nodes marked Unknown. \
           `--pod-eviction-timeout` was long ignored, and was removed in 1.27. Admission writes \
           the default into a pod when it is created, so a new default applies only to new pods.",
    remedy: "Keep the grace period at 50 s or more, and shorten tolerations instead. Restart \
             workloads after changing a default.",
    checks: &[Check::Cluster(settings), Check::Workload(old_defaults)],
};

/// Longer than HTTP/2 takes to notice a dead connection.
const SAFE_GRACE: Span = Span::secs(50);
const GRACE: &str = "node-monitor-grace-period";

fn settings(context: &Context<'_>, _: &[CheckedWorkload<'_>]) -> Vec<Hit> {
    let others = [grace(context), switched_off(context)].into_iter().flatten();
    others.chain(defaults(context)).chain(eviction_timeouts(context)).collect()
}

/// On the pod that has the flag, or else on the cluster.
fn at_flag(context: &Context<'_>, pod: Option<&Name>, flag: &str, message: String) -> Hit {
    let cluster =
        || Target { title: "cluster".to_owned(), kind: "Cluster".to_owned(), ..Target::default() };
    // A k3s server has its flags on its Node.
    let server = |pod: &Name| {
        context.cluster.control_plane[pod].node.as_ref().filter(|node| **node == pod.namespace)
    };
    let on_pod = |pod| {
        server(pod).map_or_else(|| context.target("Pod", pod), |node| context.node_target(node))
    };
    let target = pod.map_or_else(cluster, on_pod);
    let field = target.source.and_then(|source| {
        let json = &context.objects[source].json;
        let items = |list: Field| {
            (0..list.get(json).as_array().map_or(0, Vec::len)).map(move |at| list.item(at))
        };
        let lists = items(Field::of("spec.containers"))
            .flat_map(|container| [container.key("command"), container.key("args")]);
        lists.flat_map(items).find(|word| {
            word.get(json).as_str().is_some_and(|word| word.contains(&format!("--{flag}")))
        })
    });
    target.hit(field.unwrap_or_default(), message).subject(flag)
}

fn at_setting(context: &Context<'_>, flag: &str, message: String) -> Hit {
    let is_source =
        |name: &&Name| *context.settings.source(flag) == Source::Observed(name.to_string());
    at_flag(context, context.cluster.control_plane.keys().find(is_source), flag, message)
}

fn is_chosen(context: &Context<'_>, flag: &str) -> bool {
    !matches!(context.settings.source(flag), Source::Assumed | Source::Provider)
        && context.settings.provider.lets_users_set(flag)
}

fn grace(context: &Context<'_>) -> Option<Hit> {
    let (grace, heartbeat) = (context.settings.grace, context.settings.heartbeat_interval);
    let is_default =
        !is_chosen(context, GRACE) || grace == context.settings.version.release().grace;
    let seconds = grace.as_secs_f64();
    if grace <= heartbeat * 3 {
        let message = format!(
            "has a grace period of {seconds}s, with a heartbeat every {}s",
            heartbeat.as_secs_f64()
        );
        let hit = at_setting(context, GRACE, message)
            .so(format!(
                "A node that misses {} is marked Unknown, and its pods leave their Services.",
                count(((grace.0 - 1) / heartbeat.0).max(1) as usize, "heartbeat")
            ))
            .help(format!("Allow at least four heartbeats, and at least {SAFE_GRACE}."));
        return Some(hit.note_if(is_default && !is_chosen(context, "heartbeat-interval")));
    }
    (grace < SAFE_GRACE).then(|| {
        at_setting(
            context,
            GRACE,
            format!(
                "has a grace period of {seconds}s{}",
                if is_default { ", by default" } else { "" }
            ),
        )
        .so("A kubelet takes up to 45s to notice a dead connection, so healthy nodes can be \
             marked Unknown when an API server fails over.")
        .help(match context.settings.provider.lets_users_set(GRACE) {
            true => {
                format!("Set --{GRACE}={SAFE_GRACE} if you can, and shorten tolerations instead.")
            }
            false => format!("{} does not let you set it.", context.settings.provider.title),
        })
        .note_if(is_default)
    })
}

fn defaults(context: &Context<'_>) -> Vec<Hit> {
    if !context.configuration.admits_defaults {
        let flag = "disable-admission-plugins";
        let pod = context.cluster.control_plane.iter().find(|(_, pod)| pod.flag(flag).is_some());
        let hit = at_flag(
            context,
            pod.map(|(name, _)| name),
            flag,
            "has DefaultTolerationSeconds switched off".to_owned(),
        )
        .so("A pod without tolerations of its own is deleted 0s after its node is tainted.");
        return vec![hit.help("Switch the plugin on, or give every workload both tolerations.")];
    }
    let hit = |fault: Fault| {
        let (flag, seconds) =
            (default_flag(fault), context.settings.default_toleration(fault.key()));
        (Span::secs(seconds) < SHORTEST).then(|| {
            at_setting(
                context,
                &flag,
                format!(
                    "gives new pods a default toleration of only {seconds}s for {}",
                    words::taint(fault)
                ),
            )
            .so("Even a brief outage that taints a node evicts every pod on it.")
            .help(format!("Set --{flag} to {} or more.", SHORTEST.0 / 1000))
            .note_if(!is_chosen(context, &flag))
        })
    };
    Fault::ALL.into_iter().filter_map(hit).collect()
}

fn switched_off(context: &Context<'_>) -> Option<Hit> {
    let controllers = &context.settings.controllers;
    let which = match (controllers.node_lifecycle(), controllers.taint_eviction()) {
        _ if context.settings.rules == Rules::Nodeloss => return None,
        (true, true) => return None,
        (false, _) => "node lifecycle",
        (_, false) => "taint eviction",
    };
    let hit =
        at_setting(context, "controllers", format!("has the {which} controller switched off"))
            .so("Pods on a lost node are never deleted, unless something else does it.");
    Some(hit.help("Check that another controller does its job.").note_if(true))
}

fn eviction_timeouts(context: &Context<'_>) -> Vec<Hit> {
    let flag = "pod-eviction-timeout";
    let hit = |(name, value): (&Name, &str)| {
        at_flag(context, Some(name), flag, format!("sets --{flag}={value}, which has no effect"))
            .so(format!(
                "Tolerations decide when pods are evicted, so pods stay for {}s by default. From \
                 1.27 the flag stops the controller manager from starting.",
                context.settings.unreachable_toleration,
            ))
            .help(format!(
                "Remove it. The default is set by the API server's --{} and the matching \
                 not-ready flag.",
                default_flag(Fault::Unreachable)
            ))
    };
    let pods = context.cluster.control_plane.iter();
    pods.filter_map(|(name, pod)| Some(hit((name, &pod.flag(flag)?)))).collect()
}

fn old_defaults(context: &Context<'_>, workload: &CheckedWorkload<'_>) -> Vec<Hit> {
    let upstream = Tolerations::upstream_defaults(context);
    let hit = |fault: Fault| {
        // Otherwise the pods are the better witness of what the default is.
        let source = context.settings.source(&default_flag(fault));
        let is_known = !matches!(source, Source::Assumed | Source::Provider);
        if !is_known || workload.is_patched(context) || !workload.tolerations.is_default(fault) {
            return None;
        }
        let current = context.settings.default_toleration(fault.key());
        let carried = |pod: &PodId| {
            let all = context.index.tolerations(*pod);
            let toleration = &all[first_match(all, fault.taint())?];
            let is_admissions = match workload.site.template_kind {
                TemplateKind::Running => upstream.contains(toleration),
                _ => {
                    *toleration
                        == Toleration::exists(fault.key(), Effect::NoExecute, toleration.seconds)
                }
            };
            let is_by_policy = context.index.pod(*pod).marks.given.of(fault.key());
            toleration
                .seconds
                .filter(|seconds| is_admissions && !is_by_policy && *seconds != current)
        };
        let old: Vec<i64> = workload.site.pods.iter().filter_map(carried).collect();
        let (seconds, taint) = (old.first()?, words::taint(fault));
        let hit = workload
            .hit(
                Field::default(),
                format!(
                    "has {} with an old default toleration of {seconds}s for {taint}",
                    count(old.len(), "pod")
                ),
            )
            .so(format!(
                "They are deleted {seconds}s after the taint, not the {current}s that new pods \
                 get."
            ));
        Some(hit.help("Restart them."))
    };
    Fault::ALL.into_iter().rev().find_map(hit).into_iter().collect()
}
