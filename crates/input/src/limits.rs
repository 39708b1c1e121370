//! Bounds on any input. Each is far above a real cluster's, and reaching one ends the read at once.

/// Far above etcd's own limit on an object. It counts YAML's aliases as expanded.
pub(crate) const LARGEST_OBJECT: usize = 64 << 20;
pub(crate) const DEEPEST: usize = 120;
/// Of the kinds that are kept. The largest supported cluster has under a million.
pub(crate) const MOST_OBJECTS: usize = 3_000_000;
/// Items whose kind comes only at their list's end, other than pods and nodes.
pub(crate) const MOST_KINDLESS_BYTES: usize = 512 << 20;
pub(crate) const MOST_DECOMPRESSED: u64 = 64 << 30;
/// Past the first so many bytes, gzip may expand only so many times. Dumps expand under 150 times.
pub(crate) const FREELY_DECOMPRESSED: u64 = 256 << 20;
pub(crate) const MOST_EXPANSION: u64 = 400;
/// Past the first so many bytes, YAML aliases may stand for only so many times what is written out.
pub(crate) const FREELY_ALIASED: usize = 8 << 20;
pub(crate) const MOST_ALIASING: usize = 20;
/// Of a document's YAML anchors together, expanded.
pub(crate) const MOST_ANCHORED: usize = 128 << 20;
/// Later ones are not shown.
pub(crate) const MOST_WARNINGS: usize = 10;
