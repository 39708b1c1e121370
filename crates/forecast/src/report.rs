//! Gives the summaries their names and sentences.

pub(crate) mod autoscaling;
mod chain;
pub(crate) mod events;
pub(crate) mod hindrance;
pub(crate) mod json;
mod knock_on;
pub(crate) mod notes;
mod replacements;
mod rows;
mod settings;
mod traffic;
mod warnings;
mod why;
pub(crate) mod windows;

pub(crate) use knock_on::knock_on;
pub(crate) use rows::add_rows;
pub(crate) use settings::settings;
pub(crate) use warnings::input_faults;
pub(crate) use why::workload_row;
