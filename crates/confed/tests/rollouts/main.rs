//! Staged rollouts on real API servers. They have no kubelet, so the tests play the workloads.

mod checkpoints;
mod commands;
mod failover;
mod outages;
mod restarts;
mod rollback;
mod samples;
mod shop;
mod stages;
mod workloads;
