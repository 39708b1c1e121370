//! The easy mix: 30 pods on each node, one pool with capacity to spare, and no volumes.

use std::io;

use crate::common::pod_spec::pod_spec;
use crate::objects::{self, DAEMON_CPU, DAEMONS, Emit, Workload, ZONE};

const PODS_PER_NODE: usize = 30;
const REPLICAS: [usize; 10] = [1, 2, 2, 3, 3, 4, 6, 10, 24, 100];

pub fn generate(nodes: usize, emit: Emit<'_>) -> io::Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..nodes).try_for_each(|number| emit(&objects::node(number)))?;
    for name in DAEMONS {
        let spec = pod_spec(name, None, DAEMON_CPU);
        Workload::new("DaemonSet", "kube-system", name, spec).emit(0..nodes, emit)?;
    }
    let (mut placed, pods) = (0, nodes * (PODS_PER_NODE - DAEMONS.len()));
    for number in 0.. {
        let replicas = REPLICAS[rng.usize(..REPLICAS.len())].min(pods - placed).min(nodes / 2);
        if replicas == 0 {
            break;
        }
        let (namespace, name) = (format!("group-{}", number / 50), format!("service-{number}"));
        let tolerated = if rng.u8(..4) == 0 { 30 } else { 300 };
        let spec = pod_spec(&name, Some(tolerated), [100, 200, 500][rng.usize(..3)]);
        let rule = rng.u8(..5);
        let kind = if rng.u8(..10) == 0 { "StatefulSet" } else { "Deployment" };
        let mut workload = Workload::new(kind, &namespace, &name, spec);
        match rule {
            0 => workload.avoid(&workload.selector()),
            1 => workload.spread(&[(ZONE, "DoNotSchedule")]),
            _ => {}
        }
        workload.emit((placed..placed + replicas).map(|pod| pod % nodes), emit)?;
        placed += replicas;
    }
    Ok(())
}
