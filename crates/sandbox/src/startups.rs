//! Pods that take time to start. The kubelets are not shown such a pod until its time has passed.

use std::collections::BTreeSet;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use crate::api::{Api, text};
use crate::{Result, has_condition, volumes};

/// A new pod with this annotation takes that many seconds to turn Ready, and then loses it.
pub const STARTUP_SECONDS: &str = "sandbox.nodeloss.io/startup-seconds";

const PODS: &str = "/api/v1/pods";
const LOOK_AGAIN: Duration = Duration::from_millis(200);

pub(crate) fn is_starting(pod: &Value) -> bool {
    let meta = &pod["metadata"];
    meta["annotations"][STARTUP_SECONDS].is_string() && meta["deletionTimestamp"].is_null()
}

pub(crate) async fn start(api: Api) -> Result<()> {
    let ((_, version), mut begun) = (api.list(PODS).await?, BTreeSet::new());
    tokio::spawn(api.clone().watch(PODS, version, move |pod, deleted| {
        let uid = text(&pod["metadata"]["uid"]).to_owned();
        if deleted {
            begun.remove(&uid);
        } else if is_starting(pod) && pod["spec"]["nodeName"].is_string() && begun.insert(uid) {
            tokio::spawn(start_up(api.clone(), pod.clone()));
        }
    }));
    Ok(())
}

/// It begins once the pod has its volumes, and again if its node is found to be down.
async fn start_up(api: Api, pod: Value) {
    let meta = &pod["metadata"];
    let takes =
        Duration::from_secs(text(&meta["annotations"][STARTUP_SECONDS]).parse().unwrap_or(0));
    let path =
        format!("/api/v1/namespaces/{}/pods/{}", text(&meta["namespace"]), text(&meta["name"]));
    let node = format!("/api/v1/nodes/{}", text(&pod["spec"]["nodeName"]));
    let is_up =
        async || api.get(&node).await.is_ok_and(|node| has_condition(&node, "Ready", "True"));
    let done = json!({"metadata": {"uid": meta["uid"], "annotations": {STARTUP_SECONDS: null}}});
    loop {
        if is_up().await && volumes::attached(&api, &pod).await.is_some() {
            tokio::time::sleep(takes).await;
            if is_up().await && api.call(Method::PATCH, &path, &done).await.is_ok() {
                return;
            }
        }
        tokio::time::sleep(LOOK_AGAIN).await;
        let is_there =
            |current: Value| current["metadata"]["uid"] == meta["uid"] && is_starting(&current);
        if !api.get(&path).await.is_ok_and(is_there) {
            return;
        }
    }
}
