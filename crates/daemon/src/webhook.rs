//! The mutating admission webhook. It needs no access to the cluster, and refuses no pod.

mod reload;
mod review;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{StatusCode, header};
use nodeloss_input::policy::read_policy;
use nodeloss_model::TolerationPolicy;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::Error;
use crate::signals::stop_signal;

/// The API server takes no object over 3 MiB.
const LARGEST_REQUEST: usize = 4 << 20;
/// For a handshake, a request's body, and the requests that are under way at a stop.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub struct Options {
    pub policy: PathBuf,
    /// Its own, which it never covers.
    pub namespace: String,
    pub listen: SocketAddr,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

type Current<T> = watch::Receiver<Arc<T>>;

/// Runs until SIGTERM or SIGINT.
pub fn run(options: Options) -> Result<(), Error> {
    crate::block_on(serve(options))
}

async fn serve(
    Options { policy, namespace, listen, certificate, key }: Options,
) -> Result<(), Error> {
    let policy = reload::follow("policy", vec![policy.clone()], move || {
        read_policy(&policy).map(|own| own.sparing(&namespace)).map_err(|error| error.to_string())
    })?;
    let identity =
        reload::follow("certificate", vec![certificate.clone(), key.clone()], move || {
            tls::identity(&certificate, &key)
        })?;
    let stop = stop_signal()?;
    let listener = tls::Listener::bind(listen, identity).await?;
    let routes = Router::new()
        .route("/mutate", post(mutate))
        .route("/healthz", get("ok"))
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .with_state(policy);
    let (stopping, stopped) = oneshot::channel();
    let server = axum::serve(listener, routes).with_graceful_shutdown(async {
        let _ = stopped.await;
    });
    let server = tokio::spawn(server.into_future());
    stop.await;
    let _ = stopping.send(());
    let _ = timeout(PATIENCE, server).await;
    Ok(())
}

/// Whatever it cannot answer, the API server admits as it is, under `failurePolicy: Ignore`.
async fn mutate(State(policy): State<Current<TolerationPolicy>>, request: Request) -> Response {
    let refuse = |status: StatusCode, cause: String| {
        tracing::warn!(cause, "cannot read a request");
        (status, cause).into_response()
    };
    let body = match timeout(PATIENCE, Bytes::from_request(request, &())).await {
        Ok(Ok(body)) => body,
        Ok(Err(rejection)) => return refuse(rejection.status(), rejection.body_text()),
        Err(_) => return refuse(StatusCode::REQUEST_TIMEOUT, "its body is too slow".to_owned()),
    };
    let policy = policy.borrow().clone();
    match review::answer(&policy, &body) {
        Ok(answer) => {
            ([(header::CONTENT_TYPE, "application/json")], answer.to_string()).into_response()
        }
        Err(error) => refuse(StatusCode::BAD_REQUEST, format!("not an AdmissionReview: {error}")),
    }
}
