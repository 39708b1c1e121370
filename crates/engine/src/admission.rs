//! The tolerations that pods get without asking.

use nodeloss_model::{Effect, NOT_READY, Settings, Toleration, UNREACHABLE, UNSCHEDULABLE};

use crate::conditions::{NETWORK_UNAVAILABLE, PRESSURES};

/// `plugin/pkg/admission/defaulttolerationseconds/admission.go`.
///
/// Only key and effect are examined, so a toleration can suppress the default and still not match.
pub fn add_default_tolerations(tolerations: &mut Vec<Toleration>, settings: &Settings) {
    for key in [NOT_READY, UNREACHABLE] {
        let seconds = settings.default_toleration(key);
        let suppresses = |toleration: &Toleration| {
            (toleration.key.is_empty() || &*toleration.key == key)
                && toleration.effect.is_none_or(|effect| effect == Effect::NoExecute)
        };
        if !tolerations.iter().any(suppresses) {
            tolerations.push(Toleration::exists(key, Effect::NoExecute, Some(seconds)));
        }
    }
}

/// `pkg/controller/daemon/util/daemonset_util.go`. A template's own copy loses its seconds.
pub fn add_daemon_tolerations(tolerations: &mut Vec<Toleration>, host_network: bool) {
    let no_execute = [NOT_READY, UNREACHABLE].map(|key| (key, Effect::NoExecute));
    let no_schedule = PRESSURES
        .into_iter()
        .chain([UNSCHEDULABLE])
        .chain(host_network.then_some(NETWORK_UNAVAILABLE))
        .map(|key| (key, Effect::NoSchedule));
    for (key, effect) in no_execute.into_iter().chain(no_schedule) {
        let added = Toleration::exists(key, effect, None);
        for toleration in tolerations.iter_mut() {
            if (Toleration { seconds: None, ..toleration.clone() }) == added {
                toleration.seconds = None;
            }
        }
        if !tolerations.contains(&added) {
            tolerations.push(added);
        }
    }
}

/// What the kubelet adds to a pod that it reads from a file (`pkg/kubelet/config/common.go`).
pub fn static_pod_toleration() -> Toleration {
    Toleration::exists("", Effect::NoExecute, None)
}
