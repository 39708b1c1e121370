//! The commands for an incident: `explain`, `watch`, `postmortem` and `exporter`.

mod evidence;
mod explain;
mod exporter;
mod fetch;
mod postmortem;
pub mod snapshot;
mod terminal;
mod watch;

use std::process::ExitCode;

use crate::output::status;

#[derive(clap::Subcommand)]
pub enum Command {
    Explain(explain::Arguments),
    Watch(watch::Arguments),
    Postmortem(postmortem::Arguments),
    Exporter(exporter::Arguments),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Explain(arguments) => explain::run(arguments).map(status),
        Command::Watch(arguments) => watch::run(arguments).map(|()| status(true)),
        Command::Postmortem(arguments) => postmortem::run(arguments).map(|()| status(true)),
        Command::Exporter(arguments) => exporter::run(arguments).map(|()| status(true)),
    }
}
