//! What an incident leaves in a cluster, beyond the model.
