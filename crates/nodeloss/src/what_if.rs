//! `--with`: manifests to lay over the cluster.

use std::path::PathBuf;

use anyhow::bail;
use nodeloss_input::Reader;
use nodeloss_model::Cluster;

use crate::source::{Source, read_files};

#[derive(clap::Args)]
pub struct WhatIf {
    /// Lay these manifests over the cluster as though rolled out, and compare. Repeatable
    #[arg(long, value_name = "PATH")]
    with: Vec<PathBuf>,
}

impl WhatIf {
    pub fn read(&self, source: &Source) -> anyhow::Result<Option<Cluster>> {
        let reads_stdin = |paths: &[PathBuf]| paths.iter().any(|path| path.as_os_str() == "-");
        if reads_stdin(&self.with) && reads_stdin(&source.files) {
            bail!("standard input can hold the cluster or the changes, not both");
        }
        let reader =
            Reader::default().defaulting_to(source.namespace.as_deref().unwrap_or("default"));
        (!self.with.is_empty()).then(|| read_files(reader, &self.with)).transpose()
    }
}
