//! Copies the recordings of the chart's exporters, through the API server's proxy.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::StatusCode;
use nodeloss_client::Target;
use nodeloss_client::api::{Api, Request};
use nodeloss_incident::recording;
use nodeloss_server::exporter::recordings::{AUDIENCE, PIECE_BYTES, ROUTE, TOKEN_HEADER};
use serde_json::{Value, json};

const EXPORTERS: &str = "app.kubernetes.io/name%3Dnodeloss,app.kubernetes.io/component%3Dexporter";
/// On a pod that records: the service account, in its namespace, that may read its recordings.
const ACCOUNT: &str = "nodeloss.io/recordings-account";
/// The shortest that the API server allows.
const TOKEN_SECONDS: u32 = 600;
/// A replica on a lost node never answers.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Returns a sentence on each replica whose recordings could not be fetched.
pub fn fetch(target: &Target, namespace: &str, folder: &Path) -> anyhow::Result<Vec<String>> {
    ensure!(is_name(namespace), "{namespace:?} is not a namespace's name");
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (api, base) = (Api::connect(target).await?, format!("/api/v1/namespaces/{namespace}"));
        let pods = api.send(Request::get(format!("{base}/pods?labelSelector={EXPORTERS}"))).await;
        let pods = pods.with_context(|| format!("cannot list the exporters in {namespace}"))?;
        let pods: Value = serde_json::from_slice(&pods)?;
        let pods = pods["items"].as_array().into_iter().flatten();
        let recorders: Vec<_> =
            pods.filter(|pod| pod["metadata"]["annotations"][ACCOUNT].is_string()).collect();
        if recorders.is_empty() {
            bail!(
                "no exporter in {namespace} records. Install the chart with \
                 exporter.record.enabled=true, or name its namespace with --fetch=NAMESPACE"
            );
        }
        let mut failures = Vec::new();
        for pod in &recorders {
            if let Err(error) = copy(&api, &base, pod, folder).await {
                let name = pod["metadata"]["name"].as_str().unwrap_or_default();
                failures.push(format!(
                    "The recordings of {namespace}/{name} could not be fetched: {error:#}."
                ));
            }
        }
        ensure!(failures.len() < recorders.len(), "{}", failures.join(" "));
        Ok(failures)
    })
}

/// Whether it can go into a path as it is.
fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

async fn copy(api: &Api, base: &str, pod: &Value, folder: &Path) -> anyhow::Result<()> {
    let account = pod["metadata"]["annotations"][ACCOUNT].as_str().filter(|name| is_name(name));
    let account = account.with_context(|| format!("its annotation {ACCOUNT} is not a name"))?;
    let spec = json!({"spec": {"audiences": [AUDIENCE], "expirationSeconds": TOKEN_SECONDS}});
    let issued =
        api.send(Request::post(format!("{base}/serviceaccounts/{account}/token"), spec)).await;
    let issued: Value = serde_json::from_slice(
        &issued.with_context(|| format!("cannot get a token for {account}"))?,
    )?;
    let token = issued["status"]["token"].as_str().context("the API server issued no token")?;

    let mut containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let exporter = containers.find(|container| container["name"] == "exporter");
    let port = exporter
        .and_then(|it| it["ports"][0]["containerPort"].as_u64())
        .context("it has no port")?;
    let name = pod["metadata"]["name"].as_str().unwrap_or_default();
    let route = format!("{base}/pods/{name}:{port}/proxy{ROUTE}");
    let names = get(api, &route, token).await?.context("it does not serve recordings")?;
    for name in String::from_utf8_lossy(&names).lines().filter(|name| recording::is_file_name(name))
    {
        let mut bytes = Vec::new();
        // The oldest file may be deleted meanwhile.
        while let Some(piece) = get(api, &format!("{route}/{name}/{}", bytes.len()), token).await? {
            bytes.extend(&piece);
            if piece.len() < PIECE_BYTES {
                break;
            }
        }
        if !bytes.is_empty() {
            let path = folder.join(name);
            fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

/// `None` if it is not found.
async fn get(api: &Api, path: &str, token: &str) -> anyhow::Result<Option<Vec<u8>>> {
    let request =
        http::Request::get(path).header(TOKEN_HEADER, token).body(Vec::<u8>::new().into())?;
    let answer = async {
        let (head, body) = api.0.send(request).await?.into_parts();
        let body = body.collect_bytes().await?;
        let said =
            serde_json::from_slice::<Value>(&body).ok().filter(|_| !head.status.is_success());
        match (head.status, said.as_ref().and_then(|said| said["message"].as_str())) {
            (StatusCode::OK, _) => Ok(Some(body.to_vec())),
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, Some(message)) => bail!("{status}: {message}"),
            (status, None) => bail!("{status}: {}", String::from_utf8_lossy(&body).trim()),
        }
    };
    let silence = |_| anyhow!("it did not answer within {}s", TIMEOUT.as_secs());
    tokio::time::timeout(TIMEOUT, answer).await.map_err(silence)?
}
