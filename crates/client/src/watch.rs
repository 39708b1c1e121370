//! Lists a kind in pages, then watches it, and lists again whenever the watch falls too far behind.
//!
//! `kube`'s own watcher does not say when a watch is open again, so a quiet resource would count as
//! stale for ever after one failure. It also ends a list at an object that it cannot parse.

mod cache;
mod feed;
mod store;

use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use http::{HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use kube::api::{ListParams, WatchParams};
use kube::core::Request;
use kube::{Client, Config};
use nodeloss_input::stored::{Identity, Stored, WatchEvent, Watched};
use nodeloss_model::Span;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};

use crate::api::{Api, Failure};
use crate::clock::duration;
use crate::{Error, PAGE_SIZE, REQUEST_TIMEOUT};
pub use cache::{Staleness, View, WatchCache};

/// The server is asked to end each watch after this many seconds, so a sound connection is never
/// silent for longer.
const WATCH_SECONDS: u32 = 25;
/// Any connection that is silent for this long is closed. Idle ones too, since they would have died
/// with the watch's, and the next watch would wait on one of them.
const LONGEST_SILENCE: Duration = Duration::from_secs(35);
const RETRY: Duration = Duration::from_millis(500);
const LONGEST_RELIST_WAIT: Duration = Duration::from_secs(8);

/// A client for watches, which notices a dead connection.
pub fn connect(mut config: Config) -> Result<Client, Error> {
    config.read_timeout = Some(LONGEST_SILENCE);
    crate::connect(config)
}

#[derive(Debug)]
pub enum Change<T> {
    /// Whatever is not listed between this and [`Change::ListEnds`] no longer exists.
    ListBegins,
    Listed(T),
    ListEnds,
    Applied(T),
    /// Also an object that cannot be read, so that nothing is done to it on old facts.
    Deleted(Identity),
}

