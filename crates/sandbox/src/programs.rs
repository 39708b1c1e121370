//! Finds etcd and the Kubernetes programs.

use std::env;
use std::path::PathBuf;

use crate::{Error, Result};

#[derive(Debug, Clone)]
pub struct Programs {
    pub(crate) etcd: PathBuf,
    pub(crate) api_server: PathBuf,
    pub(crate) scheduler: PathBuf,
    pub(crate) manager: PathBuf,
    pub(crate) kubectl: PathBuf,
}

impl Programs {
    /// Looks in `KUBEBUILDER_ASSETS`, on `PATH`, and in `/usr/sbin`.
    pub fn find() -> Result<Self> {
        let find = Self::locate;
        Ok(Self {
            etcd: find("etcd")?,
            api_server: find("kube-apiserver")?,
            scheduler: find("kube-scheduler")?,
            manager: find("kube-controller-manager")?,
            kubectl: find("kubectl")?,
        })
    }

    /// Any other program, from the same places.
    pub fn locate(name: &'static str) -> Result<PathBuf> {
        let lists = ["KUBEBUILDER_ASSETS", "PATH"]
            .into_iter()
            .filter_map(env::var_os)
            .chain(["/usr/sbin".into()]);
        let mut folders = lists.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>());
        folders
            .find_map(|folder| Some(folder.join(name)).filter(|path| path.is_file()))
            .ok_or(Error::Missing(name))
    }
}
