//! A small client for untyped objects.

use std::path::Path;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use http::{Method, Request};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Api {
    client: kube::Client,
    /// What its lists and watches leave out.
    is_hidden: fn(&Value) -> bool,
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn failed(request: impl ToString) -> impl FnOnce(kube::Error) -> Error {
    move |source| Error::Request { request: request.to_string(), source: source.into() }
}

fn request(
    method: Method,
    path: &str,
    body: &Value,
) -> std::result::Result<Request<Vec<u8>>, kube::Error> {
    let kind = if method == Method::PATCH {
        "application/strategic-merge-patch+json"
    } else {
        "application/json"
    };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    Request::builder()
        .method(method)
        .uri(path)
        .header("Content-Type", kind)
        .body(body)
        .map_err(kube::Error::HttpError)
}

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        Ok(Self { client: config.try_into().map_err(failed("connecting"))?, is_hidden: |_| false })
    }

    pub fn hiding(&self, is_hidden: fn(&Value) -> bool) -> Self {
        Self { is_hidden, ..self.clone() }
    }

    pub async fn ready(self) -> Result<Self> {
        let answer = async {
            self.client.request_text(request(Method::GET, "/readyz", &Value::Null)?).await
        };
        answer.await.map_err(failed("GET /readyz"))?;
        self.get("/api/v1/namespaces/kube-node-lease").await.map(|_| self)
    }

    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let described = format!("{method} {path}");
        async { self.client.request(request(method, path, body)?).await }
            .await
            .map_err(failed(described))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, &Value::Null).await
    }

    /// The items, and the list's resource version.
    pub async fn list(&self, path: &str) -> Result<(Vec<Value>, String)> {
        let list = self.get(path).await?;
        Ok((
            items(&list["items"]).filter(|item| !(self.is_hidden)(item)).cloned().collect(),
            text(&list["metadata"]["resourceVersion"]).to_owned(),
        ))
    }

    /// Calls `changed` with each object that changes after `version`, and whether it was deleted.
    pub async fn watch(
        self,
        path: &str,
        mut version: String,
        mut changed: impl FnMut(&Value, bool),
    ) {
        loop {
            let path = format!("{path}?watch=1&allowWatchBookmarks=true&resourceVersion={version}");
            let opened = async {
                self.client.request_stream(request(Method::GET, &path, &Value::Null)?).await
            };
            if let Ok(stream) = opened.await {
                let mut lines = std::pin::pin!(stream.lines());
                while let Some(Ok(line)) = lines.next().await {
                    let event: Value = serde_json::from_str(&line).unwrap_or_default();
                    // After an error there is no version, and the next watch starts from the present.
                    version = text(&event["object"]["metadata"]["resourceVersion"]).to_owned();
                    if ["ADDED", "MODIFIED", "DELETED"].contains(&text(&event["type"]))
                        && !(self.is_hidden)(&event["object"])
                    {
                        changed(&event["object"], event["type"] == "DELETED");
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
