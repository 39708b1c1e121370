//! The two other names that make this program a kubectl plugin.

use std::env::consts::EXE_SUFFIX;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use crate::output::{print, remark};

/// Make this work as `kubectl nodeloss`, with completion
#[derive(clap::Args)]
#[command(
    after_help = "It makes two links, kubectl-nodeloss and kubectl_complete-nodeloss, and replaces no file."
)]
pub struct Arguments {
    /// The folder for the links, which should be on PATH [default: this program's folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub enum Alias {
    Plugin,
    Completer,
}

impl Alias {
    pub fn of_this_process() -> Option<Self> {
        let called = PathBuf::from(std::env::args_os().next()?);
        let stem = called.file_stem()?;
        [Self::Plugin, Self::Completer].into_iter().find(|alias| stem == alias.stem())
    }

    fn stem(self) -> &'static str {
        match self {
            Self::Plugin => "kubectl-nodeloss",
            Self::Completer => "kubectl_complete-nodeloss",
        }
    }

    fn in_folder(self, folder: &Path) -> PathBuf {
        folder.join(format!("{}{EXE_SUFFIX}", self.stem()))
    }
}

pub fn install(arguments: &Arguments) -> anyhow::Result<()> {
    let program = std::env::current_exe().context("cannot find this program's file")?;
    let searched =
        Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let names = [format!("nodeloss{EXE_SUFFIX}"), format!("{}{EXE_SUFFIX}", Alias::Plugin.stem())];
    // The name on PATH outlives an upgrade by a package manager, and the file behind it may not.
    let on_path = searched.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    let lasting = on_path.into_iter().find(|path| path.is_absolute() && is_same(path, &program));
    let program = lasting.unwrap_or(program);
    let home = program.parent().context("this program is in no folder")?;
    let folder = arguments.dir.as_deref().unwrap_or(home);

    let links = [Alias::Plugin, Alias::Completer].map(|alias| alias.in_folder(folder));
    let (present, wanted): (Vec<_>, Vec<_>) =
        links.iter().partition(|link| is_same(link, &program));
    if let Some(taken) = wanted.iter().find(|link| link.symlink_metadata().is_ok()) {
        bail!("{} exists, and is not this program; remove it first", taken.display());
    }
    for link in present {
        print(&format!("{} is in place.\n", link.display()))?;
    }
    for link in wanted {
        std::fs::create_dir_all(folder).and_then(|()| make_link(&program, link)).with_context(
            || format!("cannot make {}; use --dir to choose another folder", link.display()),
        )?;
        print(&format!("Linked {}.\n", link.display()))?;
    }
    if !searched.iter().any(|path| is_same(path, folder)) {
        remark(&format!(
            "warning: kubectl will not find the plugin until {} is on PATH",
            folder.display()
        ));
    }
    Ok(())
}

fn is_same(one: &Path, other: &Path) -> bool {
    same_file::is_same_file(one, other).unwrap_or(false)
}

#[cfg(unix)]
fn make_link(program: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(program, link)
}

/// A symbolic link needs an administrator's rights there.
#[cfg(not(unix))]
fn make_link(program: &Path, link: &Path) -> io::Result<()> {
    std::fs::hard_link(program, link)
}
