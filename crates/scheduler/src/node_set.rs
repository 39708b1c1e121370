//! Sets of nodes, one bit for each.

use nodeloss_model::NodeId;
use smallvec::{SmallVec, smallvec};

const BITS: usize = u64::BITS as usize;

/// Some of one cluster's nodes. Each attempt to place a pod copies a few, which in a small cluster
/// takes no allocation.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSet(SmallVec<[u64; 2]>);

impl Clone for NodeSet {
    /// The derived one would copy a word at a time.
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }

    fn clone_from(&mut self, other: &Self) {
        self.0.clear();
        self.0.extend_from_slice(&other.0);
    }
}

impl NodeSet {
    /// These, in a cluster of so many nodes.
    pub fn of(cluster_size: usize, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        let mut set = Self(smallvec![0; cluster_size.div_ceil(BITS)]);
        nodes.into_iter().for_each(|node| set.set(node, true));
        set
    }

    /// Whether it has the node.
    pub fn contains(&self, node: NodeId) -> bool {
        let at = node.position();
        self.0.get(at / BITS).is_some_and(|word| word >> (at % BITS) & 1 == 1)
    }

    /// How many nodes it has.
    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Its length, or `enough` if it has at least so many. That is quicker than to count them all.
    pub(crate) fn len_up_to(&self, enough: usize) -> usize {
        let counted = self.0.iter().try_fold(0, |count, word| {
            Some(count + word.count_ones() as usize).filter(|count| *count < enough)
        });
        counted.unwrap_or(enough)
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.iter_from(0)
    }

    /// In order from `start`, and then round again up to it.
    pub(crate) fn iter_from(&self, start: usize) -> impl Iterator<Item = NodeId> {
        let (words, later) = (&self.0[..], u64::MAX << (start % BITS));
        let (mut at, mut left) = (start / BITS, words.len());
        let mut bits = words.get(at).map_or(0, |word| word & later);
        std::iter::from_fn(move || {
            while bits == 0 {
                left = left.checked_sub(1)?;
                at = if at + 1 < words.len() { at + 1 } else { 0 };
                bits = if left == 0 { words[at] & !later } else { words[at] };
            }
            let bit = bits.trailing_zeros() as usize;
            bits &= bits - 1;
            Some(NodeId::new(at * BITS + bit))
        })
    }

    pub(crate) fn set(&mut self, node: NodeId, is_in: bool) {
        let (word, bit) = (&mut self.0[node.position() / BITS], node.position() % BITS);
        *word = *word & !(1 << bit) | u64::from(is_in) << bit;
    }

    pub(crate) fn clear(&mut self) {
        self.0.fill(0);
    }

    pub(crate) fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(own, other)| own & other != 0)
    }

    pub(crate) fn keep(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own &= other);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }

    pub(crate) fn remove(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own &= !other);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_from_any_node_meets_each_once() {
        for size in [1, 63, 64, 65, 128, 300] {
            let mut rng = fastrand::Rng::with_seed(size as u64);
            let members = Vec::from_iter((0..size).filter(|_| rng.bool()).map(NodeId::new));
            let set = NodeSet::of(size, members.iter().copied());
            for start in 0..size {
                let (earlier, later) =
                    members.split_at(members.partition_point(|it| it.position() < start));
                assert_eq!(Vec::from_iter(set.iter_from(start)), [later, earlier].concat());
                assert_eq!(set.len_up_to(start), members.len().min(start));
            }
        }
    }
}
