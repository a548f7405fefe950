//! Every decision that confed makes, as functions from a [`Snapshot`] to values.
//!
//! Nothing here does I/O or reads a clock. The operator fills the snapshot from its caches, and
//! the command line from live reads, so both reach the same decisions.
//!
//! A [`Policy`] and the host's objects [`resolve`] to a [`Plan`]. Plans and [`Member`]s make up the
//! snapshot. For one key in one member, [`Snapshot::decide`] then gives the next [`Step`], and the
//! copy's state for each Propagation that wants or owns it.

mod budget;
mod comparison;
mod content;
pub mod copy;
mod decide;
mod health;
mod hold;
mod host;
mod inspection;
mod invalidation;
mod kinds;
mod member;
mod member_sources;
mod ownership;
mod placement;
mod plan;
mod policy;
mod prune;
mod resolve;
pub mod rollout;
mod selectors;
mod sequence;
mod snapshot;
mod state;
mod status;
mod takeover;
mod warnings;
mod windows;
mod write;

pub use budget::Usage;
pub use comparison::with_extras;
pub use content::{Content, Item};
pub use decide::{Decision, Step};
pub use health::summary::same_but_for_health;
pub use host::{Found, Host, Installation, Lookup};
pub use inspection::{Inspection, Live};
pub use invalidation::Invalidation;
pub use kinds::{
    holds_no_data, is_built_in, is_protected,
    jobs::{JobEnd, JobRecord, job_end},
    namespaces::active_namespace_labels,
    order::{WritePhase, is_being_established, is_definition},
    workloads::{Removal, removal},
};
pub use member::Member;
pub use member_sources::MemberParts;
pub use placement::Placed;
pub use plan::{Assignment, CHECK_REQUEST, MemberAssignment, Plan};
pub use policy::Policy;
pub use prune::{PrunePlan, source_namespace_exists};
pub use resolve::resolve;
pub use sequence::in_removal_order;
pub use snapshot::Snapshot;
pub use state::{CopyState, SyncCounts, SyncState};
pub use status::{MemberReport, Report, not_granted, undecodable_status};
pub use windows::Windows;
pub use write::{Preview, Replacement, Write};
