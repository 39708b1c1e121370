//! The `nodeloss` command: arguments, wiring and exit codes.

mod check;
mod config;
mod controller;
mod drill;
mod fence;
mod forecast;
mod help;
mod hold;
mod incident;
mod install;
mod log;
mod memory;
mod output;
mod plan;
mod review;
mod settings;
mod source;
mod sweep;
mod triage;
mod webhook;
mod what_if;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Says what happens, and when, if Kubernetes nodes are lost.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Forecast(forecast::Arguments),
    Sweep(sweep::Arguments),
    Plan(plan::Arguments),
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
    #[command(flatten)]
    Install(install::Command),
}

const COULD_NOT: u8 = 2;

fn main() -> ExitCode {
    if let Some(status) = nodeloss_controller::agent::run_as_helper() {
        return status;
    }
    let done = match install::Alias::of_this_process() {
        Some(install::Alias::Completer) => {
            install::answer_kubectl(definition("nodeloss")).map(fine)
        }
        Some(install::Alias::Plugin) => run("kubectl nodeloss"),
        None => run("nodeloss"),
    };
    done.unwrap_or_else(|error| {
        output::report(&error);
        ExitCode::from(COULD_NOT)
    })
}

fn definition(called: &'static str) -> clap::Command {
    help::grouped(config::with_flag(Arguments::command().bin_name(called)))
}

fn fine((): ()) -> ExitCode {
    output::status(true)
}

fn run(called: &'static str) -> anyhow::Result<ExitCode> {
    let matches = definition(called).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let config = config::load(&matches)?;
    match arguments.command {
        Command::Forecast(arguments) => forecast::run(arguments).map(fine),
        Command::Sweep(arguments) => sweep::run(arguments),
        Command::Plan(arguments) => plan::run(arguments),
        Command::Drill(arguments) => drill::run(arguments),
        Command::Check(command) => check::run(command, config),
        Command::Incident(command) => incident::run(command),
        Command::Triage(command) => triage::run(command),
        Command::Controller(arguments) => {
            memory::stay_small();
            controller::run(arguments).map(fine)
        }
        Command::Fence(arguments) => fence::fence(arguments),
        Command::Unfence(arguments) => fence::unfence(arguments).map(fine),
        Command::Webhook(arguments) => webhook::run(arguments).map(fine),
        Command::Hold(arguments) => hold::hold(arguments).map(fine),
        Command::Release(arguments) => hold::release(arguments).map(fine),
        Command::Install(command) => install::run(command, definition("nodeloss")).map(fine),
    }
}
