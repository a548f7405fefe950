//! Runs operations against many clusters, within bounds.
