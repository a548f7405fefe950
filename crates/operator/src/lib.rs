//! The operator process: Lease, settings and HTTP endpoints.

mod installation;

pub use installation::{Installation, lease_key};
