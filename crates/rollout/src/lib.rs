//! The I/O of rollouts: checkpoints, consumers and restarts.
