//! Reports as text. Internal to nodeloss. It holds no rule.
//!
//! The text carries ANSI styles, which the caller strips where they are not wanted.

mod changes;
pub mod check;
mod clock;
mod document;
mod drain;
mod drill;
mod forecast;
pub mod html;
pub mod incident;
mod page;
mod plan;
mod review;
mod sweep;
pub mod triage;

pub use drain::drain;
pub use drill::drill;
pub use forecast::forecast;
pub use plan::plan;
pub use review::Review;
pub use sweep::sweep;

/// How much of a long report to show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Brief,
    All,
}

impl Detail {
    /// How many of a kind to show, where `brief` is enough for a first look.
    fn limit(self, brief: usize) -> usize {
        if self == Self::All { usize::MAX } else { brief }
    }
}
