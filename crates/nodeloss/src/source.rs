//! Where a command gets its cluster: files, the demo, or the API.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use nodeloss_client::{Resource, Target};
use nodeloss_input::{Reader, Tap};
use nodeloss_model::{Cluster, count, listed};

use crate::output::{Advised, progress, remark};

pub const AUTOSCALERS: Resource<'static> = ("/apis/autoscaling/v2", "horizontalpodautoscalers");
const DEMO: &str = include_str!("../demo/shop.yaml");

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster (by default the live one, which is only read)")]
pub struct Source {
    /// A dump: a JSON or YAML file, plain or gzip, a folder, a .tar.gz, or - for standard input. Repeatable
    #[arg(short = 'f', long = "filename", value_name = "PATH", conflicts_with_all = ["kubeconfig", "context"])]
    pub files: Vec<PathBuf>,

    /// Use the built-in demo cluster: an online shop in three zones
    #[arg(long, conflicts_with_all = ["files", "kubeconfig", "context"])]
    pub demo: bool,

    #[command(flatten)]
    pub connection: Connection,

    /// Report on this namespace only. Pods in other namespaces still use node capacity
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,

    /// Report on every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
}

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    pub fn target(&self) -> Target {
        Target { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() }
    }

    /// With which kubectl reaches the same cluster.
    pub fn kubectl_flags(&self) -> Vec<String> {
        let file = self.kubeconfig.as_ref().map(|path| format!("--kubeconfig={}", path.display()));
        file.into_iter().chain(self.context.as_ref().map(|it| format!("--context={it}"))).collect()
    }
}

impl Source {
    pub fn read(&self) -> anyhow::Result<Cluster> {
        self.read_tapped(&[], None)
    }

    /// What a report calls the cluster.
    pub fn name(&self) -> String {
        let file = |path: &PathBuf| match path.to_str() {
            Some("-") => "standard input".to_owned(),
            _ => path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned(),
        };
        match self.connection.target() {
            _ if self.demo => "The demo cluster".to_owned(),
            _ if !self.is_live() => {
                format!("The cluster in {}", listed(self.files.iter().map(file), 3))
            }
            target => {
                target.context_name().map_or("The cluster".to_owned(), |it| format!("Cluster {it}"))
            }
        }
    }

    pub fn is_live(&self) -> bool {
        self.files.is_empty() && !self.demo
    }

    /// `extra` are listed for the tap, if the cluster is live.
    pub fn read_tapped(
        &self,
        extra: &[Resource<'_>],
        tap: Option<Tap<'_>>,
    ) -> anyhow::Result<Cluster> {
        if self.is_live() {
            return self.read_live(extra, tap);
        }
        let mut reader = Reader::tapped(tap);
        if self.demo {
            reader.read("the demo", DEMO.as_bytes())?;
        }
        read_files(reader, &self.files)
    }

    /// Says how to get what a forecast lacks.
    pub fn explain(&self, cluster: &Cluster, error: nodeloss_forecast::Error) -> anyhow::Error {
        match error {
            nodeloss_forecast::Error::Lacks(what) => self.lacks(cluster, what),
            other => anyhow!(other),
        }
    }

    /// The error for a cluster that has none of `what`.
    pub fn lacks(&self, cluster: &Cluster, what: &str) -> anyhow::Error {
        let forbidden =
            ["nodes", "pods"].into_iter().find(|resource| cluster.forbidden.contains(*resource));
        match forbidden {
            Some(resource) => anyhow!(
                "not allowed to list {resource} in the whole cluster, which a forecast needs"
            ),
            None if self.files.is_empty() => anyhow!("the cluster has no {what}"),
            None => anyhow!(Advised {
                problem: format!(
                    "the input has no {what}, which a forecast needs. These commands dump everything that is needed:"
                ),
                advice: dump_advice(&[]),
            }),
        }
    }

    fn read_live(&self, extra: &[Resource<'_>], tap: Option<Tap<'_>>) -> anyhow::Result<Cluster> {
        let bar = progress("{spinner} Reading the cluster");
        bar.enable_steady_tick(Duration::from_millis(200));
        let read = nodeloss_client::read(&self.connection.target(), extra, tap);
        bar.finish_and_clear();
        let cluster = read.map_err(|error| {
            let advice = "Without a cluster, read a dump with -f, or try --demo.".to_owned();
            anyhow!(error)
                .context(Advised { problem: "cannot read the live cluster".to_owned(), advice })
        })?;
        cluster.why_unavailable().for_each(|why| remark(&format!("warning: {why}")));
        Ok(cluster)
    }
}

/// The commands that make a dump, with these further resources.
pub fn dump_advice(extra: &[&str]) -> String {
    textwrap::indent(&nodeloss_client::dump_commands(extra), "  ")
}

pub fn read_files(reader: Reader<'_>, paths: &[PathBuf]) -> anyhow::Result<Cluster> {
    let bar = progress("Reading: {decimal_bytes}");
    let mut reader = reader.reporting({
        let bar = bar.clone();
        move |bytes| bar.inc(bytes)
    });
    let read = paths.iter().try_for_each(|path| match path.to_str() {
        Some("-") => reader.read("standard input", std::io::stdin().lock()),
        _ => reader.read_path(path),
    });
    bar.finish_and_clear();
    reader.warnings().iter().for_each(|warning| remark(&format!("warning: {warning}")));
    read.map_err(|error| match error.wants_dump() {
        true => anyhow!(Advised {
            problem: format!("{error}. Make a dump with:"),
            advice: dump_advice(&[]),
        }),
        false => anyhow!(error),
    })?;
    if reader.skipped_files() > 0 {
        remark(&format!(
            "Skipped {} with no Kubernetes objects.",
            count(reader.skipped_files(), "file")
        ));
    }
    Ok(reader.finish())
}
