//! `--with` and `--policy`: changes to lay over the cluster.

use std::path::PathBuf;

use anyhow::bail;
use nodeloss_index::{Configuration, Overrides, configure};
use nodeloss_input::Reader;
use nodeloss_input::policy::read_policy;
use nodeloss_model::Cluster;
use nodeloss_what_if::Proposal;

use crate::source::{Source, read_files};

#[derive(clap::Args)]
pub struct WhatIf {
    /// Forecast as if these manifests or patches were rolled out, and compare with the cluster as it is.
    /// Repeatable
    #[arg(long, value_name = "PATH")]
    with: Vec<PathBuf>,

    /// Forecast as if `nodeloss webhook` had applied this toleration policy, and compare with the
    /// cluster as it is
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub struct Changes(pub Proposal);

impl WhatIf {
    pub fn read(&self, source: &Source) -> anyhow::Result<Changes> {
        let reads_stdin = |paths: &[PathBuf]| paths.iter().any(|path| path.as_os_str() == "-");
        if reads_stdin(&self.with) && reads_stdin(&source.files) {
            bail!("standard input can hold the cluster (-f) or the changes (--with), not both");
        }
        let reader =
            Reader::default().for_changes(source.namespace.as_deref().unwrap_or("default"));
        Ok(Changes(Proposal {
            policy: self.policy.as_deref().map(read_policy).transpose()?,
            manifests: (!self.with.is_empty())
                .then(|| read_files(reader, &self.with))
                .transpose()?,
            namespace: source.namespace.clone(),
        }))
    }
}

impl Changes {
    pub fn configure(&self, cluster: &Cluster, given: &Overrides) -> anyhow::Result<Configuration> {
        Ok(configure(cluster, given)?.informed_by(self.0.policy.as_ref()))
    }

    /// For the cluster as it is, to compare with. `None` if nothing is proposed.
    pub fn configure_today(
        &self,
        cluster: &Cluster,
        given: &Overrides,
    ) -> anyhow::Result<Option<Configuration>> {
        self.propose_something(given)
            .then(|| self.configure(cluster, &given.as_today()))
            .transpose()
    }

    pub fn propose_something(&self, given: &Overrides) -> bool {
        !self.0.is_empty() || given.supposes_fencing() || given.supposes_rescue()
    }
}
