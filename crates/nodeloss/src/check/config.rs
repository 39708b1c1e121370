//! Finds and reads `.nodeloss.yaml`.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use nodeloss_check::Config;
use nodeloss_input::manifest::SourceFile;

const NAME: &str = ".nodeloss.yaml";

pub fn read(given: Option<&Path>) -> anyhow::Result<Config> {
    let Some(path) = given.map(Path::to_owned).or_else(nearest) else {
        return Ok(Config::default());
    };
    let name = path.display();
    let saved = std::fs::read(&path).with_context(|| format!("cannot read {name}"))?;
    let source_file = SourceFile::new(&saved).map_err(|flaw| anyhow!("{name}:{flaw}"))?;
    Config::read(&source_file).map_err(|error| anyhow!("{name}:{error}"))
}

/// Outside a repository only the current folder counts, so that a stray file silences nothing.
fn nearest() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    let depth = here.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    here.ancestors().take(depth + 1).map(|folder| folder.join(NAME)).find(|path| path.exists())
}
