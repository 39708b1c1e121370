//! Evidence as it is collected and saved: a few text files.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::Error;
use crate::excerpt::excerpt;
use crate::facts::{Facts, SCHEMA};
use crate::redact::redact;
use crate::view::View;

pub(crate) const KUBELET_STATUS: &str = "kubelet.status";
pub(crate) const KUBELET_LOG: &str = "kubelet.log";
/// RKE2 runs the kubelet as a child, which has a log of its own.
pub(crate) const CHILD_LOG: &str = "kubelet-child.log";
pub(crate) const RUNTIME_STATUS: &str = "runtime.status";
pub(crate) const RUNTIME_LOG: &str = "runtime.log";
pub(crate) const CRI: &str = "crictl-ps.txt";
pub(crate) const DF: &str = "df.txt";
pub(crate) const DF_INODES: &str = "df-inodes.txt";
pub(crate) const FREE: &str = "free.txt";
pub(crate) const SWAPS: &str = "swaps.txt";
pub(crate) const FSTAB: &str = "fstab.txt";
pub(crate) const DMESG: &str = "dmesg.txt";
pub(crate) const CERTS: &str = "certs.txt";
pub(crate) const DATE: &str = "date.txt";
pub(crate) const FACTS: &str = "facts.json";

/// As each file is added, it is cut down to what the rules read, and any secret left is taken out.
#[derive(Debug, Clone, Default)]
pub struct Bundle {
    pub(crate) files: BTreeMap<&'static str, String>,
    pub(crate) facts: Facts,
}

impl Bundle {
    pub(crate) fn add(&mut self, name: &'static str, text: &str) {
        self.files.insert(name, redact(&excerpt(name, text)));
    }

    pub fn set_cluster(&mut self, mut view: View) {
        let conditions = view.conditions.iter_mut().map(|condition| &mut condition.message);
        for message in conditions.chain(view.events.iter_mut().map(|event| &mut event.message)) {
            *message = redact(message);
        }
        self.facts.cluster = Some(view);
    }

    /// Fails unless `folder` is new or empty.
    pub fn check_destination(folder: &Path) -> Result<(), Error> {
        match fs::read_dir(folder).map(|mut entries| entries.next()) {
            Ok(Some(_)) => Err(Error::NotEmpty(folder.to_owned())),
            Err(source) if folder.exists() => Err(Error::Write { path: folder.to_owned(), source }),
            _ => Ok(()),
        }
    }

    pub fn save(&self, folder: &Path) -> Result<(), Error> {
        Self::check_destination(folder)?;
        make_private_folder(folder)
            .map_err(|source| Error::Write { path: folder.to_owned(), source })?;
        let facts = Facts { schema: SCHEMA.to_owned(), ..self.facts.clone() };
        let facts = serde_json::to_string_pretty(&facts)
            .map_err(|source| Error::Facts { path: folder.join(FACTS), source })?;
        for (name, text) in self.files.iter().chain([(&FACTS, &(facts + "\n"))]) {
            let path = folder.join(name);
            write_private_file(&path, text).map_err(|source| Error::Write { path, source })?;
        }
        Ok(())
    }
}

/// Logs that only root could read stay private, also in a folder that was there already.
fn make_private_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    #[cfg(unix)]
    fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    Ok(())
}

/// It must be new, so that a link which somebody has put there is not followed.
fn write_private_file(path: &Path, text: &str) -> io::Result<()> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)?.write_all(text.as_bytes())
}
