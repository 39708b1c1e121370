//! Prometheus metrics, and recordings, of a cluster that is only read.

mod figures;
mod recorder;
pub mod recordings;
mod scores;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use axum::Router;
use nodeloss_client::Target;
use nodeloss_client::api::Api;
use nodeloss_client::watch::WatchCache;
use nodeloss_forecast::sweep;
use nodeloss_forecast::sweep::Exposure;
use nodeloss_incident::explain::Focus;
use nodeloss_incident::{Entry, History, Observation, Present, Stamp};
use nodeloss_index::{Configuration, Overrides, configure};
use nodeloss_model::{Cluster, SettingError};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use crate::{Error, listener};
use figures::Figures;
use nodeloss_client::clock::wall;
use recorder::Recorder;
pub use recorder::Retention;
use scores::Scores;

const LOOK: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_secs(60);
/// Neither job takes more than one part in this many of the time.
const LOOK_SHARE: u32 = 4;
const SWEEP_SHARE: u32 = 20;

#[derive(Debug, Clone, Default)]
struct Shared(Arc<Mutex<Figures>>);

impl Collector for Shared {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).encode(encoder, wall())
    }
}

impl Shared {
    fn registry(&self) -> Registry {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self.clone()));
        registry
    }

    fn set(&self, figures: Figures) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = figures;
    }
}

/// The metrics of one observation, as text.
pub fn once(
    observation: &Observation<'_>,
    configuration: &Configuration,
    namespace: Option<&str>,
) -> Result<String, std::fmt::Error> {
    let (shared, mut text) = (Shared::default(), String::new());
    let exposures = exposures(observation.index.cluster, configuration, namespace);
    shared.set(Figures::new(
        observation,
        &History::of(observation),
        &Focus::namespace(namespace),
        &exposures,
        None,
    ));
    prometheus_client::encoding::text::encode(&mut text, &shared.registry()).map(|()| text)
}

pub struct Options<'a> {
    /// For `/metrics`, `/healthz`, `/readyz` and the recordings.
    pub address: Option<SocketAddr>,
    pub retention: Option<Retention>,
    /// The cache's cluster, which decides who may read the recordings.
    pub target: &'a Target,
    pub overrides: &'a Overrides,
    pub namespace: Option<&'a str>,
}

/// Serves and records until SIGTERM or SIGINT. While the view is stale the figures stand still, and
/// its age shows that.
pub fn serve(mut cache: WatchCache, options: Options<'_>) -> Result<(), Error> {
    let Options { address, retention, target, overrides, namespace } = options;
    let (shared, (ready, readiness)) = (Shared::default(), watch::channel(false));
    let mut registry = shared.registry();
    let mut scores = Scores::new(&mut registry);
    let folder = retention.as_ref().map(|retention| retention.folder.clone());
    let (mut recorder, history) =
        retention.map(|retention| Recorder::start(retention, &mut registry)).transpose()?.unzip();
    cache.runtime().block_on(async {
        let Some(address) = address else { return Ok(()) };
        let routes = match folder {
            None => Router::new(),
            Some(folder) => {
                let api = Api::connect(target)
                    .await
                    .map_err(|error| Error::Refused(error.to_string()))?;
                recordings::routes(folder, api)
            }
        };
        listener::start_with(address, registry, readiness, routes)
    })?;
    let mut record = |history: &History, news: &[Entry]| {
        recorder.iter_mut().for_each(|recorder| recorder.record(history, news, wall()));
    };
    let (mut history, focus, mut pause) =
        (history.unwrap_or_default(), Focus::namespace(namespace), LOOK);
    // Whether the last turn had a current view. `None` until one has.
    let mut had_view = None;
    let mut sweeper = Sweeper { running: None, due: Instant::now(), exposures: Vec::new() };
    let mut complaint = None;
    while !cache.is_stopped() {
        cache.advance(pause);
        let obstacle = cache.obstacle().map_or("starting".to_owned(), |why| why.to_string());
        let view = cache.view();
        let stale = view
            .as_ref()
            .map_or(Some(obstacle), |view| view.stale.as_ref().map(ToString::to_string));
        ready.send_replace(stale.is_none());
        if std::mem::replace(&mut complaint, stale.clone()) != stale {
            match &stale {
                Some(cause) => tracing::warn!(cause, "no current view of the cluster"),
                None => tracing::info!("the view of the cluster is current"),
            }
        }
        let Some(view) = view.filter(|_| stale.is_none()) else {
            if let Some(last) = history.last_look().filter(|_| had_view == Some(true)) {
                let news = history.set_outage(last, stale.as_deref());
                record(&history, &news);
                had_view = Some(false);
            }
            continue;
        };
        let began = Instant::now();
        let configuration = configure(view.cluster, overrides)
            .map_err(|error: SettingError| Error::Refused(error.to_string()))?;
        let observation = Observation::new(
            view.cluster,
            view.evidence,
            &configuration,
            Present::Clock(view.as_of),
        );
        let mut news = match had_view.replace(true) {
            Some(false) => history.set_outage(observation.now, None),
            _ => Vec::new(),
        };
        news.extend(history.watch(&observation));
        record(&history, &news);
        if !news.is_empty() {
            scores.count(&history, &configuration.settings);
        }
        sweeper.poll(view.cluster, &configuration, namespace);
        shared.set(Figures::new(
            &observation,
            &history,
            &focus,
            &sweeper.exposures,
            Some(view.as_of),
        ));
        pause = LOOK.max(began.elapsed() * (LOOK_SHARE - 1));
    }
    let last = history.last_look().filter(|_| had_view == Some(true));
    record(&history, &Vec::from_iter(last.map(|at| Entry::Watched(Stamp(at)))));
    Ok(())
}

/// Sweeps on a thread of its own, so that a large cluster's Lease ages stay fresh meanwhile.
struct Sweeper {
    running: Option<(Instant, JoinHandle<Vec<Exposure>>)>,
    due: Instant,
    exposures: Vec<Exposure>,
}

impl Sweeper {
    fn poll(&mut self, cluster: &Cluster, configuration: &Configuration, namespace: Option<&str>) {
        if let Some((began, thread)) = self.running.take_if(|(_, thread)| thread.is_finished()) {
            self.exposures = thread.join().unwrap_or_default();
            self.due = began + SWEEP.max(began.elapsed() * SWEEP_SHARE);
        }
        if self.running.is_none() && Instant::now() >= self.due {
            let (cluster, configuration) = (cluster.clone(), configuration.clone());
            let namespace = namespace.map(str::to_owned);
            let thread = std::thread::spawn(move || {
                exposures(&cluster, &configuration, namespace.as_deref())
            });
            self.running = Some((Instant::now(), thread));
        }
    }
}

/// The worst first. None for a cluster that cannot be swept, since old ones would be wrong.
fn exposures(
    cluster: &Cluster,
    configuration: &Configuration,
    namespace: Option<&str>,
) -> Vec<Exposure> {
    let options =
        sweep::Options { namespace: namespace.map(str::to_owned), ..sweep::Options::default() };
    let swept = sweep::sweep(cluster, configuration, &options, &|_, _| {});
    swept
        .inspect_err(|error| tracing::warn!(%error, "cannot forecast the worst recovery times"))
        .map(|swept| swept.workloads)
        .unwrap_or_default()
}
