//! Serves metrics about a cluster that it only reads.
