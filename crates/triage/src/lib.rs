//! Collects evidence from a broken node, and names the cause. Internal to nodeloss.
