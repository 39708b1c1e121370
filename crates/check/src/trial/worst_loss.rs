//! What losing each of its real nodes does to a running workload, with the real spare capacity.

use std::collections::HashMap;

use nodeloss_forecast::sweep::{Domain, Options, Worst, sweep};
use nodeloss_model::Text;

use crate::context::Context;
use crate::workload::CheckedWorkload;

/// By workload, or why the sweep could not be made.
pub(super) type WorstLosses = Result<HashMap<Text, Worst>, String>;

impl Context<'_> {
    /// Its worst loss of one node. The first call sweeps the whole cluster.
    pub fn worst_loss(&self, workload: &CheckedWorkload<'_>) -> Option<&Worst> {
        let pod = workload.site.pods.first().filter(|_| self.cluster.nodes.len() > 1)?;
        let worst_losses = self.trials.worst_losses.get_or_init(|| {
            let namespace = self.options.namespace.clone();
            let options = Options { only: Some(Domain::Node), namespace, ..Options::default() };
            let swept = sweep(self.cluster, &self.trials.without_repair, &options, &|_, _| {});
            let workloads = swept.map_err(|error| error.to_string())?.workloads.into_iter();
            Ok(workloads.filter_map(|row| Some((row.name, row.node?))).collect())
        });
        worst_losses.as_ref().ok()?.get(&*self.index.workload(*pod).title)
    }

    pub fn worst_loss_note(&self) -> Option<String> {
        let cause = self.trials.worst_losses.get()?.as_ref().err()?;
        Some(format!("Recovery times ignore the cluster's spare capacity: {cause}."))
    }
}
