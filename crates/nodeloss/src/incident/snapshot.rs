//! One reading of a cluster, with the evidence that the lean model lacks.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use nodeloss_client::Target;
use nodeloss_client::watch::WatchCache;
use nodeloss_incident::demo::Demo;
use nodeloss_incident::{Observation, Present, recording};
use nodeloss_index::{Configuration, Overrides, configure};
use nodeloss_input::evidence::{self, Evidence};
use nodeloss_input::{Reader, Tapped};
use nodeloss_model::{Cluster, Span, Time};

use crate::output::Advised;
use crate::source::{Source, dump_advice, read_files};

/// The demo's most telling loss, and its most telling moment.
const DEMO_NODE: &str = "a-1";
const DEMO_MOMENT: Span = Span::secs(150);

pub struct Snapshot {
    pub cluster: Cluster,
    evidence: Evidence,
    pub configuration: Configuration,
    present: Present,
}

pub fn wall() -> Time {
    Time(jiff::Timestamp::now().as_millisecond())
}

impl Snapshot {
    pub fn read(source: &Source, overrides: &Overrides, at: Option<Time>) -> anyhow::Result<Self> {
        if source.demo {
            let demo = demo(source, overrides)?;
            return Self::of_demo(&demo, overrides, at.unwrap_or(demo.loss + DEMO_MOMENT));
        }
        // The Leases are read early, and a large cluster takes a while.
        let began = wall();
        let mut evidence = Evidence::default();
        let mut tap = |object: Tapped<'_>| evidence.take(object);
        let mut cluster = source.read_tapped(&evidence::RESOURCES, Some(&mut tap))?;
        evidence.correct_clocks(&mut cluster);
        if cluster.nodes.is_empty() {
            return Err(no_nodes(source, &cluster));
        }
        let present = if source.is_live() { Present::Clock(began) } else { Present::Dump };
        let configuration = configure(&cluster, overrides)?;
        Ok(Self { cluster, evidence, configuration, present: at.map_or(present, Present::Given) })
    }

    /// One dump among several.
    pub fn of_files(paths: &[PathBuf], overrides: &Overrides) -> anyhow::Result<Self> {
        let mut evidence = Evidence::default();
        let mut tap = |object: Tapped<'_>| evidence.take(object);
        let mut cluster = read_files(Reader::tapped(Some(&mut tap)), paths)?;
        evidence.correct_clocks(&mut cluster);
        if cluster.nodes.is_empty() {
            return Err(no_nodes_in_dump());
        }
        let configuration = configure(&cluster, overrides)?;
        Ok(Self { cluster, evidence, configuration, present: Present::Dump })
    }

    pub fn of_demo(demo: &Demo, overrides: &Overrides, now: Time) -> anyhow::Result<Self> {
        let (cluster, evidence) = demo.at(now);
        let configuration = configure(&cluster, overrides)?;
        Ok(Self { cluster, evidence, configuration, present: Present::Given(now) })
    }

    pub fn observation(&self) -> Observation<'_> {
        Observation::new(&self.cluster, &self.evidence, &self.configuration, self.present)
    }
}

pub fn demo(source: &Source, overrides: &Overrides) -> anyhow::Result<Demo> {
    let cluster = source.read()?;
    let configuration = configure(&cluster, overrides)?;
    Ok(Demo::new(cluster, &configuration, DEMO_NODE)?)
}

pub fn mirror(source: &Source) -> anyhow::Result<WatchCache> {
    mirror_of(&source.connection.target())
}

pub fn mirror_of(target: &Target) -> anyhow::Result<WatchCache> {
    let advice = "Without a cluster, try --demo.".to_owned();
    let mirror = WatchCache::start(target)
        .context(Advised { problem: "cannot read the live cluster".to_owned(), advice })?;
    if let Some(resource) =
        ["nodes", "pods"].into_iter().find(|resource| mirror.is_forbidden(resource))
    {
        bail!("not allowed to list {resource} in the whole cluster");
    }
    Ok(mirror)
}

/// An earlier recording may be the only evidence that there is, so the file must be new.
pub fn create_recording(path: &Path) -> anyhow::Result<File> {
    let file = File::create_new(path);
    let file = file.and_then(|mut file| recording::write_header(&mut file).map(|()| file));
    file.with_context(|| format!("cannot record in {}", path.display()))
}

fn no_nodes(source: &Source, cluster: &Cluster) -> anyhow::Error {
    if cluster.forbidden.contains("nodes") {
        return anyhow!("not allowed to list nodes");
    }
    if source.is_live() {
        return anyhow!("the cluster has no nodes");
    }
    no_nodes_in_dump()
}

fn no_nodes_in_dump() -> anyhow::Error {
    anyhow!(Advised {
        problem: "the input has no nodes. These commands dump everything that is needed:"
            .to_owned(),
        advice: dump_advice(&evidence::RESOURCES.map(|(_, name)| name)),
    })
}
