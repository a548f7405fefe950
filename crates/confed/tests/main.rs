//! The `confed` program against real API servers.
//!
//! The suites are one binary, so that they share servers, and one's slow tests overlap the next.

mod cli;
mod federation;
mod install;
mod members;
mod operator;
mod rollouts;
