//! The folder of dumps. One that is missing is generated, and kept.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::layout;
use crate::objects::Mix;

pub struct Dumps(PathBuf);

impl Dumps {
    pub fn open() -> Result<Self> {
        let folder = std::env::var_os("NODELOSS_DUMPS");
        let folder = PathBuf::from(folder.unwrap_or(env!("CARGO_TARGET_TMPDIR").into()));
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self(folder))
    }

    pub fn json(&self, (name, mix): (&str, Mix), nodes: usize) -> Result<PathBuf> {
        let path = self.0.join(format!("{name}-{nodes}.json"));
        write_once(path, |out| layout::write_json(mix, nodes, out))
    }

    pub fn yaml(&self, (name, mix): (&str, Mix), nodes: usize) -> Result<PathBuf> {
        let path = self.0.join(format!("{name}-{nodes}.yaml"));
        write_once(path, |out| layout::write_yaml(mix, nodes, out))
    }

    /// The files named `small-*.json`, which are never generated.
    pub fn other_small_clusters(&self) -> Result<Vec<PathBuf>> {
        let mut paths: Vec<PathBuf> =
            fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        paths
            .retain(|path| name_of(path).starts_with("small-") && name_of(path).ends_with(".json"));
        paths.sort();
        Ok(paths)
    }
}

pub fn name_of(dump: &Path) -> String {
    dump.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn gzip(json: &Path) -> Result<PathBuf> {
    write_once(json.with_added_extension("gz"), |out| {
        let mut gzip = Command::new("gzip");
        let status = gzip.stdin(File::open(json)?).stdout(out.get_ref().try_clone()?).status()?;
        status.success().then_some(()).ok_or_else(|| io::Error::other("gzip failed"))
    })
}

fn write_once(
    path: PathBuf,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<PathBuf> {
    if !path.exists() {
        eprintln!("Writing {}", path.display());
        // A run that is interrupted must not leave half a dump under the real name.
        let partial = path.with_added_extension("partial");
        let written = File::create(&partial).map(BufWriter::new).and_then(|mut file| {
            write(&mut file)?;
            file.flush()?;
            fs::rename(&partial, &path)
        });
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(path)
}
