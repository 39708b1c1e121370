//! `nodeloss certs`.

use std::process::ExitCode;

use anyhow::{Context, bail};
use nodeloss_model::Span;
use nodeloss_triage::certs::Expiry;
use nodeloss_triage::{Evidence, collect_certificates};

use super::node::NodeAccess;
use crate::output::{print, print_json, status};

const EXAMPLES: &str = "\
Examples:
  sudo nodeloss certs                         # on the node
  nodeloss certs --ssh admin@10.0.0.7 --warn 60d
  sudo nodeloss certs -o ics > certs.ics";

/// List when a node's certificates expire, the soonest first
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Exit with 1 if a certificate expires within this time, such as 30d or 12h
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = seconds)]
    warn: i64,

    /// The output format
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,

    #[command(flatten)]
    access: NodeAccess,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// A stable format, for scripts
    Json,
    /// An iCalendar file, with reminders
    Ics,
}

/// Go's durations stop at hours, so days may come before one.
fn seconds(text: &str) -> anyhow::Result<i64> {
    let (days, rest) = text.split_once('d').unwrap_or(("0", text));
    let rest = if rest.is_empty() && !text.is_empty() { "0" } else { rest };
    let parts =
        days.parse::<u16>().ok().zip(rest.parse::<Span>().ok().filter(|span| *span >= Span::ZERO));
    let (days, rest) = parts.context("it must be a duration such as 30d, 12h or 1d12h")?;
    Ok(i64::from(days) * 24 * 3600 + rest.0 / 1000)
}

pub fn run(Arguments { warn, output, access }: &Arguments) -> anyhow::Result<ExitCode> {
    let evidence = match &access.from {
        Some(folder) => Evidence::from_folder(folder)?,
        None => Evidence::from_bundle(&collect_certificates(&access.target())?)?,
    };
    let expiry = Expiry::new(&evidence, *warn)?;
    match output {
        Format::Text => print(&nodeloss_render::triage::expiry(&expiry))?,
        Format::Json => print_json(&expiry)?,
        Format::Ics => print(&nodeloss_render::triage::calendar(&expiry))?,
    }
    if let Some(gap) = expiry.not_seen.first().filter(|_| !expiry.has_findings()) {
        bail!("the certificates that were read are fine, but not everything could be read: {gap}");
    }
    Ok(status(!expiry.has_findings()))
}
