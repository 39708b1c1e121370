//! A stand-in CSI attacher, and the kubelet's side of an attachment. The attach-detach controller
//! between them is the real one.

use http::Method;
use serde_json::{Value, json};

use crate::Result;
use crate::api::{Api, items, text};

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
/// A node with this annotation leaves its attachments to the controller.
pub const MANAGED_ATTACHMENTS: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

/// It attaches at once. It sets no finalizer, so a detach takes no time either.
pub(crate) async fn start_attacher(api: Api) -> Result<()> {
    let (_, version) = api.list(ATTACHMENTS).await?;
    tokio::spawn(api.clone().watch(ATTACHMENTS, version, move |attachment, deleted| {
        if !deleted && attachment["status"]["attached"] != true {
            let (api, name) = (api.clone(), text(&attachment["metadata"]["name"]));
            let (path, patch) =
                (format!("{ATTACHMENTS}/{name}/status"), json!({"status": {"attached": true}}));
            tokio::spawn(async move { api.call(Method::PATCH, &path, &patch).await });
        }
    }));
    Ok(())
}

/// The pod's volumes by their unique names, or `None` until all are attached to its node.
pub(crate) async fn attached(api: &Api, pod: &Value) -> Option<Vec<String>> {
    let volumes = items(&pod["spec"]["volumes"]);
    let claims: Vec<&str> = volumes
        .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
        .collect();
    if claims.is_empty() {
        return Some(Vec::new());
    }
    let node = api.get(&format!("/api/v1/nodes/{}", text(&pod["spec"]["nodeName"]))).await.ok()?;
    let mut names = Vec::new();
    for claim in
        claims.iter().filter(|_| node["metadata"]["annotations"][MANAGED_ATTACHMENTS].is_string())
    {
        let namespace = text(&pod["metadata"]["namespace"]);
        let claim = api
            .get(&format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}"))
            .await
            .ok()?;
        let volume = api
            .get(&format!("/api/v1/persistentvolumes/{}", text(&claim["spec"]["volumeName"])))
            .await
            .ok()?;
        let csi = &volume["spec"]["csi"];
        names.push(format!(
            "kubernetes.io/csi/{}^{}",
            text(&csi["driver"]),
            text(&csi["volumeHandle"])
        ));
    }
    let is_attached = |name: &String| {
        items(&node["status"]["volumesAttached"]).any(|volume| volume["name"] == **name)
    };
    names.iter().all(is_attached).then_some(names)
}
