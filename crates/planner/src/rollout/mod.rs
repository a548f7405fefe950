//! The state machine of a rollout.
//!
//! [`step`] takes the stored [`State`], the [`Facts`] of the moment and a view of the [`World`], and
//! gives the [`Step`] to take. Its caller stores the state first and acts second, so that whatever
//! was done to a member can be found in the state after a crash.

mod clock;
mod consumer;
mod course;
mod delivery;
mod facts;
mod gates;
mod manifest;
pub mod orders;
mod report;
mod restarts;
mod revision;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod verdict;
mod workload;

pub use facts::{Change, Facts, Health, MemberFacts, Reach, World, stage_names, stage_of};
pub use manifest::{Entry, Manifest};
pub use orders::Orders;
pub use report::{MemberProgress, Progress};
pub use revision::Revision;
pub use state::{Delivery, State};
pub use step::{Notice, RestartOrder, Step, step};
pub use workload::{AilingPod, Workload, stamp_annotation, workload_kinds};
