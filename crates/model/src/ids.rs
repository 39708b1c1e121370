//! Positions in lists, each with a type of its own so that they cannot be mixed up.

/// Defines a position that indexes any `Vec` or slice.
#[macro_export]
macro_rules! define_id {
    ($(#[$doc:meta])* $visibility:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(u32);

        impl $name {
            /// The id of the item at this position. The input's limits keep it within 32 bits.
            #[inline]
            pub const fn new(position: usize) -> Self {
                Self(position as u32)
            }

            /// The item's position in its list.
            #[inline]
            pub const fn position(self) -> usize {
                self.0 as usize
            }
        }

        $crate::define_id!(@index $name, [T]);
        $crate::define_id!(@index $name, Vec<T>);
    };
    (@index $name:ident, $list:ty) => {
        impl<T> std::ops::Index<$name> for $list {
            type Output = T;

            fn index(&self, id: $name) -> &T {
                &self[id.position()]
            }
        }

        impl<T> std::ops::IndexMut<$name> for $list {
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.position()]
            }
        }
    };
}

define_id!(
    /// A position in [`crate::Cluster::nodes`].
    pub NodeId
);
define_id!(
    /// A position in [`crate::Cluster::pods`].
    pub PodId
);
