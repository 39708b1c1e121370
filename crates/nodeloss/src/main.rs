//! The `nodeloss` command: arguments, wiring and exit codes.

mod check;
mod controller;
mod drill;
mod fence;
mod forecast;
mod hold;
mod incident;
mod output;
mod settings;
mod source;
mod sweep;
mod triage;
mod webhook;
mod what_if;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Says what happens, and when, if Kubernetes nodes are lost.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = "Try it:\n  nodeloss forecast --demo")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Forecast(forecast::Arguments),
    Sweep(sweep::Arguments),
    Drill(drill::Arguments),
    #[command(flatten)]
    Check(check::Command),
    #[command(flatten)]
    Incident(incident::Command),
    #[command(flatten)]
    Triage(triage::Command),
    Fence(fence::FenceArguments),
    Unfence(fence::UnfenceArguments),
    Controller(controller::Arguments),
    Hold(hold::Hold),
    Release(hold::Release),
    Webhook(webhook::Arguments),
}

/// Reading a large dump frees on one core what another allocated, at which the system's is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COULD_NOT: u8 = 2;

fn main() -> ExitCode {
    let fine = |()| output::status(true);
    let done = match parse().command {
        Command::Forecast(arguments) => forecast::run(arguments).map(fine),
        Command::Sweep(arguments) => sweep::run(arguments),
        Command::Drill(arguments) => drill::run(arguments),
        Command::Check(command) => check::run(command),
        Command::Incident(command) => incident::run(command),
        Command::Triage(command) => triage::run(command),
        Command::Fence(arguments) => fence::fence(arguments),
        Command::Unfence(arguments) => fence::unfence(arguments).map(fine),
        Command::Controller(arguments) => controller::run(arguments).map(fine),
        Command::Hold(arguments) => hold::hold(arguments).map(fine),
        Command::Release(arguments) => hold::release(arguments).map(fine),
        Command::Webhook(arguments) => webhook::run(arguments).map(fine),
    };
    done.unwrap_or_else(|error| {
        output::report(&error);
        ExitCode::from(COULD_NOT)
    })
}

fn parse() -> Arguments {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-nodeloss");
    let command =
        Arguments::command().bin_name(if is_plugin { "kubectl nodeloss" } else { "nodeloss" });
    Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}
