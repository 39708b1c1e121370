use nodeloss_analysis::node_state::fault_taint;
use nodeloss_analysis::{count, default_flag};
use nodeloss_engine::{Fault, first_match};
use nodeloss_input::manifest::Field;
use nodeloss_model::{Effect, Name, Rules, Source, Span, Toleration};

use super::Target;
use super::hair_trigger::SHORTEST;
use super::{Check, Hit, Rule};
use crate::scene::Scene;
use crate::sites::Nature;
use crate::subject::{Subject, Tolerations};
use crate::{Severity, words};

pub(super) const RULE: Rule = Rule {
    id: "unsafe-settings",
    severity: Severity::Warning,
    summary: "A setting of the control plane is unsafe, or does not do what it seems to.",
    finds: "A grace period under 50 s, or of no more than three heartbeats; \
            `--pod-eviction-timeout`; a default toleration under 10 s, or none; a controller that \
            is switched off; and workloads whose pods still carry an earlier default. A default, \
            a value that you cannot set, and a controller that is switched off are only notes.",
    harm: "A dead connection to the API server takes up to 45 s to notice, so with a shorter \
           grace a control-plane failover marks healthy nodes lost. `--pod-eviction-timeout` was \
           long ignored, and was removed in 1.27. Admission writes the default into a pod once, \
           so a new default reaches only new pods.",
    remedy: "Keep the grace at 50 s or more, and shorten tolerations instead. Restart workloads \
             after changing a default.",
    checks: &[Check::Cluster(settings), Check::Workload(old_defaults)],
};

/// Longer than HTTP/2 takes to notice a dead connection.
const SAFE_GRACE: Span = Span::secs(50);
const GRACE: &str = "node-monitor-grace-period";

fn settings(scene: &Scene<'_>, _: &[Subject<'_>]) -> Vec<Hit> {
    let others = [grace(scene), switched_off(scene)].into_iter().flatten();
    others.chain(defaults(scene)).chain(eviction_timeouts(scene)).collect()
}

/// On the pod that has the flag, or else on the cluster.
fn at_flag(scene: &Scene<'_>, pod: Option<&Name>, flag: &str, message: String) -> Hit {
    let cluster =
        || Target { title: "cluster".to_owned(), kind: "Cluster".to_owned(), ..Target::default() };
    // A k3s server has its flags on its Node.
    let server = |pod: &Name| {
        scene.cluster.control_plane[pod].node.as_ref().filter(|node| **node == pod.namespace)
    };
    let on_pod =
        |pod| server(pod).map_or_else(|| scene.target("Pod", pod), |node| scene.node_target(node));
    let target = pod.map_or_else(cluster, on_pod);
    let field = target.source.and_then(|source| {
        let json = &scene.objects[source].json;
        let items = |list: Field| {
            (0..list.get(json).as_array().map_or(0, Vec::len)).map(move |at| list.item(at))
        };
        let lists = items(Field::of("spec.containers"))
            .flat_map(|own| [own.key("command"), own.key("args")]);
        lists.flat_map(items).find(|word| {
            word.get(json).as_str().is_some_and(|word| word.contains(&format!("--{flag}")))
        })
    });
    target.hit(field.unwrap_or_default(), message)
}

fn at_setting(scene: &Scene<'_>, flag: &str, message: String) -> Hit {
    let is_source =
        |name: &&Name| *scene.settings.source(flag) == Source::Observed(name.to_string());
    at_flag(scene, scene.cluster.control_plane.keys().find(is_source), flag, message)
}

fn is_chosen(scene: &Scene<'_>, flag: &str) -> bool {
    !matches!(scene.settings.source(flag), Source::Assumed | Source::Provider)
        && scene.settings.provider.lets_users_set(flag)
}

fn grace(scene: &Scene<'_>) -> Option<Hit> {
    let (grace, heartbeat) = (scene.settings.grace, scene.settings.heartbeat_interval);
    let is_default = !is_chosen(scene, GRACE) || grace == scene.settings.version.release().grace;
    let seconds = grace.as_secs_f64();
    if grace <= heartbeat * 3 {
        let message = format!(
            "has a grace period of {seconds}s, with a heartbeat every {}s",
            heartbeat.as_secs_f64()
        );
        let hit = at_setting(scene, GRACE, message)
            .so(format!(
                "A node that misses {} is marked lost, and its pods leave their Services.",
                count(((grace.0 - 1) / heartbeat.0).max(1) as usize, "heartbeat")
            ))
            .help(format!("Allow at least four heartbeats, and at least {SAFE_GRACE}."));
        return Some(hit.note_if(is_default && !is_chosen(scene, "heartbeat-interval")));
    }
    (grace < SAFE_GRACE).then(|| {
        at_setting(
            scene,
            GRACE,
            format!(
                "has a grace period of {seconds}s{}",
                if is_default { ", by default" } else { "" }
            ),
        )
        .so("A kubelet takes up to 45s to notice a dead connection, so an API server's failover \
             can mark healthy nodes lost.")
        .help(match scene.settings.provider.lets_users_set(GRACE) {
            true => {
                format!("Set --{GRACE}={SAFE_GRACE} if you can, and shorten tolerations instead.")
            }
            false => format!("{} does not let you set it.", scene.settings.provider.title),
        })
        .note_if(is_default)
    })
}

