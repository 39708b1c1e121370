//! Takes the steps that the engine gives.

use std::collections::BTreeMap;
use std::time::Duration;

use nodeloss_engine::fencing::{self, End, Fence, PowerAction, Step, Survey};
use nodeloss_input::fence_config::{Method, SecretKey};
use nodeloss_input::stored::StoredPod;
use nodeloss_model::{Span, Time};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::site::{Look, Site};
use crate::api::{Failure, NODES, Request};
use crate::clock::stamp;
use crate::requests::{condemnation, pod_path, taint};

const POLL: Duration = Duration::from_millis(250);
const DELETES_AT_ONCE: usize = 16;
/// One reading of the cluster serves the claim, and the power-off that follows it.
const SURVEY_LASTS: Span = Span::secs(5);

impl Site {
    /// A rehearsal stops short of the first change, with `None`.
    pub async fn fence(&self, fence: &mut Fence, rehearses: bool) -> Result<Option<End>, Failure> {
        let (base, mut surveyed) = (&self.base, None);
        loop {
            let look = self.look().await?;
            surveyed.take_if(|(at, _)| look.at - *at > SURVEY_LASTS);
            let survey = surveyed.as_ref().map(|(at, cluster)| {
                // An operator's command has not listened to the other nodes since.
                let at = if base.mandate.is_some() { look.at } else { *at };
                Survey::new(at, cluster, &base.settings, &base.pulses(), look.records.by_name())
            });
            match fence.next(base.clock.now(), &look.sight(survey.as_ref())) {
                Step::End(end) => return Ok(Some(end)),
                Step::Survey => {
                    let cluster = base.survey().await?;
                    surveyed = Some((base.clock.now(), cluster));
                }
                Step::Wait => sleep(POLL).await,
                _ if rehearses => return Ok(None),
                Step::Power { method, action } => {
                    let is_as_wanted = self.switch(method, action).await?;
                    fence.handle_answer(base.clock.now(), is_as_wanted);
                }
                Step::DeletePods { until } => {
                    if self.delete_pods(until).await? {
                        fence.handle_pods_deleted();
                    }
                }
                step => self.write(&step, &look).await?,
            }
        }
    }

