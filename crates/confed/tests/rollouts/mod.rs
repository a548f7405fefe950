//! Staged rollouts on real API servers. They have no kubelet, so the tests play the workloads.

mod bypasses;
mod checkpoints;
mod checks;
mod commands;
mod consumers;
mod failover;
mod forward;
mod holds;
mod outages;
mod removals;
mod restarts;
mod review;
mod rollback;
mod samples;
mod secrets;
mod shop;
mod stages;
mod upgrade;
mod windows;
mod workloads;
