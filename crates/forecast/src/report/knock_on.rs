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
            true => format!("It takes {what}, so nothing fails over at all."),
            false => {
                format!("By the nodes' roles it may take {what}; then nothing fails over at all.")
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
            "It takes all of cluster DNS ({}). Until that is back, Service names do not resolve, in any workload.",
            owners(&dependencies.dns)
        ),
    });
    let webhooks = scenario
        .closed_webhooks
        .iter()
        .map(|webhook| &dependencies.webhooks[*webhook])
        .map(|closed| KnockOn {
            kind: Dependency::Webhook,
            certain: !closed.webhook.is_conditional,
            detail: format!(
                "It leaves the fail-closed webhook {} no backend ({}), and replacements need it.{}",
                closed.webhook.name,
                owners(&closed.backends),
                if closed.blocks_itself {
                    " It covers its own pods, so it cannot come back unaided."
                } else {
                    ""
                }
            ),
        });
    control_plane.chain(dns).chain(webhooks).collect()
}
