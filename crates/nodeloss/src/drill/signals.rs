//! The signals that end a drill in good order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nodeloss_drill::Ending;
use tokio::runtime::Runtime;

/// What Ctrl-Z does. A suspended drill would leave a real node down.
#[derive(PartialEq)]
pub enum Suspension {
    Allowed,
    Caught,
}

pub struct Signals {
    /// Also for other work that must go on while the main thread is busy.
    pub runtime: Runtime,
    received: Arc<AtomicUsize>,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { runtime, received: Arc::default() })
    }

    /// From now on they are counted, and no longer end the process.
    #[cfg(unix)]
    pub fn catch(&self, suspension: Suspension) -> io::Result<()> {
        use rustix::process::Signal;
        use tokio::signal::unix::{SignalKind, signal};
        let _inside = self.runtime.enter();
        let suspend = (suspension == Suspension::Caught).then_some(Signal::TSTP);
        for kind in
            [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT].into_iter().chain(suspend)
        {
            let (mut stream, received) =
                (signal(SignalKind::from_raw(kind.as_raw()))?, self.received.clone());
            self.runtime.spawn(async move {
                while stream.recv().await.is_some() {
                    received.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        Ok(())
    }

    #[cfg(not(unix))]
    pub fn catch(&self, _: Suspension) -> io::Result<()> {
        Err(io::Error::other("a drill needs Linux or macOS; on Windows, run it in WSL"))
    }

    pub fn count(&self) -> usize {
        self.received.load(Ordering::Relaxed)
    }

    pub fn ending(&self) -> Option<(Ending, Option<String>)> {
        (self.count() > 0)
            .then(|| (Ending::Interrupted, Some("nodeloss received a signal".to_owned())))
    }

    pub fn require_none(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.count() == 0, "interrupted before the drill began");
        Ok(())
    }
}
