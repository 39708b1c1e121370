//! An operator's fence or unfence of one node, and check of many.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use nodeloss_client::Target;
use nodeloss_engine::fencing::{End, Fence, Mark, Step, Unfence, releases};
use nodeloss_input::fence_config::Method;
use nodeloss_input::stored::{Identity, StoredAttachment, StoredList, StoredPod};
use nodeloss_model::{Cluster, Node, Settings, Span, Text};
use tokio::runtime::Runtime;
use tokio::time::sleep;

use super::checking::{CheckedMethod, ask_all, conclude};
use super::target::{Base, FenceTarget};
use crate::Error;
use crate::events::Reason;
use nodeloss_client::api::{Api, Failure, NODES, Request};
use nodeloss_client::clock::Clock;

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const CHECKS_AT_ONCE: usize = 8;

pub struct Checked {
    pub methods: Vec<CheckedMethod>,
    /// Why the stored checks could not be read or written.
    pub storage_error: Option<Error>,
}

/// Asks these methods, by their nodes' names, for their status.
pub fn check(
    target: &Target,
    settings: &Settings,
    mut methods: BTreeMap<Text, Vec<Method>>,
    stores: bool,
) -> Result<Checked, Error> {
    let (runtime, base) = connect(target, settings, |_, _| {})?;
    runtime.block_on(async {
        let StoredList::<Identity>(nodes) =
            base.api.fetch(Request::get(NODES.to_owned())).await.map_err(failed)?;
        let existing = nodes.iter().map(|node| node.uid.clone()).collect();
        let with_methods = |node: Identity| {
            Some(FenceTarget {
                base: base.clone(),
                methods: methods.remove(&node.name.name)?,
                node,
            })
        };
        let asked =
            ask_all(nodes.into_iter().filter_map(with_methods).collect(), CHECKS_AT_ONCE).await;
        let (methods, stored) = conclude(&base, &asked, stores.then_some(&existing)).await;
        Ok(Checked { methods, storage_error: stored.err().map(failed) })
    })
}

fn connect(
    target: &Target,
    settings: &Settings,
    tell: fn(&str, &str),
) -> Result<(Runtime, Arc<Base>), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let base = Base {
        reports: Default::default(),
        target: target.clone(),
        api: runtime.block_on(Api::connect(target))?,
        clock: Clock::start(),
        settings: settings.clone(),
        heartbeats: Default::default(),
        leadership: Default::default(),
        is_controller: false,
        tell,
    };
    Ok((runtime, Arc::new(base)))
}

pub struct ByHand {
    runtime: Runtime,
    target: FenceTarget,
}

impl ByHand {
    /// `cluster` was just read, and has `node`. `tell` takes its name and each line of progress.
    pub fn open(
        target: &Target,
        (cluster, settings): (&Cluster, &Settings),
        node: &Node,
        methods: Vec<Method>,
        tell: fn(&str, &str),
    ) -> Result<Self, Error> {
        let (runtime, base) = connect(target, settings, tell)?;
        let identity = base.api.fetch::<Identity>(Request::get(format!("{NODES}/{}", node.name)));
        let node = runtime.block_on(identity).map_err(failed)?;
        base.record_heartbeats(cluster);
        Ok(Self { runtime, target: FenceTarget { base, node, methods } })
    }

    /// A number that no other fence has.
    pub fn new_run() -> u64 {
        fastrand::u64(..)
    }

    /// Changes nothing. `None` if the fence would go ahead.
    pub fn dry_run(&self, fence: &mut Fence) -> Result<Option<End>, Error> {
        self.runtime.block_on(self.target.fence(fence, true)).map_err(failed)
    }

    pub fn fence(&self, fence: &mut Fence) -> Result<End, Error> {
        let end = self.runtime.block_on(self.target.fence(fence, false)).map_err(failed)?;
        let end = end.unwrap_or(End::Overtaken);
        self.announce(Reason::Fencing(end.clone()));
        Ok(end)
    }

    pub fn finalizers(&self) -> Result<Vec<String>, Error> {
        self.runtime.block_on(self.target.finalizers()).map_err(failed)
    }

