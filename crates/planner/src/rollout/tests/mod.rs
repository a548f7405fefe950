//! The state machine against a simulated fleet.

mod fleet;
mod operator;
mod properties;
mod scenarios;
mod workloads;
