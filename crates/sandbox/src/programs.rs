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
    /// Looks in `KUBEBUILDER_ASSETS`, in the absolute folders of `PATH`, and in `/usr/sbin`.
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
        let [assets, path] =
            ["KUBEBUILDER_ASSETS", "PATH"].map(|list| env::var_os(list).unwrap_or_default());
        let folders = env::split_paths(&assets)
            .filter_map(|folder| std::path::absolute(folder).ok())
            .chain(env::split_paths(&path).filter(|folder| folder.is_absolute()))
            .chain(["/usr/sbin".into()]);
        which::which_in(name, env::join_paths(folders).ok(), "/").map_err(|_| Error::Missing(name))
    }
}
