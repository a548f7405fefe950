//! Reads the live fleet for the command line, and runs the operator's planner on it.
//!
//! An [`Inspector`] reads the host and the members concurrently, each under a timeout, into a
//! [`FleetView`]. Status, diff, explain and prune all derive from that view, so they agree with the
//! operator and work while it is down. A member that cannot be read is unknown, never empty.
//! Nothing here prints.

mod change;
mod client;
mod compare;
mod content_diff;
mod copy_view;
mod delete;
mod diff;
pub mod doctor;
mod error;
pub mod explain;
mod fleet;
mod freshness;
mod last_writer;
mod leader;
mod plans;
mod prune;
mod purge;
mod resources;
mod revision_diff;
mod rollouts;
mod status;
mod tenant;
mod unapplied;

pub use change::{Change, Diff, DiffLine, Verb};
pub use delete::{PruneCandidate, PruneList};
pub use error::Error;
pub use fleet::{FleetView, Inspector, Scope};
pub use freshness::wait_for_statuses;
pub use leader::Leader;
pub use prune::Pruned;
pub use purge::Purge;
pub use resources::{HostResources, MemberRow, PropagationRow, find_propagation, select_members};
pub use revision_diff::diff_revisions;
pub use tenant::{Tenant, serve_tenants};
pub use unapplied::Unapplied;
