//! Every command that an explanation offers, with its risk. They are printed, never run.
//!
//! Whatever removes a pod without its kubelet's word is made by [`Kubectl::once_off`], and so cannot
//! come without its warning.

use nodeloss_engine::fencing::Mark;
use nodeloss_input::distribution::{Distribution, kubelet_unit};
use nodeloss_model::{Name, Node, OUT_OF_SERVICE, Pod, shell_word};

use super::{Stage, Step};

const READS: &str = "None; it only reads.";
const INFORMS: &str = "It changes nothing, but may show the cause.";
const TWO_WRITERS: &str = "If the machine is still running, two copies of a pod write to the \
    same data. With --fence-config FILE in place of --confirmed-off, nodeloss powers it off and \
    confirms that itself.";

macro_rules! once_off {
    ($before:literal, $after:literal) => {
        OnceOff(concat!($before, " first confirm that the machine is off", $after))
    };
}

/// An action whose words include the warning.
struct OnceOff(&'static str);

/// How to reach the cluster that was read, so that a pasted command does not go to another.
#[derive(Debug, Clone)]
pub struct Kubectl {
    flags: String,
}

/// With its kind in front, a name cannot pass for a flag.
fn node_ref(node: &Node) -> String {
    shell_word(&format!("node/{}", node.name))
}

/// For the commands that do not take `node/NAME`. No flag may follow it.
fn bare_name(node: &Node) -> String {
    let end_of_flags = if node.name.starts_with('-') { "-- " } else { "" };
    format!("{end_of_flags}{}", shell_word(&node.name))
}

fn object(kind: &str, Name { namespace, name }: &Name) -> String {
    format!("{} -n {}", shell_word(&format!("{kind}/{name}")), shell_word(namespace))
}

fn deletion(pod: &Pod) -> String {
    format!("delete {} --wait=false", object("pod", &pod.name))
}

impl Kubectl {
    pub fn new(kubeconfig: Option<&str>, context: Option<&str>) -> Self {
        let flags = [("--kubeconfig", kubeconfig), ("--context", context)];
        let given = flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_word(value?))));
        Self { flags: given.collect() }
    }

    fn kubectl(&self, arguments: &str) -> String {
        format!("kubectl{} {arguments}", self.flags)
    }

    fn fence_command(&self, node: &Node) -> String {
        format!("nodeloss fence{} --confirmed-off {}", self.flags, bare_name(node))
    }

    fn step(
        &self,
        stage: Stage,
        action: &'static str,
        arguments: &str,
        gain: impl Into<String>,
        risk: &'static str,
    ) -> Step {
        Step { stage, action, command: self.kubectl(arguments), gain: gain.into(), risk }
    }

    fn read(&self, action: &'static str, arguments: &str) -> Step {
        self.step(Stage::Triage, action, arguments, INFORMS, READS)
    }

    fn once_off(
        &self,
        OnceOff(action): OnceOff,
        command: String,
        gain: String,
        risk: &'static str,
    ) -> Step {
        Step { stage: Stage::Fence, action, command, gain, risk }
    }

    pub(super) fn describe_node(&self, node: &Node) -> Step {
        self.read("Read the node's conditions and Events.", &format!("describe {}", node_ref(node)))
    }

    pub(super) fn describe_pod(&self, pod: &Pod) -> Step {
        self.read("Read the pod's Events.", &format!("describe {}", object("pod", &pod.name)))
    }

    pub(super) fn describe(&self, kind: &str, name: &Name) -> Step {
        self.read("Read its status and Events.", &format!("describe {}", object(kind, name)))
    }

    pub(super) fn save_pod(&self, pod: &Pod) -> Step {
        let action =
            "Nothing replaces a pod with no owner. Save its manifest so that you can recreate it.";
        self.read(action, &format!("get {} -o yaml", object("pod", &pod.name)))
    }

    pub(super) fn check_api_path(&self) -> Step {
        let action = "Check the API server, then the load balancer, DNS and certificates between \
            it and the nodes. Delete and fence nothing: the pods are probably running.";
        self.read(action, "get --raw '/readyz?verbose'")
    }

    pub(super) fn find_leader(&self, lease: &Name) -> Step {
        let action = "Find the controller's leader, and read its log.";
        self.read(action, &format!("get {} -o yaml", object("lease", lease)))
    }

    pub(super) fn diagnose(&self) -> Step {
        let action = "On the machine, if you can reach it, find the cause.";
        Step {
            stage: Stage::Triage,
            action,
            command: "sudo nodeloss triage".to_owned(),
            gain: INFORMS.to_owned(),
            risk: READS,
        }
    }

    pub(super) fn restart_kubelet(&self, node: &Node, gain: String) -> Step {
        Step {
            stage: Stage::Repair,
            action: "On the machine, fix the cause. Often it is enough to restart the kubelet.",
            command: format!("sudo systemctl restart {}", kubelet_unit(node)),
            gain,
            risk: "When the kubelet reconnects, it kills the pods that were deleted meanwhile.",
        }
    }

    pub(super) fn restart_manager(&self, distribution: Option<Distribution>) -> Step {
        let crictl =
            distribution.map_or("crictl".to_owned(), |it| it.crictl(&it.default_data_folder()));
        Step {
            stage: Stage::Repair,
            action: "On the leader's host, stop the controller manager; its kubelet starts another.",
            command: format!(
                "sudo {crictl} stop $(sudo {crictl} ps -q --name kube-controller-manager)"
            ),
            gain: "If it was stalled, lost nodes are marked and tainted again, and their pods evicted.".to_owned(),
            risk: "Every grace period and every countdown starts again.",
        }
    }

    pub(super) fn delete_pod(&self, pod: &Pod, gain: String) -> Step {
        self.step(
            Stage::Repair,
            "To get a replacement now, delete the pod.",
            &deletion(pod),
            gain,
            "It cannot be undone. If the node is only cut off, the old pod keeps running.",
        )
    }

    /// `position` is in the pod's list of tolerations.
    pub(super) fn hold_pod(&self, pod: &Pod, position: usize) -> Step {
        let patch = format!(
            r#"[{{"op":"remove","path":"/spec/tolerations/{position}/tolerationSeconds"}}]"#
        );
        self.step(
            Stage::Repair,
            "To cancel the timer, remove tolerationSeconds. Setting it again starts a new timer.",
            &format!("patch {} --type json -p '{patch}'", object("pod", &pod.name)),
            format!("{} is not deleted at its old deadline.", pod.name),
            "Until tolerationSeconds is set again, the pod never fails over.",
        )
    }

    pub(super) fn drain(&self, node: &Node) -> Step {
        self.step(
            Stage::Repair,
            "Cordon and drain the node, while it is Ready.",
            &format!("drain {} --ignore-daemonsets", node_ref(node)),
            format!("The next failure of {} hits none of the pods that can move.", node.name),
            "Its pods restart elsewhere, if there is capacity. The node stays cordoned until you \
             uncordon it.",
        )
    }

    pub(super) fn let_unready_go(&self, budget: &Name) -> Step {
        let patch = r#"{"spec":{"unhealthyPodEvictionPolicy":"AlwaysAllow"}}"#;
        self.step(
            Stage::Repair,
            "Let the PodDisruptionBudget allow the eviction of pods that are not Ready.",
            &format!("patch {} --type merge -p '{patch}'", object("pdb", budget)),
            format!("{budget} no longer holds up the drain."),
            "From then on any drain may evict its unready pods, including those about to become \
             Ready.",
        )
    }

    /// `twin` is a NoSchedule taint, as kubectl spells it. With none, the node is cordoned.
    pub(super) fn keep_pods_off(&self, node: &Node, twin: Option<&str>, gain: String) -> Step {
        let arguments = match twin {
            Some(twin) => format!("taint node {} {}", bare_name(node), shell_word(twin)),
            None => format!("cordon {}", node_ref(node)),
        };
        let risk = "A replacement stays Pending if no other node can take it. The node takes no \
                    such pod until you undo this.";
        self.step(
            Stage::Repair,
            "Keep the replacements off the tainted node.",
            &arguments,
            gain,
            risk,
        )
    }

    pub(super) fn unfence(&self, node: &Node, is_lost: bool) -> Step {
        Step {
            stage: Stage::Repair,
            action: match is_lost {
                true => {
                    "The node is fenced. Once the machine is repaired, and its old pods and mounts \
                     are gone, unfence it."
                }
                false => "The node is back. Once its old pods and mounts are gone, unfence it.",
            },
            gain: format!("{} can take pods again.", node.name),
            command: match Mark::of(node) {
                Mark::Own => format!("nodeloss unfence{} {}", self.flags, bare_name(node)),
                _ => self.kubectl(&format!("taint node {} {OUT_OF_SERVICE}-", bare_name(node))),
            },
            risk: "If the machine was never restarted, it may still write to volumes that its old \
                   pods left mounted.",
        }
    }

    /// Unless `may_be_off`, its kubelet is still heard from.
    pub(super) fn fence(&self, node: &Node, may_be_off: bool, gain: String) -> Step {
        let action = match may_be_off {
            true => once_off!(
                "To release its pods and volumes,",
                ", at its console or your cloud provider. Then:"
            ),
            false => once_off!(
                "The machine is still running. To abandon it, power it off. Before you fence it,",
                ". Then:"
            ),
        };
        self.once_off(action, self.fence_command(node), gain, TWO_WRITERS)
    }

    pub(super) fn fence_and_delete(&self, node: &Node, pod: &Pod, gain: String) -> Step {
        self.once_off(
            once_off!("No taint deletes this pod. To release it,", ". Then:"),
            format!("{} && {}", self.fence_command(node), self.kubectl(&deletion(pod))),
            gain,
            TWO_WRITERS,
        )
    }

    pub(super) fn delete_fenced_pod(&self, pod: &Pod, gain: String) -> Step {
        self.once_off(
            once_off!("The node is fenced, so deleting this pod removes it:", ". Then:"),
            self.kubectl(&deletion(pod)),
            gain,
            "If the machine is still running, two copies of the pod run.",
        )
    }

    pub(super) fn delete_node(&self, node: &Node, gain: String) -> Step {
        self.once_off(
            once_off!(
                "To let eviction resume in the zone, abandon one of these nodes:",
                ". Then delete its Node:"
            ),
            self.kubectl(&format!("delete {}", node_ref(node))),
            gain,
            "Its pods are force-deleted, and eviction resumes on the zone's other lost nodes.",
        )
    }
}
