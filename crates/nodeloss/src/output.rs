//! Results go to stdout, and everything else to stderr.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use nodeloss_render::inert;

/// Exit status 1: findings, trouble or a missed objective.
pub fn status(is_fine: bool) -> ExitCode {
    ExitCode::from(u8::from(!is_fine))
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// The stable form, for scripts
    Json,
}

/// An error with a line of advice below it.
#[derive(Debug)]
pub struct Advised {
    pub problem: String,
    pub advice: String,
}

impl std::fmt::Display for Advised {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.problem)
    }
}

impl std::error::Error for Advised {}

/// Styles are dropped for pipes and under `NO_COLOR`. A closed pipe is no failure.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

pub fn remark(text: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{}", inert(text));
}

pub fn report(error: &anyhow::Error) {
    let mut message = String::from("error");
    // Some libraries repeat their cause in their own message.
    for cause in error.chain().map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    remark(&message);
    if let Some(advised) = error.downcast_ref::<Advised>() {
        remark(&advised.advice);
    }
}
