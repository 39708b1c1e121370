//! Finds the pods that a selector matches, without looking at every pod of the namespace.

use std::hash::BuildHasher;
use std::ops::Range;

use nodeloss_model::{Labels, Operator, Pod, Selector};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub(crate) struct LabelIndex {
    /// Neighbouring pods with the same labels, in order.
    runs: Vec<(Range<usize>, Labels)>,
    /// The runs by the hash of a namespace, key and value. A clash only adds candidates.
    with: FxHashMap<u64, Vec<usize>>,
}

impl LabelIndex {
    pub fn new(pods: &[Pod]) -> Self {
        let mut index = Self { runs: Vec::new(), with: FxHashMap::default() };
        let mut start = 0;
        for run in
            pods.chunk_by(|a, b| a.labels.is(&b.labels) && a.name.namespace == b.name.namespace)
        {
            let (namespace, labels) = (&run[0].name.namespace, &run[0].labels);
            for (key, value) in labels.iter() {
                index.with.entry(hash(namespace, key, value)).or_default().push(index.runs.len());
            }
            index.runs.push((start..start + run.len(), labels.clone()));
            start += run.len();
        }
        index
    }

    /// `pods` are the namespace's. The result is in order.
    pub fn select(&self, namespace: &str, pods: Range<usize>, selector: &Selector) -> Vec<usize> {
        let equalities = selector.0.iter().filter(|requirement| {
            requirement.operator == Operator::In && requirement.values.len() == 1
        });
        let candidates = equalities
            .map(|requirement| {
                self.with
                    .get(&hash(namespace, &requirement.key, &requirement.values[0]))
                    .map_or(&[][..], Vec::as_slice)
            })
            .min_by_key(|runs| runs.len());
        let run_at = |pod| self.runs.partition_point(|(run, _)| run.start < pod);
        let all = || (run_at(pods.start)..run_at(pods.end)).collect();
        let mut runs = candidates.map_or_else(all, <[usize]>::to_vec);
        runs.dedup();
        let runs = runs.into_iter().map(|run| &self.runs[run]);
        runs.filter(|(run, labels)| pods.contains(&run.start) && selector.matches(labels))
            .flat_map(|(run, _)| run.clone())
            .collect()
    }
}

fn hash(namespace: &str, key: &str, value: &str) -> u64 {
    FxBuildHasher.hash_one((namespace, key, value))
}
