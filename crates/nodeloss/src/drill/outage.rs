//! The user's two commands. Once the first has been given, the second is, whatever happens.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::output::remark;

/// A stop that is still running gets this long to finish, so that it cannot land after the start.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const START_TIMEOUT: Duration = Duration::from_secs(120);
const START_ATTEMPTS: usize = 3;
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(1);
const MOST_OUTPUT: u64 = 16 << 10;

/// Dropping it runs the start command, unless that has been done.
pub struct Outage<'a> {
    stopping: Option<Running>,
    start: Option<&'a str>,
}

struct Running {
    flag: &'static str,
    child: Child,
    output: File,
}

impl<'a> Outage<'a> {
    pub fn begin(stop: &str, start: &'a str) -> io::Result<Self> {
        Ok(Self { stopping: Some(Running::spawn("--stop", stop)?), start: Some(start) })
    }

    /// Says how the stop command failed, if it has just done so.
    pub fn check(&mut self) -> Result<(), String> {
        let ended = self.stopping.take_if(|running| !matches!(running.child.try_wait(), Ok(None)));
        ended.map_or(Ok(()), |running| running.finish(Duration::ZERO))
    }

    pub fn end(&mut self) -> Result<(), String> {
        let Some(start) = self.start.take() else { return Ok(()) };
        // How it ends no longer matters.
        let _ = self.stopping.take().map(|running| running.finish(STOP_TIMEOUT));
        let attempt = || {
            let running = Running::spawn("--start", start);
            running.map_err(|error| format!("cannot run --start: {error}"))?.finish(START_TIMEOUT)
        };
        let mut result = attempt();
        for _ in 1..START_ATTEMPTS {
            let Err(failure) = &result else { break };
            remark(&format!("{failure}. Trying again."));
            std::thread::sleep(BETWEEN_ATTEMPTS);
            result = attempt();
        }
        result.inspect_err(|failure| {
            remark(&format!("{failure}. THE NODE MAY STILL BE DOWN. Restore it by hand:"));
            remark(&format!("  {start}"));
        })
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        // It has said what failed.
        let _ = self.end();
    }
}

impl Running {
    /// Apart from the terminal, so that neither Ctrl-C nor a lost connection reaches it.
    fn spawn(flag: &'static str, script: &str) -> io::Result<Self> {
        // A full disk must not keep the node down.
        let output =
            tempfile::tempfile().or_else(|_| File::options().write(true).open("/dev/null"))?;
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", script])
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?);
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Ok(Self { flag, child: command.spawn()?, output })
    }

    /// Waits for it, ends it if it takes longer, and passes on what it printed.
    fn finish(mut self, timeout: Duration) -> Result<(), String> {
        let (flag, deadline) = (self.flag, Instant::now() + timeout);
        let result = loop {
            match self.child.try_wait() {
                Ok(Some(status)) if status.success() => break Ok(()),
                Ok(Some(status)) => break Err(format!("{flag} failed ({status})")),
                Ok(None) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(20))
                }
                _ => {
                    self.kill();
                    break Err(format!("{flag} did not finish within {}s", timeout.as_secs()));
                }
            }
        };
        let mut printed = Vec::new();
        let _ = self
            .output
            .rewind()
            .and_then(|()| self.output.take(MOST_OUTPUT).read_to_end(&mut printed));
        String::from_utf8_lossy(&printed)
            .lines()
            .for_each(|line| remark(&format!("{flag}: {line}")));
        result
    }

    fn kill(&mut self) {
        #[cfg(unix)]
        {
            use rustix::process::{Pid, Signal, kill_process_group};
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
