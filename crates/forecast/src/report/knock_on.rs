//! Names what a loss takes that a recovery itself depends on.

use std::collections::BTreeSet;

use nodeloss_index::ControlPlanePart;
use nodeloss_model::{PodId, Step, count, listed};

use super::json::{Dependency, KnockOn};
use crate::pods::ResolvedScenario;
use crate::scenario::stopped_hosts;

const NAMES_SHOWN: usize = 3;

pub(crate) fn knock_on(scenario: &ResolvedScenario<'_>, steps: &[Step]) -> Vec<KnockOn> {
    let (index, dependencies) = (scenario.index, &scenario.baseline.dependencies);
    let owners = |pods: &[PodId]| {
        listed(
            pods.iter().map(|pod| &*index.workload(*pod).title).collect::<BTreeSet<_>>(),
            NAMES_SHOWN,
        )
    };
    let stopped = stopped_hosts(scenario.baseline, steps);
    let control_plane = dependencies.control_plane.iter().filter_map(|hosts| {
        let (_, stopped) =
            stopped.iter().find(|(_, stopped)| hosts.fail_without(index, stopped))?;
        let (kind, what) = match hosts.part {
            ControlPlanePart::Etcd => {
                let (left, all) = (hosts.left(index, stopped), count(hosts.nodes.len(), "member"));
                (Dependency::EtcdQuorum, format!("etcd's quorum ({left} of {all} left)"))
            }
            ControlPlanePart::ApiServer => (Dependency::ApiServer, "every API server".to_owned()),
        };
        let detail = match hosts.are_known {
            true => format!("This loss takes down {what}, so nothing fails over at all."),
            false => {
                format!(
                    "Going by the nodes' role labels, this loss may take down {what}. If so, \
                     nothing fails over at all."
                )
            }
        };
        Some(KnockOn { kind, certain: hosts.are_known, detail })
    });
    let takes_dns = !dependencies.dns.is_empty()
        && dependencies.dns.iter().all(|pod| scenario.displaced.contains(*pod));
    let dns = takes_dns.then(|| KnockOn {
        kind: Dependency::Dns,
        certain: true,
        detail: format!(
            "This loss takes down all of cluster DNS ({}). Until DNS is back, no workload can \
             resolve Service names.",
            owners(&dependencies.dns)
        ),
    });
    let webhooks =
        scenario.closed_webhooks.iter().map(|webhook| &dependencies.webhooks[*webhook]).map(
            |closed| KnockOn {
                kind: Dependency::Webhook,
                certain: !closed.webhook.is_conditional,
                detail: format!(
                    "This loss takes down every backend of the fail-closed webhook {} ({}), which \
                     must admit replacement pods.{}",
                    closed.webhook.name,
                    owners(&closed.backends),
                    if closed.blocks_itself {
                        " The webhook also applies to its own pods, so it cannot recover by itself."
                    } else {
                        ""
                    }
                ),
            },
        );
    control_plane.chain(dns).chain(webhooks).collect()
}