    /// Whether nodeloss has progress stored for the node, and whose taint it has.
    pub fn state(&self) -> Result<(bool, Mark), Error> {
        let reading = self.runtime.block_on(self.target.read()).map_err(failed)?;
        let view = reading.view();
        Ok((view.progress.is_some(), view.mark))
    }

    /// `kept_volumes` belong to pods that stay on the node, so their attachments stay too.
    pub fn unfence(
        &self,
        unfence: &mut Unfence,
        kept_volumes: &BTreeSet<Text>,
        patience: Span,
    ) -> Result<End, Error> {
        let (target, clock) = (&self.target, self.target.base.clock);
        let work = async {
            // An owner that names this node makes new pods there without end, and those never ran.
            let is_old = |pod: &StoredPod| releases(&pod.tolerations) || pod.terminating;
            let old = target
                .pods()
                .await?
                .into_iter()
                .filter(is_old)
                .map(|pod| pod.identity.uid)
                .collect();
            let (deadline, mut told, mut is_cleared) = (clock.now() + patience, None, false);
            let mut has_told_of_off = false;
            loop {
                let left = if is_cleared || unfence.has_begun() {
                    Vec::new()
                } else {
                    self.leftovers(&old, kept_volumes).await?
                };
                is_cleared = left.is_empty();
                let reading = target.read().await?;
                match unfence.next(clock.now(), &reading.view(), is_cleared) {
                    Step::End(end) => return Ok(end),
                    Step::Power { method, action, until } => {
                        let counts = |answer| unfence.handle_answer(clock.now(), answer);
                        target.switch(&reading, (method, action, until), counts).await?;
                    }
                    Step::Wait
                        if unfence.has_begun() && unfence.off_within(clock.now()) > Span::ZERO =>
                    {
                        if !std::mem::replace(&mut has_told_of_off, true) {
                            let seconds = unfence.off_within(clock.now()).as_secs_f64().ceil();
                            target.tell(&format!(
                                "waiting {}, since a power-off may still be under way",
                                Span::from_secs_f64(seconds)
                            ));
                        }
                        sleep(Duration::from_secs(1)).await;
                    }
                    Step::Wait if !is_cleared && !unfence.has_begun() => {
                        let others = left.len() - 1;
                        let more =
                            if others > 0 { format!(" and {others} more") } else { String::new() };
                        let waiting = format!("waiting for {}{more} to go", left[0]);
                        if clock.now() >= deadline {
                            return Err(Failure::other(format!(
                                "gave up {waiting}; nothing was changed"
                            )));
                        }
                        if told.replace(waiting.clone()).as_ref() != Some(&waiting) {
                            target.tell(&waiting);
                        }
                        sleep(Duration::from_secs(1)).await;
                    }
                    step => target.write(&step, &reading).await?,
                }
            }
        };
        let end = self.runtime.block_on(work).map_err(failed)?;
        if end == End::Done {
            self.announce(Reason::Unfenced);
        }
        Ok(end)
    }

    async fn leftovers(
        &self,
        old: &BTreeSet<Text>,
        kept: &BTreeSet<Text>,
    ) -> Result<Vec<String>, Failure> {
        let pods = self.target.pods().await?;
        let StoredList::<StoredAttachment>(attachments) =
            self.target.base.api.fetch(Request::get(ATTACHMENTS.to_owned())).await?;
        let pods = pods.iter().filter(|pod| old.contains(&pod.identity.uid)).map(|pod| {
            match pod.finalizers.first() {
                Some(finalizer) => format!("{} (finalizer {finalizer})", pod.identity.name),
                None => pod.identity.name.to_string(),
            }
        });
        let attached = attachments.iter().filter(|attachment| {
            *attachment.node == *self.target.name() && !kept.contains(&attachment.volume)
        });
        Ok(pods
            .chain(
                attached.map(|attachment| format!("the VolumeAttachment of {}", attachment.volume)),
            )
            .collect())
    }

    fn announce(&self, reason: Reason) {
        self.runtime.block_on(reason.event(&self.target.node).send_now(&self.target.base.api));
    }
}

fn failed(failure: Failure) -> Error {
    Error::Refused(failure.to_string())
}
