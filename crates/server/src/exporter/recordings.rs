//! Serves the recordings to those whom the cluster authorises.
//!
//! The listener has no TLS, and the API server's proxy drops `Authorization`. So the token comes in
//! a header of its own, and must be for [`AUDIENCE`], which makes it useless anywhere else.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use http::{HeaderMap, StatusCode};
use nodeloss_client::api::{Api, Request};
use nodeloss_incident::recording;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

/// It lists the files' names, one on each line. `ROUTE/NAME/OFFSET` gives a piece of one.
pub const ROUTE: &str = "/recordings";
pub const TOKEN_HEADER: &str = "x-nodeloss-token";
pub const AUDIENCE: &str = "recordings.nodeloss.io";
/// A shorter piece is a file's last.
pub const PIECE_BYTES: usize = 4 << 20;
/// Anyone can ask, and each request costs the API server a review.
const MOST_AT_ONCE: usize = 2;

type Refusal = (StatusCode, &'static str);

struct Served {
    folder: PathBuf,
    api: Api,
    turns: Semaphore,
}

pub(super) fn routes(folder: PathBuf, api: Api) -> Router {
    let list = async |State(served): State<Arc<Served>>, headers: HeaderMap| {
        let names = |folder: PathBuf| Ok(recording::files_in(&folder)?.join("\n").into_bytes());
        served.answer(&headers, names).await
    };
    let piece = async |State(served): State<Arc<Served>>,
                       Path((name, offset)): Path<(String, u64)>,
                       headers: HeaderMap| {
        served.answer(&headers, move |folder| read_piece(folder, &name, offset)).await
    };
    Router::new()
        .route(ROUTE, get(list))
        .route(&format!("{ROUTE}/{{name}}/{{offset}}"), get(piece))
        .with_state(Arc::new(Served { folder, api, turns: Semaphore::new(MOST_AT_ONCE) }))
}

fn read_piece(folder: PathBuf, name: &str, offset: u64) -> io::Result<Vec<u8>> {
    if !recording::is_file_name(name) {
        return Err(io::ErrorKind::NotFound.into());
    }
    let (mut file, mut piece) = (File::open(folder.join(name))?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.take(PIECE_BYTES as u64).read_to_end(&mut piece)?;
    Ok(piece)
}

impl Served {
    async fn answer(
        &self,
        headers: &HeaderMap,
        read: impl FnOnce(PathBuf) -> io::Result<Vec<u8>> + Send + 'static,
    ) -> Result<Vec<u8>, Refusal> {
        let token = headers.get(TOKEN_HEADER).and_then(|token| token.to_str().ok());
        // A review of an empty token is an error, and not a refusal.
        let token = token.filter(|token| !token.is_empty());
        let token = token.ok_or((StatusCode::UNAUTHORIZED, "use nodeloss postmortem --fetch"))?;
        let _turn = self.turns.acquire().await;
        self.authorise(token).await?;
        let folder = self.folder.clone();
        match tokio::task::spawn_blocking(move || read(folder)).await {
            Ok(Ok(bytes)) => Ok(bytes),
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                Err((StatusCode::NOT_FOUND, "there is no such recording"))
            }
            _ => Err((StatusCode::INTERNAL_SERVER_ERROR, "cannot read the recordings")),
        }
    }

    async fn authorise(&self, token: &str) -> Result<(), Refusal> {
        let spec = json!({"token": token, "audiences": [AUDIENCE]});
        let status = self.review("authentication.k8s.io/v1/tokenreviews", spec).await?;
        // An authenticator that knows no audiences accepts a token for any, and names none.
        let is_for_us =
            status["audiences"].as_array().is_some_and(|all| all.contains(&json!(AUDIENCE)));
        if status["authenticated"] != true || !is_for_us {
            return Err((
                StatusCode::UNAUTHORIZED,
                "the token is not valid for recordings.nodeloss.io",
            ));
        }
        let user = &status["user"];
        let spec = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "resourceAttributes": {"group": "nodeloss.io", "resource": "recordings", "verb": "get"},
        });
        let status = self.review("authorization.k8s.io/v1/subjectaccessreviews", spec).await?;
        let refusal = (StatusCode::FORBIDDEN, "that account may not get recordings.nodeloss.io");
        (status["allowed"] == true).then_some(()).ok_or(refusal)
    }

    /// The API server answers a review, and stores nothing.
    async fn review(&self, resource: &str, spec: Value) -> Result<Value, Refusal> {
        let answer =
            self.api.send(Request::post(format!("/apis/{resource}"), json!({"spec": spec}))).await;
        let answer = answer.map_err(|error| {
            tracing::warn!(%error, resource, "cannot review a request for recordings");
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the exporter cannot ask the cluster who may read this",
            )
        })?;
        Ok(serde_json::from_slice::<Value>(&answer).unwrap_or_default()["status"].clone())
    }
}
