//! Values that are worked out on first use, and then shared between threads.

use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

pub(crate) struct Memo<K, V>(Mutex<FxHashMap<K, Arc<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Memo<K, V> {
    /// `make` is given a number that no other value has.
    pub fn get(&self, key: K, make: impl FnOnce(&K, usize) -> V) -> Arc<V> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let number = known.len();
        known.entry(key).or_insert_with_key(|key| Arc::new(make(key, number))).clone()
    }
}
