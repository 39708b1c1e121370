//! `/healthz`, `/readyz` and `/metrics`.

mod connections;
mod limits;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::{StatusCode, header};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::{DROPPED_LOG_LINES, Error};
use limits::Limits;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct Server {
    listener: TcpListener,
    routes: Router,
    limits: Limits,
}

/// Serves on the current runtime. A controller's has one thread, so any answer shows that it is not
/// stuck.
pub fn start(
    address: SocketAddr,
    registry: Registry,
    ready: watch::Receiver<bool>,
) -> Result<(), Error> {
    start_with(address, registry, ready, Router::new())
}

pub(crate) fn start_with(
    address: SocketAddr,
    registry: Registry,
    ready: watch::Receiver<bool>,
    routes: Router,
) -> Result<(), Error> {
    let readiness = async move || {
        if *ready.borrow() {
            (StatusCode::OK, "ok")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "no current view of the cluster")
        }
    };
    let server = Server::bind(address, registry, routes.route("/readyz", get(readiness)))?;
    tokio::spawn(server.run(|stream, _| std::future::ready(Some(stream)), std::future::pending()));
    Ok(())
}

impl Server {
    /// Adds `/healthz` and `/metrics` to the routes.
    pub fn bind(
        address: SocketAddr,
        mut registry: Registry,
        routes: Router,
    ) -> Result<Self, Error> {
        let listener =
            std::net::TcpListener::bind(address).map_err(|error| Error::Listen(address, error))?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        tracing::info!(address = %listener.local_addr()?, "listening");
        let limits = Limits::new(&mut registry);
        let help = "Log lines that could not be written";
        registry.register("nodeloss_dropped_log_lines", help, DROPPED_LOG_LINES.clone());
        let registry = Arc::new(registry);
        let metrics = async move || {
            let mut text = String::new();
            let encoded = prometheus_client::encoding::text::encode(&mut text, &registry);
            encoded
                .map(|()| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
                .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        };
        let routes = routes.route("/healthz", get("ok")).route("/metrics", get(metrics));
        Ok(Self { listener, routes, limits })
    }
}
