//! One copy of each value that many objects repeat, whichever core reads them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::fast::RandomState;
use nodeloss_model::{Annotations, Labels, OwnerRef, PodSpec, Text};

use super::replicas::RecentSpecs;
use crate::wire::StringMap;

type Known<T> = Mutex<HashSet<T, RandomState>>;

#[derive(Default)]
pub(crate) struct Shared {
    default_namespace: Option<Text>,
    pub(super) passes_bad_tolerations: bool,
    pub(super) takes_patches: bool,
    pub(super) recent_specs: RecentSpecs,
    texts: Known<Text>,
    labels: Known<Labels>,
    specs: Known<Arc<PodSpec>>,
    owners: Known<Arc<OwnerRef>>,
    annotations: Known<Arc<Annotations>>,
}

impl Shared {
    pub fn for_changes(namespace: &str) -> Self {
        Self { default_namespace: Some(namespace.into()), takes_patches: true, ..Self::default() }
    }

    pub fn checking(namespace: &str) -> Self {
        Self { passes_bad_tolerations: true, takes_patches: false, ..Self::for_changes(namespace) }
    }

    /// Only manifests leave out their namespace.
    pub(super) fn reads_manifests(&self) -> bool {
        self.default_namespace.is_some()
    }

    pub(super) fn namespace(&self, written: &str) -> Text {
        self.text(if written.is_empty() {
            self.default_namespace.as_deref().unwrap_or("default")
        } else {
            written
        })
    }

    pub(super) fn text(&self, text: &str) -> Text {
        let mut known = lock(&self.texts);
        known.get(text).cloned().unwrap_or_else(|| share(&mut known, text.into()))
    }

    pub(super) fn labels(&self, labels: &StringMap) -> Labels {
        let labels = labels.iter().map(|(key, value)| (common(key), self.text(value))).collect();
        share(&mut lock(&self.labels), labels)
    }

    pub(super) fn spec(&self, spec: PodSpec) -> Arc<PodSpec> {
        one_of(&self.specs, spec)
    }

    pub(super) fn owner_reference(&self, owner: OwnerRef) -> Arc<OwnerRef> {
        one_of(&self.owners, owner)
    }

    pub(super) fn annotations(&self, annotations: Annotations) -> Arc<Annotations> {
        one_of(&self.annotations, annotations)
    }
}

fn one_of<T: Eq + Hash>(known: &Known<Arc<T>>, value: T) -> Arc<T> {
    let mut known = lock(known);
    known.get(&value).cloned().unwrap_or_else(|| share(&mut known, Arc::new(value)))
}

/// For words of which a cluster has few, such as the names of resources. Each core keeps its own, and
/// so takes no lock.
pub(super) fn common(text: &str) -> Text {
    const MOST: usize = 1024;
    thread_local!(static KNOWN: RefCell<HashSet<Text, RandomState>> = RefCell::default());
    KNOWN.with_borrow_mut(|known| match known.get(text) {
        Some(text) => text.clone(),
        None if known.len() < MOST => share(known, text.into()),
        None => text.into(),
    })
}

pub(super) fn lock<T>(known: &Mutex<T>) -> MutexGuard<'_, T> {
    known.lock().unwrap_or_else(PoisonError::into_inner)
}

fn share<T: Clone + Eq + Hash>(known: &mut HashSet<T, RandomState>, value: T) -> T {
    known.get(&value).cloned().unwrap_or_else(|| {
        known.insert(value.clone());
        value
    })
}
