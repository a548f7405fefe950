//! The state machine against a simulated fleet.

mod checks;
mod control;
mod copies;
mod fleet;
mod forward;
mod operator;
mod properties;
mod record_size;
mod removals;
mod scenarios;
mod upgrade;
mod usage;
mod workloads;
