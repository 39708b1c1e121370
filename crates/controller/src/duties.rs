//! What a controller does. Each duty has an election of its own, so that a controller in alongside
//! mode can never keep one in replace mode from leading.

pub mod fencing;
pub mod lifecycle;
pub mod rescue;

use nodeloss_client::api::Api;
use nodeloss_client::clock::Clock;
use nodeloss_client::watch::{Change, Watch};
use nodeloss_input::stored::Watched;
use prometheus_client::registry::{Metric, Registry};
use tokio::sync::mpsc;

use crate::cache::Update;

/// What wakes the main loop.
pub enum Message {
    Update(Update),
    Lifecycle(lifecycle::Message),
    Fencing(fencing::Message),
    Rescue(rescue::Message),
}

/// What a duty needs to work beside the main loop, and to report back to it.
#[derive(Clone)]
pub struct Context {
    pub api: Api,
    pub clock: Clock,
    pub inbox: mpsc::Sender<Message>,
}

impl Context {
    pub fn watch<T: Watched>(
        &self,
        path: &str,
        fields: Option<String>,
        wrap: fn(Change<T>) -> Message,
    ) {
        tokio::spawn(Watch::new(&self.api.0, path, fields, &self.inbox, wrap).run());
    }

    fn spawn(&self, work: impl Future<Output = Message> + Send + 'static) {
        let inbox = self.inbox.clone();
        tokio::spawn(async move { drop(inbox.send(work.await).await) });
    }
}

fn register(registry: &mut Registry, metric: &(impl Metric + Clone), name: &str, help: &str) {
    registry.register(name, help, metric.clone());
}