    /// A conflict is no failure: the next look shows what has changed.
    pub async fn write(&self, step: &Step, look: &Look) -> Result<(), Failure> {
        let set_taints = |added: Option<Time>| {
            let mut taints = look.node.node.taints.clone();
            taints.retain(|(taint, _)| *taint != fencing::taint());
            taints.extend(added.map(|at| (fencing::taint(), Some(at))));
            let taints: Vec<Value> = taints.iter().map(taint).collect();
            let guard = json!({"resourceVersion": look.node.identity.version});
            Request::patch(
                format!("{NODES}/{}", self.name()),
                json!({"metadata": guard, "spec": {"taints": taints}}),
            )
        };
        let (request, done) = match step {
            Step::Store(progress) => {
                let entry = progress.map(|own| (self.node.name.name.clone(), own));
                (look.records.with(&self.node.uid, entry), None)
            }
            Step::Taint => (set_taints(Some(look.at)), Some("added the out-of-service taint")),
            Step::Untaint => (set_taints(None), Some("removed the out-of-service taint")),
            _ => {
                sleep(POLL).await;
                return Ok(());
            }
        };
        self.require_mandate()?;
        match self.base.api.send(request).await {
            Ok(_) => done.into_iter().for_each(|text| self.tell(text)),
            Err(Failure::Conflict) => sleep(POLL / 5).await,
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Returns whether the method gave the very answer that it should.
    pub async fn switch(&self, method: usize, action: PowerAction) -> Result<bool, Failure> {
        let method = self.methods[method].clone();
        let (program, secrets) = (method.program.clone(), self.secrets(&method).await);
        self.require_mandate()?;
        let (doing, done) = match action {
            PowerAction::Off => (Some("powering off"), None),
            PowerAction::On => (Some("powering on"), None),
            PowerAction::ConfirmOff => (None, Some("confirmed off")),
            PowerAction::ConfirmOn => (None, Some("confirmed on")),
        };
        doing.into_iter().for_each(|text| self.tell(&format!("{text} with {program}")));
        let (switch, (sender, answer)) = (self.base.switch, oneshot::channel());
        // Not one of the runtime's threads, for which a process that is told to stop would wait.
        std::thread::spawn(move || {
            sender.send(secrets.and_then(|own| switch(&method, action, &own)))
        });
        let answer = answer.await.map_err(Failure::other)?;
        match &answer {
            Ok(()) => done.into_iter().for_each(|text| self.tell(text)),
            Err(cause) => self.tell(&format!("{program} failed: {cause}")),
        }
        Ok(answer.is_ok())
    }

    async fn secrets(&self, method: &Method) -> Result<BTreeMap<SecretKey, String>, String> {
        let mut values = BTreeMap::new();
        for wanted @ SecretKey { namespace, name, key } in method.secrets() {
            let request = Request::get(format!("/api/v1/namespaces/{namespace}/secrets/{name}"));
            // The look that allowed this step must not grow old.
            let sent = tokio::time::timeout(Duration::from_secs(2), self.base.api.send(request));
            let body = (sent.await.map_err(Failure::other).flatten()).map_err(|failure| {
                format!("cannot read the Secret {namespace}/{name}: {failure}")
            })?;
            let secret: Value = serde_json::from_slice(&body).unwrap_or_default();
            let value = secret["data"][key].as_str();
            let value =
                value.ok_or_else(|| format!("the Secret {namespace}/{name} has no key {key}"))?;
            values.insert(wanted.clone(), value.to_owned());
        }
        Ok(values)
    }

    /// Returns whether it got through them all in time. One that is refused holds up no other.
    async fn delete_pods(&self, until: Time) -> Result<bool, Failure> {
        let mut pods = self.pods().await?;
        pods.retain(|pod| fencing::releases(&pod.tolerations) && !pod.forced);
        let mut refusal = None;
        for batch in pods.chunks(DELETES_AT_ONCE) {
            self.require_mandate()?;
            let now = self.base.clock.now();
            if now > until {
                return refusal.map_or(Ok(false), Err);
            }
            let mut deletes = JoinSet::new();
            for pod in batch {
                let (api, name) = (self.base.api.clone(), pod.identity.name.clone());
                let (condemn, delete) = force_deletion(pod, now);
                deletes.spawn(async move {
                    if let Some(condemn) = condemn {
                        drop(api.send(condemn).await);
                    }
                    (name, api.send(delete).await)
                });
            }
            for (name, answer) in deletes.join_all().await {
                match answer {
                    Ok(_) => self.tell(&format!("force-deleted {name}")),
                    // It is gone, and any pod of that name is another.
                    Err(Failure::NotFound | Failure::Conflict) => {}
                    Err(cause) => {
                        refusal = Some(Failure::other(format!("cannot delete {name}: {cause}")))
                    }
                }
            }
        }
        refusal.map_or(Ok(true), Err)
    }

    /// The pods that only their finalizers still keep, each as a line.
    pub async fn finalizers(&self) -> Result<Vec<String>, Failure> {
        let pods = self.pods().await?;
        let kept = pods.iter().filter(|pod| pod.forced && !pod.finalizers.is_empty());
        Ok(kept
            .map(|pod| {
                format!(
                    "{} is kept by the finalizer {}",
                    pod.identity.name,
                    pod.finalizers.join(", ")
                )
            })
            .collect())
    }

    fn require_mandate(&self) -> Result<(), Failure> {
        self.base.may_act().then_some(()).ok_or_else(|| Failure::other("no longer the leader"))
    }
}

/// A Job's pod outlasts its deletion, and its failure policy may ask whether it was disrupted.
fn force_deletion(pod: &StoredPod, now: Time) -> (Option<Request>, Request) {
    let (path, uid) = (pod_path(&pod.identity), &pod.identity.uid);
    let condemn = (!pod.finalizers.is_empty() && !pod.condemned).then(|| {
        let body = json!({"metadata": {"uid": uid}, "status": {"conditions": [condemnation(&stamp(now))]}});
        Request::patch(format!("{path}/status"), body)
    });
    let body = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
    (condemn, Request { method: http::Method::DELETE, path, body })
}
