//! Talks to an API server. Internal to nodeloss.
//!
//! A read of the whole cluster never lists Secrets or ConfigMaps, and shrinks each page as it arrives.

pub mod api;
pub mod bucket;
pub mod clock;
mod credentials;
pub mod election;
pub mod events;
mod list;
mod optional;
mod resources;
pub mod signals;
pub mod watch;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};
use nodeloss_input::{Reader, Tap};
use nodeloss_model::Cluster;

use credentials::connect;
use list::Lister;
use resources::RESOURCES;
pub use resources::{OptionalKind, dump_commands};

const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
const PAGE_SIZE: u32 = 500;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// kubectl's ways to choose a cluster.
#[derive(Debug, Clone, Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig")]
    Kubeconfig(#[from] KubeconfigError),
    #[error("cannot set up a client from the kubeconfig")]
    Client(#[source] Box<kube::Error>),
    #[error("cannot start the client")]
    Runtime(#[from] std::io::Error),
    #[error("cannot list {resource} at {server}")]
    List { resource: String, server: String, source: Box<kube::Error> },
    #[error("{server} did not answer within {}s", REQUEST_TIMEOUT.as_secs())]
    Timeout { server: String },
    #[error(transparent)]
    Answer(#[from] nodeloss_input::Error),
}

/// An API path, such as `/apis/apps/v1`, and a resource below it.
pub type Resource<'a> = (&'a str, &'static str);

/// `extra` are for the tap, beside what a forecast reads.
pub fn read(
    target: &Target,
    extra: &[Resource<'_>],
    tap: Option<Tap<'_>>,
) -> Result<Cluster, Error> {
    let usual = RESOURCES.map(|(api, resource, _)| (api, resource));
    list(target, &[&usual, extra].concat(), true, tap)
}

/// The server's version, and the pods that may show the control plane's flags.
pub fn read_control_plane(target: &Target) -> Result<Cluster, Error> {
    read_only(target, &[("/api/v1/namespaces/kube-system", "pods")], None)
}

pub fn read_only(
    target: &Target,
    resources: &[Resource<'_>],
    tap: Option<Tap<'_>>,
) -> Result<Cluster, Error> {
    list(target, resources, false, tap)
}

fn list(
    target: &Target,
    resources: &[Resource<'_>],
    discovers: bool,
    mut tap: Option<Tap<'_>>,
) -> Result<Cluster, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut config = target.config().await?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let server = config.cluster_url.to_string();
        let (client, mut unpaged) = (connect(config)?, Vec::new());
        loop {
            let reader =
                RefCell::new(Reader::tapped(tap.as_mut().map(|tap| &mut **tap as Tap<'_>)));
            let lister = Lister { client: &client, server: &server, unpaged: &unpaged, reader };
            let read = lister.cluster(resources, discovers).await;
            match read.as_ref().err().and_then(Error::expired) {
                // As client-go does, start again and ask for one page.
                Some(resource) if !unpaged.contains(resource) => unpaged.push(resource.clone()),
                _ => return read,
            }
        }
    })
}

impl Target {
    fn read_kubeconfig(&self) -> Result<Kubeconfig, KubeconfigError> {
        self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)
    }

    pub fn context_name(&self) -> Option<String> {
        self.context.clone().or_else(|| self.read_kubeconfig().ok()?.current_context)
    }

    pub async fn config(&self) -> Result<Config, Error> {
        let kubeconfig = self.read_kubeconfig();
        // A kubeconfig that was asked for and is broken must not silently become another cluster.
        let asked_for = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        if kubeconfig.is_err()
            && !asked_for
            && let Ok(in_cluster) = Config::incluster()
        {
            return Ok(in_cluster);
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(Config::from_custom_kubeconfig(kubeconfig?, &options).await?)
    }
}
