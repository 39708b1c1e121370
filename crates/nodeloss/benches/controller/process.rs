//! Runs a controller, and reads what it has used from Linux's `/proc`.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// The unit of the CPU times in `/proc`, whatever the kernel's own tick is.
const TICKS_PER_SECOND: f64 = 100.0;

/// Dropping it kills the controller.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(program: &Path, arguments: &[String]) -> Result<Self> {
        Self::start_on("", program, arguments)
    }

    /// As though it ran on this node.
    pub fn start_on(node: &str, program: &Path, arguments: &[String]) -> Result<Self> {
        let (log, mut command) = (NamedTempFile::new()?, Command::new(program));
        // With no environment, nothing can point it at another cluster or a proxy.
        command
            .env_clear()
            .env("NODE_NAME", node)
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        let child = command.stderr(log.reopen()?).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot run {}", program.display()))?, log })
    }

    pub fn cpu_seconds(&mut self) -> Result<f64> {
        let stat = self.read("stat")?;
        // `utime` and `stime`. They follow the program's name, which may have spaces in it.
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        Ok(ticks / TICKS_PER_SECOND)
    }

    pub fn peak_bytes(&mut self) -> Result<f64> {
        let status = self.read("status")?;
        let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        Ok(peak.context("/proc shows no VmHWM")?.parse::<f64>()? * 1024.0)
    }

    fn read(&mut self, file: &str) -> Result<String> {
        let is_running = self.child.try_wait()?.is_none();
        ensure!(is_running, "the controller stopped:\n{}", fs::read_to_string(&self.log)?);
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.child.id()))?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have stopped already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
