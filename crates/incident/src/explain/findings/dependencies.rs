//! Operators, webhooks and the like that are lost too, so that other pods are not replaced.

use nodeloss_forecast::Dependency;

use super::{Findings, Scope};
use crate::explain::FindingKind;

impl Findings<'_> {
    pub(super) fn look_at_dependencies(&mut self) {
        let Some(outlook) = &self.analysis.outlook else { return };
        let index = &self.observation.index;
        for (id, workload) in index.workload_ids().zip(index.workloads()) {
            let Some(awaited) = outlook.waits_for.get(&workload.title) else { continue };
            let Some(row) = outlook.workload(&workload.title) else { continue };
            let text =
                format!("{} waits for {awaited}, which is lost too: {}.", row.name, row.why.cause);
            self.add(FindingKind::DependencyLost, Scope::Workload(id), text, Vec::new());
        }
        // An autoscaler matters only to a Pending pod, whose own finding names it.
        let lost = outlook.knock_on.iter().filter(|it| it.kind != Dependency::Autoscaler);
        let details: Vec<_> = lost.map(|it| it.detail.as_str()).collect();
        if !details.is_empty() {
            self.add(FindingKind::DependencyLost, Scope::Cluster, details.join(" "), Vec::new());
        }
    }
}
