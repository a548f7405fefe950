//! The operator process: Lease, settings and HTTP endpoints.
