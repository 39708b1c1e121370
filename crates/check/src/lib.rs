//! Finds node-loss faults in manifests, and fixes them. Internal to nodeloss.