impl<T> Change<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Change<U> {
        match self {
            Self::ListBegins => Change::ListBegins,
            Self::Listed(object) => Change::Listed(convert(object)),
            Self::ListEnds => Change::ListEnds,
            Self::Applied(object) => Change::Applied(convert(object)),
            Self::Deleted(identity) => Change::Deleted(identity),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Interrupted {
    #[error(transparent)]
    Api(#[from] Failure),
    #[error(transparent)]
    Request(#[from] kube::core::request::Error),
    #[error(transparent)]
    Stream(#[from] std::io::Error),
    #[error(transparent)]
    Answer(#[from] serde_json::Error),
    #[error("no answer")]
    Silence(#[from] tokio::time::error::Elapsed),
    #[error("the watch has expired")]
    Expired,
    #[error("the receiver has closed")]
    Closed,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: Option<String>,
}

pub struct Watch<T, Message> {
    api: Api,
    path: String,
    fields: Option<String>,
    sender: Sender<Message>,
    wrap: Box<dyn Fn(Change<T>) -> Message + Send + Sync>,
}

impl<T: Watched, Message> Watch<T, Message> {
    /// `fields` is a field selector. `wrap` makes each change into a message for `sender`.
    pub fn new(
        client: &Client,
        path: &str,
        fields: Option<String>,
        sender: &Sender<Message>,
        wrap: impl Fn(Change<T>) -> Message + Send + Sync + 'static,
    ) -> Self {
        let (api, sender) = (Api(client.clone()), sender.clone());
        Self { api, path: path.to_owned(), fields, sender, wrap: Box::new(wrap) }
    }

    /// Goes on until the receiver is dropped.
    pub async fn run(self) {
        self.run_reporting(|_| {}).await;
    }

    /// Tells `report` each time that the watch is open, and why each time that it is not.
    async fn run_reporting(self, report: impl Fn(Result<(), &str>)) {
        let (mut version, mut wait, mut reported) = (None, RETRY, None);
        loop {
            let ended = match &mut version {
                None => self.list().await.map(|listed| version = Some(listed)),
                Some(version) => self.watch(version, || report(Ok(()))).await,
            };
            let Err(error) = ended else {
                (wait, reported) = (RETRY, None);
                continue;
            };
            let (status, asked) = match error {
                Interrupted::Closed => return,
                Interrupted::Api(Failure::Other { status, retry_after, .. }) => {
                    (status, retry_after)
                }
                Interrupted::Api(_) => (Some(StatusCode::NOT_FOUND), Span::ZERO),
                _ => (None, Span::ZERO),
            };
            if matches!(error, Interrupted::Expired) || status == Some(StatusCode::GONE) {
                version = None;
            }
            let message = error.to_string();
            report(Err(&message));
            if reported.replace(message.clone()).as_ref() != Some(&message) {
                tracing::warn!(path = self.path, error = message, "watch interrupted");
            }
            sleep(wait.max(duration(asked))).await;
            // A watch that merely cannot connect costs the server nothing.
            let is_costly = version.is_none() || status.is_some();
            wait = if is_costly { (wait * 2).min(LONGEST_RELIST_WAIT) } else { RETRY };
        }
    }

    async fn list(&self) -> Result<String, Interrupted> {
        let mut params = ListParams {
            field_selector: self.fields.clone(),
            ..ListParams::default().limit(PAGE_SIZE)
        };
        self.send(Change::ListBegins).await?;
        loop {
            let request = Request::new(&self.path).list(&params)?;
            let json = self.api.read(request, REQUEST_TIMEOUT).await?;
            let page: Page<'_> = serde_json::from_slice(&json)?;
            for item in page.items.into_iter().flatten() {
                self.forward(item, Change::Listed).await?;
            }
            params.continue_token = page.metadata.r#continue.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                self.send(Change::ListEnds).await?;
                return Ok(page.metadata.resource_version);
            }
        }
    }

    async fn watch(&self, version: &mut String, opened: impl Fn()) -> Result<(), Interrupted> {
        let params = WatchParams {
            field_selector: self.fields.clone(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        let mut request = Request::new(&self.path).watch(&params, version)?;
        // From 1.37 each event is a gzip member of its own, and the client decodes only the first.
        request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let body = timeout(REQUEST_TIMEOUT, self.api.open(request)).await??;
        let stream = body.into_data_stream().map_err(std::io::Error::other);
        opened();
        let (began, mut lines) = (Instant::now(), stream.into_async_read().lines());
        while let Some(line) = lines.next().await {
            let line = line?;
            let WatchEvent { r#type, object } = WatchEvent::parse(&line)?;
            let identity = || Identity::parse(object.get().as_bytes()).ok();
            let reached = match r#type {
                "ADDED" | "MODIFIED" => self.forward(object, Change::Applied).await?,
                "DELETED" => self.forward_deletion(identity()).await?,
                "BOOKMARK" => identity().map(|it| it.version),
                _ => None,
            };
            *version = reached.ok_or(Interrupted::Expired)?;
        }
        // A server that is shutting down ends each new watch at once.
        sleep((RETRY / 5).saturating_sub(began.elapsed())).await;
        Ok(())
    }

    /// Returns the object's version, if that much can be read.
    async fn forward(
        &self,
        object: &RawValue,
        change: fn(T) -> Change<T>,
    ) -> Result<Option<String>, Interrupted> {
        let json = object.get().as_bytes();
        match T::parse(json) {
            Ok(parsed) => {
                let version = parsed.identity().version.clone();
                self.send(change(parsed)).await.map(|()| Some(version))
            }
            Err(error) => {
                let identity = Identity::parse(json).ok().inspect(|identity| {
                    tracing::error!(
                        object = identity.name.to_string(),
                        error = error.to_string(),
                        "cannot parse object; ignoring it until it changes"
                    )
                });
                self.forward_deletion(identity).await
            }
        }
    }

    async fn forward_deletion(
        &self,
        identity: Option<Identity>,
    ) -> Result<Option<String>, Interrupted> {
        let Some(identity) = identity else { return Ok(None) };
        let version = identity.version.clone();
        self.send(Change::Deleted(identity)).await.map(|()| Some(version))
    }

    async fn send(&self, change: Change<T>) -> Result<(), Interrupted> {
        self.sender.send((self.wrap)(change)).await.map_err(|_| Interrupted::Closed)
    }
}

#[cfg(test)]
mod tests {
    use kube::client::Body;
    use serde_json::{Value, json};

    use super::*;

    fn object(name: &str, version: &str) -> Value {
        json!({"metadata": {"name": name, "resourceVersion": version}})
    }

    #[tokio::test]
    async fn it_pages_resumes_a_watch_and_lists_again_once_that_has_expired() {
        let event =
            |kind: &str, object: Value| format!("{}\n", json!({"type": kind, "object": object}));
        let mut script = [
            (
                "limit=500",
                json!({"metadata": {"continue": "more"}, "items": [object("a", "1")]}).to_string(),
            ),
            (
                "continue=more",
                json!({"metadata": {"resourceVersion": "2"}, "items": [object("b", "2")]})
                    .to_string(),
            ),
            (
                "resourceVersion=2",
                event("DELETED", object("a", "3")) + &event("BOOKMARK", object("", "9")),
            ),
            (
                "resourceVersion=9",
                event("ERROR", json!({"kind": "Status", "metadata": {}, "code": 410})),
            ),
            (
                "limit=500",
                json!({"metadata": {"resourceVersion": "20"}, "items": [object("c", "15")]})
                    .to_string(),
            ),
        ]
        .into_iter();
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let (expected, answer) = script.next().unwrap_or_default();
            let status = if request.uri().to_string().contains(expected) { 200 } else { 400 };
            async move { http::Response::builder().status(status).body(Body::from(answer.into_bytes())) }
        });
        let (sender, mut changes) = tokio::sync::mpsc::channel(16);
        let wrap = |change: Change<Identity>| match change {
            Change::ListBegins => "[".to_owned(),
            Change::ListEnds => "]".to_owned(),
            Change::Listed(identity) | Change::Applied(identity) => identity.name.name.to_string(),
            Change::Deleted(identity) => format!("-{}", identity.name.name),
        };
        let client = Client::new(server, "default");
        tokio::spawn(Watch::new(&client, "/api/v1/nodes", None, &sender, wrap).run());
        let mut seen = String::new();
        for _ in 0..8 {
            seen += &timeout(REQUEST_TIMEOUT, changes.recv()).await.unwrap().unwrap();
        }
        assert_eq!(seen, "[ab]-a[c]");
    }

    #[tokio::test]
    async fn it_waits_as_long_as_a_refusals_header_asks() {
        let (asked, mut times) = tokio::sync::mpsc::unbounded_channel();
        let server = tower::service_fn(move |_| {
            asked.send(Instant::now()).unwrap();
            async {
                http::Response::builder().status(429).header("Retry-After", "2").body(Body::empty())
            }
        });
        let (client, (sender, _changes)) =
            (Client::new(server, "default"), tokio::sync::mpsc::channel(16));
        let wrap = |change: Change<Identity>| change;
        tokio::spawn(Watch::new(&client, "/api/v1/nodes", None, &sender, wrap).run());
        let (first, second) = (times.recv().await.unwrap(), times.recv().await.unwrap());
        assert!(second - first >= Duration::from_secs(2));
    }
}