fn defaults(scene: &Scene<'_>) -> Vec<Hit> {
    if !scene.configuration.admits_defaults {
        let flag = "disable-admission-plugins";
        let pod = scene.cluster.control_plane.iter().find(|(_, pod)| pod.flag(flag).is_some());
        let hit = at_flag(
            scene,
            pod.map(|(name, _)| name),
            flag,
            "has DefaultTolerationSeconds switched off".to_owned(),
        )
        .so("A pod without tolerations of its own is deleted 0s after its node is tainted.");
        return vec![hit.help("Switch the plugin on, or give every workload both tolerations.")];
    }
    let hit = |fault: Fault| {
        let (flag, seconds) = (default_flag(fault), scene.settings.default_toleration(fault.key()));
        (Span::secs(seconds) < SHORTEST).then(|| {
            at_setting(
                scene,
                &flag,
                format!("gives new pods {seconds}s on a node that is {}", words::taint(fault)),
            )
            .so("A blip that taints a node evicts every pod on it.")
            .help(format!("Set --{flag} to {} or more.", SHORTEST.0 / 1000))
            .note_if(!is_chosen(scene, &flag))
        })
    };
    Fault::ALL.into_iter().filter_map(hit).collect()
}

fn switched_off(scene: &Scene<'_>) -> Option<Hit> {
    let controllers = &scene.settings.controllers;
    let which = match (controllers.node_lifecycle(), controllers.taint_eviction()) {
        _ if scene.settings.rules == Rules::Nodeloss => return None,
        (true, true) => return None,
        (false, _) => "node lifecycle",
        (_, false) => "taint eviction",
    };
    let hit = at_setting(scene, "controllers", format!("has the {which} controller switched off"))
        .so("Pods on a lost node are never deleted, unless something else does it.");
    Some(hit.help("Check that its replacement runs.").note_if(true))
}

fn eviction_timeouts(scene: &Scene<'_>) -> Vec<Hit> {
    let flag = "pod-eviction-timeout";
    let hit = |(name, value): (&Name, &str)| {
        at_flag(scene, Some(name), flag, format!("sets --{flag}={value}, which has no effect"))
            .so(format!(
                "Tolerations decide, so pods stay for {}s by default. From 1.27 the flag stops \
                 the controller manager from starting.",
                scene.settings.unreachable_toleration,
            ))
            .help(format!(
                "Take it out. The API server's --{} and its not-ready twin set the default.",
                default_flag(Fault::Unreachable)
            ))
    };
    let pods = scene.cluster.control_plane.iter();
    pods.filter_map(|(name, pod)| Some((name, pod.flag(flag)?))).map(hit).collect()
}

fn old_defaults(scene: &Scene<'_>, subject: &Subject<'_>) -> Vec<Hit> {
    let upstream = Tolerations::upstream_defaults(scene);
    let hit = |fault: Fault| {
        // Otherwise the pods are the better witness of what the default is.
        let source = scene.settings.source(&default_flag(fault));
        let is_known = !matches!(source, Source::Assumed | Source::Provider);
        if !is_known || subject.is_patched(scene) || !subject.tolerations.is_default(fault) {
            return None;
        }
        let current = scene.settings.default_toleration(fault.key());
        let carried = |pod: &usize| {
            let all = scene.index.tolerations(*pod);
            let own = &all[first_match(all, fault_taint(fault))?];
            let is_admissions = match subject.site.nature {
                Nature::Running => upstream.contains(own),
                _ => *own == Toleration::exists(fault.key(), Effect::NoExecute, own.seconds),
            };
            let is_by_policy = scene.index.pod(*pod).marks.given.of(fault.key());
            own.seconds.filter(|seconds| is_admissions && !is_by_policy && *seconds != current)
        };
        let old: Vec<i64> = subject.site.pods.iter().filter_map(carried).collect();
        let (seconds, taint) = (old.first()?, words::taint(fault));
        let hit = subject
            .hit(
                Field::default(),
                format!(
                    "has {} with an old default of {seconds}s for {taint}",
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
