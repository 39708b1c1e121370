//! `nodeloss install-plugin`, `completion` and `man`.

mod candidates;
mod plugin;

use std::path::PathBuf;

use anyhow::Context;
use clap_complete::Shell;

use crate::output::print;
pub use plugin::Alias;

#[derive(clap::Subcommand)]
pub enum Command {
    InstallPlugin(plugin::Arguments),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(nodeloss completion bash)")]
    Completion {
        /// The shell to print the script for
        shell: Shell,
    },
    /// Write the man pages
    #[command(after_help = "Example:\n  nodeloss man ~/.local/share/man/man1")]
    Man {
        /// The folder to write them to. It is created if it does not exist
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

pub fn run(command: Command, mut definition: clap::Command) -> anyhow::Result<()> {
    match command {
        Command::InstallPlugin(arguments) => plugin::install(&arguments),
        Command::Completion { shell } => {
            // Into memory, since the generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut definition, "nodeloss", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(definition, &folder))
            .with_context(|| format!("cannot write the man pages to {}", folder.display())),
    }
}

/// kubectl passes the words typed so far, and takes a candidate on each line, then a directive
/// (`pkg/cmd/plugin/plugin_completion.go`).
pub fn answer_kubectl(definition: clap::Command) -> anyhow::Result<()> {
    const FILES_TOO: u8 = 0;
    const NO_FILES: u8 = 4;
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let found = candidates::after(definition, &Vec::from_iter(words));
    let directive = if found.may_be_path { FILES_TOO } else { NO_FILES };
    let lines: String = found.words.iter().map(|word| format!("{word}\n")).collect();
    print(&format!("{lines}:{directive}\n"))
}
