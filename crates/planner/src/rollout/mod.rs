//! The state machine of a rollout.
//!
//! [`step`] takes the stored [`State`], a [`StepInput`] and read-only [`Stores`], and returns a
//! [`StepOutput`]: what to release, restart and read. Its caller stores the state before it acts, so
//! that whatever was done to a member can be found in the state after a crash.
//!
//! Whatever can hold a revision before or after a stage is in `gates.rs`.

mod analysis;
mod checks;
mod clock;
pub mod commands;
mod consumer;
mod copies;
mod delivery;
mod digests;
mod due;
mod forward;
mod gates;
mod input;
mod lifecycle;
mod membership;
mod pod;
mod profiles;
mod record_size;
mod report;
mod restarts;
mod revision;
mod stages;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod usage;
mod windows;
mod workload;

pub use checks::{MetricQuery, Reading, Sample};
pub use commands::Commands;
pub use copies::StagedCopy;
pub use digests::{ContentDigests, CopyDigests};
pub use due::{DueRevisions, DueValue};
pub use forward::{LatestValue, LatestValues};
pub use input::{
    ReleaseDiff, RolloutMember, StepInput, Stores, Visibility, WorkloadHealth, stage_names,
};
pub use membership::stages_of;
pub use pod::{PodFailure, UnhealthyPod};
pub use profiles::{Profile, Profiles};
pub use report::{MemberProgress, Progress, Rollback};
pub use revision::Revision;
pub use state::{Delivery, State};
pub use step::{MemberRead, PodDeletion, RestartRequest, RolloutEvent, StepOutput, step};
pub use usage::{KeyChange, Reference};
pub(crate) use workload::opts_out;
pub use workload::{Workload, stamp_annotation, workload_kinds};
