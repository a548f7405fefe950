//! The command line, against real API servers.

mod import;
mod incidents;
