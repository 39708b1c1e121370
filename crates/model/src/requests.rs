//! What a pod's containers request, and what the scheduler reserves for them together.

use crate::{Resources, Text};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Requests {
    /// Init containers first, in order.
    pub containers: Vec<ContainerRequests>,
    /// `spec.resources`, which overrides the containers' sum.
    pub pod: Resources,
    pub overhead: Resources,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ContainerRequests {
    pub name: Text,
    /// An init container that is not a sidecar, and so ends before the next one starts.
    pub runs_once: bool,
    pub requests: Resources,
}

impl Requests {
    /// `PodRequests` in `k8s.io/component-helpers/resource/helpers.go`, and one of the node's `pods`.
    pub fn total(&self) -> Resources {
        let (mut running, mut while_starting) = (Resources::default(), Resources::default());
        for container in &self.containers {
            if container.runs_once {
                let mut with_sidecars = running.clone();
                with_sidecars.add(&container.requests);
                while_starting.raise_to(&with_sidecars);
            } else {
                running.add(&container.requests);
            }
        }
        running.raise_to(&while_starting);
        running.override_with(&self.pod);
        running.add(&self.overhead);
        running.set(&"pods".into(), 1);
        running
    }
}
