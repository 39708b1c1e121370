//! The requests for each of the rescuer's writes. Each carries the resource version that was read.

use http::Method;
use nodeloss_client::api::{Api, Failure, Request};
use nodeloss_client::clock::stamp;
use nodeloss_engine::rescue::{self, Write};
use nodeloss_input::stored::{Identity, MARKED_BY_RESCUE, RESCUED_AT, WholePod};
use nodeloss_model::Time;
use serde_json::{Value, json};

use super::reading::Read;
use crate::requests::{pod_path, set_taints};

const DELETION_BY_RESCUE: &str = "DeletionByNodelossRescue";
const WHY: &str = "The node's Lease is late, and no witness can reach it";

impl Read {
    /// The pod that the write is about. `None` for a write to the Node.
    pub fn pod(&self, write: &Write) -> Option<&WholePod> {
        let (Write::Mark(uid) | Write::Delete(uid) | Write::Restore(uid)) = write else {
            return None;
        };
        self.pods.iter().map(|(pod, _)| pod).find(|pod| pod.identity.uid == *uid)
    }

    /// For a deletion, this is the request that comes before it.
    pub fn request(&self, write: &Write, now: Time) -> Option<Request> {
        let condition = |kind, status, reason: Option<&str>| {
            let (message, at) = (reason.map(|_| WHY), stamp(now));
            json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": at})
        };
        let mark = || condition("Ready", "False", Some(MARKED_BY_RESCUE));
        let conditions = match write {
            Write::Taint => return Some(self.change_node(true, Some(json!(stamp(now))))),
            // Its pods are restored only while it has the annotation, which somebody may have removed.
            Write::Untaint => {
                let missing = (!self.node.has_rescue_annotation).then(|| json!(stamp(now)));
                return Some(self.change_node(false, missing));
            }
            Write::RemoveAnnotation => return Some(self.change_node(false, Some(Value::Null))),
            Write::Mark(_) => vec![mark()],
            Write::Restore(_) => vec![condition("Ready", "True", None)],
            Write::Delete(_) => {
                let target = condition("DisruptionTarget", "True", Some(DELETION_BY_RESCUE));
                self.pod(write)?.pod.ready.then(mark).into_iter().chain([target]).collect()
            }
        };
        let pod = &self.pod(write)?.identity;
        let body = json!({"metadata": {"resourceVersion": pod.version}, "status": {"conditions": conditions}});
        Some(Request::patch(format!("{}/status", pod_path(pod)), body))
    }

    fn change_node(&self, is_tainted: bool, annotation: Option<Value>) -> Request {
        let mut taints = self.node.node.taints.clone();
        taints.retain(|(taint, _)| &*taint.key != rescue::TAINT_KEY);
        taints.extend(is_tainted.then(|| (rescue::taint(), None)));
        let mut request = set_taints(&self.node.identity, &taints);
        if let Some(value) = annotation {
            request.body["metadata"]["annotations"] = json!({RESCUED_AT: value});
        }
        request
    }
}

/// `may_send` is asked before each request, since the process may have been paused.
pub(super) async fn send(
    api: &Api,
    write: &Write,
    request: Request,
    may_send: impl Fn() -> Result<(), Failure>,
) -> Result<(), Failure> {
    may_send()?;
    let written: Identity = api.fetch(request).await?;
    if !matches!(write, Write::Delete(_)) {
        return Ok(());
    }
    may_send()?;
    let body = json!({"preconditions": {"uid": written.uid, "resourceVersion": written.version}});
    api.send(Request { method: Method::DELETE, path: pod_path(&written), body }).await.map(drop)
}
