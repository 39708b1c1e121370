//! Manifests with the place of each value in their source.
