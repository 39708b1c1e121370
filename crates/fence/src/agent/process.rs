//! Runs a program for a limited time, with no shell.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const MOST_OUTPUT: u64 = 1 << 20;
const POLL: Duration = Duration::from_millis(5);

static IS_STOPPING: AtomicBool = AtomicBool::new(false);
/// Read for as long as a program runs.
static RUNNING: RwLock<()> = RwLock::new(());

/// For a process that is about to end. The programs have process groups of their own, which no
/// signal to it reaches, and one that outlived it could switch its machine at any later time.
pub fn end_all() {
    IS_STOPPING.store(true, Ordering::SeqCst);
    drop(RUNNING.write());
}

pub(super) struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// `None` if it took too long, or this process was paused for so long that the answer is stale.
pub(super) fn run(
    program: &Path,
    arguments: &[String],
    input: String,
    patience: Duration,
) -> io::Result<Option<Finished>> {
    let (deadline, _running) = (Instant::now() + patience, RUNNING.read());
    let has_time = || Instant::now() < deadline && !IS_STOPPING.load(Ordering::SeqCst);
    if !has_time() {
        return Ok(None);
    }
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let mut child = command.spawn()?;
    let (stdin, stdout, stderr) =
        (child.stdin.take(), collect(child.stdout.take()), collect(child.stderr.take()));
    // A program need not read its input.
    thread::spawn(move || stdin.map(|mut pipe| pipe.write_all(input.as_bytes())));
    // Its output comes first: until the child is reaped, its group's number cannot be another's.
    let text = |output: mpsc::Receiver<String>| loop {
        match output.recv_timeout(POLL) {
            Err(mpsc::RecvTimeoutError::Timeout) if has_time() => {}
            received => break received.ok(),
        }
    };
    if let Some((stdout, stderr)) = text(stdout).zip(text(stderr)) {
        while has_time() {
            match child.try_wait()? {
                Some(status) => return Ok(Some(Finished { status, stdout, stderr })),
                None => thread::sleep(POLL),
            }
        }
    }
    end(child);
    Ok(None)
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let (mut pipe, mut bytes) = (pipe?, Vec::new());
        pipe.by_ref().take(MOST_OUTPUT).read_to_end(&mut bytes).ok()?;
        io::copy(&mut pipe, &mut io::sink()).ok()?;
        sender.send(String::from_utf8_lossy(&bytes).into_owned()).ok()
    });
    receiver
}

/// A tool that the agent started must not switch the machine later, unseen.
fn end(mut child: Child) {
    #[cfg(unix)]
    {
        use rustix::process::{Pid, Signal, kill_process_group};
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    }
    let _ = child.kill();
    // One that is stuck in the kernel must not hold up the next method.
    thread::spawn(move || child.wait());
}
