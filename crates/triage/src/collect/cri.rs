//! The two calls by which the kubelet judges its runtime: `ListPodSandbox` and `Status`.
//!
//! The messages are the few needed fields of `cri-api/pkg/apis/runtime/v1/api.proto`.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use prost::Message;
use tokio::net::UnixStream;

use super::host::{Answer, Failure, Outcome};

/// A gRPC message follows a flag and its length. An empty request is only those, all zero.
const FRAME_HEAD: usize = 5;
/// The kubelet's own limit.
const LARGEST_REPLY: usize = 16 << 20;

#[derive(Clone, PartialEq, Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<RuntimeStatus>,
}

#[derive(Clone, PartialEq, Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<RuntimeCondition>,
}

#[derive(Clone, PartialEq, Message)]
struct RuntimeCondition {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(bool, tag = "2")]
    status: bool,
    #[prost(string, tag = "3")]
    reason: String,
    #[prost(string, tag = "4")]
    message: String,
}

/// `name` is the node's own path to `socket`.
pub(super) fn call(socket: &Path, name: &str, limit: Duration) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let calls = async {
        let stream = match UnixStream::connect(socket).await {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => {
                return Ok(Err("connection refused".to_owned()));
            }
            stream => stream?,
        };
        Ok(converse(stream).await)
    };
    let ended: Result<_, Failure> = runtime.block_on(async {
        tokio::time::timeout(limit, calls).await.unwrap_or(Err(Failure::TimedOut))
    });
    Ok(match ended? {
        Ok(conditions) => {
            format!("unix://{name} answers ListPodSandbox and Status\n{conditions}").into()
        }
        Err(reason) => Answer { text: format!("unix://{name}: {reason}\n"), status: 1 },
    })
}

async fn converse(stream: UnixStream) -> Result<String, String> {
    let (client, connection) = h2::client::handshake(stream).await.map_err(broken)?;
    tokio::spawn(connection);
    unary(client.clone(), "ListPodSandbox").await?;
    let reply = unary(client, "Status").await?;
    let reply = StatusResponse::decode(reply.get(FRAME_HEAD..).unwrap_or_default());
    let conditions =
        reply.map_err(|error| error.to_string())?.status.unwrap_or_default().conditions;
    let line = |condition: &RuntimeCondition| {
        format!(
            "{}={} {} {}",
            condition.kind, condition.status, condition.reason, condition.message
        )
    };
    Ok(conditions
        .iter()
        .map(|condition| line(condition).trim_end().replace('\n', " ") + "\n")
        .collect())
}

fn broken(error: h2::Error) -> String {
    format!("rpc error: code = Unavailable desc = {error}")
}

async fn unary(client: SendRequest<Bytes>, method: &str) -> Result<Vec<u8>, String> {
    let request =
        http::Request::post(format!("http://localhost/runtime.v1.RuntimeService/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())
            .map_err(|error| error.to_string())?;
    let mut client = client.ready().await.map_err(broken)?;
    let (response, mut sending) = client.send_request(request, false).map_err(broken)?;
    // A server that lacks the service may answer, and close the stream, before this is sent.
    let _ = sending.send_data(Bytes::from_static(&[0; FRAME_HEAD]), true);
    let (head, mut body) = response.await.map_err(broken)?.into_parts();
    let (mut reply, mut trailers) = (Vec::new(), head.headers);
    if !trailers.contains_key("grpc-status") {
        while let Some(chunk) = body.data().await.transpose().map_err(broken)? {
            body.flow_control().release_capacity(chunk.len()).map_err(broken)?;
            reply.extend_from_slice(&chunk);
            if reply.len() > LARGEST_REPLY {
                return Err(format!("the reply to {method} is larger than the kubelet accepts"));
            }
        }
        trailers = body.trailers().await.map_err(broken)?.unwrap_or_default();
    }
    let field = |name| trailers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let code = match field("grpc-status") {
        "0" => return Ok(reply),
        "4" => "DeadlineExceeded",
        "12" => "Unimplemented",
        "14" => "Unavailable",
        _ => "Unknown",
    };
    Err(format!("{method}: rpc error: code = {code} desc = {}", field("grpc-message")))
}
