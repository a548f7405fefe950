//! The operator's process, and joining members, on real API servers.

mod bundles;
mod command_line;
mod election;
mod join;
mod lifecycle;
mod rights;
mod settings;
mod setup;
mod unjoin;
