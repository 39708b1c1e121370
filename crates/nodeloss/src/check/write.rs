//! Replaces the text of several files: of all or of none, and with nothing else about them changed.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::TempPath;

/// A file's new text, safely on disk beside it.
pub struct Draft<'a> {
    /// With symbolic links resolved.
    path: PathBuf,
    old: &'a [u8],
    new: Vec<u8>,
    copy: TempPath,
    /// A rename is atomic, but is only right if the copy can stand for the file in every way.
    can_rename: bool,
}

impl<'a> Draft<'a> {
    pub fn new(path: &Path, old: &'a [u8], new: Vec<u8>) -> anyhow::Result<Self> {
        let path = path.canonicalize()?;
        let metadata = fs::metadata(&path)?;
        ensure!(!metadata.permissions().readonly(), "it is read-only");
        File::options().write(true).open(&path)?;
        let mut copy = tempfile::Builder::new()
            .prefix(".nodeloss-")
            .tempfile_in(path.parent().unwrap_or(&path))?;
        copy.write_all(&new)?;
        let can_rename = take_on_identity(copy.as_file(), &path, &metadata).unwrap_or(false);
        copy.as_file().sync_all()?;
        ensure!(fs::read(&path)? == old, "it changed while it was being checked");
        Ok(Self { path, old, new, copy: copy.into_temp_path(), can_rename })
    }

    fn commit(&self) -> io::Result<()> {
        if self.can_rename {
            fs::rename(&self.copy, &self.path)
        } else {
            overwrite(&self.path, &self.new)
        }
    }

    fn undo(&self) -> io::Result<()> {
        if fs::read(&self.path)? == self.old { Ok(()) } else { overwrite(&self.path, self.old) }
    }
}

/// If one fails, those before it get their old text back.
pub fn commit_all(mut drafts: Vec<Draft<'_>>) -> anyhow::Result<()> {
    // A write in place is the likelier to fail, and its copy outlasts it.
    drafts.sort_by_key(|draft| draft.can_rename);
    let failure =
        drafts.iter().enumerate().find_map(|(at, draft)| Some((at, draft.commit().err()?)));
    let Some((failed, error)) = failure else { return Ok(()) };
    let mut problem = format!("cannot replace {}", drafts[failed].path.display());
    for mut draft in drafts.into_iter().take(failed + 1) {
        if draft.undo().is_err() {
            draft.copy.disable_cleanup(true);
            problem += &format!(", nor restore {}", draft.path.display());
            if draft.copy.exists() {
                problem += &format!(", whose fixed text is kept in {}", draft.copy.display());
            }
        }
    }
    Err(error).context(problem)
}

/// It is cut only afterwards, so that the old text never needs new space.
fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_all()
}

/// Gives the copy the file's owner and mode, and says whether that is all there is to it. A copy has
/// no hard links, is no mount point, and lacks extended attributes such as an access control list.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn take_on_identity(copy: &File, path: &Path, file: &Metadata) -> io::Result<bool> {
    use std::os::unix::fs::{MetadataExt, fchown};

    use rustix::fs::{flistxattr_query, listxattr_query};

    let attributes = [listxattr_query(path), flistxattr_query(copy)];
    let has_attributes = attributes.iter().any(|length| length.is_ok_and(|length| length > 0));
    if file.nlink() > 1 || has_attributes || copy.metadata()?.dev() != file.dev() {
        return Ok(false);
    }
    fchown(copy, Some(file.uid()), Some(file.gid()))?;
    copy.set_permissions(file.permissions())?;
    Ok(true)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn take_on_identity(_: &File, _: &Path, _: &Metadata) -> io::Result<bool> {
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_fails_at_the_last_moment_undoes_the_others() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["linked", "plain", "lost"].map(|name| folder.path().join(name));
        paths.iter().for_each(|path| fs::write(path, "old").unwrap());
        fs::hard_link(&paths[0], folder.path().join("link")).unwrap();
        let drafts =
            paths.each_ref().map(|path| Draft::new(path, b"old", b"longer".to_vec()).unwrap());
        fs::remove_file(&paths[2]).unwrap();
        fs::create_dir(&paths[2]).unwrap();

        let error = commit_all(drafts.into()).unwrap_err().to_string();
        for name in ["linked", "link", "plain"] {
            assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), "old", "{name}");
        }
        let kept = error.split_once("kept in ").unwrap().1;
        assert_eq!(fs::read_to_string(kept).unwrap(), "longer");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 5);
    }
}
