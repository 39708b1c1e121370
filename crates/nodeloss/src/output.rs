//! Results go to stdout, and everything else to stderr.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nodeloss_model::inert;
use nodeloss_render::Detail;

/// Exit status 1: findings, trouble or a missed objective.
pub fn status(is_fine: bool) -> ExitCode {
    ExitCode::from(u8::from(!is_fine))
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// A stable format, for scripts
    Json,
}

/// For the reports that can be drawn.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum PageFormat {
    #[default]
    Text,
    /// A stable format, for scripts
    Json,
    /// One self-contained page, which needs no network
    Html,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Presentation<Forms: ValueEnum + Default + Send + Sync + 'static = Format> {
    /// The output format
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    pub output: Forms,

    /// Show every row, instead of shortening long tables
    #[arg(long)]
    all: bool,
}

impl<Forms: ValueEnum + Default + Send + Sync> Presentation<Forms> {
    pub fn detail(&self) -> Detail {
        if self.all { Detail::All } else { Detail::Brief }
    }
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
    delivered(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

pub fn print_json(report: &impl serde::Serialize) -> anyhow::Result<()> {
    let mut stdout = io::BufWriter::with_capacity(1 << 18, io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut stdout, report).map_err(io::Error::from);
    delivered(written.and_then(|()| writeln!(stdout)).and_then(|()| stdout.flush()))
}

fn delivered(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

/// A line on stderr, if that is a terminal, which goes when it is dropped.
pub fn progress(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear)
}

/// A rendered report that is not the result.
pub fn print_aside(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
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
        advised.advice.lines().for_each(remark);
    }
}
