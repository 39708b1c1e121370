//! Reads a benchmark's settings from environment variables.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub fn number(name: &str, default: usize, least: usize) -> Result<usize> {
    let Some(text) = env::var_os(name) else { return Ok(default) };
    let number = text.to_str().and_then(|text| text.parse().ok()).filter(|number| *number >= least);
    number.with_context(|| format!("{name} must be a whole number from {least} up, not {text:?}"))
}

/// The nodeloss to measure: by default, the one that Cargo has just built.
pub fn binary() -> PathBuf {
    env::var_os("NODELOSS_BIN").unwrap_or(env!("CARGO_BIN_EXE_nodeloss").into()).into()
}
