//! Sweeps the cluster with some drafts applied, as `sweep` does with their files and flags.

use nodeloss_forecast::sweep::{self, Progress, Sweep, sweep};
use nodeloss_index::{Configuration, configure};
use nodeloss_input::Reader;
use nodeloss_input::manifest::yaml;
use nodeloss_input::policy::parse_policy;
use nodeloss_model::Cluster;
use nodeloss_what_if::Proposal;

use crate::draft::Draft;
use crate::{Error, Options};

pub(crate) struct Prover<'a> {
    pub cluster: &'a Cluster,
    pub options: &'a Options,
    pub progress: Progress<'a>,
}

pub(crate) struct Proof {
    changed: Option<Cluster>,
    pub configuration: Configuration,
    pub sweep: Sweep,
}

impl Proof {
    /// The one that was swept.
    pub fn cluster<'a>(&'a self, today: &'a Cluster) -> &'a Cluster {
        self.changed.as_ref().unwrap_or(today)
    }
}

impl Prover<'_> {
    pub fn prove(&self, drafts: &[&Draft]) -> Result<Proof, Error> {
        let (mut overrides, mut proposal) = (self.options.overrides.clone(), Proposal::default());
        let mut reader = None;
        for draft in drafts.iter().flat_map(|draft| draft.with_needs()) {
            let name = draft.kind.name();
            overrides.flags.extend(draft.setting.map(|(flag, value)| (flag.into(), value.into())));
            if let Some(policy) = &draft.policy {
                proposal.policy = Some(parse_policy(name, yaml(policy).as_bytes())?);
            }
            if let Some(text) = draft.manifests() {
                let reader = reader.get_or_insert_with(|| Reader::default().for_changes("default"));
                reader.read(name, text.as_bytes())?;
            }
        }
        proposal.manifests = reader.map(Reader::finish);
        let configuration =
            configure(self.cluster, &overrides)?.informed_by(proposal.policy.as_ref());
        let changed = proposal.apply(self.cluster, &configuration).map(|(cluster, _)| cluster);
        let swept = changed.as_ref().unwrap_or(self.cluster);
        // Only the chosen namespace's objectives count, but harm counts wherever it is done.
        let everywhere = sweep::Options { namespace: None, ..self.options.sweep.clone() };
        let mut sweep = sweep(swept, &configuration, &everywhere, self.progress)?;
        if let Some(namespace) = &self.options.sweep.namespace {
            let prefix = format!("{namespace}/");
            sweep
                .workloads
                .iter_mut()
                .for_each(|it| it.misses_objective &= it.name.starts_with(&prefix));
            sweep.missed_objectives =
                sweep.workloads.iter().filter(|it| it.misses_objective).count();
        }
        Ok(Proof { changed, configuration, sweep })
    }
}
