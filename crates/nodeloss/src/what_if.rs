//! `--with` and `--policy`: changes to lay over the cluster.

use std::path::PathBuf;

use anyhow::bail;
use nodeloss_forecast::what_if::{missing_policy, overlay, preview};
use nodeloss_index::{Configuration, Overrides, configure};
use nodeloss_input::Reader;
use nodeloss_input::policy::read_policy;
use nodeloss_model::{Cluster, TolerationPolicy};

use crate::source::{Source, read_files};

#[derive(clap::Args)]
pub struct WhatIf {
    /// Forecast as if these manifests were rolled out, and compare with the cluster as it is.
    /// Repeatable
    #[arg(long, value_name = "PATH")]
    with: Vec<PathBuf>,

    /// Forecast as if `nodeloss webhook` had applied this toleration policy, and compare with the
    /// cluster as it is
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub struct Changes {
    manifests: Option<Cluster>,
    policy: Option<TolerationPolicy>,
    namespace: Option<String>,
}

impl WhatIf {
    pub fn read(&self, source: &Source) -> anyhow::Result<Changes> {
        let reads_stdin = |paths: &[PathBuf]| paths.iter().any(|path| path.as_os_str() == "-");
        if reads_stdin(&self.with) && reads_stdin(&source.files) {
            bail!("standard input can hold the cluster (-f) or the changes (--with), not both");
        }
        let reader =
            Reader::default().defaulting_to(source.namespace.as_deref().unwrap_or("default"));
        Ok(Changes {
            policy: self.policy.as_deref().map(read_policy).transpose()?,
            manifests: (!self.with.is_empty())
                .then(|| read_files(reader, &self.with))
                .transpose()?,
            namespace: source.namespace.clone(),
        })
    }
}

impl Changes {
    pub fn configure(&self, cluster: &Cluster, given: &Overrides) -> anyhow::Result<Configuration> {
        Ok(configure(cluster, given)?.informed_by(self.policy.as_ref()))
    }

    /// For the cluster as it is, to compare with. `None` if nothing is proposed.
    pub fn configure_today(
        &self,
        cluster: &Cluster,
        given: &Overrides,
    ) -> anyhow::Result<Option<Configuration>> {
        let proposes = self.manifests.is_some()
            || self.policy.is_some()
            || given.supposes_fencing()
            || given.supposes_rescue();
        proposes.then(|| self.configure(cluster, &given.as_today())).transpose()
    }

    /// The cluster after them, with notes. `None` if there are no changes.
    pub fn apply(
        &self,
        cluster: &Cluster,
        configuration: &Configuration,
    ) -> Option<(Cluster, Vec<String>)> {
        let rolled_out =
            self.manifests.as_ref().map(|manifests| overlay(cluster, manifests, configuration));
        let Some(policy) = &self.policy else {
            let (after, mut notes) = rolled_out?;
            notes.extend(missing_policy(cluster));
            return Some((after, notes));
        };
        let (changed, earlier) = rolled_out.unzip();
        let cluster = changed.as_ref().unwrap_or(cluster);
        let (after, notes) = preview(cluster, policy, configuration, self.namespace.as_deref());
        Some((after, [earlier.unwrap_or_default(), notes].concat()))
    }
}
