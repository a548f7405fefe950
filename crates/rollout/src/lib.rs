//! The I/O of rollouts: checkpoints, stored state, consumers and live reads.
//!
//! [`Rollouts::drive`] starts one task for a Propagation. The task reads the newest [`RolloutInput`]
//! and publishes a [`Release`]: assignments, restarts and status. It writes to no member. The
//! decisions are those of [`confed_planner::rollout`].

mod broken_files;
mod catalog;
mod changes;
mod clients;
mod consumers;
mod driver;
mod history;
mod input;
mod inspect;
mod metrics;
mod naming;
mod providers;
mod rollouts;
mod storage;
mod summaries;
mod sweeper;
mod writes;

pub use broken_files::broken_files;
pub use changes::{ObjectChange, changed_objects, changed_spec, differing_paths};
pub use clients::MemberClient;
pub use input::{Release, RolloutInput, Sources};
pub use inspect::{Inspection, RevisionKinds, inspect, read_revision, revision_kinds};
pub use rollouts::{Driver, Options, Rollouts};
pub use storage::StorageError;
pub use writes::{MemberWrite, WriteOutcome};
