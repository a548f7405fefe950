//! The web pages of `confed dashboard`, and the loopback server for them.
//!
//! The server watches confed's resources on the host, and renders each page from a snapshot of them.
//! It decides nothing: whatever reads a member or writes to the host goes to a [`Backend`], which
//! is the command line's own code.

mod backend;
mod connections;
mod guard;
mod matrix;
mod pages;
mod route;
mod server;
mod site;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod tone;

pub use backend::{Action, Backend, Lookup, RolloutRequest};
pub use server::Server;
pub use store::Source;
