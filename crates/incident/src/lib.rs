//! Explains a loss under way, and one that is over. Internal to nodeloss.
