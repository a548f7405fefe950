//! One file for each command: its flags, and how it prints.

pub(crate) mod join;
pub(crate) mod operator;
pub(crate) mod takeover;
pub(crate) mod unjoin;
