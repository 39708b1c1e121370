//! `--probe`: a steady trickle of requests, as a user's would fare.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use http::{Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use nodeloss_drill::Probe;
use nodeloss_model::{Span, Time};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

const PERIOD: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(2);

pub fn url(text: &str) -> anyhow::Result<Uri> {
    let url: Uri = text.parse()?;
    if !matches!(url.scheme_str(), Some("http" | "https")) {
        bail!("it must start with http:// or https://");
    }
    if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        bail!("it contains a user or password, which the probe would not send");
    }
    Ok(url)
}

#[derive(Clone)]
pub struct Prober {
    url: Uri,
    transport: Transport,
}

/// Plain HTTP must work on a machine that has no root certificates.
#[derive(Clone)]
enum Transport {
    Plain(Client<HttpConnector, String>),
    Secure(Client<HttpsConnector<HttpConnector>, String>),
}

pub struct Probing {
    url: String,
    ticker: JoinHandle<()>,
    /// When each request was sent, and why it failed if it did.
    samples: mpsc::Receiver<(Duration, Option<String>)>,
}

impl Prober {
    /// Fails unless the URL answers well now.
    pub fn new(url: &Uri, runtime: &Runtime) -> anyhow::Result<Self> {
        // A kept connection would stay with one backend.
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_max_idle_per_host(0);
        let transport = if url.scheme_str() == Some("https") {
            #[allow(
                deprecated,
                reason = "it lacks post-quantum key exchange, and is what kube uses"
            )]
            let roots = HttpsConnectorBuilder::new().with_native_roots();
            let roots = roots.context("cannot read the root certificates for --probe")?;
            Transport::Secure(builder.build(roots.https_only().enable_http1().build()))
        } else {
            Transport::Plain(builder.build_http())
        };
        let prober = Self { url: url.clone(), transport };
        match runtime.block_on(prober.failure()) {
            Some(cause) => bail!("--probe {url} fails before the drill has begun: {cause}"),
            None => Ok(prober),
        }
    }

    /// Its requests do not wait for each other, as users do not.
    pub fn start(self, runtime: &Runtime, clock: Instant) -> Probing {
        let (url, (sender, samples)) = (self.url.to_string(), mpsc::channel());
        let ticker = runtime.spawn(async move {
            let mut ticks = tokio::time::interval(PERIOD);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
            loop {
                ticks.tick().await;
                let (prober, sender, sent) = (self.clone(), sender.clone(), clock.elapsed());
                tokio::spawn(async move { sender.send((sent, prober.failure().await)) });
            }
        });
        Probing { url, ticker, samples }
    }

    async fn failure(&self) -> Option<String> {
        let mut request = Request::new(String::new());
        *request.uri_mut() = self.url.clone();
        request
            .headers_mut()
            .insert(http::header::USER_AGENT, http::HeaderValue::from_static("nodeloss-drill"));
        let answer = match &self.transport {
            Transport::Plain(client) => client.request(request),
            Transport::Secure(client) => client.request(request),
        };
        match tokio::time::timeout(TIMEOUT, answer).await {
            Ok(Ok(answer)) => (answer.status().as_u16() >= 400)
                .then(|| format!("HTTP {}", answer.status().as_u16())),
            Ok(Err(error)) => Some(anyhow::Error::from(error).root_cause().to_string()),
            Err(_) => Some(format!("no answer in {}s", TIMEOUT.as_secs())),
        }
    }
}

impl Probing {
    /// Waits for the requests under way. `zero` is on the clock that it started with.
    pub fn finish(self, zero: Time) -> Probe {
        self.ticker.abort();
        let seconds = |sent: Duration| {
            (Time::ZERO + Span::from_secs_f64(sent.as_secs_f64()) - zero).as_secs_f64()
        };
        Probe::new(
            self.url,
            self.samples.iter().map(|(sent, failure)| (seconds(sent), failure)).collect(),
        )
    }
}
